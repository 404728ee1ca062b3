"""The CSR form that kernels take, and the kernel that checks it."""

from typing import NamedTuple

import numpy as np

from mrmul_kernels.compiler.bits import i64, u64
from mrmul_kernels.compiler.jit import inlined, kernel
from mrmul_kernels.compiler.pointers import Pointer, raw

CANONICAL, UNSORTED, BAD_INDEX, BAD_INDPTR = range(4)


class Csr(NamedTuple):
    """Rows with sorted, distinct 32-bit columns. `indptr` need not start at 0, so a row block is a view."""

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
def inspect_rows(
    indptr: np.ndarray, indices: np.ndarray, columns: int, scratch: np.ndarray, first: int, stop: int
) -> int:
    """Whether rows first..stop of untrusted arrays are CANONICAL, or the worst that is wrong with them."""
    pointers, entries, falls = raw(indptr), raw(indices), raw(scratch)
    start, end = i64(pointers[first]), i64(pointers[stop])
    is_wrong = False
    for row in range(first, stop):
        is_wrong |= pointers[row] > pointers[row + 1]
    if is_wrong or not 0 <= start <= end <= indices.size:
        return BAD_INDPTR
    if start == end:
        return CANONICAL

    # Columns rise within every row if no fall is left once those at the starts of rows are struck out.
    kind = indices.dtype.type
    least = most = indices[start]
    while pointers[first] == start:
        first += 1
    for base in range(start + 1, end, scratch.size):
        size = min(scratch.size, end - base)
        for at in range(size):
            least, most = min(least, kind(entries[base + at])), max(most, kind(entries[base + at]))
            falls[at] = entries[base + at - 1] >= entries[base + at]
        while i64(pointers[first]) - base < size:
            falls[i64(pointers[first]) - base] = 0
            first += 1
        for at in range(size):
            is_wrong |= falls[at] != 0
    if least < 0 or most >= columns:
        return BAD_INDEX
    return UNSORTED if is_wrong else CANONICAL


@kernel
def count_nonzero(values: np.ndarray) -> int:
    """`numpy.count_nonzero`, vectorised. NumPy takes floats one at a time."""
    count = 0
    for at in range(values.size):
        count += values[u64(at)] != 0
    return count


@kernel
def same_items(left: np.ndarray, right: np.ndarray) -> bool:
    """Whether two arrays of one size are equal."""
    differ = False
    for at in range(left.size):
        differ |= raw(left)[at] != raw(right)[at]
    return not differ


@inlined
def find_column(indices: Pointer, start: int, stop: int, column: int) -> int:
    """The first position in indices[start:stop] whose column is at least `column`, by binary search."""
    length = stop - start
    while length > 1:
        half = length >> 1
        start += half * (indices[start + half - 1] < column)
        length -= half
    return start + (length > 0 and indices[start] < column)


@inlined
def spread(sample: int, count: int) -> int:
    """The index of sample number `sample` among `count` items. Golden-ratio steps avoid any period in them."""
    return int(count * (sample * 0.6180339887 % 1))
