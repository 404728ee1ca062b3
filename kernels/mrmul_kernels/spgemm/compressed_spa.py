"""The SPA on compressed columns: one masked vector operation updates a cell of up to 8 neighbouring columns.

It suits a B whose columns come in clusters: finite elements, blocks, and rows that are nearly full. A group of
rows of A with one pattern, as the unknowns of a node have, goes through B together.
"""

from typing import NamedTuple

import numpy as np

from mrmul_kernels.compiler.bits import popcount
from mrmul_kernels.compiler.jit import Compiled, helper, inlined, kernel
from mrmul_kernels.compiler.pointers import Pointer, keep_apart, prefetch, raw
from mrmul_kernels.compiler.semiring import TypedSemiring, add, cell_width, has_values, identity, multiply
from mrmul_kernels.compiler.simd import (
    LANES,
    Vector,
    append_where,
    first_lanes,
    iota,
    load,
    load_first,
    load_spread,
    select,
    splat,
    store,
)
from mrmul_kernels.csr.matrix import Csr, spread
from mrmul_kernels.memory import Shapes
from mrmul_kernels.spgemm.bitonic import sort_keys
from mrmul_kernels.spgemm.esc import Esc
from mrmul_kernels.spgemm.expand import look_ahead, prefetch_row
from mrmul_kernels.spgemm.spa import LONG_ROWS
from mrmul_kernels.spgemm.spa_flags import FLAGS, find_flags, range_to_scan

MOST_CELLS = 2**22
_GROUP = 8


class CompressedSpa(NamedTuple):
    """One thread's sums for a group of rows, and B's compressed pattern, which all threads share."""

    sums: np.ndarray
    """For each cell, the sums of each row of the group."""
    flags: np.ndarray
    """For each cell, the mask of its columns that the group has met."""
    listed: np.ndarray
    most_rows: int
    pattern: np.ndarray
    """Cell number · 256 + mask, for each cell of each row of B."""
    extents: np.ndarray
    """Row k of B is pattern[extents[2k] : extents[2k + 1]]."""


