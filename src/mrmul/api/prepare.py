"""`prepare`: a product whose patterns stay while its values change."""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import issparse

from mrmul.api.operands import as_operands, group_of, leading, like_operands, unwrapped
from mrmul.api.options import with_options
from mrmul.matrix.csr import by_row_blocks
from mrmul.matrix.dense_bands import DenseBands
from mrmul.matrix.labels import check_labels, labels_of
from mrmul.matrix.row_bands import RowBands
from mrmul.matrix.scipy_csr import as_csr_array
from mrmul.matrix.validate import Matrix, plain
from mrmul.runtime.comm import ALONE
from mrmul.runtime.ledger import Ledger
from mrmul.runtime.stopping import stop_if_asked
from mrmul.runtime.workspace import FilePath
from mrmul.spgemm.halo import HaloProduct
from mrmul.spgemm.operand import Operand
from mrmul.spgemm.options import Options
from mrmul.spgemm.problem import check_shapes, mask_operand, typed_problem
from mrmul.spgemm.product import execute_product, keep_plan, multiply_on, workspace_of
from mrmul.spgemm.same_arguments import check_same_arguments, check_same_product
from mrmul.spgemm.spmm import ARRAYS, arranged, has_dense_result
from mrmul_kernels.csr.matrix import Csr, same_items


class _Repeat(NamedTuple):
    """The usual call of an iteration: the prepared `DistMatrix` itself, times another `DistArray` like the first."""

    product: HaloProduct
    matrix: RowBands
    dtype: np.dtype
    shape: tuple[int, int]

    def suits(self, a: object, b: object) -> bool:
        left, right, split = unwrapped(a), unwrapped(b), self.product.split
        return (
            isinstance(left, RowBands) and left.bands is self.matrix.bands and left.transposed == self.matrix.transposed
            and isinstance(right, DenseBands) and right.group is left.group
            and (right.dtype, right.shape) == (self.dtype, self.shape)
            and (right.starts is split or right.starts.tobytes() == split.tobytes())
        )  # fmt: skip


