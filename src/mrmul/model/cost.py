"""Estimating a layout's r, q, w, traffic and time, from the operands' statistics."""

from dataclasses import dataclass

import numpy as np

from mrmul.model.grid import Layout
from mrmul.model.key_loads import KeyLoads, band_of, key_loads
from mrmul.model.statistics import EDGES_A_BAND, LEAST_EDGES, Distribution, Sample, Statistics
from mrmul.runtime.budget import Share
from mrmul.runtime.measures import PassMeasures, overall

# Seconds on one core of a current server. They rank layouts; as times they are good to a factor of 2 or 3.
FLOP_SECONDS = 0.5e-9
WIRE_BYTE_SECONDS = 0.3e-9
PEER_SECONDS = 3e-6  # for each other rank, whatever the layout
_RESULT_ENTRY_SECONDS = 1.2e-9
_COPIED_BYTE_SECONDS = 0.1e-9
_SPILLED_BYTE_SECONDS = 1e-9
_SUMMED_VALUE_SECONDS = 2e-9
_PARTITION_SECONDS = 3e-4
# Counted on 4 to 32 ranks: the votes, counts and offers between any two, and the headers between two that send rows.
_BYTES_A_PAIR, _BYTES_A_PEER = 230, 400
_EDGE_BYTES = 20


@dataclass(frozen=True)
class CostEstimate:
    """The predicted costs of a layout, by which the planner compares it with others."""

    layout: Layout
    passes: list[PassMeasures]
    assembly_bytes: int
    partition_bytes: int
    """The bytes of the operands and the mask that the fullest partition receives."""
    remote_b: int
    """The entries of B that travel."""
    balance: float
    """The busiest rank's flops over the mean."""
    seconds: float
    exact: tuple[str, ...]
    """Which figures of the first pass are exact."""

    @property
    def wire_bytes(self) -> int:
        return overall(self.passes).wire_bytes + self.assembly_bytes

    @property
    def pairs(self) -> int:
        return overall(self.passes).map_output

    def largest(self, measure: str) -> int:
        """The largest q or w of any pass."""
        return int(getattr(overall(self.passes), measure))


