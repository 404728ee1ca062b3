"""SYRK: A·Aᵀ from little more than half its flops, as the blocks on and above the diagonal and their mirror."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from mrmul.matrix.coo import index_type
from mrmul.matrix.csr import (
    allocate_like,
    column_positions,
    stack,
    stored_columns,
    take_columns,
    take_runs,
    transpose,
)
from mrmul.runtime.cuts import weighted_cuts
from mrmul.spgemm.local.multiply import GustavsonProduct
from mrmul.spgemm.local.pacing import Pacing
from mrmul_kernels.csr import rearrange
from mrmul_kernels.csr.counting_sort import count_values, lengths_to_starts
from mrmul_kernels.csr.matrix import Csr
from mrmul_kernels.memory import zeros

# What mirroring an entry and cutting up an entry of B cost, in updates of an accumulator.
_MIRRORING, _CUTTING = 10, 24
_LEAST_UPDATES = 2**21
_BANDS = 8


def pays(whole: GustavsonProduct) -> bool:
    """Whether B is Aᵀ, and each entry takes so many flops that mirroring it is cheaper than summing it."""
    a, b = whole.a, whole.b
    if (a.rows, a.nnz) != (whole.columns, b.nnz) or b.columns != whole.columns or not whole.semiring.commutes:
        return False
    if whole.updates < _LEAST_UPDATES + _MIRRORING * whole.nnz_bound + _CUTTING * b.nnz:
        return False
    a_t, b = transpose(a, threads=whole.threads), b.trimmed()
    pairs = (a_t.indptr, b.indptr), (a_t.indices, b.indices), (a_t.values, b.values)
    return all(np.array_equal(x.view(np.uint8), y.view(np.uint8)) for x, y in pairs)


class SymmetricProduct:
    """A·Aᵀ by mirroring. Where ⊗ commutes, it has the very bits of the full product."""

    skips_flops = True

    def __init__(self, whole: GustavsonProduct) -> None:
        self._whole = whole
        self.row_flops, self.nnz_bound = whole.row_flops, whole.nnz_bound

    def of_rows(self, first: int, stop: int) -> GustavsonProduct:
        """Some rows of it, which have no symmetry to use."""
        return self._whole.of_rows(first, stop)

    def row_blocks(self, pacing: Pacing) -> Iterator[tuple[int, Csr]]:
        """Run the product, and yield it as one row block."""
        inner = pacing._replace(
            block_entries=None, advance=lambda share, _: pacing.advance(share / _BANDS, 0)
        )
        whole, size = self._whole, self._whole.a.rows
        cuts = np.unique(weighted_cuts(np.append(0, np.cumsum(whole.row_flops)), _BANDS))
        b, bands = whole.b, []
        indptr = zeros(size + 1, index_type(whole.nnz_bound))
        for first, stop in pairwise(cuts.tolist()):
            b = take_columns(b, first, size)
            product = GustavsonProduct(
                whole.semiring, whole.a.view_rows(first, stop), b, threads=whole.threads
            )
            bands.append(band := product.run(inner))
            pacing.advance(0, 0)
            self.row_flops[first:stop] = product.row_flops
            indptr[first + 1 : stop + 1] += np.diff(band.indptr)
            beyond = take_runs(band, column_positions(band, stop), band.indptr[1:])
            count_values(stored_columns(beyond), indptr[1:])
        upper, nnz = stack(bands), int(indptr.sum())
        del bands
        lengths_to_starts(indptr[1:])
        result = allocate_like(indptr, nnz, upper)
        rearrange.mirror_into(upper, np.repeat(cuts[1:], np.diff(cuts)), result)
        yield 0, result
