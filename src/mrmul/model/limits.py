"""Searching for the coarsest grids that keep q and w within limits."""

import math
from collections.abc import Callable

from mrmul.model.cost import CostEstimate
from mrmul.model.grid import Triple
from mrmul.model.request import Request
from mrmul.runtime.options import spelt

_MOST_KEYS = 2**22  # estimating a grid takes time in proportion to its keys
_Estimator = Callable[[Triple], CostEstimate]


def coarsest_grids(
    request: Request, most: Triple, nnz: tuple[int, int], estimate: _Estimator
) -> list[CostEstimate]:
    """For g3 = 1, 2, 4, ..., the coarsest grid whose first pass meets the limits, or else the finest."""
    depths = [2**power for power in range(min(most[2], _MOST_KEYS).bit_length())]
    depths = {"banded": depths[:1], "blocked": depths[1:] or depths}.get(request.algorithm, depths)
    found: list[CostEstimate] = []
    for depth in depths:
        # The aware mapping sends a mesh's row bands little, so there B may stay uncut.
        sizes = [nnz, (nnz[0], 0)] if request.mapping == "aware" and depth == 1 else [nnz]
        fresh = [_bisect(request, most, size, depth, estimate) for size in sizes]
        met = [cost.pairs for cost in found if _meets(request, cost)]
        found += fresh
        if met and min(cost.pairs for cost in fresh) > min(met):  # more inner bands only add pairs
            break
    return found


def _bisect(
    request: Request, most: Triple, nnz: tuple[int, int], depth: int, estimate: _Estimator
) -> CostEstimate:
    """The coarsest grid within the limits that has g3 = `depth` and the optimal nnz(A)/g1 = nnz(B)/g2."""

    def bands(entries: int) -> Triple:
        rows, columns = (min(most[axis], max(1, -(-nnz[axis] // entries))) for axis in (0, 1))
        return rows, columns, depth

    low, high = 1, max(*nnz, 1)
    while math.prod(bands(low)) > _MOST_KEYS:
        low = low * 9 // 8 + 1
    while low < high:
        middle = max(low + 1, math.isqrt(low * high))
        first = estimate(bands(middle)).passes[0]
        is_met = all(getattr(first, name) <= limit for name, limit in request.limits.items())
        low, high = (middle, high) if is_met else (low, middle - 1)
    return estimate(bands(low))


def _meets(request: Request, cost: CostEstimate) -> bool:
    return all(cost.largest(name) <= limit for name, limit in request.limits.items())


def within_limits(request: Request, estimates: list[CostEstimate]) -> list[CostEstimate]:
    """The estimates that meet the limits. If none does, a ValueError names the least feasible limits."""
    if met := [cost for cost in estimates if _meets(request, cost)]:
        return met
    limits = request.limits
    nearest = min(estimates, key=lambda cost: max(cost.largest(name) / limits[name] for name in limits))
    asked = " and ".join(f"{name} <= {limit}" for name, limit in limits.items())
    least = " and ".join(spelt(f"max_{name}", max(nearest.largest(name), limits[name])) for name in limits)
    subject = "the named grid does not meet" if request.grid else "no grid meets"
    raise ValueError(f"{subject} {asked}: the least that would work is {least}")
