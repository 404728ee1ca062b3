"""Select: the mask, threshold and top-k that decide which entries a product keeps."""

from typing import NamedTuple

import numpy as np

from mrmul.matrix.csr import no_entries
from mrmul_kernels.compiler.semiring import Scalar, TypedSemiring
from mrmul_kernels.csr.matrix import Csr
from mrmul_kernels.memory import zeros
from mrmul_kernels.spgemm.select import ComplementedMask, Selection, TopK, spare_size


class Filters(NamedTuple):
    """A product's filters, in the order in which they act. The default keeps everything."""

    mask: Csr | None = None
    complement: bool = False
    threshold: Scalar | float | None = None
    """A value of the semiring's type."""
    top_k: int | None = None
    is_similarity: bool = False
    """Whether the sums stand for cosines or Jaccard's similarities, which are what is ranked and kept."""
    tolerance: Scalar | None = None
    """Magnitudes under it are dropped before any are ranked."""

    @property
    def ranks_values(self) -> bool:
        return not (self.threshold is None and self.top_k is None)

    @property
    def drop_anything(self) -> bool:
        return self.mask is not None or self.ranks_values or self.is_similarity or self.tolerance is not None

    def workspace(self, semiring: TypedSemiring, columns: int) -> tuple[ComplementedMask | None, TopK | None]:
        """One thread's state for the filters that act on finished rows."""
        complement = None
        if self.mask is not None and self.complement:
            complement = ComplementedMask(self.mask, zeros(columns + 1, np.int32))
        is_ranked = self.ranks_values or self.is_similarity
        return complement, self._top_k(semiring, columns, columns) if is_ranked else None

    def selection(
        self, semiring: TypedSemiring, columns: int, most_ranked: int, spare: np.ndarray | None = None
    ) -> Selection:
        """One thread's state for an accumulator that selects, among up to `most_ranked` entries at a time."""
        mask = _NO_MASK if self.mask is None else self.mask
        return Selection(self._top_k(semiring, columns, most_ranked, spare), mask, self.mask is not None)

    def _top_k(
        self, semiring: TypedSemiring, columns: int, most_ranked: int, spare: np.ndarray | None = None
    ) -> TopK:
        has_threshold = self.threshold is not None
        threshold = np.array([self.threshold if has_threshold else 0], semiring.dtype)
        if spare is None:  # on ordinary pages, since little of it is touched
            spare = np.empty(spare_size(most_ranked), semiring.dtype)
        return TopK(
            threshold,
            has_threshold,
            min(self.top_k or columns, columns),
            spare,
            most_ranked,
            self.is_similarity,
        )


KEEP_ALL = Filters()
_NO_MASK = no_entries(0, 0, np.uint8)
