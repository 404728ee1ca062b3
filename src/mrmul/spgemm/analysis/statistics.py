"""Exact counts of a product's operands, on any ranks: what the planner asks for, short of samples."""

import copy
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np

from mrmul.matrix.coo import index_type
from mrmul.matrix.csr import row_of_each_entry, stored_columns
from mrmul.matrix.directory import Directory
from mrmul.matrix.local_rows import LocalRows
from mrmul.matrix.row_block import shortened
from mrmul.model.balance import likely_entries
from mrmul.model.grid import Grid
from mrmul.model.key_loads import band_of
from mrmul.model.statistics import EDGES_A_BAND, LEAST_EDGES, BandCounts, Distribution, RowCounts
from mrmul.runtime.budget import Share
from mrmul.runtime.cuts import equal_cuts, weighted_cuts
from mrmul.runtime.meter import Meter
from mrmul.spgemm.analysis.index_sets import IndexSets
from mrmul.spgemm.analysis.row_lengths import RowLengths, inner_starts
from mrmul.spgemm.operand import Operand
from mrmul.spgemm.problem import Problem
from mrmul_kernels.csr.counting_sort import lengths_to_starts
from mrmul_kernels.spgemm.flops import cut_chunks, sum_flops

# While a partition of whole rows is reduced, nothing else waits but its output.
_FREE_FOR_WHOLE_ROWS = 1 - Share.BATCH.fraction - Share.WRITING.fraction
_MASK_ENTRY_BYTES = 5
_CHUNKS_A_BAND = 512
_FLOPS_ALWAYS_SORTED = 32


class _RowFlops(NamedTuple):
    """Consecutive rows of A, the flops of each, and the figures of a band in `BandCounts`."""

    first_row: int
    flops: np.ndarray
    indptr: np.ndarray
    total: int
    of_b: tuple[int, int, int]


