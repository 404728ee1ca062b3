"""A row's top k by exact pruning: only columns whose bound reaches the cutoff are multiplied out.

The row's entries are taken from the rarest. If an index is the rarest that the row x shares with a column y, then
x·y is its product plus x'·y', where y' is y's prefix, and x' is x's where y's signature is set. By Hölder's inequality,
whatever the signs, x'·y' is at most ‖x'‖₂·‖y'‖₂ and at most ‖x'‖₁·‖y'‖∞. The cutoff is the threshold, or the k-th best
score so far. Survivors are summed in rising inner index, as a SPA would sum them.
"""

import math
from typing import NamedTuple

import numpy as np

from mrmul_kernels.compiler.bits import f32, i64
from mrmul_kernels.compiler.jit import inlined
from mrmul_kernels.compiler.pointers import Pointer, opaque, prefetch
from mrmul_kernels.compiler.semiring import Scalar, TypedSemiring, add, identity, multiply, nonzero
from mrmul_kernels.compiler.simd import (
    LANES,
    add_where_set,
    append_where,
    first_lanes,
    load,
    splat,
    to_floats,
)
from mrmul_kernels.compiler.similarity import dot_needed, similarity
from mrmul_kernels.csr.bitonic import BLOCK
from mrmul_kernels.csr.matrix import Csr
from mrmul_kernels.memory import Shapes
from mrmul_kernels.spgemm.hybrid import ROWS
from mrmul_kernels.spgemm.leaders import Leaders, append_best
from mrmul_kernels.spgemm.prefix_index import (
    COLUMN,
    FIELDS,
    LEVEL,
    ONE,
    SIGNATURE,
    WEIGHT_BITS,
    WEIGHT_MASK,
    WEIGHTS,
    Ordering,
    PrefixIndex,
    level_of,
    order_entries,
    signature_bit,
)
from mrmul_kernels.spgemm.select import Selection, keep_leaders

VECTORS, SIGNATURE_TESTS, SURVIVORS, MULTIPLY_ADDS = range(4)
"""What `PrunedSearch.tally` counts."""
_SURVIVORS_AT_ONCE = 24
_LEAST_SQUARED_NORM, _ROUNDING = 1e-250, 2.0**-50
_WHOLE = 2**15 - 1
"""What the shares of a row's entries add up to."""


class PrunedSearch(NamedTuple):
    """An index, what to select, and one thread's workspace, which each row leaves clean."""

    columns: PrefixIndex
    selection: Selection
    underflow: float
    """The most that a product can gain by rounding, however small it is."""
    order: Ordering
    query: np.ndarray
    """The row's values by inner index, and zeros."""
    shares: np.ndarray
    """In order of rank, each entry's share of ‖x‖₂² in the high half and of ‖x‖₁ in the low, rounded up."""
    words: np.ndarray
    bits: np.ndarray
    """Where a signature stands for each of those entries."""
    visited: np.ndarray
    """A bit for each column that is masked or has been multiplied out."""
    met: np.ndarray
    """Those columns."""
    tally: np.ndarray
    leaders: Leaders
    """The entries that reach the cutoff."""


