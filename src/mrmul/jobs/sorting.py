"""External merge sort of a reduce task's pairs. Those that fit in memory never touch the disk."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import pyarrow as pa

from mrmul.jobs.codes import encode, encode_tuples
from mrmul.jobs.pairs import Pairs, gather
from mrmul.jobs.strings import order_by_bytes
from mrmul.runtime.shuffle import Buffers
from mrmul.runtime.spill import SpillFile

_FAN_IN = 16  # the runs merged at a time, with one chunk of each in memory
_MOST_CHUNK_BYTES = 2**23
_SortedRun = list[Callable[[], Buffers]]
"""Chunks on disk, in order, each as the function that loads it."""


@dataclass(frozen=True)
class ExternalSorter:
    """A stable sort by key, or by key and value, that holds about `memory` bytes of pairs at a time."""

    memory: int
    by_value: bool
    spill_file: Callable[[], SpillFile]

    def sort(self, chunks: Iterator[Pairs]) -> Iterator[Pairs]:
        """The pairs in order, in non-empty chunks that are large enough to be worth a call."""
        ordered = self._sorted_chunks(chunks)
        while held := gather(ordered, min(self.memory // 4, _MOST_CHUNK_BYTES // 4))[0]:
            yield Pairs.concatenate(held)

    def _sorted_chunks(self, chunks: Iterator[Pairs]) -> Iterator[Pairs]:
        held, is_everything = gather(chunks, self.memory)
        if is_everything:
            return self._sort_held(held)
        runs, file = [], self.spill_file()
        while held:
            runs.append(_spill(self._sort_held(held), file))
            held, _ = gather(chunks, self.memory)
        while len(runs) > _FAN_IN:
            file = self.spill_file()
            runs = [_spill(self._merge(runs[at : at + _FAN_IN]), file) for at in range(0, len(runs), _FAN_IN)]
        return self._merge(runs)

    def _codes(self, pairs: Pairs) -> pa.Array:
        return encode_tuples([pairs.codes, encode(pairs.values)]) if self.by_value else pairs.codes

    def _sort_held(self, held: list[Pairs]) -> Iterator[Pairs]:
        """Sort chunks in memory, and empty the list so that they are not kept beside their copy."""
        if held:
            pairs = Pairs.concatenate(held)
            held.clear()
            order = order_by_bytes(self._codes(pairs))
            step = max(1, len(pairs) * min(self.memory // _FAN_IN, _MOST_CHUNK_BYTES) // max(pairs.size, 1))
            for start in range(0, len(pairs), step):
                yield pairs.take(order[start : start + step])

    def _merge(self, runs: list[_SortedRun]) -> Iterator[Pairs]:
        """Merge sorted runs. Each round sorts the loaded pairs up to the least of the chunks' last keys."""
        cursors = [_Cursor(run, self._codes) for run in runs]
        while cursors := [cursor for cursor in cursors if cursor.refill()]:
            bound, first = min((cursor.codes[-1].as_py(), at) for at, cursor in enumerate(cursors))
            # Later runs keep their ties, as the first one's next chunk may hold more.
            held = [cursor.take(bound, with_ties=at <= first) for at, cursor in enumerate(cursors)]
            yield from self._sort_held([pairs for pairs in held if len(pairs)])


def _spill(chunks: Iterable[Pairs], file: SpillFile) -> _SortedRun:
    return [file.put(chunk.to_buffers()) for chunk in chunks]


class _Cursor:
    """A position in a sorted run: the pairs that are left of its loaded chunk, and their codes."""

    def __init__(self, run: _SortedRun, codes_of: Callable[[Pairs], pa.Array]) -> None:
        self._chunks, self._codes_of = iter(run), codes_of
        self.codes: pa.Array = pa.nulls(0)

    def refill(self) -> bool:
        """Load the next chunk if this one is used up, and say whether any pairs are left."""
        if not len(self.codes) and (load := next(self._chunks, None)):
            self._pairs = Pairs.from_buffers(load())
            self.codes = self._codes_of(self._pairs)
        return len(self.codes) > 0

    def take(self, bound: bytes, with_ties: bool) -> Pairs:
        """Remove and return the pairs before `bound`."""
        count = (bisect_right if with_ties else bisect_left)(self.codes, bound, key=lambda code: code.as_py())
        taken, self._pairs, self.codes = self._pairs[:count], self._pairs[count:], self.codes[count:]
        return taken
