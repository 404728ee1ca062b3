"""The hybrid accumulator, which chooses ESC, a SPA or a bitmap row by row, and the interface of all of them."""

from typing import NamedTuple

import numpy as np

from mrmul_kernels.compiler.jit import Method, helper, inlined
from mrmul_kernels.compiler.pointers import Pointer, copy, opaque
from mrmul_kernels.compiler.semiring import TypedSemiring, multiply
from mrmul_kernels.csr.matrix import Csr
from mrmul_kernels.spgemm.bitmap_rank import BitmapRank, rank_row, suits_ranking
from mrmul_kernels.spgemm.esc import Esc, esc_rows, first_sum
from mrmul_kernels.spgemm.spa import Spa, spa_row

ROWS = Method()
"""(accumulator, semiring, a, b, row_flops, first, stop, out, end): append A[first:stop]·B to `out` at `end`.

It sets out.indptr[first + 1 : stop + 1], returns the new end, and may write up to SLACK items past it.
"""
SLACK = 64
multiply_rows = ROWS.call
_ALWAYS_SORTED = 32


class Hybrid(NamedTuple):
    """Gives short rows to ESC, many at a time, and each long one to a SPA or, if it is thin, to a bitmap."""

    esc: Esc
    spa: Spa
    rank: BitmapRank
    recent: np.ndarray
    """The flops and the entries of recent rows. Their ratio predicts the next row's."""
    longest_sorted: int
    """Up to this many flops, ESC wins where few of them share a column."""


@inlined
def _is_copy(a: Csr, row_flops: Pointer, row: int) -> bool:
    """Whether a row of A·B is a multiple of one long row of B, and so is in order already."""
    return row_flops[row] > _ALWAYS_SORTED and a.indptr[opaque(row) + 1] - a.indptr[row] == 1


@helper
def _copy_row(semiring: TypedSemiring, a: Csr, b: Csr, row: int, out: Csr, end: int) -> int:
    """Append a(row,k) ⊗ B[k], for a row of A with one entry."""
    inner, scale = a.indices[a.indptr[row]], a.values[a.indptr[row]]
    start, length = b.indptr[inner], b.indptr[inner + 1] - b.indptr[inner]
    copy(out.indices, end, b.indices, start, length)
    for at in range(length):
        out.values[end + at] = first_sum(semiring, multiply(semiring, scale, b.values[start + at]))
    out.indptr[row + 1] = end + length
    return end + length


@ROWS.of(Hybrid)
def _rows(hybrid: Hybrid, semiring: TypedSemiring, a: Csr, b: Csr, row_flops: Pointer, first: int, stop: int,
          out: Csr, end: int) -> int:  # fmt: skip
    capacity = 1 << hybrid.esc.bits
    flops, entries = hybrid.recent[0], hybrid.recent[1]
    row = first
    while row < stop:
        is_scattered = 8 * entries >= 5 * flops
        limit = min(capacity, hybrid.longest_sorted if is_scattered else _ALWAYS_SORTED)
        began, count, after = end, 0, row
        while (
            after < stop
            and row_flops[after] <= min(limit, capacity - count)
            and not _is_copy(a, row_flops, after)
        ):
            count += row_flops[after]
            after += 1
        if after > row:
            end = esc_rows(hybrid.esc, semiring, a, b, row_flops, row, after, count, out, end)
        elif _is_copy(a, row_flops, row):
            row, end = row + 1, _copy_row(semiring, a, b, row, out, end)
            continue
        else:
            expected = min(b.columns, np.int64(row_flops[row] * ((entries + 1) / (flops + 1))))
            after, count = row + 1, row_flops[row]
            if is_scattered and suits_ranking(semiring, count, b.columns):
                end = rank_row(hybrid.rank, semiring, a, b, row, count, out, end)
            else:
                end = spa_row(hybrid.spa, semiring, a, b, row, count, expected, hybrid.esc, out, end)
        # Each step counts alike, so that one huge row does not speak for the many after it.
        weight = 1024 / (count + 1024)
        flops += count * weight - flops / 16
        entries += (end - began) * weight - entries / 16
        row = after
    hybrid.recent[0], hybrid.recent[1] = flops, entries
    return end
