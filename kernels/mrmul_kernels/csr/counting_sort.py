"""The two passes of a counting sort. Keys lie in [first, first + buckets)."""

from __future__ import annotations

import numpy as np

from mrmul_kernels.compiler.jit import kernel


@kernel
def count_keys(keys: np.ndarray, first: int, counts: np.ndarray) -> None:
    """counts[key - first] += 1, for each key."""
    for key in keys:
        counts[np.uint64(key - first)] += 1


@kernel
def assign_slots(keys: np.ndarray, first: int, cursors: np.ndarray, slots: np.ndarray) -> bool:
    """slots[k] = cursors[keys[k] - first]++. Returns whether the slots came out consecutive."""
    jumps = 0
    for k in range(keys.size):
        bucket = np.uint64(keys[k] - first)
        slot = cursors[bucket]
        cursors[bucket] = slot + 1
        slots[k] = slot
        jumps |= slot - k - slots[0]
    return jumps == 0
