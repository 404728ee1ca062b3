"""What the keys of a grid receive and do. Reducers count it on their blocks, and the planner on a sample."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from mrmul.model.grid import Grid
from mrmul_kernels.csr.matrix import Csr
from mrmul_kernels.memory import empty, zeros
from mrmul_kernels.spgemm import key_loads as loads

_KEYS_PER_BATCH = 2**18


class Meeting(NamedTuple):
    """Entries of A and B, by the inner indices at which they meet."""

    a_inner: np.ndarray
    """For each entry of A, in row order, its row of `b`."""
    a_starts: np.ndarray
    """Where each row band starts in `a_inner`, and where the last ends."""
    b: Csr
    inner_bands: np.ndarray | None
    """The inner band of each row of `b`, if there are several."""
    weights: np.ndarray | None = None
    """For a sample, how many inner indices each row of `b` stands for."""


class Loads(NamedTuple):
    """Arrays over (x, z, y), for a run of row bands."""

    from_a: np.ndarray
    from_b: np.ndarray
    work: np.ndarray
    merge_work: np.ndarray
    near_a: np.ndarray
    near_b: np.ndarray


def key_loads(
    meeting: Meeting,
    grid: Grid,
    mapping: str,
    homes: np.ndarray | None = None,
    owners: np.ndarray | None = None,
) -> Iterator[Loads]:
    """The loads of all keys, in batches. Given `homes` and `owners`, it also counts what need not travel."""
    heights, widths = np.diff(grid.rows), np.diff(grid.columns)
    _, width, depth = grid.bands
    by_rows = width == depth == 1 and meeting.weights is None
    b = None if by_rows else _by_band(meeting.b, grid.columns)
    times = zeros(meeting.b.rows, np.int32)
    step = max(1, _KEYS_PER_BATCH // (width * depth))
    whole_b = None
    if mapping == "oblivious":
        whole_b = np.array(meeting.b.nnz) if b is None else _whole_b(meeting, b, depth)
    for first in range(0, heights.size, step):
        starts = meeting.a_starts[first : first + step + 1].astype(np.int64)
        sums = np.zeros((starts.size - 1, depth, width, loads.MEASURES))
        if b is None:
            loads.count_row_bands(meeting.a_inner, starts, meeting.b.indptr, times, sums)
        else:
            placed = np.empty(0, np.int64) if owners is None else owners[first : first + step].ravel()
            known = meeting.inner_bands, meeting.weights, homes, placed
            loads.count_partners(meeting.a_inner, starts, b, *known, times, sums)
        from_a, from_b, work, near_a, near_b = np.moveaxis(sums, -1, 0)
        if whole_b is not None:
            from_a, from_b, _ = np.broadcast_arrays(
                _whole_a(meeting, starts, depth)[..., None], whole_b, work
            )
        merge_work = widths * from_a + heights[first : first + step, None, None] * from_b
        yield Loads(from_a, from_b, work, merge_work, near_a, near_b)


def _by_band(b: Csr, cuts: np.ndarray) -> Csr:
    size = min(b.nnz, b.rows * (cuts.size - 1))
    counts = Csr(empty(b.rows + 1, np.int64), empty(size, np.int32), empty(size, np.int64), cuts.size - 1)
    loads.count_by_band(b.indptr, b.indices, cuts, counts)
    return counts.trimmed()


def _whole_a(meeting: Meeting, starts: np.ndarray, depth: int) -> np.ndarray:
    """The entries of each block (x, z) of A."""
    if meeting.inner_bands is None and meeting.weights is None:
        return np.diff(starts)[:, None]
    inner = meeting.a_inner[starts[0] : starts[-1]]
    blocks = np.repeat(np.arange(starts.size - 1) * depth, np.diff(starts))
    if meeting.inner_bands is not None:
        blocks += meeting.inner_bands[inner]
    weights = None if meeting.weights is None else meeting.weights[inner]
    return np.bincount(blocks, weights, (starts.size - 1) * depth).reshape(-1, depth)


def _whole_b(meeting: Meeting, by_band: Csr, depth: int) -> np.ndarray:
    """The entries of each block (z, y) of B."""
    blocks, counts, lengths = by_band.indices, by_band.values, np.diff(by_band.indptr)
    if meeting.inner_bands is not None:
        blocks = blocks + np.repeat(meeting.inner_bands, lengths) * by_band.columns
    if meeting.weights is not None:
        counts = counts * np.repeat(meeting.weights, lengths)
    return np.bincount(blocks, counts, depth * by_band.columns).reshape(depth, -1)


def band_of(cuts: np.ndarray, indices: np.ndarray) -> np.ndarray:
    """The band in which each index lies."""
    if 2 * cuts.item(-1) + 2 < indices.size:  # a table is then quicker than searches
        return band_of(cuts, np.arange(cuts[-1] + 1)).take(indices, mode="clip")
    return cuts[1:-1].searchsorted(indices, "right")
