"""Counting a product's multiply-adds, and cutting its rows into spans of about equal work."""

from __future__ import annotations

from typing import Any

from mrmul_kernels.compiler.jit import kernel
from mrmul_kernels.compiler.pointers import raw

WINDOW = 1024
"""The items of scratch that `count_work` needs, less one."""
_ROW_OVERHEAD = 4


@kernel
def count_work(
    indptr: Any, indices: Any, b_indptr: Any, running: Any, work: Any, first: int, stop: int
) -> int:
    """work[i] = Σ nnz(B[k, :]) over the entries (i, k) of A, for rows first..stop. Returns their sum.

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
            raw(work)[row] = after_row - before_row
            before_row = after_row
            row += 1
        base = end
    return total


@kernel
def cut_spans(work: Any, columns: int, target: int, cuts: Any, room: Any) -> int:
    """Cut rows into spans of about `target` work, and return how many there are.

    Span s is rows cuts[s]..cuts[s + 1], and makes at most room[s + 1] - room[s] entries.
    """
    rows, spans, row = work.size, 0, 0
    cuts[0] = room[0] = 0
    stride = 1
    while row < rows:
        cost = entries = 0
        first = row
        while row < rows and cost < target:
            stop = min(row + stride, rows)
            more = fits = 0
            for each in range(row, stop):
                more += raw(work)[each] + _ROW_OVERHEAD
                fits += min(raw(work)[each], columns)
            if stride > 1 and more > target:
                stride = 1
                continue
            row, cost, entries = stop, cost + more, entries + fits
        # Where rows are short, take them many at a time.
        stride = max(1, (row - first) // 8)
        spans += 1
        cuts[spans], room[spans] = row, room[spans - 1] + entries
    return spans


def most_spans(rows: int, work: int, target: int) -> int:
    """An upper bound on what `cut_spans` returns."""
    return min(rows, (work + _ROW_OVERHEAD * rows) // target + 1)
