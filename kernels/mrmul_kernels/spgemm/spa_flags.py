"""Scanning a SPA's flags, a byte each, to find a row's columns in order."""

from mrmul_kernels.compiler.bits import popcount, trailing_zeros
from mrmul_kernels.compiler.cpu import BYTE_COMPRESS
from mrmul_kernels.compiler.jit import helper, inlined
from mrmul_kernels.compiler.pointers import Pointer, opaque
from mrmul_kernels.compiler.simd import load, store, store_bit_positions
from mrmul_kernels.csr.matrix import Csr

FLAGS = 64
"""The bytes that a scan takes at a time. It may write this many items past its end."""
# Costs in cycles.
_SCANNING_FLAGS = 4 if BYTE_COMPRESS else 10
_FINDING_THE_RANGE = 600


@inlined
def range_to_scan(a: Csr, b: Csr, row: int, width: int, listing: int) -> tuple[int, int]:
    """The range of flags, of `width` columns each, that a row can set.

    It ends at 0 if scanning it would cost more than `listing`, the cycles for listing and sorting the columns.
    """
    first, stop, count = a.indptr[row], a.indptr[row + 1], -(-b.columns // width)
    whole, finding = count * _SCANNING_FLAGS // FLAGS, _FINDING_THE_RANGE + 4 * (stop - first)
    if min(whole, listing) < finding:
        return 0, count * (whole < listing)
    low, high = b.columns, 0
    for entry in range(first, stop):
        inner = opaque(a.indices[entry])
        start, end = b.indptr[inner], b.indptr[inner + 1]
        if start < end:
            low, high = min(low, b.indices[start]), max(high, b.indices[end - 1])
    low, high = low // width, high // width + 1
    return low & -FLAGS, high * ((high - low) * _SCANNING_FLAGS // FLAGS < listing)


@helper
def find_flags(flags: Pointer, low: int, high: int, columns: Pointer, end: int, clears: bool) -> int:
    """Append the positions in low..high whose flag is set to `columns` at `end`, and return the new end."""
    for base in range(low, high, FLAGS):
        some = load(flags, base, FLAGS)
        word = some != 0
        if clears:
            store(flags, base, some ^ some)
        at, end = end, end + popcount(word)
        if BYTE_COMPRESS:
            store_bit_positions(columns, at, word, base)
        else:
            while word:
                for _ in range(4):  # needed or not, so that most words take one round and no misprediction
                    columns[at] = base + trailing_zeros(word)
                    word &= word - 1
                    at += 1
    return end
