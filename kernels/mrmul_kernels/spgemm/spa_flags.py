"""Finding, in order, the parts of a dense accumulator that a row has marked with a byte."""

from __future__ import annotations

from typing import Any

from mrmul_kernels.compiler.cpu import BYTE_COMPRESS
from mrmul_kernels.compiler.jit import helper, inlined
from mrmul_kernels.compiler.pointers import opaque
from mrmul_kernels.compiler.simd import load, lowest_bit, popcount, store, store_bit_positions

MARKS = 64
"""The bytes that a scan takes at a time. It may write this many items past its end."""
# Costs in cycles.
_SCANNING_MARKS = 4 if BYTE_COMPRESS else 10
_FINDING_THE_RANGE = 600


@inlined
def range_to_scan(a: Any, b: Any, row: int, width: int, listing: int) -> Any:
    """The marks, of `width` columns each, that hold a row, or (0, 0) if a scan costs more than `listing`."""
    first, stop, marks = a.indptr[row], a.indptr[row + 1], -(-b.columns // width)
    whole, finding = marks * _SCANNING_MARKS // MARKS, _FINDING_THE_RANGE + 4 * (stop - first)
    if min(whole, listing) < finding:
        return 0, marks * (whole < listing)
    low, high = b.columns, 0
    for entry in range(first, stop):
        inner = opaque(a.indices[entry])
        start, end = b.indptr[inner], b.indptr[inner + 1]
        if start < end:
            low, high = min(low, b.indices[start]), max(high, b.indices[end - 1])
    low, high = low // width, high // width + 1
    return low & -MARKS, high * ((high - low) * _SCANNING_MARKS // MARKS < listing)


@helper
def find_marks(seen: Any, low: int, high: int, columns: Any, end: int, clears: bool) -> int:
    """Append the marked positions of low..high to `columns` at `end`, and return the new end."""
    for base in range(low, high, MARKS):
        marks = load(seen, base, MARKS)
        word = marks != 0
        if clears:
            store(seen, base, marks ^ marks)
        at, end = end, end + popcount(word)
        if BYTE_COMPRESS:
            store_bit_positions(columns, at, word, base)
        else:
            while word:
                for _ in range(4):  # needed or not, so that most words take one round and no misprediction
                    columns[at] = base + lowest_bit(word)
                    word &= word - 1
                    at += 1
    return end
