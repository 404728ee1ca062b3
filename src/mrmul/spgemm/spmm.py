"""The plain product where an operand is dense, and so is the result. It has only map tasks: one for each sparse band.

A NumPy array is whole on every rank, and so is its result. Of a `DistArray` each rank fetches the rows that it needs.
"""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from mrmul.matrix.dense_bands import DenseBands
from mrmul.matrix.redistribute import stored_by_rows
from mrmul.matrix.row_bands import RowBands
from mrmul.matrix.scipy_csr import as_csr_array
from mrmul.matrix.validate import Matrix, plain
from mrmul.runtime.comm import ALONE
from mrmul.runtime.executor import run_map_tasks
from mrmul.runtime.ledger import Ledger
from mrmul.runtime.memory import format_size
from mrmul.runtime.meter import Meter
from mrmul.runtime.options import spelt
from mrmul.runtime.task import Task
from mrmul.runtime.task_store import Phase
from mrmul.runtime.workspace import Workspace
from mrmul.spgemm.dtypes import TypePromotion, promote
from mrmul.spgemm.halo import HaloProduct
from mrmul.spgemm.local.spmm import (
    NotCanonical,
    add_transpose_times_dense,
    dense_times_dense,
    sparse_times_dense,
)
from mrmul.spgemm.mapreduce.count_keys import describe
from mrmul.spgemm.operand import Operand
from mrmul.spgemm.options import Options
from mrmul.spgemm.problem import check_shapes, request_of
from mrmul.spgemm.semirings import checked_semiring
from mrmul_kernels.memory import empty, zeros

ARRAYS = np.ndarray, DenseBands
_WIDEST_SCATTERED = 16
"""For more dense columns than this, transposing the sparse operand pays."""


def has_dense_result(a: Matrix, b: Matrix, options: Options) -> bool:
    """Whether the caller gets an array, as from SciPy."""
    has_array = isinstance(a, ARRAYS) or isinstance(b, ARRAYS)
    return has_array and not options.is_filtered and checked_semiring(options.semiring) == "plus_times"


def dense_product(
    a: Matrix, b: Matrix, options: Options, workspace: Workspace
) -> np.ndarray | DenseBands | None:
    """A·B, or None if its options, its type or the way that its operands lie need the sparse kernels. Collective."""
    try:
        product = arranged(a, b, options, workspace, may_defer_checks=True)
        return None if product is None else product.run()
    except NotCanonical:
        pass
    product = arranged(a, b, options, workspace)
    return None if product is None else product.run()


def arranged(
    a: Matrix, b: Matrix, options: Options, workspace: Workspace, may_defer_checks: bool = False
) -> DenseProduct | None:
    """What `dense_product` runs. Collective."""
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
    left, name = given, "B" if turned else "A"
    if not is_blas:
        may_defer_checks &= not is_spread and right.shape[1] == 1
        unchecked = Operand.unchecked(name, given, workspace.group) if may_defer_checks else None
        left = unchecked or Operand.of(name, given, workspace.group, workspace.threads)

    def bounds() -> tuple[int, int, int]:
        return _magnitude(left), _magnitude(right), a.shape[1]

    types = promote("plus_times", a.dtype, b.dtype, bounds)
    dtype = types.semiring.dtype
    if is_blas and dtype.kind in "iu" and np.prod(bounds(), dtype=object) <= 2**53:  # floats hold it exactly
        dtype = np.dtype(np.float64)
    if types.semiring.is_int128 or (dtype.kind in "iu" if is_blas else types.ignores_values):
        return None
    product = DenseProduct(workspace, types, options.ledger, left, right, turned)
    if isinstance(left, np.ndarray):
        product.left, product.right = left.astype(dtype, copy=False), right.astype(dtype, copy=False)
        return product
    if turned:
        product.left = left = left._replace(shape=left.shape[::-1], transposed=not left.transposed)
    # Adding up the sums of several bands of a transpose would round in another order than one band does.
    may_add_up = types.is_exact or not options.reproducible or workspace.group.size == len(left.stored) == 1
    if left.transposed and (is_spread or not may_add_up):
        given = _in_row_bands(given.T if turned else given, workspace, product.meter)
        product.left = left = Operand.of("A", given, workspace.group, workspace.threads)
    if is_spread:
        derived = given.derived if isinstance(given, RowBands) else {}
        product.by_halo = HaloProduct(left, types, right.starts, derived, workspace)
    return product


