"""SpMV for a matrix that is used again and again. It takes short, uneven rows in order of length, four at a time.

A loop's end is then predictable, and the four sums do not wait for each other. Each keeps its order.
Other rows go as they are stored, which is up to twice as fast for a mesh.
"""

import numpy as np

from mrmul_kernels.compiler.jit import inlined, kernel
from mrmul_kernels.compiler.pointers import Pointer, opaque, raw
from mrmul_kernels.compiler.semiring import Scalar, TypedSemiring, add, identity, multiply
from mrmul_kernels.csr.matrix import Csr

WINDOW = 1024
"""Rows are reordered only within windows of this many, whose entries stay in the cache."""
_LONGEST_SHORT_ROW = 7


def order_by_length(indptr: np.ndarray) -> np.ndarray:
    """For each window, the places in it of its rows, from the shortest to the longest. Empty if that would not pay."""
    rows, given = indptr.size - 1, np.diff(indptr)
    is_short, is_uneven = given <= _LONGEST_SHORT_ROW, given[1:] != given[:-1]
    if np.count_nonzero(is_short[1:] & is_uneven) <= rows // 4:
        return np.empty(0, np.uint16)
    lengths = np.full(-(-rows // WINDOW) * WINDOW, 2**16 - 1, np.uint16)
    np.minimum(given, 2**16 - 2, out=lengths[:rows], casting="unsafe")
    return lengths.reshape(-1, WINDOW).argsort(kind="stable").astype(np.uint16).ravel()


@inlined
def _step(semiring: TypedSemiring, a: Csr, x: Pointer, total: Scalar, entry: int) -> Scalar:
    return add(semiring, total, multiply(semiring, a.values[entry], x[opaque(a.indices[entry])]))


@inlined
def _finish(semiring: TypedSemiring, a: Csr, x: Pointer, total: Scalar, entry: int, row: int) -> Scalar:
    while entry < a.indptr[row + 1]:
        total, entry = _step(semiring, a, x, total, entry), opaque(entry + 1)
    return total


@kernel
def multiply_vector(
    semiring: TypedSemiring,
    matrix: Csr,
    order: np.ndarray,
    vector: np.ndarray,
    result: np.ndarray,
    first: int,
    stop: int,
) -> None:
    """result = A·x, for rows first..stop, or for the windows that start in them."""
    a, places, x, out = raw(matrix), raw(order), raw(vector), raw(result)
    if not order.size:
        for row in range(first, stop):
            total = identity(semiring)
            for entry in range(a.indptr[row], a.indptr[row + 1]):
                total = add(semiring, total, multiply(semiring, a.values[entry], x[a.indices[entry]]))
            out[row] = total
        return
    for base in range(-(-first // WINDOW) * WINDOW, stop, WINDOW):
        at, end = base, min(base + WINDOW, result.size)
        while at + 4 <= end:
            i, j, k, m = (
                base + places[at],
                base + places[at + 1],
                base + places[at + 2],
                base + places[at + 3],
            )
            of_i, of_j, of_k, of_m = a.indptr[i], a.indptr[j], a.indptr[k], a.indptr[m]
            one = two = three = four = identity(semiring)
            shortest, step = min(a.indptr[i + 1] - of_i, 2**16 - 2), 0
            while step < shortest:
                one, two = _step(semiring, a, x, one, of_i + step), _step(semiring, a, x, two, of_j + step)
                three, four = (
                    _step(semiring, a, x, three, of_k + step),
                    _step(semiring, a, x, four, of_m + step),
                )
                step = opaque(step + 1)
            out[i], out[j] = (
                _finish(semiring, a, x, one, of_i + step, i),
                _finish(semiring, a, x, two, of_j + step, j),
            )
            out[k], out[m] = (
                _finish(semiring, a, x, three, of_k + step, k),
                _finish(semiring, a, x, four, of_m + step, m),
            )
            at += 4
        for rest in range(at, end):
            row = base + places[rest]
            out[row] = _finish(semiring, a, x, identity(semiring), a.indptr[row], row)
