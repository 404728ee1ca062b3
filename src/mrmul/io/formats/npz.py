"""Reading SciPy's .npz files: CSR, CSC, COO, BSR and DIA, compressed or not."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from scipy.sparse import csr_array

from mrmul.io.formats.archive import Archive
from mrmul.io.formats.arrays import StoredArray
from mrmul.io.formats.stored_csr import StoredCsr, check_index_array
from mrmul.io.options import ReadOptions
from mrmul.io.sources import (
    CHUNK_ENTRIES,
    Chunk,
    Entries,
    EntrySource,
    RowSource,
    Shape,
    Source,
    checked_shape,
    even_chunks,
    narrowed,
    value_type,
)
from mrmul.matrix.scipy_csr import check_indices, owners

_LONGEST_LABEL = 64


def open_npz(path: Path, options: ReadOptions) -> Source:
    """The source for whichever layout the file has. Repeated entries add up, as in SciPy."""
    archive = Archive(path)
    label, sizes = archive.array("format"), archive.array("shape")
    if label.dtype.kind not in "SU" or label.size != 1 or not 0 < label.dtype.itemsize <= _LONGEST_LABEL:
        raise ValueError(f"{path}: its format is not a name such as csr")
    check_index_array(path, "shape", sizes, 1 if sizes.size == 1 else 2)
    shape, layout = checked_shape(path, sizes.read().tolist()), label.read()[0]
    layout = layout.decode(errors="replace") if isinstance(layout, bytes) else str(layout)
    if layout not in _LAYOUTS:
        raise ValueError(f"{path}: the format {layout!r} is not one of {', '.join(_LAYOUTS)}")
    # A vector is saved as one row, which is the CSC form of one column.
    source = _LAYOUTS["csc" if layout == "csr" and sizes.size == 1 else layout](archive, shape)
    source.description = f"SciPy .npz, {layout.upper()}" + ", compressed" * archive.is_compressed
    source.path, source.duplicates, source.unverified = (
        path,
        options.duplicates or "sum",
        archive.plain_members,
    )
    return source


def _stored_csr(archive: Archive, shape: Shape, data: StoredArray, block: int = 1) -> StoredCsr:
    return StoredCsr(archive.path, shape, archive.array("indptr"), archive.array("indices"), data, block)


class _Csr(RowSource):
    duplicates: str

    def __init__(self, archive: Archive, shape: Shape) -> None:
        self._stored = _stored_csr(archive, shape, archive.array("data"))
        self.shape, self.dtype, self.seeks_quickly = shape, self._stored.dtype, not archive.is_compressed

    def _offsets(self, first: int, stop: int) -> np.ndarray:
        return (
            self._stored.offsets(first, stop)
            if self.seeks_quickly
            else self._stored.all_offsets[first : stop + 1]
        )

    def entries_before(self, row: int) -> int:
        return int(self._offsets(row, row)[0])

    def rows(self, first: int, stop: int) -> csr_array:
        return self._stored.rows(self._offsets(first, stop), self.duplicates)


class _Scattered(EntrySource):
    """A layout that is not in row order. It is read in runs of its data array."""

    shape: Shape
    _step = CHUNK_ENTRIES

    def __init__(self, archive: Archive, shape: Shape) -> None:
        self.shape, self._data = shape, archive.array("data")
        self.dtype = value_type(archive.path, self._data.dtype)
        self._open(archive)

    @abstractmethod
    def _open(self, archive: Archive) -> None: ...

    @abstractmethod
    def _entries(self, start: int, values: np.ndarray) -> Entries: ...

    def _count(self) -> int:
        return self._data.size

    def chunks(self, rank: int, ranks: int) -> Iterator[Chunk]:
        return even_chunks(self._read, self._count(), self._step, rank, ranks)

    def _read(self, start: int, stop: int) -> Entries:
        rows, columns, values = self._entries(start, self._data.read(start, stop))
        check_indices(self.path, rows, self.shape[0], "row")
        check_indices(self.path, columns, self.shape[1], "column")
        return Entries(
            narrowed(rows, max(self.shape)), narrowed(columns, max(self.shape)), values.astype(self.dtype)
        )


class _Csc(_Scattered):
    def _open(self, archive: Archive) -> None:
        self._stored = _stored_csr(archive, self.shape[::-1], self._data)

    def _count(self) -> int:
        return int(self._stored.all_offsets[-1])

    def _entries(self, start: int, values: np.ndarray) -> Entries:
        stop = start + values.size
        return Entries(
            self._stored.indices.read(start, stop), owners(self._stored.all_offsets, start, stop), values
        )


class _Coo(_Scattered):
    def _open(self, archive: Archive) -> None:
        count, dimensions = self._data.size, archive.array("shape").size
        if "coords" in archive.names:
            self._axes = [(archive.array("coords"), axis * count) for axis in range(dimensions)]
        else:
            self._axes = [(archive.array(name), 0) for name in ("row", "col")[-dimensions:]]
        for array, _ in self._axes:
            check_index_array(archive.path, "coordinates", array, self._axes[-1][1] + count)
            _check_row_major(archive, array)

    def _entries(self, start: int, values: np.ndarray) -> Entries:
        axes = [array.read(offset + start, offset + start + values.size) for array, offset in self._axes]
        return Entries(axes[0], axes[1] if len(axes) > 1 else np.zeros_like(axes[0]), values)


class _Bsr(_Scattered):
    def _open(self, archive: Archive) -> None:
        self._block = block = self._data.shape[1:]
        if len(block) != 2 or 0 in block or self.shape[0] % block[0] or self.shape[1] % block[1]:
            raise ValueError(f"{archive.path}: blocks of shape {block} do not tile its shape {self.shape}")
        self._blocks = self.shape[0] // block[0], self.shape[1] // block[1]
        self._stored = _stored_csr(archive, self._blocks, self._data, block[0] * block[1])
        self._indices = self._stored.indices.read()
        check_indices(archive.path, self._indices, self._blocks[1], "block column")

    def _entries(self, start: int, values: np.ndarray) -> Entries:
        indptr = self._stored.all_offsets
        block, row, column = _coordinates(self._data, start, values.size)
        rows = (np.searchsorted(indptr, block.astype(indptr.dtype), "right") - 1) * self._block[0] + row
        columns = self._indices[block].astype(np.int64) * self._block[1] + column
        return Entries(rows, columns, values).take(block < indptr[-1])


class _Dia(_Scattered):
    """Its zeros are padding, as in SciPy."""

    def _open(self, archive: Archive) -> None:
        if len(self._data.shape) != 2:
            raise ValueError(f"{archive.path}: its data must have a row for each diagonal")
        offsets = archive.array("offsets")
        check_index_array(archive.path, "offsets", offsets, self._data.shape[0])
        self._offsets = offsets.read().astype(np.int64)

    def _entries(self, start: int, values: np.ndarray) -> Entries:
        diagonals, columns = _coordinates(self._data, start, values.size)
        rows = columns - self._offsets[diagonals]
        inside = (rows >= 0) & (rows < self.shape[0]) & (columns < self.shape[1])
        return Entries(rows, columns, values).take(inside & (values != 0))


def _coordinates(array: StoredArray, start: int, count: int) -> tuple[np.ndarray, ...]:
    return np.unravel_index(np.arange(start, start + count), array.shape, "F" if array.fortran_order else "C")


def _check_row_major(archive: Archive, array: StoredArray) -> None:
    if array.fortran_order:
        raise ValueError(f"{archive.path}: its coordinates are in Fortran order, which SciPy never saves")


_LAYOUTS: dict[str, type[_Csr | _Scattered]] = {
    "csr": _Csr,
    "csc": _Csc,
    "coo": _Coo,
    "bsr": _Bsr,
    "dia": _Dia,
}
