"""What the planner may know of a product: counts, and a sample."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np

from mrmul.model.grid import Grid, Triple, balanced_cuts
from mrmul.model.key_loads import Meeting, band_of
from mrmul_kernels.csr.matrix import Csr


class Side(NamedTuple):
    """One operand, and where it lies."""

    nnz: int
    by_inner: bool
    """Whether ranks hold bands of its inner index: B as stored, or A transposed."""
    starts: np.ndarray
    """Where each rank's band starts."""
    in_memory: bool


class RowCounts(NamedTuple):
    """Exact running totals, at some rows of A."""

    edges: np.ndarray
    flops: np.ndarray
    entries: np.ndarray
    nnz_bound: np.ndarray
    """An upper bound on the result's entries."""


@dataclass(frozen=True)
class Sample:
    """Some inner indices, each with its whole column of A and row of B."""

    inner: np.ndarray
    weights: np.ndarray
    a_rows: np.ndarray
    """Sorted."""
    a_inner: np.ndarray
    """For each entry of A, its place in `inner`."""
    b: Csr

    @cached_property
    def is_complete(self) -> bool:
        return bool((self.weights == 1).all())

    def meeting(self, grid: Grid) -> Meeting:
        bands = band_of(grid.inner, self.inner) if grid.bands[2] > 1 else None
        return Meeting(self.a_inner, self.a_rows.searchsorted(grid.rows), self.b, bands, self.weights)

    @cached_property
    def _a_lengths(self) -> np.ndarray:
        return np.bincount(self.a_inner, minlength=self.inner.size)

    @cached_property
    def _by_column(self) -> tuple[np.ndarray, np.ndarray]:
        order = np.argsort(self.b.indices)
        return self.b.indices[order], np.repeat(np.arange(self.inner.size), np.diff(self.b.indptr))[order]

    def column_cuts(self, extent: int, bands: int, by_work: bool) -> np.ndarray:
        """Bands of B's columns with about equal work, or equal entries."""
        columns, inner = self._by_column
        return _cut(columns, (self.weights * (self._a_lengths if by_work else 1))[inner], extent, bands)

    def inner_cuts(self, extent: int, bands: int, by_work: bool) -> np.ndarray:
        """Likewise for the inner index."""
        join = np.multiply if by_work else np.add
        return _cut(self.inner, self.weights * join(self._a_lengths, np.diff(self.b.indptr)), extent, bands)


def _cut(positions: np.ndarray, weights: np.ndarray, extent: int, bands: int) -> np.ndarray:
    firsts = np.flatnonzero(np.diff(positions)) + 1
    before = np.concatenate([[0], np.cumsum(weights)])
    edges = np.concatenate([[0], positions[firsts], [extent]])
    return balanced_cuts(edges, before[np.concatenate([[0], firsts, [-1]])], bands)


LEAST_PARTITION_SHARE = 0.25


class Statistics(Protocol):
    """On ranks the methods are collective, and give every rank the same answer."""

    extent: Triple
    entry_bytes: int

    @property
    def rows(self) -> RowCounts: ...

    @property
    def a(self) -> Side: ...

    @property
    def b(self) -> Side: ...

    @property
    def memory(self) -> int:
        """A rank's budget."""

    def fits(self, size: float) -> bool:
        """Whether this many bytes are within it."""

    @property
    def partition_share(self) -> float:
        """The share of it that a partition of whole rows may take. Any other has LEAST_PARTITION_SHARE."""

    @property
    def mask_bytes(self) -> int:
        """What the mask takes in the partitions, unless a lone rank holds it already."""

    def sample(self, entries: int) -> Sample:
        """A sample of about this many entries."""

    def largest_blocks(self, grid: Grid) -> tuple[int, int]:
        """The exact q and w_merge of an oblivious pass."""

    def result_entries(self) -> int:
        """An estimate of the result's size."""

    def is_exact(self) -> bool:
        """Whether the order of a sum cannot change its value."""
