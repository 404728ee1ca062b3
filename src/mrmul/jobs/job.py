"""The definition of a MapReduce job: its map, combine, partition and reduce functions."""

import numbers
from collections.abc import Callable, Iterable, Iterator
from dataclasses import KW_ONLY, dataclass

import pyarrow as pa

from mrmul.jobs.columns import Item
from mrmul.jobs.inputs.base import InputFormat
from mrmul.runtime.options import spelt

PairFunction = Callable[[Item, Item], Iterable[tuple[Item, Item]] | None]
BatchFunction = Callable[[pa.Array, pa.Array], Iterable[object] | None]
MOST_REDUCE_TASKS = 100_000
_STEPS = ("map", "reduce", "combine", "partition")


@dataclass(frozen=True)
class Job:
    """One MapReduce pass. A list of jobs is a chain, in which each reads the pairs of the one before.

    Each step is a function per record, or one over Arrow batches, which wins if there are both. Without a map
    or a reduce step, pairs pass through it unchanged. No function may keep state that changes its output.
    """

    map: PairFunction | None = None
    """`map(key, value)` yields pairs. Keys are text, bytes, numbers or tuples of them."""
    reduce: PairFunction | None = None
    """`reduce(key, values)` yields pairs. Keys come in sorted order, and `values` is an iterator."""
    combine: PairFunction | None = None
    """Like `reduce`, on some of a key's values, before the shuffle."""
    partition: Callable[[Item, int], int] | None = None
    """`partition(key, reduce_tasks)` gives a key's reduce task. By default a fixed hash does."""
    reduce_tasks: int | None = None
    """How many parts the output has. By default it follows the size of the input."""
    _: KW_ONLY
    sort_values: bool = False
    """Give a key's values to `reduce` sorted, and not in input order."""
    input_format: InputFormat | str | None = None
    """How to read the input. By default Arrow and Parquet files are read as such, and others as lines."""
    map_batches: BatchFunction | None = None
    """`map_batches(keys, values)` takes two Arrow arrays, and returns or yields two columns."""
    reduce_batches: BatchFunction | None = None
    """Like `map_batches`, given distinct keys and a list array of each one's values."""
    combine_batches: BatchFunction | None = None
    """Like `reduce_batches`, before the shuffle."""
    partition_batches: Callable[[pa.Array, int], object] | None = None
    """Like `partition`, from an Arrow array of keys to an array of reduce tasks."""

    def __post_init__(self) -> None:
        for name in (*_STEPS, *(f"{step}_batches" for step in _STEPS)):
            if (function := getattr(self, name)) is not None and not callable(function):
                raise TypeError(f"{name} must be a function, not {function!r}")
        if self.reduce_tasks is not None:
            check_count("reduce_tasks", self.reduce_tasks, MOST_REDUCE_TASKS)


def check_count(name: str, count: object, most: int) -> None:
    """Validate the option `name`, which is a whole number from 1 to `most`."""
    if not isinstance(count, numbers.Integral) or not 1 <= int(count) <= most:
        raise ValueError(f"{spelt(name)} must be a whole number from 1 to {most:,}, not {count!r}")


def add_up(key: Item, values: Iterable[Item]) -> Iterator[tuple[Item, Item]]:
    """Yield the key with the sum of its values. As `reduce` or `combine` of integers, it runs compiled."""
    yield key, sum(values)
