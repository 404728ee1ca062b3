"""The lengths of B's rows, each known to one rank, and counting the flops of A's rows by asking for them."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from mrmul.matrix.coo import index_type
from mrmul.matrix.directory import Directory, Note
from mrmul.matrix.local_rows import LocalRows, Run
from mrmul.matrix.numbering import Numbering
from mrmul.matrix.row_bands import Band
from mrmul.matrix.row_block import RowBlock
from mrmul.runtime.cuts import equal_cuts
from mrmul.runtime.shuffle import Message
from mrmul.spgemm.local.multiply import count_flops
from mrmul.spgemm.problem import Problem
from mrmul_kernels.csr.counting_sort import lengths_to_starts
from mrmul_kernels.memory import zeros


class CountedRows(NamedTuple):
    """Rows of A with the flops of each, and the entries of B that they meet."""

    rows: LocalRows
    flops: int
    needed: int
    """An upper bound on those entries."""
    remote: int
    """Those on other ranks."""
    reach: int
    """This rank's, from the first row that is needed to the last."""


def inner_starts(problem: Problem) -> np.ndarray:
    """The first inner index that each rank answers for: that of its rows of B, if B is stored by rows."""
    a, b, inner = problem.a, problem.b, problem.extent[2]
    for starts in (None if b.transposed else b.starts, a.starts):
        if starts is not None and starts.item(-1) == inner:
            return starts
    return equal_cuts(inner, a.group.size)


def totals_by_index(
    directory: Directory,
    bands: list[Band[RowBlock]],
    count: Callable[[RowBlock], tuple[Numbering, np.ndarray]],
    dtype: DTypeLike,
) -> np.ndarray:
    """For this rank's indices, the running total of what `count` finds in every rank's bands. Collective."""
    totals = directory.zeros(dtype)
    for band in directory.in_turns(bands):
        directory.add([totals], directory.notes(0, *count(band.load())) if band else [])
    lengths_to_starts(totals)
    return totals


class RowLengths:
    """This rank's part of B's `indptr`. Making one is collective."""

    def __init__(self, problem: Problem, b_bands: list[Band[RowBlock]], directory: Directory) -> None:
        self._threads, self._dtype = problem.workspace.threads, index_type(problem.b.nnz)
        self._own = own = directory.own
        if problem.b.transposed:
            self.indptr = totals_by_index(directory, b_bands, _lengths_of_rows, self._dtype)
        elif len(b_bands) == 1:
            self.indptr = b_bands[0].load().csr.indptr
        else:
            self.indptr = directory.zeros(index_type(sum(band.nnz for band in b_bands)))
            for band in b_bands:
                part, row = band.load().csr.indptr, band.first_row - own.first
                np.add(part, self.indptr[row] - part[0], self.indptr[row : row + part.size])

    def count(self, block: RowBlock | None, directory: Directory) -> tuple[CountedRows | None, list[Note]]:
        """Count a block of A, if this rank has one, and return the other ranks' requests too. Collective."""
        rows = None if block is None else LocalRows.of(block.csr, self._own)
        wanted = []
        if block is not None and rows is not None and (run := rows.boundary) is not None:
            wanted = directory.notes(block.first_row, run.needed)
            if run.inner.listed is None:
                wanted = [note._replace(indices=note.indices.rounded()) for note in wanted]
        rank = directory.group.rank
        asked = directory.post(note for note in wanted if note.rank != rank)
        answers = directory.send(
            {note.rank: [Message((), (_narrow(self._of(note.indices)),))] for note in asked}
        )
        if rows is None:
            return None, asked
        interior, boundary = rows.interior, rows.boundary
        flops = needed = remote = reach = 0
        if interior is not None:
            interior, flops = self._counted(interior, self.indptr)
            needed = min(flops, reach := self._entries_within(interior.needed))
        if boundary is not None:
            indptr = zeros(boundary.inner.size + 1, self._dtype)
            for note in wanted:
                if note.rank == rank:  # a range is quicker, and the lengths of other rows do no harm
                    own = note.indices.span if boundary.inner.listed is None else note.indices
                    indptr[boundary.inner.slots(own)] = self._of(own)
                    reach = max(reach, self._entries_within(own))
                else:
                    indptr[boundary.inner.slots(note.indices)] = lengths = answers[note.rank][0].buffers[0]
                    remote += int(lengths.sum())
            lengths_to_starts(indptr)
            boundary, more = self._counted(boundary, indptr)
            flops, needed = flops + more, needed + min(more + remote, indptr.item(-1))
        return CountedRows(
            LocalRows(interior, boundary, rows.rows_above), flops, needed, remote, reach
        ), asked

    def _counted(self, run: Run, indptr: np.ndarray) -> tuple[Run, int]:
        flops, total = count_flops(run.csr, indptr, self._threads)
        return run._replace(flops=flops), total

    def _of(self, rows: Numbering) -> np.ndarray:
        slots = self._own.slots(rows)
        if isinstance(slots, slice):
            return self.indptr[1:][slots] - self.indptr[slots]
        return self.indptr[1:].take(slots := slots.astype(np.intp)) - self.indptr.take(slots)

    def _entries_within(self, rows: Numbering) -> int:
        return self.indptr.item(self._own.before(rows.stop)) - self.indptr.item(self._own.before(rows.first))


def _lengths_of_rows(block: RowBlock) -> tuple[Numbering, np.ndarray]:
    return block.row_set(), np.diff(block.csr.indptr)


def _narrow(lengths: np.ndarray) -> np.ndarray:
    """In the fewest bytes, which mostly is one."""
    return lengths.astype(np.min_scalar_type(lengths.max()))
