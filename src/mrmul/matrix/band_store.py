"""Where the bands of a new matrix go: into memory, or onto disk if they are too many."""

from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from mrmul.matrix.coo import Shape, index_type
from mrmul.matrix.row_bands import Band, holding
from mrmul.matrix.scipy_csr import csr_of
from mrmul.runtime.budget import Share
from mrmul.runtime.memory import format_size
from mrmul.runtime.options import spelt
from mrmul.runtime.spill import SpillFile
from mrmul.runtime.workspace import Workspace

ROW_BYTES = 4
# Sorting a band's entries into rows holds them this many times.
_COPIES_WHILE_SORTED = 4


class BandStore:
    """Sizes and keeps one matrix's bands on this rank."""

    def __init__(self, workspace: Workspace, shape: Shape, dtype: np.dtype) -> None:
        self._workspace, self._budget, self._shape = workspace, workspace.budget, shape
        self.entry_bytes = dtype.itemsize + np.dtype(index_type(max(shape))).itemsize

    def size(self, rows: int, entries: int) -> int:
        """The bytes of so many rows and entries."""
        return rows * ROW_BYTES + entries * self.entry_bytes

    def fits(self, size: float) -> bool:
        """Whether this rank's rows, of this size, may stay in memory."""
        return self._budget.fits(size, Share.OPERANDS)

    @property
    def band_bytes(self) -> int:
        """The size of a band that does not stay in memory."""
        return self._budget.size(Share.REDUCER) // _COPIES_WHILE_SORTED

    def check_rows(self, where: object, entries: int) -> None:
        """Refuse a shape whose empty rows alone are beyond memory, as a small file can claim."""
        rows = self._shape[0]
        size = (rows - entries) * ROW_BYTES / self._workspace.group.size
        if size > 2**30 and not self._budget.fits(size):
            raise MemoryError(
                f"{where}: its {rows:,} rows would take {format_size(size)} a rank, for only {entries:,} "
                f"entries: if that shape is right, use more memory or ranks, "
                f"or read a list's ids with {spelt('labels', True)}"
            )

    @cached_property
    def _spill(self) -> SpillFile:
        return self._workspace.spill_file()

    def keep(self, first_row: int, rows: csr_array, in_memory: bool) -> Band[csr_array]:
        """A band in memory, or one that waits in the scratch folder."""
        if in_memory:
            self._budget.hold(self.size(rows.shape[0], rows.nnz), Share.OPERANDS, rows)
            return holding(first_row, rows)
        return self.on_disk(rows)._replace(first_row=first_row)

    def on_disk(self, rows: csr_array) -> Band[csr_array]:
        """A band that starts at row 0, and waits in the scratch folder."""
        load, shape = self._spill.put((rows.data, rows.indices, rows.indptr)), rows.shape

        def reload() -> csr_array:
            data, indices, indptr = load()
            return csr_of(data, indices, indptr, shape)

        return Band(0, shape[0], rows.nnz, reload)
