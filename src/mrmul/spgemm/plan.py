"""The tasks of a checkpointed product: slices of rows, which outlast any grouping of keys into partitions."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from mrmul.model.grid import Grid, Layout, Triple, balanced_cuts, equal_cuts
from mrmul.runtime.checkpoint.records import Record
from mrmul.runtime.cuts import contiguous_owners
from mrmul.spgemm.analysis.statistics import OperandStatistics

_TASKS_PER_RANK, _ASSEMBLIES_PER_RANK = 8, 2
_WORK_PER_TASK = 2**28
_ASSEMBLIES_PER_BUDGET = 12


@dataclass(frozen=True)
class Slices:
    """A task multiplies one slice of rows within one column band and one inner band of the partitions.

    Tasks are numbered as partitions are: by inner band, then slice, then column band.
    """

    layout: Layout
    """As it was first planned."""
    cuts: np.ndarray

    @staticmethod
    def of(stats: OperandStatistics, layout: Layout) -> Slices:
        """Short tasks, several to a rank. Collective."""
        counts, (_, width, depth) = stats.rows, layout.partitions.bands
        work = int(counts.flops[-1])
        wanted = max(_TASKS_PER_RANK * layout.ranks, work // _WORK_PER_TASK) // (width * depth)
        cuts = [
            layout.partitions.rows,
            balanced_cuts(counts.edges, counts.flops + counts.entries, max(wanted, 1)),
        ]
        if layout.needs_assembly:  # a slice's pieces must fit in memory at once
            pieces = np.diff(counts.flops).clip(0, np.diff(counts.nnz_bound) * layout.grid.bands[2] * width)
            before = np.concatenate([[0], pieces.cumsum()])
            fitting = -(-int(before[-1]) * stats.entry_bytes * _ASSEMBLIES_PER_BUDGET // stats.memory)
            if (needed := max(fitting, _ASSEMBLIES_PER_RANK * layout.ranks)) > wanted:
                cuts[1] = balanced_cuts(counts.edges, before, needed)
        return Slices(layout, np.union1d(*cuts))

    @staticmethod
    def from_record(record: Record, extent: Triple) -> Slices:
        grid, partitions = (Grid(*map(_cuts_from, record[name], extent)) for name in ("grid", "boxes"))
        layout = Layout(record["algorithm"], record["mapping"], grid, partitions, record["ranks"])
        return Slices(layout, np.array(record["slices"]))

    def to_record(self) -> Record:
        layout = self.layout
        return {
            "algorithm": layout.algorithm,
            "mapping": layout.mapping,
            "ranks": layout.ranks,
            "grid": list(map(_plain_cuts, layout.grid)),
            "boxes": list(map(_plain_cuts, layout.partitions)),
            "slices": self.cuts.tolist(),
        }

    @property
    def count(self) -> int:
        return self.cuts.size - 1

    @property
    def numbers(self) -> np.ndarray:
        """The tasks, by inner band, slice and column band."""
        _, width, depth = self.layout.partitions.bands
        return np.arange(depth * self.count * width).reshape(depth, self.count, width)

    def rows(self, number: int) -> tuple[int, int]:
        """The first and the stop row of a slice."""
        return self.cuts.item(number), self.cuts.item(number + 1)

    def slice_of(self, task: int) -> int:
        return task // self.layout.partitions.bands[1] % self.count

    def by_partition(self, layout: Layout) -> list[list[int]]:
        """The tasks of each partition, in a layout from `regrouped`."""
        inner = self.cuts.searchsorted(layout.partitions.rows[1:-1])
        return [
            tasks.tolist() for plane in self.numbers for band in np.split(plane, inner) for tasks in band.T
        ]

    def regrouped(self, missing: Sequence[int], ranks: int) -> Layout:
        """A layout that shares the missing tasks among these ranks.

        Only rows are cut anew, which changes no sum. The first cuts stay, so no partition grows.
        """
        planned, numbers = self.layout, self.numbers
        if not missing or (ranks == planned.ranks and len(missing) == numbers.size):
            return _Dealt.of(planned, ranks, planned.owners * ranks // planned.ranks)
        is_missing = np.isin(numbers, missing)
        before = np.concatenate([[0], is_missing.sum(axis=(0, 2)).cumsum()])
        bands = -(-ranks * self.count // numbers.size)
        rows = np.union1d(planned.partitions.rows, balanced_cuts(self.cuts, before, bands))
        grid = planned.grid._replace(rows=np.union1d(planned.grid.rows, rows))
        layout = Layout(
            planned.algorithm, planned.mapping, grid, planned.partitions._replace(rows=rows), ranks
        )
        left = np.add.reduceat(is_missing, self.cuts.searchsorted(rows[:-1]), axis=1, dtype=np.int64)
        return _Dealt.of(layout, ranks, contiguous_owners(left.ravel(), ranks))


@dataclass(frozen=True)
class _Dealt(Layout):
    """A layout whose partitions go to ranks by a table."""

    table: np.ndarray

    @staticmethod
    def of(layout: Layout, ranks: int, table: np.ndarray) -> _Dealt:
        return _Dealt(layout.algorithm, layout.mapping, layout.grid, layout.partitions, ranks, table)

    @property
    def owners(self) -> np.ndarray:
        return self.table


def _plain_cuts(cuts: np.ndarray) -> Any:
    """Equal bands, of which there may be millions, are saved as their number."""
    bands = cuts.size - 1
    return bands if np.array_equal(cuts, equal_cuts(cuts.item(-1), bands)) else cuts.tolist()


def _cuts_from(plain: Any, extent: int) -> np.ndarray:
    return equal_cuts(extent, plain) if isinstance(plain, int) else np.array(plain)
