"""128-bit integers, for products whose intermediate products or sums may not fit in 64 bits.

NumPy and Numba have no such type, so the bits travel in complex128 arrays, which nothing else computes on.
Arithmetic saturates at `LIMITS`, and a value that has got there stays there.
"""

import numpy as np
from llvmlite import ir
from numba.core import cgutils

from mrmul_kernels.compiler.bits import I128
from mrmul_kernels.compiler.intrinsics import I64, Builder

DTYPE = np.dtype(np.complex128)
LIMITS = (-(2**127) + 1, 2**127 - 1)


def widen(values: np.ndarray) -> np.ndarray:
    """Integers of any NumPy type as int128."""
    words = np.empty((values.size, 2), np.int64)
    words[:, 0] = values
    words[:, 1] = -(values < 0).astype(np.int64)
    return words.view(DTYPE).ravel()


def from_int(number: int) -> np.generic:
    """One Python integer as an int128."""
    return np.frombuffer(number.to_bytes(16, "little", signed=True), DTYPE)[0]


def narrow(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Int128 values as int64 or uint64, or an OverflowError."""
    low, high = values.view(np.int64).reshape(-1, 2).T
    if np.any(high != (low >> 63 if dtype.kind == "i" else 0)):
        raise OverflowError(
            f"an entry of the product overflows 64 bits ({dtype}): convert an operand to float64"
        )
    return low.astype(dtype)


def unpack(builder: Builder, value: ir.Value) -> ir.Value:
    """Emit the integer that a complex value carries."""
    low, high = (builder.zext(builder.bitcast(builder.extract_value(value, n), I64), I128) for n in (0, 1))
    return builder.or_(low, builder.shl(high, I128(64)))


def _pack(builder: Builder, number: ir.Value) -> ir.Value:
    halves = [builder.trunc(half, I64) for half in (number, builder.lshr(number, I128(64)))]
    return cgutils.make_anonymous_struct(builder, [builder.bitcast(half, ir.DoubleType()) for half in halves])


def constant(builder: Builder, number: int) -> ir.Value:
    """Emit an int128 constant."""
    return _pack(builder, I128(number))


def operate(builder: Builder, operation: str, left: ir.Value, right: ir.Value) -> ir.Value:
    """Emit a saturating sum or product."""
    int256 = ir.IntType(256)
    x, y = (builder.sext(unpack(builder, value), int256) for value in (left, right))
    result = builder.add(x, y) if operation == "plus" else builder.mul(x, y)
    for sign, limit in zip(("<=", ">="), LIMITS, strict=True):
        for value in (result, x, y):
            result = builder.select(builder.icmp_signed(sign, value, int256(limit)), int256(limit), result)
    return _pack(builder, builder.trunc(result, I128))
