"""From a caller's operands to the product's, and from its result back to the kind that the caller gave."""

import sys
from typing import Any

import numpy as np
from scipy.sparse import csr_array, csr_matrix, issparse, spmatrix

from mrmul.matrix.dense_bands import DenseBands
from mrmul.matrix.row_bands import RowBands
from mrmul.matrix.validate import Matrix, as_matrix
from mrmul.runtime.comm import ALONE, Group


class Distributed:
    """What `DistMatrix`, `DistArray` and `Labelled` share, and as much of them as a product needs to know."""

    stored: Any
    group: Group
    ndim: int
    _NOT_AN_ARRAY: str

    @property
    def by_rows(self) -> RowBands:
        """Its entries in row bands."""
        raise NotImplementedError

    def sparse_result(self, result: RowBands) -> Any:
        """A product's rows as a `DistMatrix`, or as a `Labelled`."""
        raise NotImplementedError

    def dense_result(self, result: RowBands | DenseBands, a: object, b: object) -> Any:
        """The plain product of `a` and `b`, of which one is dense and one is this."""
        raise NotImplementedError

    @property
    def comm(self) -> Any:
        """The mpi4py communicator, or None in a lone process."""
        return self.group.comm

    @property
    def rank(self) -> int:
        """This process's rank."""
        return self.group.rank

    def __array__(self, dtype: object = None, copy: object = None) -> np.ndarray:
        # SciPy's `sparse @ other` defers to `__rmatmul__` only if it gets an object array with no dimensions.
        if sys._getframe(1).f_code.co_name == "_matmul_dispatch":
            return np.empty((), object)
        raise TypeError(self._NOT_AN_ARRAY)


def unwrapped(operand: object) -> object:
    """A distributed operand's bands, and anything else as it is."""
    return operand.stored if isinstance(operand, Distributed) else operand


def comparable(operand: object) -> object:
    """An operand as `check_same_arguments` takes it. A list counts by its values."""
    return np.asarray(operand) if isinstance(operand, list | tuple) else unwrapped(operand)


def as_operands(a: object, b: object) -> tuple[Matrix, Matrix]:
    """A caller's two operands as matrices. A vector is a row on the left, and a column on the right."""
    left = a.stored.T if isinstance(a, Distributed) and a.ndim == 1 else unwrapped(a)
    return as_matrix("A", left, vector_axis=1), as_matrix("B", unwrapped(b), vector_axis=0)


def group_of(*operands: object) -> Group:
    """The ranks that the distributed ones among some operands are on."""
    groups = {operand.group for operand in operands if isinstance(operand, Distributed)}
    if len(groups) > 1 and any(group.size > 1 for group in groups):
        raise ValueError("the distributed operands are on different communicators")
    return groups.pop() if groups else ALONE


def leading(*operands: object) -> Distributed | None:
    """The distributed operand that decides the kind of a result: a `DistArray` before a `DistMatrix`."""
    found = None
    for operand in operands:
        if isinstance(operand, Distributed) and (found is None or isinstance(operand.stored, DenseBands)):
            found = operand
    return found


def like_operands(result: Any, a: Any, b: Any, leader: Distributed | None, is_dense: bool) -> Any:
    """A result as SciPy would give it, a vector for a vector; or of the `leader`'s kind."""
    if result is None:
        return None
    if not isinstance(result, np.ndarray):
        if leader is not None:
            spread = RowBands.whole(result, leader.group) if isinstance(result, csr_array) else result
            if not is_dense:
                return leader.sparse_result(spread)
            result = leader.dense_result(spread, a, b)
            if isinstance(result, Distributed):
                return result
        else:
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
