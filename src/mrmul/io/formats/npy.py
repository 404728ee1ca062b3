"""Dense matrices in NumPy's .npy files."""

import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from scipy.sparse import csr_array

from mrmul.io.formats.arrays import HEADER_BYTES, OpenFile, StoredArray, npy_header
from mrmul.io.options import ReadOptions
from mrmul.io.output_file import BLOCK_BYTES
from mrmul.io.sinks import FileSink, Target
from mrmul.io.sources import CHUNK_ENTRIES, Chunk, EntrySource, RowSource, Source, dense_entries, even_chunks
from mrmul.matrix.coo import Entries, Shape, checked_shape, value_type
from mrmul.matrix.scipy_csr import entries_between, from_dense


def open_npy(path: Path, options: ReadOptions) -> Source:
    """Open a .npy file: by row blocks if it is row-major, and by chunks of entries if it is column-major."""
    array = StoredArray(path, OpenFile(path))
    return (_ByColumns if array.fortran_order else _ByRows)(path, array, options.dense_zeros)


class _Dense:
    description = "NumPy .npy, dense"
    is_dense = True

    def __init__(self, path: Path, array: StoredArray, keep_zeros: bool) -> None:
        self.path, self._array, self._keep_zeros = path, array, keep_zeros
        self.shape: Shape = checked_shape(path, array.shape)
        self.dtype = value_type(path, array.dtype)

    def _values(self, start: int, stop: int) -> np.ndarray:
        return self._array.read(start, stop).astype(self.dtype, copy=False)


class _ByRows(_Dense, RowSource):
    def entries_before(self, row: int) -> int:
        return row * self.shape[1]

    def rows(self, first: int, stop: int, threads: int) -> csr_array:
        block = self._values(self.entries_before(first), self.entries_before(stop))
        return from_dense(block.reshape(stop - first, self.shape[1]), self._keep_zeros)


class _ByColumns(_Dense, EntrySource):
    shape: Shape
    thread_safe = True

    def chunks(self, rank: int, ranks: int) -> Iterator[Chunk]:
        return even_chunks(self._read, self._array.size, CHUNK_ENTRIES, rank, ranks)

    def _read(self, start: int, stop: int) -> Entries:
        return dense_entries(self._values(start, stop), start, self.shape, self._keep_zeros)


class NpySink(FileSink[None, None]):
    """Writes a dense .npy. Every value has a known offset, so each rank writes straight to its place."""

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        size = target.shape[0] * target.shape[1] * target.dtype.itemsize
        if target.rank == 0 and size > shutil.disk_usage(target.draft.folder).free:
            raise OSError(f"the disk cannot hold a dense .npy of {size / 2**30:,.1f} GiB: use .npz or .bands")

    @classmethod
    def bytes_per_entry(cls, dtype: np.dtype) -> int:
        return dtype.itemsize

    def add(self, first_row: int, rows: csr_array) -> None:
        (height, width), dtype = rows.shape, self.target.dtype
        step = max(1, BLOCK_BYTES // max(1, width * dtype.itemsize))
        for first in range(0, height, step):
            stop = min(height, first + step)
            block = np.zeros((stop - first, width), dtype)
            if rows.indptr[first] < rows.indptr[stop]:  # SciPy's toarray adds, which loses a negative zero.
                entries = entries_between(rows, -first, rows.indptr[first], rows.indptr[stop])
                block[entries.rows, entries.columns] = entries.values
            self.file.write_at(block.ravel(), HEADER_BYTES + (first_row + first) * width * dtype.itemsize)

    def summary(self) -> None:
        return None

    def seal(self, summaries: Sequence[None], receipts: Sequence[None]) -> None:
        self.file.write_at(npy_header(self.target.dtype, self.target.shape), 0)
