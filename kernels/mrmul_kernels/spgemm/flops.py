"""Counting a product's flops (multiply-adds), and cutting its rows into chunks of about equal flops."""

from __future__ import annotations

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
def cut_chunks(row_flops: np.ndarray, columns: int, target: int, cuts: np.ndarray, bounds: np.ndarray) -> int:
    """Cut rows into chunks of about `target` flops, and return how many there are.

    Chunk c is rows cuts[c]..cuts[c + 1], and its nnz bound is bounds[c + 1] - bounds[c].
    """
    rows, chunks, row = row_flops.size, 0, 0
    cuts[0] = bounds[0] = 0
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
        cuts[chunks], bounds[chunks] = row, bounds[chunks - 1] + entries
    return chunks


def most_chunks(rows: int, flops: int, target: int) -> int:
    """An upper bound on what `cut_chunks` returns."""
    return min(rows, (flops + _ROW_OVERHEAD * rows) // target + 1)


@kernel
def sum_flops(row_flops: np.ndarray) -> int:
    """The sum in 64 bits, for which NumPy would first convert every count."""
    total = 0
    for row in range(row_flops.size):
        total += raw(row_flops)[row]
    return total