class PreparedProduct:
    """What `prepare` returns. On ranks, calling it is collective."""

    _repeat: _Repeat | None = None

    def __init__(self, a: object, b: object, options: Options) -> None:
        group, self._masked_by = group_of(a, b, options.mask), leading(options.mask)
        self._options = options = replace(options, mask=unwrapped(options.mask))
        self._workspace = workspace = workspace_of(group, options)
        first, second = as_operands(a, b)
        check_same_product(group, first, second, options)
        if check_labels(first, second, options.mask):
            raise TypeError("prepare takes no Labelled operands: give it their `matrix`")
        if all(isinstance(side, ARRAYS) for side in (first, second)):
            raise ValueError("prepare needs a sparse matrix: dense operands have no pattern to reuse")
        check_shapes(first, second, group.size)
        left = self._pattern_of("A", first)
        right = left if b is a else self._pattern_of("B", second)
        self._patterns = left, right
        # Only a DistMatrix is kept, which cannot change, and so need not be compared when it comes again.
        self._given = [side if isinstance(side, RowBands) else None for side in (first, second)]
        if left and right:
            mask = mask_operand(options, (first.shape[0], second.shape[1]), workspace)
            self._mask = mask and mask.mapped(_own_pattern)
            self._kept = keep_plan(typed_problem(left, right, self._mask, options, workspace))
        elif isinstance(first, DenseBands) or isinstance(second, DenseBands):
            product = arranged(first, second, options, workspace)  # which leaves its plans with the matrix
            # The type of a product of integers depends on their values.
            if (
                product
                and product.by_halo
                and self._given[0]
                and product.types.dtype.kind in "fc"
                and not options.ledger
            ):
                self._repeat = _Repeat(
                    product.by_halo, self._given[0], product.right.dtype, product.right.shape
                )

    def _pattern_of(self, name: str, matrix: Matrix) -> Operand | None:
        if isinstance(matrix, ARRAYS):
            return None
        operand = Operand.of(name, matrix, self._workspace.group, self._workspace.threads)
        # A copy, so that the caller may change the matrix in place.
        return operand if isinstance(matrix, RowBands) and matrix.in_memory else operand.mapped(_own_pattern)

    def __call__(
        self, a: object, b: object, *, out: FilePath | None = None, ledger: Ledger | None = None
    ) -> Any:
        """AB. Operands with another pattern are refused. `out` and `ledger` replace any that `prepare` was given."""
        workspace, options, (known_a, known_b) = self._workspace, self._options, self._patterns
        with workspace.group.together():
            if self._repeat is not None:
                is_unusual = not (out is None and ledger is None and self._repeat.suits(a, b))
                with workspace.group.collective(is_unusual) as is_unusual_anywhere:
                    pass
                if not is_unusual_anywhere:
                    array: Any = b
                    return array.dense_result(self._repeat.product(array.stored, None, _heed_stop), a, b)
            if out is not None or ledger is not None:
                options = replace(options, out=out or options.out, ledger=ledger or options.ledger)
            workspace.begin_run()
            first, second = as_operands(a, b)
            check_same_arguments(workspace.group, A=first, B=second, out=out, ledger=ledger)
            left = self._like_prepared(0, first)
            right = left if b is a and known_a is known_b else self._like_prepared(1, second)
            if left and right:
                problem = typed_problem(left, right, self._mask, options, workspace)
                result, is_dense = execute_product(problem, options, self._kept), False
            else:
                result, is_dense = (
                    multiply_on(first, second, options, workspace),
                    has_dense_result(first, second, options),
                )
            return like_operands(result, a, b, leading(a, b, self._masked_by), is_dense)

    def _like_prepared(self, side: int, matrix: Any) -> Operand | None:
        """A sparse operand, once it is known to have the prepared pattern."""
        group, name, known, given = self._workspace.group, "AB"[side], self._patterns[side], self._given[side]
        is_scipy = issparse(matrix)
        if (
            isinstance(matrix, RowBands | DenseBands)
            and matrix.group is not group
            and matrix.group.size + group.size > 2
        ):
            raise ValueError(
                f"{name} is on another communicator than the one that this product was prepared on"
            )
        if labels_of(matrix):
            raise TypeError(f"{name} is Labelled: give a prepared product its `matrix`")
        if known is None:
            if not isinstance(matrix, ARRAYS):
                raise ValueError(f"{name} must be dense, as it was when this product was prepared")
            return None
        if (
            given
            and isinstance(matrix, RowBands)
            and matrix.bands is given.bands
            and matrix.transposed == given.transposed
        ):
            return known
        refusal = f"{name} does not have the pattern that this product was prepared for"
        same_pattern = partial(_same_pattern, threads=self._workspace.threads)
        if not (is_scipy or isinstance(matrix, RowBands)) or matrix.shape != known.shape:
            raise ValueError(f"{refusal}: it must be sparse, of shape {known.shape}")
        if is_scipy and matrix.format != ("csc" if known.transposed else "csr"):
            matrix = as_csr_array(Operand.of(name, matrix, ALONE, 1).whole()).asformat(
                "csc" if known.transposed else "csr"
            )
        if is_scipy and group.size == 1:  # the known pattern was checked, so an equal one need not be
            own = Csr(plain(matrix.indptr), plain(matrix.indices), plain(matrix.data), 0)
            if own.values.shape == own.indices.shape and same_pattern(own, next(known.stored_rows())):
                return known.mapped(lambda csr: csr._replace(values=own.values))._replace(dtype=matrix.dtype)
        operand = Operand.of(name, matrix, group, self._workspace.threads)
        given_rows, known_rows = (
            [(band.first_row, band.rows) for band in side.stored] for side in (operand, known)
        )
        if operand.transposed != known.transposed or given_rows != known_rows:
            raise ValueError(f"{refusal}, or its rows lie on other ranks")
        if not all(map(same_pattern, operand.stored_rows(), known.stored_rows(), strict=True)):
            raise ValueError(f"{refusal}: prepare it again, or use matmul")
        if given and not is_scipy and "halos" in given.derived:
            matrix.derived.setdefault("halos", given.derived["halos"])
        return operand


@with_options(Options)
def prepare(a: object, b: object, options: Options) -> PreparedProduct:
    """Do once what depends only on the patterns of the sparse operands. It takes `matmul`'s options.

    Call the result with operands of the same patterns and any values: it gives what `matmul` would, sooner.
    """
    with group_of(a, b, options.mask).together():
        return PreparedProduct(a, b, options)


def _heed_stop(_: float) -> None:
    stop_if_asked()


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
