"""Estimating a result's size, and refusing one that cannot fit before the heavy work starts."""

from __future__ import annotations

import shutil
from pathlib import Path

import numpy as np

from mrmul.io.write import bytes_per_entry
from mrmul.matrix.row_block import RowBlock
from mrmul.model.planner import Planner
from mrmul.model.request import Request
from mrmul.runtime.budget import format_size
from mrmul.spgemm.analysis.sampling import gathered, sample_rows
from mrmul.spgemm.analysis.statistics import OperandStatistics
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


def estimate_entries(stats: OperandStatistics) -> int:
    """Compute some rows of the result, filters and all, and scale up. Collective."""
    rows, weights = sample_rows(stats)
    if not rows.size:
        return 0
    problem, group = stats.problem, stats.workspace.group

    def pick(first: int, block: Csr) -> RowBlock:
        return RowBlock.of_rows(block, first, rows[(first <= rows) & (rows < first + block.rows)] - first)

    def sampled(side: int, operand: Operand) -> Operand:
        block = gathered(stats, side, pick, rows)[1]
        own = [Tile(0, block.rows, lambda: block)] if group.rank == 0 else []
        starts = np.minimum(np.arange(group.size + 1), 1) * block.rows
        return Operand(group, (block.rows, block.columns), block.nnz, operand.dtype, False, own, starts, True)

    mask = None if problem.mask is None else sampled(2, problem.mask)
    small = OperandStatistics(
        problem._replace(a=sampled(0, problem.a), mask=mask), stats.workspace, lambda _: 0
    )
    small.share_b_of(stats)
    planner = Planner(small, Request(reproducible=False), group.size)
    counted = RowLengths(rows.size)
    Execution(small, planner.choose()).run(counted)
    stats.meter.sent += small.meter.sent
    return round(group.sum(counted.lengths) @ weights)


def result_bytes(stats: OperandStatistics, entries: int) -> int:
    """The memory that a result of so many entries takes."""
    # SciPy wants 64-bit indices beside a 64-bit indptr, and for a while both widths exist.
    widening = 8 * (entries >= 2**31 * stats.workspace.group.size)
    return entries * (stats.entry_bytes + widening) + 4 * stats.extent[0]


def check_memory(stats: OperandStatistics) -> None:
    """Collective."""
    ranks = stats.workspace.group.size
    if stats.fits(result_bytes(stats, stats.nnz_bound) / ranks):
        return
    size = result_bytes(stats, stats.result_entries())
    if not stats.fits(size / ranks):
        raise MemoryError(
            f"{_describe(stats, size)}, but the memory budget is {format_size(stats.memory)} on each of "
            f"{ranks} rank{'s' * (ranks > 1)}. Write it to a file (out=), keep less of it (top_k, threshold or "
            f"mask), or use {-(-size // stats.memory):,} or more ranks with this budget"
        )


def check_disk(stats: OperandStatistics, path: Path) -> None:
    """Collective."""
    free = min(stats.workspace.group.allgather(shutil.disk_usage(path.resolve().parent).free))
    per_entry = bytes_per_entry(path, stats.problem.algebra.dtype)
    if stats.nnz_bound * per_entry > free and (size := stats.result_entries() * per_entry) > free:
        raise OSError(
            f"{_describe(stats, size)}, but the disk of {path} has {format_size(free)} free. Keep less of it "
            "(top_k, threshold or mask), or write the file to a larger disk"
        )


def _describe(stats: OperandStatistics, size: int) -> str:
    return (
        f"the result would have about {stats.result_entries():.2g} entries and take about {format_size(size)}"
    )
