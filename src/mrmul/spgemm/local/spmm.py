"""Products with a dense B: SpMM for a sparse A, and BLAS for a dense one."""

import copy
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from functools import cache, partial
from itertools import pairwise

import numpy as np

from mrmul.matrix.coo import index_type
from mrmul.matrix.csr import by_row_blocks, keep_entries, threads_for, without_zeros
from mrmul.runtime.cuts import equal_cuts, weighted_cuts
from mrmul.spgemm.local.pacing import Pacing
from mrmul_kernels.compiler.semiring import TypedSemiring
from mrmul_kernels.csr.matrix import Csr
from mrmul_kernels.memory import empty
from mrmul_kernels.spmm import multiply_dense
from mrmul_kernels.spmv import add_transpose_product, multiply_unchecked
from mrmul_kernels.threads import on_threads

# A batch takes a few tenths of a second.
_BATCH_FLOPS_PER_THREAD, _BLAS_BATCH_FLOPS_PER_THREAD, _LEAST_BLAS_ROWS = 2**28, 2**32, 128
_ENTRIES_A_SEARCH = 16


class NotCanonical(ValueError):
    """A product with a vector checks its matrix as it goes, and has met a row that is unsorted or corrupt."""


def sparse_times_dense(
    semiring: TypedSemiring,
    a: Csr,
    b: np.ndarray,
    threads: int,
    advance: Callable[[float], None],
    out: np.ndarray | None = None,
) -> np.ndarray:
    """A·B for a C-contiguous, two-dimensional B. `advance` is called with each batch's share of the flops."""
    columns = b.shape[1]
    result = empty(a.rows * columns, semiring.dtype) if out is None else out.reshape(-1)
    if columns == 1:
        kernel = partial(multiply_unchecked, semiring, a, b.ravel(), result)
    else:
        kernel = partial(multiply_dense, semiring, a, b.ravel(), columns, result)
    for top, bottom in _batches(a, columns / threads, advance):

        def multiply(first: int, stop: int, top: int = top) -> bool | None:
            return kernel(top + first, top + stop)

        if False in by_row_blocks(a.indptr[top : bottom + 1], threads, multiply, cost=1 + columns // 8):
            raise NotCanonical
    return result.reshape(a.rows, columns)


def add_transpose_times_dense(
    semiring: TypedSemiring,
    a: Csr,
    b: np.ndarray,
    threads: int,
    advance: Callable[[float], None],
    out: np.ndarray,
) -> None:
    """out += Aᵀ·B, with no transposing. Each thread takes some of A's columns, so that sums keep their order."""
    width = b.shape[1]
    if (count := threads_for(a.nnz * width, threads)) > 1:
        # Each thread looks at every row, and must search those that reach into another's columns.
        rows = np.arange(64) * a.rows // 64
        starts, ends = a.indptr[rows], a.indptr[rows + 1]
        firsts, lasts = (
            a.indices.take(at[ends > starts].astype(int), mode="clip") for at in (starts, ends - 1)
        )
        is_wide = (lasts - firsts).sum(dtype=float) * 4 > lasts.size * a.columns
        count = max(1, min(count, a.nnz * width // (a.rows * (_ENTRIES_A_SEARCH if is_wide else 2))))
    cuts = equal_cuts(a.columns, count).tolist()
    for top, bottom in _batches(a, width, advance):

        def add(part: int, batch: Csr = a.view_rows(top, bottom), top: int = top) -> int:  # noqa: B008
            return add_transpose_product(
                semiring, batch, b[top:].ravel(), width, out.ravel(), *cuts[part : part + 2]
            )

        if sum(on_threads(count, add)) != a.view_rows(top, bottom).nnz:
            raise NotCanonical


def _batches(a: Csr, flops_an_entry: float, advance: Callable[[float], None]) -> Iterator[tuple[int, int]]:
    count = int(a.nnz * flops_an_entry) // _BATCH_FLOPS_PER_THREAD + 1
    for rows in pairwise([0, a.rows] if count == 1 else weighted_cuts(a.indptr, count).tolist()):
        yield rows
        advance(1 / count)


@cache
def _blas_limiter() -> Callable[..., AbstractContextManager[object]]:
    # Not at the top: this import sets KMP_DUPLICATE_LIB_OK in the environment, which only BLAS's users should get.
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().limit


def dense_times_dense(
    a: np.ndarray, b: np.ndarray, threads: int, advance: Callable[[float], None]
) -> np.ndarray:
    """A·B through BLAS, in batches of rows. Both have one type."""
    with np.errstate(all="ignore"):
        if a.size * b.shape[1] < 2**20:
            return a @ b
        result = np.empty((len(a), b.shape[1]), a.dtype)
        step = max(_LEAST_BLAS_ROWS, _BLAS_BATCH_FLOPS_PER_THREAD * threads // b.size)
        with _blas_limiter()(limits=threads, user_api="blas"):
            for first in range(0, len(a), step):
                np.matmul(rows := a[first : first + step], b, result[first : first + step])
                advance(len(rows) / len(a))
        return result


class FullProduct:
    """A·B, where each row of B is full or is never met, so that B's values are a dense array."""

    skips_flops = False

    def __init__(
        self, semiring: TypedSemiring, a: Csr, b: Csr, row_flops: np.ndarray, threads: int, may_round: bool
    ) -> None:
        self.row_flops, self.nnz_bound = row_flops, a.rows * b.columns
        self._semiring, self._threads = semiring, threads
        b, a = b.trimmed(), a.trimmed()
        self._b = b.values.reshape(-1, b.columns)
        if len(self._b) < b.rows:
            a = a._replace(indices=(b.indptr // b.columns)[a.indices].astype(np.int32), columns=len(self._b))
        self._a, is_linear = a, (semiring.add, semiring.multiply) == ("plus", "times")
        self._by_blas = (
            is_linear and may_round and a.nnz == a.rows * a.columns and semiring.dtype.kind in "fc"
        )

    def of_rows(self, first: int, stop: int) -> FullProduct:
        """The product A[first:stop]·B."""
        other = copy.copy(self)
        other._a, other.row_flops = self._a.view_rows(first, stop), self.row_flops[first:stop]
        return other

    def row_blocks(self, pacing: Pacing) -> Iterator[tuple[int, Csr]]:
        """Run the product, and yield each row block after the number of its first row."""
        columns, height = self._b.shape[1], self._a.rows
        step = height if pacing.block_entries is None else max(1, pacing.block_entries // columns)
        for first in range(0, height, step):
            a = self._a.view_rows(first, min(first + step, height))

            def advance(share: float, rows: int = a.rows) -> None:
                pacing.advance(share * rows / height, rows * columns)

            advance(0)  # the size is known ahead
            if self._by_blas:
                left = a.trimmed().values.reshape(a.rows, -1)
                values = dense_times_dense(left, self._b, self._threads, advance).ravel()
            else:
                values = sparse_times_dense(self._semiring, a, self._b, self._threads, advance).ravel()
            indices = empty(values.size, np.int32)
            indices.reshape(-1, columns)[:] = np.arange(columns, dtype=np.int32)
            rows = Csr(
                np.arange(a.rows + 1, dtype=index_type(values.size)) * columns, indices, values, columns
            )
            if self._semiring.drops_zeros:
                yield first, without_zeros(rows)
            else:  # B is a vector, and an empty row of A has no sum
                is_filled = a.indptr[1:] > a.indptr[:-1]
                yield first, rows if is_filled.all() else keep_entries(rows, is_filled)
