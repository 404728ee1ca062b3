"""The mapper of the first pass: block (x, z) of A and block (z, y) of B go to the partition of key (x, y, z)."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from mrmul.matrix.csr import keep_entries, take_columns
from mrmul.matrix.row_block import RowBlock
from mrmul.model.grid import Layout
from mrmul.runtime.meter import Meter
from mrmul.runtime.shuffle import Buffers
from mrmul.spgemm.mapreduce.needed_rows import NeededRows, bands_meeting
from mrmul.spgemm.operand import Tile
from mrmul.spgemm.problem import Problem
from mrmul_kernels.csr.matrix import Csr

A, B, MASK = range(3)
_TASKS_PER_OPERAND = 2**32


def operand_of(task: int) -> int:
    """Which of A, B and MASK a map task reads."""
    return task // _TASKS_PER_OPERAND


class Mapper:
    """One map task for each of this rank's tiles. Making one is collective."""

    def __init__(self, problem: Problem, tiles: list[list[Tile]], layout: Layout, meter: Meter) -> None:
        self._layout, self._rank, self._inner = layout, problem.a.group.rank, problem.a.shape[1]
        self.tiles = {
            self.task(side, stored): tile
            for side, operand in enumerate((problem.a, problem.b, problem.mask))
            if operand is not None
            for stored, tile in zip(operand.stored, tiles[side], strict=True)
            if stored.rows
        }
        self.read: dict[int, int] = {}
        """The entries that each task has read."""
        self._partners = None
        # A rank's only partition can use a tile in memory where it lies.
        self._keeps_own_b = layout.partitions.keys <= layout.ranks and problem.b.in_memory
        if layout.mapping == "aware" and not (self._keeps_own_b and layout.ranks == 1):
            self._partners = NeededRows(problem.a, tiles[A], problem.b, tiles[B], layout, meter)

    @staticmethod
    def task(side: int, stored: Tile) -> int:
        """The id of the map task that reads a stored band."""
        return side * _TASKS_PER_OPERAND + stored.first_row

    def __call__(self, task: int) -> Iterator[tuple[int, Buffers]]:
        return ((partition, piece.pack()) for partition, piece in self.pieces(task))

    def pieces(self, task: int) -> Iterator[tuple[int, RowBlock]]:
        """Each partition's share of a tile."""
        first_row, _, load = self.tiles[task]
        block = load()
        self.read[task] = block.nnz
        emit = (self._from_a, self._from_b, self._from_mask)[operand_of(task)]
        for partition, piece in emit(block, first_row):
            if piece.csr.nnz:
                yield partition, piece.compacted() if self._is_remote(partition) else piece
        if len(self.read) == len(self.tiles):  # the index sets can be large, and the reducers need the room
            self._partners = None

    def _is_remote(self, partition: int) -> bool:
        return bool(self._layout.owners[partition] != self._rank)

    def _from_a(self, tile: Csr, first_row: int) -> Iterator[tuple[int, RowBlock]]:
        partitions = self._layout.partitions
        for x, z, piece in _blocks(tile, first_row, partitions.rows, partitions.inner):
            for y in range(partitions.bands[1]):
                partition, block = self._layout.partition_number(x, y, z), piece.csr
                if self._partners is not None and self._is_remote(partition):
                    met = self._partners.marks("b", y, 0, self._inner)
                    block = block if met.all() else keep_entries(block, met, by_column=True)
                yield partition, piece._replace(csr=block)

    def _from_b(self, tile: Csr, first_row: int) -> Iterator[tuple[int, RowBlock]]:
        partitions = self._layout.partitions
        for z, y, piece in _blocks(tile, first_row, partitions.inner, partitions.columns):
            for x in range(partitions.bands[0]):
                partition = self._layout.partition_number(x, y, z)
                if self._partners is None or (self._keeps_own_b and not self._is_remote(partition)):
                    yield partition, piece
                    continue
                met = self._partners.marks("a", x, *piece.extent())
                yield (
                    partition,
                    piece if met.all() else RowBlock.of_rows(piece.csr, piece.first_row, np.flatnonzero(met)),
                )

    def _from_mask(self, tile: Csr, first_row: int) -> Iterator[tuple[int, RowBlock]]:
        partitions = self._layout.partitions
        for x, y, piece in _blocks(tile, first_row, partitions.rows, partitions.columns):
            for z in range(partitions.bands[2]):
                yield self._layout.partition_number(x, y, z), piece


def _blocks(
    tile: Csr, first_row: int, rows: np.ndarray, columns: np.ndarray
) -> Iterator[tuple[int, int, RowBlock]]:
    """A tile cut along both ways, as (row band, column band, piece)."""
    for row_band, start, stop in bands_meeting(rows, first_row, first_row + tile.rows):
        strip = tile.view_rows(start - first_row, stop - first_row)
        for column_band, edges in enumerate(pairwise(columns.tolist())):
            if strip.nnz and (block := take_columns(strip, *edges)).nnz:
                yield row_band, column_band, RowBlock(start, None, block)
