"""Backup tasks: an idle rank takes over a straggler's tasks, and the first attempt to finish wins.

Where their input lies in the straggler's memory, it is saved only when an idle rank asks for it.
"""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

import numpy as np

from mrmul.runtime import nfs
from mrmul.runtime.checkpoint.phase import SavedPhase
from mrmul.runtime.checkpoint.status import ASKED, BACKED_UP, DONE, LENT, STARTED, mark, marked
from mrmul.runtime.meter import Meter
from mrmul.runtime.records import claim
from mrmul.runtime.shuffle import Buffers, buffer_bytes
from mrmul.runtime.stopping import stop_if_asked
from mrmul.runtime.task import Work
from mrmul.runtime.task_store import StoredMessage

_SHORTEST_TASK_SECONDS = 0.1
# All ranks together look at the folder at most 2,000 times a second, so as not to swamp its server.
_PAUSE_PER_RANK, _LEAST_PAUSE, _LONGEST_PAUSE = 0.0005, 0.02, 1.0
# A rank that has not answered in this many of the longest tasks may be dead, which only MPI can tell.
_TASKS_TO_WAIT_FOR_INPUT = 30


class PhaseWithBackups(SavedPhase):
    """A saved phase on several ranks. Nothing that it adds is collective."""

    @property
    def pause(self) -> float:
        return max(_LEAST_PAUSE, _PAUSE_PER_RANK * self._group.size)

    def help_with(self, tasks: Sequence[int], work: Work, meter: Meter) -> None:
        """Take the tasks that others have not reached, last first, and then back up those that take too long."""
        for task in sorted(set(tasks) - marked(self.folder)[STARTED], reverse=True):
            self.do(task, work, meter, None)
        for task in self._stragglers(tasks):
            if not nfs.exists(mark(self.folder, task, DONE)):
                self.do(task, work, meter, None, BACKED_UP)

    def _stragglers(self, tasks: Sequence[int]) -> list[int]:
        """Wait for as long as a task may well take, and return those that are then still not finished."""
        began, missing = time.monotonic(), set(tasks)
        while (missing := missing - marked(self.folder)[DONE]) and self._nap(began, tasks=1):
            pass
        return sorted(missing, reverse=True)

    def _nap(self, began: float, tasks: int) -> bool:
        """Sleep a little, unless a wait has lasted as long as so many tasks."""
        stop_if_asked()
        waited = time.monotonic() - began
        if waited > tasks * max(_SHORTEST_TASK_SECONDS, self.longest_task):
            return False
        time.sleep(min(max(waited / 16, _PAUSE_PER_RANK * self._group.size), _LONGEST_PAUSE))
        return True

    @contextmanager
    def offering(self, partition: int, messages: Callable[[], dict[int, Buffers]]) -> Iterator[None]:
        """A thread answers, so that no one waits for the end of a slow task."""
        withdrawn, began = threading.Event(), time.monotonic()

        def answer() -> None:
            with suppress(OSError):  # the owner then does the tasks itself
                while not nfs.exists(mark(self.folder, partition, ASKED)):
                    if withdrawn.wait(
                        min(max(self.pause / 2, (time.monotonic() - began) / 64), _LONGEST_PAUSE)
                    ):
                        return
                _save(mark(self.folder, partition, LENT), messages())

        (thread := threading.Thread(target=answer)).start()
        try:
            yield
        finally:
            withdrawn.set()
            thread.join()

    def borrow(self, tasks: Sequence[Sequence[int]]) -> Iterator[tuple[int, list[StoredMessage]]]:
        """First those with over half their tasks not begun when this rank has done its own, then any that are late."""
        begun = marked(self.folder)[STARTED]
        behind = [at for at, own in enumerate(tasks) if self.won and 2 * len(set(own) - begun) > len(own)]
        yield from self._ask_for(behind[:], tasks)
        others = sorted(set(range(len(tasks))) - set(behind))
        late = set(self._stragglers([task for at in others for task in tasks[at]]))
        yield from self._ask_for([at for at in others if late.intersection(tasks[at])], tasks)

    def _ask_for(
        self, wanted: list[int], tasks: Sequence[Sequence[int]]
    ) -> Iterator[tuple[int, list[StoredMessage]]]:
        for partition in wanted:
            claim(mark(self.folder, partition, ASKED))
        began = time.monotonic()
        while wanted and self._nap(began, _TASKS_TO_WAIT_FOR_INPUT):
            found = marked(self.folder)
            taken = found[DONE] | found[BACKED_UP]  # or every idle rank would read one straggler's input
            wanted = [partition for partition in wanted if not taken.issuperset(tasks[partition])]
            if ready := [partition for partition in wanted if partition in found[LENT]]:
                wanted.remove(partition := ready[self._group.rank % len(ready)])
                yield partition, _load(mark(self.folder, partition, LENT))
                began = time.monotonic()


def _save(path: Path, messages: dict[int, Buffers]) -> None:
    """A table of each message's map task and number of arrays, and then the arrays."""
    draft = path.with_name(f"{path.name}.draft")
    with draft.open("wb") as file:
        np.save(file, [(task, len(buffers)) for task, buffers in messages.items()])
        for array in (array for buffers in messages.values() for array in buffers):
            np.save(file, array)
    draft.rename(path)


def _load(path: Path) -> list[StoredMessage]:
    with path.open("rb") as file:
        loaded = [
            (task, tuple(np.load(file) for _ in range(count))) for task, count in np.load(file).tolist()
        ]
    return [StoredMessage(task, buffer_bytes(buffers), partial(tuple, buffers)) for task, buffers in loaded]
