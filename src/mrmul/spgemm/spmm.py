"""The plain product where an operand is a NumPy array, and so is the result."""

from __future__ import annotations

from typing import Any

import numpy as np

from mrmul.matrix.validate import plain
from mrmul.runtime.budget import format_size
from mrmul.runtime.workspace import Workspace
from mrmul.spgemm.dtypes import choose_algebra
from mrmul.spgemm.local.spmm import dense_times_dense, sparse_times_dense
from mrmul.spgemm.operand import Operand
from mrmul.spgemm.problem import check_shapes


def dense_product(a: Any, b: Any, workspace: Workspace) -> np.ndarray | None:
    """AB, whole on every rank, or None if its type needs the sparse kernels. Collective."""
    group = workspace.group
    with group.together():
        check_shapes(a, b)
        turned = isinstance(a, np.ndarray) and not isinstance(b, np.ndarray)  # AB = (BᵀAᵀ)ᵀ
        left, right = (b, a.T) if turned else (a, b)
        if not isinstance(left, np.ndarray):
            left = Operand.of("B" if turned else "A", left, group, workspace.threads)
            left = left._replace(shape=left.shape[::-1], transposed=not left.transposed) if turned else left

    def bounds() -> tuple[int, int, int]:
        return _magnitude(left), _magnitude(right), a.shape[1]

    algebra = choose_algebra("plus_times", a.dtype, b.dtype, bounds)
    dtype, shape = algebra.ring.dtype, (left.shape[0], right.shape[1])
    with group.together():
        if not workspace.fits(size := shape[0] * shape[1] * algebra.dtype.itemsize):
            raise MemoryError(
                f"the dense result would take {format_size(size)}, but the memory budget is "
                f"{format_size(workspace.memory)}. Write it to a file (out=), or keep less of it (top_k)"
            )
    if isinstance(left, np.ndarray):
        if dtype.kind in "iu" and np.prod(bounds(), dtype=object) <= 2**53:  # floats hold it exactly
            dtype = np.dtype(np.float64)
        if dtype.kind in "iu" or algebra.ring.is_wide:
            return None
        product = dense_times_dense(
            left.astype(dtype, copy=False), right.astype(dtype, copy=False), workspace.threads, lambda _: None
        )
        return product.astype(algebra.dtype, copy=False)
    if algebra.ignores_values or algebra.ring.is_wide:
        return None
    right, result = plain(right, dtype), None
    for tile in left.mapped(algebra.operand).tiles():
        rows = sparse_times_dense(algebra.ring, tile.load(), right, workspace.threads, lambda _: None)
        if result is None and rows.shape == shape:
            result = rows
        else:
            result = np.zeros(shape, dtype) if result is None else result
            result[tile.first_row : tile.first_row + tile.rows] += rows
    result = algebra.result(group.sum(np.zeros(shape, dtype) if result is None else result))
    return result.T if turned else result


def _magnitude(operand: Operand | np.ndarray) -> int:
    if isinstance(operand, Operand):
        return operand.largest_magnitude()
    return max(abs(int(operand.min(initial=0))), int(operand.max(initial=0)))
