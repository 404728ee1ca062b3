"""`prepare`: a product whose patterns stay while its values change."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from scipy.sparse import issparse

from mrmul.api.distmatrix import DistMatrix, as_distributed, collective, group_of
from mrmul.api.matmul import deliver
from mrmul.matrix.csr import by_pieces
from mrmul.matrix.validate import plain
from mrmul.model.planner import Planner
from mrmul.model.request import Request
from mrmul.runtime.ledger import Ledger
from mrmul.runtime.workspace import FilePath, Size, Workspace
from mrmul.spgemm.analysis.estimate_nnz import check_memory, estimate_entries
from mrmul.spgemm.analysis.statistics import OperandStatistics
from mrmul.spgemm.execution import Execution
from mrmul.spgemm.local.symbolic import SymbolicProduct
from mrmul.spgemm.mapreduce.scatter_plan import Rerun, ScatterPlan, numbered, select, selection
from mrmul.spgemm.operand import Operand
from mrmul.spgemm.problem import Meaning, Problem, check_shapes, mask_operand, typed
from mrmul.spgemm.same_arguments import check_same_arguments, check_same_product
from mrmul.spgemm.sinks import finished, like_operands
from mrmul_kernels.csr.matrix import Csr, same_items


@collective
def prepare(
    a: Any,
    b: Any,
    *,
    algorithm: str = "auto",
    grid: str | Sequence[int] | None = None,
    mapping: str | None = None,
    max_q: int | None = None,
    max_w: int | None = None,
    reproducible: bool = True,
    threads: int | None = None,
    memory: Size | None = None,
    scratch: FilePath | None = None,
    **meaning: Any,
) -> PreparedProduct:
    """Do once what depends only on the patterns of two sparse matrices. It takes `matmul`'s options.

    Call the result with matrices of the same patterns and any values: it gives what `matmul` would, sooner.
    """
    group = group_of(a, b, meaning.get("mask"))
    with group.together():
        workspace = Workspace(group, threads, memory, scratch)
        request = Request.of(algorithm, grid, mapping, max_q, max_w, reproducible)
        asked = Meaning(**meaning)
    check_same_product(group, a, b, asked, request, memory)
    return PreparedProduct(a, b, asked, request, workspace)


class PreparedProduct:
    """What `prepare` returns. On ranks, calling it is collective."""

    def __init__(self, a: Any, b: Any, meaning: Meaning, request: Request, workspace: Workspace) -> None:
        self._meaning, self._workspace = meaning, workspace
        self._distributed = any(isinstance(matrix, DistMatrix) for matrix in (a, b, meaning.mask))
        with workspace.group.together():
            if not all(
                getattr(side, "ndim", 0) == 2 and (issparse(side) or isinstance(side, DistMatrix))
                for side in (a, b)
            ):
                raise ValueError("prepare needs two sparse matrices: a dense operand has no pattern to reuse")
            check_shapes(a, b)
            # Copies, so that the caller may change the matrices in place.
            left = Operand.of("A", a, workspace.group, workspace.threads).mapped(_own_pattern)
            right = (
                left
                if b is a
                else Operand.of("B", b, workspace.group, workspace.threads).mapped(_own_pattern)
            )
            mask = mask_operand(meaning, (a.shape[0], b.shape[1]), workspace)
        self._patterns, self._mask = (left, right), mask and mask.mapped(_own_pattern)
        problem = typed(left, right, self._mask, meaning)
        # Two passes must not be chosen because these particular values happen to sum exactly.
        self._survey = OperandStatistics(
            problem, workspace, estimate_entries, every_row=bool(request.limits), any_values=True
        )
        self._layout = Planner(self._survey, request, workspace.group.size).choose()
        self._is_direct = (not self._distributed or problem.is_one_block) and request.is_automatic
        self._routes: ScatterPlan | None = None
        self._direct: _Direct | None = None
        # Stored zeros count as absent in some semirings, so there the values decide the pattern.
        self._is_reusable = left.in_memory and right.in_memory and not problem.algebra.ignores_values
        if self._is_reusable and self._is_direct:
            check_memory(self._survey)
            self._direct = _Direct(problem, workspace)
        elif self._is_reusable:
            self._routes = ScatterPlan(self._survey, self._layout)

    def __call__(self, a: Any, b: Any, *, out: FilePath | None = None, ledger: Ledger | None = None) -> Any:
        """AB. Operands with another pattern are refused."""
        with self._workspace.group.together():
            return self._multiply(a, b, out, ledger)

    def _multiply(self, a: Any, b: Any, out: FilePath | None, ledger: Ledger | None) -> Any:
        check_same_arguments(self._workspace.group, A=a, B=b, out=out, ledger=ledger)
        with self._workspace.group.together():
            left = self._like_prepared("A", a, self._patterns[0])
            same = b is a and self._patterns[0] is self._patterns[1]
            right = left if same else self._like_prepared("B", b, self._patterns[1])
        problem = typed(left, right, self._mask, self._meaning)
        reusable = self._is_reusable and not problem.algebra.ignores_values
        if reusable and self._direct is not None and out is None and ledger is None:
            rows = self._direct.run(problem)
            return (
                as_distributed(rows, left.group)
                if self._distributed
                else like_operands(rows, a, b, plain=False)
            )
        if reusable:
            self._routes = self._routes or ScatterPlan(self._survey, self._layout)
            execution: Execution = Rerun(self._survey.with_values(problem), self._routes)
        else:
            execution = Execution(OperandStatistics(problem, self._workspace, estimate_entries), self._layout)
        result = deliver(execution, out, ledger)
        return (
            result
            if result is None or self._distributed
            else like_operands(result.own_rows(), a, b, plain=False)
        )

    def _like_prepared(self, name: str, matrix: Any, known: Operand) -> Operand:
        group, same_pattern = self._workspace.group, partial(_same_pattern, threads=self._workspace.threads)
        refusal = f"{name} does not have the pattern that this product was prepared for"
        if not (issparse(matrix) or isinstance(matrix, DistMatrix)) or matrix.shape != known.shape:
            raise ValueError(f"{refusal}: it must be sparse, of shape {known.shape}")
        if (
            isinstance(matrix, DistMatrix)
            and matrix.group is not group
            and matrix.group.size + group.size > 2
        ):
            raise ValueError(
                f"{name} is on another communicator than the one that this product was prepared on"
            )
        if issparse(matrix) and group.size == 1 and matrix.format == ("csc" if known.transposed else "csr"):
            given = Csr(plain(matrix.indptr), plain(matrix.indices), plain(matrix.data), 0)
            if given.values.shape == given.indices.shape and same_pattern(given, next(known.stored_blocks())):
                return known.mapped(lambda block: block._replace(values=given.values))._replace(
                    dtype=matrix.dtype
                )
        if issparse(matrix):
            matrix = Operand.of(name, matrix, group_of(), 1).stored_as(known.transposed)
        operand = Operand.of(name, matrix, group, self._workspace.threads)
        if operand.transposed != known.transposed or [t[:2] for t in operand.stored] != [
            t[:2] for t in known.stored
        ]:
            raise ValueError(f"{refusal}, or its rows lie on other ranks")
        if not all(map(same_pattern, operand.stored_blocks(), known.stored_blocks())):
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
    return same_sizes and all(by_pieces(known.indptr, threads, same_rows, cost=0.4))


class _Direct:
    """A prepared product in one process, which goes straight to its one reducer."""

    def __init__(self, problem: Problem, workspace: Workspace) -> None:
        self._blocks = [numbered(side).whole() for side in problem[:2]]
        self._orders = [selection(block.values) for block in self._blocks]
        self._blocks = [block._replace(values=np.empty(0)) for block in self._blocks]
        self._mask = problem.mask and problem.mask.whole()
        self._repeat = SymbolicProduct(workspace.threads, workspace.fits)
        self._product(problem)

    def _product(self, problem: Problem) -> Any:
        a, b = (
            block._replace(values=select(next(side.stored_blocks()).values, order))
            for block, side, order in zip(self._blocks, problem[:2], self._orders, strict=True)
        )
        return self._repeat.product(problem.algebra.ring, a, b, problem.filters._replace(mask=self._mask))

    def run(self, problem: Problem) -> Any:
        return finished(problem.algebra, self._product(problem).run())
