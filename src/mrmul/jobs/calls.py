"""Calling a job's functions on Arrow columns, whether they take one record or a batch."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, pairwise
from operator import length_hint

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mrmul.jobs.blame import blaming, brief
from mrmul.jobs.columns import Item, as_column, native, to_column, to_objects
from mrmul.jobs.job import BatchFunction, PairFunction, add_up
from mrmul.jobs.pairs import Batch, KeyGroups

# Few enough that the objects are still in the cache when they become columns.
_PAIRS_AT_ONCE = 2**14
# Few enough not to wake the garbage collector.
_KEYS_AT_ONCE = 300


def call_per_record(
    function: PairFunction,
    records: Iterable[tuple[Item, Item]],
    place: Callable[[Item], str],
    totals: list[int] | None = None,
) -> Iterator[Batch]:
    """The pairs that a function yields for the records, in batches.

    `place(key)` names a record in an error. `totals` gets the running count of pairs after each record.
    """
    key, emitted, most = None, 0, _PAIRS_AT_ONCE
    keys: list[Item] = []
    values: list[Item] = []
    with blaming(lambda: place(key)):
        for key, value in records:
            for pair in function(key, value) or ():
                # A text of two characters would unpack like a pair.
                if type(pair) is not tuple and not isinstance(pair, tuple | list):
                    raise TypeError(f"the function must yield (key, value) pairs, but it gave {brief(pair)}")
                new_key, new_value = pair
                keys.append(new_key)
                values.append(new_value)
                if len(keys) == most:
                    yield to_column(keys), to_column(values)
                    keys, values, emitted = [], [], emitted + most
            if totals is not None:
                totals.append(emitted + len(keys))
        if keys:
            yield to_column(keys), to_column(values)


def call_on_batch(
    function: BatchFunction, batch: Batch, place: Callable[[], str]
) -> Iterator[tuple[Batch, pa.Array | None]]:
    """The non-empty batches that a function returns or yields, each with its third column, if it has one.

    That column gives, for each pair, the position of the key that it came from.
    """
    with blaming(place):
        result = function(*batch)
        for given in [result] if isinstance(result, tuple) else result or ():
            if not isinstance(given, tuple) or len(given) not in (2, 3):
                raise TypeError(f"the function must give (keys, values), but it gave {brief(given)}")
            keys, values, *origins = columns = list(map(as_column, given))
            if len(set(lengths := list(map(len, columns)))) > 1:
                raise ValueError(f"the function gave columns of different lengths: {lengths}")
            if len(keys):
                yield (keys, values), origins[0] if origins else None


def largest_magnitude(values: pa.Array) -> float:
    """max |value| if the values are 64-bit integers, and otherwise infinity."""
    if values.type != pa.int64() or values.null_count:
        return np.inf
    integers = values.to_numpy()
    return max(int(integers.max(initial=0)), -int(integers.min(initial=0)))


@dataclass(frozen=True)
class Reduction:
    """A job's reduce or combine step."""

    name: str
    per_key: PairFunction | None
    batched: BatchFunction | None

    @property
    def adds_up(self) -> bool:
        """Whether the step is a plain sum."""
        return self.per_key is add_up and self.batched is None

    def apply(self, groups: KeyGroups, workloads: np.ndarray | None = None) -> Iterator[Batch]:
        """Reduce each group. `workloads` goes from each key's number of values to consumed + emitted."""
        if self.batched is not None:
            yield from self._apply_batched(self.batched, groups, workloads)
        elif self.adds_up and largest_magnitude(groups.values) * len(groups.values) < 2**63:
            if workloads is not None:
                workloads += 1
            yield groups.keys, pa.array(np.add.reduceat(groups.values.to_numpy(), groups.bounds[:-1]))
        else:
            yield from self._apply_per_key(groups, workloads)

    def stream(
        self, records: Iterable[tuple[Item, Iterator[Item]]], totals: list[int] | None
    ) -> Iterator[Batch]:
        """Reduce (key, iterator of values) records one at a time, with `totals` as in `call_per_record`."""
        function = self.per_key or _pass_through
        return call_per_record(function, records, lambda key: f"{self.name}, at the key {brief(key)}", totals)

    def _apply_per_key(self, groups: KeyGroups, workloads: np.ndarray | None) -> Iterator[Batch]:
        totals = None if workloads is None else [0]
        unread: list[int] = []

        def records() -> Iterator[Iterable[tuple[Item, Iterator[Item]]]]:
            for start in range(0, len(groups.keys), _KEYS_AT_ONCE):
                bounds = groups.bounds[start : start + _KEYS_AT_ONCE + 1]
                values = to_objects(groups.values[bounds[0] : bounds[-1]])
                iterators = [iter(values[low:high]) for low, high in pairwise((bounds - bounds[0]).tolist())]
                yield zip(to_objects(groups.keys[start : start + _KEYS_AT_ONCE]), iterators, strict=True)
                if workloads is not None:
                    unread.extend(map(length_hint, iterators))

        yield from self.stream(chain.from_iterable(records()), totals)
        if workloads is not None:
            workloads += np.diff(np.array(totals)) - unread

    def _apply_batched(
        self, function: BatchFunction, groups: KeyGroups, workloads: np.ndarray | None
    ) -> Iterator[Batch]:
        def place() -> str:
            first, last = (brief(to_objects(edge)[0]) for edge in (groups.keys[:1], groups.keys[-1:]))
            return f"{self.name}_batches, at the keys from {first} to {last}"

        with blaming(place):
            given_keys = native(groups.keys)
            given_values = pa.LargeListArray.from_arrays(groups.bounds, native(groups.values))
            for (keys, values), origins in call_on_batch(function, (given_keys, given_values), place):
                if workloads is not None and origins is not None:
                    workloads += np.bincount(origins, minlength=workloads.size)
                elif workloads is not None:
                    workloads += _pairs_per_key(given_keys, keys)
                yield keys, values


def _pass_through(key: Item, values: Iterable[Item]) -> Iterator[tuple[Item, Item]]:
    return ((key, value) for value in values)


def _pairs_per_key(given: pa.Array, emitted: pa.Array) -> np.ndarray:
    """How many pairs each given key emitted: those that have it as their key, or else an equal share."""
    if emitted.type == given.type and not emitted.equals(given) and not pa.types.is_nested(given.type):
        origins = pc.index_in(emitted, given)
        if not origins.null_count:
            return np.bincount(origins, minlength=len(given))
    share, rest = divmod(len(emitted), len(given))
    return share + (np.arange(len(given)) < rest)
