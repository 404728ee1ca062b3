"""The combiner: grouping a map task's pairs by hashing, a window at a time."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from mrmul.io.text.arrow_strings import BYTES, SPARE_BYTES, TEXT, frozen, pack, scratch, unpack
from mrmul.jobs import columns, strings
from mrmul.jobs.calls import Reduction, largest_magnitude
from mrmul.jobs.pairs import Batch, KeyGroups, Pairs
from mrmul.jobs.rearranging import take
from mrmul_kernels.strings import hashing

_KEYS_AT_ONCE = 2**14
_TABLE_BYTES_PER_KEY = 64
_GROUPING_BYTES_PER_VALUE = 24
_MOSTLY = 0.95


def _grown(array: np.ndarray, count: int) -> np.ndarray:
    """The array, or a copy padded with zeros if it has fewer than `count` items."""
    if count <= array.size:
        return array
    larger = scratch(max(count, 2 * array.size), array.dtype.type)
    larger[: array.size], larger[array.size :] = array, 0
    return larger


class KeyTable:
    """A hash table that numbers encoded keys in the order of their first appearance."""

    def __init__(self) -> None:
        self.count = 0
        self._slots = np.zeros(2, np.uint64)
        self._offsets, self._data = np.zeros(1, np.int64), np.zeros(0, np.uint8)

    @property
    def size(self) -> int:
        """About how many bytes the table takes."""
        return int(self._offsets[self.count]) + _TABLE_BYTES_PER_KEY * self.count

    def codes(self) -> pa.Array:
        """The distinct codes, by number."""
        return pack(self._offsets[: self.count + 1], self._data, BYTES)

    def number(self, codes: pa.Array) -> np.ndarray:
        """The number of each code."""
        numbers, hashes = scratch(len(codes)), strings.hashes(codes)
        offsets, data = unpack(codes)
        for start in range(0, len(codes), _KEYS_AT_ONCE):
            end = min(start + _KEYS_AT_ONCE, len(codes))
            self._reserve(end - start, offsets[end] - offsets[start])
            self.count = hashing.number_keys(offsets[start : end + 1], data, hashes[start:end], self._slots,
                                             self._offsets, self._data, self.count, numbers[start:end])  # fmt: skip
        return numbers

    def _reserve(self, keys: int, size: int) -> None:
        self._data = _grown(self._data, self._offsets[self.count] + size + SPARE_BYTES)
        self._offsets = _grown(self._offsets, self.count + keys + 1)
        needed = 4 * (self.count + keys)  # two words a slot, and half the slots free
        if self._slots.size < needed:
            old, self._slots = self._slots, _grown(self._slots[:0], 1 << needed.bit_length())
            hashing.move_slots(old, self._slots)


class Combiner:
    """Holds a window of pairs by key. Integers to be summed are added at once, while they cannot overflow."""

    def __init__(self, step: Reduction) -> None:
        self._step, self._table = step, KeyTable()
        self._keys: list[pa.Array] = []
        """The distinct keys, from the first that is not text on."""
        self._totals = np.zeros(0, np.int64)
        self._headroom: float = 2**63 if step.adds_up else 0
        self._numbers: list[np.ndarray] = []
        self._values: list[pa.Array] = []
        self._held = self._added = 0

    @property
    def size(self) -> int:
        """About how many bytes it holds."""
        return self._table.size + self._held

    @property
    def is_futile(self) -> bool:
        """Whether the step is a sum, which the reducers can as well do alone, of keys that hardly repeat."""
        return self._step.adds_up and self._table.count > _MOSTLY * self._added

    def add(self, pairs: Pairs) -> None:
        """Take more pairs."""
        known = self._table.count
        self._added += len(pairs)
        numbers = self._table.number(pairs.codes)
        if self._keys or pairs.keys.type != TEXT:
            self._keep_new_keys(pairs.keys, numbers, known)
        if self._headroom > 0:
            self._headroom -= largest_magnitude(pairs.values) * len(pairs)
            if self._headroom > 0:
                self._totals = _grown(self._totals, self._table.count)
                hashing.add_by_number(numbers, frozen(pairs.values.to_numpy()), self._totals)
                return
            if known:
                self._hold(np.arange(known), pa.array(self._totals[:known]))
        self._hold(numbers, pairs.values)

    def _hold(self, numbers: np.ndarray, values: pa.Array) -> None:
        self._numbers.append(numbers)
        self._values.append(values)
        self._held += values.nbytes + _GROUPING_BYTES_PER_VALUE * len(values)

    def _keep_new_keys(self, keys: pa.Array, numbers: np.ndarray, known: int) -> None:
        """Keep the keys that were numbered from `known` on. Text keys need no copy: they are their own codes."""
        if known and not self._keys:
            self._keys.append(self._table.codes()[:known].view(TEXT))
        highest = np.maximum.accumulate(np.append(known - 1, numbers))
        if (firsts := np.flatnonzero(np.diff(highest))).size:
            # Joining drops the validity bitmap that `take` adds, whose size would move the windows.
            self._keys.append(pa.concat_arrays([take(keys, firsts)]))
            self._held += self._keys[-1].nbytes

    def finish(self) -> Iterator[Batch]:
        """The combined pairs."""
        keys = columns.concatenate(self._keys) if self._keys else self._table.codes().view(TEXT)
        if self._values:
            order, bounds = strings.order_by_bucket(np.concatenate(self._numbers), len(keys))
            values = take(columns.concatenate(self._values), order)
            yield from self._step.apply(KeyGroups(keys, values, bounds))
        elif len(keys):
            yield keys, pa.array(self._totals[: len(keys)])


def combine(step: Reduction, chunks: Iterator[Pairs], window: int) -> Iterator[Batch]:
    """Run the combine step on each `window` bytes of pairs, and yield its output."""
    combiner = Combiner(step)
    for pairs in chunks:
        combiner.add(pairs)
        if combiner.size > window:
            yield from combiner.finish()
            if combiner.is_futile:
                del combiner
                yield from ((rest.keys, rest.values) for rest in chunks)
                return
            combiner = Combiner(step)
    yield from combiner.finish()
