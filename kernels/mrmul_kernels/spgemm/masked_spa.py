"""The SPA for masked SpGEMM. It sums only the hits: the intermediate products that land in the mask."""

from typing import NamedTuple

import numpy as np

from mrmul_kernels.compiler.cpu import AVX512
from mrmul_kernels.compiler.jit import helper, inlined
from mrmul_kernels.compiler.pointers import Pointer, keep_apart, opaque, prefetch
from mrmul_kernels.compiler.semiring import TypedSemiring, multiply
from mrmul_kernels.compiler.simd import LANES, append_where, first_lanes, gather_first, iota, store
from mrmul_kernels.csr.matrix import Csr, find_column
from mrmul_kernels.memory import Shapes
from mrmul_kernels.spgemm.expand import MOST_EXPANDED, expand, look_ahead
from mrmul_kernels.spgemm.hybrid import ROWS
from mrmul_kernels.spgemm.masked_intersection import LONGEST_MASK, can_match, match_row
from mrmul_kernels.spgemm.spa import accumulate, take_sum

_LANES = LANES if AVX512 else 8
_HITS = 512
_LEAST_EXPANDED, _EXPANDED_ROWS_OF_B = 8, 40
_STEPS_PER_SEARCH = 40
_SHORT_ROWS_OF_B = 6 if AVX512 else 3
_FLOPS_A_HIT = 5 if AVX512 else 2
_FIRST_PLACE = 8
"""The places before this one take the products that miss the mask. With only one, each would wait for the last."""


class MaskedSpa(NamedTuple):
    """An index for each column, a sum and a flag for each entry of a mask's row, and a buffer of hits."""

    places: np.ndarray
    """For each column, its place in `sums`, or 0."""
    sums: np.ndarray
    flags: np.ndarray
    columns: np.ndarray
    products: np.ndarray
    hit_places: np.ndarray
    hit_in_a: np.ndarray
    hit_in_b: np.ndarray
    surplus: np.ndarray
    """By how much recent rows' hits exceed one in `_FLOPS_A_HIT` of their flops."""
    mask: Csr


def masked_spa_arrays(dtype: np.dtype, columns: int) -> Shapes:
    """The arrays of a `MaskedSpa`."""
    size = columns + _FIRST_PLACE
    by_column: Shapes = {"places": (size, np.int32), "sums": (size, dtype), "flags": (size, np.uint8)}
    hits = dict.fromkeys(("columns", "hit_places", "hit_in_a", "hit_in_b"), (MOST_EXPANDED + LANES, np.int32))
    return {**by_column, **hits, "products": (MOST_EXPANDED + LANES, dtype), "surplus": (1, np.int64)}


@inlined
def mark_row(mask: Csr, row: int, places: Pointer, step: int) -> None:
    """Give the columns of a mask's row their places (step 1), or clear them again (step 0)."""
    start = mask.indptr[row]
    for at in range(start, mask.indptr[row + 1]):
        places[opaque(mask.indices[at])] = (at - start + _FIRST_PLACE) * step


@ROWS.of(MaskedSpa)
def _rows(spa: MaskedSpa, semiring: TypedSemiring, a: Csr, b: Csr, row_flops: Pointer, first: int, stop: int,
          out: Csr, end: int) -> int:  # fmt: skip
    """Append mask ∘ (A·B) for rows first..stop. `row_flops` is not read: it gets each row's hits."""
    mask = spa.mask
    for row in range(first, stop):
        after, hits = end, -1
        if can_match(semiring) and mask.indptr[row + 1] - mask.indptr[row] <= LONGEST_MASK:
            after, hits = match_row(semiring, a, b, mask, row, out, end)
        if hits < 0:
            after, hits = _row_by_places(spa, semiring, a, b, row, out, end)
        row_flops[row], out.indptr[row + 1], end = hits, after, after
    return end


@inlined
def _row_by_places(
    spa: MaskedSpa, semiring: TypedSemiring, a: Csr, b: Csr, row: int, out: Csr, end: int
) -> tuple[int, int]:
    """Append one row through the SPA, and return the new end and its hits."""
    mask, flops = spa.mask, 0
    start, stop = mask.indptr[row], mask.indptr[row + 1]
    for entry in range(a.indptr[row], a.indptr[row + (start < stop)]):
        flops += b.indptr[opaque(a.indices[entry]) + 1] - b.indptr[a.indices[entry]]
    if not flops:
        return end, 0
    mark_row(mask, row, spa.places, 1)
    entries = a.indptr[row + 1] - a.indptr[row]
    if not AVX512 and _LEAST_EXPANDED <= flops <= min(MOST_EXPANDED, _EXPANDED_ROWS_OF_B * entries):
        hits = _sum_expanded(spa, semiring, a, b, row, flops)
    elif flops < _SHORT_ROWS_OF_B * entries or spa.surplus[0] > 0:
        hits = _sum_every_product(spa, semiring, a, b, row)
    else:
        hits = _sum_only_hits(spa, semiring, a, b, row)
    spa.surplus[0] += _FLOPS_A_HIT * hits - flops - (spa.surplus[0] >> 3)
    for at in range(start, stop):
        place, column = at - start + _FIRST_PLACE, opaque(mask.indices[at])
        out.indices[end], out.values[end] = column, take_sum(semiring, spa.sums, place)
        end += spa.flags[place]
        spa.flags[place] = spa.places[column] = 0
    return end, hits


