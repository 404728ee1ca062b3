"""Estimating a result's size, and refusing one that cannot fit before the heavy work starts."""

from __future__ import annotations

import shutil
from pathlib import Path

import numpy as np

from mrmul.io.write import bytes_per_entry
from mrmul.matrix.row_block import Piece
from mrmul.model.planner import Planner
from mrmul.model.request import Request
from mrmul.runtime.budget import format_size
from mrmul.spgemm.analysis.sampling import gathered, sample_rows
from mrmul.spgemm.analysis.statistics import Survey
from mrmul.spgemm.execution import Execution
from mrmul.spgemm.operand import Operand, Tile
from mrmul_kernels.csr.matrix import Csr


class RowLengths:
    """A sink that keeps only the length of each row."""

    streams = True

    def __init__(self, rows: int) -> None:
        self.lengths = np.zeros(rows, np.int64)

    def add(self, first_row: int, rows: Csr) -> None:
        self.lengths[first_row : first_row + rows.rows] = np.diff(rows.indptr)


def estimate_entries(survey: Survey) -> int:
    """Compute some rows of the result, filters and all, and scale up. Collective."""
    rows, weights = sample_rows(survey)
    if not rows.size:
        return 0
    problem, group = survey.problem, survey.workspace.group

    def pick(first: int, block: Csr) -> Piece:
        return Piece.of_rows(block, first, rows[(first <= rows) & (rows < first + block.rows)] - first)

    def sampled(side: int, operand: Operand) -> Operand:
        block = gathered(survey, side, pick, rows)[1]
        own = [Tile(0, block.rows, lambda: block)] if group.rank == 0 else []
        starts = np.minimum(np.arange(group.size + 1), 1) * block.rows
        return Operand(group, (block.rows, block.columns), block.nnz, operand.dtype, False, own, starts, True)

    mask = None if problem.mask is None else sampled(2, problem.mask)
    small = Survey(problem._replace(a=sampled(0, problem.a), mask=mask), survey.workspace, lambda _: 0)
    small.share_b_of(survey)
    planner = Planner(small, Request(reproducible=False), group.size)
    counted = RowLengths(rows.size)
    Execution(small, planner.choose()).run(counted)
    survey.meter.sent += small.meter.sent
    return round(group.sum(counted.lengths) @ weights)


def result_bytes(survey: Survey, entries: int) -> int:
    """The memory that a result of so many entries takes."""
    # SciPy wants 64-bit indices beside a 64-bit indptr, and for a while both widths exist.
    widening = 8 * (entries >= 2**31 * survey.workspace.group.size)
    return entries * (survey.entry_bytes + widening) + 4 * survey.extent[0]


def check_memory(survey: Survey) -> None:
    """Collective."""
    ranks = survey.workspace.group.size
    if survey.fits(result_bytes(survey, survey.most_entries) / ranks):
        return
    size = result_bytes(survey, survey.result_entries())
    if not survey.fits(size / ranks):
        raise MemoryError(
            f"{_describe(survey, size)}, but the memory budget is {format_size(survey.memory)} on each of "
            f"{ranks} rank{'s' * (ranks > 1)}. Write it to a file (out=), keep less of it (top_k, threshold or "
            f"mask), or use {-(-size // survey.memory):,} or more ranks with this budget"
        )


def check_disk(survey: Survey, path: Path) -> None:
    """Collective."""
    free = min(survey.workspace.group.allgather(shutil.disk_usage(path.resolve().parent).free))
    per_entry = bytes_per_entry(path, survey.problem.algebra.dtype)
    if survey.most_entries * per_entry > free and (size := survey.result_entries() * per_entry) > free:
        raise OSError(
            f"{_describe(survey, size)}, but the disk of {path} has {format_size(free)} free. Keep less of it "
            "(top_k, threshold or mask), or write the file to a larger disk"
        )


def _describe(survey: Survey, size: int) -> str:
    return f"the result would have about {survey.result_entries():.2g} entries and take about {format_size(size)}"
