"""Parts of a block on their way through the shuffle."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from mrmul.io.sources import index_type
from mrmul.matrix.csr import no_entries, room_for, stack, take_rows
from mrmul.runtime.shuffle import Parcel
from mrmul_kernels.csr import rearrange
from mrmul_kernels.csr.matrix import Csr
from mrmul_kernels.memory import zeros


class Piece(NamedTuple):
    """Some rows: a run from `first_row` on or, where most of a run would be empty, the `listed` ones."""

    first_row: int
    listed: np.ndarray | None
    """Row numbers that never fall."""
    block: Csr

    @staticmethod
    def of_rows(block: Csr, first_row: int, rows: np.ndarray) -> Piece:
        """The given rows of a block that starts at `first_row`."""
        return Piece(0, (rows + first_row).astype(np.int32), take_rows(block, rows))

    @staticmethod
    def unpack(parcel: Parcel, columns: int) -> Piece:
        heading, indptr, indices, values = parcel
        block = Csr(indptr, indices, values, columns)
        return Piece(-1 - heading.item(0), None, block) if heading.item(0) < 0 else Piece(0, heading, block)

    def pack(self) -> Parcel:
        """The piece, which has entries, as arrays."""
        heading = np.array([-1 - self.first_row], np.int32) if self.listed is None else self.listed
        return heading, *self.block.trimmed()[:3]

    def compacted(self) -> Piece:
        """With its rows listed, if that takes fewer bytes."""
        indptr = self.block.indptr
        filled = indptr[1:] != indptr[:-1]
        count = np.count_nonzero(filled)
        if count == filled.size or (self.listed is None and 2 * count >= filled.size):
            return self
        rows = np.flatnonzero(filled)
        block = self.block._replace(indptr=np.append(indptr[rows], indptr[-1]))
        return Piece(0, self.row_numbers()[rows], block)

    def row_numbers(self) -> np.ndarray:
        if self.listed is not None:
            return self.listed
        return np.arange(self.first_row, self.first_row + self.block.rows, dtype=np.int32)

    def rows_before(self, rows: np.ndarray) -> np.ndarray:
        """How many of the piece's rows lie above each of these."""
        if self.listed is None:
            return (rows - self.first_row).clip(0, self.block.rows)
        return self.listed.searchsorted(rows.astype(np.int32))

    def run(self, first: int, stop: int) -> Piece:
        """The piece's own rows first..stop."""
        listed = None if self.listed is None else self.listed[first:stop]
        return Piece(self.first_row + first, listed, self.block.view_rows(first, stop))

    def extent(self) -> tuple[int, int]:
        if self.listed is None:
            return self.first_row, self.first_row + self.block.rows
        return self.listed.item(0), self.listed.item(-1) + 1


def join(pieces: Sequence[Piece], first: int, stop: int, columns: int, dtype: np.dtype) -> Csr:
    """Rows first..stop, from pieces that are in order of column wherever they share a row."""
    extents = [piece.extent() for piece in pieces]
    if any(above[1] > below[0] for above, below in pairwise(extents)):
        return _interleaved(pieces, first, stop)
    blocks = list(in_runs(pieces, first, stop, columns, dtype))
    filled = [block for block in blocks if block.nnz]
    if len(filled) == 1 and len(blocks) > 1:  # only the pointers change, so the entries stay where they are
        (start, end), (block,) = extents[0], filled
        return block._replace(indptr=np.pad(block.indptr, (start - first, stop - end), "edge"))
    return stack(blocks)


def in_runs(pieces: Iterable[Piece], first: int, stop: int, columns: int, dtype: np.dtype) -> Iterator[Csr]:
    """Pieces that follow one another, and the gaps between them, as blocks that cover rows first..stop."""
    row = first
    for piece in pieces:
        start, end = piece.extent()
        if start > row:
            yield no_entries(start - row, columns, dtype)
        yield _spread(piece, start, end)
        row = end
    if row < stop or first == stop:
        yield no_entries(stop - row, columns, dtype)


def _spread(piece: Piece, start: int, end: int) -> Csr:
    """A piece as a run of rows."""
    if piece.listed is None:
        return piece.block
    indptr = zeros(end - start + 1, piece.block.indptr.dtype)
    indptr[piece.listed - start] = np.diff(piece.block.indptr)
    rearrange.lengths_to_starts(indptr)
    return piece.block.trimmed()._replace(indptr=indptr)


def _interleaved(pieces: Sequence[Piece], first: int, stop: int) -> Csr:
    nnz = sum(piece.block.nnz for piece in pieces)
    indptr = zeros(stop - first + 1, index_type(nnz))
    ends = indptr[1:]
    places = [
        slice(piece.first_row - first, piece.extent()[1] - first)
        if piece.listed is None
        else piece.listed - first
        for piece in pieces
    ]
    for piece, rows in zip(pieces, places, strict=True):
        ends[rows] += np.diff(piece.block.indptr)
    rearrange.lengths_to_starts(ends)
    result = room_for(indptr, nnz, pieces[0].block)
    for piece, rows in zip(pieces, places, strict=True):
        source = piece.block.indptr
        rearrange.copy_runs(piece.block, source[:-1], source[1:], ends[rows], result)
        ends[rows] += np.diff(source)
    return result
