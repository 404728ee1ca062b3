"""A dense array whose rows are spread over ranks, and fetching some of its rows."""

from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Self

import numpy as np

from mrmul.matrix.directory import Directory
from mrmul.matrix.numbering import Numbering
from mrmul.matrix.row_bands import RowBands, holding
from mrmul.matrix.row_block import bands_meeting
from mrmul.matrix.scipy_csr import from_dense
from mrmul.runtime.alltoallv import Meanwhile, Round, run_rounds
from mrmul.runtime.comm import Group
from mrmul.runtime.meter import Meter
from mrmul.runtime.shuffle import Message, shuffle
from mrmul_kernels.memory import empty


@dataclass(frozen=True, eq=False, slots=True)
class DenseBands:
    """The plain record under a `DistArray`. Each rank has a run of the rows, in rank order."""

    group: Group
    starts: np.ndarray
    """The first row of each rank, and then the number of rows."""
    rows: np.ndarray
    """This rank's, in two dimensions."""
    transposed: bool = False
    """Whether the operand is their transpose, as a vector on the left of a product is."""

    ndim = 2

    @property
    def shape(self) -> tuple[int, int]:
        height, width = self.starts.item(-1), self.rows.shape[1]
        return (width, height) if self.transposed else (height, width)

    @property
    def dtype(self) -> np.dtype:
        return self.rows.dtype

    @property
    def T(self) -> Self:
        return replace(self, transposed=not self.transposed)

    @property
    def row_range(self) -> tuple[int, int]:
        return self.starts.item(self.group.rank), self.starts.item(self.group.rank + 1)

    def split_at(self, starts: np.ndarray) -> np.ndarray:
        """This rank's rows if the ranks had these `starts`. They may be the array's own memory. Collective."""
        if np.array_equal(starts, self.starts):
            return self.rows
        (first, stop), rank = self.row_range, self.group.rank
        outbox = {
            receiver: [Message((), (self.rows[start - first : end - first].ravel(),))]
            for receiver, start, end in bands_meeting(starts, first, stop)
        }
        parts = [message.buffers[0] for (message,) in shuffle(self.group, outbox).values()]
        shape = starts.item(rank + 1) - starts.item(rank), self.rows.shape[1]
        return np.concatenate([np.empty(0, self.dtype), *parts]).reshape(shape)

    def whole(self) -> np.ndarray:
        """A copy of all the rows, on every rank. Collective."""
        whole = np.empty((self.starts.item(-1), self.rows.shape[1]), self.dtype)
        whole[slice(*self.row_range)] = self.rows
        self.group.fill_in(whole, self.starts)
        return whole

    def as_row_bands(self) -> RowBands:
        """As a sparse matrix that stores every entry."""
        own = [holding(self.row_range[0], from_dense(self.rows, keep_zeros=True))] if len(self.rows) else []
        height, width = self.shape
        return RowBands(
            self.group,
            self.shape,
            height * width,
            self.dtype,
            own,
            self.starts,
            True,
            0,
            self.transposed,
            True,
        )


def empty_rows(height: int, width: int, dtype: np.dtype) -> np.ndarray:
    """Like `numpy.empty`, on the kernels' pages."""
    return empty(height * width, dtype).reshape(height, width)


class RowFetch:
    """Who sends which rows to whom, so that each rank gets those that it wants. Making one is collective."""

    def __init__(self, directory: Directory, wanted: Numbering) -> None:
        self._group, self.size, own = directory.group, wanted.size, directory.own
        notes = directory.notes(0, wanted)
        starts = accumulate((note.indices.size for note in notes), initial=0)
        self._received = {
            note.rank: (start, note.indices.size) for note, start in zip(notes, starts, strict=False)
        }
        self._own = (
            self._received.pop(self._group.rank, (0, 0)),
            _index(own, wanted.between(own.first, own.stop)),
        )
        self.remote_rows = wanted.size - self._own[0][1]
        asked = directory.post(note for note in notes if note.rank != self._group.rank)
        self._picked = None
        """The rows to send, unless each peer wants a run, which can go from where it lies."""
        places = [note.indices.first - own.first for note in asked]
        if any(note.indices.listed is not None for note in asked):
            self._picked = (
                np.concatenate([note.indices.indices() for note in asked]).astype(np.intp) - own.first
            )
            places = list(accumulate((note.indices.size for note in asked), initial=0))
        self._sent = {
            note.rank: (place, note.indices.size) for note, place in zip(asked, places, strict=False)
        }
        self.rows_held = self.size + (0 if self._picked is None else self._picked.size)

    def run(self, rows: np.ndarray, meter: Meter | None, meanwhile: Meanwhile) -> np.ndarray:
        """The wanted rows of the array of which this rank has these contiguous `rows`. Collective."""
        width, ((start, count), own) = rows.shape[1], self._own
        fetched, row_bytes = empty_rows(self.size, width, rows.dtype), width * rows.itemsize
        if self._group.size > 1 and row_bytes:
            source = rows
            if self._picked is not None:
                source = rows.take(self._picked, 0, empty_rows(self._picked.size, width, rows.dtype), "clip")
            run_rounds(
                self._group, [Round(source, self._sent, fetched, self._received)], row_bytes, True, meanwhile
            )
            if meter is not None:
                meter.sent.update({rank: sent * row_bytes for rank, (_, sent) in self._sent.items()})
        if isinstance(own, slice):
            fetched[start : start + count] = rows[own]
        else:
            rows.take(own, 0, fetched[start : start + count], "clip")
        return fetched


def _index(own: Numbering, part: Numbering) -> slice | np.ndarray:
    slots = own.slots(part)
    return slots if isinstance(slots, slice) else slots.astype(np.intp)
