"""Exact counts of a product's operands, on any ranks: what the planner asks for, short of samples."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np

from mrmul.matrix.coo import index_type
from mrmul.matrix.csr import row_of_each_entry, stored_columns
from mrmul.matrix.redistribute import EDGES_PER_RANK
from mrmul.matrix.row_bands import Band
from mrmul.model.grid import Grid
from mrmul.model.key_loads import band_of
from mrmul.model.statistics import Distribution, RowCounts
from mrmul.runtime.budget import Share
from mrmul.runtime.cuts import equal_part, weighted_cuts
from mrmul.runtime.meter import Meter
from mrmul.runtime.shuffle import Buffers, Message, shuffle
from mrmul.spgemm.local.multiply import count_flops
from mrmul.spgemm.operand import Operand
from mrmul.spgemm.problem import Problem
from mrmul_kernels.csr.matrix import Csr
from mrmul_kernels.memory import empty, zeros
from mrmul_kernels.spgemm.flops import cut_chunks, most_chunks, sum_flops

# While a partition of whole rows is reduced, nothing else waits but its output.
_FREE_FOR_WHOLE_ROWS = 1 - Share.BATCH.fraction - Share.WRITING.fraction
_INNER_BYTES = 12
_MASK_ENTRY_BYTES = 5
_SUMMED_AT_ONCE = 2**22


class _RowFlops(NamedTuple):
    """Consecutive rows of A, and the flops of each."""

    first_row: int
    flops: np.ndarray
    indptr: np.ndarray


class OperandCounts:
    """Each count is collective, gives every rank the same, and is taken only when it is asked for."""

    def __init__(self, problem: Problem, ranks: int | None = None, any_values: bool = False) -> None:
        """`ranks` is the number to plan for, if not the group's.

        With `any_values`, the plan will be reused with other values, so it may depend only on the patterns.
        """
        self.problem, self.workspace, self._group = problem, problem.workspace, problem.workspace.group
        self.ranks, self._any_values = ranks or self._group.size, any_values
        self.extent, self.entry_bytes = problem.extent, problem.entry_bytes
        self.bands = [operand.bands() for operand in problem.inputs]
        """This rank's part of each input. The mappers share it, so that a transpose is made once."""
        self.meter = Meter()
        """The traffic of planning."""
        self._own_rows: list[_RowFlops] | None = None

    def with_values(self, problem: Problem) -> Self:
        """The same counts, for another run on operands of the same patterns."""
        other = copy.copy(self)
        other.problem, other.meter = problem, Meter()
        return other

    @cached_property
    def memory(self) -> int:
        """The least budget of any rank."""
        return min(self._group.allgather(self.workspace.budget.limit))

    def fits(self, size: float) -> bool:
        """Whether every rank's budget is enough for this many bytes."""
        return self.workspace.budget.is_negligible(size) or size <= self.memory

    @cached_property
    def partition_share(self) -> float:
        """The share of the budget that a partition of whole rows may take."""
        operands = self.problem.inputs
        in_memory = {id(side): side.nnz * (1 + side.transposed) for side in operands if side.in_memory}
        held = sum(in_memory.values()) * self.entry_bytes / self.ranks
        threads = max(self._group.allgather(self.workspace.threads))
        by_index = _INNER_BYTES * self.extent[2] + (self.entry_bytes + 1) * self.extent[1] * threads
        share = _FREE_FOR_WHOLE_ROWS - (held + by_index) / self.memory
        # The blocks of a transpose share rows, so all are held until they are joined.
        return max(Share.REDUCER.fraction, share / (1 + any(side.transposed for side in operands)))

    @property
    def mask_bytes(self) -> int:
        """What the mask takes in the partitions, unless a lone rank holds it already."""
        mask = self.problem.mask
        return 0 if mask is None or (mask.in_memory and self.ranks == 1) else mask.nnz * _MASK_ENTRY_BYTES

    @cached_property
    def a(self) -> Distribution:
        """Where A lies."""
        return self._distribution(self.problem.a, splits_inner=self.problem.a.transposed)

    @cached_property
    def b(self) -> Distribution:
        """Where B lies."""
        return self._distribution(self.problem.b, splits_inner=not self.problem.b.transposed)

    def _distribution(self, operand: Operand, splits_inner: bool) -> Distribution:
        starts = operand.starts
        if starts is None or starts.size != self.ranks + 1:  # as if a file had been read on those ranks
            indptr = self._pointers(operand, operand.stored, operand.shape[operand.transposed], shared=False)
            starts = weighted_cuts(indptr, self.ranks)
        return Distribution(operand.nnz, splits_inner, starts, operand.in_memory)

    def everywhere(self, messages: list[Buffers]) -> Iterator[Buffers]:
        """Every rank's messages, in rank order."""
        outbox = [[Message((), buffers) for buffers in messages]] * self._group.size
        self.meter.count_sent(outbox, self._group.rank)
        return (message.buffers for messages in shuffle(self._group, outbox) for message in messages)

    def _pointers(self, operand: Operand, bands: list[Band[Csr]], rows: int, shared: bool) -> np.ndarray:
        """The `indptr` of a whole matrix. Its bands may have `shared` rows."""
        if self._group.size == 1 and len(bands) == 1:
            return bands[0].load().indptr
        indptr = zeros(rows + 1, index_type(operand.nnz))
        if shared:
            for band in bands:
                indptr += band.load().indptr
            return self._group.sum(indptr)
        row = 0
        parts: Iterable[Buffers] = ((band.load().indptr,) for band in bands)
        for (part,) in self.everywhere(list(parts)) if self._group.size > 1 else parts:
            np.add(part[1:], indptr[row], indptr[row + 1 : row + part.size])
            row += part.size - 1
        return indptr

    @cached_property
    def b_indptr(self) -> np.ndarray:
        """The `indptr` of the whole of B, on every rank."""
        b = self.problem.b
        return self._pointers(b, self.bands[1], b.shape[0], shared=b.transposed)

    def own_rows(self) -> Iterable[_RowFlops]:
        """Runs of A's rows which, over the ranks, cover it. Those of an A on disk are counted afresh each time."""
        if self._own_rows is None and self.problem.a.in_memory:
            self._own_rows = list(self._count_rows())
        return self._count_rows() if self._own_rows is None else self._own_rows

    def _count_rows(self) -> Iterable[_RowFlops]:
        a, b_indptr, threads = self.problem.a, self.b_indptr, self.workspace.threads

        def run(band: Band[Csr]) -> _RowFlops:
            csr = band.load()
            return _RowFlops(band.first_row, count_flops(csr, b_indptr, threads)[0], csr.indptr)

        if not a.transposed:
            return map(run, self.bands[0])
        flops, indptr = zeros(a.shape[0], b_indptr.dtype), zeros(a.shape[0] + 1, index_type(a.nnz))
        for _, band_flops, band_indptr in map(run, self.bands[0]):
            flops += band_flops
            indptr += band_indptr
            del band_flops, band_indptr
        for counts in (flops, indptr):
            for part in np.array_split(counts, counts.size // _SUMMED_AT_ONCE + 1):
                part[:] = self._group.sum(part)
        own = equal_part(a.shape[0], self._group.rank, self._group.size)
        return [_RowFlops(own.start, flops[own.start : own.stop], indptr[own.start : own.stop + 1])]

    @cached_property
    def rows(self) -> RowCounts:
        """Running totals over A's rows, at edges with about equal flops between them."""
        edges = max(EDGES_PER_RANK, 64 * self.ranks // self._group.size)
        own = []
        for _, flops, indptr in self.own_rows():
            total = sum_flops(flops)
            target = 1 if self.problem.request.limits else max(1, (total + 4 * flops.size) // edges)
            cuts, bound = (empty(most_chunks(flops.size, total, target) + 1, np.int64) for _ in range(2))
            count = cut_chunks(flops, self._longest_result_row, target, cuts, bound) + 1
            cuts, bound = cuts[:count], bound[:count]
            done = np.add.reduceat(flops, cuts[:-1], dtype=np.int64) if flops.size else cuts[:0]
            own.append(np.stack([np.diff(cuts), done, np.diff(indptr[cuts]), np.diff(bound)]))
        steps = [np.zeros((4, 1), np.int64), *(run for runs in self._group.allgather(own) for run in runs)]
        totals = np.concatenate(steps, axis=1).cumsum(axis=1)
        return RowCounts(*(totals if totals.shape[1] > 1 else totals[:, [0, 0]]))

    @property
    def _longest_result_row(self) -> int:
        return min(self.extent[1], self.problem.filters.top_k or self.extent[1])

    @property
    def nnz_bound(self) -> int:
        """An upper bound on the result's size."""
        mask, bound = self.problem.mask, int(self.rows.nnz_bound[-1])
        return bound if mask is None or self.problem.filters.complement else min(bound, mask.nnz)

    def share_b_of(self, other: OperandCounts) -> None:
        """Take what is known of B from the counts of another product with the same B."""
        self.bands[1], self.b_indptr = other.bands[1], other.b_indptr

    def forget_rows(self) -> None:
        """Let go of the counts for each row, once the planning is over."""
        vars(self).pop("b_indptr", None)
        self._own_rows = None

    def largest_blocks(self, grid: Grid) -> tuple[int, int]:
        """The exact q and w_merge of an oblivious pass."""
        from_a = self._block_sizes(0, grid.rows, grid.inner)
        from_b = self._block_sizes(1, grid.inner, grid.columns).T
        q = (from_a.max(axis=0) + from_b.max(axis=0)).max()
        # Equal bands come in at most two sizes, and for each pair the fullest blocks give the most flops.
        heights, widths = np.diff(grid.rows), np.diff(grid.columns)
        tall = [(height, from_a[heights == height].max(axis=0)) for height in np.unique(heights).tolist()]
        wide = [(width, from_b[widths == width].max(axis=0)) for width in np.unique(widths).tolist()]
        return int(q), max(
            int((1.0 * width * x + height * y).max()) for height, x in tall for width, y in wide
        )

    def _block_sizes(self, side: int, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        sizes = np.zeros((rows.size - 1, columns.size - 1), np.int64)
        for band in self.bands[side]:
            csr = band.load()
            for first, stop in pairwise([*range(0, csr.rows, 2**16), csr.rows]):
                part = csr.view_rows(first, stop)
                x = band_of(rows, np.arange(first, stop) + band.first_row)[row_of_each_entry(part)]
                np.add.at(sizes.ravel(), x * sizes.shape[1] + band_of(columns, stored_columns(part)), 1)
        return self._group.sum(sizes)

    def is_exact(self) -> bool:
        """Whether the order of a sum cannot change it, as with floats that are small whole numbers."""
        types, (a, b) = self.problem.types, (self.problem.a, self.problem.b)
        if types.is_exact or self._any_values or not types.semiring.is_builtin or types.dtype.kind != "f":
            return types.is_exact and not (self._any_values and types.semiring.add == "plus")
        values = (csr.values for side in (a, b) for csr in side.stored_rows())
        if not all(
            self._group.allgather(all(np.isfinite(v).all() and (np.rint(v) == v).all() for v in values))
        ):
            return False
        largest = a.largest_magnitude() * b.largest_magnitude() * a.longest_row()
        return largest <= 2 ** (np.finfo(types.dtype).nmant + 1)
