"""Predicting what one layout would cost."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from mrmul.model.grid import Layout
from mrmul.model.key_loads import Loads, band_of, key_loads
from mrmul.model.statistics import Sample, Side, Statistics

# Seconds on one core of a current server. They rank layouts; as times they are good to a factor of 2 or 3.
MULTIPLY_ADD = 0.5e-9
RESULT_ENTRY = 1.2e-9
WIRE_BYTE = 0.3e-9
_LOCAL_BYTE = 0.1e-9
_SPILLED_BYTE = 1e-9
_SUMMED_VALUE = 2e-9
_INNER_INDEX = 2e-9
_PARTITION = 3e-4
PEER = 3e-6
"""What a run costs for each other rank, whatever its layout."""


@dataclass(frozen=True)
class PassEstimate:
    """The predicted measures of a pass, named as in the ledger."""

    reducers: int
    map_input: int
    map_output: int
    r: float
    q: int
    w: int
    w_merge: int
    wire_bytes: int


@dataclass(frozen=True)
class CostEstimate:
    """What a layout would cost."""

    layout: Layout
    passes: list[PassEstimate]
    assembly_bytes: int
    partition_bytes: int
    """The operands and the mask that the fullest partition receives."""
    balance: float
    """The busiest rank's multiply-adds over the mean."""
    seconds: float
    exact: tuple[str, ...]
    """Which figures of the first pass are exact."""

    @property
    def wire_bytes(self) -> int:
        return sum(figures.wire_bytes for figures in self.passes) + self.assembly_bytes

    @property
    def pairs(self) -> int:
        return sum(figures.map_output for figures in self.passes)

    def largest(self, measure: str) -> int:
        """The largest q or w of any pass."""
        return max(getattr(figures, measure) for figures in self.passes)


def estimate_cost(
    stats: Statistics, sample: Sample, layout: Layout, result: int, exactly: bool
) -> CostEstimate:
    """Predict a run whose result has `result` entries. `exactly` spends a pass over the operands on q."""
    partitions, ranks, size = layout.partitions, layout.ranks, stats.entry_bytes
    memory = stats.memory
    rows, columns, depth = partitions.bands
    owners = np.ascontiguousarray(layout.owners.reshape(depth, rows, columns).transpose(1, 0, 2))
    homes = band_of((stats.b if stats.b.by_inner else stats.a).starts, sample.inner)
    batches = key_loads(sample.meeting(partitions), partitions, layout.mapping, homes, owners)
    by_partition = Loads(*map(np.concatenate, zip(*batches, strict=True)))
    if columns == depth == 1:  # known exactly
        exact_work = np.diff(np.interp(partitions.rows, stats.rows.edges, stats.rows.flops))
        by_partition = by_partition._replace(
            work=by_partition.work if sample.is_complete else exact_work[:, None, None]
        )

    def by_rank(amounts: np.ndarray) -> np.ndarray:
        return np.bincount(owners.ravel(), amounts.ravel(), ranks)

    received = by_rank(by_partition.from_a + by_partition.from_b) * size
    near = _near(stats.a, by_partition.from_a, by_partition.near_a, layout, owners, 0)
    near = near + _near(stats.b, by_partition.from_b, by_partition.near_b, layout, owners, 1)
    wire = (received - by_rank(near) * size).clip(0) * (ranks > 1)
    first, exact = _first_pass(stats, sample, layout, by_partition, int(wire.sum()), exactly)

    total_flops = max(int(stats.rows.flops[-1]), 1)
    share = by_rank(by_partition.work) / max(by_partition.work.sum(), 1)
    bands = layout.grid.bands[2]
    made = min(total_flops, bands * result) if layout.passes == 2 else result
    moved = int(made * size * (1 - 1 / min(ranks, columns * depth)))
    passes = [first]
    if layout.passes == 2:
        passes.append(PassEstimate(result, made, made, float(made > 0), bands, bands, 0, moved))
    byte = _LOCAL_BYTE + _SPILLED_BYTE * (received.max() > memory / 3)
    seconds = (
        share * (total_flops * MULTIPLY_ADD + made * RESULT_ENTRY) + received * byte + wire * WIRE_BYTE
    ).max()
    seconds += -(-partitions.keys // ranks) * (_PARTITION + stats.extent[2] * _INNER_INDEX)
    if layout.needs_assembly:
        byte = 3 * _LOCAL_BYTE + _SPILLED_BYTE * 2 * (made * size > memory * ranks / 3)
        summing = made * (size * byte + _SUMMED_VALUE * (layout.passes == 2))
        seconds += _PARTITION + (summing + moved * WIRE_BYTE) / ranks
    return CostEstimate(
        layout,
        passes,
        moved if layout.passes == 1 else 0,
        int((by_partition.from_a + by_partition.from_b).max() * size) + stats.mask_bytes // (rows * columns),
        float(share.max() * ranks) or 1.0,
        float(seconds),
        exact,
    )


def _near(
    side: Side, received: np.ndarray, counted: np.ndarray, layout: Layout, owners: np.ndarray, axis: int
) -> Any:
    """The entries of each partition that its own rank holds already."""
    if side.by_inner and layout.mapping == "aware":
        return counted
    cuts = layout.partitions[2 if side.by_inner else axis]
    shape = (1, -1, 1) if side.by_inner else [(-1, 1, 1), (1, 1, -1)][axis]
    low, high = cuts[:-1].reshape(shape), cuts[1:].reshape(shape)
    overlap = np.minimum(high, side.starts[owners + 1]) - np.maximum(low, side.starts[owners])
    # Each rank holds about as many entries as the next, however many rows that takes.
    held = side.nnz / layout.ranks * overlap.clip(0) / np.maximum(np.diff(side.starts)[owners], 1)
    whole = np.maximum(np.diff(np.interp(cuts, side.starts, np.linspace(0, side.nnz, side.starts.size))), 1)
    return received * (held / whole.reshape(shape)).clip(0, 1)


def _first_pass(
    stats: Statistics, sample: Sample, layout: Layout, by_partition: Loads, wire: int, exactly: bool
) -> tuple[PassEstimate, tuple[str, ...]]:
    grid = layout.grid
    batches = (
        [by_partition]
        if grid.keys == layout.partitions.keys
        else key_loads(sample.meeting(grid), grid, layout.mapping)
    )
    emitted = q = w = w_merge = 0
    for loads in batches:
        sizes = loads.from_a + loads.from_b
        emitted, q = emitted + round(sizes.sum()), max(q, round(sizes.max()))
        w, w_merge = max(w, round(loads.work.max())), max(w_merge, round(loads.merge_work.max()))
    exact: tuple[str, ...] = ("r", "q", "w", "w_merge") if sample.is_complete else ()
    if layout.mapping == "oblivious" and not exact:
        emitted, exact = stats.a.nnz * grid.bands[1] + stats.b.nnz * grid.bands[0], ("r",)
        if exactly:
            (q, w_merge), exact = stats.largest_blocks(grid), ("r", "q", "w_merge")
    read = stats.a.nnz + stats.b.nnz
    return PassEstimate(grid.keys, read, emitted, emitted / max(read, 1), q, w, w_merge, wire), exact
