"""What the file tests share."""

import numpy as np
import scipy.sparse as sp

VALUE_TYPES = ["?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f4", "f8", "c8", "c16"]
SUFFIXES = ["mtx", "mtx.gz", "mtx.bz2", "mtx.xz", "npz", "bands", "npy", "csv", "tsv.gz", "txt", "parquet"]


def banner(words="coordinate real general"):
    return f"%%MatrixMarket matrix {words}\n"


def random_matrix(shape, dtype="f8", density=0.2, seed=0):
    """Canonical rows with no zeros, whose values span their type."""
    rng, dtype = np.random.default_rng(seed), np.dtype(dtype)
    pattern = sp.random_array(shape, density=density, format="csr", rng=rng)
    if dtype.kind in "iu":
        values = rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, pattern.nnz, dtype, endpoint=True) | 1
    else:
        real, imaginary = rng.normal(size=(2, pattern.nnz)) * 10.0 ** rng.integers(-9, 9, (2, pattern.nnz))
        values = (real + 1j * imaginary if dtype.kind == "c" else real).astype(dtype)
    return sp.csr_array((values, pattern.indices, pattern.indptr), shape=shape)


def assert_same(found, expected):
    """The same shape and stored entries, in canonical order."""
    expected = sp.csr_array(expected)
    assert isinstance(found, sp.csr_array)
    assert found.shape == expected.shape
    for name in ("indptr", "indices", "data"):
        np.testing.assert_array_equal(getattr(found, name), getattr(expected, name))


def whole(matrix):
    """Row bands as a csr_array on every rank, having checked what they say of themselves."""
    matrix = getattr(matrix, "by_rows", matrix)
    bands = [(band.first_row, band.rows, band.nnz, band.load()) for band in matrix.bands]
    blocks, row = [], 0
    for first_row, height, nnz, rows in (band for told in matrix.group.allgather(bands) for band in told):
        assert (first_row, height, nnz, matrix.dtype) == (row, rows.shape[0], rows.nnz, rows.dtype)
        blocks.append(rows)
        row += height
    return sp.vstack(blocks, format="csr") if blocks else sp.csr_array(matrix.shape, dtype=matrix.dtype)
