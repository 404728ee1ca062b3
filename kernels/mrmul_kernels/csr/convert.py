"""Kernels that make CSR with sorted rows from SciPy's other forms: unsorted rows, blocks and diagonals."""

import numpy as np

from mrmul_kernels.compiler.bits import leading_zeros, u64
from mrmul_kernels.compiler.jit import kernel
from mrmul_kernels.compiler.networks import sort_8
from mrmul_kernels.compiler.pointers import copy, opaque, raw
from mrmul_kernels.csr.bitonic import sort_keys
from mrmul_kernels.csr.matrix import Csr


@kernel
def sort_rows(
    matrix: Csr, result: Csr, scratch: tuple[np.ndarray, np.ndarray], first: int, stop: int
) -> bool:
    """Sort rows first..stop into the same places of `result`. Returns whether a row repeats a column.

    A key is an entry's place, under as many bits of its column as fit. Where not all do, it sorts again by the next.
    Each scratch array holds the longest row, and a block of the networks more.
    """
    source, target, keys, order = raw(matrix), raw(result), raw(scratch[0]), raw(scratch[1])
    column_bits, repeats = 64 - leading_zeros(u64(matrix.columns)), False
    for row in range(first, stop):
        start, length = source.indptr[row], source.indptr[row + 1] - source.indptr[row]
        bits = 64 - leading_zeros(u64(length | 1))
        for shift in range(0, column_bits, 32 - bits):
            for at in range(length):
                keys[at] = source.indices[start + (order[opaque(at)] if shift else at)] >> shift << bits | at
            if length <= 8:
                sort_8(keys, 0, keys, 0, length)
            else:
                sort_keys(keys, keys, 0, length)
            if shift:
                for at in range(length):
                    keys[at] = order[keys[at] & (1 << bits) - 1]
            if shift + 32 - bits < column_bits:
                for at in range(length):
                    order[at] = keys[at] & (1 << bits) - 1
        last = -1
        for at in range(length):
            entry = opaque(start + (keys[at] & (1 << bits) - 1))
            repeats, last = repeats | (source.indices[entry] == last), source.indices[entry]
            target.indices[start + at], target.values[start + at] = last, source.values[entry]
    return repeats


@kernel
def expand_blocks(blocks: Csr, height: int, width: int, result: Csr, first: int, stop: int) -> None:
    """Write the rows of block rows first..stop of a BSR matrix, whose values are its blocks in row-major order."""
    source, target = raw(blocks), raw(result)
    for block_row in range(first, stop):
        start, end = source.indptr[block_row], source.indptr[block_row + 1]
        top, length = start * height * width, (end - start) * width
        for column in range(width):
            for block in range(start, end):
                to = opaque(top + (block - start) * width + column)
                target.indices[to] = source.indices[block] * width + column
        for row in range(height):
            if row:
                copy(target.indices, top + row * length, target.indices, top, length)
            for column in range(width):
                for block in range(start, end):
                    to = opaque(top + row * length + (block - start) * width + column)
                    target.values[to] = source.values[(block * height + row) * width + column]
            target.indptr[block_row * height + row + 1] = top + (row + 1) * length


@kernel
def list_diagonals(data: np.ndarray, offsets: np.ndarray, starts: np.ndarray, length: int, result: Csr,
                   first: int, stop: int, to: int) -> None:  # fmt: skip
    """Write the non-zeros of rows first..stop of a DIA matrix from `to` on.

    The offsets rise. Diagonal d has its value for column j < `length` at data[starts[d] + j].
    """
    values, target = raw(data), raw(result)
    for row in range(first, stop):
        for diagonal in range(offsets.size):
            column = opaque(row + raw(offsets)[diagonal])
            at = raw(starts)[diagonal] + column
            if u64(column) < u64(length) and values[at] != 0:
                target.indices[to], target.values[to] = column, values[at]
                to += 1
        target.indptr[row + 1] = to


@kernel
def find_entries(indptr: np.ndarray, indices: np.ndarray, wanted: np.ndarray, found: np.ndarray, first: int,
                 stop: int) -> int:  # fmt: skip
    """List the row and position of each entry of rows first..stop whose column is flagged, and count them.

    The indices are untrusted: those out of range take the last flag.
    """
    pointers, columns, flags, out = raw(indptr), raw(indices), raw(wanted), raw(found)
    count, row = 0, first
    for entry in range(pointers[first], pointers[stop]):
        if flags[min(u64(columns[entry]), u64(wanted.size - 1))]:
            while pointers[row + 1] <= entry:
                row += 1
            out[2 * count], out[2 * count + 1] = row, entry
            count += 1
    return count
