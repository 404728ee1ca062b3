"""Dividing consecutive items into parts of about equal size or weight.

Cuts are the boundaries of the parts: part k is `cuts[k]:cuts[k + 1]`.
"""

from bisect import bisect_left
from collections.abc import Callable

import numpy as np


def equal_cuts(count: int, parts: int) -> np.ndarray:
    """cuts[k] = ⌊k · count / parts⌋, so that sizes differ by at most one."""
    steps = np.arange(parts + 1)
    return steps * (count // parts) + steps * (count % parts) // parts  # k · count could overflow


def equal_part(count: int, part: int, parts: int) -> range:
    """The items of one part of `equal_cuts`."""
    return range(count * part // parts, count * (part + 1) // parts)


def weighted_cut(weight_before: Callable[[int], int], items: range, part: int, parts: int) -> int:
    """The first item with part / parts of the weight before it, by bisection: few weights are evaluated."""
    if part == parts:  # items of no weight at the end belong to the last part
        return items.stop
    least, greatest = weight_before(items.start), weight_before(items.stop)
    return items.start + bisect_left(items, least + (greatest - least) * part // parts, key=weight_before)


def weighted_cuts(before: np.ndarray, parts: int) -> np.ndarray:
    """Every `weighted_cut` of a running total, such as a CSR `indptr`. Some parts may be empty."""
    least, greatest = before.item(0), before.item(-1)
    cuts = before.searchsorted((least + equal_cuts(greatest - least, parts)).astype(before.dtype))
    cuts[0], cuts[-1] = 0, before.size - 1
    return cuts


def balanced_cuts(edges: np.ndarray, before: np.ndarray, parts: int) -> np.ndarray:
    """Cuts for up to `parts` non-empty parts, each at the one of `edges` that is nearest to its ideal place.

    `before[i]` is the weight before `edges[i]`.
    """
    if edges.size <= 2 or parts == 1:
        return edges[[0, -1]]
    parts = min(parts, edges.size - 1)
    weight = before if before[-1] > 0 else edges
    order = np.arange(1, parts)
    wanted = order * (weight[-1] / parts)
    above = weight.searchsorted(wanted).clip(1, edges.size - 1)
    nearest = above - (wanted - weight[above - 1] < weight[above] - wanted)
    # No part may be empty, so cuts that fall together are spread out.
    spread = np.maximum.accumulate((nearest - order).clip(0, edges.size - 1 - parts)) + order
    return edges[np.concatenate([[0], spread, [edges.size - 1]])]


def contiguous_owners(weights: np.ndarray, ranks: int) -> np.ndarray:
    """The rank of each item: ranks get consecutive items, of about equal total weight."""
    weights = np.asarray(weights, np.float64) if np.any(weights) else np.ones(len(weights))
    middles = np.cumsum(weights) - weights / 2
    return np.minimum(middles * ranks // weights.sum(), ranks - 1).astype(np.int64)
