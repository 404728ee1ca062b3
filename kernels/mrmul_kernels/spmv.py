"""SpMV, for a matrix and for its transpose.

A matrix that is used again and again takes short, uneven rows in order of length, four at a time. A loop's end is then
predictable, and the four sums do not wait for each other. Each keeps its order. Other rows go as they are stored, which
is up to twice as fast for a mesh.
"""

import numpy as np

from mrmul_kernels.compiler.bits import i64
from mrmul_kernels.compiler.jit import Compiled, helper, inlined, kernel
from mrmul_kernels.compiler.pointers import Pointer, keep_apart, length_of, opaque, raw
from mrmul_kernels.compiler.semiring import Scalar, TypedSemiring, add, identity, multiply
from mrmul_kernels.csr.matrix import Csr, find_column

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
def multiply_unchecked(
    semiring: TypedSemiring, matrix: Csr, vector: np.ndarray, result: np.ndarray, first: int, stop: int
) -> bool:
    """result[first:stop] = A[first:stop]·x. It checks A as it goes, and gives False at a row that is not canonical."""
    a, x, out = raw(matrix), raw(vector), raw(result)
    entry = i64(a.indptr[first])
    for row in range(first, stop if entry >= 0 else first):
        total, last, end = identity(semiring), -1, i64(a.indptr[row + 1])
        if not entry <= end <= length_of(a.indices):
            return False
        while entry < end:
            column = i64(a.indices[entry])
            if column <= last or column >= a.columns:
                return False
            total = add(semiring, total, multiply(semiring, a.values[entry], x[column]))
            entry, last = opaque(entry + 1), column
        out[row] = total
    return entry >= 0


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
    """result = A·x, for the windows that start in rows first..stop, or with no `order` for those rows."""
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


def _scatterer(is_whole: bool, is_vector: bool) -> Compiled:
    @helper
    def scatter(
        semiring: TypedSemiring, a: Csr, x: Pointer, width: int, out: Pointer, low: int, high: int
    ) -> int:
        keep_apart()
        taken, after = 0, i64(a.indptr[0])
        for row in range(length_of(a.indptr) - 1):
            entry, last = after, low - 1
            end = after = i64(a.indptr[row + 1])
            if not entry <= end <= length_of(a.indices):
                return 0
            if not is_whole:
                if entry == end or a.indices[entry] >= high or a.indices[end - 1] < low:
                    continue
                entry = entry if a.indices[entry] >= low else find_column(a.indices, entry, end, low)
                end = end if a.indices[end - 1] < high else find_column(a.indices, entry, end, high)
            taken, scale = taken + end - entry, x[row]
            while entry < end:
                to, value = i64(a.indices[entry]), a.values[entry]
                if to <= last or to >= high:
                    return 0
                if is_vector:
                    out[to] = add(semiring, out[to], multiply(semiring, value, scale))
                else:
                    for column in range(width):
                        product = multiply(semiring, value, x[row * width + column])
                        out[to * width + column] = add(semiring, out[to * width + column], product)
                entry, last = opaque(entry + 1), to
        return taken

    return scatter


_scatter_all, _scatter_some = (
    _scatterer(is_whole=True, is_vector=True),
    _scatterer(is_whole=False, is_vector=True),
)
_scatter_block = _scatterer(is_whole=False, is_vector=False)


@kernel
def add_transpose_product(
    semiring: TypedSemiring,
    matrix: Csr,
    dense: np.ndarray,
    width: int,
    result: np.ndarray,
    low: int,
    high: int,
) -> int:
    """result[low:high] += (Aᵀ·X)[low:high], in rising rows of A. X and the result are flat, with rows of `width`.

    A may be unchecked, but for its first offset. It returns the entries that it took, or 0 if a row is not canonical.
    """
    a, x, out = raw(matrix), raw(dense), raw(result)
    if width > 1:
        return _scatter_block(semiring, a, x, width, out, low, high)
    if high - low < matrix.columns:
        return _scatter_some(semiring, a, x, width, out, low, high)
    return _scatter_all(semiring, a, x, width, out, low, high)
