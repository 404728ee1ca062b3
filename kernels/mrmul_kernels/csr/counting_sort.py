"""The stable counting sort: count the keys, sum the counts into cursors, and give each item its bucket's next slot.

The cursors are an `indptr` in the making. indptr[j + 1] first holds where bucket j starts, and moves to where
it ends as the bucket fills.
"""

from collections.abc import Iterable

import numpy as np
from numpy.typing import DTypeLike

from mrmul_kernels.compiler.bits import i64
from mrmul_kernels.compiler.jit import inlined, kernel
from mrmul_kernels.compiler.pointers import Pointer, raw
from mrmul_kernels.memory import zeros


@kernel
def count_keys(keys: np.ndarray, first: int, counts: np.ndarray) -> None:
    """counts[key - first] += 1, for each key."""
    for at in range(keys.size):
        raw(counts)[i64(raw(keys)[at]) - first] += 1


def count_values(indices: np.ndarray, counts: np.ndarray) -> None:
    """counts[j] += how often j occurs."""
    count_keys(indices, 0, counts)


@kernel
def lengths_to_starts(lengths: np.ndarray) -> None:
    """lengths[i] = Σ lengths[:i], in place."""
    items, total = raw(lengths), 0
    for at in range(lengths.size):
        items[at], total = total, total + items[at]


def bucket_cursors(keys: Iterable[np.ndarray], first: int, buckets: int, dtype: DTypeLike) -> np.ndarray:
    """The cursors for some contiguous arrays of keys, which lie in first..first + buckets."""
    indptr = zeros(buckets + 1, dtype)
    for some in keys:
        count_keys(some, first, indptr[1:])
    lengths_to_starts(indptr[1:])
    return indptr


@inlined
def next_slot(indptr: Pointer, bucket: int) -> int:
    """indptr[bucket + 1]++"""
    slot = indptr[bucket + 1]
    indptr[bucket + 1] = slot + 1
    return slot


@kernel
def assign_slots(keys: np.ndarray, first: int, indptr: np.ndarray, slots: np.ndarray) -> bool:
    """slots[i] = the place of item i in sorted order. Returns whether the slots came out consecutive."""
    jumps = 0
    for item in range(keys.size):
        raw(slots)[item] = slot = next_slot(raw(indptr), i64(raw(keys)[item]) - first)
        jumps |= slot - item - raw(slots)[0]
    return jumps == 0


@kernel
def list_items(keys: np.ndarray, indptr: np.ndarray, order: np.ndarray) -> None:
    """order = argsort(keys), the inverse of `assign_slots`."""
    for item in range(keys.size):
        raw(order)[next_slot(raw(indptr), i64(raw(keys)[item]))] = item
