"""SpMM, sparse × dense: each row of the result is a sum of whole rows of B, kept in vector registers."""

import numpy as np

from mrmul_kernels.compiler.cpu import AVX512
from mrmul_kernels.compiler.jit import Compiled, helper, kernel
from mrmul_kernels.compiler.pointers import Pointer, keep_apart, prefetch, raw
from mrmul_kernels.compiler.semiring import TypedSemiring, add, identity, lanes_of, multiply
from mrmul_kernels.compiler.simd import first_lanes, load, load_where, splat, store, store_where
from mrmul_kernels.csr.matrix import Csr
from mrmul_kernels.spgemm.expand import look_ahead

_ROWS_AT_ONCE = 32


def _striper(width: int, masked: bool = False) -> Compiled:
    distance = 256 // max(width, 8)

    @helper
    def stripes(semiring: TypedSemiring, a: Csr, first: int, stop: int, b: Pointer, columns: int, column: int,
                out: Pointer) -> int:  # fmt: skip
        """Compute rows first..stop from `column` on, `width` columns at a time, and return the next column."""
        keep_apart()
        lanes, ahead = lanes_of(semiring, width), look_ahead(a, a.indptr[stop], distance)
        while column + (1 if masked else lanes) <= columns:
            inside = first_lanes(columns - column, lanes) if masked else -1
            for row in range(first, stop):
                totals = splat(identity(semiring), lanes)
                for entry in range(a.indptr[row], a.indptr[row + 1]):
                    soon = a.indices[entry + ahead] * columns + column
                    for line in range(0, lanes + 1, 8):
                        if lanes > 1:
                            prefetch(b, soon + min(line, lanes - 1))
                    at = a.indices[entry] * columns + column
                    some = load_where(b, at, inside, lanes) if masked else load(b, at, lanes)
                    totals = add(semiring, totals, multiply(semiring, a.values[entry], some))
                if masked:
                    store_where(out, row * columns + column, totals, inside)
                else:
                    store(out, row * columns + column, totals)
            column += lanes
        return column

    return stripes


_wide, _medium, _narrow = _striper(64 if AVX512 else 32), _striper(32), _striper(16)
_rest = _striper(8, masked=True)


@kernel
def multiply_dense(
    semiring: TypedSemiring, a: Csr, b: np.ndarray, columns: int, result: np.ndarray, first: int, stop: int
) -> None:
    """result[first:stop] = A[first:stop]·B, where B and the result are dense, flat and row-major."""
    left, right, out = raw(a), raw(b), raw(result)
    for row in range(first, stop, _ROWS_AT_ONCE):
        end = min(row + _ROWS_AT_ONCE, stop)
        column = _wide(semiring, left, row, end, right, columns, 0, out)
        column = _medium(semiring, left, row, end, right, columns, column, out)
        column = _narrow(semiring, left, row, end, right, columns, column, out)
        _rest(semiring, left, row, end, right, columns, column, out)