def most_rows(columns: int, nnz: int) -> int:
    """The largest group, such that its sums stay small beside a B of this size."""
    return max(1, min(_GROUP, max(nnz // 4, 2**18) // (columns + 1)))


def compressed_spa_arrays(dtype: np.dtype, columns: int, width: int, rows: int) -> Shapes:
    """The arrays of a `CompressedSpa` that a thread has to itself."""
    cells = columns // width + 2 * FLAGS
    return {"sums": (cells * width * rows, dtype), "flags": (cells, np.uint8), "listed": (cells, np.int32)}


@inlined
def same_columns(indptr: Pointer, indices: Pointer, row: int, other: int) -> bool:
    """Whether two rows have one pattern."""
    start, length, distance = indptr[row], indptr[row + 1] - indptr[row], indptr[other] - indptr[row]
    if indptr[other + 1] - indptr[other] != length:
        return False
    for at in range(start, start + length, LANES):
        left = start + length - at
        differ = load_first(indices, at, left, LANES) != load_first(indices, at + distance, left, LANES)
        if differ & first_lanes(left, LANES):
            return False
    return True


@kernel
def pack_cells(indptr: np.ndarray, indices: np.ndarray, width: int, pattern: np.ndarray, extents: np.ndarray,
               first: int, stop: int) -> None:  # fmt: skip
    """Compress rows first..stop of B into cells. They go where the rows' entries start, so threads never meet."""
    pointers, columns, packed = raw(indptr), raw(indices), raw(pattern)
    shift = popcount(width - 1)
    last = pointers[first] - pointers[0] - 1
    for row in range(first, stop):
        if row > first and same_columns(pointers, columns, row - 1, row):
            raw(extents)[2 * row], raw(extents)[2 * row + 1] = raw(extents)[2 * row - 2], last + 1
            continue
        raw(extents)[2 * row] = last + 1
        previous, mask = -1, 0
        for at in range(pointers[row], pointers[row + 1]):
            cell = columns[at] >> shift
            same = cell == previous
            last += 1 - same
            mask = mask & -np.int64(same) | 1 << (columns[at] & (width - 1))
            packed[last] = cell << 8 | mask
            previous = cell
        raw(extents)[2 * row + 1] = last + 1


@kernel
def sample_fill(a: Csr, b: Csr, width: int, samples: int) -> float:
    """The mean number of columns in a cell, over the rows of B that some evenly spread entries of A meet."""
    start, count = a.indptr[0], a.indptr[-1] - a.indptr[0]
    flops = updates = 0.0
    for sample in range(samples):
        inner = a.indices[start + spread(sample, count)]
        length = b.indptr[inner + 1] - b.indptr[inner]
        looked = min(length, 256)
        first = b.indptr[inner] + (length - looked) * sample // samples
        cells = 1
        for at in range(first + 1, first + looked):
            cells += (b.indices[at] ^ b.indices[at - 1]) >= width
        flops += length
        updates += length * cells / max(looked, 1)
    return max(flops, 1.0) / max(updates, 1.0)


@inlined
def add_to_cell(semiring: TypedSemiring, sums: Pointer, at: int, mask: int, products: Vector) -> None:
    """Add the lanes in `mask` to the cell at sums[at]."""
    if has_values(semiring):
        # Masking the products, and not the store, lets the next load take its value from this store.
        width = cell_width(semiring)
        masked = select(mask, products, splat(identity(semiring), width))
        store(sums, at, add(semiring, load(sums, at, width), masked))


@inlined
def take_cell(semiring: TypedSemiring, sums: Pointer, at: int) -> Vector:
    """Return the cell at sums[at], and reset it to the identity."""
    width = cell_width(semiring)
    totals = load(sums, at, width)
    if not has_values(semiring):
        return add(semiring, totals, totals)
    store(sums, at, splat(identity(semiring), width))
    return totals


def _scatterer(lists: bool, grouped: bool) -> Compiled:
    @helper
    def scatter(spa: CompressedSpa, semiring: TypedSemiring, a: Csr, b: Csr, row: int, rows: int) -> int:
        """spa.sums ⊕= A[row : row + rows]·B, for rows with one pattern. Returns how many cells it listed."""
        keep_apart()
        first, stop, width = a.indptr[row], a.indptr[row + 1], cell_width(semiring)
        count, distance, rows = 0, look_ahead(a, stop, 3), rows if grouped else 1
        for entry in range(first, stop):
            prefetch(spa.pattern, spa.extents[2 * a.indices[entry + distance]])
            prefetch_row(semiring, a, b, entry, distance, 32, False)
            inner, scale = a.indices[entry], a.values[entry]
            start = b.indptr[inner]
            for at in range(spa.extents[2 * inner], spa.extents[2 * inner + 1]):
                cell, mask = spa.pattern[at] >> 8, spa.pattern[at] & 255
                met = spa.flags[cell]
                if lists:
                    spa.listed[count] = cell
                    count += met == 0
                spa.flags[cell] = met | mask
                values = load_spread(b.values, start, mask, splat(scale, width))
                add_to_cell(semiring, spa.sums, cell * rows * width, mask, multiply(semiring, scale, values))
                for member in range(1, _GROUP):
                    if member == rows:
                        break
                    products = multiply(semiring, a.values[entry + member * (stop - first)], values)
                    add_to_cell(semiring, spa.sums, (cell * rows + member) * width, mask, products)
                start += popcount(mask)
        return count

    return scatter


_list_group, _flag_group = _scatterer(lists=True, grouped=True), _scatterer(lists=False, grouped=True)
_flag_row = _scatterer(lists=False, grouped=False)


@LONG_ROWS.of(CompressedSpa)
def _rows(spa: CompressedSpa, semiring: TypedSemiring, a: Csr, b: Csr, row: int, stop: int, flops: int,
          expected: int, esc: Esc, out: Csr, end: int) -> tuple[int, int]:  # fmt: skip
    width, rows = cell_width(semiring), 1
    while rows < min(stop - row, spa.most_rows) and same_columns(a.indptr, a.indices, row, row + rows):
        rows += 1
    low, high = range_to_scan(a, b, row, width, flops // 2 + expected // 2)
    if high:
        if rows > 1:
            _flag_group(spa, semiring, a, b, row, rows)
        else:
            _flag_row(spa, semiring, a, b, row, rows)
        count = find_flags(spa.flags, low, high, spa.listed, 0, False)
    else:
        count = _list_group(spa, semiring, a, b, row, rows)
        sort_keys(spa.listed, spa.listed, 0, count)
    for member in range(rows):
        for at in range(count):
            cell = spa.listed[at]
            mask, totals = spa.flags[cell], take_cell(semiring, spa.sums, (cell * rows + member) * width)
            if has_values(semiring):
                append_where(out.values, end, totals, mask)
            else:
                store(out.values, end, totals)
            end = append_where(out.indices, end, iota(width) + cell * width, mask)
        out.indptr[row + member + 1] = end
    for at in range(count):
        spa.flags[spa.listed[at]] = 0
    return row + rows, end
