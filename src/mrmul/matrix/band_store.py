"""Where the bands of a matrix that is being read go: into memory, or onto disk if they are too many."""

from __future__ import annotations

from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from mrmul.api.distmatrix import Band
from mrmul.io.sources import Shape, index_type
from mrmul.matrix.scipy_csr import csr_of
from mrmul.runtime.budget import format_size
from mrmul.runtime.spill import SpillFile
from mrmul.runtime.workspace import Workspace

# The budget holds this many operands that stay in memory, and this many bands of one that does not.
OPERANDS, _BANDS = 5, 16
ROW_BYTES = 4


class BandStore:
    """Sizes and keeps one matrix's bands on this rank."""

    def __init__(self, workspace: Workspace, shape: Shape, dtype: np.dtype) -> None:
        self._workspace, self._shape = workspace, shape
        self.entry_bytes = dtype.itemsize + np.dtype(index_type(max(shape))).itemsize

    def size(self, rows: int, entries: int) -> int:
        """The bytes of so many rows and entries."""
        return rows * ROW_BYTES + entries * self.entry_bytes

    def fits(self, size: float) -> bool:
        """Whether a share of this size may stay in memory."""
        return self._workspace.fits(size * OPERANDS)

    @property
    def band_bytes(self) -> int:
        """The size of a band that does not stay in memory."""
        return self._workspace.memory // _BANDS

    def check_rows(self, where: object, entries: int) -> None:
        """Refuse a shape whose empty rows alone are beyond memory, as a small file can claim."""
        rows = self._shape[0]
        size = (rows - entries) * ROW_BYTES / self._workspace.group.size
        if size > 2**30 and not self._workspace.fits(size):
            raise MemoryError(
                f"{where}: its {rows:,} rows would take {format_size(size)} a rank, for only {entries:,} "
                "entries: if that shape is right, renumber the rows without gaps, or use more memory or ranks"
            )

    @cached_property
    def _spill(self) -> SpillFile:
        return self._workspace.spill_file()

    def spilled(self, first_row: int, rows: csr_array) -> Band:
        """A band that waits in the scratch folder."""
        load, shape = self._spill.put((rows.data, rows.indices, rows.indptr)), rows.shape

        def reload() -> csr_array:
            data, indices, indptr = load()
            return csr_of(data, indices, indptr, shape)

        return Band(first_row, shape[0], rows.nnz, reload)
