"""Moving the rows of Arrow columns. Kernels move strings, in a third of the time that Arrow's `take` needs."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import pyarrow as pa

from mrmul.io.text.arrow_strings import BYTES, SPARE_BYTES, TEXT, content, frozen, pack, scratch, unpack
from mrmul.jobs.columns import concatenate
from mrmul.jobs.strings import copied, order_by_bucket
from mrmul_kernels.strings import copying


def _holds_strings(column: pa.Array) -> bool:
    return column.type in (TEXT, BYTES) and not column.null_count


def _holds_fields(column: pa.Array) -> bool:
    return pa.types.is_struct(column.type) and column.type.num_fields > 0 and not column.null_count


def take(column: pa.Array, chosen: np.ndarray) -> pa.Array:
    """`column.take(chosen)`"""
    if _holds_fields(column):
        return pa.StructArray.from_arrays(
            [take(field, chosen) for field in column.flatten()], type=column.type
        )
    if not _holds_strings(column):
        return column.take(chosen)
    (offsets, data), starts, packed = unpack(column), scratch(chosen.size), scratch(chosen.size + 1)
    copying.locate_strings(offsets, frozen(chosen.astype(np.int64, copy=False)), starts, packed)
    return copied(data, starts, packed, column.type)


class Partitioner:
    """Deals the rows of some chunks into buckets, in their order. It reads each chunk once, from start to end."""

    def __init__(self, buckets: Sequence[np.ndarray], count: int) -> None:
        """`buckets` has, for each chunk, each row's bucket, which is under `count`."""
        self._buckets = list(map(frozen, buckets))
        self._order, bounds = order_by_bucket(np.concatenate(buckets), count)
        self._sizes = np.diff(bounds)
        self.filled = np.flatnonzero(self._sizes)
        """The buckets that have rows."""
        self._spans = list(pairwise([*bounds[self.filled].tolist(), self._order.size]))
        self._dealt: dict[tuple[object, ...], tuple[Sequence[pa.Array], list[pa.Array]]] = {}

    def deal(self, chunks: Sequence[pa.Array]) -> list[pa.Array]:
        """One column's rows, for each filled bucket."""
        kind = chunks[0].type
        if all(chunk.type == kind and _holds_fields(chunk) for chunk in chunks):
            fields = map(self.deal, zip(*(chunk.flatten() for chunk in chunks), strict=True))
            return [pa.StructArray.from_arrays(own, type=kind) for own in zip(*fields, strict=True)]
        if not all(chunk.type == kind and _holds_strings(chunk) for chunk in chunks):
            whole = concatenate(chunks)
            return [whole.take(self._order[start:end]) for start, end in self._spans]
        # A key is often a field of its value too.
        place = kind, *(array.ctypes.data for chunk in chunks for array in unpack(chunk))
        if place not in self._dealt:
            self._dealt[place] = chunks, self._deal_strings(chunks)
        return self._dealt[place][1]

    def _deal_strings(self, chunks: Sequence[pa.Array]) -> list[pa.Array]:
        kind = chunks[0].type
        if not any(content(chunk).size for chunk in chunks):
            zeros = np.zeros(self._sizes.max() + 1, np.int64)
            return [pack(zeros[: end - start + 1], zeros[:0], kind) for start, end in self._spans]
        sizes, unpacked = (
            np.zeros_like(self._sizes),
            list(zip(map(unpack, chunks), self._buckets, strict=True)),
        )
        for (offsets, _), buckets in unpacked:
            copying.add_lengths(offsets, buckets, sizes)
        # Each bucket has offsets of its own, from 0, and room for what a copy overwrites.
        first_offsets = np.cumsum(np.append(0, self._sizes + 1))
        first_bytes = np.cumsum(np.append(0, sizes + SPARE_BYTES))
        packed, copies = scratch(first_offsets[-1]), scratch(first_bytes[-1], np.uint8)
        packed[first_offsets[:-1]], cursors = 0, first_offsets.copy()
        for strings, buckets in unpacked:
            copying.deal_strings(*strings, buckets, cursors, first_bytes, packed, copies)
        spans = (
            ends[at].tolist()
            for ends in (first_offsets, first_bytes)
            for at in (self.filled, self.filled + 1)
        )
        return [
            pack(packed[first:last], copies[start : end - SPARE_BYTES], kind)
            for first, last, start, end in zip(*spans, strict=True)
        ]
