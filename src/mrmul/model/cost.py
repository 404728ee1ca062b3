"""Predicting what one layout would cost."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from mrmul.model.grid import Layout
from mrmul.model.key_loads import Loads, band_of, key_loads
from mrmul.model.statistics import Census, Sample, Side

# Seconds on one core of a current server. They rank layouts; as times they are good to a factor of 2 or 3.
MULTIPLY_ADD = 0.5e-9
RESULT_ENTRY = 1.2e-9
WIRE_BYTE = 0.3e-9
_LOCAL_BYTE = 0.1e-9
_SPILLED_BYTE = 1e-9
_SUMMED_VALUE = 2e-9
_INNER_INDEX = 2e-9
_BOX = 3e-4
PEER = 3e-6
"""What a run costs for each other rank, whatever its layout."""


@dataclass(frozen=True)
class PassForecast:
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
class Forecast:
    """What a layout would cost."""

    layout: Layout
    passes: list[PassForecast]
    assembly_bytes: int
    box_bytes: int
    """The operands and the mask that the fullest box receives."""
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


def forecast(census: Census, sample: Sample, layout: Layout, result: int, exactly: bool) -> Forecast:
    """Predict a run whose result has `result` entries. `exactly` spends a pass over the operands on q."""
    boxes, ranks, size = layout.boxes, layout.ranks, census.entry_bytes
    memory = census.memory
    rows, columns, depth = boxes.bands
    owners = np.ascontiguousarray(layout.owners.reshape(depth, rows, columns).transpose(1, 0, 2))
    homes = band_of((census.b if census.b.by_inner else census.a).starts, sample.inner)
    batches = key_loads(sample.meeting(boxes), boxes, layout.mapping, homes, owners)
    by_box = Loads(*map(np.concatenate, zip(*batches, strict=True)))
    if columns == depth == 1:  # known exactly
        exact_work = np.diff(np.interp(boxes.rows, census.rows.edges, census.rows.work))
        by_box = by_box._replace(work=by_box.work if sample.is_complete else exact_work[:, None, None])

    def by_rank(amounts: np.ndarray) -> np.ndarray:
        return np.bincount(owners.ravel(), amounts.ravel(), ranks)

    received = by_rank(by_box.from_a + by_box.from_b) * size
    near = _near(census.a, by_box.from_a, by_box.near_a, layout, owners, 0)
    near = near + _near(census.b, by_box.from_b, by_box.near_b, layout, owners, 1)
    wire = (received - by_rank(near) * size).clip(0) * (ranks > 1)
    first, exact = _first_pass(census, sample, layout, by_box, int(wire.sum()), exactly)

    total_work = max(int(census.rows.work[-1]), 1)
    share = by_rank(by_box.work) / max(by_box.work.sum(), 1)
    bands = layout.grid.bands[2]
    made = min(total_work, bands * result) if layout.passes == 2 else result
    moved = int(made * size * (1 - 1 / min(ranks, columns * depth)))
    passes = [first]
    if layout.passes == 2:
        passes.append(PassForecast(result, made, made, float(made > 0), bands, bands, 0, moved))
    byte = _LOCAL_BYTE + _SPILLED_BYTE * (received.max() > memory / 3)
    seconds = (
        share * (total_work * MULTIPLY_ADD + made * RESULT_ENTRY) + received * byte + wire * WIRE_BYTE
    ).max()
    seconds += -(-boxes.keys // ranks) * (_BOX + census.extent[2] * _INNER_INDEX)
    if layout.needs_assembly:
        byte = 3 * _LOCAL_BYTE + _SPILLED_BYTE * 2 * (made * size > memory * ranks / 3)
        summing = made * (size * byte + _SUMMED_VALUE * (layout.passes == 2))
        seconds += _BOX + (summing + moved * WIRE_BYTE) / ranks
    return Forecast(
        layout,
        passes,
        moved if layout.passes == 1 else 0,
        int((by_box.from_a + by_box.from_b).max() * size) + census.mask_bytes // (rows * columns),
        float(share.max() * ranks) or 1.0,
        float(seconds),
        exact,
    )


def _near(
    side: Side, received: np.ndarray, counted: np.ndarray, layout: Layout, owners: np.ndarray, axis: int
) -> Any:
    """The entries of each box that its own rank holds already."""
    if side.by_inner and layout.mapping == "aware":
        return counted
    cuts = layout.boxes[2 if side.by_inner else axis]
    shape = (1, -1, 1) if side.by_inner else [(-1, 1, 1), (1, 1, -1)][axis]
    low, high = cuts[:-1].reshape(shape), cuts[1:].reshape(shape)
    overlap = np.minimum(high, side.starts[owners + 1]) - np.maximum(low, side.starts[owners])
    # Each rank holds about as many entries as the next, however many rows that takes.
    held = side.nnz / layout.ranks * overlap.clip(0) / np.maximum(np.diff(side.starts)[owners], 1)
    whole = np.maximum(np.diff(np.interp(cuts, side.starts, np.linspace(0, side.nnz, side.starts.size))), 1)
    return received * (held / whole.reshape(shape)).clip(0, 1)


def _first_pass(
    census: Census, sample: Sample, layout: Layout, by_box: Loads, wire: int, exactly: bool
) -> tuple[PassForecast, tuple[str, ...]]:
    grid = layout.grid
    batches = (
        [by_box] if grid.keys == layout.boxes.keys else key_loads(sample.meeting(grid), grid, layout.mapping)
    )
    emitted = q = w = w_merge = 0
    for loads in batches:
        sizes = loads.from_a + loads.from_b
        emitted, q = emitted + round(sizes.sum()), max(q, round(sizes.max()))
        w, w_merge = max(w, round(loads.work.max())), max(w_merge, round(loads.merge_work.max()))
    exact: tuple[str, ...] = ("r", "q", "w", "w_merge") if sample.is_complete else ()
    if layout.mapping == "oblivious" and not exact:
        emitted, exact = census.a.nnz * grid.bands[1] + census.b.nnz * grid.bands[0], ("r",)
        if exactly:
            (q, w_merge), exact = census.largest_blocks(grid), ("r", "q", "w_merge")
    read = census.a.nnz + census.b.nnz
    return PassForecast(grid.keys, read, emitted, emitted / max(read, 1), q, w, w_merge, wire), exact
