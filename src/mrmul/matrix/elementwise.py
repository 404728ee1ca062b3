"""Working on each value of a distributed matrix, wherever it lies."""

from dataclasses import replace

import numpy as np
from scipy.sparse import csr_array

from mrmul.matrix.row_bands import RowBands, with_bands
from mrmul.matrix.scipy_csr import csr_of


def total(matrix: RowBands) -> complex:
    """The sum of all values. Integers are summed in halves, which cannot wrap, into a Python integer. Collective."""

    def band_total(values: np.ndarray) -> complex:
        if values.dtype.kind in "fc" or values.itemsize < 8:
            return values.sum(dtype=None if values.dtype.kind in "fc" else np.int64).item()
        return (int((values >> 32).sum()) << 32) + int((values & 2**32 - 1).sum(dtype=np.uint64))

    return sum(matrix.group.allgather(sum(band_total(band.load().data) for band in matrix.bands)))


def converted(matrix: RowBands, dtype: np.dtype) -> RowBands:
    """The matrix with values of another type. Floats may round, and nothing else may change."""

    def convert(_: int, rows: csr_array) -> csr_array:
        with np.errstate(all="ignore"):
            values = (rows.data if dtype.kind in "bc" else rows.data.real).astype(dtype)
        rounds = dtype.kind == "c" or (dtype.kind == "f" and matrix.dtype.kind != "c")
        kept = np.isfinite(values) == np.isfinite(rows.data) if rounds else values == rows.data
        if dtype.kind != "b" and not kept.all():
            raise ValueError(f"the value {rows.data[~kept][0]} cannot be converted to {dtype}")
        return csr_of(values, rows.indices, rows.indptr, rows.shape)

    return replace(
        with_bands(matrix, convert, matrix.shape[1], dtype), is_dense=matrix.is_dense, listing=matrix.listing
    )
