"""The accumulator for a product under a mask: only terms that land in the mask are summed.

Its workspace is an index for each column, and a value and a byte for each entry of the mask's longest row.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from mrmul_kernels.compiler.jit import helper, inlined
from mrmul_kernels.compiler.pointers import keep_apart, opaque, prefetch
from mrmul_kernels.compiler.semiring import multiply
from mrmul_kernels.compiler.simd import LANES, append_where, first_lanes, gather, iota, load_where, store
from mrmul_kernels.csr.matrix import Csr, find_column
from mrmul_kernels.spgemm.expand import look_ahead
from mrmul_kernels.spgemm.hybrid import ROWS
from mrmul_kernels.spgemm.masked_intersection import LONGEST_MASK, can_match, match_row
from mrmul_kernels.spgemm.spa import accumulate, take_sum

_HITS = 512
_STEPS_PER_SEARCH = 40
_SHORT_ROWS_OF_B = 6
_FIRST_PLACE = 8
"""The places before this one take the terms that miss the mask. With only one, each would wait for the last."""


class Masked(NamedTuple):
    places: np.ndarray
    """For each column, its place in `sums`, or 0."""
    sums: np.ndarray
    seen: np.ndarray
    hit_places: np.ndarray
    hit_in_a: np.ndarray
    hit_in_b: np.ndarray
    surplus: np.ndarray
    """By how much recent rows' terms in the mask exceed a fifth of all their terms."""
    mask: Csr


def masked_arrays(dtype: np.dtype, columns: int) -> list[tuple[int, Any]]:
    """The length and type of each array of a `Masked`."""
    return [
        *((columns + _FIRST_PLACE, kind) for kind in (np.int32, dtype, np.uint8)),
        *[(_HITS + LANES, np.int32)] * 3,
        (1, np.int64),
    ]


@inlined
def mark_row(mask: Any, row: int, places: Any, step: int) -> None:
    """Give the columns of a mask's row their places (step 1), or clear them again (step 0)."""
    start = mask.indptr[row]
    for at in range(start, mask.indptr[row + 1]):
        places[opaque(mask.indices[at])] = (at - start + _FIRST_PLACE) * step


@ROWS.of(Masked)
def _rows(
    masked: Any, semiring: Any, a: Any, b: Any, work: Any, first: int, stop: int, out: Any, end: int
) -> int:
    """`work` is not read: it gets the number of each row's terms that land in the mask."""
    mask = masked.mask
    for row in range(first, stop):
        after, hits = end, -1
        if can_match(semiring) and mask.indptr[row + 1] - mask.indptr[row] <= LONGEST_MASK:
            after, hits = match_row(semiring, a, b, mask, row, out, end)
        if hits < 0:
            after, hits = _row_by_places(masked, semiring, a, b, row, out, end)
        work[row], out.indptr[row + 1], end = hits, after, after
    return end


@inlined
def _row_by_places(masked: Any, semiring: Any, a: Any, b: Any, row: int, out: Any, end: int) -> Any:
    mask, terms = masked.mask, 0
    start, stop = mask.indptr[row], mask.indptr[row + 1]
    for entry in range(a.indptr[row], a.indptr[row + (start < stop)]):
        terms += b.indptr[opaque(a.indices[entry]) + 1] - b.indptr[a.indices[entry]]
    if not terms:
        return end, 0
    mark_row(mask, row, masked.places, 1)
    if terms < _SHORT_ROWS_OF_B * (a.indptr[row + 1] - a.indptr[row]) or masked.surplus[0] > 0:
        hits = _sum_every_term(masked, semiring, a, b, row)
    else:
        hits = _sum_sifted_terms(masked, semiring, a, b, row)
    masked.surplus[0] += 5 * hits - terms - (masked.surplus[0] >> 3)
    for at in range(start, stop):
        place, column = at - start + _FIRST_PLACE, opaque(mask.indices[at])
        out.indices[end], out.values[end] = column, take_sum(semiring, masked.sums, place)
        end += masked.seen[place]
        masked.seen[place] = masked.places[column] = 0
    return end, hits


@inlined
def _sum_every_term(masked: Any, semiring: Any, a: Any, b: Any, row: int) -> int:
    """For short rows of B, or a mask that lets much through. Returns how many terms land in it."""
    hits = 0
    for entry in range(a.indptr[row], a.indptr[row + 1]):
        inner, scale = a.indices[entry], a.values[entry]
        at, end = b.indptr[inner], b.indptr[inner + 1]
        while at < end:
            place = masked.places[b.indices[at]]
            hits += place > 0
            term = multiply(semiring, scale, b.values[at])
            accumulate(semiring, masked.sums, masked.seen, max(place, at % _FIRST_PLACE), term)
            at = opaque(at + 1)
    return hits


@helper
def _sum_sifted_terms(masked: Any, semiring: Any, a: Any, b: Any, row: int) -> int:
    """Find the terms that land in the mask before multiplying any, and return how many there are."""
    keep_apart()
    wanted, last_wanted = masked.mask.indptr[row], masked.mask.indptr[row + 1]
    first, stop = a.indptr[row], a.indptr[row + 1]
    hits, total, distance = 0, 0, look_ahead(a, stop, 6)
    for entry in range(first, stop):
        prefetch(b.indices, b.indptr[a.indices[entry + distance]])
        start, end = b.indptr[a.indices[entry]], b.indptr[a.indices[entry] + 1]
        # Look for the mask's few columns in a long row of B, or else for B's columns in the mask.
        searches = (last_wanted - wanted) * _STEPS_PER_SEARCH < end - start
        for step in range(last_wanted - wanted if searches else -(-(end - start) // LANES)):
            if searches:
                column = masked.mask.indices[wanted + step]
                at = min(find_column(b.indices, start, end, column), end - 1)
                masked.hit_places[hits], masked.hit_in_a[hits] = step + _FIRST_PLACE, entry - first
                masked.hit_in_b[hits] = at - start
                hits += b.indices[at] == column
            else:
                inside = first_lanes(end - start - step * LANES, LANES)
                places = gather(masked.places, load_where(b.indices, start + step * LANES, inside, LANES))
                found = (places != 0) & inside
                store(masked.hit_in_a, hits, (places ^ places) + (entry - first))
                append_where(masked.hit_in_b, hits, iota(LANES) + step * LANES, found)
                hits = append_where(masked.hit_places, hits, places, found)
            if hits >= _HITS:
                _sum_hits(masked, semiring, a, b, first, hits)
                total, hits = total + hits, 0
    _sum_hits(masked, semiring, a, b, first, hits)
    return total + hits


@inlined
def _sum_hits(masked: Any, semiring: Any, a: Any, b: Any, first: int, hits: int) -> None:
    for hit in range(hits):
        entry = first + masked.hit_in_a[hit]
        term = multiply(
            semiring, a.values[entry], b.values[b.indptr[a.indices[entry]] + masked.hit_in_b[hit]]
        )
        accumulate(semiring, masked.sums, masked.seen, masked.hit_places[hit], term)
