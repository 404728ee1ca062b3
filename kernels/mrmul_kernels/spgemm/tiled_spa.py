"""A SPA over one tile of columns at a time, for the top k of rows that are rather full.

A tile's sums fit the first cache, and a group of rows takes it in turn while its part of B is in the second. Only
sums that beat a row's k-th best so far leave the tile. B's fullest rows are held dense, and added as vectors.
"""

from typing import NamedTuple

import numpy as np

from mrmul_kernels.compiler.jit import helper, inlined
from mrmul_kernels.compiler.pointers import Pointer, copy, keep_apart, length_of
from mrmul_kernels.compiler.semiring import Scalar, TypedSemiring, beats
from mrmul_kernels.compiler.simd import LANES, append_where, iota, load, load_where, store
from mrmul_kernels.compiler.similarity import as_sums, factor, may_exceed
from mrmul_kernels.csr.matrix import Csr, find_column
from mrmul_kernels.spgemm.hybrid import ROWS
from mrmul_kernels.spgemm.select import Selection, keep_best, to_similarities

STRIDE = 4 * LANES
"""The columns that a scan takes at a time. A tile's width is a multiple."""


class Tiles(NamedTuple):
    """B, cut into tiles of columns."""

    width: int
    cuts: np.ndarray
    """At t · inner + k: where tile t starts in B's row k."""
    dense_starts: np.ndarray
    """For each row of B, where it starts in `dense`, or -1."""
    dense: np.ndarray
    """Of `factor`s, as the sums are."""
    sizes: np.ndarray
    """In Jaccard's semiring, that of each column."""


class TiledSpa(NamedTuple):
    """What to select, and one thread's workspace for a group of rows."""

    tiles: Tiles
    selection: Selection
    limits: np.ndarray
    """The greatest sum under the threshold, and a bar that no row's may pass."""
    sums: np.ndarray
    candidates: Csr
    """Each row has `columns` places, which it fills in rising order of column."""
    counts: np.ndarray
    scored: np.ndarray
    """How many of a row's candidates are scores already, and not sums."""
    bars: np.ndarray
    has_bar: np.ndarray
    """Whether a row's next candidate must exceed its bar."""


@ROWS.of(TiledSpa)
def _rows(spa: TiledSpa, semiring: TypedSemiring, a: Csr, b: Csr, row_flops: Pointer, first: int, stop: int,
          out: Csr, end: int) -> int:  # fmt: skip
    inner, width = length_of(spa.tiles.dense_starts), spa.tiles.width
    while first < stop:
        group = min(length_of(spa.counts), stop - first)
        for slot in range(group):
            spa.counts[slot] = spa.scored[slot] = 0
            spa.bars[slot], spa.has_bar[slot] = spa.limits[0], spa.selection.top_k.has_threshold
        for tile in range((b.columns + width - 1) // width):
            low = tile * width
            size = min(width, (b.columns - low + STRIDE - 1) & -STRIDE)
            for slot in range(group):
                if _accumulate(spa, semiring, a, b, first + slot, tile * inner, low, size):
                    _unset_masked(spa, first + slot, low, size)
                    _scan(spa, semiring, slot, a.values[a.indptr[first + slot]], low, size)
        for slot in range(group):
            _shrink(spa, semiring, slot)
            start, count = slot * spa.candidates.columns, spa.counts[slot]
            copy(out.indices, end, spa.candidates.indices, start, count)
            copy(out.values, end, spa.candidates.values, start, count)
            out.indptr[first + slot + 1] = end = end + count
        first += group
    return end


@helper
def _accumulate(
    spa: TiledSpa, semiring: TypedSemiring, a: Csr, b: Csr, row: int, cut: int, low: int, size: int
) -> bool:
    """sums ⊕= a row's products in one tile, and say whether it has any."""
    keep_apart()
    tiles, sums, has_any = spa.tiles, spa.sums, False
    for entry in range(a.indptr[row], a.indptr[row + 1]):
        inner, scale = a.indices[entry], factor(semiring, a.values[entry])
        start, stop = tiles.cuts[cut + inner], tiles.cuts[cut + length_of(tiles.dense_starts) + inner]
        has_any |= start < stop
        if tiles.dense_starts[inner] >= 0 and scale - scale == 0:  # inf · 0 would be NaN
            dense = tiles.dense_starts[inner] + low
            for base in range(0, size, STRIDE):
                for at in range(base, base + STRIDE, LANES):
                    store(sums, at, load(sums, at, LANES) + load(tiles.dense, dense + at, LANES) * scale)
        else:
            for at in range(start, stop):
                sums[b.indices[at] - low] += scale * factor(semiring, b.values[at])
    return has_any


@inlined
def _unset_masked(spa: TiledSpa, row: int, low: int, size: int) -> None:
    if spa.selection.has_mask:
        mask = spa.selection.mask
        at = find_column(mask.indices, mask.indptr[row], mask.indptr[row + 1], low)
        while at < mask.indptr[row + 1] and mask.indices[at] < low + size:
            spa.sums[mask.indices[at] - low] = 0
            at += 1


@helper
def _scan(spa: TiledSpa, semiring: TypedSemiring, slot: int, entry: Scalar, low: int, size: int) -> None:
    """Move the sums that may be among a row's best to its candidates, and clear the tile."""
    keep_apart()
    sums, kept, start = spa.sums, spa.candidates, slot * spa.candidates.columns
    sizes, zeros = spa.tiles.sizes, load_where(sums, 0, 0, LANES)
    end, bar, has_bar = start + spa.counts[slot], spa.bars[slot], spa.has_bar[slot]
    for base in range(0, size, STRIDE):
        over = 0
        for at in range(base, base + STRIDE, LANES):
            over |= may_exceed(
                semiring, as_sums(semiring, load(sums, at, LANES), sizes, low + at, entry), bar
            )
        if over or not has_bar:
            for at in range(base, base + STRIDE, LANES):
                totals = as_sums(semiring, load(sums, at, LANES), sizes, low + at, entry)
                keep = (load(sums, at, LANES) != 0) & (may_exceed(semiring, totals, bar) if has_bar else -1)
                append_where(kept.indices, end, iota(LANES) + (low + at), keep)
                end = append_where(kept.values, end, totals, keep)
            if end - start >= 2 * spa.selection.top_k.k + LANES:
                spa.counts[slot] = end - start
                _shrink(spa, semiring, slot)
                end, bar, has_bar = start + spa.counts[slot], spa.bars[slot], spa.has_bar[slot]
        for at in range(base, base + STRIDE, LANES):
            store(sums, at, zeros)
    spa.counts[slot] = end - start


@helper
def _shrink(spa: TiledSpa, semiring: TypedSemiring, slot: int) -> None:
    """Keep the best of a row's candidates. If they are k, later columns must beat the worst, as they lose ties."""
    keep_apart()
    top_k, kept, start = spa.selection.top_k, spa.candidates, slot * spa.candidates.columns
    to_similarities(top_k, semiring, kept.values, start + spa.scored[slot], start + spa.counts[slot])
    end = keep_best(top_k, semiring, kept, start, spa.counts[slot], start + kept.columns, start)
    spa.counts[slot] = spa.scored[slot] = end - start
    if end - start == top_k.k:
        worst = kept.values[start]
        for at in range(start + 1, end):
            worst = kept.values[at] if beats(semiring, worst, kept.values[at]) else worst
        if worst == worst:  # any number beats NaN
            spa.bars[slot], spa.has_bar[slot] = min(worst, spa.limits[1]), True
