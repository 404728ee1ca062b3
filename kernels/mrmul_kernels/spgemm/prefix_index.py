"""An inverted index of B's columns that bounds their dot products, after All-Pairs, L2AP and L2Knng.

The inner indices are ranked from the commonest. A column's *prefix* at an index is its entries of lower rank. A
posting holds a column, a signature with a bit for each index in its prefix, and three weights: the entry's
magnitude, the prefix's norm, and its greatest magnitude. They are rounded up, where the longest column has norm ONE.
"""

import math
from typing import NamedTuple

import numpy as np

from mrmul_kernels.compiler.bits import i64
from mrmul_kernels.compiler.jit import inlined, kernel
from mrmul_kernels.compiler.pointers import Pointer, copy, opaque, raw
from mrmul_kernels.compiler.semiring import TypedSemiring
from mrmul_kernels.compiler.simd import LANES
from mrmul_kernels.compiler.similarity import magnitude
from mrmul_kernels.csr.bitonic import sort_keys
from mrmul_kernels.csr.counting_sort import next_slot
from mrmul_kernels.csr.matrix import Csr

WEIGHT_BITS = 10
WEIGHT_MASK, ONE = 2**WEIGHT_BITS - 1, 2**WEIGHT_BITS - 2
COLUMN, WEIGHTS, SIGNATURE = range(3)
SIGNATURE_WORDS = 4
FIELDS = SIGNATURE + SIGNATURE_WORDS
"""The 32-bit fields of a posting. With half the signature, names take 1.15 times as long, and firms 1.7."""
LEVEL = 2**14
"""A list is sorted by the squared norm up to its index, falling, in steps of this size."""
LEVELS = (ONE + 2) ** 2 // LEVEL + 1


class PrefixIndex(NamedTuple):
    """B's columns, and a list of postings for each rank."""

    vectors: Csr
    """Bᵀ."""
    ranks: np.ndarray
    starts: np.ndarray
    """The postings before each rank's list."""
    postings: np.ndarray
    """A list has all its columns, then all its weights, and so on. LANES words follow the last."""
    scale: float
    """ONE over the greatest norm."""


class Ordering(NamedTuple):
    """The workspace for one vector's entries in order of rank."""

    ranks: np.ndarray
    magnitudes: np.ndarray
    """By rank."""


@kernel
def greatest_squared_norm(semiring: TypedSemiring, matrix: Csr, first: int, stop: int) -> float:
    """Of rows first..stop. It is infinite if any value is not finite."""
    rows, greatest = raw(matrix), 0.0
    for row in range(first, stop):
        total = 0.0
        for at in range(rows.indptr[row], rows.indptr[row + 1]):
            size = magnitude(semiring, rows.values[at])
            total += size * size
        greatest = max(greatest, total) if total == total else math.inf
    return greatest


@inlined
def order_entries(
    index: PrefixIndex, semiring: TypedSemiring, vectors: Csr, row: int, order: Ordering
) -> float:
    """Put a row's entries in `order`, and return its squared norm."""
    start, stop, total = vectors.indptr[row], vectors.indptr[row + 1], 0.0
    for at in range(start, stop):
        rank, size = index.ranks[vectors.indices[at]], magnitude(semiring, vectors.values[at])
        order.ranks[at - start], order.magnitudes[rank] = rank, size
        total += size * size
    sort_keys(order.ranks, order.ranks, 0, stop - start)
    return total


@inlined
def signature_bit(rank: int) -> tuple[int, int]:
    """The word of a signature that stands for a rank, and the bit in it."""
    return (rank >> 5) & (SIGNATURE_WORDS - 1), 1 << (rank & 31)


@inlined
def level_of(weights: int) -> int:
    """The level of a posting's weights."""
    prefix, size = weights >> WEIGHT_BITS & WEIGHT_MASK, weights & WEIGHT_MASK
    return (prefix * prefix + size * size) // LEVEL


@kernel
def write_postings(semiring: TypedSemiring, prefix_index: PrefixIndex, least: float, ordering: Ordering,
                   signature: np.ndarray, cursors: np.ndarray, only_counts: bool, first: int,
                   stop: int) -> None:  # fmt: skip
    """Append columns first..stop to the lists, a whole posting after another, or only count them in `cursors`.

    A posting is left out if the norm up to its index is under `least`.
    """
    index, order, words = raw(prefix_index), raw(ordering), raw(signature)
    for column in range(first, stop):
        order_entries(index, semiring, index.vectors, column, order)
        prefix = peak = 0.0
        for word in range(SIGNATURE_WORDS):
            words[word] = 0
        for entry in range(index.vectors.indptr[column + 1] - index.vectors.indptr[column]):
            rank = order.ranks[entry]
            size = order.magnitudes[rank] * index.scale
            if prefix + size * size >= least * least:
                at = FIELDS * next_slot(raw(cursors), rank)
                if not only_counts:
                    index.postings[at + COLUMN] = column
                    of_prefix = (i64(peak) + 1) << WEIGHT_BITS | i64(math.sqrt(prefix)) + 1
                    index.postings[at + WEIGHTS] = of_prefix << WEIGHT_BITS | i64(size) + 1
                    for word in range(SIGNATURE_WORDS):
                        index.postings[at + SIGNATURE + word] = words[word]
            word, bit = signature_bit(rank)
            words[word] |= bit
            prefix, peak = prefix + size * size, max(peak, size)


@kernel
def sort_lists(
    prefix_index: PrefixIndex, spare: np.ndarray, counts: np.ndarray, first: int, stop: int
) -> None:
    """Lay out the lists first..stop field by field. Those of over LANES postings are sorted, by counting."""
    index, written, before = raw(prefix_index), raw(spare), raw(counts)
    for rank in range(first, stop):
        base, length = FIELDS * index.starts[rank], index.starts[rank + 1] - index.starts[rank]
        if length < 2:
            continue
        copy(written, 0, index.postings, base, FIELDS * length)
        if length > LANES:
            _count_levels(written, length, before)
        for posting in range(length):
            at = FIELDS * posting
            slot = next_slot(before, level_of(written[at + WEIGHTS])) if length > LANES else posting
            for field in range(FIELDS):
                index.postings[opaque(base + field * length + slot)] = written[at + field]


@inlined
def _count_levels(postings: Pointer, length: int, cursors: Pointer) -> None:
    """cursors[level + 1] = the postings of higher levels."""
    for level in range(LEVELS):
        cursors[level + 1] = 0
    for posting in range(length):
        cursors[level_of(postings[FIELDS * posting + WEIGHTS]) + 1] += 1
    total = 0
    for level in range(LEVELS, 0, -1):
        cursors[level], total = total, total + cursors[level]
