"""The numeric phase of a prepared product: each intermediate product goes straight to its known entry."""

from typing import NamedTuple

import numpy as np

from mrmul_kernels.compiler.jit import inlined, kernel
from mrmul_kernels.compiler.pointers import Pointer, copy, raw
from mrmul_kernels.compiler.semiring import TypedSemiring, add, identity, multiply
from mrmul_kernels.csr.matrix import Csr
from mrmul_kernels.spgemm.expand import (
    MOST_EXPANDED,
    expand_values_8,
    expand_values_16,
    look_ahead,
    prefetch_row,
    suits_8,
)
from mrmul_kernels.spgemm.hybrid import ROWS

LONGEST_ROW = 2**16


class ProductMap(NamedTuple):
    """What the symbolic phase found: the pattern of A·B, and two bytes for each flop."""

    indptr: np.ndarray
    indices: np.ndarray
    flops_before: np.ndarray
    """For each row, the flops of the earlier rows."""
    entries: np.ndarray
    """For each intermediate product, the low 16 bits of its entry's position. The row tells the rest."""


class NumericPhase(NamedTuple):
    """One thread's buffer of intermediate products, and the map that all share."""

    products: np.ndarray
    symbolic: ProductMap


@kernel
def map_products(a: Csr, b: Csr, symbolic: ProductMap, by_column: np.ndarray) -> None:
    """Fill `symbolic.entries`, given the pattern of A·B."""
    left, right, pattern, position = raw(a), raw(b), raw(symbolic), raw(by_column)
    product = 0
    for row in range(a.indptr.size - 1):
        for at in range(pattern.indptr[row], pattern.indptr[row + 1]):
            position[pattern.indices[at]] = at
        for entry in range(left.indptr[row], left.indptr[row + 1]):
            for at in range(right.indptr[left.indices[entry]], right.indptr[left.indices[entry] + 1]):
                pattern.entries[product] = position[right.indices[at]]
                product += 1


@ROWS.of(NumericPhase)
def _rows(numeric: NumericPhase, semiring: TypedSemiring, a: Csr, b: Csr, row_flops: Pointer, first: int,
          stop: int, out: Csr, end: int) -> int:  # fmt: skip
    symbolic = numeric.symbolic
    start = symbolic.indptr[first]
    shift = end - start
    copy(out.indices, end, symbolic.indices, start, symbolic.indptr[stop] - start)
    for row in range(first, stop):
        out.indptr[row + 1] = symbolic.indptr[row + 1] + shift
    row = first
    while row < stop:
        after = row + 1
        while after < stop and symbolic.flops_before[after + 1] - symbolic.flops_before[row] <= MOST_EXPANDED:
            after += 1
        for at in range(symbolic.indptr[row] + shift, symbolic.indptr[after] + shift):
            out.values[at] = identity(semiring)
        _sum_rows(numeric, semiring, a, b, row, after, out.values, symbolic.indptr[row] + shift)
        row = after
    return symbolic.indptr[stop] + shift


@inlined
def _sum_rows(numeric: NumericPhase, semiring: TypedSemiring, a: Csr, b: Csr, row: int, after: int,
              values: Pointer, start: int) -> None:  # fmt: skip
    """values[start:] ⊕= the values of A[row:after]·B."""
    symbolic, products = numeric.symbolic, numeric.products
    first, stop, base = a.indptr[row], a.indptr[after], symbolic.indptr[row]
    done, count = symbolic.flops_before[row], symbolic.flops_before[after] - symbolic.flops_before[row]
    if count <= MOST_EXPANDED and count < 48 * (stop - first):
        if suits_8(count, stop - first):
            expand_values_8(semiring, a, b, first, stop, b.indices, products)
        else:
            expand_values_16(semiring, a, b, first, stop, b.indices, products)
        for product in range(count):
            to = start + np.uint16(symbolic.entries[done + product] - base)
            values[to] = add(semiring, values[to], products[product])
        return
    distance = look_ahead(a, stop, 3)
    for entry in range(first, stop):
        prefetch_row(semiring, a, b, entry, distance, 32, False)
        scale, inner = a.values[entry], a.indices[entry]
        for at in range(b.indptr[inner], b.indptr[inner + 1]):
            to = start + np.uint16(symbolic.entries[done] - base)
            values[to] = add(semiring, values[to], multiply(semiring, scale, b.values[at]))
            done += 1
