"""Asking about indices, and adding up counts by index, when each rank answers for only a run of them."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from mrmul.matrix.csr import distinct
from mrmul.matrix.numbering import Numbering
from mrmul.runtime.comm import Group
from mrmul.runtime.cuts import equal_cuts
from mrmul.runtime.meter import Meter
from mrmul.runtime.shuffle import Buffers, Mail, Message, shuffle_some
from mrmul_kernels.memory import zeros

_QUANTILES_A_RANK = 32


class Note(NamedTuple):
    """Some indices on their way to the rank that answers for them."""

    rank: int
    """Whom it is for, or whom it is from."""
    tag: int
    indices: Numbering
    items: Buffers = ()
    """Arrays with an item for each index."""


class Directory:
    """Rank r answers for the indices starts[r]..starts[r + 1]. The methods that send are collective."""

    def __init__(self, group: Group, starts: np.ndarray, meter: Meter) -> None:
        self.group, self.starts, self._meter = group, starts, meter
        self.own = Numbering(starts.item(group.rank), starts.item(group.rank + 1))
        self.goes_on = False
        """Whether, as of the last `post`, any rank has more turns to take."""
        self._has_more = False

    def notes(self, tag: int, indices: Numbering, *items: np.ndarray) -> list[Note]:
        """A set and its items, cut up for the ranks that answer for it."""
        notes, start = [], 0
        for rank, part in indices.split(self.starts):
            notes.append(Note(rank, tag, part, tuple(array[start : start + part.size] for array in items)))
            start += part.size
        return notes

    def send(self, outbox: Mail) -> Mail:
        """`shuffle`, with the bytes counted."""
        self._meter.count_sent(outbox, self.group.rank)
        inbox, self.goes_on = shuffle_some(self.group, outbox, has_more=self._has_more)
        return inbox

    def post(self, notes: Iterable[Note]) -> list[Note]:
        """Deliver notes, and return those for this rank, in order of sender."""
        outbox: Mail = defaultdict(list)
        arrived = []
        for note in notes:
            if note.rank == self.group.rank:
                arrived.append(note)
            else:
                span, packed = note.indices.pack()
                outbox[note.rank].append(Message((note.tag, *span), (*packed, *note.items)))
        for rank, messages in self.send(outbox).items():
            for (tag, first, stop), (code, *items) in messages:
                arrived.append(Note(rank, tag, Numbering.unpack(first, stop, code), tuple(items)))
        return sorted(arrived, key=lambda note: note.rank)

    def in_turns[T](self, work: Sequence[T]) -> Iterator[T | None]:
        """This rank's work, and then None until every rank has done its own. Each turn must send something.

        So what travels in a turn follows one band of a matrix, however many there are.
        """
        turn, goes_on = 0, True
        while goes_on:
            self._has_more = turn + 1 < len(work)
            yield work[turn] if turn < len(work) else None
            turn, goes_on = turn + 1, self.goes_on

    def add(self, totals: Sequence[np.ndarray], notes: Iterable[Note]) -> None:
        """Deliver notes, and add their items to the totals of the indices that this rank answers for."""
        for note in self.post(notes):
            for total, counts in zip(totals, note.items, strict=True):
                total[self.own.slots(note.indices)] += counts

    def zeros(self, dtype: DTypeLike) -> np.ndarray:
        """An item for each index that this rank answers for, and one more at the end."""
        return zeros(self.own.size + 1, dtype)


def places_among_all(group: Group, indices: np.ndarray, size: int) -> tuple[np.ndarray, int]:
    """The place of each of some rising indices among those that any rank has, and how many those are. Collective."""
    sample = np.sort(np.concatenate(group.allgather(indices[:: indices.size // _QUANTILES_A_RANK + 1])))
    cuts = np.append(sample, size)[equal_cuts(sample.size, group.size)]
    directory = Directory(group, np.append(0, cuts[1:]), Meter())
    asked = directory.post(directory.notes(0, Numbering.listing(indices)))
    own = distinct(np.concatenate([indices[:0], *(note.indices.indices() for note in asked)]))
    counts = group.allgather(own.size)
    before = sum(counts[: group.rank])
    outbox = {
        note.rank: [Message((), (before + own.searchsorted(note.indices.indices()),))] for note in asked
    }
    answers = [messages[0].buffers[0] for messages in directory.send(outbox).values()]
    return np.concatenate([np.empty(0, np.int64), *answers]), sum(counts)
