"""The plain product where an operand is dense, and so is the result. It has only map tasks: one for each sparse band.

A NumPy array is whole on every rank, and so is its result. Of a `DistArray` each rank fetches the rows that it needs.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import Any

import numpy as np

from mrmul.matrix.dense_bands import DenseBands, empty_rows
from mrmul.matrix.directory import Directory
from mrmul.matrix.redistribute import stored_by_rows
from mrmul.matrix.row_bands import Band, RowBands
from mrmul.matrix.scipy_csr import as_csr_array
from mrmul.matrix.validate import Matrix, plain
from mrmul.runtime.comm import ALONE
from mrmul.runtime.executor import run_map_tasks
from mrmul.runtime.ledger import Ledger
from mrmul.runtime.memory import format_size
from mrmul.runtime.meter import Meter
from mrmul.runtime.task import Task
from mrmul.runtime.task_store import Phase
from mrmul.runtime.workspace import Workspace
from mrmul.spgemm.dtypes import TypePromotion, promote
from mrmul.spgemm.halo import BandPlan, band_plans, multiply_band
from mrmul.spgemm.local.spmm import dense_times_dense, sparse_times_dense
from mrmul.spgemm.mapreduce.count_keys import describe
from mrmul.spgemm.operand import Operand
from mrmul.spgemm.options import Options
from mrmul.spgemm.problem import check_shapes, request_of
from mrmul.spgemm.semirings import checked_semiring
from mrmul_kernels.csr.matrix import Csr

ARRAYS = np.ndarray, DenseBands


def has_dense_result(a: Matrix, b: Matrix, options: Options) -> bool:
    """Whether the caller gets an array, as from SciPy."""
    has_array = isinstance(a, ARRAYS) or isinstance(b, ARRAYS)
    return has_array and not options.is_filtered and checked_semiring(options.semiring) == "plus_times"


def dense_product(
    a: Matrix, b: Matrix, options: Options, workspace: Workspace
) -> np.ndarray | DenseBands | None:
    """A·B, or None if its options, its type or the way that its operands lie need the sparse kernels. Collective."""
    if not has_dense_result(a, b, options) or options.out is not None or options.checkpoint is not None:
        return None
    turned = not isinstance(b, ARRAYS)  # AB = (BᵀAᵀ)ᵀ
    given: Any = b if turned else a
    right: Any = a.T if turned else b
    is_blas, is_spread = isinstance(given, ARRAYS), isinstance(right, DenseBands)
    if (
        isinstance(given, DenseBands)
        or (is_spread and (is_blas or right.transposed))
        or not request_of(options).is_automatic
    ):
        return None
    check_shapes(a, b, workspace.group.size)
    left = given if is_blas else Operand.of("B" if turned else "A", given, workspace.group, workspace.threads)

    def bounds() -> tuple[int, int, int]:
        return _magnitude(left), _magnitude(right), a.shape[1]

    types = promote("plus_times", a.dtype, b.dtype, bounds)
    dtype = types.semiring.dtype
    if is_blas and dtype.kind in "iu" and np.prod(bounds(), dtype=object) <= 2**53:  # floats hold it exactly
        dtype = np.dtype(np.float64)
    if types.semiring.is_int128 or (dtype.kind in "iu" if is_blas else types.ignores_values):
        return None
    run = _Run(workspace, types, options.ledger)
    if isinstance(left, np.ndarray):
        return run.by_blas(left.astype(dtype, copy=False), right.astype(dtype, copy=False))
    if turned:
        left = left._replace(shape=left.shape[::-1], transposed=not left.transposed)
    # Adding up the sums of several bands of a transpose would round in another order than one band does.
    may_add_up = not is_spread and (
        types.is_exact or not options.reproducible or workspace.group.size == len(left.stored) == 1
    )
    if left.transposed and not may_add_up:
        given = run.in_row_bands(given.T if turned else given)
        left = Operand.of("A", given, workspace.group, workspace.threads)
    result: np.ndarray | DenseBands
    if is_spread:
        result = run.times_spread(left, right, given.derived if isinstance(given, RowBands) else {}, turned)
    else:
        result = run.times_whole(left, plain(right, dtype), turned)
    return result.T if turned else result


def _magnitude(operand: Operand | np.ndarray | DenseBands) -> int:
    if isinstance(operand, Operand):
        return operand.largest_magnitude()
    if isinstance(operand, DenseBands):
        return max(operand.group.allgather(_magnitude(operand.rows)))
    return max(abs(int(operand.min(initial=0))), int(operand.max(initial=0)))


@dataclass(slots=True)
class _Run:
    """One product with a dense right operand. Its methods are collective."""

    workspace: Workspace
    types: TypePromotion
    ledger: Ledger | None
    meter: Meter = field(default_factory=Meter)

    def in_row_bands(self, transpose: Any) -> Matrix:
        """A matrix that is stored by columns, stored by rows."""
        if isinstance(transpose, RowBands):
            moving = Meter(
                sent=self.meter.sent, timeline=self.meter.timeline
            )  # its rows are no keys of the product
            return stored_by_rows(transpose, self.workspace, moving)
        return as_csr_array(Operand.of("A", transpose, ALONE, self.workspace.threads).whole())

    def by_blas(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        self._check_room(len(left), right.shape[1])
        made = []
        self._map(
            1, lambda task: made.append(dense_times_dense(left, right, self.workspace.threads, task.advance))
        )
        self._record(left.shape, left.size, left.size, len(left), len(right), right.shape[1], False)
        return made[0].astype(self.types.dtype, copy=False)

    def times_whole(self, left: Operand, right: np.ndarray, turned: bool) -> np.ndarray:
        (height, inner), width, group = left.shape, right.shape[1], self.workspace.group
        self._check_room(height, width)
        semiring, threads, bands = (
            self.types.semiring,
            self.workspace.threads,
            left.mapped(self.types.operand).blocks(),
        )
        result = (
            np.zeros((height, width), right.dtype)
            if left.transposed
            else empty_rows(height, width, right.dtype)
        )

        def multiply(task: Task) -> None:
            block = bands[task.number].load()
            rows = slice(*block.extent()) if block.listed is None else block.listed
            if left.transposed and (len(bands) > 1 or block.listed is not None):
                result[rows] += sparse_times_dense(semiring, block.csr, right, threads, task.advance)
            else:
                sparse_times_dense(semiring, block.csr, right, threads, task.advance, result[rows])

        self._map(len(bands), multiply)
        outside, adds_up = Meter(), left.transposed and group.size > 1
        if adds_up:
            before, result = group.control_bytes, group.sum(result)
            outside.sent[(group.rank + 1) % group.size], group.control_bytes = (
                group.control_bytes - before,
                before,
            )
        elif left.starts is not None and group.size > 1:
            group.fill_in(result, left.starts)
            outside.sent[(group.rank + 1) % group.size] = result.nbytes * (group.size - 1) // group.size
        if self.ledger is not None:
            own, rows = sum(band.nnz for band in bands), sum(band.rows for band in bands)
            key = (height, rows) if adds_up else (rows if group.size > 1 else height, inner)
            self._record(left.shape, left.nnz, own, *key, width, turned, outside, adds_up)
        return self.types.result(result)

    def times_spread(
        self, left: Operand, right: DenseBands, derived: dict[str, Any], turned: bool
    ) -> DenseBands:
        """`derived` keeps the plans for the next product with an array that is split alike."""
        workspace, group, planning = self.workspace, self.workspace.group, Meter()
        starts = np.array([0, left.shape[0]]) if left.starts is None else left.starts
        first, stop = starts.item(group.rank), starts.item(group.rank + 1)
        own = plain(right.rows, self.types.semiring.dtype)
        self._check_room(stop - first, own.shape[1])
        result, bands = (
            empty_rows(stop - first, own.shape[1], own.dtype),
            left.mapped(self.types.operand).stored,
        )
        turns: Iterable[tuple[Band[Csr] | None, BandPlan]]
        split, plans = derived.get("halos", (None, []))
        if split == right.starts.tobytes():
            turns = zip_longest(bands, plans)
        else:
            turns, plans = band_plans(bands, Directory(group, right.starts, planning)), []
        kept, remote_rows, meter = [], 0, self.meter if self.ledger else None
        with self.meter.phase("map"), workspace.progress("multiplying", len(bands)) as progress:
            for band, plan in turns:
                values = band.load().values if band else own[:0, :0].ravel()
                out = result[band.first_row - first :][: band.rows] if band else result
                multiply_band(self.types.semiring, plan, values, own, out, workspace, meter, progress.advance)
                remote_rows += plan.halo.remote_rows
                kept += [plan] * left.in_memory
        if left.in_memory:
            derived["halos"] = right.starts.tobytes(), kept
        if self.ledger is not None:
            self.meter.longest_map = self.meter.seconds("map")
            nnz, depth = sum(band.nnz for band in bands), len(own) + remote_rows
            self._record(
                left.shape, left.nnz, nnz, stop - first, depth, own.shape[1], turned, planning=planning
            )
        return DenseBands(group, starts, self.types.result(result))

    def _map(self, tasks: int, work: Any) -> None:
        run_map_tasks("multiplying", range(tasks), work, Phase(self.workspace, tasks), self.meter)

    def _check_room(self, height: int, width: int) -> None:
        budget = self.workspace.budget
        if not budget.fits(size := height * width * self.types.dtype.itemsize):
            raise MemoryError(
                f"the dense result would take {format_size(size)}, but the memory budget is "
                f"{format_size(budget.limit)}. Write it to a file (out=), or keep less of it (top_k)"
            )

    def _record(
        self, shape: tuple[int, ...], nnz: int, own: int, height: int, depth: int, p: int, turned: bool,
        outside: Meter | None = None, adds_up: bool = False, planning: Meter | None = None,
    ) -> None:  # fmt: skip
        """Each rank is one key, with `own` entries of the left operand in `height` rows, and `depth` dense rows."""
        if self.ledger is None:
            return
        (m, n), group, meter, outside = shape, self.workspace.group, self.meter, outside or Meter()
        meter.count_map_task(own + n * p * (group.rank == 0), own + depth * p)
        meter.count_keys(own + depth * p, own * p, p * own + height * depth * p)
        meter.count_reduce_task(own + depth * p, height * p)
        if adds_up:  # which is a second pass
            outside.count_map_task(m * p, m * p)
            if group.rank == 0:
                outside.count_keys(group.size, group.size, alike=np.array([m * p]))
                outside.count_reduce_task(group.size * m * p, m * p)
        passes, planned = [meter, outside][: 1 + adds_up], planning.sent.total() if planning else 0
        self.ledger.record(self.workspace, passes, None if adds_up else outside, planned)
        bands = (1, 1, group.size) if adds_up else (1, group.size, 1) if turned else (group.size, 1, 1)
        sizes = ((p, m), (n * p, nnz)) if turned else ((m, p), (nnz, n * p))
        describe(
            self.ledger,
            "blocked" if adds_up else "banded",
            "aware" if planning else "oblivious",
            bands,
            *sizes,
        )
        self.ledger.tasks.total = group.size
