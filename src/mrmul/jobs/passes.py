"""One job of a chain, as a pass of the executor."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from mrmul.jobs.checkpoint import PartsInCheckpoint, check_plain_pairs, pairs_digest
from mrmul.jobs.columns import Item
from mrmul.jobs.context import TaskContext
from mrmul.jobs.inputs.tables import InputTable
from mrmul.jobs.job import Job, add_up
from mrmul.jobs.map_task import MapTask
from mrmul.jobs.pairs import Batch
from mrmul.jobs.planning import InputSplits, Settings
from mrmul.jobs.reduce_task import ReduceTask
from mrmul.jobs.sorting import ExternalSorter
from mrmul.runtime.budget import Share
from mrmul.runtime.checkpoint.store import Checkpoint, of_another_run
from mrmul.runtime.cuts import contiguous_owners
from mrmul.runtime.executor import Pass, Sink, as_they_are, execute, run_map_tasks
from mrmul.runtime.meter import Meter
from mrmul.runtime.shuffle import Buffers
from mrmul.runtime.task import Task
from mrmul.runtime.task_store import Addressed, Mapper, Phase, StoredMessage, TaskStore

_LARGEST_RUN = 2**27


class JobPass:
    """A job on its input. `suffix` tells its phases from those of the other jobs in a chain."""

    def __init__(
        self, job: Job, source: InputSplits, settings: Settings, store: TaskStore, suffix: str
    ) -> None:
        self._job, self._source, self._store, self._suffix = job, source, store, suffix
        self._workspace, self._window, self.meter = store.workspace, settings.window, Meter()
        self._partitions = int(settings.reduce_tasks or job.reduce_tasks or source.usual_reduce_tasks)
        # Ctrl-C needs no help to reach a lone process's Python code.
        self._is_watched = store.keeps_tasks or store.workspace.group.size > 1

    @property
    def tasks(self) -> int:
        """The map tasks and the reduce tasks."""
        return len(self._source.splits) + self._partitions

    def run(self, sink: Sink[Batch], basis: str) -> None:
        """Give each reduce task's output to `sink`. Collective."""
        store, ranks = self._store, self._workspace.group.size
        if isinstance(store, Checkpoint):
            mapper, phase = self._resume(store, sink, basis)
        else:
            mapper = Mapper(self._own(range(len(self._source.splits))), self._map)
            phase = store.phase("reduce", self._partitions, basis)
        owners = np.zeros(phase.count, int)
        owners[phase.missing] = np.arange(len(phase.missing)) % ranks
        execute(Pass("running", mapper, owners.tolist(), as_they_are, self._reduce), sink, phase, self.meter)

    def _resume(self, checkpoint: Checkpoint, sink: Sink[Batch], basis: str) -> tuple[Mapper, Phase]:
        """Save the output of the map tasks that are left. It gives a mapper that replays all, and the reduce phase."""
        # The saved pairs are partitioned, whatever default a later release has.
        self._partitions = checkpoint.tasks_listed(f"reduce{self._suffix}", basis) or self._partitions
        maps = checkpoint.phase(f"map{self._suffix}", len(self._source.splits), basis)
        reduces = checkpoint.phase(f"reduce{self._suffix}", self._partitions, basis)
        backlog = maps.backlog([np.uint8])

        def save(task: Task) -> None:
            backlog(task, ((partition, check_plain_pairs(buffers)) for partition, buffers in self._map(task)))

        if not maps.repeats_alike(save, partial(pairs_digest, self._job, self._partitions)):
            raise of_another_run(
                checkpoint.folder,
                "a map task that it holds now gives other pairs, so something that the job reads has changed, or "
                "its output depends on more than its input, such as the time or random numbers",
            )
        run_map_tasks("mapping", self._own(maps.missing), save, maps, self.meter)
        # An output format may well write other bytes each time, such as a date, so this is no reason to refuse.
        content = sink.content if isinstance(sink, PartsInCheckpoint) else None
        if not reduces.repeats_alike(
            lambda task: sink(task, self._reduce(backlog.saved_for(task.number), task)), content
        ):
            reduces.start_afresh()
        return backlog.mapper(reduces.missing), reduces

    def _own(self, map_tasks: Sequence[int]) -> list[int]:
        """This rank's share of some map tasks."""
        group, numbers = self._workspace.group, np.array(map_tasks, np.int64)
        return numbers[contiguous_owners(self._source.weights[numbers], group.size) == group.rank].tolist()

    def _map(self, task: Task) -> Iterator[Addressed]:
        split, heartbeat = self._source.splits[task.number], task.heartbeat if self._is_watched else None
        steps = MapTask(self._job, self._source.format, split, self._partitions, self._window, heartbeat)
        is_users_file = self._suffix in ("", "-1") and not isinstance(split.file, InputTable)
        context = TaskContext(task.number, split.path if is_users_file else None)
        return context.running(steps.run(task.meter), task.meter)

    def _reduce(self, messages: list[StoredMessage], task: Task) -> Iterator[Batch]:
        def checked(load: Callable[[], Buffers]) -> Buffers:
            task.heartbeat()
            return check_plain_pairs(load())

        if self._store.keeps_tasks:
            messages[:] = [message._replace(load=partial(checked, message.load)) for message in messages]
        memory = min(self._workspace.budget.size(Share.BATCH), _LARGEST_RUN)
        sorter = ExternalSorter(memory, self._job.sort_values, self._workspace.spill_file)
        job = _with_heartbeat(self._job, task.heartbeat) if self._is_watched else self._job
        steps = ReduceTask(job, sorter, task.meter).run(messages)
        for batch in TaskContext(~task.number).running(steps, task.meter):
            task.heartbeat()
            yield batch


def _with_heartbeat(job: Job, heartbeat: Callable[[], None]) -> Job:
    if (reduce := job.reduce) is None or reduce is add_up:  # which runs compiled
        return job

    def watched(key: Item, values: Iterator[Item]) -> Item:
        heartbeat()
        return reduce(key, values)

    return replace(job, reduce=watched)
