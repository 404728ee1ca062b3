"""The size and workload of each reducer key: counted on a reducer's blocks, or on the planner's sample."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from mrmul.model.grid import Grid
from mrmul_kernels.csr.matrix import Csr
from mrmul_kernels.memory import empty, zeros
from mrmul_kernels.spgemm import key_loads as loads

_KEYS_PER_BATCH = 2**18  # 10 MiB of counts


class BandedOperands(NamedTuple):
    """The patterns of A and B, with the bands of A's rows and of the inner index."""

    a_inner: np.ndarray
    """For each entry of A, in row order, the row of `b` that it multiplies."""
    a_starts: np.ndarray
    """Where each row band starts in `a_inner`, and where the last ends."""
    b: Csr
    inner_bands: np.ndarray | None
    """The inner band of each row of `b`, if there are several."""
    weights: np.ndarray | None = None
    """For a sample, how many inner indices each row of `b` stands for."""


class KeyLoads(NamedTuple):
    """The measures of the keys of some consecutive row bands, as arrays over (x, z, y)."""

    from_a: np.ndarray
    """The entries of A that a key receives. q is the greatest `from_a + from_b`."""
    from_b: np.ndarray
    flops: np.ndarray
    w_merge: np.ndarray
    local_a: np.ndarray
    """The entries of A that an aware mapper sends to a key on its own rank."""
    local_b: np.ndarray


def key_loads(
    operands: BandedOperands,
    grid: Grid,
    mapping: str,
    holders: np.ndarray | None = None,
    owners: np.ndarray | None = None,
) -> Iterator[KeyLoads]:
    """The loads of all the keys, in batches of row bands.

    `local_a` and `local_b` need `holders`, the rank of each row of `b`, and `owners`, the rank of each key.
    """
    heights, widths = np.diff(grid.rows), np.diff(grid.columns)
    _, width, depth = grid.bands
    only_row_bands = width == depth == 1 and operands.weights is None
    b = None if only_row_bands else _by_band(operands.b, grid.columns)
    occurrences = zeros(operands.b.rows, np.int32)
    step = max(1, _KEYS_PER_BATCH // (width * depth))
    whole_b = None
    if mapping == "oblivious":
        whole_b = np.array(operands.b.nnz) if b is None else _whole_b(operands, b, depth)
    for first in range(0, heights.size, step):
        starts = operands.a_starts[first : first + step + 1].astype(np.int64)
        sums = np.zeros((starts.size - 1, depth, width, loads.MEASURES))
        if b is None:
            loads.count_row_bands(operands.a_inner, starts, operands.b.indptr, occurrences, sums)
        else:
            ranks = np.empty(0, np.int64) if owners is None else owners[first : first + step].ravel()
            by_index = operands.inner_bands, operands.weights, holders
            loads.count_partners(operands.a_inner, starts, b, *by_index, ranks, occurrences, sums)
        from_a, from_b, flops = sums[..., loads.FROM_A], sums[..., loads.FROM_B], sums[..., loads.FLOPS]
        if whole_b is not None:
            whole_a = _whole_a(operands, starts, depth)[..., None]
            from_a, from_b, _ = np.broadcast_arrays(whole_a, whole_b, flops)
        w_merge = widths * from_a + heights[first : first + step, None, None] * from_b
        yield KeyLoads(from_a, from_b, flops, w_merge, sums[..., loads.NEAR_A], sums[..., loads.NEAR_B])


def _by_band(b: Csr, cuts: np.ndarray) -> Csr:
    """counts[k, y] = the entries of row k of B in column band y."""
    size = min(b.nnz, b.rows * (cuts.size - 1))
    counts = Csr(empty(b.rows + 1, np.int64), empty(size, np.int32), empty(size, np.int64), cuts.size - 1)
    loads.count_by_band(b.indptr, b.indices, cuts, counts)
    return counts.trimmed()


def _whole_a(operands: BandedOperands, starts: np.ndarray, depth: int) -> np.ndarray:
    """The entries of each block (x, z) of A."""
    if operands.inner_bands is None and operands.weights is None:
        return np.diff(starts)[:, None]
    inner = operands.a_inner[starts[0] : starts[-1]]
    blocks = np.repeat(np.arange(starts.size - 1) * depth, np.diff(starts))
    if operands.inner_bands is not None:
        blocks += operands.inner_bands[inner]
    weights = None if operands.weights is None else operands.weights[inner]
    return np.bincount(blocks, weights, (starts.size - 1) * depth).reshape(-1, depth)


def _whole_b(operands: BandedOperands, by_band: Csr, depth: int) -> np.ndarray:
    """The entries of each block (z, y) of B."""
    blocks, counts, lengths = by_band.indices, by_band.values, np.diff(by_band.indptr)
    if operands.inner_bands is not None:
        blocks = blocks + np.repeat(operands.inner_bands, lengths) * by_band.columns
    if operands.weights is not None:
        counts = counts * np.repeat(operands.weights, lengths)
    return np.bincount(blocks, counts, depth * by_band.columns).reshape(depth, -1)


def band_of(cuts: np.ndarray, indices: np.ndarray) -> np.ndarray:
    """The band in which each index lies."""
    if 2 * cuts.item(-1) + 2 < indices.size:  # a table is then quicker than searches
        return band_of(cuts, np.arange(cuts[-1] + 1)).take(indices, mode="clip")
    return cuts[1:-1].searchsorted(indices, "right")