@inlined
def _sum_every_product(spa: MaskedSpa, semiring: TypedSemiring, a: Csr, b: Csr, row: int) -> int:
    """Sum a row without a branch, for short rows of B or a mask that lets much through. Returns the hits."""
    hits = 0
    for entry in range(a.indptr[row], a.indptr[row + 1]):
        inner, scale = a.indices[entry], a.values[entry]
        at, end = b.indptr[inner], b.indptr[inner + 1]
        while at < end:
            place = spa.places[b.indices[at]]
            hits += place > 0
            product = multiply(semiring, scale, b.values[at])
            accumulate(semiring, spa.sums, spa.flags, max(place, at % _FIRST_PLACE), product)
            at = opaque(at + 1)
    return hits


@helper
def _sum_expanded(spa: MaskedSpa, semiring: TypedSemiring, a: Csr, b: Csr, row: int, flops: int) -> int:
    """Sum a row by writing out its products first, so that short rows of B fill the vectors. Returns the hits."""
    keep_apart()
    expand(semiring, a, b, a.indptr[row], a.indptr[row + 1], flops, spa.columns, spa.products)
    hits = 0
    for at in range(0, flops, _LANES):
        places = gather_first(spa.places, spa.columns, at, flops - at, _LANES)
        found = (places != 0) & first_lanes(flops - at, _LANES)
        append_where(spa.hit_in_b, hits, iota(_LANES) + at, found)
        hits = append_where(spa.hit_places, hits, places, found)
    for hit in range(hits):
        accumulate(semiring, spa.sums, spa.flags, spa.hit_places[hit], spa.products[spa.hit_in_b[hit]])
    return hits


@helper
def _sum_only_hits(spa: MaskedSpa, semiring: TypedSemiring, a: Csr, b: Csr, row: int) -> int:
    """Sum a row by finding its hits before multiplying any, and return how many there are."""
    keep_apart()
    wanted, last_wanted = spa.mask.indptr[row], spa.mask.indptr[row + 1]
    first, stop = a.indptr[row], a.indptr[row + 1]
    hits, total, distance = 0, 0, look_ahead(a, stop, 6)
    for entry in range(first, stop):
        prefetch(b.indices, b.indptr[a.indices[entry + distance]])
        start, end = b.indptr[a.indices[entry]], b.indptr[a.indices[entry] + 1]
        # Look for the mask's few columns in a long row of B, or else for B's columns in the mask.
        searches = (last_wanted - wanted) * _STEPS_PER_SEARCH < end - start
        for step in range(last_wanted - wanted if searches else -(-(end - start) // _LANES)):
            if searches:
                column = spa.mask.indices[wanted + step]
                at = min(find_column(b.indices, start, end, column), end - 1)
                spa.hit_places[hits], spa.hit_in_a[hits] = step + _FIRST_PLACE, entry - first
                spa.hit_in_b[hits] = at - start
                hits += b.indices[at] == column
            else:
                inside = first_lanes(end - start - step * _LANES, _LANES)
                places = gather_first(
                    spa.places, b.indices, start + step * _LANES, end - start - step * _LANES, _LANES
                )
                found = (places != 0) & inside
                store(spa.hit_in_a, hits, (places ^ places) + (entry - first))
                append_where(spa.hit_in_b, hits, iota(_LANES) + step * _LANES, found)
                hits = append_where(spa.hit_places, hits, places, found)
            if hits >= _HITS:
                _sum_hits(spa, semiring, a, b, first, hits)
                total, hits = total + hits, 0
    _sum_hits(spa, semiring, a, b, first, hits)
    return total + hits


@inlined
def _sum_hits(spa: MaskedSpa, semiring: TypedSemiring, a: Csr, b: Csr, first: int, hits: int) -> None:
    for hit in range(hits):
        entry = first + spa.hit_in_a[hit]
        scale, at = a.values[entry], b.indptr[a.indices[entry]] + spa.hit_in_b[hit]
        product = multiply(semiring, scale, b.values[at])
        accumulate(semiring, spa.sums, spa.flags, spa.hit_places[hit], product)
