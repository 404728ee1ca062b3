"""Checking a caller's SciPy or NumPy matrix, once, and putting it in the kernels' form. It is never changed."""

import os
from functools import cache
from types import SimpleNamespace
from typing import Any, cast

import numpy as np
from numpy.typing import DTypeLike
from scipy.sparse import csr_array, issparse, sparray

from mrmul.matrix.convert import from_blocks, from_diagonals, with_rows_sorted
from mrmul.matrix.coo import Entries, checked_shape, index_type, value_type
from mrmul.matrix.csr import by_row_blocks
from mrmul.matrix.dense_bands import DenseBands
from mrmul.matrix.row_bands import RowBands
from mrmul.matrix.scipy_csr import (
    as_csr_array,
    canonical,
    check_indices,
    check_indptr,
    csr_of,
    every_entry,
    from_dense,
    from_entries,
)
from mrmul_kernels.csr.matrix import BAD_INDEX, BAD_INDPTR, CANONICAL, Csr, inspect_rows

type Matrix = sparray | np.ndarray | RowBands | DenseBands
"""An operand with two dimensions. SciPy's older matrix classes serve as `sparray` too."""
MOST_ROWS = 2**31 - 1
_INSPECTED_AT_ONCE = 2**12
_CONVERSIONS = {
    "anndata": "X.X",
    "cupy": "X.get()",
    "cupyx": "X.get()",
    "dask": "X.compute()",
    "graphblas": "graphblas.io.to_scipy_sparse(X)",
    "igraph": "X.get_adjacency_sparse()",
    "networkx": "networkx.to_scipy_sparse_array(X)",
    "petsc4py": "DistMatrix.from_rows of a csr_array of X.getValuesCSR()[::-1]",
    "sparse": "X.to_scipy_sparse()",
}
"""By library: how its matrix X becomes an operand."""


@cache
def promoted(left: np.dtype, right: np.dtype) -> np.dtype:
    """As in NumPy, except that integers are always 64 bits wide and stay integers."""
    for dtype in (left, right):
        if dtype.kind not in "biufc" or dtype.itemsize > (16 if dtype.kind == "c" else 8):
            raise ValueError(
                f"values of type {dtype} are not supported: use bool, integers, float32, float64, complex64 "
                "or complex128"
            )
    kinds = {left.kind, right.kind}
    if kinds & {"f", "c"}:
        return np.result_type(np.result_type(left, right), np.float32)
    if kinds == {"b"}:
        return np.dtype(bool)
    return np.dtype(np.uint64 if "i" not in kinds and 8 in (left.itemsize, right.itemsize) else np.int64)


def as_matrix(name: str, operand: object, vector_axis: int) -> Matrix:
    """A caller's operand with two dimensions. A vector lies along the given axis."""
    if isinstance(operand, RowBands | DenseBands):
        return operand
    if isinstance(operand, np.ma.MaskedArray):
        raise ValueError(f"{name} is a masked array: fill it first, or pass a sparse matrix")
    matrix: Matrix = operand if issparse(operand) else as_array(name, operand)
    if matrix.ndim == 2:
        return matrix
    if matrix.ndim != 1:
        raise ValueError(f"{name} must be a matrix or a vector, but has {matrix.ndim} dimensions")
    return cast(np.ndarray, matrix).reshape((1, matrix.shape[0]) if vector_axis else (matrix.shape[0], 1))


