"""The CSR form that kernels take, and the kernel that checks it."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from mrmul_kernels.jit import inlined, kernel
from mrmul_kernels.product.buffers import opaque, raw

CANONICAL, UNSORTED, BAD_INDEX, BAD_INDPTR = range(4)


class Csr(NamedTuple):
    """Rows with sorted, distinct 32-bit columns. `indptr` need not start at 0, so a run of rows is a view."""

    indptr: np.ndarray
    indices: np.ndarray
    values: np.ndarray
    columns: int

    @property
    def rows(self) -> int:
        return self.indptr.size - 1

    @property
    def nnz(self) -> int:
        return self.indptr.item(-1) - self.indptr.item(0)

    def view_rows(self, first: int, stop: int) -> Csr:
        """Rows first..stop, without a copy."""
        return Csr(self.indptr[first : stop + 1], self.indices, self.values, self.columns)

    def trimmed(self) -> Csr:
        """The same rows, in arrays that hold nothing else."""
        start, stop = self.indptr.item(0), self.indptr.item(-1)
        indptr = self.indptr - start if start else self.indptr
        return Csr(indptr, self.indices[start:stop], self.values[start:stop], self.columns)


@kernel
def inspect_rows(indptr: Any, indices: Any, columns: int, first: int, stop: int) -> int:
    """Whether rows first..stop of untrusted arrays are CANONICAL, or the worst that is wrong with them."""
    pointers, entries = raw(indptr), raw(indices)
    start, end = pointers[first], pointers[stop]
    falls = 0
    for row in range(first, stop):
        falls |= pointers[row] > pointers[row + 1]
    if falls or start < 0 or end > indices.size:
        return BAD_INDPTR
    if start == end:
        return CANONICAL

    # Columns rise within every row if each fall is at the start of a row. Both counts are branch-free.
    kind = indices.dtype.type
    least = most = indices[start]
    for at in range(start + 1, end):
        least, most = min(least, kind(entries[at])), max(most, kind(entries[at]))
        falls += entries[at - 1] >= entries[at]
    if least < 0 or most >= columns:
        return BAD_INDEX
    while pointers[first] == start:
        first += 1
    while pointers[stop - 1] == end:
        stop -= 1
    for row in range(first, stop):
        at = opaque(pointers[row])
        falls -= (at < pointers[row + 1]) & (entries[at - 1] >= entries[at])
    return UNSORTED if falls else CANONICAL


@kernel
def all_nonzero(values: Any) -> bool:
    """Like `values.all()`, which takes floats one at a time."""
    has_zero = False
    for at in range(values.size):
        has_zero |= values[np.uint64(at)] == 0
    return not has_zero


@kernel
def same_items(left: Any, right: Any) -> bool:
    """Whether two arrays of one size are equal."""
    differ = False
    for at in range(left.size):
        differ |= raw(left)[at] != raw(right)[at]
    return not differ


@inlined
def find_column(indices: Any, start: int, stop: int, column: int) -> int:
    """The first position in a sorted run whose column is at least `column`."""
    length = stop - start
    while length > 1:
        half = length >> 1
        start += half * (indices[start + half - 1] < column)
        length -= half
    return start + (length > 0 and indices[start] < column)


@inlined
def spread(sample: int, count: int) -> int:
    """Where a sample lies among `count` items. Steps of the golden ratio never fall in with a period."""
    return int(count * (sample * 0.6180339887 % 1))
