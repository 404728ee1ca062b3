"""The family of grids: reducer (x, y, z) multiplies block (x, z) of A by block (z, y) of B."""

import math
import numbers
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from mrmul.runtime.cuts import equal_cuts

ALGORITHMS = ("auto", "naive", "banded", "two-pass", "blocked")
MAPPINGS = ("oblivious", "aware")
"""A key gets its whole blocks of A and B, or only the entries that meet one of the other block."""
MOST_REDUCERS = 2**32

Triple = tuple[int, int, int]
"""One number for each of A's rows, B's columns and the inner index, in that order."""


class Grid(NamedTuple):
    """The cuts between the bands of A's rows, of B's columns and of the inner index."""

    rows: np.ndarray
    columns: np.ndarray
    inner: np.ndarray

    @staticmethod
    def equal(extent: Triple, bands: Triple) -> Grid:
        """The grid of the model, whose bands have equal sizes, to within one."""
        return Grid(*map(equal_cuts, extent, bands, strict=True))

    @staticmethod
    def whole(extent: Triple) -> Grid:
        """The grid of one key."""
        return Grid(*(np.array([0, size]) for size in extent))

    @property
    def bands(self) -> Triple:
        """(g1, g2, g3)."""
        return self.rows.size - 1, self.columns.size - 1, self.inner.size - 1

    @property
    def keys(self) -> int:
        return math.prod(self.bands)


@dataclass(frozen=True)
class Layout:
    """How a product runs: a grid, its mapping, and its keys grouped into partitions for the ranks."""

    algorithm: str
    mapping: str
    grid: Grid
    partitions: Grid
    """A coarser grid, whose cuts are among `grid`'s. Partitions are numbered by z, then x, then y."""
    ranks: int
    chosen_owners: np.ndarray | None = None
    keeps_rows: bool = False
    """Whether each partition is made of whole stored bands of A, and is on the rank that holds them."""
    inner_steps: np.ndarray | None = None
    """For partitions beyond memory: cuts of the inner index, through whose bands a reducer carries its sums."""

    @cached_property
    def owners(self) -> np.ndarray:
        """The rank of each partition. Consecutive ones share a rank, so that few rows of A move."""
        if self.chosen_owners is not None:
            return self.chosen_owners
        return np.arange(self.partitions.keys) * self.ranks // self.partitions.keys

    @property
    def passes(self) -> int:
        """2 if a second pass sums the partial results of the inner bands, and otherwise 1."""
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
        rows, columns, _ = self.partitions.bands
        parts, place = [], (number // columns % rows, number % columns, number // columns // rows)
        for cuts, edges, at in zip(self.grid, self.partitions, place, strict=True):
            if cuts.size == edges.size:
                parts.append(edges[at : at + 2])
                continue
            first, last = cuts.searchsorted(edges[at : at + 2])
            parts.append(cuts[first : max(last, first + 1) + 1])
        return Grid(*parts)


def most_bands(extent: Triple) -> Triple:
    """The finest grid's bands: one for each index, and one on an empty axis."""
    m, p, n = extent
    return max(m, 1), max(p, 1), max(n, 1)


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
    """The bands that the user's algorithm and grid imply, checked, or None if the planner is to choose."""
    m, p, n = most = most_bands(extent)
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
    """Every (g1, g2, g3) within `most` whose product is `count`, or else the nearest product under it."""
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


def thinned(choices: list[Triple], most: int) -> list[Triple]:
    """About `most` of some grids: of those with nearly the same shape, the one with the most row bands."""
    ratio = 1.1
    while len(choices) > most:
        by_shape = {
            (math.ceil(math.log(y, ratio)), math.ceil(math.log(z, ratio))): (x, y, z)
            for x, y, z in sorted(choices)
        }
        choices, ratio = [bands for bands in choices if bands in by_shape.values()], ratio**1.5
    return choices
