"""Choosing an accumulator for each row."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from mrmul_kernels.compiler.jit import helper, inlined
from mrmul_kernels.compiler.pointers import Method, copy, opaque
from mrmul_kernels.compiler.semiring import multiply
from mrmul_kernels.spgemm.compressed_spa import Cells
from mrmul_kernels.spgemm.esc import Sorter, first_sum, sort_rows
from mrmul_kernels.spgemm.spa import LONG_ROWS, Columns

ROWS = Method()
"""(accumulator, semiring, a, b, work, first, stop, out, end): append rows first..stop of AB to `out` at `end`.

It sets out.indptr[first + 1 : stop + 1], returns the new end, and may write up to SLACK items past it.
"""
SLACK = 64
multiply_rows, _long_rows = ROWS.call, LONG_ROWS.call
_ALWAYS_SORTED = 32


class General(NamedTuple):
    """Sorts short rows in batches, and gives each long one to a dense accumulator."""

    sorter: Sorter
    dense: Columns | Cells
    recent: np.ndarray
    """The terms and the entries of recent rows. Their ratio predicts the next row's."""
    longest_sorted: int
    """Up to this many terms, sorting wins where few of them share a column."""


@inlined
def _is_copy(a: Any, work: Any, row: int) -> bool:
    """Whether a row of AB is a multiple of one long row of B, and so is in order already."""
    return work[row] > _ALWAYS_SORTED and a.indptr[opaque(row) + 1] - a.indptr[row] == 1


@helper
def _copy_row(semiring: Any, a: Any, b: Any, row: int, out: Any, end: int) -> int:
    inner, scale = a.indices[a.indptr[row]], a.values[a.indptr[row]]
    start, length = b.indptr[inner], b.indptr[inner + 1] - b.indptr[inner]
    copy(out.indices, end, b.indices, start, length)
    for at in range(length):
        out.values[end + at] = first_sum(semiring, multiply(semiring, scale, b.values[start + at]))
    out.indptr[row + 1] = end + length
    return end + length


@ROWS.of(General)
def _rows(
    general: Any, semiring: Any, a: Any, b: Any, work: Any, first: int, stop: int, out: Any, end: int
) -> int:
    batch = 1 << general.sorter.bits
    terms, entries = general.recent[0], general.recent[1]
    row = first
    while row < stop:
        limit = min(batch, general.longest_sorted if 8 * entries >= 5 * terms else _ALWAYS_SORTED)
        began, count, after = end, 0, row
        while after < stop and work[after] <= min(limit, batch - count) and not _is_copy(a, work, after):
            count += work[after]
            after += 1
        if after > row:
            end = sort_rows(general.sorter, semiring, a, b, work, row, after, count, out, end)
        elif _is_copy(a, work, row):
            row, end = row + 1, _copy_row(semiring, a, b, row, out, end)
            continue
        else:
            expected = min(b.columns, np.int64(work[row] * ((entries + 1) / (terms + 1))))
            after, end = _long_rows(
                general.dense, semiring, a, b, row, stop, work[row], expected, general.sorter, out, end
            )
            count = work[row] * (after - row)
        # Each step counts alike, so that one huge row does not speak for the many after it.
        weight = 1024 / (count + 1024)
        terms += count * weight - terms / 16
        entries += (end - began) * weight - entries / 16
        row = after
    general.recent[0], general.recent[1] = terms, entries
    return end
