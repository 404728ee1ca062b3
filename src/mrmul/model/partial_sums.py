"""Estimating the pairs of a second pass: one for each cell of C and each inner band that adds to it.

A multiply-add that shares its cell and its band with t - 1 others makes 1/t of such a pair. So the pairs are the
multiply-adds times the mean of 1/t, and one random sample of multiply-adds serves every grid.
"""

from typing import NamedTuple

import numpy as np

from mrmul.model.key_loads import band_of
from mrmul_kernels.csr.matrix import Csr

_SAMPLED = 2048  # 1/t varies by about its mean on a power-law graph, which makes an error of 2 or 3%
_MOST_LOOKUPS, _LEAST_SAMPLED = 2**20, 8


class SampledTerms(NamedTuple):
    """Some multiply-adds A[i, j]·B[j, k], each with all the terms of its cell (i, k)."""

    flops: int
    """How many they were drawn from."""
    inner: np.ndarray
    """The j of each."""
    term_owners: np.ndarray
    """For each term, the sampled multiply-add whose cell it belongs to."""
    term_inner: np.ndarray

    def partial_sums(self, inner_cuts: np.ndarray) -> int:
        """About how many partial sums these bands of the inner index give."""
        is_alike = band_of(inner_cuts, self.term_inner) == band_of(inner_cuts, self.inner)[self.term_owners]
        return round(self.flops * np.mean(1 / np.bincount(self.term_owners[is_alike])))


def sample_terms(inner: np.ndarray, a_rows: np.ndarray, a_inner: np.ndarray, b: Csr) -> SampledTerms | None:
    """Sample the multiply-adds of a complete `Sample`. None if it has none, or if B's cells overflow 64 bits."""
    b_lengths = np.diff(b.indptr)
    flops_after = b_lengths[a_inner].cumsum(dtype=np.int64)
    if not (flops_after.size and flops_after[-1]) or b.rows * int(b.columns) >= 2**63:
        return None
    drawn = np.random.default_rng(0).integers(flops_after[-1], size=_SAMPLED)  # the same on every rank
    entries = flops_after.searchsorted(drawn, "right")
    starts, stops = (a_rows.searchsorted(a_rows[entries], side) for side in ("left", "right"))
    count = max(_LEAST_SAMPLED, int((stops - starts).cumsum().searchsorted(_MOST_LOOKUPS)))
    j = a_inner[entries[:count]]
    k = b.indices[b.indptr[j + 1] - (flops_after[entries] - drawn)[:count]]
    cells_of_b = np.repeat(np.arange(b.rows) * b.columns, b_lengths) + b.indices[: b.nnz]
    terms = []
    for start, stop, column in zip(starts[:count], stops[:count], k.tolist(), strict=True):
        cells = (row := a_inner[start:stop]).astype(np.int64) * b.columns + column
        terms.append(row[cells_of_b.take(cells_of_b.searchsorted(cells), mode="clip") == cells])
    owners = np.repeat(np.arange(j.size), [len(each) for each in terms])
    return SampledTerms(int(flops_after[-1]), inner[j], owners, inner[np.concatenate(terms)])
