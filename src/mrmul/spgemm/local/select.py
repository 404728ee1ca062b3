"""What a product keeps of its entries."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from mrmul_kernels.compiler.semiring import TypedSemiring
from mrmul_kernels.csr.matrix import Csr
from mrmul_kernels.memory import empty, zeros
from mrmul_kernels.spgemm.select import Best, Excluded, spare_size


class Filters(NamedTuple):
    """They act in this order. The default keeps everything."""

    mask: Csr | None = None
    complement: bool = False
    threshold: Any = None
    """A value of the semiring's type."""
    top_k: int | None = None

    @property
    def drop_anything(self) -> bool:
        return not (self.mask is None and self.threshold is None and self.top_k is None)

    def workspace(self, semiring: TypedSemiring, columns: int) -> tuple[Excluded | None, Best | None]:
        """One thread's state for the filters that act on finished rows."""
        excluded = best = None
        if self.mask is not None and self.complement:
            excluded = Excluded(self.mask, zeros(columns + 1, np.int32))
        if self.threshold is not None or self.top_k is not None:
            has_threshold = self.threshold is not None
            threshold = np.array([self.threshold if has_threshold else 0], semiring.dtype)
            top_k = columns if self.top_k is None else min(self.top_k, columns)
            best = Best(threshold, has_threshold, top_k, empty(spare_size(columns), semiring.dtype), columns)
        return excluded, best


KEEP_ALL = Filters()
