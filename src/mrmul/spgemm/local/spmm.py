"""Products with a dense B: in Numba for a sparse A, and through BLAS for a dense one."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

import numpy as np

from mrmul.io.sources import index_type
from mrmul.matrix.csr import by_pieces, without_zeros
from mrmul_kernels.compiler.semiring import Ring
from mrmul_kernels.csr.matrix import Csr
from mrmul_kernels.memory import empty
from mrmul_kernels.spmm import multiply_dense


def sparse_times_dense(ring: Ring, a: Csr, b: np.ndarray, threads: int) -> np.ndarray:
    """B is C-contiguous and two-dimensional, as the result is."""
    columns = b.shape[1]
    result = empty(a.rows * columns, ring.dtype)
    by_pieces(
        a.indptr,
        threads,
        lambda first, stop: multiply_dense(ring, a, b.ravel(), columns, result, first, stop),
        cost=1 + columns // 8,
    )
    return result.reshape(a.rows, columns)


@cache
def _blas() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


def dense_times_dense(a: np.ndarray, b: np.ndarray, threads: int) -> np.ndarray:
    with np.errstate(all="ignore"):
        if a.size * b.shape[1] < 2**20:
            return a @ b
        with _blas().limit(limits=threads, user_api="blas"):
            return a @ b


class FullProduct:
    """AB under plus_times, where each row of B is full or is never met. The values are then a dense array."""

    spares_work = False

    def __init__(self, ring: Ring, a: Csr, b: Csr, work: np.ndarray, threads: int, may_round: bool) -> None:
        self.work, self.most_entries = work, a.rows * b.columns
        self._ring, self._threads = ring, threads
        b, a = b.trimmed(), a.trimmed()
        self._b = b.values.reshape(-1, b.columns)
        if len(self._b) < b.rows:
            a = a._replace(indices=(b.indptr // b.columns)[a.indices].astype(np.int32), columns=len(self._b))
        self._a = a
        self._by_blas = may_round and a.nnz == a.rows * a.columns and ring.dtype.kind in "fc"

    def waves(self, entries: int | None, advance: Callable[[float], None]) -> Iterator[tuple[int, Csr]]:
        columns = self._b.shape[1]
        step = self._a.rows if entries is None else max(1, entries // columns)
        for first in range(0, self._a.rows, step):
            a = self._a.view_rows(first, min(first + step, self._a.rows))
            if self._by_blas:
                values = dense_times_dense(
                    a.trimmed().values.reshape(a.rows, -1), self._b, self._threads
                ).ravel()
            else:
                values = sparse_times_dense(self._ring, a, self._b, self._threads).ravel()
            indices = empty(values.size, np.int32)
            indices.reshape(-1, columns)[:] = np.arange(columns, dtype=np.int32)
            rows = Csr(
                np.arange(a.rows + 1, dtype=index_type(values.size)) * columns, indices, values, columns
            )
            advance(a.rows / self._a.rows)
            yield first, without_zeros(rows)
