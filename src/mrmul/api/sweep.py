"""`sweep`: one product on a range of grids."""

from collections.abc import Sequence
from typing import Any

from mrmul.api.operands import as_operands, group_of, unwrapped
from mrmul.runtime.tables import Printable, table
from mrmul.spgemm import sweep as sweeping
from mrmul.spgemm.options import Options
from mrmul.spgemm.same_arguments import check_same_product

_SET_BY_THE_SWEEP = {"algorithm", "grid", "mapping", "max_q", "max_w", "out", "checkpoint", "ledger"}


class Sweep(Printable, list[sweeping.Point]):
    """A list of named tuples, one for each run. It prints as a table, and `pandas.DataFrame` takes it."""

    def __str__(self) -> str:
        rows = [
            [
                f"{run.algorithm} {run.g1}x{run.g2}x{run.g3}",
                run.mapping,
                f"{run.r:,.3f}",
                f"{run.q:,}",
                f"{run.w:,}",
                f"{run.seconds:.3f} s",
            ]
            for run in self
        ]
        return table([["grid", "mapping", "r", "q", "w", "time"], *rows])


def sweep(
    a: object, b: object, *, grids: Sequence[Any] = (), max_reducers: int = 4096, **options: Any
) -> Sweep:
    """Run AB on each of some grids under both mappings, and return r, q, w and the bounds of each run.

    By default the grids double, up to `max_reducers`. The options are `matmul`'s, but for planning and output.
    """
    with (group := group_of(a, b, options.get("mask"))).together():
        for name in _SET_BY_THE_SWEEP.intersection(options):
            raise TypeError(f"sweep takes no {name}: it runs each of its `grids`, and keeps only the figures")
        given, (left, right) = Options(**options), as_operands(a, b)
        given.mask = unwrapped(given.mask)
        check_same_product(group, left, right, given, grids=grids, max_reducers=max_reducers)
        return Sweep(sweeping.sweep(left, right, given, group, grids, max_reducers))
