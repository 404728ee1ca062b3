"""Scanning a SPA's flags, a byte each, to find a row's columns in order."""

import numpy as np

from mrmul_kernels.compiler.bits import popcount, trailing_zeros
from mrmul_kernels.compiler.cpu import AVX2, BYTE_COMPRESS
from mrmul_kernels.compiler.jit import helper, inlined
from mrmul_kernels.compiler.pointers import Pointer, opaque
from mrmul_kernels.compiler.simd import LANES, append_where, iota, load, store, store_bit_positions
from mrmul_kernels.csr.matrix import Csr

FLAGS = 64
"""The bytes that a scan takes at a time. It may write this many items past its end."""
# Costs in cycles.
_SCANNING_FLAGS = 4 if BYTE_COMPRESS else 10
_FINDING_THE_RANGE = 600


@inlined
def range_to_scan(a: Csr, b: Csr, row: int, listing: int) -> tuple[int, int]:
    """The range of flags that a row can set.

    It ends at 0 if scanning it would cost more than `listing`, the cycles for listing and sorting the columns.
    """
    first, stop = a.indptr[row], a.indptr[row + 1]
    whole, finding = b.columns * _SCANNING_FLAGS // FLAGS, _FINDING_THE_RANGE + 4 * (stop - first)
    if min(whole, listing) < finding:
        return 0, b.columns * (whole < listing)
    low, high = b.columns, 0
    for entry in range(first, stop):
        inner = opaque(a.indices[entry])
        start, end = b.indptr[inner], b.indptr[inner + 1]
        if start < end:
            low, high = min(low, b.indices[start]), max(high, b.indices[end - 1] + 1)
    return low & -FLAGS, high * ((high - low) * _SCANNING_FLAGS // FLAGS < listing)


@helper
def find_flags(flags: Pointer, low: int, high: int, columns: Pointer, end: int, clears: bool) -> int:
    """Append the positions in low..high whose flag is set to `columns` at `end`, and return the new end."""
    if BYTE_COMPRESS:
        for base in range(low, high, FLAGS):
            end = find_in_block(flags, base, columns, end, clears)
        return end
    for first in range(low, high, 64 * FLAGS):  # the words with a flag are found first, with no branch
        filled = np.uint64(0)
        for base in range(first, min(first + 64 * FLAGS, high), FLAGS):
            filled |= np.uint64((load(flags, base, FLAGS) != 0) != 0) << np.uint64((base - first) >> 6)
        while filled:
            end = find_in_block(flags, first + FLAGS * trailing_zeros(filled), columns, end, clears)
            filled &= filled - np.uint64(1)
    return end


@inlined
def find_in_block(flags: Pointer, base: int, columns: Pointer, at: int, clears: bool) -> int:
    """`find_flags`, for the FLAGS positions from `base` on."""
    some = load(flags, base, FLAGS)
    word = some != 0
    if clears:
        store(flags, base, some ^ some)
    end = at + popcount(word)
    if BYTE_COMPRESS:
        store_bit_positions(columns, at, word, base)
    elif AVX2 and end - at > 8:
        for byte in range(0, FLAGS, LANES):
            at = append_where(columns, at, iota(LANES) + (base + byte), word >> byte)
    else:
        while word:
            for _ in range(4):  # needed or not, so that most words take one round and no misprediction
                columns[at] = base + trailing_zeros(word)
                word &= word - 1
                at += 1
    return end
