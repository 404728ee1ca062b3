"""The plain product where an operand is a NumPy array, and so is the result.

Every rank has the whole of that array, so the product needs map tasks alone: one for each band of the sparse operand.
"""

from __future__ import annotations

import numpy as np

from mrmul.matrix.validate import Matrix, plain
from mrmul.runtime.executor import run_map_tasks
from mrmul.runtime.ledger import Ledger
from mrmul.runtime.memory import format_size
from mrmul.runtime.meter import Meter
from mrmul.runtime.task import Task
from mrmul.runtime.task_store import Phase
from mrmul.runtime.workspace import Workspace
from mrmul.spgemm.dtypes import promote
from mrmul.spgemm.local.spmm import dense_times_dense, sparse_times_dense
from mrmul.spgemm.mapreduce.count_keys import describe
from mrmul.spgemm.operand import Operand
from mrmul.spgemm.options import Options
from mrmul.spgemm.problem import check_shapes
from mrmul.spgemm.semirings import checked_semiring


def has_dense_result(a: Matrix, b: Matrix, options: Options) -> bool:
    """Whether the caller gets an array, as from SciPy."""
    has_array = isinstance(a, np.ndarray) or isinstance(b, np.ndarray)
    return has_array and not options.is_filtered and checked_semiring(options.semiring) == "plus_times"


def dense_product(a: Matrix, b: Matrix, workspace: Workspace, ledger: Ledger | None) -> np.ndarray | None:
    """A·B, whole on every rank, or None if its type needs the sparse kernels. Collective."""
    check_shapes(a, b)
    group, threads, budget, meter = workspace.group, workspace.threads, workspace.budget, Meter()
    turned = not isinstance(b, np.ndarray)  # AB = (BᵀAᵀ)ᵀ
    right, given = (np.asarray(a).T, b) if turned else (np.asarray(b), a)
    left = (
        given if isinstance(given, np.ndarray) else Operand.of("B" if turned else "A", given, group, threads)
    )
    if turned and isinstance(left, Operand):
        left = left._replace(shape=left.shape[::-1], transposed=not left.transposed)

    def bounds() -> tuple[int, int, int]:
        return _magnitude(left), _magnitude(right), a.shape[1]

    types, shape = promote("plus_times", a.dtype, b.dtype, bounds), (left.shape[0], right.shape[1])
    dtype, is_blas = types.semiring.dtype, isinstance(left, np.ndarray)
    if not budget.fits(size := shape[0] * shape[1] * types.dtype.itemsize):
        raise MemoryError(
            f"the dense result would take {format_size(size)}, but the memory budget is "
            f"{format_size(budget.limit)}. Write it to a file (out=), or keep less of it (top_k)"
        )
    if is_blas and dtype.kind in "iu" and np.prod(bounds(), dtype=object) <= 2**53:  # floats hold it exactly
        dtype = np.dtype(np.float64)
    if types.semiring.is_int128 or (dtype.kind in "iu" if is_blas else types.ignores_values):
        return None
    right, result = right.astype(dtype, copy=False) if is_blas else plain(right, dtype), None
    bands = left.mapped(types.operand).bands() if isinstance(left, Operand) else []

    def multiply(task: Task) -> None:
        nonlocal result
        if isinstance(left, np.ndarray):
            result = dense_times_dense(left.astype(dtype, copy=False), right, threads, task.advance)
            return
        band = bands[task.number]
        rows = sparse_times_dense(types.semiring, band.load(), right, threads, task.advance)
        if result is None and rows.shape == shape:
            result = rows
        else:
            result = np.zeros(shape, dtype) if result is None else result
            result[band.first_row : band.first_row + band.rows] += rows

    tasks = 1 if is_blas else len(bands)
    run_map_tasks("multiplying", range(tasks), multiply, Phase(workspace, tasks), meter)
    result = np.zeros(shape, dtype) if result is None else result
    result = result.astype(types.dtype, copy=False) if is_blas else types.result(group.sum(result))
    if ledger is not None:
        _record(ledger, left, right, turned, result.nbytes, workspace, meter)
    return result.T if turned else result


def _magnitude(operand: Operand | np.ndarray) -> int:
    if isinstance(operand, Operand):
        return operand.largest_magnitude()
    return max(abs(int(operand.min(initial=0))), int(operand.max(initial=0)))


def _record(
    ledger: Ledger,
    left: Operand | np.ndarray,
    right: np.ndarray,
    turned: bool,
    size: int,
    workspace: Workspace,
    meter: Meter,
) -> None:
    """Each rank is one key. It has its rows of `left` and all of `right`, or of a transpose, an inner band of both."""
    ranks, (m, n), p = workspace.group.size, left.shape, right.shape[1]
    nnz, own, stored_rows, splits_inner = m * n, m * n, m, False
    if isinstance(left, Operand):
        own, stored_rows = sum(band.nnz for band in left.stored), sum(band.rows for band in left.stored)
        nnz, splits_inner = left.nnz, left.transposed and ranks > 1
    height, depth = (m, stored_rows) if splits_inner else (stored_rows if ranks > 1 else m, n)
    meter.count_map_task(own + n * p * (workspace.group.rank == 0), own + depth * p)
    meter.count_keys(own + depth * p, own * p, p * own + height * depth * p)
    meter.count_reduce_task(own + depth * p, height * p)
    summing = Meter()  # the Allreduce, which is a second pass if the ranks' results overlap
    summing.count_map_task(m * p, m * p)
    summing.sent[(workspace.group.rank + 1) % ranks] = size * 2 * (ranks - 1) // ranks
    if workspace.group.rank == 0:
        summing.count_keys(ranks, ranks, alike=np.array([m * p]))
        summing.count_reduce_task(ranks * m * p, m * p)
    ledger.record(workspace, [meter, summing][: 1 + splits_inner], None if splits_inner else summing)
    bands = (1, 1, ranks) if splits_inner else (1, ranks, 1) if turned else (ranks, 1, 1)
    sizes = ((p, m), (n * p, nnz)) if turned else ((m, p), (nnz, n * p))
    describe(ledger, "blocked" if splits_inner else "banded", "oblivious", bands, *sizes)
    ledger.tasks.total = ranks