class OperandCounts:
    """Each count is collective, gives every rank the same, and is taken only when it is asked for."""

    def __init__(self, problem: Problem, ranks: int | None = None, any_values: bool = False) -> None:
        """`ranks` is the number to plan for, if not the group's.

        With `any_values`, the plan will be reused with other values, so it may depend only on the patterns.
        """
        self.problem, self.workspace, self._group = problem, problem.workspace, problem.workspace.group
        self.ranks, self._any_values = ranks or self._group.size, any_values
        self.is_on_its_ranks = self.ranks == self._group.size
        self.extent, self.entry_bytes = problem.extent, problem.entry_bytes
        self.bands = [operand.blocks() for operand in problem.inputs]
        """This rank's part of each input. The mappers share it, so that a transpose is made once."""
        self.meter = Meter()
        """The traffic of planning."""
        self.requests: IndexSets | None = None
        """The rows of B that other ranks' bands of A need of this one, once they are counted."""
        self.local_rows: LocalRows | None = None
        """This rank's rows as they were counted, if they are one band in memory. Its reducer may take them."""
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
        has_spa = self.by_band.longest_row > _FLOPS_ALWAYS_SORTED
        by_column = (self.entry_bytes + 1) * self.extent[1] * threads * has_spa
        share = _FREE_FOR_WHOLE_ROWS - (held + by_column) / self.memory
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
        if self.ranks == 1:
            starts = np.array([0, operand.shape[operand.transposed]])
        elif starts is None or not self.is_on_its_ranks:  # as if a file had been read on those ranks
            own: list[np.ndarray] = [np.zeros((2, 1), np.int64)]
            for csr in operand.stored_rows():
                parts = -(-self.ranks // self._group.size) * EDGES_A_BAND
                cuts = weighted_cuts(csr.indptr, parts) if parts < csr.rows else np.arange(csr.rows + 1)
                own.append(np.diff([cuts, csr.indptr[cuts]]))
            rows, entries = np.hstack(self._group.allgather(np.hstack(own))).cumsum(axis=1)
            starts = rows[weighted_cuts(entries, self.ranks)]
        return Distribution(operand.nnz, splits_inner, starts, operand.in_memory)

    @cached_property
    def bytes_on_the_wire(self) -> list[float]:
        """What an entry of A, and of B, takes in a message, with its share of a row's number and length."""
        sides = self.problem.a, self.problem.b
        own = [all(shortened(csr.trimmed().values).size < 2 for csr in side.stored_rows()) for side in sides]
        is_uniform, value = (
            np.all(self._group.allgather(own), axis=0),
            self.problem.types.semiring.dtype.itemsize,
        )
        return [
            self.entry_bytes - value * sends_none + 6 * min(1, side.shape[0] / max(side.nnz, 1))
            for side, sends_none in zip(sides, is_uniform.tolist(), strict=True)
        ]

    def directory(self) -> Directory:
        """The ranks that answer for the inner indices."""
        return Directory(self._group, inner_starts(self.problem), self.meter)

    def index_sets(self, directory: Directory) -> IndexSets:
        """An empty store for the sets that reach this rank, with a band for each that it has of B."""
        own, bands = directory.own, self.bands[1]
        if self.problem.b.transposed:
            return IndexSets(self.workspace, own.first + equal_cuts(own.size, max(len(bands), 1)))
        return IndexSets(
            self.workspace, np.array([own.first, *(band.first_row for band in bands[1:]), own.stop])
        )

    @cached_property
    def row_lengths(self) -> RowLengths:
        """Those of the rows of B that this rank answers for."""
        return RowLengths(self.problem, self.bands[1], self.directory())

    def own_rows(self) -> Iterable[_RowFlops]:
        """Runs of A's rows which, over the ranks, cover it. Those of an A on disk are counted afresh each time.

        Every rank must go through all of its own.
        """
        if self._own_rows is None and (self.problem.a.in_memory or self.problem.a.transposed):
            self._own_rows = list(self._count_rows())
        return self._count_rows() if self._own_rows is None else self._own_rows

    def _count_rows(self) -> Iterator[_RowFlops]:
        a, lengths, directory = self.problem.a, self.row_lengths, self.directory()
        requests = self.index_sets(directory)
        if a.transposed:  # several ranks have entries of a row, so one adds up their counts
            by_row = Directory(self._group, equal_cuts(a.shape[0], self._group.size), self.meter)
            flops, indptr = by_row.zeros(index_type(self.problem.b.nnz)), by_row.zeros(index_type(a.nnz))
        for band in directory.in_turns(self.bands[0]):
            block, notes = band and band.load(), []
            counted, asked = lengths.count(block, directory)
            if block and counted:
                rows = counted.rows
                row_flops = rows.in_order(
                    rows.interior and rows.interior.flops, rows.boundary and rows.boundary.flops
                )
                if a.transposed:
                    notes = by_row.notes(0, block.row_set(), row_flops, np.diff(block.csr.indptr))
                else:
                    self.local_rows = rows if a.in_memory and len(self.bands[0]) == 1 else None
                    yield _RowFlops(block.first_row, row_flops, block.csr.indptr, counted.flops, counted[2:])
            if a.transposed:
                by_row.add([flops, indptr], notes)
            elif self.requests is None:
                requests.add(asked)
        if a.transposed:
            lengths_to_starts(indptr)
            needed = min(total := sum_flops(flops), self.problem.b.nnz)
            yield _RowFlops(by_row.own.first, flops[:-1], indptr, total, (needed, needed, self.problem.b.nnz))
        else:
            self.requests = self.requests or requests

    @cached_property
    def _chunks(self) -> list[tuple[np.ndarray, list[int]]]:
        """For each of this rank's runs: its own `RowCounts`, at chunks of about equal flops, and its other figures."""
        count, runs = max(_CHUNKS_A_BAND, 2 * EDGES_A_BAND * self.ranks // self._group.size), []
        for _, flops, indptr, total, of_b in self.own_rows():
            if flops.size:
                target = 1 if self.problem.request.limits else max(1, (total + 4 * flops.size) // count)
                cuts, bound, done = cut_chunks(flops, total, self._longest_result_row, target)
                entries, likely = indptr[cuts] - indptr[0], likely_entries(cuts, done, self.extent[1])
                runs.append((np.array([cuts, done, entries, bound, likely]), [*of_b, int(flops.max())]))
        return runs

    @cached_property
    def by_band(self) -> BandCounts:
        """A few numbers for each stored band of A, which is all that most plans need."""
        own = [[*before[:, -1].tolist(), *figures] for before, figures in self._chunks]
        figures = np.array([[0] * 9, *(band for bands in self._group.allgather(own) for band in bands)]).T
        needed, remote, reach, longest = figures[5:, 1:]
        return BandCounts(_running(figures[:5]), needed, remote, reach, int(longest.max(initial=0)))

    @cached_property
    def rows(self) -> RowCounts:
        """Running totals over A's rows, at edges with about equal flops between them."""
        totals, own = self.by_band.totals, [np.zeros((5, 0), np.int64)]
        edges = max(LEAST_EDGES, EDGES_A_BAND * max(totals.edges.size, self.ranks))
        for before, _ in self._chunks:
            share = (before[1, -1] + 4 * before[0, -1]) / (totals.flops[-1] + 4 * totals.edges[-1])
            chunks = before.shape[1] - 1
            if self._group.size > 1 and not self.problem.request.limits:
                before = before[:, equal_cuts(chunks, min(chunks, int(share * edges) + 1))]
            own.append(np.diff(before))
        steps = np.hstack(own)
        gathered = self._group.allgather(steps.astype(index_type(int(steps.max(initial=0)))))
        return _running(np.hstack([np.zeros((5, 1), np.int64), *gathered]))

    @property
    def _longest_result_row(self) -> int:
        return min(self.extent[1], self.problem.filters.top_k or self.extent[1])

    @property
    def nnz_bound(self) -> int:
        """An upper bound on the result's size."""
        mask, bound = self.problem.mask, self.by_band.totals.nnz_bound.item(-1)
        return bound if mask is None or self.problem.filters.complement else min(bound, mask.nnz)

    def share_b_of(self, other: OperandCounts) -> None:
        """Take what is known of B from the counts of another product with the same B."""
        self.bands[1] = other.bands[1]
        if not self.problem.b.transposed:  # or the ranks that answer for its rows would depend on A
            self.row_lengths = other.row_lengths

    def forget_rows(self) -> None:
        """Let go of the counts for each row, once the planning is over."""
        vars(self).pop("row_lengths", None)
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
            block = band.load()
            for first, stop in pairwise([*range(0, block.csr.rows, 2**16), block.csr.rows]):
                part = block.run(first, stop)
                x = band_of(rows, part.row_numbers())[row_of_each_entry(part.csr)]
                np.add.at(sizes.ravel(), x * sizes.shape[1] + band_of(columns, stored_columns(part.csr)), 1)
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
        x, y = a.largest_magnitude(), b.largest_magnitude()
        largest = (x * y if types.semiring.multiply == "times" else x + y) * a.longest_row()
        return largest <= 2 ** (np.finfo(types.dtype).nmant + 1)


def _running(steps: np.ndarray) -> RowCounts:
    """The running totals of some steps, of which the first is zero."""
    totals = steps.cumsum(axis=1)
    return RowCounts(*(totals if totals.shape[1] > 1 else totals[:, [0, 0]]))