def pruned_search_arrays(dtype: np.dtype, inner: int, columns: int) -> Shapes:
    """The arrays of a `PrunedSearch`."""
    by_entry: Shapes = dict.fromkeys(("shares", "words", "bits"), (inner, np.int32))
    by_column: Shapes = {
        "visited": (columns // 64 + 1, np.int64),
        "met": (columns + 2 * BLOCK, np.int32),
    }
    return {"query": (inner, dtype), **by_entry, **by_column, "tally": (4, np.int64)}


def lowered(dot: float, terms: int, underflow: float) -> float:
    """What the exact dot product must reach, for its rounded sum and the rounded bounds to reach `dot`."""
    return max(0.0, dot - (terms + 64) * (underflow + abs(dot) * 2.0**-22)) if dot < math.inf else dot


_lowered = inlined(lowered)


@ROWS.of(PrunedSearch)
def _rows(search: PrunedSearch, semiring: TypedSemiring, a: Csr, b: Csr, row_flops: Pointer, first: int, stop: int,
          out: Csr, end: int) -> int:  # fmt: skip
    """`row_flops` is not read: it gets each row's work, the postings that it read and its multiply-adds."""
    for row in range(first, stop):
        for at in range(a.indptr[row], a.indptr[row + 1]):
            search.query[opaque(a.indices[at])] = a.values[at]
        before = search.tally[MULTIPLY_ADDS]
        leaders, met, read = _search(search, semiring, a, row)
        for at in range(met):
            search.visited[opaque(search.met[at] >> 6)] = 0
        for at in range(a.indptr[row], a.indptr[row + 1]):
            search.query[opaque(a.indices[at])] = identity(semiring)
        out.indptr[row + 1] = end = append_best(
            search.leaders, search.selection.top_k, semiring, leaders, out, end
        )
        row_flops[row] = min(read + search.tally[MULTIPLY_ADDS] - before, 2**31 - 1)
    return end


@inlined
def _weigh_entries(search: PrunedSearch, count: int, unit: float) -> tuple[float, float]:
    """Fill in what `_scan` needs of each entry. Returns the row's squared norm and its sum of magnitudes."""
    index, order, squares, sizes = search.columns, search.order, 0.0, _ROUNDING
    for entry in range(count):
        size = order.magnitudes[opaque(order.ranks[entry])] * unit
        squares, sizes = squares + size * size, sizes + size
    for entry in range(count):
        rank = opaque(order.ranks[entry])
        size = order.magnitudes[rank] * unit
        search.shares[entry] = (i64(size * size * _WHOLE) + 1) << 16 | i64(size * (_WHOLE / sizes)) + 1
        search.words[entry], search.bits[entry] = signature_bit(rank)
        prefetch(index.postings, FIELDS * index.starts[rank])
    return squares, sizes


@inlined
def _search(search: PrunedSearch, semiring: TypedSemiring, a: Csr, row: int) -> tuple[int, int, int]:
    """Find a row's leaders. Returns how many they are, the columns met and the postings read."""
    index, selection, count = search.columns, search.selection, a.indptr[row + 1] - a.indptr[row]
    squared_norm, top_k = order_entries(index, semiring, a, row, search.order), selection.top_k
    # A row that is too small to scale, or too long for its shares to add up in 16 bits, is searched in full.
    unit = 1 / math.sqrt(squared_norm) if squared_norm > _LEAST_SQUARED_NORM and count < _WHOLE else 0.0
    left, sizes = _weigh_entries(search, count, unit)
    leaders = met = read = 0
    if selection.has_mask:
        for at in range(selection.mask.indptr[row], selection.mask.indptr[row + 1]):
            met = _visit(search, selection.mask.indices[at], met)
    cutoff, has_cutoff, crowd = top_k.threshold[0], top_k.has_threshold, top_k.k
    bar = _bar(search, semiring, cutoff, count, unit) if has_cutoff else 0.0
    for entry in range(count - 1, -1, -1):
        left += _ROUNDING
        if left * ONE**2 < bar * bar:
            break
        rank, at = search.order.ranks[entry], 0
        length, size = index.starts[rank + 1] - index.starts[rank], search.order.magnitudes[rank] * unit
        while at < length:
            at, more, found = _scan(search, rank, at, entry, size, sizes, left, bar, met)
            read += more
            if found > met:
                leaders, met = _score_survivors(search, semiring, met, found, cutoff, has_cutoff, leaders)
                if leaders >= crowd:
                    cutoff, leaders = keep_leaders(top_k, semiring, search.leaders.found, leaders)
                    bar, has_cutoff = _bar(search, semiring, cutoff, count, unit), True
                    crowd = leaders + 1 + leaders // 4
        left -= size * size
    return leaders, met, read


@inlined
def _bar(search: PrunedSearch, semiring: TypedSemiring, cutoff: Scalar, terms: int, unit: float) -> float:
    """What a bound must reach, where the row has norm 1 and the longest column ONE."""
    return (
        _lowered(dot_needed(semiring, cutoff), terms, search.underflow) * unit * search.columns.scale
        if unit
        else 0.0
    )


@inlined
def _scan(search: PrunedSearch, rank: int, start: int, entry: int, size: float, sizes: float, left: float, bar: float,
          found: int) -> tuple[int, int, int]:  # fmt: skip
    """Read a list from `start` until some survivors are appended to `met`, or no more can reach `bar`.

    `left` is the row's squared norm up to this entry. Returns where to go on, the postings read, and where the
    survivors end.
    """
    index, enough, at, is_spent = search.columns, found + _SURVIVORS_AT_ONCE, start, False
    postings, length = index.postings, index.starts[rank + 1] - index.starts[rank]
    base = FIELDS * index.starts[rank]
    least_level = i64(min(bar * bar / (LEVEL * left), 1e9)) if length > LANES else 0
    while at < length and found < enough:
        if level_of(postings[base + WEIGHTS * length + at]) < least_level:
            is_spent = True
            break
        shared = splat(np.int32(0), LANES)
        for other in range(entry):
            signatures = load(postings, base + (SIGNATURE + search.words[other]) * length + at, LANES)
            shared = add_where_set(shared, signatures, search.bits[other], search.shares[other])
        weights = load(postings, base + WEIGHTS * length + at, LANES)
        gaps = to_floats(weights & WEIGHT_MASK) * f32(-size) + f32(bar)
        norms, peaks = to_floats(weights >> WEIGHT_BITS & WEIGHT_MASK), to_floats(weights >> 2 * WEIGHT_BITS)
        by_norms = to_floats(shared >> 16) * f32(1 / _WHOLE) * norms * norms >= gaps * gaps
        by_peaks = to_floats(shared & 0xFFFF) * f32(sizes / _WHOLE) * peaks >= gaps
        reach = (by_norms | ~(gaps >= 0)) & by_peaks & first_lanes(length - at, LANES)
        found = append_where(search.met, found, load(postings, base + COLUMN * length + at, LANES), reach)
        at += LANES
    search.tally[VECTORS] += (at - start) // LANES + 1
    search.tally[SIGNATURE_TESTS] += (at - start) // LANES * entry
    return length if is_spent else at, min(at, length) - start, found


@inlined
def _visit(search: PrunedSearch, column: int, met: int) -> int:
    """Append a column to `met` unless it is there, and return the new end."""
    word = search.visited[column >> 6]
    search.visited[column >> 6], search.met[met] = word | 1 << (column & 63), column
    return met + (~word >> (column & 63) & 1)


@inlined
def _score_survivors(search: PrunedSearch, semiring: TypedSemiring, start: int, stop: int, cutoff: Scalar,
                     has_cutoff: bool, leaders: int) -> tuple[int, int]:  # fmt: skip
    """Append the new columns among met[start:stop] that reach the cutoff to the leaders. Returns both new ends."""
    vectors, met, multiply_adds = search.columns.vectors, start, 0
    for at in range(start, stop):
        prefetch(vectors.indptr, search.met[at])
        met = _visit(search, search.met[at], met)
    for at in range(start, met):
        first, end = vectors.indptr[search.met[at]], vectors.indptr[search.met[at] + 1]
        prefetch(vectors.indices, first), prefetch(vectors.indices, end - 1)
        prefetch(vectors.values, first), prefetch(vectors.values, end - 1)
        multiply_adds += end - first
    for at in range(start, met):
        column, score = search.met[at], identity(semiring)
        # Products with the query's zeros leave a sum as it is.
        for entry in range(vectors.indptr[column], vectors.indptr[column + 1]):
            scale = search.query[opaque(vectors.indices[entry])]
            score = add(semiring, score, multiply(semiring, scale, vectors.values[entry]))
        if search.selection.top_k.is_similarity:
            score = similarity(semiring, score)
        search.leaders.found.indices[leaders], search.leaders.found.values[leaders] = column, score
        leaders += nonzero(semiring, score) & ((score >= cutoff) | (not has_cutoff))
    search.tally[SURVIVORS] += met - start
    search.tally[MULTIPLY_ADDS] += multiply_adds
    return leaders, met