def as_array(name: str, operand: object) -> np.ndarray:
    """A caller's dense operand. Another library's sparse one is refused, and never made dense."""
    if type(operand) is np.ndarray:
        return operand
    kind = type(operand)
    library, types = kind.__module__.partition(".")[0], getattr(operand, "dtypes", ())
    advice = _CONVERSIONS.get(library)
    if library == "pandas":
        is_sparse = any(hasattr(dtype, "fill_value") for dtype in (types if np.iterable(types) else [types]))
        advice = "X.sparse.to_coo()" if is_sparse or kind.__name__ == "SparseArray" else None
    elif library == "torch":
        is_sparse = "sparse" in str(getattr(operand, "layout", ""))
        advice = (
            "scipy.sparse.coo_array((X.values(), X.indices()), X.shape), from X.to_sparse_coo().coalesce()"
            if is_sparse
            else None
        )
    if advice is None and ((array := np.asarray(operand)).ndim or array.dtype.kind in "biufc"):
        return array
    if isinstance(operand, str | os.PathLike):
        advice = "mrmul.read(X)"
    advice = advice or "scipy.sparse.csr_array(X) or numpy.asarray(X), if it has such a form"
    raise TypeError(
        f"{name} is a {f'{library}.' * (library != 'builtins')}{kind.__name__}, which mrmul does not take: use {advice}"
    )


def plain(array: np.ndarray, dtype: DTypeLike | None = None) -> np.ndarray:
    """The array as Numba's usual type: anything else would compile every kernel again."""
    if array.flags.carray and (array.dtype == dtype if dtype is not None else array.dtype.isnative):
        return array
    array = np.require(array, dtype or array.dtype.newbyteorder("="), ["C", "A", "E"])
    if array.flags.writeable:
        return array
    # Kernels never write to an operand, so a read-only one can pass as writable without a copy.
    interface = {**array.__array_interface__, "data": (array.ctypes.data, False)}
    return np.asarray(SimpleNamespace(__array_interface__=interface, owner=array))


def as_block(rows: sparray, columns: int) -> Csr:
    """Sound CSR arrays as a block."""
    nnz = rows.indptr.item(-1)
    indices, values = rows.indices, rows.data
    if indices.size > nnz:
        indices, values = indices[:nnz], values[:nnz]
    return Csr(
        plain(rows.indptr, index_type(nnz)), plain(indices, index_type(columns)), plain(values), columns
    )


def from_sparse(name: str, matrix: sparray, threads: int) -> tuple[Csr, bool]:
    """A two-dimensional SciPy matrix as a canonical block, and whether the block is its transpose."""
    form, shape = matrix.format, matrix.shape
    if form not in ("csr", "csc"):
        # Triplets can be stored either way, and `indptr` follows the rows.
        transposed = shape[0] > max(2**22, 4 * shape[1], 4 * matrix.nnz)
        block = None if transposed or shape[0] > MOST_ROWS else _from_structured(name, matrix, threads)
        return block or _from_triplets(name, matrix, transposed), transposed
    arrays, transposed = stored_arrays(name, matrix), form == "csc"
    is_canonical = _is_canonical(name, arrays, "row" if transposed else "column", threads)
    block = as_block(matrix, arrays.columns)
    if is_canonical:
        return block, transposed
    block = block._replace(values=_summable(block.values))
    if (ordered := with_rows_sorted(block, threads)) is None:
        copied = csr_of(
            block.values.copy(), block.indices.copy(), block.indptr.copy(), (block.rows, block.columns)
        )
        ordered = as_block(canonical(name, copied, "sum"), block.columns)
    return ordered, transposed


