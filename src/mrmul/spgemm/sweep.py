"""Running one product on a range of grids, to measure the trade-off."""

from __future__ import annotations

import math
import time
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from mrmul.model.grid import MAPPINGS, Triple
from mrmul.model.planner import Planner
from mrmul.model.request import Request
from mrmul.runtime.ledger import Ledger
from mrmul.runtime.workspace import Workspace
from mrmul.spgemm.analysis.estimate_nnz import RowLengths, estimate_entries
from mrmul.spgemm.analysis.statistics import OperandStatistics
from mrmul.spgemm.execution import Execution
from mrmul.spgemm.problem import Meaning, pose


class Point(NamedTuple):
    """One run. `r` counts the pairs of both passes; q, w and w_merge are the larger pass's."""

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

    @staticmethod
    def of(ledger: Ledger, seconds: float) -> Point:
        passes = ledger.passes
        pairs = sum(record.map_output for record in passes)
        largest = (max(getattr(record, name) for record in passes) for name in ("q", "w", "w_merge"))
        wire = sum(record.wire_bytes for record in passes) + ledger.assembly_bytes
        fields = (
            ledger.algorithm, ledger.mapping, *(ledger.grid or ()), len(passes), pairs / max(passes[0].map_input, 1),
            *largest, pairs, wire, seconds, ledger.bounds.qr, ledger.bounds.wr2,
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
    a: Any, b: Any, workspace: Workspace, grids: Sequence[str] = (), most_reducers: int = 4096
) -> Iterator[Point]:
    """Run each grid under both mappings, and keep only the figures. Collective."""
    stats = OperandStatistics(pose(a, b, Meaning(), workspace), workspace, estimate_entries)
    for grid in grids or doubling_grids(stats, most_reducers):
        for mapping in MAPPINGS:
            request = Request.of("auto", grid, mapping, None, None, True)
            if request.grid is not None and request.grid[2:] == (1,):
                request = request._replace(algorithm="banded")
            ledger, began = Ledger(), time.perf_counter()
            layout = Planner(stats, request, workspace.group.size).choose()
            Execution(stats.with_values(stats.problem), layout).run(RowLengths(a.shape[0]), ledger)
            yield Point.of(ledger, time.perf_counter() - began)
