"""Select: dropping zeros and small values, a complemented mask, a threshold and top-k, on each chunk in the cache.

Each takes rows first..stop, which lie in `out` from `start`, packs what it keeps, and returns the new end.
"""

from typing import NamedTuple

import numpy as np

from mrmul_kernels.compiler.bits import popcount, trailing_zeros
from mrmul_kernels.compiler.jit import helper, inlined
from mrmul_kernels.compiler.pointers import Pointer, copy
from mrmul_kernels.compiler.semiring import Scalar, TypedSemiring, beats, is_small, lanes_of, nonzero
from mrmul_kernels.compiler.simd import (
    LANES,
    Vector,
    append_where,
    first_lanes,
    gather_first,
    greatest,
    iota,
    load,
    lowest_bits,
    select,
    splat,
    store,
)
from mrmul_kernels.compiler.similarity import similarity
from mrmul_kernels.csr.matrix import Csr, find_column, spread
from mrmul_kernels.spgemm.masked_spa import mark_row

_SAMPLES = 16
_RANKED = 32
"""Up to this many values are all compared with each other."""
_SHORT_ROW = 512
"""In a shorter row, a branch that skips the vectors with nothing to keep would often be mispredicted."""
_ENTRIES_PER_SEARCH = 64
"""Looking up this many of a row's entries in a mask costs about as much as finding one masked column in the row."""


class ComplementedMask(NamedTuple):
    """The positions to drop, and a workspace of one index for each column."""

    mask: Csr
    places: np.ndarray


class TopK(NamedTuple):
    """A threshold, the k of top-k, and their workspace."""

    threshold: np.ndarray
    """One value."""
    has_threshold: bool
    k: int
    spare: np.ndarray
    """`spare_size` values."""
    columns: int
    """The most entries of a row."""
    is_similarity: bool
    """Whether each sum must first become its `similarity`."""


class Selection(NamedTuple):
    """All the filters, for an accumulator that selects as it goes. One type serves with and without a mask."""

    top_k: TopK
    mask: Csr
    """A complemented one."""
    has_mask: bool


def spare_size(columns: int) -> int:
    """The values of workspace that `keep_top_k` needs."""
    return 2 * (columns + LANES) + 2 * _SAMPLES


@inlined
def _pack(semiring: TypedSemiring, out: Csr, at: int, row_end: int, to: int, keep: int) -> int:
    """Move the kept entries of one vector down to `to`."""
    lanes = lanes_of(semiring, LANES)
    if to + lanes <= row_end:
        append_where(out.indices, to, load(out.indices, at, lanes), keep)
        return append_where(out.values, to, load(out.values, at, lanes), keep)
    while keep:  # a whole vector would overwrite the next row
        source = at + trailing_zeros(keep)
        out.indices[to], out.values[to] = out.indices[source], out.values[source]
        keep &= keep - 1
        to += 1
    return to


@helper
def drop_zeros(semiring: TypedSemiring, out: Csr, first: int, stop: int, start: int) -> int:
    """Drop sums that cancelled."""
    lanes, end = lanes_of(semiring, LANES), out.indptr[stop]
    clean = start  # most chunks have no zero, and then nothing moves
    while clean < end and not first_lanes(end - clean, lanes) & ~nonzero(
        semiring, load(out.values, clean, lanes)
    ):
        clean += lanes
    if clean >= end:
        return end
    to = start
    for row in range(first, stop):
        row_end = out.indptr[row + 1]
        for at in range(start, row_end, lanes):
            keep = nonzero(semiring, load(out.values, at, lanes)) & first_lanes(row_end - at, lanes)
            to = _pack(semiring, out, at, row_end, to, keep)
        start, out.indptr[row + 1] = row_end, to
    return to


@helper
def drop_small(
    tolerance: Scalar, semiring: TypedSemiring, out: Csr, first: int, stop: int, start: int
) -> int:
    """Drop the values whose magnitude is under a tolerance."""
    lanes, to = lanes_of(semiring, LANES), start
    for row in range(first, stop):
        row_end = out.indptr[row + 1]
        for at in range(start, row_end, lanes):
            small = is_small(semiring, load(out.values, at, lanes), tolerance)
            to = _pack(semiring, out, at, row_end, to, first_lanes(row_end - at, lanes) & ~small)
        start, out.indptr[row + 1] = row_end, to
    return to


