"""Sorting a reduce task's pairs: in memory if they fit, and otherwise by merging runs from disk."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import pyarrow as pa

from mrmul.jobs.codes import encode, encode_tuples
from mrmul.jobs.pairs import Pairs, gather
from mrmul.jobs.strings import order_by_bytes
from mrmul.runtime.shuffle import Buffers
from mrmul.runtime.spill import SpillFile

_FAN_IN = 16
_LARGEST_BLOCK = 2**22
Run = list[Callable[[], Buffers]]
"""Sorted blocks on disk."""


@dataclass(frozen=True)
class Sorter:
    """A stable sort by key, or by key and value, that holds about `room` bytes of pairs at a time."""

    room: int
    by_value: bool
    spill_file: Callable[[], SpillFile]

    def sort(self, pieces: Iterator[Pairs]) -> Iterator[Pairs]:
        """The pairs in order, as non-empty blocks that are large enough to be worth a call."""
        blocks = self._sorted_blocks(pieces)
        while held := gather(blocks, min(self.room, _LARGEST_BLOCK) // 2)[0]:
            yield Pairs.concatenate(held)

    def _sorted_blocks(self, pieces: Iterator[Pairs]) -> Iterator[Pairs]:
        held, is_all = gather(pieces, self.room)
        if is_all:
            return self._sort_held(held)
        runs, file = [], self.spill_file()
        while held:
            runs.append(_spill(self._sort_held(held), file))
            held, _ = gather(pieces, self.room)
        while len(runs) > _FAN_IN:
            file = self.spill_file()
            runs = [_spill(self._merge(runs[at : at + _FAN_IN]), file) for at in range(0, len(runs), _FAN_IN)]
        return self._merge(runs)

    def _codes(self, pairs: Pairs) -> pa.Array:
        return encode_tuples([pairs.codes, encode(pairs.values)]) if self.by_value else pairs.codes

    def _sort_held(self, held: list[Pairs]) -> Iterator[Pairs]:
        """Sort the pieces, and empty the list so that they are not kept beside their copy."""
        if held:
            pairs = Pairs.concatenate(held)
            held.clear()
            order = order_by_bytes(self._codes(pairs))
            for span in pairs.spans(min(self.room // _FAN_IN, _LARGEST_BLOCK)):
                yield pairs.take(order[span])

    def _merge(self, runs: list[Run]) -> Iterator[Pairs]:
        """Again and again, sort all that must come before the end of the block that ends first."""
        cursors = [_Cursor(run, self._codes) for run in runs]
        while cursors := [cursor for cursor in cursors if cursor.refill()]:
            bound, first = min((cursor.codes[-1].as_py(), at) for at, cursor in enumerate(cursors))
            # Later runs keep their ties, as the first one's next block may hold more.
            held = [cursor.take(bound, with_ties=at <= first) for at, cursor in enumerate(cursors)]
            yield from self._sort_held([pairs for pairs in held if len(pairs)])


def _spill(blocks: Iterable[Pairs], file: SpillFile) -> Run:
    return [file.put(block.to_buffers()) for block in blocks]


class _Cursor:
    """What is left of a run's current block."""

    def __init__(self, run: Run, codes_of: Callable[[Pairs], pa.Array]) -> None:
        self._blocks, self._codes_of = iter(run), codes_of
        self.codes: pa.Array = pa.nulls(0)

    def refill(self) -> bool:
        """Load the next block if this one is used up, and say whether any pairs are left."""
        if not len(self.codes) and (load := next(self._blocks, None)):
            self._pairs = Pairs.from_buffers(load())
            self.codes = self._codes_of(self._pairs)
        return len(self.codes) > 0

    def take(self, bound: bytes, with_ties: bool) -> Pairs:
        """Remove and return the pairs before `bound`."""
        count = (bisect_right if with_ties else bisect_left)(self.codes, bound, key=lambda code: code.as_py())
        taken, self._pairs, self.codes = self._pairs[:count], self._pairs[count:], self.codes[count:]
        return taken
