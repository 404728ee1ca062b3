"""An operand as the mappers see it: bands of kernel-ready rows on ranks, whatever it was made from."""

from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from mrmul.matrix.coo import index_type
from mrmul.matrix.csr import distinct, no_entries, stored_columns, transpose, without_zeros
from mrmul.matrix.dense_bands import DenseBands
from mrmul.matrix.directory import places_among_all
from mrmul.matrix.numbering import Numbering, is_mostly_unused
from mrmul.matrix.row_bands import Band, RowBands
from mrmul.matrix.row_block import RowBlock
from mrmul.matrix.validate import Matrix, as_block, dense_as_block, from_sparse, plain, stored_arrays
from mrmul.runtime.comm import Group
from mrmul.runtime.cuts import weighted_cuts
from mrmul.spgemm.local.top_k import SearchedColumns
from mrmul_kernels.csr.matrix import Csr
from mrmul_kernels.memory import unread

_MOST_UNCHECKED = 2**27
"""Larger ones are cut into batches by their `indptr`, which must then be sound."""


class Operand(NamedTuple):
    """A matrix whose stored rows are spread over a group. Methods that use the group are collective.

    A transpose is never shuffled for its own sake: each stored band turns into a block of a run of the
    columns, and goes to its reducers like any other.
    """

    group: Group
    shape: tuple[int, int]
    nnz: int
    dtype: np.dtype
    transposed: bool
    stored: list[Band[Csr]]
    """This rank's bands of the stored matrix, which is the operand's transpose if `transposed`."""
    starts: np.ndarray | None
    """Where each rank's stored rows start, if there are several ranks."""
    in_memory: bool
    is_dense: bool = False
    is_pattern: bool = False
    """Whether every stored entry counts, and the values mean nothing."""
    searched: SearchedColumns | None = None
    """What an `Index` keeps of it."""

    @staticmethod
    def of(name: str, matrix: Matrix, group: Group, threads: int) -> Operand:
        """Not collective. Every rank holds the whole of a SciPy or NumPy matrix, and takes its share."""
        if isinstance(matrix, DenseBands):
            matrix = matrix.as_row_bands()
        if isinstance(matrix, RowBands):
            convert = partial(as_block, columns=matrix.shape[not matrix.transposed])
            stored = [_changed(band, convert, now=matrix.in_memory) for band in matrix.bands]
            facts = matrix.group, matrix.shape, matrix.nnz, matrix.dtype, matrix.transposed
            return Operand(
                *facts,
                stored,
                matrix.starts,
                matrix.in_memory,
                matrix.is_dense,
                searched=matrix.derived.get("searched"),
            )
        dense = isinstance(matrix, np.ndarray)
        csr, transposed = (dense_as_block(matrix), False) if dense else from_sparse(name, matrix, threads)
        nnz = own_nnz = csr.nnz
        first, starts = 0, None
        if group.size > 1:
            starts = weighted_cuts(csr.indptr, group.size)
            csr = csr.view_rows(first := starts.item(group.rank), starts.item(group.rank + 1)).trimmed()
            own_nnz = csr.nnz
        stored = [Band(first, csr.rows, own_nnz, lambda: csr)]
        return Operand(group, matrix.shape, nnz, matrix.dtype, transposed, stored, starts, True, dense)

    @staticmethod
    def unchecked(name: str, matrix: Matrix, group: Group) -> Operand | None:
        """A lone process's CSR or CSC matrix as it is, for a kernel that checks it as it goes."""
        if group.size > 1 or (form := getattr(matrix, "format", None)) not in ("csr", "csc"):
            return None
        csr = stored_arrays(name, matrix)
        if not 0 < csr.nnz <= min(csr.indices.size, _MOST_UNCHECKED) or csr.values.dtype.kind not in "fc":
            return None
        csr = csr._replace(values=plain(csr.values))
        stored = [Band(0, csr.rows, csr.nnz, lambda: csr)]
        return Operand(group, matrix.shape, csr.nnz, matrix.dtype, form == "csc", stored, None, True)

    def mapped(self, change: Callable[[Csr], Csr]) -> Operand:
        """With each stored band changed: now if it is in memory, else whenever it is loaded."""
        return self._replace(stored=[_changed(band, change, now=self.in_memory) for band in self.stored])

    def pattern(self, dtype: DTypeLike, keeps_zeros: bool = False) -> Operand:
        """The positions of the entries that are not zero, or of all, with values that are never read."""

        def positions(csr: Csr) -> Csr:
            csr = csr if keeps_zeros or self.is_pattern else without_zeros(csr)
            return csr._replace(values=unread(csr.values.size, dtype))

        return self.mapped(positions)._replace(is_pattern=True)

    def recounted(self) -> Operand:
        """With `nnz` less the entries that its bands have dropped."""
        stored = [band._replace(nnz=band.load().nnz) for band in self.stored]
        dropped = sum(old.nnz - new.nnz for old, new in zip(self.stored, stored, strict=True))
        return self._replace(stored=stored, nnz=self.nnz - sum(self.group.allgather(dropped)))

    def stored_rows(self) -> Iterator[Csr]:
        """This rank's stored bands, loaded one at a time."""
        return (band.load() for band in self.stored)

    def blocks(self) -> list[Band[RowBlock]]:
        """This rank's stored bands, each loading as its part of the operand itself.

        A transpose in memory is made once for each such list.
        """

        def block_of(band: Band[Csr]) -> Band[RowBlock]:
            first_row, rows, nnz, load, read = band
            if self.transposed:

                def turn() -> RowBlock:
                    return RowBlock.transposing(load(), first_row, self.shape[1])

                return Band(first_row, rows, nnz, cache(turn) if self.in_memory else turn)
            read_block = (
                None if read is None else lambda first, stop: RowBlock(first, None, read(first, stop))
            )
            return Band(first_row, rows, nnz, lambda: RowBlock(first_row, None, load()), read_block)

        return [block_of(band) for band in self.stored if band.rows]

    def whole(self, threads: int = 1) -> Csr:
        """The operand as one matrix, where it is at most one band of one process."""
        csr = (
            self.stored[0].load()
            if self.stored
            else no_entries(0, self.shape[not self.transposed], self.dtype)
        )
        return transpose(csr, threads=threads) if self.transposed else csr

    def largest_magnitude(self) -> int:
        """The largest absolute value, of integers."""
        extremes = [
            int(pick(csr.values, initial=0)) for csr in self.stored_rows() for pick in (np.min, np.max)
        ]
        return max(self.group.allgather(max(map(abs, extremes), default=0)))

    def longest_row(self) -> int:
        """An upper bound on the entries of a row, which is cheap to find."""
        if self.transposed:
            return min(self.nnz, self.shape[1])
        lengths = [int(np.diff(csr.indptr).max(initial=0)) for csr in self.stored_rows()]
        return max(self.group.allgather(max(lengths, default=0)))


