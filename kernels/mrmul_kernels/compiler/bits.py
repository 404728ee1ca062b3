"""Intrinsics on the bits of a 64-bit word."""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils

from mrmul_kernels.compiler.intrinsics import I64, INT, WORD, Builder, intrinsic

# Numba makes signed or floating results of mixed operands, so unsigned code spells its constants this way.
u8: Callable[..., Any] = np.uint8
u64: Callable[..., Any] = np.uint64
i64: Callable[..., Any] = np.int64
f32: Callable[..., Any] = np.float32
I128 = ir.IntType(128)


@intrinsic(INT, INT)
def popcount(builder: Builder, word: ir.Value) -> ir.Value:
    """How many bits are set."""
    return builder.ctpop(word)


@intrinsic(INT, INT)
def trailing_zeros(builder: Builder, word: ir.Value) -> ir.Value:
    """The position of the lowest set bit, or 64."""
    return builder.cttz(word, cgutils.false_bit)


@intrinsic(WORD, WORD)
def leading_zeros(builder: Builder, word: ir.Value) -> ir.Value:
    """How many bits lie above the highest that is set."""
    return builder.ctlz(word, cgutils.false_bit)


@intrinsic(WORD, WORD)
def reverse_bytes(builder: Builder, word: ir.Value) -> ir.Value:
    """The word with its first byte highest, so that words compare as their bytes do."""
    return builder.bswap(word)


@intrinsic(WORD, WORD, WORD)
def high_product(builder: Builder, left: ir.Value, right: ir.Value) -> ir.Value:
    """(left · right) >> 64"""
    product = builder.mul(builder.zext(left, I128), builder.zext(right, I128))
    return builder.trunc(builder.lshr(product, I128(64)), I64)
