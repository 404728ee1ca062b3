"""`prepare`: a product whose patterns stay while its values change."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any

from scipy.sparse import issparse

from mrmul.api.operands import Distributed, distributed_kind, group_of, like_operands, unwrapped
from mrmul.api.options import with_options
from mrmul.matrix.csr import by_row_blocks
from mrmul.matrix.row_bands import RowBands
from mrmul.matrix.scipy_csr import as_csr_array
from mrmul.matrix.validate import as_matrix, plain
from mrmul.runtime.comm import ALONE
from mrmul.runtime.ledger import Ledger
from mrmul.runtime.workspace import FilePath
from mrmul.spgemm.operand import Operand
from mrmul.spgemm.options import Options
from mrmul.spgemm.problem import check_shapes, mask_operand, typed_problem
from mrmul.spgemm.product import execute_product, keep_plan, workspace_of
from mrmul.spgemm.same_arguments import check_same_arguments, check_same_product
from mrmul_kernels.csr.matrix import Csr, same_items


@with_options(Options)
def prepare(a: object, b: object, options: Options) -> PreparedProduct:
    """Do once what depends only on the patterns of two sparse matrices. It takes `matmul`'s options.

    Call the result with matrices of the same patterns and any values: it gives what `matmul` would, sooner.
    """
    with group_of(a, b, options.mask).together():
        return PreparedProduct(a, b, options)


class PreparedProduct:
    """What `prepare` returns. On ranks, calling it is collective."""

    def __init__(self, a: object, b: object, options: Options) -> None:
        self._kind, group = distributed_kind(a, b, options.mask), group_of(a, b, options.mask)
        self._options = options = replace(options, mask=unwrapped(options.mask))
        self._workspace = workspace = workspace_of(group, options)
        check_same_product(group, unwrapped(a), unwrapped(b), options)
        if not all(
            getattr(side, "ndim", 0) == 2 and (issparse(side) or isinstance(side, Distributed))
            for side in (a, b)
        ):
            raise ValueError("prepare needs two sparse matrices: a dense operand has no pattern to reuse")
        first, second = as_matrix("A", unwrapped(a), 1), as_matrix("B", unwrapped(b), 0)
        check_shapes(first, second)
        # Copies, so that the caller may change the matrices in place.
        left = Operand.of("A", first, group, workspace.threads).mapped(_own_pattern)
        right = left if b is a else Operand.of("B", second, group, workspace.threads).mapped(_own_pattern)
        mask = mask_operand(options, (first.shape[0], second.shape[1]), workspace)
        self._patterns, self._mask = (left, right), mask and mask.mapped(_own_pattern)
        self._kept = keep_plan(typed_problem(left, right, self._mask, options, workspace))

    def __call__(
        self, a: object, b: object, *, out: FilePath | None = None, ledger: Ledger | None = None
    ) -> Any:
        """AB. Operands with another pattern are refused. `out` and `ledger` replace any that `prepare` was given."""
        group, options = self._workspace.group, self._options
        with group.together():
            if out is not None or ledger is not None:
                options = replace(options, out=out or options.out, ledger=ledger or options.ledger)
            check_same_arguments(group, A=unwrapped(a), B=unwrapped(b), out=out, ledger=ledger)
            left = self._like_prepared("A", unwrapped(a), self._patterns[0])
            is_same = b is a and self._patterns[0] is self._patterns[1]
            right = left if is_same else self._like_prepared("B", unwrapped(b), self._patterns[1])
            self._workspace.begin_run()
            result = execute_product(
                typed_problem(left, right, self._mask, options, self._workspace), options, self._kept
            )
            return like_operands(result, a, b, self._kind, group, is_dense=False)

    def _like_prepared(self, name: str, matrix: Any, known: Operand) -> Operand:
        group, same_pattern = self._workspace.group, partial(_same_pattern, threads=self._workspace.threads)
        refusal, is_scipy = (
            f"{name} does not have the pattern that this product was prepared for",
            issparse(matrix),
        )
        if not (is_scipy or isinstance(matrix, RowBands)) or matrix.shape != known.shape:
            raise ValueError(f"{refusal}: it must be sparse, of shape {known.shape}")
        if not is_scipy and matrix.group is not group and matrix.group.size + group.size > 2:
            raise ValueError(
                f"{name} is on another communicator than the one that this product was prepared on"
            )
        if is_scipy and matrix.format != ("csc" if known.transposed else "csr"):
            matrix = as_csr_array(Operand.of(name, matrix, ALONE, 1).whole()).asformat(
                "csc" if known.transposed else "csr"
            )
        if is_scipy and group.size == 1:  # the known pattern was checked, so an equal one need not be
            given = Csr(plain(matrix.indptr), plain(matrix.indices), plain(matrix.data), 0)
            if given.values.shape == given.indices.shape and same_pattern(given, next(known.stored_rows())):
                return known.mapped(lambda csr: csr._replace(values=given.values))._replace(
                    dtype=matrix.dtype
                )
        operand = Operand.of(name, matrix, group, self._workspace.threads)
        given_rows, known_rows = (
            [(band.first_row, band.rows) for band in side.stored] for side in (operand, known)
        )
        if operand.transposed != known.transposed or given_rows != known_rows:
            raise ValueError(f"{refusal}, or its rows lie on other ranks")
        if not all(map(same_pattern, operand.stored_rows(), known.stored_rows())):
            raise ValueError(f"{refusal}: prepare it again, or use matmul")
        return operand


def _own_pattern(block: Csr) -> Csr:
    return Csr(block.indptr.copy(), block.indices.copy(), block.values.copy(), block.columns)


def _same_pattern(given: Csr, known: Csr, threads: int) -> bool:
    def same_rows(first: int, stop: int) -> bool:
        rows, entries = slice(first, stop + 1), slice(known.indptr.item(first), known.indptr.item(stop))
        return same_items(given.indptr[rows], known.indptr[rows]) and same_items(
            given.indices[entries], known.indices[entries]
        )

    same_sizes = given.indptr.shape == known.indptr.shape and given.indices.shape == known.indices.shape
    return same_sizes and all(by_row_blocks(known.indptr, threads, same_rows, cost=0.4))
