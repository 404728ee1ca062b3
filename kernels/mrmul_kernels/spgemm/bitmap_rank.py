"""Rank by bitmap: the accumulator for long rows that are scattered thinly over many columns.

It expands a row's intermediate products and sets a bit for each one's column. The bits below a column's are its
rank in the row, so each product is added straight at its final place, with no sort and no sum for each column.

Where most words of that bitmap would be empty, a coarser one first ranks the words that are not.
"""

from typing import NamedTuple

import numpy as np

from mrmul_kernels.compiler.bits import popcount
from mrmul_kernels.compiler.jit import helper, inlined
from mrmul_kernels.compiler.pointers import keep_apart, opaque
from mrmul_kernels.compiler.semiring import TypedSemiring, add, has_identity, identity
from mrmul_kernels.compiler.simd import LANES
from mrmul_kernels.csr.matrix import Csr
from mrmul_kernels.memory import Shapes
from mrmul_kernels.spgemm.expand import expand

LEAST_RANKED, _MOST_RANKED = 2**9, 2**17
_LEAST_COLUMNS_A_FLOP, _MOST_COLUMNS_A_FLOP = 16, 2**14
_MOST_WORDS_A_FLOP = 3


class BitmapRank(NamedTuple):
    """One row's intermediate products, and its bitmaps, which each row leaves clear."""

    columns: np.ndarray
    products: np.ndarray
    positions: np.ndarray
    """Each product's bit, if the bitmap has only the words that are not empty."""
    words: np.ndarray
    before: np.ndarray
    """For each word, the bits that are set in earlier ones."""


def bitmap_rank_arrays(dtype: np.dtype, flops: int, columns: int) -> Shapes:
    """The arrays of a `BitmapRank` for a product of this many flops."""
    size, words = min(flops, _MOST_RANKED, columns // _LEAST_COLUMNS_A_FLOP) + LANES, columns // 32 + 2
    return {
        **dict.fromkeys(("columns", "positions"), (size, np.int32)),
        "products": (size, dtype),
        "words": (words, np.int64),
        "before": (words, np.int32),
    }


@inlined
def suits_ranking(semiring: TypedSemiring, flops: int, columns: int) -> bool:
    """Whether a row beats a SPA this way, if few of its intermediate products share a column."""
    is_thin = _LEAST_COLUMNS_A_FLOP * flops < columns < _MOST_COLUMNS_A_FLOP * flops
    return has_identity(semiring) and is_thin and LEAST_RANKED // 2 < flops <= _MOST_RANKED


@helper
def _count_bits(rank: BitmapRank, first: int, stop: int) -> int:
    total = 0
    for word in range(first, stop):
        rank.before[word] = total
        total += popcount(rank.words[word])
    return total


@inlined
def _set_bit(rank: BitmapRank, position: int) -> None:
    rank.words[position >> 6] |= 1 << (position & 63)


@inlined
def _rank_of(rank: BitmapRank, position: int) -> int:
    return rank.before[position >> 6] + popcount(rank.words[position >> 6] & ~(-1 << (position & 63)))


@helper
def rank_row(rank: BitmapRank, semiring: TypedSemiring, a: Csr, b: Csr, row: int, flops: int, out: Csr,
             end: int) -> int:  # fmt: skip
    """Append A[row]·B, which takes `flops`, to `out` at `end`, and return the new end."""
    keep_apart()
    expand(semiring, a, b, a.indptr[row], a.indptr[row + 1], flops, rank.columns, rank.products)
    first, stop, positions = 0, (b.columns >> 6) + 1, rank.columns
    if stop > _MOST_WORDS_A_FLOP * flops:
        first, positions = (stop >> 6) + 1, rank.positions
        for at in range(flops):
            _set_bit(rank, rank.columns[opaque(at)] >> 6)
        stop = first + _count_bits(rank, 0, first)
        for at in range(flops):
            column = rank.columns[opaque(at)]
            positions[at] = position = (first + _rank_of(rank, column >> 6)) << 6 | column & 63
            _set_bit(rank, position)
    else:
        for at in range(flops):
            _set_bit(rank, rank.columns[opaque(at)])
    count = _count_bits(rank, first, stop)
    for at in range(end, end + count):
        out.values[at] = identity(semiring)
    for at in range(flops):
        to = end + _rank_of(rank, positions[opaque(at)])
        out.indices[to], out.values[to] = rank.columns[at], add(semiring, out.values[to], rank.products[at])
    for word in range(stop):
        rank.words[word] = 0
    out.indptr[row + 1] = end + count
    return end + count