@inlined
def _move(out: Csr, start: int, count: int, to: int) -> int:
    """Move some entries down to `to`, and return where they end."""
    copy(out.indices, to, out.indices, start, count * (to < start))
    copy(out.values, to, out.values, start, count * (to < start))
    return to + count


@helper
def drop_masked(
    complement: ComplementedMask, semiring: TypedSemiring, out: Csr, first: int, stop: int, start: int
) -> int:
    """Drop the positions of a mask."""
    lanes, mask, to = lanes_of(semiring, LANES), complement.mask, start
    for row in range(first, stop):
        row_end = out.indptr[row + 1]
        if _ENTRIES_PER_SEARCH * (mask.indptr[row + 1] - mask.indptr[row]) < row_end - start:
            for masked in range(mask.indptr[row], mask.indptr[row + 1]):
                at = find_column(out.indices, start, row_end, mask.indices[masked])
                if at < row_end and out.indices[at] == mask.indices[masked]:
                    start, to = at + 1, _move(out, start, at - start, to)
            to = _move(out, start, row_end - start, to)
        else:
            mark_row(mask, row, complement.places, 1)
            for at in range(start, row_end, lanes):
                is_masked = gather_first(complement.places, out.indices, at, row_end - at, lanes) != 0
                to = _pack(semiring, out, at, row_end, to, first_lanes(row_end - at, lanes) & ~is_masked)
            mark_row(mask, row, complement.places, 0)
        start, out.indptr[row + 1] = row_end, to
    return to


@helper
def keep_top_k(top_k: TopK, semiring: TypedSemiring, out: Csr, first: int, stop: int, start: int) -> int:
    """`keep_best`, for each row."""
    to = start
    to_similarities(top_k, semiring, out.values, start, out.indptr[stop])
    for row in range(first, stop):
        row_end = out.indptr[row + 1]
        to = keep_best(top_k, semiring, out, start, row_end - start, row_end, to)
        start, out.indptr[row + 1] = row_end, to
    return to


@inlined
def to_similarities(top_k: TopK, semiring: TypedSemiring, sums: Pointer, start: int, stop: int) -> None:
    """Turn some sums into what they are ranked by."""
    if top_k.is_similarity:
        for at in range(start, stop):
            sums[at] = similarity(semiring, sums[at])


@inlined
def keep_best(
    top_k: TopK, semiring: TypedSemiring, out: Csr, start: int, count: int, row_end: int, to: int
) -> int:
    """Of `count` entries, move the top k that reach the threshold to `to`, in order. The first wins a tie.

    It returns where they end, and writes nothing from `row_end` on.
    """
    k = top_k.k
    if top_k.has_threshold:
        count = _keep_above(semiring, out, start, count, row_end, to, top_k.threshold[0], count) - to
        start = to
    if k <= lanes_of(semiring, LANES) and count > _RANKED:
        cutoff = _cutoff_of_lanes(semiring, out.values, start, count, k, top_k.spare)
        count = _keep_above(semiring, out, start, count, row_end, to, cutoff, k) - to
        start = to
    if count <= k:
        return _move(out, start, count, to)
    cutoff, ties = _kth_best(top_k, semiring, out.values, start, count)
    return _keep_above(semiring, out, start, count, row_end, to, cutoff, ties)


@helper
def keep_leaders(top_k: TopK, semiring: TypedSemiring, out: Csr, count: int) -> tuple[Scalar, int]:
    """Of at least k entries in any order, keep those that reach the k-th best. Returns it, and their number."""
    cutoff, _ = _kth_best(top_k, semiring, out.values, 0, count)
    return cutoff, _keep_above(semiring, out, 0, count, count + LANES, 0, cutoff, count)


@inlined
def _keep_above(semiring: TypedSemiring, out: Csr, start: int, count: int, row_end: int, to: int,
                cutoff: Scalar, ties: int) -> int:  # fmt: skip
    """Of `count` values, keep those that beat `cutoff`, and the first `ties` that equal it."""
    lanes = lanes_of(semiring, LANES)
    cutoffs, is_short = splat(cutoff, lanes), count < _SHORT_ROW
    for at in range(start, start + count, lanes):
        values = load(out.values, at, lanes)
        inside = first_lanes(start + count - at, lanes)
        reach = inside & ~beats(semiring, cutoffs, values)
        if reach | is_short:
            above = reach & beats(semiring, values, cutoffs)
            tied = lowest_bits(reach & ~above, ties)
            ties -= popcount(tied)
            to = _pack(semiring, out, at, row_end, to, above | tied)
    return to


