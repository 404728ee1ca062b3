"""Select: the mask, threshold and top-k that decide which entries a product keeps."""

from typing import NamedTuple

import numpy as np

from mrmul_kernels.compiler.semiring import Scalar, TypedSemiring
from mrmul_kernels.csr.matrix import Csr
from mrmul_kernels.memory import empty, zeros
from mrmul_kernels.spgemm.select import ComplementedMask, TopK, spare_size


class Filters(NamedTuple):
    """A product's filters, in the order in which they act. The default keeps everything."""

    mask: Csr | None = None
    complement: bool = False
    threshold: Scalar | float | None = None
    """A value of the semiring's type."""
    top_k: int | None = None

    @property
    def drop_anything(self) -> bool:
        return not (self.mask is None and self.threshold is None and self.top_k is None)

    def workspace(self, semiring: TypedSemiring, columns: int) -> tuple[ComplementedMask | None, TopK | None]:
        """One thread's state for the filters that act on finished rows."""
        complement = best = None
        if self.mask is not None and self.complement:
            complement = ComplementedMask(self.mask, zeros(columns + 1, np.int32))
        if self.threshold is not None or self.top_k is not None:
            has_threshold = self.threshold is not None
            threshold = np.array([self.threshold if has_threshold else 0], semiring.dtype)
            top_k = columns if self.top_k is None else min(self.top_k, columns)
            best = TopK(threshold, has_threshold, top_k, empty(spare_size(columns), semiring.dtype), columns)
        return complement, best


KEEP_ALL = Filters()
