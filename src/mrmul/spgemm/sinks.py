"""Where a product's rows end up: in memory, or in a file."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy.sparse import csr_array, csr_matrix, issparse, spmatrix

from mrmul.api.distmatrix import Band, DistMatrix
from mrmul.io.write import MatrixWriter
from mrmul.matrix.csr import stack
from mrmul.matrix.scipy_csr import csr_of
from mrmul.spgemm.dtypes import TypePromotion
from mrmul.spgemm.problem import Problem
from mrmul_kernels.csr.matrix import Csr


def finished(algebra: TypePromotion, rows: Csr) -> csr_array:
    """Rows that a kernel made, as the caller gets them."""
    indptr, indices, values, columns = rows.trimmed()
    return csr_of(algebra.result(values), indices, indptr, (indptr.size - 1, columns))


class ToFile:
    streams = True

    def __init__(self, algebra: TypePromotion, writer: MatrixWriter) -> None:
        self._algebra, self._writer = algebra, writer

    def add(self, first_row: int, rows: Csr) -> None:
        self._writer.add(first_row, finished(self._algebra, rows))


class ToMemory:
    streams = False

    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        self._first_row, self._parts = 0, list[Csr]()

    def add(self, first_row: int, rows: Csr) -> None:
        if not self._parts:
            self._first_row = first_row
        self._parts.append(rows)

    def matrix(self) -> DistMatrix:
        """Collective."""
        problem, parts, self._parts = self._problem, self._parts, []
        with problem.a.group.together():
            bands = [Band.holding(self._first_row, finished(problem.algebra, stack(parts)))] if parts else []
        return DistMatrix(problem.a.group, problem.shape[1], problem.algebra.dtype, bands)


def like_operands(result: Any, a: Any, b: Any, plain: bool) -> Any:
    """A result as SciPy would give it: dense if it is `plain` with a dense operand, and a vector for a vector."""
    if isinstance(a, spmatrix) and isinstance(b, spmatrix) and not isinstance(result, DistMatrix):
        matrix = csr_matrix.__new__(csr_matrix)  # the constructor would check and copy it all again
        vars(matrix).update(vars(result))
        return matrix
    if not plain and getattr(a, "ndim", 0) == getattr(b, "ndim", 0) == 2:
        return result
    if plain and not isinstance(result, np.ndarray):
        result = result.toarray()
    dimensions = np.ndim(a), np.ndim(b)
    if dimensions == (2, 2) or isinstance(result, DistMatrix):
        return result
    if dimensions == (1, 1):
        return result[0, 0]
    vector = result.reshape(result.shape[dimensions[0] == 1])
    return vector.tocsr() if issparse(vector) else vector
