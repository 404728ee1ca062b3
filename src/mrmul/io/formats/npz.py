"""SciPy's .npz files. CSR, CSC, COO, BSR and DIA are read, compressed or not, and uncompressed CSR is written."""

import math
from abc import abstractmethod
from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from mrmul.io.damage import Digest
from mrmul.io.formats.archive import Archive, Member, directory, member_header
from mrmul.io.formats.arrays import HEADER_BYTES, StoredArray, npy_header
from mrmul.io.formats.stored_csr import RowFinder, StoredCsr, Window, check_index_array, read_rows
from mrmul.io.options import ReadOptions
from mrmul.io.sinks import FileSink, Spool, Target
from mrmul.io.sources import CHUNK_ENTRIES, Chunk, EntrySource, RowSource, Source, even_chunks
from mrmul.matrix.coo import Entries, Shape, checked_shape, index_type, narrowed, value_type
from mrmul.matrix.scipy_csr import check_indices
from mrmul.runtime.cuts import equal_part

_LONGEST_LABEL = 64
_CSR_ARRAYS = ("data", "indices", "indptr")


def open_npz(path: Path, options: ReadOptions) -> Source:
    """Open a file from `scipy.sparse.save_npz`. Repeated entries add up by default, as in SciPy."""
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
    kind = _LAYOUTS["csc" if layout == "csr" and sizes.size == 1 else layout]
    source = (_CompressedCsr if kind is _Csr and archive.is_compressed else kind)(archive, shape)
    source.description = f"SciPy .npz, {layout.upper()}" + ", compressed" * archive.is_compressed
    source.path, source.unverified = path, archive.plain_members
    source.duplicates = options.duplicates or "sum"
    return source


def _stored_csr(archive: Archive, shape: Shape, data: StoredArray, block: int = 1) -> StoredCsr:
    return StoredCsr(archive.path, shape, archive.array("indptr"), archive.array("indices"), data, block)


class _Csr(RowSource):
    duplicates: str

    def __init__(self, archive: Archive, shape: Shape) -> None:
        self._stored = _stored_csr(archive, shape, archive.array("data"))
        self.shape, self.dtype = shape, self._stored.dtype

    def _offsets(self, first: int, stop: int) -> np.ndarray:
        return self._stored.offsets(first, stop)

    def entries_before(self, row: int) -> int:
        return self._offsets(row, row).item()

    def rows(self, first: int, stop: int, threads: int) -> csr_array:
        offsets, threads = self._offsets(first, stop), threads if self.seeks_quickly else 1
        shape, nnz = (stop - first, self.shape[1]), offsets.item(-1) - offsets.item(0)
        return read_rows(
            self.path, [(self._stored, offsets)], shape, nnz, self.dtype, self.duplicates, threads
        )


class _CompressedCsr(_Csr):
    """A seek inflates all that it passes, so a rank goes through indptr once, and keeps its own part."""

    seeks_quickly = False

    @property
    def most_entries(self) -> int:
        return self._stored.indices.size

    def take_share(self, size: Callable[[int, int], int], rank: int, ranks: int) -> range:
        # The last rank reads to the end, where the CRC is checked.
        share = equal_part(size(self.shape[0], self.most_entries), rank, ranks)
        first_own, starts = 0, []
        for first, offsets in self._stored.windows():
            low, high = (
                bisect_left(range(offsets.size - 1), edge, key=lambda k: size(first + k, offsets.item(k)))
                for edge in (share.start, share.stop)
            )
            first_own += low
            starts.append(offsets[low:high].copy())
            if high < offsets.size - 1:
                break
        self._own = Window(first_own, np.concatenate([*starts, offsets[high : high + 1]]))
        return range(first_own, first_own + self._own.offsets.size - 1)

    def _offsets(self, first: int, stop: int) -> np.ndarray:
        return self._own.offsets[first - self._own.first_row :][: stop - first + 1]


class _Scattered(EntrySource):
    """A sparse format that is not in row order, read in chunks of its data array."""

    shape: Shape

    def __init__(self, archive: Archive, shape: Shape) -> None:
        self.shape, self._data = shape, archive.array("data")
        self.dtype = value_type(archive.path, self._data.dtype)
        self._open(archive)

    @abstractmethod
    def _open(self, archive: Archive) -> None:
        """Open and check the arrays that give the values their positions."""

    @abstractmethod
    def _entries(self, start: int, values: np.ndarray) -> Entries:
        """Give positions to the `values` that the data array holds from `start` on."""

    def chunks(self, rank: int, ranks: int) -> Iterator[Chunk]:
        # Whole blocks or diagonals, so that no chunk steps back for the position of one that another began.
        unit = max(1, math.prod(self._data.shape[1:]))
        step = CHUNK_ENTRIES // unit * unit or CHUNK_ENTRIES
        return even_chunks(self._read, self._data.size, step, rank, ranks)

    def _read(self, start: int, stop: int) -> Entries:
        rows, columns, values = self._entries(start, self._data.read(start, stop))
        check_indices(self.path, rows, self.shape[0], "row")
        check_indices(self.path, columns, self.shape[1], "column")
        return Entries(
            narrowed(rows, max(self.shape)), narrowed(columns, max(self.shape)), values.astype(self.dtype)
        )


