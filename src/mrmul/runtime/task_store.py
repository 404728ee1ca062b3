"""Where finished tasks are kept. This default store keeps nothing; `checkpoint` has one that keeps them on disk.

A saved task has a *receipt*, which names its files and holds any *facts* that its sink returned. A phase's *basis* is a
fingerprint of all that its tasks rest on, such as the plan.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple

from mrmul.runtime.budget import Share
from mrmul.runtime.ledger import TaskCounts
from mrmul.runtime.meter import Meter
from mrmul.runtime.progress import Progress
from mrmul.runtime.records import Record
from mrmul.runtime.shuffle import Buffers
from mrmul.runtime.spill import Loader
from mrmul.runtime.task import Task, Work
from mrmul.runtime.workspace import Workspace

Addressed = tuple[int, Buffers]
"""Buffers, and the partition that they are for."""


class StoredMessage(NamedTuple):
    """Buffers that have reached their partition, and wait in memory or on disk."""

    map_task: int
    size: int
    load: Loader


class Mapper(NamedTuple):
    """The map side of a pass, on one rank."""

    tasks: Sequence[int]
    run: Callable[[Task], Iterable[Addressed]]
    """It must not change buffers once it has yielded them."""
    saved_for: Callable[[int], list[StoredMessage]] | None = None
    """A partition's messages, if they lie in a checkpoint, where a backup task on any rank can read them."""


class Backlog:
    """A sink that keeps the output of one phase's tasks, to be the map output of the next pass."""

    def __init__(self, workspace: Workspace) -> None:
        self._store = workspace.store(Share.MESSAGES)
        self._waiting: dict[int, list[tuple[int, Loader]]] = {}

    def __call__(self, task: Task, output: Iterable[Addressed]) -> None:
        waiting = self._waiting[task.number] = []
        for partition, buffers in output:
            waiting.append((partition, self._store.put([buffers])[0]))
            del buffers

    def mapper(self, wanted: Sequence[int]) -> Mapper:
        """Sends what was kept, of which only that for the `wanted` partitions is needed."""

        def replay(task: Task) -> Iterator[Addressed]:
            waiting = self._waiting.pop(task.number)[::-1]
            while waiting:
                yield waiting[-1][0], waiting.pop()[1]()

        return Mapper(list(self._waiting), replay)


class Phase:
    """The tasks 0, 1, … of one kind, such as a job's map tasks. Here each is done once, and then forgotten."""

    def __init__(self, workspace: Workspace, count: int) -> None:
        self.workspace, self.count = workspace, count
        self.receipts: dict[int, Record] = {}
        """The tasks that are saved, as of the last collective call."""

    @property
    def missing(self) -> list[int]:
        """The tasks that are left, in order."""
        return [task for task in range(self.count) if task not in self.receipts]

    def do(self, task: int, work: Work, meter: Meter, progress: Progress | None) -> None:
        """Run a task."""
        work(current := Task(task, meter, progress))
        current.advance(1 - current.share_done)

    def saved_meters(self) -> list[Meter]:
        """The counts of the tasks that earlier runs finished."""
        return []

    def finish(self) -> None:
        """Call this after this rank's last task. Collective."""

    def backlog(self, types: Sequence[type]) -> Backlog:
        """A sink for tasks whose output feeds another pass. `types` are those of each message's arrays."""
        return Backlog(self.workspace)

    def help_with(self, tasks: Sequence[int], work: Work, meter: Meter) -> None:
        """On an idle rank, take over some tasks of slower ones. Only a checkpoint can tell whose result counts."""

    def offering(
        self, partition: int, messages: Callable[[], dict[int, Buffers]]
    ) -> AbstractContextManager[None]:
        """While this rank works on a partition, let idle ranks borrow its input: buffers by map task."""
        return nullcontext()

    def borrow(self, tasks: Sequence[Sequence[int]]) -> Iterator[tuple[int, list[StoredMessage]]]:
        """On an idle rank, the input of the partitions that are behind, given the tasks of each."""
        return iter(())


class TaskStore:
    """The phases of one run, and the decisions that a later run must follow."""

    keeps_tasks = False
    token: str | None = None
    """The same in all the runs of a checkpoint. A draft that is named by it can be found after a crash."""

    def __init__(self, workspace: Workspace) -> None:
        self.workspace = workspace

    def phase(self, name: str, count: int, basis: str) -> Phase:
        """The next phase. What earlier runs did of it counts only if they had the same `basis`. Collective."""
        return Phase(self.workspace, count)

    def save(self, name: str, record: Record) -> None:
        """Save a record for later runs, unless there is one of that name. One rank is enough."""

    def saved(self, pattern: str) -> dict[str, Record]:
        """The records that earlier runs saved, by the names that match a glob. Collective."""
        return {}

    def count_tasks(self, total: int) -> TaskCounts:
        """The tasks of the run, for the ledger. `total` serves only a store that keeps none itself. Collective."""
        return TaskCounts(total)
