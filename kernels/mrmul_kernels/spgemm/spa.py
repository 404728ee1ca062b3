"""The SPA, Gustavson's dense accumulator: a sum and a flag for each column of the result. It takes long rows.

A row finds its columns again in the cheapest of three ways: it lists them as it first meets them, and sorts the
list; it scans the flags; or, if it will be rather full, it scans the sums themselves.
"""

from typing import NamedTuple

import numpy as np

from mrmul_kernels.compiler.cpu import AVX2
from mrmul_kernels.compiler.jit import Compiled, helper, inlined
from mrmul_kernels.compiler.pointers import Pointer, keep_apart
from mrmul_kernels.compiler.semiring import (
    Scalar,
    TypedSemiring,
    add,
    has_identity,
    has_values,
    identity,
    lanes_of,
    multiply,
    nonzero,
    zero_is_absent,
)
from mrmul_kernels.compiler.simd import LANES, append_where, first_lanes, iota, load, splat, store
from mrmul_kernels.csr.bitonic import BLOCK, sort_keys
from mrmul_kernels.csr.matrix import Csr, spread
from mrmul_kernels.memory import Shapes
from mrmul_kernels.spgemm.esc import Esc
from mrmul_kernels.spgemm.expand import expand_8, expand_16, look_ahead, prefetch_row, suits_8
from mrmul_kernels.spgemm.spa_flags import find_flags, range_to_scan

_SHORT_ROWS_OF_B = 40
_COLUMNS_PER_ENTRY_OF_A_FULL_ROW = 4


class Spa(NamedTuple):
    """A value, a byte and an index for each column. Each row leaves the sums and flags as it found them."""

    sums: np.ndarray
    flags: np.ndarray
    listed: np.ndarray
    keeps_zeros: bool
    """Whether sums that cancel must stay in the row, because its pattern is a model for others."""
    is_regular: bool
    """Whether a row of B is mostly as long as the one met before it."""


@inlined
def sample_regular(a: Csr, b: Csr, rows: int, samples: int) -> float:
    """The share of some evenly spread entries of A that meet a row of B as long as the entry before did."""
    start, count = a.indptr[0], a.indptr[rows] - a.indptr[0]
    alike = 0
    for sample in range(samples):
        entry = start + spread(sample, count)
        inner, before = a.indices[entry], a.indices[max(entry - 1, start)]
        alike += b.indptr[inner + 1] - b.indptr[inner] == b.indptr[before + 1] - b.indptr[before]
    return alike / samples


def spa_arrays(dtype: np.dtype, columns: int) -> Shapes:
    """The arrays of a `Spa`."""
    size = columns + BLOCK
    return {"sums": (size, dtype), "flags": (size, np.uint8), "listed": (size, np.int32)}


@inlined
def accumulate(semiring: TypedSemiring, sums: Pointer, flags: Pointer, at: int, product: Scalar) -> None:
    """sums[at] ⊕= product, and set its flag."""
    if has_values(semiring):
        sums[at] = add(semiring, sums[at], product) if has_identity(semiring) or flags[at] else product
    flags[at] = 1


@inlined
def take_sum(semiring: TypedSemiring, sums: Pointer, at: int) -> Scalar:
    """Return sums[at], and reset it to the identity."""
    total = sums[at]
    if not has_values(semiring):
        return add(semiring, total, total)
    sums[at] = identity(semiring)
    return total


@inlined
def _add_and_list(
    spa: Spa, semiring: TypedSemiring, columns: Pointer, products: Pointer, expanded: int, count: int
) -> int:
    """Add products to their sums, and then list the columns whose sum was zero, so that no address waits for a sum."""
    for at in range(expanded):
        column = columns[at]
        before = spa.sums[column]
        spa.sums[column], products[at] = add(semiring, before, products[at]), before
    lanes = lanes_of(semiring, LANES)
    for at in range(0, expanded, lanes):
        were_zero = first_lanes(expanded - at, lanes) & ~nonzero(semiring, load(products, at, lanes))
        count = append_where(spa.listed, count, load(columns, at, lanes), were_zero)
    return count