def estimate_cost(
    stats: Statistics, sample: Sample, layout: Layout, nnz_c: int, is_thorough: bool
) -> CostEstimate:
    """Predict a run whose result has `nnz_c` entries. `is_thorough` spends more time on q and on the pairs."""
    partitions, ranks, size = layout.partitions, layout.ranks, stats.entry_bytes
    memory = stats.memory
    rows, columns, depth = partitions.bands
    owners = np.ascontiguousarray(layout.owners.reshape(depth, rows, columns).transpose(1, 0, 2))
    holders = band_of((stats.b if stats.b.splits_inner else stats.a).starts, sample.inner)
    batches = key_loads(sample.on_grid(partitions), partitions, layout.mapping, holders, owners)
    loads = KeyLoads(*map(np.concatenate, zip(*batches, strict=True)))  # of each partition
    if columns == depth == 1 and not sample.is_complete:  # the row counts are better than the sample
        loads = loads._replace(flops=np.diff(stats.rows.flops_before(partitions.rows))[:, None, None])

    def by_rank(amounts: np.ndarray) -> np.ndarray:
        return np.bincount(owners.ravel(), amounts.ravel(), ranks)

    received = by_rank(loads.from_a + loads.from_b) * size
    local_a = _local_entries(stats.a, loads.from_a, loads.local_a, layout, owners, axis=0)
    local_b = _local_entries(stats.b, loads.from_b, loads.local_b, layout, owners, axis=1)
    remote_a, remote_b = (
        by_rank(sent).clip(0) * (ranks > 1) for sent in (loads.from_a - local_a, loads.from_b - local_b)
    )
    wire = remote_a * stats.bytes_on_the_wire[0] + remote_b * stats.bytes_on_the_wire[1]
    first, exact = _first_pass(stats, sample, layout, loads, int(wire.sum()), is_thorough)

    # Each inner band may give a partial result for each entry of C, and a second pass sums them.
    flops, g3 = max(int(stats.rows.flops[-1]), 1), layout.grid.bands[2]
    made = min(flops, g3 * nnz_c) if layout.passes == 2 else nnz_c
    moved = int(made * size * (1 - 1 / min(ranks, columns * depth)))
    pairs = made  # about the most that there can be, which serves to rank times
    if is_thorough and layout.passes == 2 and stats.problem.mask is None and sample.terms is not None:
        pairs = sample.terms.partial_sums(layout.grid.inner)
    second = PassMeasures(nnz_c, pairs, pairs, r=float(pairs > 0), q=g3, w=g3, w_merge=0, wire_bytes=moved)

    share = by_rank(loads.flops) / max(loads.flops.sum(), 1)
    mailbox = Share.MESSAGES.fraction + Share.REDUCER.fraction
    byte = _COPIED_BYTE_SECONDS + _SPILLED_BYTE_SECONDS * (received.max() > memory * mailbox)
    multiplying = flops * FLOP_SECONDS + made * _RESULT_ENTRY_SECONDS
    seconds = (share * multiplying + received * byte + wire * WIRE_BYTE_SECONDS).max()
    seconds += -(-partitions.keys // ranks) * _PARTITION_SECONDS
    if layout.needs_assembly:
        byte = 3 * _COPIED_BYTE_SECONDS + _SPILLED_BYTE_SECONDS * 2 * (made * size > memory * ranks / 3)
        summing = made * (size * byte + _SUMMED_VALUE_SECONDS * (layout.passes == 2))
        seconds += _PARTITION_SECONDS + (summing + moved * WIRE_BYTE_SECONDS) / ranks
    return CostEstimate(
        layout,
        passes=[first, second][: layout.passes],
        assembly_bytes=moved if layout.passes == 1 else 0,
        partition_bytes=int((loads.from_a + loads.from_b).max() * size)
        + stats.mask_bytes // (rows * columns),
        remote_b=int(remote_b.sum()),
        balance=float(share.max() * ranks) or 1.0,
        seconds=float(seconds),
        exact=exact,
    )


def planning_bytes(stats: Statistics, cost: CostEstimate, sampled_entries: int) -> int:
    """All the traffic of a run beside its shuffle and assembly, if the planner samples so many entries."""
    layout, inner = cost.layout, stats.extent[2]
    ranks, rows = layout.ranks, cost.remote_b * inner / max(stats.b.nnz, 1)
    pairs = ranks * (ranks - 1)
    # A request is a list or a bitmap, and each row's length comes back as a byte.
    requests = min(4 * rows, (ranks - 1) * inner / 8)
    size = (
        pairs * _BYTES_A_PAIR + min(pairs, rows, 2 * ranks + requests / 512) * _BYTES_A_PEER + requests + rows
    )
    if not layout.keeps_rows:  # the ranks offer cuts, and then ask again
        edges = min(stats.extent[0], max(LEAST_EDGES, EDGES_A_BAND * ranks))
        size += (ranks - 1) * edges * _EDGE_BYTES + requests * (layout.mapping == "aware")
    return int(size + (ranks - 1) * sampled_entries * max(stats.bytes_on_the_wire))


def _local_entries(
    operand: Distribution,
    received: np.ndarray,
    counted: np.ndarray,
    layout: Layout,
    owners: np.ndarray,
    axis: int,
) -> np.ndarray:
    """How many of the entries of A (axis 0) or B (1) that each partition receives are on its rank already."""
    if operand.splits_inner and layout.mapping == "aware":
        return counted
    axis, starts = 2 if operand.splits_inner else axis, operand.starts
    cuts, shape = layout.partitions[axis], [(-1, 1, 1), (1, 1, -1), (1, -1, 1)][axis]
    low, high = cuts[:-1].reshape(shape), cuts[1:].reshape(shape)
    overlap = np.minimum(high, starts[owners + 1]) - np.maximum(low, starts[owners])
    # Each rank holds about as many entries as the next, however many rows that takes.
    held = operand.nnz / layout.ranks * overlap.clip(0) / np.maximum(np.diff(starts)[owners], 1)
    whole = np.maximum(np.diff(np.interp(cuts, starts, np.linspace(0, operand.nnz, starts.size))), 1)
    return received * (held / whole.reshape(shape)).clip(0, 1)


def _first_pass(
    stats: Statistics, sample: Sample, layout: Layout, by_partition: KeyLoads, wire: int, exact_q: bool
) -> tuple[PassMeasures, tuple[str, ...]]:
    """The measures of the pass that multiplies, and the names of those that are exact."""
    grid = layout.grid
    is_grouped = grid.keys != layout.partitions.keys
    emitted = q = w = w_merge = 0
    for loads in key_loads(sample.on_grid(grid), grid, layout.mapping) if is_grouped else [by_partition]:
        sizes = loads.from_a + loads.from_b
        emitted, q = emitted + round(sizes.sum()), max(q, round(sizes.max()))
        w, w_merge = max(w, round(loads.flops.max())), max(w_merge, round(loads.w_merge.max()))
    exact: tuple[str, ...] = ("r", "q", "w", "w_merge") if sample.is_complete else ()
    if layout.mapping == "oblivious" and not exact:  # each entry of A goes to g2 keys, and each of B to g1
        emitted, exact = stats.a.nnz * grid.bands[1] + stats.b.nnz * grid.bands[0], ("r",)
        if exact_q:
            (q, w_merge), exact = stats.largest_blocks(grid), ("r", "q", "w_merge")
    read = stats.a.nnz + stats.b.nnz
    return PassMeasures(grid.keys, read, emitted, emitted / max(read, 1), q, w, w_merge, wire), exact
