"""Arrow's arrays of strings as the kernels take them: offsets and bytes in NumPy arrays, uncopied."""

import numpy as np
import pyarrow as pa

from mrmul_kernels.strings import copying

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
    offsets = np.frombuffer(memoryview(offsets).toreadonly(), np.int64, len(strings) + 1, 8 * strings.offset)
    return offsets, np.frombuffer(memoryview(data or b"").toreadonly(), np.uint8)


def pack(offsets: np.ndarray, data: np.ndarray, kind: pa.DataType = TEXT) -> pa.Array:
    """The array with these offsets and bytes."""
    return pa.Array.from_buffers(kind, offsets.size - 1, [None, pa.py_buffer(offsets), pa.py_buffer(data)])


def content(strings: pa.Array) -> np.ndarray:
    """The bytes of all the strings, end to end."""
    offsets, data = unpack(strings)
    return data[offsets[0] : offsets[-1]]


def cut_out(data: np.ndarray, edges: np.ndarray, width: int = 1) -> list[pa.Array]:
    """Columns of texts. `edges` has the start and the end in `data` of each cell, row by row, and none overlap."""
    copies, columns = scratch(data.size + SPARE_BYTES, np.uint8), []
    for column in range(width):
        offsets = scratch(edges.size // (2 * width) + 1)
        copying.copy_between(data, frozen(edges)[2 * column :], 2 * width, offsets, copies)
        columns.append(pack(offsets, copies[: offsets[-1]]))
        copies = copies[offsets[-1] :]
    return columns
