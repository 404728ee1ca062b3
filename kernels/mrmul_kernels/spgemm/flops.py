"""Counting a product's flops (multiply-adds), and cutting its rows into chunks of about equal flops."""

import numpy as np

from mrmul_kernels.compiler.jit import kernel
from mrmul_kernels.compiler.pointers import raw

WINDOW = 1024
"""The items of scratch that `count_row_flops` needs, less one."""
_ROW_OVERHEAD = 4


@kernel
def count_row_flops(indptr: np.ndarray, indices: np.ndarray, b_indptr: np.ndarray, running: np.ndarray,
                    row_flops: np.ndarray, first: int, stop: int) -> int:  # fmt: skip
    """row_flops[i] = Σ nnz(B[k, :]) over the entries (i, k) of A, for rows first..stop. Returns their sum.

    It takes differences of a running sum, because a loop for each short row would mispredict its end.
    """
    pointers, entries, b_rows, sums = raw(indptr), raw(indices), raw(b_indptr), raw(running)
    row, total, before_row = first, 0, 0
    base = pointers[first] + 0
    while row < stop:
        end = min(base + WINDOW, pointers[stop])
        sums[0] = total
        for at in range(base, end):
            total += b_rows[entries[at] + 1] - b_rows[entries[at]]
            sums[at - base + 1] = total
        while row < stop and pointers[row + 1] <= end:
            after_row = sums[pointers[row + 1] - base]
            raw(row_flops)[row] = after_row - before_row
            before_row = after_row
            row += 1
        base = end
    return total


@kernel
def _cut_chunks(row_flops: np.ndarray, columns: int, target: int, before: np.ndarray) -> int:
    """Fill in what `cut_chunks` returns, and return the number of chunks."""
    rows, chunks, row = row_flops.size, 0, 0
    before[0, 0] = before[1, 0] = before[2, 0] = 0
    stride = 1
    while row < rows:
        cost = entries = 0
        first = row
        while row < rows and cost < target:
            stop = min(row + stride, rows)
            more = fits = 0
            for each in range(row, stop):
                more += raw(row_flops)[each] + _ROW_OVERHEAD
                fits += min(raw(row_flops)[each], columns)
            if stride > 1 and more > target:
                stride = 1
                continue
            row, cost, entries = stop, cost + more, entries + fits
        # Where rows are short, take them many at a time.
        stride = max(1, (row - first) // 8)
        chunks += 1
        before[0, chunks], before[1, chunks] = row, before[1, chunks - 1] + entries
        before[2, chunks] = before[2, chunks - 1] + cost - _ROW_OVERHEAD * (row - first)
    return chunks


def cut_chunks(row_flops: np.ndarray, flops: int, columns: int, target: int) -> np.ndarray:
    """The running rows, nnz bounds and flops at the edges of chunks of about `target` flops, out of `flops`."""
    rows = row_flops.size
    before = np.empty((3, min(rows, (flops + _ROW_OVERHEAD * rows) // target + 1) + 1), np.int64)
    return before[:, : _cut_chunks(row_flops, columns, target, before) + 1]


@kernel
def sum_flops(row_flops: np.ndarray) -> int:
    """The sum in 64 bits, for which NumPy would first convert every count."""
    total = 0
    for row in range(row_flops.size):
        total += raw(row_flops)[row]
    return total
