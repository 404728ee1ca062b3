"""One job of a chain, as map tasks and reduce tasks."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mrmul.jobs.folder import write_part
from mrmul.jobs.job import Job, add_up
from mrmul.jobs.map_task import MapTask
from mrmul.jobs.outputs import OutputFormat
from mrmul.jobs.pairs import Batch
from mrmul.jobs.planning import Tasks
from mrmul.jobs.reduce_task import ReduceTask
from mrmul.jobs.sorting import Sorter
from mrmul.runtime import nfs, stopping
from mrmul.runtime.cuts import contiguous_owners
from mrmul.runtime.executor import Pass, StoredMessage, run_pass
from mrmul.runtime.meter import Meter
from mrmul.runtime.progress import Progress
from mrmul.runtime.shuffle import Buffers
from mrmul.runtime.workspace import Workspace

SHARES_OF_BUDGET = 8
"""The budget holds this many of a map task's windows, or of a reduce task's sorted runs."""
_LARGEST_RUN = 2**27


class Settings(NamedTuple):
    """A run's options, checked."""

    workspace: Workspace
    output: Path | None
    overwrite: bool
    write: OutputFormat
    encoding: str
    reduce_tasks: int | None
    split_size: int | None
    window: int


class JobPass:
    """A job on its input."""

    def __init__(self, job: Job, tasks: Tasks, settings: Settings) -> None:
        self.job, self.tasks, self.meter = job, tasks, Meter()
        self.partitions = int(settings.reduce_tasks or job.reduce_tasks or tasks.usual_reduce_tasks)
        self._workspace, self._window = settings.workspace, settings.window

    def own_maps(self, among: Sequence[int]) -> list[int]:
        """This rank's share of some map tasks."""
        group, numbers = self._workspace.group, np.array(among, np.int64)
        return numbers[contiguous_owners(self.tasks.weights[numbers], group.size) == group.rank].tolist()

    def map(
        self, task: int, meter: Meter, pulse: Callable[[], None] | None = None
    ) -> Iterator[tuple[int, Buffers]]:
        """A map task's (partition, buffers) pairs."""
        split = self.tasks.splits[task]
        return MapTask(self.job, self.tasks.source, split, self.partitions, self._window, pulse).run(meter)

    def reduce(
        self, deliveries: list[StoredMessage], meter: Meter, pulse: Callable[[], None] | None = None
    ) -> Iterator[Batch]:
        """A reduce task's output."""
        room = min(self._workspace.memory // SHARES_OF_BUDGET, _LARGEST_RUN)
        sorter = Sorter(room, self.job.sort_values, self._workspace.spill_file)
        job = self.job if pulse is None else _pulsing_at_each_key(self.job, pulse)
        return ReduceTask(job, sorter, meter).run(deliveries)

    def run(self, folder: Path, write: OutputFormat, durable: bool = False) -> None:
        """All the tasks, with the shuffle between them. Collective."""
        group = self._workspace.group
        group.on_first(lambda: folder.mkdir(exist_ok=True))
        nfs.refresh(folder)
        pulse = stopping.stop_if_asked if group.size > 1 else None
        mine = self.own_maps(range(len(self.tasks.splits)))
        owners = [partition % group.size for partition in range(self.partitions)]

        def mapper(task: int) -> Iterator[tuple[int, Buffers]]:
            yield from self.map(task, self.meter, pulse)
            progress.advance(1 / len(mine))

        def reducer(partition: int, deliveries: list[StoredMessage]) -> None:
            write_part(folder, partition, write, self.reduce(deliveries, self.meter, pulse), durable)
            progress.advance(group.size / self.partitions)

        with Progress("map and reduce", total=2) as progress:
            run_pass(self._workspace, Pass(mine, mapper, owners, reducer), self.meter)


def _pulsing_at_each_key(job: Job, pulse: Callable[[], None]) -> Job:
    if (reduce := job.reduce) is None or reduce is add_up:  # which runs compiled
        return job

    def watched(key: Any, values: Any) -> Any:
        pulse()
        return reduce(key, values)

    return replace(job, reduce=watched)
