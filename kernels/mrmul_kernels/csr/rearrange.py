"""Kernels that move a CSR matrix's entries: transposing, selecting and joining rows."""

import numpy as np

from mrmul_kernels.compiler.jit import inlined, kernel
from mrmul_kernels.compiler.pointers import copy, raw
from mrmul_kernels.csr.counting_sort import next_slot
from mrmul_kernels.csr.matrix import Csr, find_column


@kernel
def transpose_into(matrix: Csr, first_row: int, result: Csr) -> None:
    """result = matrixᵀ, with its columns numbered from `first_row`. result.indptr starts as `bucket_cursors`."""
    source, target = raw(matrix), raw(result)
    for row in range(matrix.indptr.size - 1):
        for at in range(source.indptr[row], source.indptr[row + 1]):
            to = next_slot(target.indptr, source.indices[at])
            target.indices[to], target.values[to] = first_row + row, source.values[at]


@kernel
def find_columns(matrix: Csr, column: int, positions: np.ndarray) -> None:
    """positions[i] = the position of the first entry of row i whose column is at least `column`."""
    rows = raw(matrix)
    for row in range(positions.size):
        raw(positions)[row] = find_column(rows.indices, rows.indptr[row], rows.indptr[row + 1], column)


@inlined
def _copy_entries(target: Csr, to: int, source: Csr, start: int, count: int) -> None:
    if count == 1:
        target.indices[to], target.values[to] = source.indices[start], source.values[start]
    else:
        copy(target.indices, to, source.indices, start, count)
        copy(target.values, to, source.values, start, count)


@kernel
def copy_runs(matrix: Csr, starts: np.ndarray, stops: np.ndarray, places: np.ndarray, result: Csr) -> None:
    """Copy each run of entries starts[i]..stops[i] to places[i] of the result. Runs that meet move as one."""
    source, target = raw(matrix), raw(result)
    start = to = count = 0
    for run in range(starts.size):
        length = raw(stops)[run] - raw(starts)[run]
        if length and (raw(starts)[run] != start + count or raw(places)[run] != to + count):
            _copy_entries(target, to, source, start, count)
            start, to, count = raw(starts)[run], raw(places)[run], 0
        count += length
    _copy_entries(target, to, source, start, count)


@kernel
def keep_entries(matrix: Csr, wanted: np.ndarray, by_column: bool, result: Csr) -> None:
    """result = the entries flagged in `wanted`, by column or by position. Its arrays must hold nnz + 1."""
    source, target, flags = raw(matrix), raw(result), raw(wanted)
    to = target.indptr[0] = 0
    for row in range(matrix.indptr.size - 1):
        for at in range(source.indptr[row], source.indptr[row + 1]):
            target.indices[to], target.values[to] = source.indices[at], source.values[at]
            to += flags[source.indices[at] if by_column else at]
        target.indptr[row + 1] = to


@kernel
def mirror_into(upper: Csr, band_ends: np.ndarray, result: Csr) -> None:
    """result = the symmetric matrix whose blocks on and above the diagonal are `upper`.

    band_ends[i] is the column at which row i's diagonal block ends. result.indptr starts as `bucket_cursors`.
    """
    source, target = raw(upper), raw(result)
    for row in range(band_ends.size):
        start, stop = source.indptr[row], source.indptr[row + 1]
        _copy_entries(target, target.indptr[row + 1], source, start, stop - start)
        target.indptr[row + 1] += stop - start
        for at in range(find_column(source.indices, start, stop, raw(band_ends)[row]), stop):
            to = next_slot(target.indptr, source.indices[at])
            target.indices[to], target.values[to] = row, source.values[at]
