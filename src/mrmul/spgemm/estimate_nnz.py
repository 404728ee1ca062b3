"""Estimating a result's size from sampled rows, and refusing ahead one that is sure not to fit."""

import shutil
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mrmul.io.write import bytes_per_entry
from mrmul.matrix.numbering import Numbering
from mrmul.matrix.row_bands import Band
from mrmul.model.planner import Planner
from mrmul.model.request import Request
from mrmul.model.statistics import Sample
from mrmul.runtime.memory import format_size
from mrmul.runtime.task_store import TaskStore
from mrmul.spgemm.analysis.sampling import gathered, sample_inner, sample_rows
from mrmul.spgemm.analysis.statistics import OperandCounts
from mrmul.spgemm.operand import Operand
from mrmul.spgemm.passes import execute_plan
from mrmul.spgemm.plan import ProductPlan
from mrmul.spgemm.problem import Problem
from mrmul.spgemm.sinks import RowSink, filter_options, result_bytes, too_large
from mrmul_kernels.csr.matrix import Csr

# A result is sure to be too large if it still is without this many standard errors of its estimate.
_STANDARD_ERRORS = 4


class NnzEstimate(NamedTuple):
    """The entries of a result."""

    likely: int
    least: float
    """What it is all but sure to have."""


class OperandStatistics(OperandCounts):
    """The planner's `Statistics`: exact counts, samples, and the size of the result."""

    @cached_property
    def _samples(self) -> dict[int, Sample]:
        return {}

    def sample(self, entries: int) -> Sample:
        """Some inner indices, whose columns of A and rows of B have about this many entries."""
        if entries not in self._samples:
            self._samples[entries] = sample_inner(self, entries)
        return self._samples[entries]

    def forget_rows(self) -> None:
        super().forget_rows()
        self._samples.clear()

    def result_entries(self) -> int:
        """An estimate of the result's size."""
        return self.nnz_estimate.likely

    @cached_property
    def nnz_estimate(self) -> NnzEstimate:
        """Compute the sampled rows of the result, filters and all, and scale up."""
        rows, weights = sample_rows(self)
        lengths = self._lengths_of(rows) if rows.size else weights
        total, variance = lengths @ weights, lengths**2.0 @ (weights * (weights - 1))
        return NnzEstimate(min(round(total), self.nnz_bound), total - _STANDARD_ERRORS * variance**0.5)

    def _lengths_of(self, rows: np.ndarray) -> np.ndarray:
        problem, group, chosen = self.problem, self.workspace.group, Numbering.listing(rows)

        def sampled(side: int, operand: Operand) -> Operand:
            csr = gathered(self, side, lambda block: block.only(chosen), chosen)[1]
            own = [Band(0, csr.rows, csr.nnz, lambda: csr)] if group.rank == 0 else []
            starts = np.minimum(np.arange(group.size + 1), 1) * csr.rows
            return Operand(group, (csr.rows, csr.columns), csr.nnz, operand.dtype, False, own, starts, True)

        mask = None if problem.mask is None else sampled(2, problem.mask)
        problem = problem._replace(a=sampled(0, problem.a), mask=mask, request=Request(reproducible=False))
        small, sink = OperandStatistics(problem), _RowLengths(problem)
        small.share_b_of(self)
        small.nnz_estimate = NnzEstimate(0, 0)
        plan = ProductPlan(Planner(small, problem.request, group.size).choose())
        execute_plan(plan, small, sink, TaskStore(self.workspace), None)
        self.meter.sent += small.meter.sent
        return group.sum(sink.lengths)


class _RowLengths(RowSink):
    """Keeps only the length of each row."""

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        self.lengths = np.zeros(problem.shape[0], np.int64)

    def add(self, first_row: int, rows: Csr) -> None:
        self.lengths[first_row : first_row + rows.rows] = np.diff(rows.indptr)


def check_room(
    problem: Problem, out: Path | None, nnz_bound: int, estimate: Callable[[], NnzEstimate]
) -> None:
    """Refuse a result that is sure to exceed the disk of `out`, or with none the ranks' memory. Collective."""
    group, budget = problem.workspace.group, problem.workspace.budget
    if out is None:
        if not budget.is_negligible(bound := result_bytes(problem, nnz_bound) / group.size):
            limit = min(group.allgather(budget.limit))
            if bound > limit and result_bytes(problem, int((nnz := estimate()).least)) / group.size > limit:
                raise too_large(problem, "about", nnz.likely, limit)
        return
    free = min(group.allgather(shutil.disk_usage(out.resolve().parent).free))
    per_entry = bytes_per_entry(out, problem.types.dtype)
    if nnz_bound * per_entry > free and (nnz := estimate()).least * per_entry > free:
        raise OSError(
            f"the result would have about {nnz.likely:.2g} entries and take about "
            f"{format_size(nnz.likely * per_entry)}, but the disk of {out} has {format_size(free)} free. "
            f"Keep less of it ({filter_options(problem)}), or write the file to a larger disk"
        )
