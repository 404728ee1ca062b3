"""Splitting, hashing and sorting Arrow arrays of strings, with the kernels."""

import numpy as np
import pyarrow as pa

from mrmul_kernels.csr.counting_sort import bucket_cursors, list_items
from mrmul_kernels.strings import copying, hashing, sorting, utf8

TEXT, BYTES = pa.large_string(), pa.large_binary()
SPARE_BYTES = 16
"""The kernels copy in whole words, so what they fill needs this much room after its end."""


def frozen(array: np.ndarray) -> np.ndarray:
    """A contiguous read-only view. Kernels get their inputs so, and then have one signature each."""
    view = np.ascontiguousarray(array).view()
    view.flags.writeable = False
    return view


def scratch(count: int | np.integer, dtype: type = np.int64) -> np.ndarray:
    """An uninitialised array from Arrow's pool, which reuses pages that the C library would give back."""
    return np.frombuffer(pa.allocate_buffer(int(count) * np.dtype(dtype).itemsize), dtype)


def unpack(strings: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """The offsets and the bytes of an array of `TEXT` or `BYTES`."""
    _, offsets, data = strings.buffers()
    if not len(strings):
        return frozen(np.zeros(1, np.int64)), np.frombuffer(b"", np.uint8)
    offsets = np.frombuffer(offsets, np.int64, len(strings) + 1, 8 * strings.offset)
    return frozen(offsets), frozen(np.frombuffer(data or b"", np.uint8))


def pack(offsets: np.ndarray, data: np.ndarray, kind: pa.DataType = TEXT) -> pa.Array:
    """The array with these offsets and bytes, uncopied."""
    return pa.Array.from_buffers(kind, offsets.size - 1, [None, pa.py_buffer(offsets), pa.py_buffer(data)])


def slices(data: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> pa.Array:
    """The texts `data[starts[i]:ends[i]]`."""
    offsets = scratch(starts.size + 1)
    offsets[0] = 0
    np.cumsum(np.subtract(ends, starts, out=offsets[1:]), out=offsets[1:])
    return _copied(data, starts, offsets, TEXT)


def _copied(data: np.ndarray, starts: np.ndarray, offsets: np.ndarray, kind: pa.DataType) -> pa.Array:
    copies = scratch(offsets[-1] + SPARE_BYTES, np.uint8)
    copying.copy_slices(data, frozen(starts), offsets, copies)
    return pack(offsets, copies[:-SPARE_BYTES], kind)


def take(column: pa.Array, chosen: np.ndarray) -> pa.Array:
    """`column.take(chosen)`. With Arrow's own for this and for `paste`, counting n-grams takes up to 1.4× as long."""
    if column.null_count or column.type not in (TEXT, BYTES):
        return column.take(chosen)
    (offsets, data), starts, packed = unpack(column), scratch(chosen.size), scratch(chosen.size + 1)
    copying.locate_strings(offsets, frozen(chosen.astype(np.int64, copy=False)), starts, packed)
    return _copied(data, starts, packed, column.type)


def paste(columns: list[pa.Array], between: bytes, ending: bytes) -> pa.Array:
    """Each row's texts, with the byte `between` between them and the byte `ending` after the last."""
    unpacked, offsets = list(map(unpack, columns)), np.arange(len(columns[0]) + 1) * len(columns)
    for starts, _ in unpacked:
        offsets += starts - starts[0]
    pasted, cursors = scratch(offsets[-1], np.uint8), offsets[:-1].copy()
    for column, byte in zip(unpacked, between * (len(columns) - 1) + ending, strict=True):
        copying.paste_column(*column, byte, cursors, pasted)
    return pack(offsets, pasted)


def content(strings: pa.Array) -> np.ndarray:
    """The bytes of all the strings, end to end."""
    offsets, data = unpack(strings)
    return data[offsets[0] : offsets[-1]]


def split_words(lines: pa.Array) -> pa.Array:
    """The words of an Arrow array of texts, end to end, as `str.split` finds them."""
    lines = lines.drop_null().cast(TEXT)
    joined, (offsets, _) = content(lines), unpack(lines)
    size = joined.size + 64 - joined.size % 64
    padded, widths, spaces = (scratch(size + extra, np.uint8) for extra in (2, 2, 0))
    padded[: joined.size], padded[joined.size :], widths[:2] = joined, ord(" "), 0
    utf8.mark_spaces(padded, widths, spaces)
    line_starts, edges = np.zeros(size // 64, np.uint64), scratch(size + len(lines) + 2)
    utf8.mark_line_starts(offsets, line_starts)
    count = utf8.find_edges(spaces, line_starts, edges)
    return slices(frozen(padded), edges[0:count:2], edges[1:count:2])


def hashes(strings: pa.Array) -> np.ndarray:
    """A 64-bit hash of each string, the same in every process and run."""
    hashed = scratch(len(strings), np.uint64)
    hashing.hash_keys(*unpack(strings), hashed)
    return hashed


def order_by_bytes(strings: pa.Array) -> np.ndarray:
    """The indices that sort the strings, stably."""
    count = len(strings)
    order = np.arange(count, dtype=np.uint64)
    words, spare = scratch(count, np.uint64), scratch(2 * count, np.uint64)
    sorting.order_by_bytes(*unpack(strings), order, words, spare, np.empty(256 + 2 * count, np.int64))
    return order.view(np.int64)


def order_by_bucket(buckets: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The indices that sort numbers below `count`, stably, and the count + 1 bounds of their runs."""
    keys, order = frozen(buckets), scratch(buckets.size)
    bounds = bucket_cursors([keys], 0, count, np.int64)
    list_items(keys, bounds, order)
    return order, bounds
