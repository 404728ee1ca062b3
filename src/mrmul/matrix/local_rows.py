"""Rows of A with the inner index in local numbers, apart by whether they need rows of B from other ranks."""

from typing import NamedTuple

import numpy as np

from mrmul.matrix.csr import stack, stored_columns
from mrmul.matrix.numbering import Numbering
from mrmul_kernels.csr.indices import scan_indices
from mrmul_kernels.csr.matrix import Csr

# A smaller interior saves less, in copies of B, than two more local products cost.
_LEAST_INTERIOR = 2**17


class Run(NamedTuple):
    """Consecutive rows, whose columns are numbered by `inner`."""

    csr: Csr
    inner: Numbering
    needed: Numbering
    """The rows of B that they may meet."""
    flops: np.ndarray | None = None
    """Each row's, once they are counted."""


class LocalRows(NamedTuple):
    """Some rows of A: an interior, which needs only this rank's own rows of B, between two runs of the boundary."""

    interior: Run | None
    boundary: Run | None
    """The rows above the interior and then those below it, or all if there is no interior."""
    rows_above: int = 0

    @staticmethod
    def of(a: Csr, own: Numbering | None, may_split: bool = True, compact: bool = False) -> LocalRows:
        """`own` is the range of B that this rank can use where it lies. `compact` numbers only the needed rows."""
        indices = stored_columns(a)
        if not indices.size:
            return LocalRows(None, _run(a, None, compact))
        least, most, start, end = scan_indices(indices, *(own or (0, 0))[:2])
        span = Numbering(least, most + 1)
        if own is not None and end - start == indices.size:
            return LocalRows(Run(own.applied(a), own, span), None)
        if own is None or not may_split or end - start < max(_LEAST_INTERIOR, indices.size // 2):
            return LocalRows(None, _run(a, span, compact))
        first = int(a.indptr.searchsorted(a.indptr.dtype.type(a.indptr.item(0) + start)))
        stop = max(
            first, int(a.indptr.searchsorted(a.indptr.dtype.type(a.indptr.item(0) + end), "right")) - 1
        )
        boundary = stack([a.view_rows(0, first), a.view_rows(stop, a.rows)])
        interior = Run(own.applied(a.view_rows(first, stop)), own, span.between(own.first, own.stop))
        return LocalRows(interior, _run(boundary, None, compact), first)

    def in_order(self, of_interior: np.ndarray | None, of_boundary: np.ndarray | None) -> np.ndarray:
        """Arrays with an item for each row of the two runs, as one in the order of the rows."""
        parts = [part for part in (of_interior, of_boundary) if part is not None]
        if len(parts) == 1:
            return parts[0]
        return np.concatenate([parts[1][: self.rows_above], parts[0], parts[1][self.rows_above :]])


def _run(a: Csr, span: Numbering | None, compact: bool) -> Run:
    needed = Numbering.of(stored_columns(a), span)
    # Numbered from 0, the indices need no copy.
    ranges = () if compact else (Numbering(0, needed.stop), needed.span)
    inner = next((whole for whole in ranges if whole.suits(a.nnz)), needed)
    return Run(inner.applied(a), inner, needed)