def _scatterer(lists: bool, flagged: bool) -> Compiled:
    @inlined
    def put(spa: Spa, semiring: TypedSemiring, column: int, product: Scalar, count: int) -> int:
        if lists:
            spa.listed[count] = column
            count += 1 - (spa.flags[column] if flagged else nonzero(semiring, spa.sums[column]))
        if flagged:
            accumulate(semiring, spa.sums, spa.flags, column, product)
        else:
            spa.sums[column] = add(semiring, spa.sums[column], product)
        return count

    @helper
    def scatter(spa: Spa, semiring: TypedSemiring, a: Csr, b: Csr, row: int, flops: int, columns: Pointer,
                products: Pointer) -> int:  # fmt: skip
        """spa.sums ⊕= A[row]·B. Returns how many columns it listed."""
        entry, stop = a.indptr[row], a.indptr[row + 1]
        keep_apart()
        # A loop over each short row of B would mostly mispredict, unless many in turn are equally long.
        is_short = flops < _SHORT_ROWS_OF_B * (stop - entry) and not (spa.is_regular and stop - entry > 64)
        by_8 = suits_8(flops, stop - entry)
        count, distance = 0, look_ahead(a, stop, 16 if by_8 else 3)
        while entry < stop:
            if is_short:
                if by_8:
                    entry, expanded = expand_8(semiring, a, b, entry, stop, columns, products)
                else:
                    entry, expanded = expand_16(semiring, a, b, entry, stop, columns, products)
                if lists and not flagged:
                    count = _add_and_list(spa, semiring, columns, products, expanded, count)
                else:
                    for at in range(expanded):
                        count = put(spa, semiring, columns[at], products[at], count)
                if expanded or entry == stop:
                    continue
            prefetch_row(semiring, a, b, entry, distance, 8 if by_8 else 32, True)
            inner, scale = a.indices[entry], a.values[entry]
            for at in range(b.indptr[inner], b.indptr[inner + 1]):
                count = put(spa, semiring, b.indices[at], multiply(semiring, scale, b.values[at]), count)
            entry += 1
        return count

    return scatter


_list_flagged, _flag = _scatterer(lists=True, flagged=True), _scatterer(lists=False, flagged=True)
_list_unflagged, _only_add = _scatterer(lists=True, flagged=False), _scatterer(lists=False, flagged=False)


@inlined
def spa_row(spa: Spa, semiring: TypedSemiring, a: Csr, b: Csr, row: int, flops: int, expected: int, esc: Esc,
            out: Csr, end: int) -> int:  # fmt: skip
    """Append A[row]·B, which has about `expected` entries, to `out` at `end`, and return the new end."""
    low, high = range_to_scan(a, b, row, flops // 2 + 2 * expected)
    # A sum that is not zero is its own flag. One that passes through zero is listed twice, and the copy,
    # which comes out as zero, is dropped with the other zeros.
    unflagged = zero_is_absent(semiring) and not spa.keeps_zeros
    if not high:
        if unflagged and flops <= b.columns:
            count = _list_unflagged(spa, semiring, a, b, row, flops, esc.keys, esc.products)
        else:
            count = _list_flagged(spa, semiring, a, b, row, flops, esc.keys, esc.products)
            for at in range(count):
                spa.flags[spa.listed[at]] = 0
        sort_keys(spa.listed, spa.listed, 0, count)
        for at in range(count):
            column = spa.listed[at]
            out.indices[end + at], out.values[end + at] = column, take_sum(semiring, spa.sums, column)
        stop = end + count
    elif AVX2 and unflagged and _COLUMNS_PER_ENTRY_OF_A_FULL_ROW * (expected + flops // 4) > high - low:
        _only_add(spa, semiring, a, b, row, flops, esc.keys, esc.products)
        stop = _take_nonzero(semiring, spa.sums, low, high, out, end)
    else:
        _flag(spa, semiring, a, b, row, flops, esc.keys, esc.products)
        stop = find_flags(spa.flags, low, high, out.indices, end, True)
        for at in range(end, stop):
            out.values[at] = take_sum(semiring, spa.sums, out.indices[at])
    out.indptr[row + 1] = stop
    return stop


@inlined
def _take_nonzero(semiring: TypedSemiring, sums: Pointer, low: int, high: int, out: Csr, end: int) -> int:
    """Move the sums in low..high that are not zero to `out` at `end`, and return the new end."""
    lanes = lanes_of(semiring, LANES)
    for base in range(low, high, lanes):
        totals = load(sums, base, lanes)
        store(sums, base, splat(identity(semiring), lanes))
        filled = nonzero(semiring, totals)
        append_where(out.indices, end, iota(lanes) + base, filled)
        end = append_where(out.values, end, totals, filled)
    return end
