"""Taking the counts that the planner asks for, from operands on any ranks."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from itertools import pairwise

import numpy as np

from mrmul.io.sources import index_type
from mrmul.matrix.csr import even_cuts, row_of_each_entry, stored_columns
from mrmul.model.grid import Grid, equal_cuts
from mrmul.model.key_loads import band_of
from mrmul.model.statistics import LEAST_PARTITION_SHARE, RowCounts, Sample, Side
from mrmul.runtime.meter import Meter
from mrmul.runtime.shuffle import Buffers, Message, shuffle
from mrmul.runtime.workspace import Workspace
from mrmul.spgemm.analysis.sampling import sample_inner
from mrmul.spgemm.local.multiply import count_flops
from mrmul.spgemm.operand import Operand, Tile
from mrmul.spgemm.problem import Problem
from mrmul_kernels.memory import empty, zeros
from mrmul_kernels.spgemm.flops import cut_spans, most_spans

EDGES_PER_RANK = 512
_SHARE_BESIDE_BATCHES = 0.75
_INNER_BYTES = 12
_MASK_ENTRY_BYTES = 5
_SUMMED_AT_ONCE = 2**22
_Run = tuple[int, np.ndarray, np.ndarray]
"""Consecutive rows of A: the first, the work of each, and their indptr."""


class OperandStatistics:
    """The planner's `Statistics` of a problem. Everything here is collective, and done only when asked for."""

    def __init__(
        self,
        problem: Problem,
        workspace: Workspace,
        estimate: Callable[[OperandStatistics], int],
        ranks: int | None = None,
        every_row: bool = False,
        any_values: bool = False,
    ) -> None:
        """`ranks` is the number to plan for, if not the group's. With `any_values`, plans must suit others."""
        self._any_values = any_values
        self.problem, self.workspace, self._estimate = problem, workspace, estimate
        self._group, self._every_row = workspace.group, every_row
        self._ranks = ranks or self._group.size
        self.extent = (*problem.shape, problem.a.shape[1])
        self.entry_bytes = problem.entry_bytes
        self.tiles = [[] if operand is None else operand.tiles() for operand in problem[:3]]
        self.meter = Meter()
        """The traffic of planning."""
        self._own_rows: list[_Run] | None = None
        self._samples: dict[int, Sample] = {}

    def with_values(self, problem: Problem) -> OperandStatistics:
        """The same counts, for another run on operands of the same patterns."""
        other = copy.copy(self)
        other.problem, other.meter = problem, Meter()
        return other

    @cached_property
    def memory(self) -> int:
        """The least budget of any rank."""
        return min(self._group.allgather(self.workspace.memory))

    def fits(self, size: float) -> bool:
        """Whether every rank has room for this many bytes."""
        return self.workspace.is_negligible(size) or size <= self.memory

    @cached_property
    def partition_share(self) -> float:
        operands = [side for side in self.problem[:3] if isinstance(side, Operand)]
        in_memory = {id(side): side.nnz * (1 + side.transposed) for side in operands if side.in_memory}
        held = sum(in_memory.values()) * self.entry_bytes / self._ranks
        threads = max(self._group.allgather(self.workspace.threads))
        by_index = _INNER_BYTES * self.extent[2] + (self.entry_bytes + 1) * self.extent[1] * threads
        share = _SHARE_BESIDE_BATCHES - (held + by_index) / self.memory
        # The pieces of a transpose share rows, so all are held until they are joined.
        return max(LEAST_PARTITION_SHARE, share / (1 + any(side.transposed for side in operands)))

    @property
    def mask_bytes(self) -> int:
        mask = self.problem.mask
        return 0 if mask is None or (mask.in_memory and self._ranks == 1) else mask.nnz * _MASK_ENTRY_BYTES

    @cached_property
    def a(self) -> Side:
        return self._side(self.problem.a, by_inner=self.problem.a.transposed)

    @cached_property
    def b(self) -> Side:
        return self._side(self.problem.b, by_inner=not self.problem.b.transposed)

    def _side(self, operand: Operand, by_inner: bool) -> Side:
        starts = operand.starts
        if starts is None or starts.size != self._ranks + 1:  # as if a file had been read on those ranks
            indptr = self._pointers(operand, operand.stored, operand.shape[operand.transposed], shared=False)
            starts = even_cuts(indptr, self._ranks)
        return Side(operand.nnz, by_inner, starts, operand.in_memory)

    def everywhere(self, messages: list[Buffers]) -> Iterator[Buffers]:
        """Every rank's messages, in rank order."""
        outbox = [[Message(None, buffers) for buffers in messages]] * self._group.size
        self.meter.count_sent(outbox, self._group.rank)
        return (message.buffers for messages in shuffle(self._group, outbox) for message in messages)

    def _pointers(self, operand: Operand, tiles: list[Tile], rows: int, shared: bool) -> np.ndarray:
        """The `indptr` of a whole matrix. Its tiles may have `shared` rows."""
        if self._group.size == 1 and len(tiles) == 1:
            return tiles[0].load().indptr
        indptr = zeros(rows + 1, index_type(operand.nnz))
        if shared:
            for tile in tiles:
                indptr += tile.load().indptr
            return self._group.sum(indptr)
        row = 0
        parts: Iterable[Buffers] = ((tile.load().indptr,) for tile in tiles)
        for (part,) in self.everywhere(list(parts)) if self._group.size > 1 else parts:
            np.add(part[1:], indptr[row], indptr[row + 1 : row + part.size])
            row += part.size - 1
        return indptr

    @cached_property
    def b_indptr(self) -> np.ndarray:
        """Of the whole of B, on every rank."""
        b = self.problem.b
        return self._pointers(b, self.tiles[1], b.shape[0], shared=b.transposed)

    def own_rows(self) -> Iterable[_Run]:
        """Runs of A's rows which, over the ranks, cover it. Those of an A on disk are counted afresh each time."""
        if self._own_rows is None and self.problem.a.in_memory:
            self._own_rows = list(self._count_rows())
        return self._count_rows() if self._own_rows is None else self._own_rows

    def _count_rows(self) -> Iterable[_Run]:
        a, b_indptr, threads = self.problem.a, self.b_indptr, self.workspace.threads

        def run(tile: Tile) -> _Run:
            block = tile.load()
            return tile.first_row, count_flops(block, b_indptr, threads)[0], block.indptr

        if not a.transposed:
            return map(run, self.tiles[0])
        work, indptr = zeros(a.shape[0], b_indptr.dtype), zeros(a.shape[0] + 1, index_type(a.nnz))
        for _, tile_work, tile_indptr in map(run, self.tiles[0]):
            work += tile_work
            indptr += tile_indptr
            del tile_work, tile_indptr
        for counts in (work, indptr):
            for part in np.array_split(counts, counts.size // _SUMMED_AT_ONCE + 1):
                part[:] = self._group.sum(part)
        first, stop = equal_cuts(a.shape[0], self._group.size)[self._group.rank :][:2].tolist()
        return [(first, work[first:stop], indptr[first : stop + 1])]

    @cached_property
    def rows(self) -> RowCounts:
        edges = max(EDGES_PER_RANK, 64 * self._ranks // self._group.size)
        own = []
        for _, work, indptr in self.own_rows():
            total = int(work.sum())
            target = 1 if self._every_row else max(1, (total + 4 * work.size) // edges)
            cuts, room = (empty(most_spans(work.size, total, target) + 1, np.int64) for _ in range(2))
            count = cut_spans(work, self._longest_result_row, target, cuts, room) + 1
            cuts, room = cuts[:count], room[:count]
            done = np.add.reduceat(work, cuts[:-1], dtype=np.int64) if work.size else cuts[:0]
            own.append(np.stack([np.diff(cuts), done, np.diff(indptr[cuts]), np.diff(room)]))
        steps = [np.zeros((4, 1), np.int64), *(run for runs in self._group.allgather(own) for run in runs)]
        totals = np.concatenate(steps, axis=1).cumsum(axis=1)
        return RowCounts(*(totals if totals.shape[1] > 1 else totals[:, [0, 0]]))

    @property
    def _longest_result_row(self) -> int:
        return min(self.extent[1], self.problem.filters.top_k or self.extent[1])

    @property
    def nnz_bound(self) -> int:
        """An upper bound on the result's size."""
        mask, room = self.problem.mask, int(self.rows.nnz_bound[-1])
        return room if mask is None or self.problem.filters.complement else min(room, mask.nnz)

    @cached_property
    def _result_entries(self) -> int:
        return min(self._estimate(self), self.nnz_bound)

    def result_entries(self) -> int:
        return self._result_entries

    def sample(self, entries: int) -> Sample:
        if entries not in self._samples:
            self._samples[entries] = sample_inner(self, entries)
        return self._samples[entries]

    def share_b_of(self, other: OperandStatistics) -> None:
        """Take what is known of B from the stats of another product with the same B."""
        self.tiles[1], self.b_indptr = other.tiles[1], other.b_indptr

    def forget_rows(self) -> None:
        """Let go of the counts for each row, once the planning is over."""
        vars(self).pop("b_indptr", None)
        self._own_rows, self._samples = None, {}

    def largest_blocks(self, grid: Grid) -> tuple[int, int]:
        from_a = self._block_sizes(0, grid.rows, grid.inner)
        from_b = self._block_sizes(1, grid.inner, grid.columns).T
        q = (from_a.max(axis=0) + from_b.max(axis=0)).max()
        # Equal bands come in at most two sizes, and for each pair the fullest blocks give the most work.
        heights, widths = np.diff(grid.rows), np.diff(grid.columns)
        tall = [(height, from_a[heights == height].max(axis=0)) for height in np.unique(heights).tolist()]
        wide = [(width, from_b[widths == width].max(axis=0)) for width in np.unique(widths).tolist()]
        return int(q), max(
            int((1.0 * width * x + height * y).max()) for height, x in tall for width, y in wide
        )

    def _block_sizes(self, side: int, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        sizes = np.zeros((rows.size - 1, columns.size - 1), np.int64)
        for tile in self.tiles[side]:
            block = tile.load()
            for first, stop in pairwise([*range(0, block.rows, 2**16), block.rows]):
                part = block.view_rows(first, stop)
                row_bands = band_of(rows, np.arange(first, stop) + tile.first_row)[row_of_each_entry(part)]
                np.add.at(
                    sizes.ravel(), row_bands * sizes.shape[1] + band_of(columns, stored_columns(part)), 1
                )
        return self._group.sum(sizes)

    def is_exact(self) -> bool:
        """Also true of floats that are whole numbers, small enough that no sum is rounded."""
        algebra, (a, b) = self.problem.algebra, self.problem[:2]
        if algebra.is_exact or self._any_values or not algebra.ring.is_builtin or algebra.dtype.kind != "f":
            return algebra.is_exact and not (self._any_values and algebra.ring.add == "plus")
        values = (block.values for side in (a, b) for block in side.stored_blocks())
        if not all(
            self._group.allgather(all(np.isfinite(v).all() and (np.rint(v) == v).all() for v in values))
        ):
            return False
        largest = a.largest_magnitude() * b.largest_magnitude() * a.longest_row()
        return largest <= 2 ** (np.finfo(algebra.dtype).nmant + 1)