def _changed[Rows](band: Band[Rows], change: Callable[[Rows], Csr], now: bool) -> Band[Csr]:
    if now:
        csr = change(band.load())
        return Band(band.first_row, band.rows, band.nnz, lambda: csr)
    read = band.read
    return Band(
        *band[:3], lambda: change(band.load()), read and (lambda first, stop: change(read(first, stop)))
    )


def without_unused_inner(a: Operand, b: Operand) -> tuple[Operand, Operand]:
    """Renumber an inner index that neither operand stores rows for and few entries use, as in a wide A·Aᵀ."""
    if a.transposed or not b.transposed or not is_mostly_unused(a.shape[1], a.nnz + b.nnz):
        return a, b
    own = [distinct(stored_columns(csr)) for side in (a, b) for csr in side.stored_rows()]
    used = Numbering.listing(distinct(np.concatenate([np.empty(0, np.int32), *own])))
    places, size = places_among_all(a.group, used.indices(), a.shape[1])
    numbers = Numbering.listing(places)

    def renumbered(csr: Csr) -> Csr:
        csr = used.applied(csr)
        return csr._replace(indices=numbers.restored(csr.indices, index_type(size)), columns=size)

    a, b = a.mapped(renumbered), b.mapped(renumbered)
    return a._replace(shape=(a.shape[0], size)), b._replace(shape=(size, b.shape[1]))
