"""What the planner may know of a product: counts, and a sample."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np

from mrmul.model.grid import Grid, Triple
from mrmul.model.key_loads import BandedOperands, band_of
from mrmul.model.partial_sums import SampledTerms, sample_terms
from mrmul.runtime.budget import Share
from mrmul.runtime.cuts import balanced_cuts
from mrmul_kernels.csr.matrix import Csr

EDGES_A_BAND, LEAST_EDGES = 32, 1024
"""How many places the ranks offer for cuts of A's rows."""


class Distribution(NamedTuple):
    """An operand's size, and how it is spread over the ranks."""

    nnz: int
    splits_inner: bool
    """Whether ranks hold bands of its inner index: B as stored, or A transposed."""
    starts: np.ndarray
    """Where each rank's band starts."""
    in_memory: bool


class RowCounts(NamedTuple):
    """Exact running totals over A's rows: `flops[i]` is the flops of the rows before row `edges[i]`."""

    edges: np.ndarray
    flops: np.ndarray
    entries: np.ndarray
    nnz_bound: np.ndarray
    """An upper bound on nnz(C)."""
    likely_entries: np.ndarray
    """A rough estimate of nnz(C) before any filter."""

    def flops_before(self, rows: np.ndarray) -> np.ndarray:
        """The running flops at any rows, interpolated between the edges."""
        return np.interp(rows, self.edges, self.flops)


class BandCounts(NamedTuple):
    """Counts for each band in which A is stored. The arrays are of entries of B."""

    totals: RowCounts
    needed: np.ndarray
    """An upper bound on those that the band meets."""
    remote: np.ndarray
    """Those that it meets on other ranks."""
    reach: np.ndarray
    """Those on its own rank, from the first row that it meets to the last."""
    longest_row: int
    """The most flops of any row."""


@dataclass(frozen=True)
class Sample:
    """A sample of the inner indices, each with its whole column of A and row of B."""

    inner: np.ndarray
    weights: np.ndarray
    """How many inner indices each of `inner` stands for."""
    a_rows: np.ndarray
    """For each entry of A, its row, in ascending order."""
    a_inner: np.ndarray
    """For each entry of A, its place in `inner`."""
    b: Csr

    @cached_property
    def is_complete(self) -> bool:
        return bool((self.weights == 1).all())

    @cached_property
    def terms(self) -> SampledTerms | None:
        """Some of the multiply-adds, if the sample has all the terms of their cells."""
        return sample_terms(self.inner, self.a_rows, self.a_inner, self.b) if self.is_complete else None

    def on_grid(self, grid: Grid) -> BandedOperands:
        """The sample as `key_loads` takes it."""
        bands = band_of(grid.inner, self.inner) if grid.bands[2] > 1 else None
        return BandedOperands(self.a_inner, self.a_rows.searchsorted(grid.rows), self.b, bands, self.weights)

    @cached_property
    def _a_lengths(self) -> np.ndarray:
        return np.bincount(self.a_inner, minlength=self.inner.size)

    @cached_property
    def _by_column(self) -> tuple[np.ndarray, np.ndarray]:
        """The column and the row of each entry of `b`, in column order."""
        order = np.argsort(self.b.indices)
        return self.b.indices[order], np.repeat(np.arange(self.inner.size), np.diff(self.b.indptr))[order]

    def column_cuts(self, extent: int, bands: int, by_flops: bool) -> np.ndarray:
        """Cuts for bands of B's columns with about equal flops, or else equal entries."""
        columns, inner = self._by_column
        return _cut(columns, (self.weights * (self._a_lengths if by_flops else 1))[inner], extent, bands)

    def inner_cuts(self, extent: int, bands: int, by_flops: bool) -> np.ndarray:
        """Cuts for bands of the inner index with about equal flops, or else equal entries."""
        join = np.multiply if by_flops else np.add
        return _cut(self.inner, self.weights * join(self._a_lengths, np.diff(self.b.indptr)), extent, bands)


def _cut(positions: np.ndarray, weights: np.ndarray, extent: int, bands: int) -> np.ndarray:
    """`balanced_cuts` of 0..extent, for weights at sorted positions, which may repeat."""
    firsts = np.flatnonzero(np.diff(positions)) + 1
    before = np.append(0, np.cumsum(weights))[np.concatenate([[0], firsts, [-1]])]
    return balanced_cuts(np.concatenate([[0], positions[firsts], [extent]]), before, bands)


LEAST_PARTITION_SHARE = Share.REDUCER.fraction


class _Problem(Protocol):
    @property
    def mask(self) -> object | None: ...


class Statistics(Protocol):
    """What the planner asks about a product. Each answer is collective, and the same on every rank."""

    extent: Triple
    entry_bytes: int
    is_on_its_ranks: bool
    """False if the plan is for another number of ranks than hold the operands."""

    @property
    def problem(self) -> _Problem: ...

    @property
    def by_band(self) -> BandCounts: ...

    @property
    def bytes_on_the_wire(self) -> list[float]:
        """What an entry of A, and of B, takes in a message."""

    @property
    def rows(self) -> RowCounts: ...

    @property
    def a(self) -> Distribution: ...

    @property
    def b(self) -> Distribution: ...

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
        """An estimate of nnz(C)."""

    def is_exact(self) -> bool:
        """Whether the order of a sum cannot change its value."""
