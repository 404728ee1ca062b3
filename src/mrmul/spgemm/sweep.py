"""Running one product on a range of grids, to measure the trade-off."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from mrmul.matrix.validate import Matrix
from mrmul.model.bounds import dense_r_sqrt_q
from mrmul.model.grid import MAPPINGS, Triple
from mrmul.model.planner import Planner
from mrmul.model.request import Request
from mrmul.runtime.comm import Group
from mrmul.runtime.ledger import Ledger
from mrmul.runtime.measures import overall
from mrmul.runtime.task_store import TaskStore
from mrmul.spgemm.estimate_nnz import OperandStatistics
from mrmul.spgemm.options import Options
from mrmul.spgemm.passes import execute_plan
from mrmul.spgemm.plan import ProductPlan
from mrmul.spgemm.problem import validate
from mrmul.spgemm.product import workspace_of
from mrmul.spgemm.sinks import RowSink
from mrmul_kernels.clock import working_time


class Point(NamedTuple):
    """One run. As in a plan, `r` counts the pairs of both passes; q, w and w_merge are the larger pass's."""

    algorithm: str
    mapping: str
    g1: int
    g2: int
    g3: int
    passes: int
    r: float
    q: int
    w: int
    w_merge: int
    pairs: int
    wire_bytes: int
    seconds: float
    qr_bound: float
    wr2_bound: float
    dense_r_sqrt_q: float = 0.0
    """r·√q of two passes in theory, if A and B are dense and there is no mask. Otherwise 0."""

    @staticmethod
    def of(ledger: Ledger, seconds: float, theory: float) -> Point:
        """The figures of a run's ledger."""
        whole = overall(ledger.passes)
        fields = (
            ledger.algorithm, ledger.mapping, *(ledger.grid or ()), len(ledger.passes),
            whole.r, whole.q, whole.w, whole.w_merge, whole.map_output, whole.wire_bytes + ledger.assembly_bytes,
            seconds, ledger.bounds.qr, ledger.bounds.wr2, theory,
        )  # fmt: skip
        return Point._make(fields)


def doubling_grids(stats: OperandStatistics, most_reducers: int) -> list[Triple]:
    """Grids whose bands of A and of B hold about the same entries, and the same with twice as many inner bands.

    On dense input these are the best grids of one pass and of two.
    """
    lopsided = math.sqrt(max(stats.problem.a.nnz, 1) / max(stats.problem.b.nnz, 1))
    m, p, n = (max(size, 1) for size in stats.extent)
    grids = []
    for side in (2**power for power in range(most_reducers.bit_length())):
        rows, columns = (
            min(most, max(1, round(bands))) for most, bands in ((m, side * lopsided), (p, side / lopsided))
        )
        grids += [(rows, columns, 1), (rows, columns, min(n, 2 * side))]
    return sorted({grid for grid in grids if math.prod(grid) <= most_reducers}, key=lambda grid: grid[::-1])


def sweep(
    a: Matrix, b: Matrix, options: Options, group: Group, grids: Sequence[str] = (), most_reducers: int = 4096
) -> Iterator[Point]:
    """Run each grid under both mappings, and keep only the figures. Collective."""
    stats = OperandStatistics(problem := validate(a, b, options, workspace_of(group, options)))
    m, p, n = stats.extent
    is_dense = problem.mask is None and (problem.a.nnz, problem.b.nnz) == (m * n, n * p)
    for grid in grids or doubling_grids(stats, most_reducers):
        for mapping in MAPPINGS:
            request = Request.of("auto", grid, mapping, None, None, True)
            if request.grid is not None and request.grid[2:] == (1,):
                request = request._replace(algorithm="banded")
            ledger, began = Ledger(), working_time()
            plan = ProductPlan(Planner(stats, request, group.size).choose())
            execute_plan(
                plan, stats.with_values(problem), RowSink(problem), TaskStore(problem.workspace), ledger
            )
            yield Point.of(ledger, working_time() - began, dense_r_sqrt_q(m, p) if is_dense else 0.0)
