"""Sorted CSR from SciPy's other forms, on threads. Each function gives None where repeated entries must be summed."""

import numpy as np

from mrmul.matrix.coo import Shape, index_type
from mrmul.matrix.csr import allocate_like, by_row_blocks, threads_for
from mrmul.runtime.cuts import equal_cuts
from mrmul_kernels.csr import convert
from mrmul_kernels.csr.bitonic import BLOCK
from mrmul_kernels.csr.matrix import Csr, count_nonzero
from mrmul_kernels.memory import empty
from mrmul_kernels.threads import on_threads


def with_rows_sorted(rows: Csr, threads: int) -> Csr | None:
    """A copy of rows whose columns are in any order."""
    result = allocate_like(rows.indptr, rows.nnz, rows)

    def has_repeats(first: int, stop: int) -> bool:
        size = int(np.diff(rows.indptr[first : stop + 1]).max(initial=0)) + BLOCK
        return size >= 2**31 or convert.sort_rows(
            rows, result, (empty(size, np.int32), empty(size, np.int32)), first, stop
        )

    return None if any(by_row_blocks(rows.indptr, threads, has_repeats, cost=2)) else result


def from_blocks(blocks: Csr, height: int, width: int, threads: int) -> Csr:
    """The rows of a canonical BSR matrix, whose values are its blocks in row-major order."""
    result = _allocate(
        (blocks.rows * height, blocks.columns * width), blocks.nnz * height * width, blocks.values.dtype
    )

    def expand(first: int, stop: int) -> None:
        convert.expand_blocks(blocks, height, width, result, first, stop)

    by_row_blocks(blocks.indptr, threads, expand, cost=height * width)
    return result


def from_diagonals(data: np.ndarray, offsets: np.ndarray, shape: Shape, threads: int) -> Csr | None:
    """The non-zeros of a DIA matrix with contiguous `data`."""
    order, length = np.argsort(offsets), min(data.shape[1], shape[1])
    rising, starts, flat = offsets[order].astype(np.int64), order * data.shape[1], data.ravel()
    if not np.diff(rising).all():
        return None
    cuts = equal_cuts(shape[0], count := threads_for(data.size, threads)).tolist()

    def count_entries(part: int) -> int:
        runs = (np.add.outer(rising, cuts[part : part + 2]).clip(0, length) + starts[:, None]).tolist()
        return sum([count_nonzero(flat[start:stop]) for start, stop in runs])

    before = np.cumsum([0, *on_threads(count, count_entries)]).tolist()
    result = _allocate(shape, before[-1], data.dtype)
    on_threads(
        count,
        lambda part: convert.list_diagonals(
            flat, rising, starts, length, result, *cuts[part : part + 2], before[part]
        ),
    )
    return result


def _allocate(shape: Shape, nnz: int, dtype: np.dtype) -> Csr:
    (indptr := empty(shape[0] + 1, index_type(nnz)))[0] = 0
    return Csr(indptr, empty(nnz, index_type(shape[1])), empty(nnz, dtype), shape[1])
