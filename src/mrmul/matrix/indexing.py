"""Taking some rows or columns of a matrix in row bands, as NumPy's indices name them."""

from bisect import bisect_left
from collections.abc import Iterator

import numpy as np
from scipy.sparse import csr_array

from mrmul.matrix.algebra import changed
from mrmul.matrix.convert import with_rows_sorted
from mrmul.matrix.coo import first_outside, index_type
from mrmul.matrix.csr import keep_entries, take_rows
from mrmul.matrix.redistribute import brought_together
from mrmul.matrix.row_bands import RowBands
from mrmul.matrix.row_block import RowBlock
from mrmul.matrix.scipy_csr import as_csr_array
from mrmul.matrix.validate import as_block
from mrmul.runtime.meter import Meter
from mrmul.runtime.workspace import Workspace

type Chosen = range | np.ndarray
"""Positions that are in range."""


def chosen_by(index: object, size: int) -> Chosen:
    """The positions that a slice, an integer, some integers or a boolean mask names."""
    if isinstance(index, slice):
        return range(size)[index]
    positions = np.asarray(index)
    if positions.dtype == bool and positions.shape == (size,):
        return np.flatnonzero(positions)
    if positions.ndim > 1 or (positions.size and positions.dtype.kind not in "iu"):
        raise IndexError(f"an index must be a slice, integers in one dimension, or {size:,} booleans")
    if (fault := first_outside(positions := positions.ravel(), -size, size)) is not None:
        raise IndexError(f"the index {positions[fault]} is out of range for {size:,}")
    return positions.astype(np.int64) % max(size, 1)


def _rises(chosen: Chosen) -> bool:
    return chosen.step > 0 if isinstance(chosen, range) else bool((chosen[1:] >= chosen[:-1]).all())


def _as_index(chosen: Chosen) -> slice | np.ndarray:
    if isinstance(chosen, range) and chosen.step > 0:
        return slice(chosen.start, chosen.stop, chosen.step)
    return np.arange(chosen.start, chosen.stop, chosen.step) if isinstance(chosen, range) else chosen


def some_columns(matrix: RowBands, chosen: Chosen) -> RowBands:
    """matrix[:, chosen]. Collective."""
    index, rises, threads = _as_index(chosen), _rises(chosen), Workspace(matrix.group).threads

    places = None
    if not rises and isinstance(index, np.ndarray):
        (places := np.full(matrix.shape[1], -1, index_type(len(index))))[index] = np.arange(len(index))
        repeats = np.count_nonzero(is_chosen := places >= 0) != len(chosen)

    def take(_: int, rows: csr_array) -> csr_array:
        if places is None:
            return rows[:, index]
        if not repeats:  # so one pass will do
            block = keep_entries(as_block(rows, rows.shape[1]), is_chosen, by_column=True)
            block = block._replace(indices=places.take(block.indices), columns=len(chosen))
        else:
            block = as_block(rows[:, index], len(chosen))
        return as_csr_array(with_rows_sorted(block, threads) or block)

    return changed(matrix, take)


def some_rows(matrix: RowBands, chosen: Chosen) -> RowBands:
    """matrix[chosen]. Rows that keep their order stay on their ranks. Collective."""

    def take_own(first: int, rows: csr_array) -> csr_array:
        start, stop = (bisect_left(chosen, row) for row in (first, first + rows.shape[0]))
        own = chosen[start:stop]
        return rows[
            _as_index(
                range(own.start - first, own.stop - first, own.step)
                if isinstance(own, range) and own
                else np.asarray(own, int) - first
            )
        ]

    def blocks(positions: np.ndarray) -> Iterator[RowBlock]:
        for band in matrix.bands:
            places = np.flatnonzero((positions >= band.first_row) & (positions < band.first_row + band.rows))
            taken = take_rows(as_block(band.load(), matrix.shape[1]), positions[places] - band.first_row)
            yield RowBlock(0, places.astype(index_type(positions.size)), taken)

    if _rises(chosen):
        return changed(matrix, take_own)
    if matrix.group.size == len(matrix.bands) == 1:
        return changed(matrix, lambda _, rows: rows[_as_index(chosen)] if rows.shape[0] else rows)
    shape = len(chosen), matrix.shape[1]
    return brought_together(
        blocks(np.asarray(_as_index(chosen))), shape, matrix, Workspace(matrix.group), Meter()
    )
