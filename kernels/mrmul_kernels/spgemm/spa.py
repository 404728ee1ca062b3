"""A dense accumulator with a sum for each column: the general case for long rows.

Its workspace is a value, a byte and an index for each column of the result. A row finds its columns again
in the cheapest of three ways: it lists them as it first meets them and sorts the list; it marks them, and
scans the marks; or, if it will be rather full, it scans the sums themselves.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from mrmul_kernels.compiler.cpu import AVX2
from mrmul_kernels.compiler.jit import Compiled, helper, inlined, kernel
from mrmul_kernels.compiler.pointers import Method, keep_apart
from mrmul_kernels.compiler.semiring import (
    add,
    has_identity,
    has_values,
    identity,
    lanes_of,
    multiply,
    nonzero,
    zero_is_absent,
)
from mrmul_kernels.compiler.simd import (
    LANES,
    append_where,
    iota,
    load,
    splat,
    store,
)
from mrmul_kernels.csr.matrix import Csr, spread
from mrmul_kernels.spgemm.expand import expand_8, expand_16, look_ahead, prefetch_row, suits_8
from mrmul_kernels.spgemm.sorting import BLOCK, sort_keys
from mrmul_kernels.spgemm.spa_flags import find_marks, range_to_scan

LONG_ROWS = Method()
"""(accumulator, semiring, a, b, row, stop, terms, expected entries, sorter, out, end): append one row of AB to
`out`, or several, and return the next row and the new end."""

_SHORT_ROWS_OF_B = 40
_COLUMNS_PER_ENTRY_OF_A_FULL_ROW = 4


class Columns(NamedTuple):
    sums: np.ndarray
    seen: np.ndarray
    listed: np.ndarray
    keeps_zeros: bool
    """Whether sums that cancel must stay in the row, because its pattern is a model for others."""
    is_regular: bool
    """Whether a row of B is mostly as long as the one met before it."""


@kernel
def sample_regular(a: Csr, b: Csr, samples: int) -> float:
    """The share of some evenly spread entries of A that meet a row of B as long as the entry before did."""
    start, count = a.indptr[0], a.indptr[-1] - a.indptr[0]
    alike = 0
    for sample in range(samples):
        entry = start + spread(sample, count)
        inner, before = a.indices[entry], a.indices[max(entry - 1, start)]
        alike += b.indptr[inner + 1] - b.indptr[inner] == b.indptr[before + 1] - b.indptr[before]
    return alike / samples


def columns_arrays(dtype: np.dtype, columns: int) -> list[tuple[int, Any]]:
    """The length and type of each array of a `Columns`."""
    return [(columns + BLOCK, kind) for kind in (dtype, np.uint8, np.int32)]


@inlined
def accumulate(semiring: Any, sums: Any, seen: Any, at: int, term: Any) -> None:
    """sums[at] ⊕= term, and mark it as seen."""
    if has_values(semiring):
        sums[at] = add(semiring, sums[at], term) if has_identity(semiring) or seen[at] else term
    seen[at] = 1


@inlined
def take_sum(semiring: Any, sums: Any, at: int) -> Any:
    """sums[at], which starts afresh."""
    total = sums[at]
    if not has_values(semiring):
        return add(semiring, total, total)
    sums[at] = identity(semiring)
    return total


def _scatterer(lists: bool, marks: bool) -> Compiled:
    @inlined
    def put(dense: Any, semiring: Any, column: int, term: Any, count: int) -> int:
        if lists:
            dense.listed[count] = column
            count += 1 - (dense.seen[column] if marks else nonzero(semiring, dense.sums[column]))
        if marks:
            accumulate(semiring, dense.sums, dense.seen, column, term)
        else:
            dense.sums[column] = add(semiring, dense.sums[column], term)
        return count

    @helper
    def scatter(
        dense: Any, semiring: Any, a: Any, b: Any, row: int, terms: int, columns: Any, products: Any
    ) -> int:
        entry, stop = a.indptr[row], a.indptr[row + 1]
        keep_apart()
        # A loop over each short row of B would mostly mispredict, unless many in turn are equally long.
        is_short = terms < _SHORT_ROWS_OF_B * (stop - entry) and not (dense.is_regular and stop - entry > 64)
        by_8 = suits_8(terms, stop - entry)
        count, distance = 0, look_ahead(a, stop, 16 if by_8 else 3)
        while entry < stop:
            if is_short:
                if by_8:
                    entry, expanded = expand_8(semiring, a, b, entry, stop, columns, products)
                else:
                    entry, expanded = expand_16(semiring, a, b, entry, stop, columns, products)
                for at in range(expanded):
                    count = put(dense, semiring, columns[at], products[at], count)
                if expanded or entry == stop:
                    continue
            prefetch_row(semiring, a, b, entry, distance, 8 if by_8 else 32, True)
            inner, scale = a.indices[entry], a.values[entry]
            for at in range(b.indptr[inner], b.indptr[inner + 1]):
                count = put(dense, semiring, b.indices[at], multiply(semiring, scale, b.values[at]), count)
            entry += 1
        return count

    return scatter


_list_marked, _mark = _scatterer(lists=True, marks=True), _scatterer(lists=False, marks=True)
_list_unmarked, _only_add = _scatterer(lists=True, marks=False), _scatterer(lists=False, marks=False)


@LONG_ROWS.of(Columns)
def _row(dense: Any, semiring: Any, a: Any, b: Any, row: int, _: int, terms: int, expected: int, sorter: Any,
         out: Any, end: int) -> Any:  # fmt: skip
    low, high = range_to_scan(a, b, row, 1, terms // 2 + 2 * expected)
    # A sum that is not zero is its own mark. One that passes through zero is listed twice, and the copy,
    # which comes out as zero, is dropped with the other zeros.
    unmarked = zero_is_absent(semiring) and not dense.keeps_zeros
    if not high:
        if unmarked and terms <= b.columns:
            count = _list_unmarked(dense, semiring, a, b, row, terms, sorter.keys, sorter.terms)
        else:
            count = _list_marked(dense, semiring, a, b, row, terms, sorter.keys, sorter.terms)
            for at in range(count):
                dense.seen[dense.listed[at]] = 0
        sort_keys(dense.listed, dense.listed, 0, count)
        for at in range(count):
            column = dense.listed[at]
            out.indices[end + at], out.values[end + at] = column, take_sum(semiring, dense.sums, column)
        stop = end + count
    elif AVX2 and unmarked and _COLUMNS_PER_ENTRY_OF_A_FULL_ROW * (expected + terms // 4) > high - low:
        _only_add(dense, semiring, a, b, row, terms, sorter.keys, sorter.terms)
        stop = _take_nonzero(semiring, dense.sums, low, high, out, end)
    else:
        _mark(dense, semiring, a, b, row, terms, sorter.keys, sorter.terms)
        stop = find_marks(dense.seen, low, high, out.indices, end, True)
        for at in range(end, stop):
            out.values[at] = take_sum(semiring, dense.sums, out.indices[at])
    out.indptr[row + 1] = stop
    return row + 1, stop


@inlined
def _take_nonzero(semiring: Any, sums: Any, low: int, high: int, out: Any, end: int) -> int:
    lanes = lanes_of(semiring, LANES)
    for base in range(low, high, lanes):
        totals = load(sums, base, lanes)
        store(sums, base, splat(identity(semiring), lanes))
        filled = nonzero(semiring, totals)
        append_where(out.indices, end, iota(lanes) + base, filled)
        end = append_where(out.values, end, totals, filled)
    return end