def stored_arrays(name: str, matrix: sparray) -> Csr:
    """The arrays of a CSR, CSC or BSR matrix, once their sizes are known to agree. Their items are unchecked."""
    height, width = getattr(matrix, "blocksize", (1, 1))
    rows, columns = matrix.shape[::-1] if matrix.format == "csc" else matrix.shape
    indptr, indices, values = matrix.indptr, matrix.indices, matrix.data
    if not (
        indptr.shape == (rows // height + 1,)
        and indptr.dtype.kind in "iu"
        and indices.dtype.kind in "iu"
        and indices.ndim == 1
        and values.ndim == (3 if matrix.format == "bsr" else 1)
        and indices.size == len(values)
        and indptr.item(0) == 0
    ):
        raise ValueError(
            f"{name} is corrupt: it needs an integer indptr of {rows // height + 1:,} items that starts at 0, and as "
            "many integer indices as values"
        )
    return Csr(plain(indptr), plain(indices), values, columns // width)


def _is_canonical(name: str, arrays: Csr, axis: str, threads: int) -> bool:
    """Whether each row's indices rise. Arrays that point outside the matrix are a ValueError."""
    indptr, indices, _, columns = arrays

    def inspect(first: int, stop: int) -> int:
        return inspect_rows(indptr, indices, columns, np.empty(_INSPECTED_AT_ONCE, np.uint8), first, stop)

    ends_well = 0 <= indptr.item(-1) <= indices.size
    state = max(by_row_blocks(indptr, threads, inspect, cost=0.5)) if ends_well else BAD_INDPTR
    if state == BAD_INDPTR:
        check_indptr(f"{name} is corrupt", indptr, indices.size)
    if state == BAD_INDEX:
        check_indices(f"{name} is corrupt", indices[: indptr[-1]], columns, axis)
    return state == CANONICAL


def _from_structured(name: str, matrix: sparray, threads: int) -> Csr | None:
    """A DIA or BSR matrix with no repeated entries, without a detour through triplets."""
    if matrix.format == "dia" and matrix.data.ndim == 2 and matrix.offsets.shape == matrix.data.shape[:1]:
        return from_diagonals(plain(_summable(matrix.data)), matrix.offsets, matrix.shape, threads)
    if matrix.format == "bsr" and _is_canonical(
        name, blocks := stored_arrays(name, matrix), "block column", threads
    ):
        height, width = matrix.blocksize
        return from_blocks(
            blocks._replace(values=plain(_summable(blocks.values)).ravel()), height, width, threads
        )
    return None


def _summable(values: np.ndarray) -> np.ndarray:
    """Repeated entries add up, and narrow integers must not wrap as they do."""
    return values.astype(promoted(values.dtype, values.dtype), copy=False)


def _from_triplets(name: str, matrix: sparray, transposed: bool) -> Csr:
    if matrix.format == "bsr":
        check_indptr(f"{name} is corrupt", matrix.indptr, matrix.indices.size)
    triplets = matrix.tocoo()
    (rows, columns), shape = triplets.coords, triplets.shape
    if not rows.shape == columns.shape == triplets.data.shape:
        raise ValueError(f"{name} is corrupt: its rows, columns and values differ in number")
    check_indices(f"{name} is corrupt", rows, shape[0], "row")
    check_indices(f"{name} is corrupt", columns, shape[1], "column")
    if transposed:
        rows, columns, shape = columns, rows, shape[::-1]
    if shape[0] > MOST_ROWS:
        raise ValueError(f"{name} has {shape[0]:,} rows, and the limit is {MOST_ROWS:,}")
    values = _summable(triplets.data)
    entries = Entries(plain(rows), columns, values)
    return as_block(canonical(name, from_entries([entries], 0, shape, values.dtype), "sum"), shape[1])


def dense_as_block(matrix: np.ndarray) -> Csr:
    """A two-dimensional array as a block that stores every entry, zeros too."""
    values, indices, indptr = every_entry(plain(matrix, np.float32 if matrix.dtype == np.float16 else None))
    return Csr(indptr, indices, values, matrix.shape[1])


def as_rows(where: str, matrix: Any, threads: int = 1) -> csr_array:
    """A caller's matrix as canonical rows of its own type. They may share its memory."""
    matrix = matrix if issparse(matrix) else as_array(where, matrix)
    shape, dtype = checked_shape(where, matrix.shape), value_type(where, matrix.dtype)
    if not issparse(matrix):
        return from_dense(matrix.reshape(shape).astype(dtype, copy=False), keep_zeros=False)
    csr, transposed = from_sparse(where, matrix if matrix.ndim == 2 else matrix.reshape(shape), threads)
    rows = as_csr_array(csr).T.tocsr() if transposed else as_csr_array(csr)
    # Narrow integers were widened, in case repeated entries had to be added up.
    sums, rows.data = rows.data, rows.data.astype(dtype, copy=False)
    if sums.dtype != dtype and not np.array_equal(sums, rows.data):
        raise OverflowError(f"{where}: repeated entries add up to more than {dtype} holds")
    return rows
