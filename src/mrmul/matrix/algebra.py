"""The algebra of matrices in row bands. SciPy and NumPy do each band's work, and no band is ever changed.

Each function is collective, and takes matrices that are stored by rows unless it says otherwise.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from mrmul.matrix.band_store import BandStore
from mrmul.matrix.coo import value_type
from mrmul.matrix.csr import keep_entries, without_zeros
from mrmul.matrix.dense_bands import DenseBands, RowFetch
from mrmul.matrix.directory import Directory
from mrmul.matrix.numbering import Numbering
from mrmul.matrix.redistribute import repartitioned
from mrmul.matrix.row_bands import RowBands, with_bands
from mrmul.matrix.scipy_csr import as_csr_array, csr_of, row_run, stacked
from mrmul.matrix.validate import as_block, promoted
from mrmul.runtime.meter import Meter
from mrmul.runtime.workspace import Workspace

type Change = Callable[[int, csr_array], Any]
"""Takes a band's first row and its rows."""


def changed(matrix: RowBands, change: Change) -> RowBands:
    """The matrix of what a change makes of each band. A band on disk gives one on disk."""

    def canonical(first: int, rows: csr_array) -> csr_array:
        rows.has_canonical_format = True  # which spares SciPy a pass
        made = change(first, rows).tocsr()
        return csr_of(
            made.data.astype(value_type("the result", made.dtype), copy=False),
            made.indices,
            made.indptr,
            made.shape,
        )

    # No rows at all show the result's type and width, on a rank that has none too.
    nothing = np.empty(0, matrix.dtype), np.empty(0, np.int32), np.zeros(1, np.int32)
    model = canonical(matrix.row_range[0], csr_of(*nothing, (0, matrix.shape[1])))
    store = None if matrix.in_memory else BandStore(Workspace(matrix.group), matrix.shape, model.dtype)
    return with_bands(matrix, canonical, model.shape[1], model.dtype, store.on_disk if store else None)


def with_values(rows: csr_array, values: np.ndarray) -> csr_array:
    """A band's pattern, which the two then share, with other values."""
    return csr_of(values, rows.indices, rows.indptr, rows.shape)


def nonzero_values(rows: csr_array, values: np.ndarray) -> csr_array:
    """Like `with_values`, without the zeros."""
    return as_csr_array(without_zeros(as_block(with_values(rows, values), rows.shape[1])))


def rows_between(matrix: RowBands, first: int, stop: int) -> csr_array:
    """Some of this rank's rows."""
    runs = [
        row_run(band.load(), max(first - band.first_row, 0), min(stop - band.first_row, band.rows))
        for band in matrix.bands
        if max(first, band.first_row) < min(stop, band.first_row + band.rows)
    ]
    if len(runs) == 1:
        return runs[0]
    return stacked(iter(runs), (stop - first, matrix.shape[1]), sum(run.nnz for run in runs), matrix.dtype)


def combined(left: RowBands, right: RowBands, operate: Callable[[csr_array, csr_array], Any]) -> RowBands:
    """`operate` on each band of one matrix and the same rows of another, which move there if they must."""
    if left.in_memory and not right.in_memory:  # the result must follow the bands on disk
        return combined(right, left, lambda rows, other: operate(other, rows))
    right = repartitioned(right, left.starts)
    return changed(left, lambda first, rows: operate(rows, rows_between(right, first, first + rows.shape[0])))


def times_dense(matrix: RowBands, factors: np.ndarray | DenseBands, divides: bool) -> RowBands:
    """Each stored value times, or over, its place in a two-dimensional array that broadcasts to the matrix.

    A `DenseBands` that is transposed has a factor for each column.
    """
    operate, offset, used = operator.truediv if divides else operator.mul, 0, None
    if isinstance(factors, DenseBands) and factors.transposed:
        used = Numbering.of(
            np.concatenate(
                [
                    np.empty(0, np.int32),
                    *(Numbering.of(band.load().indices).indices() for band in matrix.bands),
                ]
            )
        )
        fetch = RowFetch(Directory(matrix.group, factors.starts, Meter()), used)
        factors = fetch.run(np.ascontiguousarray(factors.rows), None, lambda _: None).T
    if isinstance(factors, DenseBands):
        by_row, by_column, offset = True, factors.shape[1] > 1, matrix.row_range[0]
        factors = factors.split_at(matrix.starts)
    else:
        by_row, by_column = len(factors) != 1, used is not None or factors.shape[1] != 1

    def scale(first: int, rows: csr_array) -> csr_array:
        own, lengths = factors[first - offset :][: rows.shape[0]] if by_row else factors, np.diff(rows.indptr)
        columns = rows.indices if used is None or not rows.nnz else used.local(rows.indices)
        if by_row and by_column:
            each = own[np.repeat(np.arange(len(own)), lengths), columns]
        else:
            each = own[0].take(columns) if by_column else np.repeat(own[:, 0], lengths) if by_row else own[0]
        return with_values(rows, operate(rows.data, each))

    return changed(matrix, scale)


def triangle(matrix: RowBands, k: int, is_lower: bool) -> RowBands:
    """The entries on diagonal k and below it, or on it and above."""

    def take(first: int, rows: csr_array) -> csr_array:
        # Each row's limit is clipped into the type of the columns.
        limits = (np.arange(rows.shape[0]) + min(max(first + k + is_lower, -(2**62)), 2**62)).clip(
            0, rows.shape[1]
        )
        is_left = rows.indices < np.repeat(limits.astype(rows.indices.dtype), np.diff(rows.indptr))
        return as_csr_array(keep_entries(as_block(rows, rows.shape[1]), is_left if is_lower else ~is_left))

    return changed(matrix, take)


def by_row(matrix: RowBands, reduce: Change, dtype: np.dtype) -> np.ndarray:
    """A number for each of this rank's rows. Not collective."""
    parts = [reduce(band.first_row, band.load()) for band in matrix.bands if band.rows]
    return np.concatenate([np.empty(0, dtype), *parts], dtype=dtype)


def reduced_rows(matrix: RowBands, ufunc: np.ufunc) -> np.ndarray:
    """The sum, the greatest or the least of each of this rank's rows, its zeros included. Not collective."""
    dtype = promoted(matrix.dtype, np.dtype(np.uint8)) if ufunc is np.add else matrix.dtype

    def reduce(_: int, rows: csr_array) -> np.ndarray:
        lengths, result = np.diff(rows.indptr), np.zeros(rows.shape[0], dtype)
        result[lengths > 0] = ufunc.reduceat(rows.data, rows.indptr[:-1][lengths > 0], dtype=dtype)
        return (
            result
            if ufunc is np.add
            else ufunc(result, dtype.type(0), out=result, where=lengths < rows.shape[1])
        )

    return by_row(matrix, reduce, dtype)


def extreme(matrix: RowBands, ufunc: np.ufunc) -> np.generic:
    """The greatest or the least value of a matrix, transposed or not, its zeros included."""
    own = [ufunc.reduce(band.load().data) for band in matrix.bands if band.nnz]
    zero = [matrix.dtype.type(0)] * (matrix.nnz < matrix.shape[0] * matrix.shape[1])
    return ufunc.reduce([*zero, *(value for theirs in matrix.group.allgather(own) for value in theirs)])
