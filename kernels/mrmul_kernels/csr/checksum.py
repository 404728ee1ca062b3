"""A checksum of a matrix's entries. Parquet files store it, so its value must never change."""

import numpy as np

from mrmul_kernels.compiler.bits import i64, u64
from mrmul_kernels.compiler.jit import inlined, kernel
from mrmul_kernels.compiler.pointers import raw

_GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)


@inlined
def _mixed(state: int, word: int) -> int:
    product = (state + word) * _GOLDEN_RATIO
    return product ^ (product >> u64(32))


@kernel
def sum_entry_hashes(rows: np.ndarray, columns: np.ndarray, words: np.ndarray) -> int:
    """Σ hash(row, column, value) mod 2⁶⁴. `words` has the bits of each value, or of its two parts in turn."""
    total, is_complex = u64(0), words.size > rows.size
    for at in range(rows.size):
        state = _mixed(_mixed(u64(1), u64(i64(raw(rows)[at]))), u64(i64(raw(columns)[at])))
        if is_complex:
            state = _mixed(_mixed(state, raw(words)[2 * at]), raw(words)[2 * at + 1])
        else:
            state = _mixed(state, raw(words)[at])
        total += _mixed(state, u64(0))
    return total