def _in_row_bands(transpose: Matrix, workspace: Workspace, meter: Meter) -> Matrix:
    if isinstance(transpose, RowBands):  # only its traffic counts, since its rows are no keys of the product
        return stored_by_rows(transpose, workspace, Meter(sent=meter.sent, timeline=meter.timeline))
    return as_csr_array(Operand.of("A", transpose, ALONE, workspace.threads).whole())


def _magnitude(operand: Operand | np.ndarray | DenseBands) -> int:
    if isinstance(operand, Operand):
        return operand.largest_magnitude()
    if isinstance(operand, DenseBands):
        return max(operand.group.allgather(_magnitude(operand.rows)))
    return max(abs(int(operand.min(initial=0))), int(operand.max(initial=0)))


@dataclass(slots=True)
class DenseProduct:
    """A product whose right operand is dense. If it was `turned` to make it so, its result is turned back."""

    workspace: Workspace
    types: TypePromotion
    ledger: Ledger | None
    left: Operand | np.ndarray
    right: Any
    turned: bool
    by_halo: HaloProduct | None = None
    meter: Meter = field(default_factory=Meter)

    def run(self) -> np.ndarray | DenseBands:
        """Collective."""
        if isinstance(self.left, np.ndarray):
            return self._by_blas(self.left, self.right)
        result: np.ndarray | DenseBands
        if self.by_halo is None:
            result = self._times_whole(self.left, plain(self.right, self.types.semiring.dtype))
        else:
            result = self._times_spread(self.left, self.by_halo, self.right)
        return result.T if self.turned else result

    def _by_blas(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        self._check_room(len(left), right.shape[1])
        made = []
        self._map(
            1, lambda task: made.append(dense_times_dense(left, right, self.workspace.threads, task.advance))
        )
        self._record(left.shape, left.size, left.size, len(left), len(right), right.shape[1])
        return made[0].astype(self.types.dtype, copy=False)

    def _times_whole(self, left: Operand, right: np.ndarray) -> np.ndarray:
        (height, inner), width, group = left.shape, right.shape[1], self.workspace.group
        self._check_room(height, width)
        semiring, threads = self.types.semiring, self.workspace.threads
        typed = left.mapped(self.types.operand)
        bands = typed.blocks()
        result = (zeros if left.transposed else empty)(height * width, right.dtype).reshape(height, width)

        def multiply(task: Task) -> None:
            if left.transposed and 0 < width <= _WIDEST_SCATTERED:
                band = [band for band in typed.stored if band.rows][task.number]
                add_transpose_times_dense(
                    semiring, band.load(), right[band.first_row :], threads, task.advance, result
                )
                return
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
            self._record(left.shape, left.nnz, own, *key, width, outside, adds_up)
        return self.types.result(result)

    def _times_spread(self, left: Operand, product: HaloProduct, right: DenseBands) -> DenseBands:
        self._check_room(product.height, width := right.rows.shape[1])
        with self.meter.phase("map"), self.workspace.progress("multiplying", product.nnz) as progress:
            result = product(right, self.meter, progress.advance)
        self.meter.longest_map, depth = self.meter.seconds("map"), len(right.rows) + product.remote_rows
        self._record(
            left.shape, left.nnz, product.nnz, product.height, depth, width, planning=product.planning
        )
        return result

    def _map(self, tasks: int, work: Any) -> None:
        run_map_tasks("multiplying", range(tasks), work, Phase(self.workspace, tasks), self.meter)

    def _check_room(self, height: int, width: int) -> None:
        budget = self.workspace.budget
        if not budget.fits(size := height * width * self.types.dtype.itemsize):
            raise MemoryError(
                f"the dense result would take {format_size(size)}, but the memory budget is "
                f"{format_size(budget.limit)}. Write it to a file ({spelt('out', 'FILE')}), "
                f"or keep less of it ({spelt('top_k')})"
            )

    def _record(
        self, shape: tuple[int, ...], nnz: int, own: int, height: int, depth: int, p: int,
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
        passes, planned = (
            [meter, outside][: 1 + adds_up],
            None if planning is None else planning.sent.total() + self.workspace.control_bytes,
        )
        self.ledger.record(self.workspace, passes, None if adds_up else outside, planned)
        bands = (1, 1, group.size) if adds_up else (1, group.size, 1) if self.turned else (group.size, 1, 1)
        sizes = ((p, m), (n * p, nnz)) if self.turned else ((m, p), (nnz, n * p))
        describe(
            self.ledger,
            "blocked" if adds_up else "banded",
            "aware" if planning else "oblivious",
            bands,
            *sizes,
        )
        self.ledger.tasks.total = group.size
