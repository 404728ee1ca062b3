"""Finding the words of UTF-8 text. The loops have no branches, so they become vector code.

With Arrow's `utf8_split_whitespace` instead, a whole run of wordcount takes 1.32× as long.
"""

import numpy as np

from mrmul_kernels.compiler.bits import i64, trailing_zeros, u8, u64
from mrmul_kernels.compiler.jit import inlined, kernel
from mrmul_kernels.compiler.pointers import load_word

# Multiplying by this gathers the low bit of each byte of a word into its top byte.
_GATHER_BITS = u64(0x0102040810204080)


@inlined
def _within(byte: np.uint8, low: int, high: int) -> bool:
    return bool(u8(byte - u8(low)) <= u8(high - low))


@inlined
def _is_space_of_two(first: np.uint8, second: np.uint8) -> bool:
    return (first == u8(0xC2)) & ((second == u8(0x85)) | (second == u8(0xA0)))


@inlined
def _is_space_of_three(first: np.uint8, second: np.uint8, third: np.uint8) -> bool:
    """Whether three bytes are U+2000 to U+200A, U+2028, U+2029, U+202F, U+205F, U+1680 or U+3000."""
    punctuation = _within(third, 0x80, 0x8A) | _within(third, 0xA8, 0xA9) | (third == u8(0xAF))
    return (
        ((first == u8(0xE2)) & (second == u8(0x80)) & punctuation)
        | ((first == u8(0xE2)) & (second == u8(0x81)) & (third == u8(0x9F)))
        | ((first == u8(0xE1)) & (second == u8(0x9A)) & (third == u8(0x80)))
        | ((first == u8(0xE3)) & (second == u8(0x80)) & (third == u8(0x80)))
    )


@kernel
def mark_spaces(text: np.ndarray, widths: np.ndarray, spaces: np.ndarray) -> None:
    """Set `spaces[i]` to whether byte i is part of white space, as `str.split` has it.

    `text` has two more bytes than `spaces`. So has `widths`, a workspace that opens with two zeros.
    """
    for at in range(spaces.size):
        first, second, third = text[u64(at)], text[u64(at + 1)], text[u64(at + 2)]
        narrow = u8(_within(first, 9, 13) | _within(first, 28, 32))
        two, three = u8(_is_space_of_two(first, second)), u8(_is_space_of_three(first, second, third))
        widths[u64(at + 2)] = narrow + (u8(2) * two + u8(3) * three)
    for at in range(spaces.size):
        spaces[u64(at)] = (
            (widths[u64(at + 2)] > u8(0)) | (widths[u64(at + 1)] > u8(1)) | (widths[u64(at)] > u8(2))
        )


@kernel
def find_edges(spaces: np.ndarray, line_starts: np.ndarray, edges: np.ndarray) -> int:
    """List where each word starts and ends, and return how many such edges there are.

    `spaces` has a multiple of 64 flags, and the last is 1. `line_starts` has a bit for each, set where a line
    starts. Lines lie end to end, so one word may end where the next starts.
    """
    count, before = 0, u64(1)
    for start in range(0, spaces.size, 64):
        flags = u64(0)
        for word in range(8):
            flags |= ((load_word(spaces, start + 8 * word) * _GATHER_BITS) >> u64(56)) << u64(8 * word)
        changes, before = flags ^ ((flags << u64(1)) | before), flags >> u64(63)
        joints = line_starts[u64(start >> 6)] & ~(flags | changes)
        changes |= joints
        while changes:
            at = trailing_zeros(changes)
            edges[u64(count)] = edges[u64(count + 1)] = start + at
            count += 1 + i64((joints >> u64(at)) & u64(1))
            changes &= changes - u64(1)
    return count


@kernel
def mark_line_starts(offsets: np.ndarray, line_starts: np.ndarray) -> None:
    """Set bit offsets[i] - offsets[0] of `line_starts`, for each i."""
    for offset in offsets:
        at = u64(offset - offsets[0])
        line_starts[at >> u64(6)] |= u64(1) << (at & u64(63))
