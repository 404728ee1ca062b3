"""Key-value pairs in columns: the form that they have between mappers and reducers."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from mrmul.io.text.arrow_strings import BYTES, TEXT
from mrmul.jobs.codes import encode
from mrmul.jobs.columns import concatenate
from mrmul.jobs.rearranging import Partitioner, take
from mrmul.runtime.shuffle import Buffers

Batch = tuple[pa.Array, pa.Array]
"""A column of keys and a column of values."""

_SORTING_BYTES_PER_PAIR = 40  # the indices and words that sorting or grouping needs


@dataclass(frozen=True)
class Pairs:
    """A chunk of key-value pairs, with the codes by which the keys are hashed and sorted."""

    keys: pa.Array
    values: pa.Array
    stored_codes: pa.Array | None = None
    """None if the keys are text, which is its own code."""

    @classmethod
    def of(cls, keys: pa.Array, values: pa.Array) -> Pairs:
        """The pairs with these keys and values. It raises `TypeError` for what cannot be a key."""
        return cls(keys, values, None if keys.type == TEXT and not keys.null_count else encode(keys))

    @classmethod
    def concatenate(cls, chunks: Sequence[Pairs]) -> Pairs:
        """The chunks end to end."""
        return cls(*map(concatenate, _by_column(chunks)))

    @classmethod
    def from_buffers(cls, buffers: Buffers) -> Pairs:
        """The inverse of `to_buffers`. It copies nothing."""
        return cls(*pa.ipc.open_stream(pa.py_buffer(buffers[0])).read_next_batch().columns)

    def to_buffers(self) -> Buffers:
        """The pairs as they are shuffled and spilled: one buffer, in Arrow's stream format."""
        batch = pa.record_batch(self.arrays, ["key", "value", "code"][: len(self.arrays)])
        schema = batch.schema.serialize()
        buffer = pa.allocate_buffer(schema.size + pa.ipc.get_record_batch_size(batch) + 8)
        with pa.ipc.new_stream(pa.FixedSizeBufferWriter(buffer), batch.schema) as stream:
            stream.write_batch(batch)
        return (np.frombuffer(buffer, np.uint8),)

    @property
    def arrays(self) -> list[pa.Array]:
        """The columns that are stored."""
        return [array for array in (self.keys, self.values, self.stored_codes) if array is not None]

    @property
    def codes(self) -> pa.Array:
        return self.keys.view(BYTES) if self.stored_codes is None else self.stored_codes

    @property
    def size(self) -> int:
        """The bytes that it takes to hold and sort the pairs."""
        return sum(array.nbytes for array in self.arrays) + _SORTING_BYTES_PER_PAIR * len(self)

    def __len__(self) -> int:
        return len(self.keys)

    def __getitem__(self, rows: slice) -> Pairs:
        return Pairs(*(array[rows] for array in self.arrays))

    def take(self, chosen: np.ndarray) -> Pairs:
        """The pairs at these indices."""
        return Pairs(*(take(array, chosen) for array in self.arrays))


def _by_column(chunks: Sequence[Pairs]) -> list[list[pa.Array]]:
    """The chunks of each column that must be stored."""
    keys, values = [chunk.keys for chunk in chunks], [chunk.values for chunk in chunks]
    if all(column.type == TEXT for column in keys):
        return [keys, values]
    return [keys, values, [chunk.codes for chunk in chunks]]


def partitioned(
    chunks: Sequence[Pairs], partitions: Sequence[np.ndarray], count: int
) -> list[tuple[int, Pairs]]:
    """Each partition that has pairs, with them in their order. `partitions` has each pair's, chunk by chunk."""
    partitioner = Partitioner(partitions, count)
    dealt = map(Pairs, *map(partitioner.deal, _by_column(chunks)), strict=True)
    return list(zip(partitioner.filled.tolist(), dealt, strict=True))


@dataclass(frozen=True)
class KeyGroups:
    """Distinct keys with all their values: those of key i are `values[bounds[i]:bounds[i + 1]]`."""

    keys: pa.Array
    values: pa.Array
    bounds: np.ndarray


def gather(chunks: Iterator[Pairs], size: int) -> tuple[list[Pairs], bool]:
    """The next chunks, until they pass `size` bytes, and whether they ran out before that."""
    held = []
    for chunk in chunks:
        held.append(chunk)
        size -= chunk.size
        if size < 0:
            return held, False
    return held, True
