"""Reading row blocks from the three arrays of a CSR matrix on disk, for .npz and .bands."""

from __future__ import annotations

from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from mrmul.io.formats.arrays import StoredArray
from mrmul.matrix.coo import Shape, value_type
from mrmul.matrix.scipy_csr import canonical, check_indices, check_indptr, csr_of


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
        indptr = self._indptr.read(first, stop + 1)
        check_indptr(self._where, indptr, self.indices.size)
        return indptr if indptr.dtype == np.int32 else indptr.astype(np.int64, copy=False)

    @cached_property
    def all_offsets(self) -> np.ndarray:
        """The whole indptr, kept in memory for files in which seeking is slow."""
        return self.offsets(0, self.shape[0])

    def rows(self, indptr: np.ndarray, duplicates: str) -> csr_array:
        """Read the row block with these `offsets`, and merge its repeated entries by the rule `duplicates`."""
        start, stop = int(indptr[0]), int(indptr[-1])
        indices = self.indices.read(start, stop)
        check_indices(self._where, indices, self.shape[1], "column")
        data = self.data.read(start, stop).astype(self.dtype, copy=False)
        rows = csr_of(data, indices, indptr - start, (indptr.size - 1, self.shape[1]))
        return canonical(self._where, rows, duplicates)
