"""The mapper of the first pass: block (x, z) of A and block (z, y) of B go to the partition of key (x, y, z)."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from mrmul.matrix.csr import keep_entries, take_columns
from mrmul.matrix.row_bands import Band
from mrmul.matrix.row_block import RowBlock, bands_meeting
from mrmul.model.grid import Layout
from mrmul.runtime.meter import Meter
from mrmul.runtime.task import Task
from mrmul.runtime.task_store import Addressed
from mrmul.spgemm.mapreduce.needed_rows import A, B, NeededRows
from mrmul.spgemm.problem import Problem
from mrmul_kernels.csr.matrix import Csr

MASK = 2
_TASKS_PER_INPUT = 2**32


def map_task(side: int, first_row: int = 0) -> int:
    """The id of the map task that reads a stored band of A, B or MASK."""
    return side * _TASKS_PER_INPUT + first_row


def input_of(task: int) -> int:
    """Which of A, B and MASK a map task reads."""
    return task // _TASKS_PER_INPUT


class GridMapper:
    """One map task for each of this rank's bands of the inputs. Making one is collective."""

    def __init__(self, problem: Problem, bands: list[list[Band[Csr]]], layout: Layout, meter: Meter) -> None:
        self._layout, self._rank, self._inner = layout, problem.workspace.group.rank, problem.a.shape[1]
        self._bands = {
            map_task(side, stored.first_row): band
            for side, operand in enumerate(problem.inputs)
            for stored, band in zip(operand.stored, bands[side], strict=True)
            if stored.rows
        }
        self.tasks = list(self._bands)
        self._needed = None
        # A rank's only partition can use a band in memory where it lies.
        self._keeps_own_b = layout.partitions.keys <= layout.ranks and problem.b.in_memory
        if layout.mapping == "aware" and not (self._keeps_own_b and layout.ranks == 1):
            self._needed = NeededRows(problem, bands[A], bands[B], layout, meter)

    def __call__(self, task: Task) -> Iterator[Addressed]:
        band = self._bands.pop(task.number)
        emit = (self._from_a, self._from_b, self._from_mask)[input_of(task.number)]
        for partition, block in emit(band.load(), band.first_row):
            if block.csr.nnz:
                yield partition, (block.compacted() if self._is_remote(partition) else block).pack()
        if not self._bands:  # the index sets can be large, and the reducers need the room
            self._needed = None

    def _is_remote(self, partition: int) -> bool:
        return bool(self._layout.owners[partition] != self._rank)

    def _from_a(self, csr: Csr, first_row: int) -> Iterator[tuple[int, RowBlock]]:
        grid = self._layout.partitions
        for x, z, block in _blocks(csr, first_row, grid.rows, grid.inner):
            for y in range(grid.bands[1]):
                partition, sent = self._layout.partition_number(x, y, z), block.csr
                if self._needed is not None and self._is_remote(partition):
                    met = self._needed.marks(B, y, 0, self._inner)
                    sent = sent if met.all() else keep_entries(sent, met, by_column=True)
                yield partition, block._replace(csr=sent)

    def _from_b(self, csr: Csr, first_row: int) -> Iterator[tuple[int, RowBlock]]:
        grid = self._layout.partitions
        for z, y, block in _blocks(csr, first_row, grid.inner, grid.columns):
            for x in range(grid.bands[0]):
                partition, sent = self._layout.partition_number(x, y, z), block
                if self._needed is not None and (self._is_remote(partition) or not self._keeps_own_b):
                    met = self._needed.marks(A, x, *block.extent())
                    sent = (
                        block
                        if met.all()
                        else RowBlock.of_rows(block.csr, block.first_row, np.flatnonzero(met))
                    )
                yield partition, sent

    def _from_mask(self, csr: Csr, first_row: int) -> Iterator[tuple[int, RowBlock]]:
        grid = self._layout.partitions
        for x, y, block in _blocks(csr, first_row, grid.rows, grid.columns):
            for z in range(grid.bands[2]):
                yield self._layout.partition_number(x, y, z), block


def _blocks(
    csr: Csr, first_row: int, rows: np.ndarray, columns: np.ndarray
) -> Iterator[tuple[int, int, RowBlock]]:
    """A band cut along both ways, as (row band, column band, block)."""
    for row_band, start, stop in bands_meeting(rows, first_row, first_row + csr.rows):
        run = csr.view_rows(start - first_row, stop - first_row)
        for column_band, edges in enumerate(pairwise(columns.tolist())):
            if run.nnz and (part := take_columns(run, *edges)).nnz:
                yield row_band, column_band, RowBlock(start, None, part)
