"""Bitonic sort of 32-bit keys, with no branch that depends on them."""

from mrmul_kernels.compiler.jit import helper, inlined
from mrmul_kernels.compiler.networks import exchange_16, merge_128, sort_32, sort_64, sort_128
from mrmul_kernels.compiler.pointers import Pointer, keep_apart, likely

BLOCK = 128
"""The most keys that are sorted in registers."""


@inlined
def sort_keys(target: Pointer, source: Pointer, start: int, count: int) -> None:
    """target[start : start + count] = sorted(source[start : start + count]), as unsigned."""
    if likely(count <= 32):  # or its permutations would not stay in registers
        sort_32(target, start, source, start, count)
    else:
        _sort_blocks(target, source, start, start + count)


@helper
def _sort_blocks(keys: Pointer, source: Pointer, start: int, stop: int) -> None:
    """Sort each block in registers, and then merge the blocks in pairs of runs."""
    keep_apart()
    if stop - start <= 64:
        sort_64(keys, start, source, start, stop - start)
        return
    for block in range(start, stop, BLOCK):
        sort_128(keys, block, source, block, stop - block)
    # Keys past the end count as infinite, so exchanges with them are skipped.
    run = BLOCK
    while run < stop - start:
        for middle in range(start + run, stop, 2 * run):
            end = min(middle + run, stop)
            for high in range(middle, end, 16):
                exchange_16(keys, 2 * middle - high - 16, high, stop, True)
            distance = run // 2
            while distance >= BLOCK:
                for upper in range(middle - run + distance, end, 2 * distance):
                    for high in range(upper, min(upper + distance, end), 16):
                        exchange_16(keys, high - distance, high, stop, False)
                distance //= 2
            for block in range(middle - run, end, BLOCK):
                merge_128(keys, block, keys, block, stop - block)
        run *= 2