class _WithIndptr(_Scattered):
    _finder: RowFinder

    def chunks(self, rank: int, ranks: int) -> Iterator[Chunk]:
        yield from super().chunks(rank, ranks)
        if rank == ranks - 1:
            self._finder.check_rest()


class _Csc(_WithIndptr):
    def _open(self, archive: Archive) -> None:
        self._stored = _stored_csr(archive, self.shape[::-1], self._data)
        self._finder = RowFinder(self._stored)

    def _entries(self, start: int, values: np.ndarray) -> Entries:
        stop = start + values.size
        entries = Entries(self._stored.indices.read(start, stop), self._finder.rows_of(start, stop), values)
        return entries if entries.columns[-1] >= 0 else entries.take(entries.columns >= 0)


class _Coo(_Scattered):
    def _open(self, archive: Archive) -> None:
        count, dimensions = self._data.size, archive.array("shape").size
        if "coords" in archive.names:
            self._axes = [(archive.array("coords"), axis * count) for axis in range(dimensions)]
        else:
            self._axes = [(archive.array(name), 0) for name in ("row", "col")[-dimensions:]]
        for array, _ in self._axes:
            check_index_array(archive.path, "coordinates", array, self._axes[-1][1] + count)
            if array.fortran_order:
                raise ValueError(
                    f"{archive.path}: its coordinates are in Fortran order, which SciPy never saves"
                )

    def _entries(self, start: int, values: np.ndarray) -> Entries:
        axes = [array.read(offset + start, offset + start + values.size) for array, offset in self._axes]
        return Entries(axes[0], axes[1] if len(axes) > 1 else np.zeros_like(axes[0]), values)


class _Bsr(_WithIndptr):
    def _open(self, archive: Archive) -> None:
        self._block = block = self._data.shape[1:]
        if len(block) != 2 or 0 in block or self.shape[0] % block[0] or self.shape[1] % block[1]:
            raise ValueError(f"{archive.path}: blocks of shape {block} do not tile its shape {self.shape}")
        self._blocks = self.shape[0] // block[0], self.shape[1] // block[1]
        self._stored = _stored_csr(archive, self._blocks, self._data, block[0] * block[1])
        self._finder = RowFinder(self._stored)

    def _entries(self, start: int, values: np.ndarray) -> Entries:
        block, row, column = _coordinates(self._data, start, values.size)
        block_rows, block_columns = (
            _looked_up(self._finder.rows_of, block),
            _looked_up(self._stored.indices.read, block),
        )
        check_indices(self.path, block_columns, self._blocks[1], "block column")
        rows, columns = (
            block_rows * self._block[0] + row,
            block_columns.astype(np.int64) * self._block[1] + column,
        )
        return Entries(rows, columns, values).take(block_rows >= 0)


class _Dia(_Scattered):
    def _open(self, archive: Archive) -> None:
        if len(self._data.shape) != 2:
            raise ValueError(f"{archive.path}: its data must have a row for each diagonal")
        self._offsets = archive.array("offsets")
        check_index_array(archive.path, "offsets", self._offsets, self._data.shape[0])

    def _entries(self, start: int, values: np.ndarray) -> Entries:
        diagonals, columns = _coordinates(self._data, start, values.size)
        rows = columns - _looked_up(self._offsets.read, diagonals).astype(np.int64, copy=False)
        inside = (rows >= 0) & (rows < self.shape[0]) & (columns < self.shape[1])
        return Entries(rows, columns, values).take(inside & (values != 0))  # Zeros are padding, as in SciPy.


def _coordinates(array: StoredArray, start: int, count: int) -> tuple[np.ndarray, ...]:
    return np.unravel_index(np.arange(start, start + count), array.shape, "F" if array.fortran_order else "C")


def _looked_up(read: Callable[[int, int], np.ndarray], places: np.ndarray) -> np.ndarray:
    """The items at the `places` that a chunk has along its array's first axis. No more than as many are read."""
    low, high = int(places.min()), int(places.max()) + 1
    if high - low > places.size:  # in Fortran order, they wrap around
        return np.concatenate([_looked_up(read, run) for run in np.split(places, [places.argmin()])])
    return read(low, high)[places - low]


