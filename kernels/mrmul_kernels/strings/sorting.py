"""A stable radix sort of strings, which gives their order and moves none.

With Arrow's `sort_indices` instead, whole runs of wordcount and join take 1.4× as long, and of ngrams 2.35×.
"""

import numpy as np

from mrmul_kernels.compiler.bits import i64, leading_zeros, reverse_bytes, u64
from mrmul_kernels.compiler.jit import helper, inlined, kernel
from mrmul_kernels.compiler.pointers import prefetch, raw
from mrmul_kernels.strings.copying import LOOKAHEAD, load_short, same_long

_FEW = 32
# A word holds seven bytes of a key, and then how many it had left, which is this if there are more.
_MORE = 8


@helper
def _load_words(
    offsets: np.ndarray, data: np.ndarray, depth: int, order: np.ndarray, words: np.ndarray
) -> None:
    """words[i] = seven bytes of key order[i] from `depth` on, packed so that words compare as keys do."""
    last = order.size - 1
    for item in range(order.size):
        prefetch(offsets, order[u64(min(item + 2 * LOOKAHEAD, last))])
        prefetch(data, offsets[order[u64(min(item + LOOKAHEAD, last))]] + depth)
        start = offsets[order[item]] + depth
        left = offsets[order[item] + u64(1)] - start
        words[item] = reverse_bytes(load_short(data, start, min(left, 7))) | u64(min(left, _MORE))


@inlined
def _insertion_sort(words: np.ndarray, order: np.ndarray) -> None:
    for item in range(1, words.size):
        word, index, place = words[item], order[item], u64(item)
        while place and words[place - u64(1)] > word:
            words[place], order[place] = words[place - u64(1)], order[place - u64(1)]
            place -= u64(1)
        words[place], order[place] = word, index


@inlined
def _differing_bits(words: np.ndarray) -> np.uint64:
    differing = u64(0)
    for item in range(words.size):
        differing |= words[item] ^ words[0]
    return differing


@helper
def _distribute(
    words: np.ndarray, order: np.ndarray, differing: int, spare: np.ndarray, ends: np.ndarray
) -> None:
    """Sort by the first byte in which the words differ, and leave each bucket's end in `ends`."""
    shift = u64(56)
    while not differing >> shift:
        shift -= u64(8)
    for bucket in range(256):
        ends[bucket] = 0
    for item in range(words.size):
        ends[(words[item] >> shift) & u64(255)] += 1
    total = 0
    for bucket in range(256):
        total, ends[bucket] = total + ends[bucket], total
    for item in range(words.size):
        byte = (words[item] >> shift) & u64(255)
        place = u64(2 * ends[byte])
        spare[place], spare[place + u64(1)] = words[item], order[item]
        ends[byte] += 1
    for item in range(words.size):
        words[item], order[item] = spare[u64(2 * item)], spare[u64(2 * item + 1)]


@inlined
def _push(stack: np.ndarray, top: int, low: int, high: int, depth: int) -> int:
    """Put the range low..high on the stack of those still to sort, and return the new top."""
    if high - low < 2:
        return top
    stack[top], stack[top + 1], stack[top + 2] = low, high, depth
    return top + 3


@kernel
def pack_prefixes(
    offsets: np.ndarray, data: np.ndarray, index_bits: int, order: np.ndarray, spare: np.ndarray
) -> int:
    """Put the first bits in which the keys differ above their indices in `order`, and their words in `spare`.

    Return the depth of those words, which is past bytes that all the keys share.
    """
    words, depth, shortest, longest = spare[: order.size], i64(0), data.size, 0
    for item in range(order.size):
        length = raw(offsets)[item + 1] - raw(offsets)[item]
        shortest, longest = min(shortest, length), max(longest, length)
    while True:
        _load_words(offsets, data, depth, order, words)
        shared = leading_zeros(_differing_bits(words) | u64(1))
        if shared < 8 or depth == shortest or longest - depth < _MORE:
            break
        depth = min(depth + i64(shared) // 8, shortest)
    for item in range(order.size):
        order[item] |= words[item] << shared >> u64(index_bits) << u64(index_bits)
    return depth


@kernel
def finish_order(
    offsets: np.ndarray,
    data: np.ndarray,
    index_bits: int,
    depth: int,
    order: np.ndarray,
    words: np.ndarray,
    spare: np.ndarray,
    stack: np.ndarray,
) -> None:
    """Turn the sorted result of `pack_prefixes` into the order of the n keys, by a radix sort of those that tie.

    The workspace is n `words`, 2n `spare` and 256 + 2n of `stack`.
    """
    ends, ranges = stack[:256], stack[256:]
    top, low, prefix = i64(0), i64(0), u64(0)
    for item in range(order.size):
        if order[item] >> u64(index_bits) != prefix:
            top, low, prefix = (
                _push(ranges, top, low, item, depth),
                item,
                order[item] >> u64(index_bits),
            )
        order[item] &= (u64(1) << u64(index_bits)) - u64(1)
    top = _push(ranges, top, low, order.size, depth)
    for item in range(order.size):
        words[item] = spare[order[item]]
    while top:
        top -= 3
        low, high, depth = ranges[top], ranges[top + 1], ranges[top + 2]
        differing = _differing_bits(words[low:high])
        if high - low <= _FEW:
            _insertion_sort(words[low:high], order[low:high])
        elif differing:
            _distribute(words[low:high], order[low:high], differing, spare, ends)
            start = low
            for bucket in range(256):
                top = _push(ranges, top, start, low + ends[bucket], depth)
                start = low + ends[bucket]
            continue
        while low < high:  # the words are in order, and each run of equal ones goes seven bytes deeper
            end = low + 1
            while end < high and words[u64(end)] == words[u64(low)]:
                end += 1
            if end - low > 1 and words[u64(low)] & u64(255) == _MORE:
                _load_words(offsets, data, depth + 7, order[low:end], words[low:end])
                top = _push(ranges, top, low, end, depth + 7)
            low = end


@kernel
def find_runs(offsets: np.ndarray, data: np.ndarray, bounds: np.ndarray) -> int:
    """List where each run of equal strings starts, and then their end. Return how many runs there are."""
    runs, last_start, last_length = 0, 0, -1
    for item in range(offsets.size - 1):
        start, length = raw(offsets)[item], raw(offsets)[item + 1] - raw(offsets)[item]
        if length != last_length:
            is_same = False
        elif length < 8:
            is_same = load_short(data, start, length) == load_short(data, last_start, length)
        else:
            is_same = same_long(data, start, data, last_start, length)
        raw(bounds)[runs] = item
        runs, last_start, last_length = runs + (not is_same), start, length
    bounds[runs] = offsets.size - 1
    return runs
