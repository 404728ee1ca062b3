"""What the `aware` mapping must learn first: the inner indices at which each band has entries."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from mrmul.matrix.csr import column_positions, stored_columns
from mrmul.matrix.row_bands import Band
from mrmul.matrix.row_block import bands_meeting
from mrmul.model.grid import Layout
from mrmul.runtime.meter import Meter
from mrmul.runtime.shuffle import Mail, Message, shuffle
from mrmul.spgemm.operand import Operand
from mrmul.spgemm.problem import Problem
from mrmul_kernels.csr.matrix import Csr
from mrmul_kernels.csr.rearrange import mark_values
from mrmul_kernels.memory import zeros

A, B = range(2)
_LISTED, _MISSING, _BITS = range(3)


class IndexSet(NamedTuple):
    """Some of the indices start..stop, in the shortest of three forms."""

    start: int
    stop: int
    form: int
    code: np.ndarray

    @staticmethod
    def of(start: int, marks: np.ndarray) -> IndexSet:
        """The indices from `start` on that are marked."""
        count, stop = np.count_nonzero(marks), start + marks.size
        if 32 * count < marks.size:
            return IndexSet(start, stop, _LISTED, np.flatnonzero(marks).astype(np.int32))
        if 32 * (marks.size - count) < marks.size:
            return IndexSet(start, stop, _MISSING, np.flatnonzero(~marks).astype(np.int32))
        return IndexSet(start, stop, _BITS, np.packbits(marks))

    def marks(self, first: int, stop: int) -> np.ndarray:
        """For each of the indices first..stop, which lie within its own, whether the set has it."""
        first, stop = first - self.start, stop - self.start
        if self.form == _BITS:
            return np.unpackbits(self.code[first // 8 : -(-stop // 8)]).view(bool)[first % 8 :][
                : stop - first
            ]
        marks = np.full(stop - first, self.form == _MISSING)
        low, high = self.code.searchsorted(np.array([first, stop], np.int32))
        marks[self.code[low:high] - first] = self.form == _LISTED
        return marks


class NeededRows:
    """For each row band of partitions, the rows of B that A's entries name; for each column band, those that B fills.

    A rank learns only what its own mappers can use. The bytes count on the meter. Making one is collective.
    """

    def __init__(
        self,
        problem: Problem,
        a_bands: list[Band[Csr]],
        b_bands: list[Band[Csr]],
        layout: Layout,
        meter: Meter,
    ) -> None:
        a, b, group, grid = problem.a, problem.b, problem.workspace.group, layout.partitions
        self._sets: dict[tuple[int, int], list[IndexSet]] = {}
        outbox: Mail = [[] for _ in range(group.size)]
        with meter.phase("map"):
            for x, marks in _columns_by_row_band(a_bands, grid.rows, a.shape[1]):
                for rank, (start, stop) in enumerate(_inner_held(b, b.transposed)):
                    _post(outbox[rank], A, x, start, marks[start:stop])
            senders = [rank for rank in range(group.size) if _sends_rows_away(a, rank, layout)]
            held = _inner_held(a, not a.transposed)
            for first_row, y, marks in _rows_by_column_band(b_bands if senders else [], grid.columns):
                for rank in senders:
                    start, stop = (min(max(end - first_row, 0), marks.size) for end in held[rank])
                    _post(outbox[rank], B, y, first_row + start, marks[start:stop])
        with meter.phase("shuffle"):
            meter.count_sent(outbox, group.rank)
            for messages in shuffle(group, outbox):
                for (side, band, start, stop, form), (code,) in messages:
                    self._sets.setdefault((side, band), []).append(IndexSet(start, stop, form, code))

    def marks(self, side: int, band: int, first: int, stop: int) -> np.ndarray:
        """For each inner index first..stop, whether that band of A or of B has it."""
        marks = zeros(stop - first, bool)
        for known in self._sets.get((side, band), []):
            start, end = max(first, known.start), min(stop, known.stop)
            if start < end:
                marks[start - first : end - first] |= known.marks(start, end)
        return marks


def _post(messages: list[Message], side: int, band: int, start: int, marks: np.ndarray) -> None:
    if marks.any():
        known = IndexSet.of(start, marks)
        messages.append(Message((side, band, known.start, known.stop, known.form), (known.code,)))


def _inner_held(operand: Operand, by_outer: bool) -> list[tuple[int, int]]:
    """For each rank, the run of inner indices that its entries of an operand lie in."""
    if by_outer or operand.starts is None:
        return [(0, max(operand.shape))] * operand.group.size
    return list(pairwise(operand.starts.tolist()))


def _sends_rows_away(a: Operand, rank: int, layout: Layout) -> bool:
    """Whether any of a rank's entries of A may be for another rank. Only those are worth sifting."""
    if a.starts is None or a.group.size == 1:
        return False
    rows, columns, depth = layout.partitions.bands
    owners, axis = layout.owners.reshape(depth, rows, columns), 2 if a.transposed else 0
    bands = [
        band for band, _, _ in bands_meeting(layout.partitions[axis], *a.starts[rank : rank + 2].tolist())
    ]
    return bool(((owners[bands] if a.transposed else owners[:, bands]) != rank).any())


def _columns_by_row_band(
    bands: list[Band[Csr]], cuts: np.ndarray, inner: int
) -> Iterator[tuple[int, np.ndarray]]:
    for band in bands:
        csr, first = band.load(), band.first_row
        for x, start, stop in bands_meeting(cuts, first, first + band.rows):
            marks = zeros(inner, bool)
            mark_values(stored_columns(csr.view_rows(start - first, stop - first)), marks.view(np.uint8))
            yield x, marks


def _rows_by_column_band(bands: list[Band[Csr]], cuts: np.ndarray) -> Iterator[tuple[int, int, np.ndarray]]:
    for band in bands:
        csr = band.load()
        positions = (column_positions(csr, cut) for cut in cuts.tolist())
        for y, (starts, stops) in enumerate(pairwise(positions)):
            yield band.first_row, y, starts < stops
