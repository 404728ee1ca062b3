"""Expand, sort, merge: the accumulator for short rows, whatever the width of the result.

It takes a batch of rows at once, and only the sort works row by row. Its workspace is a few arrays of one
batch's length.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from mrmul_kernels.compiler.jit import helper, inlined
from mrmul_kernels.compiler.pointers import length_of, opaque
from mrmul_kernels.compiler.semiring import add, has_identity, has_values, identity
from mrmul_kernels.compiler.simd import LANES, append_where, first_lanes, iota, load, popcount, slide, store
from mrmul_kernels.spgemm.bitonic import sort_8, sort_16
from mrmul_kernels.spgemm.expand import BATCH, expand_4, expand_8, expand_16, prefetch_row, suits_8
from mrmul_kernels.spgemm.sorting import BLOCK, sort_keys


class Sorter(NamedTuple):
    keys: np.ndarray
    terms: np.ndarray
    ordered: np.ndarray
    starts_row: np.ndarray
    heads: np.ndarray
    """For each vector of sorted keys: the entries before it · 2^16 + the mask of keys that start an entry."""
    repeats: np.ndarray
    small: np.ndarray
    others: np.ndarray
    bits: int
    """The low bits of a key, which number the terms of a batch."""


def sorter_arrays(dtype: np.dtype, terms: int) -> list[tuple[int, Any]]:
    """The length and type of each array of a `Sorter` for batches of up to this many terms."""
    size = min(terms, BATCH) + BLOCK + LANES
    return [(size, np.int32), (size, dtype), (size, np.int32), (size, np.uint8), (size // LANES, np.int32),
            (size, np.int32), (size // 8, np.int32), (size // LANES, np.int32)]  # fmt: skip


def arrival_bits(columns: int) -> int:
    """How many bits a key has left beside its column."""
    return min(32 - max(columns - 1, 1).bit_length(), BATCH.bit_length() - 1)


@helper
def sort_rows(sorter: Any, semiring: Any, a: Any, b: Any, work: Any, first: int, stop: int, count: int,
              out: Any, end: int) -> int:  # fmt: skip
    """Append rows first..stop of AB, which have `count` terms in all, to `out` at `end`."""
    entry, last = a.indptr[first], a.indptr[stop]
    if 4 * count < 13 * (last - entry):
        expand_4(semiring, a, b, entry, last, sorter.keys, sorter.terms)
    elif suits_8(count, last - entry):
        expand_8(semiring, a, b, entry, last, sorter.keys, sorter.terms)
    else:
        expand_16(semiring, a, b, entry, last, sorter.keys, sorter.terms)
    _sort_each_row(sorter, semiring, a, b, work, first, stop, count)
    made = _find_entries(sorter, count, out.indices, end)
    _sum_terms(sorter, semiring, made, count - made, out.values, end)
    at = 0
    for row in range(first, stop):
        at += work[row]
        heads = sorter.heads[at >> 4]
        out.indptr[row + 1] = end + (heads >> 16) + popcount(heads & first_lanes(at & 15, LANES))
    return end + made


@inlined
def _sort_each_row(
    sorter: Any, semiring: Any, a: Any, b: Any, work: Any, first: int, stop: int, count: int
) -> None:
    """Rows are listed by length first, and sorted one list after another, so that no branch depends on it."""
    tiny, small, others = sorter.repeats, sorter.small, sorter.others
    at = tiny_rows = small_rows = other_rows = 0
    for row in range(first, stop):
        length = work[row]
        sorter.starts_row[at] = 1
        tiny[tiny_rows] = small[small_rows] = others[other_rows] = at << 16 | length
        tiny_rows += (length > 1) & (length <= 8)
        small_rows += (length > 8) & (length <= 16)
        other_rows += length > 16
        at += length
    for at in range(0, count, LANES):
        keys = (load(sorter.keys, at, LANES) << sorter.bits) + (iota(LANES) + at)
        store(sorter.keys, at, keys)
        store(sorter.ordered, at, keys)
    for listed in range(tiny_rows):
        sort_8(sorter.ordered, tiny[listed] >> 16, sorter.keys, tiny[listed] >> 16, tiny[listed] & 0xFFFF)
    for listed in range(small_rows):
        sort_16(sorter.ordered, small[listed] >> 16, sorter.keys, small[listed] >> 16, small[listed] & 0xFFFF)
    # Sorting leaves the memory idle, so it fetches the next batch's rows of B.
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
        sort_keys(sorter.ordered, sorter.keys, start, length)


@inlined
def _find_entries(sorter: Any, count: int, indices: Any, end: int) -> int:
    """Write each entry's column. Its first term goes in `keys`, and further terms in `repeats`."""
    made = repeats = 0
    last = iota(LANES)
    arrival = (1 << sorter.bits) - 1
    for at in range(0, count + 1, LANES):
        keys = load(sorter.ordered, at, LANES)
        flags = load(sorter.starts_row, at, LANES)
        store(sorter.starts_row, at, flags ^ flags)
        inside = first_lanes(count - at, LANES)
        heads = (((keys ^ slide(last, keys)) >> sorter.bits != 0) | (flags != 0)) & inside
        sorter.heads[at >> 4] = made << 16 | heads
        append_where(indices, end + made, keys >> sorter.bits, heads)
        made = append_where(sorter.keys, made, keys & arrival, heads)
        placed = ((iota(LANES) + at) << 16) + (keys & arrival)
        repeats = append_where(sorter.repeats, repeats, placed, inside & ~heads)
        last = keys
    return made


@inlined
def first_sum(semiring: Any, term: Any) -> Any:
    """The sum of one term."""
    return add(semiring, identity(semiring), term) if has_identity(semiring) else term


@inlined
def _sum_terms(sorter: Any, semiring: Any, made: int, repeats: int, values: Any, end: int) -> None:
    for entry in range(made):
        values[end + entry] = first_sum(semiring, sorter.terms[sorter.keys[entry]])
    if has_values(semiring):
        # A repeat's entry is its place among the keys, less the repeats up to it.
        for at in range(0, repeats, LANES):
            store(sorter.repeats, at, load(sorter.repeats, at, LANES) + (((iota(LANES) + at) ^ -1) << 16))
        for at in range(repeats):
            placed = sorter.repeats[at]
            to = end + (placed >> 16)
            values[to] = add(semiring, values[to], sorter.terms[placed & 0xFFFF])
