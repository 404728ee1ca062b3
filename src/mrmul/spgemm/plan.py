"""A product's plan: its layout, and the tasks into which each partition's rows are cut."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from mrmul.matrix.redistribute import COPIES_WHILE_COMBINED
from mrmul.model.grid import Grid, Layout, Triple
from mrmul.runtime.budget import Share
from mrmul.runtime.cuts import balanced_cuts, contiguous_owners, equal_cuts
from mrmul.runtime.records import Record
from mrmul.spgemm.analysis.statistics import OperandCounts
from mrmul.spgemm.mapreduce.scatter_plan import ScatterPlan

_TASKS_PER_RANK, _ASSEMBLIES_PER_RANK = 8, 2
_FLOPS_PER_TASK = 2**28


@dataclass(frozen=True)
class ProductPlan:
    """A task multiplies one row block within one partition. Tasks are numbered as partitions are: by z, x, y."""

    layout: Layout
    task_cuts: np.ndarray | None = None
    """Where the row blocks start. Without them a partition is one task, which is enough if no task is saved."""
    scatter: ScatterPlan | None = None
    """What `prepare` has kept of the shuffle and of the symbolic phase."""

    @property
    def cuts(self) -> np.ndarray:
        """Where each row block starts, and where the last ends."""
        return self.layout.partitions.rows if self.task_cuts is None else self.task_cuts

    @cached_property
    def numbers(self) -> np.ndarray:
        """The tasks, by inner band, row block and column band."""
        (_, width, depth), height = self.layout.partitions.bands, self.cuts.size - 1
        return np.arange(depth * height * width).reshape(depth, height, width)

    def locate(self, task: int) -> tuple[int, int, int]:
        """A task's partition, its first row, and the row after its last."""
        _, height, width = self.numbers.shape
        z, block, y = task // width // height, task // width % height, task % width
        first, stop = self.cuts[block : block + 2].tolist()
        x = (
            block
            if self.task_cuts is None
            else int(self.layout.partitions.rows.searchsorted(first, "right")) - 1
        )
        return self.layout.partition_number(x, y, z), first, stop

    def tasks_by_partition(self, layout: Layout) -> list[list[int]]:
        """The tasks of each partition, in the plan's layout or in one from `layout_for_resume`."""
        if self.task_cuts is None:
            return self.numbers.reshape(-1, 1).tolist()
        inner = self.cuts.searchsorted(layout.partitions.rows[1:-1])
        return [
            tasks.tolist() for plane in self.numbers for band in np.split(plane, inner) for tasks in band.T
        ]

    def with_short_tasks(self, stats: OperandCounts) -> ProductPlan:
        """Several tasks to a rank, bounded in flops, so that little is lost with one. Collective."""
        layout, counts, (_, width, depth) = self.layout, stats.rows, self.layout.partitions.bands
        wanted = max(_TASKS_PER_RANK * layout.ranks, int(counts.flops[-1]) // _FLOPS_PER_TASK) // (
            width * depth
        )
        cuts = balanced_cuts(counts.edges, counts.flops + counts.entries, max(wanted, 1))
        if layout.needs_assembly:  # a row block's partial results must fit in memory at once
            entries = np.diff(counts.flops).clip(0, np.diff(counts.nnz_bound) * layout.grid.bands[2] * width)
            before = np.concatenate([[0], entries.cumsum()])
            size = int(before[-1]) * stats.entry_bytes * COPIES_WHILE_COMBINED
            fitting = size // int(stats.memory * Share.REDUCER.fraction) + 1
            if (needed := max(fitting, _ASSEMBLIES_PER_RANK * layout.ranks)) > wanted:
                cuts = balanced_cuts(counts.edges, before, needed)
        return replace(self, task_cuts=np.union1d(layout.partitions.rows, cuts))

    def layout_for_resume(self, missing: Sequence[int], ranks: int, may_cut: bool) -> Layout:
        """A layout that shares the missing tasks among these ranks, which may not be those that were planned for.

        If it `may_cut`, rows are cut anew, which changes no sum. The planned cuts stay, so no partition grows.
        """
        planned, numbers = self.layout, self.numbers
        if ranks == planned.ranks and len(missing) == numbers.size:
            return planned
        rows, is_missing = planned.partitions.rows, np.isin(numbers, missing)
        if may_cut and missing:
            before = np.concatenate([[0], is_missing.sum(axis=(0, 2)).cumsum()])
            rows = np.union1d(
                rows, balanced_cuts(self.cuts, before, -(-ranks * numbers.shape[1] // numbers.size))
            )
        grid, partitions = (
            planned.grid._replace(rows=np.union1d(planned.grid.rows, rows)),
            planned.partitions._replace(rows=rows),
        )
        layout = Layout(
            planned.algorithm, planned.mapping, grid, partitions, ranks, inner_steps=planned.inner_steps
        )
        left = [is_missing.ravel()[tasks].sum() for tasks in self.tasks_by_partition(layout)]
        # In place of the usual owners, so that the ranks have about equal numbers of tasks left.
        return replace(layout, chosen_owners=contiguous_owners(np.array(left), ranks))

    def to_record(self) -> Record:
        """The plan as a checkpoint keeps it. Format 1 calls partitions boxes, and the tasks' cuts slices."""
        layout = self.layout
        return {
            "algorithm": layout.algorithm,
            "mapping": layout.mapping,
            "ranks": layout.ranks,
            "grid": list(map(_plain_cuts, layout.grid)),
            "boxes": list(map(_plain_cuts, layout.partitions)),
            "slices": self.cuts.tolist(),
            **({} if layout.inner_steps is None else {"inner steps": layout.inner_steps.tolist()}),
        }

    @staticmethod
    def from_record(record: Record, extent: Triple) -> ProductPlan:
        """The inverse of `to_record`."""
        grid, partitions = (
            Grid(*map(_cuts_from, record[name], extent, strict=True)) for name in ("grid", "boxes")
        )
        steps = np.array(record["inner steps"]) if "inner steps" in record else None
        layout = Layout(
            record["algorithm"], record["mapping"], grid, partitions, record["ranks"], inner_steps=steps
        )
        return ProductPlan(layout, np.array(record["slices"]))


def _plain_cuts(cuts: np.ndarray) -> int | list[int]:
    """Equal bands, of which there may be millions, are saved as their number."""
    bands = cuts.size - 1
    return bands if np.array_equal(cuts, equal_cuts(cuts.item(-1), bands)) else cuts.tolist()


def _cuts_from(plain: int | list[int], extent: int) -> np.ndarray:
    return equal_cuts(extent, plain) if isinstance(plain, int) else np.array(plain)