@inlined
def _better(semiring: TypedSemiring, left: Vector, right: Vector) -> Vector:
    return select(beats(semiring, right, left), right, left)


@inlined
def _cutoff_of_lanes(
    semiring: TypedSemiring, values: Pointer, start: int, count: int, k: int, spare: Pointer
) -> Scalar:
    """A value that at least k of a row's reach, and few more: the k-th best of the lanes' best values."""
    lanes = lanes_of(semiring, LANES)
    leaders, at, stop = load(values, start, lanes), start + lanes, start + count
    while at + 4 * lanes <= stop:  # in fours, or each comparison would wait for the one before
        left = _better(semiring, load(values, at, lanes), load(values, at + lanes, lanes))
        right = _better(semiring, load(values, at + 2 * lanes, lanes), load(values, at + 3 * lanes, lanes))
        leaders, at = _better(semiring, leaders, _better(semiring, left, right)), at + 4 * lanes
    for rest in range(at, stop, lanes):
        some = load(values, rest, lanes)
        leaders = _better(semiring, leaders, select(first_lanes(stop - rest, lanes), some, leaders))
    store(spare, 0, leaders)
    return _ranked(semiring, spare, 0, lanes, k - 1)[0]


@inlined
def _kth_best(
    top_k: TopK, semiring: TypedSemiring, values: Pointer, start: int, count: int
) -> tuple[Scalar, int]:
    """The k-th best of a row by quickselect, and how many of the top k equal it."""
    lanes, k = lanes_of(semiring, LANES), top_k.k
    side, other_side = 2 * _SAMPLES, 2 * _SAMPLES + top_k.columns + LANES
    while count > _RANKED:
        for at in range(_SAMPLES):  # in other places each time, so that no order of the values is a bad one
            top_k.spare[at] = values[start + spread(at + count, count)]
        # A value that is likely to rank beside the k-th, on the side that leaves the fewest.
        wanted = k * _SAMPLES // count
        pivot, _ = _ranked(semiring, top_k.spare, 0, _SAMPLES, wanted + 1 if 2 * k < count else wanted - 2)
        pivots, stop, end = splat(pivot, lanes), start + count, side
        for at in range(start, stop, lanes):
            some = load(values, at, lanes)
            above = beats(semiring, some, pivots) & first_lanes(stop - at, lanes)
            end = append_where(top_k.spare, end, some, above)
        better = end - side
        if better < k:
            end = side
            for at in range(start, stop, lanes):
                some = load(values, at, lanes)
                worse = beats(semiring, pivots, some) & first_lanes(stop - at, lanes)
                end = append_where(top_k.spare, end, some, worse)
            if count - (end - side) >= k:
                return pivot, k - better
            k -= count - (end - side)
        values, start, count = top_k.spare, side, end - side
        side, other_side = other_side, side
    cutoff, better = _ranked(semiring, values, start, count, k - 1)
    return cutoff, k - better


@inlined
def _ranked(
    semiring: TypedSemiring, values: Pointer, start: int, count: int, wanted: int
) -> tuple[Scalar, int]:
    """Of a few values, the worst that at most `wanted` others beat, and how many do."""
    lanes, chosen = lanes_of(semiring, LANES), 0
    for first in range(0, count, lanes):
        some, ranks = load(values, start + first, lanes), splat(np.int32(0), lanes)
        for at in range(start, start + count):
            ranks = select(beats(semiring, splat(values[at], lanes), some), ranks + _RANKED, ranks)
        # Each one's place rides in the low bits of its rank.
        early = ~(ranks >= (wanted + 1) * _RANKED) & first_lanes(count - first, lanes)
        chosen = max(chosen, greatest(select(early, ranks + (iota(lanes) + first), ranks ^ ranks)))
    return values[start + chosen % _RANKED], chosen // _RANKED
