"""What the `aware` mapping must learn first: the inner indices at which each band has entries."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from mrmul.matrix.csr import column_positions, stored_columns
from mrmul.model.grid import Layout
from mrmul.model.key_loads import band_of
from mrmul.runtime.meter import Meter
from mrmul.runtime.shuffle import Message, shuffle
from mrmul.spgemm.operand import Operand, Tile
from mrmul_kernels.csr.rearrange import mark_values
from mrmul_kernels.memory import zeros

_LISTED, _MISSING, _BITS = range(3)


class IndexSet(NamedTuple):
    """Some of the indices start..stop, in the shortest of three forms."""

    start: int
    stop: int
    form: int
    code: np.ndarray

    @staticmethod
    def of(start: int, marks: np.ndarray) -> IndexSet:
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


def bands_meeting(cuts: np.ndarray, first: int, stop: int) -> Iterator[tuple[int, int, int]]:
    """(band, start, end) for each band's part of first..stop."""
    if first < stop:
        low, high = band_of(cuts, np.array([first, stop - 1])).tolist()
        for band, (start, end) in enumerate(pairwise(cuts[low : high + 2].tolist()), low):
            if max(start, first) < min(end, stop):
                yield band, max(start, first), min(end, stop)


class NeededRows:
    """For each row band of partitions, the inner indices that A has; for each column band, those that B has.

    A rank learns only what its own mappers can use. The bytes count on the meter.
    """

    def __init__(self, a: Operand, a_tiles: list[Tile], b: Operand, b_tiles: list[Tile], layout: Layout,
                 meter: Meter) -> None:  # fmt: skip
        group = a.group
        self._sets: dict[tuple[str, int], list[IndexSet]] = {}
        outbox: list[list[Message]] = [[] for _ in range(group.size)]
        with group.together(), meter.phase("map"):
            for band, marks in _columns_by_row_band(a_tiles, layout.partitions.rows, a.shape[1]):
                for rank, (start, stop) in enumerate(_inner_held(b, b.transposed)):
                    _post(outbox[rank], "a", band, start, marks[start:stop])
            senders = [rank for rank in range(group.size) if _sends_rows_away(a, rank, layout)]
            held = _inner_held(a, not a.transposed)
            for tile, band, marks in _rows_by_column_band(
                b_tiles if senders else [], layout.partitions.columns
            ):
                for rank in senders:
                    start, stop = (min(max(end - tile.first_row, 0), tile.rows) for end in held[rank])
                    _post(outbox[rank], "b", band, tile.first_row + start, marks[start:stop])
        with meter.phase("shuffle"):
            meter.count_sent(outbox, group.rank)
            for messages in shuffle(group, outbox):
                for (side, band, *facts), (code,) in messages:
                    self._sets.setdefault((side, band), []).append(IndexSet(*facts, code))  # type: ignore[call-arg]

    def marks(self, side: str, band: int, first: int, stop: int) -> np.ndarray:
        """For each inner index first..stop, whether that band of A ("a") or B ("b") has it."""
        marks = zeros(stop - first, bool)
        for known in self._sets.get((side, band), []):
            start, end = max(first, known.start), min(stop, known.stop)
            if start < end:
                marks[start - first : end - first] |= known.marks(start, end)
        return marks


def _post(messages: list[Message], side: str, band: int, start: int, marks: np.ndarray) -> None:
    if marks.any():
        *facts, code = IndexSet.of(start, marks)
        messages.append(Message((side, band, *facts), (code,)))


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


def _columns_by_row_band(tiles: list[Tile], cuts: np.ndarray, inner: int) -> Iterator[tuple[int, np.ndarray]]:
    for first_row, rows, load in tiles:
        block = load()
        for band, start, stop in bands_meeting(cuts, first_row, first_row + rows):
            marks = zeros(inner, bool)
            mark_values(
                stored_columns(block.view_rows(start - first_row, stop - first_row)), marks.view(np.uint8)
            )
            yield band, marks


def _rows_by_column_band(tiles: list[Tile], cuts: np.ndarray) -> Iterator[tuple[Tile, int, np.ndarray]]:
    for tile in tiles:
        block = tile.load()
        positions = (column_positions(block, cut) for cut in cuts.tolist())
        for band, (starts, stops) in enumerate(pairwise(positions)):
            yield tile, band, starts < stops
