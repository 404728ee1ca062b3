"""From a caller's operands to the product's, and from its result back to the kind that the caller gave."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy.sparse import csr_array, csr_matrix, issparse, spmatrix

from mrmul.matrix.row_bands import RowBands
from mrmul.runtime.comm import ALONE, Group


class Distributed:
    """As much of `DistMatrix` as a product needs to know."""

    def __init__(self, stored: RowBands) -> None:
        self.stored, self.group = stored, stored.group


def unwrapped(operand: object) -> object:
    """A `DistMatrix`'s row bands, and anything else as it is."""
    return operand.stored if isinstance(operand, Distributed) else operand


def group_of(*operands: object) -> Group:
    """The ranks that the distributed ones among some operands are on."""
    groups = {operand.group for operand in operands if isinstance(operand, Distributed)}
    if len(groups) > 1 and any(group.size > 1 for group in groups):
        raise ValueError("the distributed operands are on different communicators")
    return groups.pop() if groups else ALONE


def like_operands(
    result: Any, a: Any, b: Any, kind: type[Distributed] | None, group: Group, is_dense: bool
) -> Any:
    """A result as SciPy would give it, a vector for a vector; or of this `kind`, if any input was distributed."""
    if result is None:
        return None
    if not isinstance(result, np.ndarray):
        if kind is not None:
            spread: Any = kind(result if isinstance(result, RowBands) else RowBands.whole(result, group))
            if not is_dense:
                return spread
            result = spread.gather(everywhere=True)
        rows: csr_array = result.own_rows() if isinstance(result, RowBands) else result
        if isinstance(a, spmatrix) and isinstance(b, spmatrix):
            matrix = csr_matrix.__new__(csr_matrix)  # the constructor would check and copy it all again
            vars(matrix).update(vars(rows))
            return matrix
        result = rows.toarray() if is_dense else rows
    if getattr(a, "ndim", 0) == getattr(b, "ndim", 0) == 2:  # quicker than `np.ndim`, which lists need
        return result
    if (dimensions := (np.ndim(a), np.ndim(b))) == (2, 2):
        return result
    if dimensions == (1, 1):
        return result[0, 0]
    vector: Any = result.reshape(result.shape[dimensions[0] == 1])
    return vector.tocsr() if issparse(vector) else vector


def distributed_kind(*operands: object) -> type[Distributed] | None:
    """The class of the first distributed one among some operands."""
    for operand in operands:
        if isinstance(operand, Distributed):
            return type(operand)
    return None
