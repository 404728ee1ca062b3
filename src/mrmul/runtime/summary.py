"""A ledger as text."""

from typing import Any

from mrmul.runtime.measures import overall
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


def what_ran(ledger: Any, times: str = "x") -> str:
    """The algorithm, the grid, the mapping and the ranks."""
    grid = ledger.grid and f" {times} ".join(map(str, ledger.grid))
    mapping = ledger.mapping and f"{ledger.mapping} mapping"
    ranks = f"{ledger.ranks} rank{'s' * (ledger.ranks > 1)}"
    return ", ".join(part for part in (ledger.algorithm, grid, mapping, ranks) if part)


def describe(ledger: Any) -> str:
    """A table of each pass's r, q and w, then the costs of the whole run and the lower bounds."""
    lines = _figures(ledger)
    if ledger.bounds.qr is not None and not ledger.tasks.uncounted:
        first = ledger.passes[0]
        scope = "" if ledger.bounds.applies else "; the bounds hold only for one oblivious pass"
        lines.append(
            f"q*r = {first.q * first.r:.6g} (bound {ledger.bounds.qr:.6g}), "
            f"w_merge*r^2 = {first.w_merge * first.r**2:.6g} (bound {ledger.bounds.wr2:.6g}){scope}"
        )
    return "\n".join(lines)


def explain(ledger: Any) -> str:
    """What a command prints: the table and the costs, then r, q and w in plain words."""
    lines = _figures(ledger)
    if ledger.passes[0].map_input and not ledger.tasks.uncounted:
        lines += ["", *_in_words(ledger)]
    return "\n".join(lines)


def _in_words(ledger: Any) -> list[str]:
    """A sentence for each of r, q and w of the whole run, beside its bound if it has one."""
    whole, bounds, is_product = overall(ledger.passes), ledger.bounds, ledger.grid is not None
    is_one_pass = len(ledger.passes) == 1
    item = "entry of A and B" if is_product else "input record"
    if not is_product:
        work = "values that the busiest reducer consumed and emitted"
    elif whole.w == ledger.passes[0].w:
        work = "multiply-adds that the busiest reducer did"
    else:
        work = "partial sums that the busiest reducer added"
    r = f"r = {whole.r:,.2f}: the key-value pairs that mappers emitted for each {item}"
    if any(record.combiner_saved for record in ledger.passes):
        r += ", after the combiner"
    q = f"q = {whole.q:,}: the values that the fullest reducer received"
    w = f"w = {whole.w:,}: the {work}"
    if not is_one_pass:
        return [f"{r}, over all passes.", f"{q}, in any pass.", f"{w}, in any pass."]
    if not (bounds.qr and whole.q):
        return [f"{r}.", f"{q}.", f"{w}."]
    scope = "" if bounds.applies else ": an aware mapping sends less, and may go under them"
    return [
        f"{r}. At this q, the lower bound is {bounds.qr / whole.q:,.2f}.",
        f"{q}. At this r, the lower bound is {bounds.qr / whole.r:,.0f}.",
        f"{w}. w_merge is {whole.w_merge * whole.r**2 / bounds.wr2:.3g} times its lower bound.",
        f"The bounds are for all of AB in one oblivious pass{scope}.",
    ]


def _figures(ledger: Any) -> list[str]:
    passes = [
        _cells(number, record, ledger.grid is not None) for number, record in enumerate(ledger.passes, 1)
    ]
    rows = [list(passes[0]), *(list(cells.values()) for cells in passes)]
    lines = [what_ran(ledger), table(rows)]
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
    return lines
