"""Key-value pairs in columns: the form that they have between mappers and reducers."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from mrmul.jobs import columns
from mrmul.jobs.codes import encode
from mrmul.jobs.strings import BYTES, TEXT
from mrmul.runtime.shuffle import Buffers

Batch = tuple[pa.Array, pa.Array]
"""A column of keys and a column of values."""

# What sorting or grouping needs for each pair, beside the pair.
_WORKSPACE_PER_PAIR = 40


@dataclass(frozen=True)
class Pairs:
    """Keys and values, with the keys' codes unless the keys are text, which is its own code."""

    arrays: tuple[pa.Array, ...]

    @classmethod
    def of(cls, keys: pa.Array, values: pa.Array) -> Pairs:
        """The pairs with these keys and values. It raises `TypeError` for what cannot be a key."""
        is_text = keys.type == TEXT and not keys.null_count
        return cls((keys, values) if is_text else (keys, values, encode(keys)))

    @classmethod
    def concatenate(cls, pieces: Sequence[Pairs]) -> Pairs:
        """The pieces end to end."""
        all_text = all(piece.keys.type == TEXT for piece in pieces)
        rows = [piece.arrays[:2] if all_text else (piece.keys, piece.values, piece.codes) for piece in pieces]
        return cls(tuple(map(columns.concatenate, zip(*rows, strict=True))))

    @classmethod
    def from_buffers(cls, buffers: Buffers) -> Pairs:
        """The pairs in a buffers, uncopied."""
        return cls(tuple(pa.ipc.open_stream(pa.py_buffer(buffers[0])).read_next_batch().columns))

    def to_buffers(self) -> Buffers:
        """One buffer, in Arrow's stream format."""
        batch = pa.record_batch(list(self.arrays), ["key", "value", "code"][: len(self.arrays)])
        schema = batch.schema.serialize()
        buffer = pa.allocate_buffer(schema.size + pa.ipc.get_record_batch_size(batch) + 8)
        with pa.ipc.new_stream(pa.FixedSizeBufferWriter(buffer), batch.schema) as stream:
            stream.write_batch(batch)
        return (np.frombuffer(buffer, np.uint8),)

    @property
    def keys(self) -> pa.Array:
        """The column of keys."""
        return self.arrays[0]

    @property
    def values(self) -> pa.Array:
        """The column of values."""
        return self.arrays[1]

    @property
    def codes(self) -> pa.Array:
        """The bytes by which the keys are hashed and sorted."""
        return self.arrays[2] if len(self.arrays) > 2 else self.keys.view(BYTES)

    @property
    def size(self) -> int:
        """The bytes that it takes to hold and sort the pairs."""
        return sum(array.nbytes for array in self.arrays) + _WORKSPACE_PER_PAIR * len(self)

    def __len__(self) -> int:
        return len(self.keys)

    def __getitem__(self, rows: slice) -> Pairs:
        return Pairs(tuple(array[rows] for array in self.arrays))

    def take(self, chosen: np.ndarray) -> Pairs:
        """The pairs at these indices."""
        return Pairs(tuple(columns.take(array, chosen) for array in self.arrays))

    def spans(self, size: int) -> Iterator[slice]:
        """Runs of rows that take about `size` bytes each."""
        step = max(1, len(self) * size // max(self.size, 1))
        return (slice(start, start + step) for start in range(0, len(self), step))


@dataclass(frozen=True)
class Groups:
    """Distinct keys with all their values: those of key i are `values[bounds[i]:bounds[i + 1]]`."""

    keys: pa.Array
    values: pa.Array
    bounds: np.ndarray


def gather(pieces: Iterator[Pairs], size: int) -> tuple[list[Pairs], bool]:
    """Take pieces until they pass `size` bytes, and say whether they ran out first."""
    held = []
    for piece in pieces:
        held.append(piece)
        size -= piece.size
        if size < 0:
            return held, False
    return held, True
