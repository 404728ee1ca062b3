"""Finding the words of UTF-8 text. The loops have no branches, so they become vector code."""

from __future__ import annotations

import numpy as np

from mrmul_kernels.compiler.jit import inlined, kernel
from mrmul_kernels.strings.machine import U64, load_word, trailing_zeros

U8 = np.uint8
# Multiplying by this gathers the low bit of each byte of a word into its top byte.
_GATHER_BITS = U64(0x0102040810204080)


@inlined
def _within(byte: np.uint8, low: int, high: int) -> bool:
    return bool(U8(byte - U8(low)) <= U8(high - low))


@inlined
def _is_space_of_two(first: np.uint8, second: np.uint8) -> bool:
    return (first == U8(0xC2)) & ((second == U8(0x85)) | (second == U8(0xA0)))


@inlined
def _is_space_of_three(first: np.uint8, second: np.uint8, third: np.uint8) -> bool:
    """U+2000 to U+200A, U+2028, U+2029 and U+202F; and U+205F, U+1680 and U+3000."""
    punctuation = _within(third, 0x80, 0x8A) | _within(third, 0xA8, 0xA9) | (third == U8(0xAF))
    return (
        ((first == U8(0xE2)) & (second == U8(0x80)) & punctuation)
        | ((first == U8(0xE2)) & (second == U8(0x81)) & (third == U8(0x9F)))
        | ((first == U8(0xE1)) & (second == U8(0x9A)) & (third == U8(0x80)))
        | ((first == U8(0xE3)) & (second == U8(0x80)) & (third == U8(0x80)))
    )


@kernel
def mark_spaces(text: np.ndarray, widths: np.ndarray, spaces: np.ndarray) -> None:
    """Set `spaces[i]` to whether byte i is part of white space, as `str.split` has it.

    `text` has two more bytes than `spaces`. So has `widths`, a workspace that opens with two zeros.
    """
    for at in range(spaces.size):
        first, second, third = text[U64(at)], text[U64(at + 1)], text[U64(at + 2)]
        narrow = U8(_within(first, 9, 13) | _within(first, 28, 32))
        wide = U8(2) * U8(_is_space_of_two(first, second)) + U8(3) * U8(
            _is_space_of_three(first, second, third)
        )
        widths[U64(at + 2)] = narrow + wide
    for at in range(spaces.size):
        spaces[U64(at)] = (
            (widths[U64(at + 2)] > U8(0)) | (widths[U64(at + 1)] > U8(1)) | (widths[U64(at)] > U8(2))
        )


@kernel
def find_edges(spaces: np.ndarray, edges: np.ndarray) -> int:
    """List where the runs of zeros start and end among flags, a multiple of 64 that end in 1; count them."""
    count, before = 0, U64(1)
    for start in range(0, spaces.size, 64):
        flags = U64(0)
        for word in range(8):
            flags |= ((load_word(spaces, start + 8 * word) * _GATHER_BITS) >> U64(56)) << U64(8 * word)
        changes, before = flags ^ ((flags << U64(1)) | before), flags >> U64(63)
        while changes:
            edges[U64(count)] = start + trailing_zeros(changes)
            count += 1
            changes &= changes - U64(1)
    return count
