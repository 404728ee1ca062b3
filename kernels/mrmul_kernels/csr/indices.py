"""Kernels on arrays of indices: their range, which of them occur, and their places in a sorted list."""

import numpy as np

from mrmul_kernels.compiler.bits import i64, popcount, trailing_zeros, u64
from mrmul_kernels.compiler.jit import kernel
from mrmul_kernels.compiler.pointers import opaque, raw

_BLOCK = 512


@kernel
def scan_indices(indices: np.ndarray, first: int, stop: int) -> tuple[int, int, int, int]:
    """The least and greatest index, and the start and end of a long run of indices that lie in first..stop.

    It is the longest such run of whole blocks. There must be an index.
    """
    least = most = indices[0]
    start = best_start = best_end = 0
    for block in range(0, indices.size, _BLOCK):
        end = min(block + _BLOCK, indices.size)
        low = high = indices[block]
        for at in range(block, end):
            low, high = min(low, indices[u64(at)]), max(high, indices[u64(at)])
        least, most = min(least, low), max(most, high)
        if low < first or high >= stop:
            start = end
        elif end - start > best_end - best_start:
            best_start, best_end = start, end
    return i64(least), i64(most), best_start, best_end


@kernel
def mark_values(indices: np.ndarray, first: int, marks: np.ndarray) -> None:
    """marks[j - first] = 1 for each j that occurs."""
    for at in range(indices.size):
        raw(marks)[opaque(raw(indices)[at] - first)] = 1


@kernel
def set_bits(indices: np.ndarray, first: int, words: np.ndarray) -> None:
    """Like `mark_values`, with a bit for each index."""
    for at in range(indices.size):
        place = raw(indices)[at] - first
        raw(words)[place >> 6] |= 1 << (place & 63)


@kernel
def list_bits(words: np.ndarray, first: int, indices: np.ndarray) -> None:
    """The inverse of `set_bits`, in rising order. It may write up to four items past the last."""
    end = 0
    for place in range(words.size):
        word = raw(words)[place]
        at, end = end, end + popcount(word)
        while True:
            for _ in range(4):  # needed or not, so that most words take one round and no misprediction
                raw(indices)[at] = first + 64 * place + trailing_zeros(word)
                word, at = word & (word - 1), at + 1
            if not word:
                break


@kernel
def find_places(numbers: np.ndarray, kept: np.ndarray, table: np.ndarray, places: np.ndarray) -> None:
    """places[i] = where numbers[i] is in the sorted array `kept`, or -1.

    `table` is zeros: one for each 32 numbers from the first kept to the last, and one more for all others. Each
    gets the count of those kept before · 2³² + their mask.
    """
    words, first, last = raw(table), i64(kept[0]), u64(table.size - 1)
    for at in range(kept.size - 1, -1, -1):
        number = raw(kept)[at] - first
        words[number >> 5] = at << 32 | words[number >> 5] & 0xFFFFFFFF | 1 << (number & 31)
    for at in range(numbers.size):
        number = raw(numbers)[at] - first
        word, bit = words[i64(min(u64(number >> 5), last))], 1 << (number & 31)
        raw(places)[at] = (word >> 32) + popcount(word & (bit - 1)) if word & bit else -1


@kernel
def look_up(table: np.ndarray, places: np.ndarray, items: np.ndarray) -> None:
    """items = table[places], which may be the same array. NumPy would first widen the places."""
    for at in range(places.size):
        raw(items)[at] = raw(table)[opaque(raw(places)[at])]
