"""ESC (expand, sort, compress): the accumulator for short rows, whatever the width of the result.

One expansion takes many rows, and only the sort, by bitonic networks, works row by row.
"""

from typing import NamedTuple

import numpy as np

from mrmul_kernels.compiler.bits import popcount
from mrmul_kernels.compiler.jit import helper, inlined
from mrmul_kernels.compiler.networks import sort_8, sort_16
from mrmul_kernels.compiler.pointers import Pointer, keep_apart, length_of, opaque
from mrmul_kernels.compiler.semiring import Scalar, TypedSemiring, add, has_identity, has_values, identity
from mrmul_kernels.compiler.simd import LANES, append_where, first_lanes, iota, load, slide, store
from mrmul_kernels.csr.bitonic import BLOCK, sort_keys
from mrmul_kernels.csr.matrix import Csr
from mrmul_kernels.memory import Shapes
from mrmul_kernels.spgemm.expand import MOST_EXPANDED, expand, prefetch_row


class Esc(NamedTuple):
    """The workspace for one expansion."""

    keys: np.ndarray
    """For each intermediate product: its column · 2^bits + its index in `products`."""
    products: np.ndarray
    ordered: np.ndarray
    starts_row: np.ndarray
    heads: np.ndarray
    """For each vector of sorted keys: the entries before it · 2^16 + the mask of keys that start an entry."""
    repeats: np.ndarray
    small: np.ndarray
    others: np.ndarray
    bits: int


def esc_arrays(dtype: np.dtype, flops: int) -> Shapes:
    """The arrays of an `Esc` for a product of this many flops."""
    size = min(flops, MOST_EXPANDED) + BLOCK + LANES
    return {
        **dict.fromkeys(("keys", "ordered", "repeats"), (size, np.int32)),
        **dict.fromkeys(("heads", "others"), (size // LANES, np.int32)),
        "products": (size, dtype),
        "starts_row": (size, np.uint8),
        "small": (size // 8, np.int32),
    }


def arrival_bits(columns: int) -> int:
    """How many bits a key has left beside its column."""
    return min(32 - max(columns - 1, 1).bit_length(), MOST_EXPANDED.bit_length() - 1)


@helper
def esc_rows(esc: Esc, semiring: TypedSemiring, a: Csr, b: Csr, row_flops: Pointer, first: int, stop: int,
             count: int, out: Csr, end: int) -> int:  # fmt: skip
    """Append A[first:stop]·B, which takes `count` flops, to `out` at `end`, and return the new end."""
    keep_apart()
    expand(semiring, a, b, a.indptr[first], a.indptr[stop], count, esc.keys, esc.products)
    _sort_each_row(esc, semiring, a, b, row_flops, first, stop, count)
    made = _compress(esc, count, out.indices, end)
    _sum_products(esc, semiring, made, count - made, out.values, end)
    at = 0
    for row in range(first, stop):
        at += row_flops[row]
        heads = esc.heads[at >> 4]
        out.indptr[row + 1] = end + (heads >> 16) + popcount(heads & first_lanes(at & 15, LANES))
    return end + made


@helper
def _sort_each_row(
    esc: Esc, semiring: TypedSemiring, a: Csr, b: Csr, row_flops: Pointer, first: int, stop: int, count: int
) -> None:
    """Sort each row's keys into `ordered`. Rows are listed by length first, so that no branch depends on it."""
    keep_apart()
    tiny, small, others = esc.repeats, esc.small, esc.others
    at = tiny_rows = small_rows = other_rows = 0
    for row in range(first, stop):
        length = row_flops[row]
        esc.starts_row[at] = 1
        tiny[tiny_rows] = small[small_rows] = others[other_rows] = at << 16 | length
        tiny_rows += (length > 1) & (length <= 8)
        small_rows += (length > 8) & (length <= 16)
        other_rows += length > 16
        at += length
    for at in range(0, count, LANES):
        keys = (load(esc.keys, at, LANES) << esc.bits) + (iota(LANES) + at)
        store(esc.keys, at, keys)
        store(esc.ordered, at, keys)
    for listed in range(tiny_rows):
        sort_8(esc.ordered, tiny[listed] >> 16, esc.keys, tiny[listed] >> 16, tiny[listed] & 0xFFFF)
    for listed in range(small_rows):
        sort_16(esc.ordered, small[listed] >> 16, esc.keys, small[listed] >> 16, small[listed] & 0xFFFF)
    # Sorting leaves the memory idle, so it fetches the next expansion's rows of B.
    entry, entries = a.indptr[stop], a.indptr[stop] - a.indptr[first]
    share = (
        entries
        // max(other_rows, 1)
        * (entry + entries <= length_of(a.indices) and count > 16 * (stop - first))
    )
    length_of_b = 8 if count <= 8 * entries else 16 if count <= 16 * entries else 32
    for listed in range(other_rows):
        for _ in range(share):
            prefetch_row(semiring, a, b, opaque(entry), 0, length_of_b, True)
            entry += 1
        start, length = others[listed] >> 16, others[listed] & 0xFFFF
        sort_keys(esc.ordered, esc.keys, start, length)


@inlined
def _compress(esc: Esc, count: int, indices: Pointer, end: int) -> int:
    """Write each entry's column, and return how many entries there are.

    The index of an entry's first intermediate product goes in `keys`, and those of the others in `repeats`.
    """
    made = repeats = 0
    last = iota(LANES)
    arrival = (1 << esc.bits) - 1
    for at in range(0, count + 1, LANES):
        keys = load(esc.ordered, at, LANES)
        row_starts = load(esc.starts_row, at, LANES)
        store(esc.starts_row, at, row_starts ^ row_starts)
        inside = first_lanes(count - at, LANES)
        heads = (((keys ^ slide(last, keys)) >> esc.bits != 0) | (row_starts != 0)) & inside
        esc.heads[at >> 4] = made << 16 | heads
        append_where(indices, end + made, keys >> esc.bits, heads)
        made = append_where(esc.keys, made, keys & arrival, heads)
        placed = ((iota(LANES) + at) << 16) + (keys & arrival)
        repeats = append_where(esc.repeats, repeats, placed, inside & ~heads)
        last = keys
    return made


@inlined
def first_sum(semiring: TypedSemiring, product: Scalar) -> Scalar:
    """identity ⊕ product: the sum of one intermediate product."""
    return add(semiring, identity(semiring), product) if has_identity(semiring) else product


@inlined
def _sum_products(
    esc: Esc, semiring: TypedSemiring, made: int, repeats: int, values: Pointer, end: int
) -> None:
    """Sum each entry's intermediate products into `values`, in rising k."""
    for entry in range(made):
        values[end + entry] = first_sum(semiring, esc.products[esc.keys[entry]])
    if has_values(semiring):
        # A repeat's entry is its place among the keys, less the repeats up to it.
        for at in range(0, repeats, LANES):
            store(esc.repeats, at, load(esc.repeats, at, LANES) + (((iota(LANES) + at) ^ -1) << 16))
        for at in range(repeats):
            placed = esc.repeats[at]
            to = end + (placed >> 16)
            values[to] = add(semiring, values[to], esc.products[placed & 0xFFFF])
