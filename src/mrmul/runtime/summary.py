"""A ledger as text."""

from typing import Any

from mrmul.runtime.memory import format_size
from mrmul.runtime.tables import table


def _cells(number: int, record: Any, is_product: bool) -> dict[str, str]:
    """A pass's row of the table, by heading."""
    return {
        "pass": str(number),
        "reducers": f"{record.reducers:,}",
        "r": f"{record.r:,.3f}" if record.map_input else "-",
        "q": f"{record.q:,}",
        "w": f"{record.w:,}",
        **({"w_merge": f"{record.w_merge:,}"} if is_product else {}),
        "wire": format_size(record.wire_bytes),
        **{phase: f"{seconds:.3f} s" for phase, seconds in record.seconds.items()},
    }


def describe(ledger: Any) -> str:
    """A table of each pass's r, q and w, then the costs of the whole run and the lower bounds."""
    grid = ledger.grid and " x ".join(map(str, ledger.grid))
    mapping = ledger.mapping and f"{ledger.mapping} mapping"
    ranks = f"{ledger.ranks} rank{'s' * (ledger.ranks > 1)}"
    passes = [
        _cells(number, record, ledger.grid is not None) for number, record in enumerate(ledger.passes, 1)
    ]
    rows = [list(passes[0]), *(list(cells.values()) for cells in passes)]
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
