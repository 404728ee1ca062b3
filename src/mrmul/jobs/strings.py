"""Splitting, hashing and sorting Arrow arrays of strings, with the kernels."""

import numpy as np
import pyarrow as pa

from mrmul.io.text.arrow_strings import SPARE_BYTES, TEXT, content, cut_out, frozen, pack, scratch, unpack
from mrmul_kernels.csr.counting_sort import bucket_cursors, list_items
from mrmul_kernels.strings import copying, hashing, sorting, utf8


def slices(data: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> pa.Array:
    """The texts `data[starts[i]:ends[i]]`."""
    offsets = scratch(starts.size + 1)
    offsets[0] = 0
    np.cumsum(np.subtract(ends, starts, out=offsets[1:]), out=offsets[1:])
    return copied(data, starts, offsets, TEXT)


def copied(data: np.ndarray, starts: np.ndarray, offsets: np.ndarray, kind: pa.DataType) -> pa.Array:
    """The strings with these offsets, each copied from its start in `data`."""
    copies = scratch(offsets[-1] + SPARE_BYTES, np.uint8)
    copying.copy_slices(data, frozen(starts), offsets, copies)
    return pack(offsets, copies[:-SPARE_BYTES], kind)


def paste(columns: list[pa.Array], between: bytes, ending: bytes) -> pa.Array:
    """Each row's texts, with the byte `between` between them and the byte `ending` after the last."""
    unpacked, offsets = list(map(unpack, columns)), np.arange(len(columns[0]) + 1) * len(columns)
    for starts, _ in unpacked:
        offsets += starts - starts[0]
    pasted, cursors = scratch(offsets[-1], np.uint8), offsets[:-1].copy()
    for column, byte in zip(unpacked, between * (len(columns) - 1) + ending, strict=True):
        copying.paste_column(*column, byte, cursors, pasted)
    return pack(offsets, pasted)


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
    return cut_out(frozen(padded), edges[:count])[0]


def hashes(strings: pa.Array) -> np.ndarray:
    """A 64-bit hash of each string, the same in every process and run."""
    hashed = scratch(len(strings), np.uint64)
    hashing.hash_keys(*unpack(strings), hashed)
    return hashed


def order_by_bytes(strings: pa.Array) -> np.ndarray:
    """The indices that sort the strings, stably."""
    count, (offsets, data) = len(strings), unpack(strings)
    order, words, spare = (
        np.arange(count, dtype=np.uint64),
        scratch(count, np.uint64),
        scratch(2 * count, np.uint64),
    )
    index_bits = count.bit_length()
    depth = sorting.pack_prefixes(offsets, data, index_bits, order, spare)
    order.sort()  # which NumPy does in vectors
    sorting.finish_order(
        offsets, data, index_bits, depth, order, words, spare, np.empty(256 + 2 * count, np.int64)
    )
    return order.view(np.int64)


def run_bounds(strings: pa.Array) -> np.ndarray:
    """Where each run of equal strings starts, and where the last ends."""
    bounds = scratch(len(strings) + 1)
    return bounds[: sorting.find_runs(*unpack(strings), bounds) + 1]


def order_by_bucket(buckets: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The indices that sort numbers below `count`, stably, and the count + 1 bounds of their runs."""
    keys, order = frozen(buckets), scratch(buckets.size)
    bounds = bucket_cursors([keys], 0, count, np.int64)
    list_items(keys, bounds, order)
    return order, bounds
