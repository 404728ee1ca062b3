"""The combiner's hash table, which numbers distinct keys. The hash has no seed: checkpoints depend on it.

With Arrow's `group_by` instead, a whole run of wordcount takes 2.3× as long.
"""

import numpy as np

from mrmul_kernels.compiler.bits import u64
from mrmul_kernels.compiler.jit import inlined, kernel
from mrmul_kernels.compiler.pointers import load_word, prefetch
from mrmul_kernels.strings.copying import LOOKAHEAD, copy_bytes, load_short, same_long

_ODD = u64(0x9E3779B97F4A7C15)


@inlined
def _mix(word: np.uint64) -> np.uint64:
    """Scramble a word, one to one."""
    word = (word ^ (word >> u64(32))) * _ODD
    word = (word ^ (word >> u64(29))) * _ODD
    return word ^ (word >> u64(32))


@kernel
def hash_keys(offsets: np.ndarray, data: np.ndarray, hashes: np.ndarray) -> None:
    """Hash each key. A key of under eight bytes shares its hash with no other such key, nor a longer one."""
    for key in range(hashes.size):
        start, end = offsets[key], offsets[key + 1]
        if end - start < 8:
            word = load_short(data, start, end - start) | (u64(end - start) << u64(56))
        else:
            word = u64(end - start) * _ODD
            for at in range(start, end - 8, 8):
                word = _mix(word ^ load_word(data, at))
            word = _mix(word ^ load_word(data, end - 8)) | (u64(1) << u64(63))
        hashes[key] = _mix(word)


@kernel
def number_keys(
    offsets: np.ndarray,
    data: np.ndarray,
    hashes: np.ndarray,
    slots: np.ndarray,
    known_offsets: np.ndarray,
    known_data: np.ndarray,
    known: int,
    numbers: np.ndarray,
) -> int:
    """Give each key its number among the known keys, which new ones join. Return how many are known.

    `slots` is an open-addressed table of (hash, number + 1), with a power of two of them and some free.
    """
    mask, last = u64(slots.size - 2), hashes.size - 1
    for key in range(hashes.size):
        prefetch(slots, hashes[u64(min(key + LOOKAHEAD, last))] & mask)
        # A long key is compared with a known one, which two more dependent reads find.
        prefetch(
            known_offsets, slots[(hashes[u64(min(key + LOOKAHEAD // 2, last))] & mask) + u64(1)] - u64(1)
        )
        soon = slots[(hashes[u64(min(key + LOOKAHEAD // 4, last))] & mask) + u64(1)]
        prefetch(known_data, known_offsets[soon - u64(soon > 0)])
        start, length = offsets[key], offsets[key + 1] - offsets[key]
        slot = hashes[key] & mask
        while True:
            number = int(np.int64(slots[slot + u64(1)])) - 1
            if number < 0:
                number, known = known, known + 1
                slots[slot], slots[slot + u64(1)] = hashes[key], known
                copy_bytes(data, start, length, known_data, known_offsets[number])
                known_offsets[known] = known_offsets[number] + length
                break
            if slots[slot] == hashes[key]:
                if length < 8:
                    break
                at = known_offsets[number]
                if known_offsets[number + 1] - at == length and same_long(
                    data, start, known_data, at, length
                ):
                    break
            slot = (slot + u64(2)) & mask
        numbers[key] = number
    return known


@kernel
def move_slots(old: np.ndarray, new: np.ndarray) -> None:
    """Enter the slots of a table of `number_keys` into a larger, empty one."""
    mask = u64(new.size - 2)
    for at in range(0, old.size, 2):
        if old[at + 1]:
            slot = old[at] & mask
            while new[slot + u64(1)]:
                slot = (slot + u64(2)) & mask
            new[slot], new[slot + u64(1)] = old[at], old[at + 1]


@kernel
def add_by_number(numbers: np.ndarray, values: np.ndarray, totals: np.ndarray) -> None:
    """totals[numbers[i]] += values[i]. The caller rules out overflow."""
    for item in range(numbers.size):
        totals[u64(numbers[item])] += values[item]
