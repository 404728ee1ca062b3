"""Matrix entries in coordinate (COO) form, and the limits on shapes, indices and value types."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mrmul_kernels.csr.checksum import sum_entry_hashes

Shape = tuple[int, int]
MOST_ROWS, MOST_COLUMNS = 2**40, 2**62


class Entries(NamedTuple):
    """COO triplets in any order, with rows and columns counted from 0."""

    rows: np.ndarray
    columns: np.ndarray
    values: np.ndarray

    def take(self, chosen: np.ndarray | slice) -> Entries:
        """Select entries by a NumPy index."""
        return Entries(*(array[chosen] for array in self))

    def checksum(self) -> int:
        """Sum a 64-bit hash of each entry. Modulo 2^64, the sum depends on neither order nor grouping."""
        ids, values = np.result_type(self.rows, self.columns, np.int32), np.ascontiguousarray(self.values)
        words = values.view(f"u{values.real.itemsize}")
        rows, columns = (np.require(array, ids, ("C", "A", "W")) for array in (self.rows, self.columns))
        return int(sum_entry_hashes(rows, columns, np.require(words, np.uint64, ("C", "A", "W"))))

    @staticmethod
    def joined(parts: Sequence[Entries]) -> Entries:
        """Concatenate one or more sets of entries."""
        return parts[0] if len(parts) == 1 else Entries(*map(np.concatenate, zip(*parts, strict=True)))


def index_type(greatest: int) -> type[np.signedinteger]:
    """Choose int32 if it holds `greatest`, and otherwise int64, as SciPy does for indices."""
    return np.int32 if greatest < 2**31 else np.int64


def narrowed(indices: np.ndarray, greatest: int) -> np.ndarray:
    """Cast indices, none above `greatest`, to their `index_type`."""
    return indices.astype(index_type(greatest), copy=False)


def checked_shape(where: object, sizes: Sequence[int]) -> Shape:
    """Make a shape of `sizes`, with a vector as one column. An error starts with `where`."""
    if len(sizes) not in (1, 2):
        raise ValueError(f"{where}: a matrix has one or two dimensions, not {len(sizes)}")
    rows, columns = (*map(int, sizes), 1)[:2]
    if not (0 <= rows <= MOST_ROWS and 0 <= columns <= MOST_COLUMNS):
        raise ValueError(
            f"{where}: a shape of {rows:,} x {columns:,} is outside the limits of 2^40 rows and 2^62 columns"
        )
    return rows, columns


def value_type(where: object, stored: np.dtype) -> np.dtype:
    """Choose the type that holds `stored` values in memory: native byte order, and float32 for float16."""
    if stored.kind not in "biufc" or stored.char in "gG":
        raise ValueError(
            f"{where}: values of type {stored} are not supported: "
            "use booleans, integers, or real or complex floats of up to 64 bits"
        )
    return np.dtype(np.float32 if stored.char == "e" else stored.newbyteorder("=").name)


def first_outside(indices: np.ndarray, least: int, stop: int) -> int | None:
    """Find the position of the first index that is not in [least, stop), if there is one."""
    if not indices.size:
        return None
    if least == 0 and indices.dtype.kind == "i" and stop <= np.iinfo(indices.dtype).max:
        inside = indices.view(f"u{indices.itemsize}").max() < stop  # One pass: negatives become huge.
    else:
        inside = indices.min().item() >= least and indices.max().item() < stop
    if inside:
        return None
    return int(np.argmax((indices < least) | (indices >= stop)))


def is_stored(values: np.ndarray) -> np.ndarray:
    """Mark the values of a dense matrix that become entries of a sparse one: the non-zeros."""
    stored = values != 0
    if values.dtype.kind in "fc":  # A negative zero is stored, so that it keeps its sign.
        stored |= np.signbit(values.real)
    if values.dtype.kind == "c":
        stored |= np.signbit(values.imag)
    return stored
