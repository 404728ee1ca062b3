"""A ledger as a table for people."""

from __future__ import annotations

from typing import TYPE_CHECKING

from mrmul.runtime.memory import format_size
from mrmul.runtime.tables import table

if TYPE_CHECKING:
    from mrmul.runtime.ledger import Ledger


def describe(ledger: Ledger) -> str:
    """A short table of r, q and w, with the bounds."""
    grid = ledger.grid and " x ".join(map(str, ledger.grid))
    mapping = ledger.mapping and f"{ledger.mapping} mapping"
    ranks = f"{ledger.ranks} rank{'s' * (ledger.ranks > 1)}"
    rows = [["pass", "reducers", "r", "q", "w", "w_merge", "wire", "map", "shuffle", "reduce"]]
    for number, record in enumerate(ledger.passes, 1):
        rows.append(
            [
                str(number),
                f"{record.reducers:,}",
                f"{record.r:,.3f}" if record.map_input else "-",
                *(f"{count:,}" for count in (record.q, record.w, record.w_merge)),
                format_size(record.wire_bytes),
                *(f"{seconds:.3f} s" for seconds in record.seconds.values()),
            ]
        )
    if ledger.grid is None:  # w_merge is a measure of products
        rows = [row[:5] + row[6:] for row in rows]
    lines = [", ".join(part for part in (ledger.algorithm, grid, mapping, ranks) if part), table(rows)]
    if saved := sum(record.combiner_saved for record in ledger.passes):
        lines.append(f"the combiner saved {saved:,} pairs")
    if ledger.assembly_bytes or ledger.planning_bytes:
        outside = format_size(ledger.assembly_bytes), format_size(ledger.planning_bytes)
        lines.append("also on the wire: {} for assembly, {} for planning".format(*outside))
    if (tasks := ledger.tasks).resumed or tasks.backups:
        lines.append(
            f"{tasks.total:,} tasks: {tasks.resumed:,} from the checkpoint, {tasks.backups:,} backed up"
        )
    if tasks.uncounted:
        lines.append(f"the figures are partial: they leave out {tasks.uncounted:,} of those tasks")
    cost = ledger.cost
    lines.append(
        f"communication {cost.communication:,} items, elapsed {cost.elapsed_communication:,}; "
        f"elapsed computation {cost.elapsed_computation:.3f} s"
    )
    if ledger.bounds.qr is not None and not tasks.uncounted:
        first = ledger.passes[0]
        scope = "" if ledger.bounds.applies else "; the bounds hold only for one oblivious pass"
        lines.append(
            f"q*r = {first.q * first.r:.6g} (bound {ledger.bounds.qr:.6g}), "
            f"w_merge*r^2 = {first.w_merge * first.r**2:.6g} (bound {ledger.bounds.wr2:.6g}){scope}"
        )
    return "\n".join(lines)
