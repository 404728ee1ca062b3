"""Where one operand has few entries, taking only the part of the other that they meet. The rest is never checked."""

import numpy as np
from scipy.sparse import issparse, sparray

from mrmul.matrix.coo import Entries, index_type
from mrmul.matrix.csr import by_row_blocks, stored_columns, take_rows
from mrmul.matrix.numbering import Numbering
from mrmul.matrix.scipy_csr import as_csr_array, check_indices, check_indptr, from_entries
from mrmul.matrix.validate import plain, promoted, stored_arrays
from mrmul.runtime.workspace import Workspace
from mrmul.spgemm.operand import Operand
from mrmul_kernels.csr.convert import find_entries
from mrmul_kernels.csr.matrix import Csr
from mrmul_kernels.memory import zeros

_LEAST_LARGE, _INNER_INDICES_AN_ENTRY = 2**16, 8


def touched_operands(a: sparray, b: sparray, workspace: Workspace) -> tuple[Operand, Operand] | None:
    """A lone process's SciPy operands with only the inner indices that the small one uses, if that is worth it.

    Each keeps the `nnz` of the whole matrix, which is the ledger's input.
    """
    few, group, threads = a.shape[1] // _INNER_INDICES_AN_ENTRY, workspace.group, workspace.threads
    if _is_large(b, "csr", "csc") and _has_at_most(a, few) and not _is_mostly_empty(b):
        small, large = Operand.of("A", a, group, threads), b
    elif _is_large(a, "csc") and _has_at_most(b, few):
        small, large = Operand.of("B", b, group, threads), a
    else:
        return None
    name, stored = "B" if large is b else "A", next(small.stored_rows())
    if small.transposed == (large is b):  # its stored rows are the inner index
        used = Numbering.listing(np.flatnonzero(stored.indptr[1:] != stored.indptr[:-1]))
        stored = take_rows(stored, used.indices())
    else:
        used = Numbering.of(stored_columns(stored))
        stored = used.applied(stored)
    promoted(large.dtype, large.dtype)  # which refuses types that kernels cannot take
    arrays = stored_arrays(name, large)
    arrays = arrays._replace(values=plain(arrays.values))
    is_by_inner = large is a or b.format == "csr"
    met = (_rows if is_by_inner else _columns)(name, arrays, used, threads)
    little = as_csr_array(stored)
    parts = (little.T if small.transposed else little), (met if large is b else met.T)
    sides = [
        Operand.of(name, part, group, threads)._replace(nnz=nnz, dtype=dtype)
        for part, nnz, dtype in zip(parts, (small.nnz, arrays.nnz), (small.dtype, large.dtype), strict=True)
    ]
    return (sides[0], sides[1]) if large is b else (sides[1], sides[0])


def _is_large(matrix: sparray, *formats: str) -> bool:
    if getattr(matrix, "format", None) not in formats or matrix.data.size < _LEAST_LARGE:
        return False
    return matrix.indptr.dtype.kind == matrix.indices.dtype.kind == "i" and matrix.dtype != np.float16


def _has_at_most(matrix: sparray, entries: int) -> bool:
    return (
        issparse(matrix) and (matrix.data.size if matrix.format in ("csr", "csc") else matrix.nnz) <= entries
    )


def _is_mostly_empty(b: sparray) -> bool:
    """Whether a flag for each of the rows of a CSC matrix would outweigh its entries."""
    return b.format == "csc" and b.shape[0] > 16 * b.data.size


def _rows(name: str, arrays: Csr, used: Numbering, threads: int) -> sparray:
    """Some stored rows of unchecked arrays."""
    rows = used.indices()
    extents = np.column_stack([arrays.indptr.take(rows), arrays.indptr[1:].take(rows)])
    check_indptr(f"{name} is corrupt", np.append(extents, arrays.nnz), arrays.indices.size)
    taken = take_rows(arrays, rows, threads)
    check_indices(f"{name} is corrupt", taken.indices, arrays.columns, "column" if name == "B" else "row")
    return as_csr_array(taken)


def _columns(name: str, arrays: Csr, used: Numbering, threads: int) -> sparray:
    """Some stored columns of unchecked arrays, as rows."""
    check_indptr(f"{name} is corrupt", arrays.indptr, arrays.indices.size)
    wanted = zeros(arrays.columns + 1, np.uint8)
    wanted[used.indices()] = wanted[-1] = 1

    def find(first: int, stop: int) -> Entries:
        # On ordinary pages, since little of it is touched.
        found = np.empty(
            2 * (arrays.indptr.item(stop) - arrays.indptr.item(first)), index_type(max(arrays.nnz, stop))
        )
        count = find_entries(arrays.indptr, arrays.indices, wanted, found, first, stop)
        rows, positions = found[: 2 * count].reshape(-1, 2).T
        check_indices(f"{name} is corrupt", inner := arrays.indices.take(positions), arrays.columns, "row")
        return Entries(used.local(inner), rows, arrays.values.take(positions))

    parts = by_row_blocks(arrays.indptr, threads, find, cost=0.5)
    return from_entries(parts, 0, (used.size, arrays.rows), arrays.values.dtype)
