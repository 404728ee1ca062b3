"""Reading and writing bytes eight at a time. A word holds its first byte lowest."""

from __future__ import annotations

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from mrmul_kernels.compiler.jit import inlined

U64 = np.uint64
LOOKAHEAD = 16
"""How many items ahead of a loop its scattered reads are requested."""
_WORD, _INT = ir.IntType(64), ir.IntType(32)


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    return builder.bitcast(builder.gep(array.data, [arguments[1]]), _WORD.as_pointer())


@intrinsic
def load_word(typing: Any, data: Any, at: Any) -> Any:
    """The eight bytes from `data[at]` on, which must all exist."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, signature, arguments), align=1)

    return types.uint64(data, types.int64), generate


@intrinsic
def store_word(typing: Any, data: Any, at: Any, word: Any) -> Any:
    """Set the eight bytes from `data[at]` on."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _address(context, builder, signature, arguments), align=1)

    return types.void(data, types.int64, types.uint64), generate


@intrinsic
def prefetch(typing: Any, array: Any, at: Any) -> Any:
    """Start to bring `array[at]` into the cache. It need not exist."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = _address(context, builder, signature, arguments)
        kind = ir.FunctionType(ir.VoidType(), [address.type, _INT, _INT, _INT])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, _INT(0), _INT(3), _INT(1)])

    return types.void(array, types.int64), generate


@intrinsic
def reverse_bytes(typing: Any, word: Any) -> Any:
    """The word with its first byte highest, so that words compare as their bytes do."""
    return types.uint64(types.uint64), lambda context, builder, _, arguments: builder.bswap(arguments[0])


@intrinsic
def trailing_zeros(typing: Any, word: Any) -> Any:
    """The place of the lowest bit that is set."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], cgutils.true_bit)

    return types.int64(types.uint64), generate


@inlined
def load_short(data: np.ndarray, at: int, length: int) -> np.uint64:
    """Up to seven bytes from `data[at]` on, padded with zeros."""
    if at + 8 <= data.size:
        return load_word(data, at) & ((U64(1) << U64(8 * length)) - U64(1))
    word = U64(0)
    for byte in range(length):
        word |= U64(data[at + byte]) << U64(8 * byte)
    return word


@inlined
def copy_bytes(source: np.ndarray, start: int, length: int, target: np.ndarray, at: int) -> None:
    """Copy bytes to `target[at:]`, and perhaps up to 16 more, for which it must have room."""
    if start + length + 16 <= source.size:
        done = 0
        while True:
            store_word(target, at + done, load_word(source, start + done))
            store_word(target, at + done + 8, load_word(source, start + done + 8))
            done += 16
            if done >= length:
                return
    for byte in range(length):
        target[at + byte] = source[start + byte]