_LAYOUTS: dict[str, type[_Csr | _Scattered]] = {
    "csr": _Csr,
    "csc": _Csc,
    "coo": _Coo,
    "bsr": _Bsr,
    "dia": _Dia,
}


class _Counts(NamedTuple):
    """How many entries a rank has written, and how many items of indptr."""

    nnz: int
    indptr: int


class _Slot(NamedTuple):
    """The place of one CSR array's items in the archive."""

    dtype: np.dtype
    length: int
    offset: int


def _header_bytes(array: str) -> int:
    return len(member_header(f"{array}.npy", Digest())) + HEADER_BYTES


class NpzSink(FileSink[_Counts, dict[str, Digest]]):
    """Writes an uncompressed CSR .npz. A rank's receipt is the digest of its part of each array."""

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self._types = {"data": target.dtype, "indices": np.dtype(index_type(max(target.shape)))}
        # The values come first, so that rank 0 can write its own in place.
        self._items = {"data": Spool(self, _header_bytes("data")), "indices": Spool(self)}
        self._digests = dict.fromkeys(_CSR_ARRAYS, Digest())
        self._indptr = Spool(self)
        """Counted from this rank's first entry, as int64."""
        self._nnz = 0
        if target.rank == 0:
            self._indptr.append(np.zeros(1, np.int64), lasting=True)

    @classmethod
    def bytes_per_entry(cls, dtype: np.dtype) -> int:
        # One array at a time exists twice, as it moves into place.
        return dtype.itemsize + 4 + max(dtype.itemsize, 4)

    def add(self, first_row: int, rows: csr_array) -> None:
        for name, array in (("data", rows.data), ("indices", rows.indices)):
            items = np.ascontiguousarray(array, self._types[name])
            self._digests[name] = self._digests[name].extended(items)
            self._items[name].append(items, lasting=items is not array and items.flags.owndata)
        self._indptr.append(
            np.add(rows.indptr[1:], self._nnz, dtype=np.int64, casting="unsafe"), lasting=True
        )
        self._nnz += rows.nnz

    def summary(self) -> _Counts:
        return _Counts(self._nnz, self._indptr.size // 8)

    def _slots(self, summaries: Sequence[_Counts]) -> dict[str, _Slot]:
        shape, nnz = self.target.shape, sum(counts.nnz for counts in summaries)
        types = {**self._types, "indptr": np.dtype(index_type(max(*shape, nnz)))}
        slots, offset = {}, 0
        for name, length in zip(_CSR_ARRAYS, (nnz, nnz, shape[0] + 1), strict=True):
            slots[name] = _Slot(types[name], length, offset + _header_bytes(name))
            offset = slots[name].offset + length * types[name].itemsize
        return slots

    def place(self, summaries: Sequence[_Counts]) -> dict[str, Digest]:
        slots, earlier = self._slots(summaries), summaries[: self.target.rank]
        entries = sum(counts.nnz for counts in earlier)
        for name, spool in self._items.items():
            spool.place(slots[name].offset + entries * slots[name].dtype.itemsize)
        slot, digest = slots["indptr"], Digest()
        start = slot.offset + sum(counts.indptr for counts in earlier) * slot.dtype.itemsize
        for block in self._indptr.waiting():
            indptr = (block.view(np.int64) + entries).astype(slot.dtype, copy=False)
            self.file.write_at(indptr, start + digest.size)
            digest = digest.extended(indptr)
        return {**self._digests, "indptr": digest}

    def seal(self, summaries: Sequence[_Counts], receipts: Sequence[dict[str, Digest]]) -> None:
        # What is still to write of each member: the header of a CSR array, or all of a small one.
        unwritten = {
            name: npy_header(slot.dtype, (slot.length,)) for name, slot in self._slots(summaries).items()
        }
        for name, label in (("format", b"csr"), ("shape", self.target.shape), ("_is_array", True)):
            array = np.array(label)
            unwritten[name] = npy_header(array.dtype, array.shape) + array.tobytes()
        members, offset = [], 0
        for name, opening in unwritten.items():
            parts = [receipt[name] for receipt in receipts if name in receipt]
            member = Member(f"{name}.npy", Digest.joined([Digest().extended(opening), *parts]), offset)
            header = member_header(member.name, member.digest)
            self.file.write_at(header + opening, offset)
            members.append(member)
            offset += len(header) + member.digest.size
        self.file.write_at(directory(members, offset), offset)
