"""The family of grids: reducer (x, y, z) multiplies block (x, z) of A by block (z, y) of B."""

from __future__ import annotations

import math
import numbers
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

ALGORITHMS = ("auto", "naive", "banded", "two-pass", "blocked")
MAPPINGS = ("oblivious", "aware")
MOST_REDUCERS = 2**32

Triple = tuple[int, int, int]
"""One number for each of A's rows, B's columns and the inner index, in that order."""


class Grid(NamedTuple):
    """Where the bands start and end along each of the three axes."""

    rows: np.ndarray
    columns: np.ndarray
    inner: np.ndarray

    @staticmethod
    def equal(extent: Triple, bands: Triple) -> Grid:
        """The model's bands: equal, to within one."""
        return Grid(*map(equal_cuts, extent, bands))

    @property
    def bands(self) -> Triple:
        return self.rows.size - 1, self.columns.size - 1, self.inner.size - 1

    @property
    def keys(self) -> int:
        return math.prod(self.bands)

    def spans(self) -> tuple[tuple[int, int], ...]:
        """The first and the stop index along each axis."""
        return tuple((cuts.item(0), cuts.item(-1)) for cuts in self)


@dataclass(frozen=True)
class Layout:
    """A grid, its mapping, and its keys grouped into partitions that are dealt to ranks."""

    algorithm: str
    mapping: str
    grid: Grid
    partitions: Grid
    """A coarser grid, whose cuts are among `grid`'s. Boxes are numbered by z, then x, then y."""
    ranks: int

    @cached_property
    def owners(self) -> np.ndarray:
        """The rank of each partition: contiguous runs, which keeps rows near the ranks that hold them."""
        return np.arange(self.partitions.keys) * self.ranks // self.partitions.keys

    @property
    def passes(self) -> int:
        return 2 if self.grid.bands[2] > 1 or self.algorithm == "two-pass" else 1

    @property
    def needs_assembly(self) -> bool:
        """Whether a row of the result comes from several reduce tasks."""
        return self.passes == 2 or self.partitions.bands[1] > 1

    def partition_number(self, x: int, y: int, z: int) -> int:
        rows, columns, _ = self.partitions.bands
        return (z * rows + x) * columns + y

    def partition(self, number: int) -> Grid:
        """The part of the grid in one partition."""
        rows, columns, inner = self.partitions.bands
        z, x, y = np.unravel_index(number, (inner, rows, columns))
        parts = []
        for cuts, edges, at in zip(self.grid, self.partitions, (x, y, z), strict=True):
            first, last = cuts.searchsorted(edges[at : at + 2])
            parts.append(cuts[first : max(last, first + 1) + 1])
        return Grid(*parts)


def equal_cuts(extent: int, bands: int) -> np.ndarray:
    steps = np.arange(bands + 1)
    return steps * (extent // bands) + steps * (extent % bands) // bands


def balanced_cuts(edges: np.ndarray, before: np.ndarray, bands: int) -> np.ndarray:
    """Up to `bands` bands of about equal weight, cut at some of `edges`. `before` is the weight up to each."""
    if edges.size <= 2 or bands == 1:
        return edges[[0, -1]]
    bands = min(bands, edges.size - 1)
    weight = before if before[-1] > 0 else edges
    wanted = np.arange(1, bands) * (weight[-1] / bands)
    above = weight.searchsorted(wanted).clip(1, edges.size - 1)
    nearest = above - (wanted - weight[above - 1] < weight[above] - wanted)
    # No band may be empty, so cuts that fall together are spread out.
    order = np.arange(1, bands)
    spread = np.maximum.accumulate((nearest - order).clip(0, edges.size - 1 - bands)) + order
    return edges[np.concatenate([[0], spread, [edges.size - 1]])]


def parse_grid(grid: str | Sequence[int]) -> tuple[int, ...]:
    """Two or three band counts, from a sequence or from text such as `3x6`."""
    counts: Sequence[object] = ()
    if isinstance(grid, str):
        words = re.split(r"\s*[x×*,]\s*", grid.strip().lower())
        counts = [int(word) if word.isdecimal() else word for word in words]
    elif isinstance(grid, Sequence | np.ndarray):
        counts = list(grid)
    whole = [int(count) for count in counts if isinstance(count, numbers.Integral) and int(count) > 0]
    if len(counts) not in (2, 3) or len(whole) < len(counts):
        raise ValueError(f"a grid is two or three positive whole numbers, such as 3x6 or 4x4x8, not {grid!r}")
    return tuple(whole)


def named_bands(algorithm: str, grid: tuple[int, ...] | None, extent: Triple) -> Triple | None:
    """The bands that an algorithm and a grid fix, checked against the product. None leaves them open."""
    m, p, n = most = tuple(max(size, 1) for size in extent)
    fixed = {"naive": (m, p, 1), "two-pass": (1, 1, n)}.get(algorithm)
    bands = fixed if grid is None else (grid[0], grid[1], (*grid, 1)[2])
    if bands is None:
        return None
    name = "x".join(map(str, grid or bands))
    if fixed is not None and bands != fixed:
        raise ValueError(
            f"{algorithm} has its own grid, {'x'.join(map(str, fixed))}, so it cannot take {name}"
        )
    if algorithm == "banded" and bands[2] > 1:
        raise ValueError(f"banded takes a grid of two numbers; the grid {name} needs the algorithm blocked")
    for count, size, axis in zip(bands, most, ("A's rows", "B's columns", "the inner index"), strict=True):
        if count > size:
            raise ValueError(f"the grid {name} cuts {axis} into {count:,} bands, but the most is {size:,}")
    if math.prod(bands) > MOST_REDUCERS:
        raise ValueError(
            f"the grid {name} has {math.prod(bands):,} reducers, and the limit is {MOST_REDUCERS:,}"
        )
    return bands


def factorisations(count: int, most: Triple) -> list[Triple]:
    """Every way to have `count` keys with at most `most` bands, or else as near under `count` as there is."""
    for keys in range(min(count, math.prod(most)), 0, -1):
        small = [d for d in range(1, math.isqrt(keys) + 1) if keys % d == 0]
        divisors = sorted({*small, *(keys // d for d in small)})
        found = [
            (keys // z // y, y, z)
            for z in divisors
            for y in divisors
            if keys % (z * y) == 0 and keys // z // y <= most[0] and y <= most[1] and z <= most[2]
        ]
        if found:
            return found
    raise AssertionError("one key always fits")
