"""MATLAB's .mat files, up to version 7, such as SuiteSparse's. SciPy reads the whole file, on every rank."""

import zlib
from pathlib import Path
from typing import Any

import numpy as np
from scipy.io import loadmat
from scipy.io.matlab import MatReadError
from scipy.sparse import csr_array, issparse

from mrmul.io.damage import refusing
from mrmul.io.options import ReadOptions
from mrmul.io.sources import RowSource
from mrmul.matrix.coo import value_type
from mrmul.matrix.scipy_csr import from_dense, row_run
from mrmul.matrix.validate import as_rows


class MatlabSource(RowSource):
    """Reads SuiteSparse's `Problem.A`, or else the only sparse matrix, or else the only dense one."""

    description, seeks_quickly = "MATLAB", False

    def __init__(self, path: Path, options: ReadOptions) -> None:
        errors = MatReadError, ValueError, TypeError, IndexError, OSError, zlib.error
        try:
            with refusing(f"{path} is a damaged MATLAB file", *errors):
                variables = loadmat(path, appendmat=False, spmatrix=False)
        except NotImplementedError:
            raise ValueError(
                f"{path} is a MATLAB file of version 7.3: save it with -v7, or get its .mtx"
            ) from None
        matrix = _only_matrix(path, variables)
        self.path, self.is_dense = path, not issparse(matrix)
        if self.is_dense:
            self._rows = from_dense(matrix.astype(value_type(path, matrix.dtype)), options.dense_zeros)
        else:
            self._rows = as_rows(str(path), matrix)
        self.shape, self.dtype = self._rows.shape, self._rows.dtype

    def entries_before(self, row: int) -> int:
        return self._rows.indptr.item(row)

    def rows(self, first: int, stop: int, threads: int) -> csr_array:
        return self._rows if stop - first == self.shape[0] else row_run(self._rows, first, stop).copy()


def _only_matrix(path: Path, variables: dict[str, Any]) -> Any:
    problem = variables.get("Problem")
    if isinstance(problem, np.ndarray) and "A" in (problem.dtype.names or ()) and problem.size == 1:
        variables = {"Problem.A": problem["A"].item()}
    dense = [
        name
        for name, value in variables.items()
        if isinstance(value, np.ndarray) and value.ndim == 2 and value.dtype.kind in "biufc"
    ]
    if len(names := [name for name, value in variables.items() if issparse(value)] or dense) != 1:
        raise ValueError(
            f"{path} holds "
            + (f"several matrices, so save one alone: {', '.join(names)}" if names else "no matrix")
        )
    return variables[names[0]]
