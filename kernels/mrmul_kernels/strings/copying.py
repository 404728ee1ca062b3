"""Reading and copying strings eight bytes at a time."""

import numpy as np

from mrmul_kernels.compiler.bits import u64
from mrmul_kernels.compiler.jit import inlined, kernel
from mrmul_kernels.compiler.pointers import load_word, prefetch, raw, store_word

LOOKAHEAD = 16
"""How many items ahead of a loop its scattered reads are requested."""


@inlined
def load_short(data: np.ndarray, at: int, length: int) -> np.uint64:
    """Up to seven bytes from `data[at]` on, padded with zeros."""
    if at + 8 <= data.size:
        return load_word(data, at) & ((u64(1) << u64(8 * length)) - u64(1))
    word = u64(0)
    for byte in range(length):
        word |= u64(data[at + byte]) << u64(8 * byte)
    return word


@inlined
def same_long(one: np.ndarray, start: int, other: np.ndarray, other_start: int, length: int) -> bool:
    """Whether two strings of one length, at least eight bytes, are equal."""
    difference = load_word(one, start + length - 8) ^ load_word(other, other_start + length - 8)
    for at in range(0, length - 8, 8):
        difference |= load_word(one, start + at) ^ load_word(other, other_start + at)
    return difference == 0


@inlined
def copy_bytes(source: np.ndarray, start: int, length: int, target: np.ndarray, at: int) -> None:
    """target[at : at + length] = source[start : start + length]. It may overwrite 16 more bytes."""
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


@kernel
def copy_slices(data: np.ndarray, starts: np.ndarray, offsets: np.ndarray, copies: np.ndarray) -> None:
    """Fill string i of (offsets, copies) from `data[starts[i]:]`. `copies` has 16 bytes to spare."""
    for item in range(starts.size):
        prefetch(data, starts[min(item + LOOKAHEAD, starts.size - 1)])
        copy_bytes(data, starts[item], offsets[item + 1] - offsets[item], copies, offsets[item])


@kernel
def copy_between(
    data: np.ndarray, edges: np.ndarray, step: int, offsets: np.ndarray, copies: np.ndarray
) -> None:
    """Make string i of (offsets, copies) `data[edges[step * i] : edges[step * i + 1]]`."""
    offsets[0] = at = 0
    for item in range(offsets.size - 1):
        start, end = raw(edges)[step * item], raw(edges)[step * item + 1]
        copy_bytes(data, start, end - start, copies, at)
        at += end - start
        raw(offsets)[item + 1] = at


@kernel
def add_lengths(offsets: np.ndarray, buckets: np.ndarray, sizes: np.ndarray) -> None:
    """sizes[buckets[i]] += the length of string i"""
    for item in range(buckets.size):
        raw(sizes)[raw(buckets)[item]] += raw(offsets)[item + 1] - raw(offsets)[item]


@kernel
def deal_strings(
    offsets: np.ndarray,
    data: np.ndarray,
    buckets: np.ndarray,
    cursors: np.ndarray,
    first_bytes: np.ndarray,
    packed: np.ndarray,
    copies: np.ndarray,
) -> None:
    """Append each string to its bucket, whose bytes start at `first_bytes`, and whose last offset is at its cursor."""
    for item in range(buckets.size):
        bucket, start = raw(buckets)[item], raw(offsets)[item]
        cursor, length = raw(cursors)[bucket], raw(offsets)[item + 1] - start
        filled = raw(packed)[cursor]
        prefetch(packed, cursor + 8)
        prefetch(copies, raw(first_bytes)[bucket] + filled + 96)
        copy_bytes(data, start, length, copies, raw(first_bytes)[bucket] + filled)
        raw(packed)[cursor + 1], raw(cursors)[bucket] = filled + length, cursor + 1


@kernel
def locate_strings(offsets: np.ndarray, chosen: np.ndarray, starts: np.ndarray, packed: np.ndarray) -> None:
    """Find where the chosen strings start, and the offsets that they have when packed together."""
    packed[0] = 0
    for item in range(chosen.size):
        prefetch(offsets, chosen[min(item + LOOKAHEAD, chosen.size - 1)])
        starts[item] = offsets[u64(chosen[item])]
        packed[item + 1] = packed[item] + offsets[u64(chosen[item] + 1)] - starts[item]


@kernel
def paste_column(
    offsets: np.ndarray, data: np.ndarray, ending: int, cursors: np.ndarray, text: np.ndarray
) -> None:
    """Write string i and the byte `ending` at `text[cursors[i]:]`, and move that cursor past them."""
    for item in range(cursors.size):
        start, at = offsets[item], cursors[item]
        length = offsets[item + 1] - start
        if length < 8:
            for byte in range(length):
                text[u64(at + byte)] = data[u64(start + byte)]
        else:
            for done in range(0, length - 8, 8):
                store_word(text, at + done, load_word(data, start + done))
            store_word(text, at + length - 8, load_word(data, start + length - 8))
        text[u64(at + length)], cursors[item] = ending, at + length + 1
