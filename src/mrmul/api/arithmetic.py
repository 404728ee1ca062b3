"""What each operator means for a `DistMatrix`, by the kind of its other operand."""

import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array, issparse

from mrmul.matrix import algebra
from mrmul.matrix.dense_bands import DenseBands
from mrmul.matrix.redistribute import stored_by_rows
from mrmul.matrix.row_bands import RowBands
from mrmul.matrix.scipy_csr import row_run
from mrmul.matrix.validate import as_matrix, as_rows
from mrmul.runtime.meter import Meter
from mrmul.runtime.workspace import Workspace


class Operation(NamedTuple):
    """An operator of two operands."""

    sign: str
    on_sparse: Callable[[Any, Any], Any]
    on_values: Callable[[Any, Any], Any] | None = None
    """Its ufunc, if NumPy has another name for it."""

    @property
    def keeps_pattern(self) -> bool:
        """Whether SciPy applies it only to the stored values, when the other operand is dense."""
        return self.sign in ("*", "/", "**")


def by_rows(matrix: RowBands) -> RowBands:
    """A matrix in row bands. A transpose is moved there on first use. Collective."""
    return stored_by_rows(matrix, Workspace(matrix.group), Meter()) if matrix.transposed else matrix


def each_band(matrix: RowBands, change: Callable[[csr_array], Any]) -> RowBands:
    """A change that treats all positions alike, so that a transpose need not move. Collective."""
    if matrix.transposed:
        return each_band(matrix.T, change).T
    return algebra.changed(matrix, lambda _, rows: change(rows))


def _would_be_dense(operation: Operation, other: str) -> ValueError:
    return ValueError(
        f"`{operation.sign}` of a DistMatrix and {other} would make a dense matrix: use toarray() if that is meant"
    )


def apply(operation: Operation, matrix: RowBands, other: Any, is_vector: bool = False) -> RowBands:
    """`matrix` and a number, an array or a matrix under an operation. Collective.

    `is_vector` says that a `DenseBands` stands for one dimension, and so lies along the columns.
    """
    if isinstance(other, RowBands) or issparse(other):
        return _with_sparse(operation, matrix, other)
    if isinstance(other, DenseBands) or np.ndim(other):
        return _with_dense(operation, matrix, other.T if is_vector else other)
    other = other if isinstance(other, int | float | complex) else np.asarray(other)[()]
    if np.asarray(other).dtype.kind not in "biufc":
        raise TypeError(
            f"`{operation.sign}` needs a number, an array or a matrix, not {type(other).__name__}"
        )
    on_values = operation.on_values or operation.on_sparse
    if operation.keeps_pattern:
        if operation.sign == "**" and other == 0:
            raise _would_be_dense(operation, "0")
        return each_band(matrix, lambda rows: algebra.with_values(rows, on_values(rows.data, other)))
    if on_values(np.zeros(1, matrix.dtype), other).any():
        raise _would_be_dense(operation, str(other))
    return each_band(matrix, lambda rows: algebra.nonzero_values(rows, on_values(rows.data, other)))


def _with_sparse(operation: Operation, matrix: RowBands, other: Any) -> RowBands:
    if operation.sign in ("/", "**", "==", "<=", ">="):
        raise _would_be_dense(operation, "a sparse matrix")
    if other.shape != matrix.shape:
        raise ValueError(f"the shapes do not match: {matrix.shape} and {other.shape}")
    if issparse(other):
        whole = as_rows("the other matrix", other)
        return algebra.changed(
            by_rows(matrix),
            lambda first, rows: operation.on_sparse(rows, row_run(whole, first, first + rows.shape[0])),
        )
    if matrix.transposed and other.transposed:
        return algebra.combined(matrix.T, other.T, operation.on_sparse).T
    return algebra.combined(by_rows(matrix), by_rows(other), operation.on_sparse)


def _with_dense(operation: Operation, matrix: RowBands, other: Any) -> RowBands:
    if operation.sign not in ("*", "/"):
        raise _would_be_dense(operation, "a dense array")
    factors: Any = other if isinstance(other, DenseBands) else as_matrix("the array", other, vector_axis=1)
    if any(size not in (1, whole) for size, whole in zip(factors.shape, matrix.shape, strict=True)):
        raise ValueError(
            f"an array of shape {factors.shape} does not broadcast to the matrix's, {matrix.shape}"
        )
    if isinstance(factors, DenseBands) and factors.starts[-1] == 1:
        factors = factors.whole().T if factors.transposed else factors.whole()
    return algebra.times_dense(by_rows(matrix), factors, divides=operation.sign == "/")


OPERATIONS = {
    "add": Operation("+", operator.add),
    "sub": Operation("-", operator.sub),
    "rsub": Operation("-", lambda rows, other: other - rows),
    "mul": Operation("*", operator.mul),
    "truediv": Operation("/", operator.truediv),
    "pow": Operation("**", operator.pow),
    "maximum": Operation("maximum", csr_array.maximum, np.maximum),
    "minimum": Operation("minimum", csr_array.minimum, np.minimum),
    **{
        name: Operation(sign, getattr(operator, name))
        for name, sign in {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}.items()
    },
}
