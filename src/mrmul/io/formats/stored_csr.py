"""Reading row blocks from the three arrays of a CSR matrix on disk, for .npz and .bands."""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from mrmul.io.formats.arrays import StoredArray
from mrmul.io.output_file import BLOCK_BYTES, share_out
from mrmul.matrix.coo import Shape, index_type, value_type
from mrmul.matrix.csr import by_row_blocks, owners
from mrmul.matrix.scipy_csr import as_csr_array, canonical, check_indices, check_indptr
from mrmul_kernels.csr.matrix import BAD_INDEX, CANONICAL, Csr, inspect_rows
from mrmul_kernels.memory import empty

_ROWS_A_WINDOW, _INSPECTED_AT_ONCE = 2**17, 2**12


class Window(NamedTuple):
    """A part of an indptr: where some consecutive rows start, and where the last ends."""

    first_row: int
    offsets: np.ndarray


def check_index_array(where: object, name: str, array: StoredArray, size: int) -> None:
    """Refuse an array that is not `size` whole numbers."""
    if array.dtype.kind not in "iu" or array.size != size:
        raise ValueError(
            f"{where}: its {name} must be {size:,} whole numbers, not {array.size:,} of {array.dtype}"
        )


class StoredCsr:
    """A CSR matrix on disk, checked as it is read. It serves CSC too, and BSR with `block` values an entry."""

    def __init__(
        self,
        where: object,
        shape: Shape,
        indptr: StoredArray,
        indices: StoredArray,
        data: StoredArray,
        block: int = 1,
    ) -> None:
        self._where, self.shape, self.dtype = where, shape, value_type(where, data.dtype)
        self._indptr, self.indices, self.data = indptr, indices, data
        check_index_array(where, "indptr", indptr, shape[0] + 1)
        check_index_array(where, "indices", indices, data.size // block)
        if indptr.read(0, 1)[0] != 0:
            raise ValueError(f"{where}: its indptr does not start at 0")

    def offsets(self, first: int, stop: int) -> np.ndarray:
        """Read indptr[first : stop + 1]."""
        return self._checked(self._indptr.read(first, stop + 1))

    def _checked(self, indptr: np.ndarray) -> np.ndarray:
        check_indptr(self._where, indptr, self.indices.size)
        return indptr if indptr.dtype == np.int32 else indptr.astype(np.int64, copy=False)

    def windows(self) -> Iterator[Window]:
        """Yield all of indptr, a part at a time. It never steps back, which would inflate a compressed one anew."""
        offsets, height = self.offsets(0, 0), self.shape[0]
        for first in range(0, max(1, height), _ROWS_A_WINDOW):
            ends = self._indptr.read(first + 1, min(height, first + _ROWS_A_WINDOW) + 1)
            yield Window(first, offsets := self._checked(np.append(offsets[-1:].astype(ends.dtype), ends)))

    def copy_rows(self, offsets: np.ndarray, out: Csr, threads: int) -> bool:
        """Read the rows with these `offsets` to where `out.indptr[0]` points, and say if they are canonical."""
        start, at, count = offsets.item(0), out.indptr.item(0), offsets.item(-1) - offsets.item(0)
        if at + count > out.indices.size:
            raise ValueError(f"{self._where}: its indptr has changed while it was being read")
        np.subtract(offsets, np.int64(start - at), out.indptr, casting="unsafe")
        indices, values = out.indices[at : at + count], out.values[at : at + count]
        check = partial(check_indices, self._where, size=self.shape[1], axis="column")
        tasks = [*self.data.copy_tasks(start, values), *self.indices.copy_tasks(start, indices, check)]
        share_out(tasks, threads if values.nbytes > BLOCK_BYTES else 1)
        if (state := inspect_stored(out, threads)) == BAD_INDEX:
            check(indices)
        return state == CANONICAL


def inspect_stored(rows: Csr, threads: int) -> int:
    """The worst that `inspect_rows` finds in a block."""

    def inspect(first: int, stop: int) -> int:
        scratch = np.empty(_INSPECTED_AT_ONCE, np.uint8)
        return inspect_rows(rows.indptr, rows.indices, rows.columns, scratch, first, stop)

    return max(by_row_blocks(rows.indptr, threads, inspect, cost=0.25))


def read_rows(
    where: object,
    parts: Iterable[tuple[StoredCsr, np.ndarray]],
    shape: Shape,
    nnz: int,
    dtype: np.dtype,
    duplicates: str,
    threads: int,
) -> csr_array:
    """Read row blocks, each given by its offsets, straight into one matrix, and merge repeats by a rule."""
    ids, nnz = index_type(max(*shape, nnz)), max(0, nnz)  # offsets that fall are refused as they are read
    result = Csr(empty(shape[0] + 1, ids), empty(nnz, ids), empty(nnz, dtype), shape[1])
    result.indptr[0], row, is_canonical = 0, 0, True
    for stored, offsets in parts:
        is_canonical &= stored.copy_rows(
            offsets, result.view_rows(row, row := row + offsets.size - 1), threads
        )
    return as_csr_array(result) if is_canonical else canonical(where, as_csr_array(result), duplicates)


class RowFinder:
    """Finds the rows of a stored matrix's entries, by moving one window along its indptr."""

    def __init__(self, stored: StoredCsr) -> None:
        self._stored = stored
        self._rewind()

    def _rewind(self) -> None:
        self._later = self._stored.windows()
        self._window = next(self._later)

    def rows_of(self, start: int, stop: int) -> np.ndarray:
        """The row of each entry from `start` to `stop`, or -1 for one that lies beyond the last row."""
        if start < self._window.offsets.item(0):
            self._rewind()
        rows = np.full(stop - start, -1)
        while True:
            first_row, offsets = self._window
            low, high = max(start, offsets.item(0)), min(stop, offsets.item(-1))
            if low < high:
                np.add(owners(offsets, low, high), first_row, rows[low - start : high - start])
            if high == stop or (following := next(self._later, None)) is None:
                return rows
            self._window = following

    def check_rest(self) -> None:
        """Read indptr to its end, so that damage after the last entry shows too."""
        for _ in self._later:
            pass
