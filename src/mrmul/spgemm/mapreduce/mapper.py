"""The mapper of the first pass: block (x, z) of A and block (z, y) of B go to the partition of key (x, y, z)."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from mrmul.matrix.csr import keep_entries, take_columns
from mrmul.matrix.numbering import Numbering
from mrmul.matrix.row_bands import Band
from mrmul.matrix.row_block import RowBlock, bands_meeting
from mrmul.model.grid import Layout
from mrmul.runtime.meter import Meter
from mrmul.runtime.task import Task
from mrmul.runtime.task_store import Addressed
from mrmul.spgemm.analysis.statistics import OperandCounts
from mrmul.spgemm.mapreduce.needed_rows import A, B, Partners, columns_needed_of_a, rows_needed_of_b

_TASKS_PER_INPUT = 2**40
_AXES = (0, 2, 1), (2, 1, 0), (0, 1, 2)
"""For A, B and the mask: the grid's axis along its rows, that along its columns, and that along which it is copied."""
# Reading a byte again costs about this much less than writing it to the scratch folder and reading it back.
_READS_PER_SPILL = 10


class InputBlock(NamedTuple):
    """One map task's block for a partition, which has not been loaded yet."""

    map_task: int
    nnz: int
    """A guess."""
    load: Callable[[], RowBlock]
    rows: Numbering | None = None
    """Set if it is read in place, on its own rank. It then has all these rows, whichever are needed."""
    read: Callable[[int, int], RowBlock] | None = None
    """Loads any rows of that rank instead, if they lie in a file."""


def map_task(side: int, first_row: int = 0) -> int:
    """The id of the map task that reads a stored band of A, B or MASK."""
    return side * _TASKS_PER_INPUT + first_row


def input_of(task: int) -> int:
    """Which of A, B and MASK a map task reads."""
    return task // _TASKS_PER_INPUT


class GridMapper:
    """One map task for each of this rank's bands of the inputs. Making one is collective.

    What lies on its reducer's rank is not sent at all, unless it would have to be read from disk too often.
    """

    def __init__(self, stats: OperandCounts, layout: Layout, meter: Meter) -> None:
        self._layout, self._rank, self._inputs = layout, stats.workspace.group.rank, stats.problem.inputs
        self._bands = {
            map_task(side, band.first_row): (place, band)
            for side, bands in enumerate(stats.bands)
            for place, band in enumerate(bands)
        }
        self.tasks = list(self._bands)
        self._stays = [_is_read_in_place(stats, layout, side) for side in range(len(self._inputs))]
        self._partners: dict[int, Partners] = {}
        if layout.mapping == "aware":
            with meter.phase("map"):
                if layout.ranks > 1 and layout.partitions.bands[1] > 1:
                    self._partners[A] = columns_needed_of_a(stats, layout)
                if layout.ranks > 1 or not self._stays[B]:
                    self._partners[B] = rows_needed_of_b(stats, layout, self._stays[B])

    def __call__(self, task: Task) -> Iterator[Addressed]:
        side = input_of(task.number)
        for partition, block in self._blocks(side, *self._bands[task.number]):
            if block.csr.nnz:
                yield partition, block.compacted().pack(shortens=True)
        if task.number == self.tasks[-1]:  # the index sets can be large, and the reducers need the room
            self._partners.clear()

    def _blocks(self, side: int, place: int, band: Band[RowBlock]) -> Iterator[tuple[int, RowBlock]]:
        layout, (row_axis, column_axis, copy_axis) = self._layout, _AXES[side]
        grid, key = layout.partitions, [0, 0, 0]
        copies: list[tuple[int, Numbering | None]] = (
            [*self._partners[side](place)]
            if side in self._partners
            else [(at, None) for at in range(grid.bands[copy_axis])]
        )
        whole = band.load() if self._inputs[side].transposed and copies else None
        rows = whole.extent() if whole else (band.first_row, band.first_row + band.rows)
        for row_band, first, stop in bands_meeting(grid[row_axis], *rows):
            for column_band, columns in enumerate(pairwise(grid[column_axis].tolist())):
                block = None
                for copy, partners in copies:
                    key[row_axis], key[column_axis], key[copy_axis] = row_band, column_band, copy
                    partition = layout.partition_number(*key)
                    if not (self._stays[side] and layout.owners[partition] == self._rank):
                        whole = whole or band.load()
                        block = block or _part(whole, first, stop, columns)
                        if not block.csr.nnz:
                            break
                        yield partition, block if partners is None else _sifted(block, side, partners)

    def in_place(self, partition: int) -> list[InputBlock]:
        """The blocks that were not sent to a partition, since its rank has them."""
        if self._layout.owners[partition] != self._rank:  # a backup task, which has been lent them all
            return []
        keys, blocks = self._layout.partition(partition), []
        for task, (_, band) in self._bands.items():
            operand, (row_axis, column_axis, _) = self._inputs[side := input_of(task)], _AXES[side]
            rows = Numbering(keys[row_axis].item(0), keys[row_axis].item(-1))
            rows = rows if operand.transposed else rows.between(band.first_row, band.first_row + band.rows)
            if self._stays[side] and rows.size and band.nnz:
                columns = keys[column_axis].item(0), keys[column_axis].item(-1)
                guess = band.nnz * operand.in_memory * min(rows.size, band.rows) // band.rows
                blocks.append(
                    InputBlock(task, guess, partial(_loaded_part, band, rows, columns), rows, band.read)
                )
        return blocks


def _is_read_in_place(stats: OperandCounts, layout: Layout, side: int) -> bool:
    operand, bands = stats.problem.inputs[side], layout.partitions.bands
    if operand.in_memory:
        return True
    if operand.transposed or bands[_AXES[side][1]] > 1:
        return False
    if side != B or layout.mapping == "oblivious":
        return True
    counts = stats.by_band
    reads = min(
        counts.reach.sum() * max(1, bands[0] / max(counts.reach.size, 1)),
        bands[0] * operand.nnz / layout.ranks,
    )
    return bool(reads <= _READS_PER_SPILL * np.sum(counts.needed - counts.remote))


def _part(block: RowBlock, first: int, stop: int, columns: tuple[int, int]) -> RowBlock:
    block = block.between(first, stop)
    return block._replace(csr=take_columns(block.csr, *columns))


def _loaded_part(band: Band[RowBlock], rows: Numbering, columns: tuple[int, int]) -> RowBlock:
    return _part(band.load(), rows.first, rows.stop, columns)


def _sifted(block: RowBlock, side: int, inner: Numbering) -> RowBlock:
    """The entries of a block of A or B that lie at some inner indices."""
    if side == B:
        return block.only(inner.rounded())
    csr = block.csr.trimmed()
    return (
        block if (is_met := inner.has(csr.indices)).all() else block._replace(csr=keep_entries(csr, is_met))
    )
