"""Backup tasks whose input lies in a straggler's memory. It is saved only when an idle rank asks for it."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress

import numpy as np

from mrmul.runtime import nfs
from mrmul.runtime.checkpoint.layout import ASKED, DONE, LENT, STARTED, mark, marked
from mrmul.runtime.checkpoint.phase import Phase
from mrmul.runtime.checkpoint.records import claim
from mrmul.runtime.shuffle import Buffers

# A rank that has not answered in this many of the longest tasks may be dead, which only MPI can tell.
_TASKS_TO_WAIT = 30
_LONGEST_BETWEEN_LOOKS = 1.0


class SpeculativeInput:
    """The tasks of a lot share one input. Nothing here is collective."""

    def __init__(self, phase: Phase, lots: Sequence[Sequence[int]]) -> None:
        self._phase, self._lots = phase, lots
        self.lent: set[int] = set()
        """This rank's lots that others may have worked on."""

    @contextmanager
    def offering(self, lot: int, buffers: Callable[[], Buffers]) -> Iterator[None]:
        """While its owner works on a lot, a thread answers for it, so that no one waits for a slow task."""
        if not self._phase.has_backups:
            yield
            return
        withdrawn, asked, began = threading.Event(), mark(self._phase.folder, lot, ASKED), time.monotonic()

        def answer() -> None:
            with suppress(OSError):  # the owner then does the tasks itself
                while not nfs.exists(asked):
                    pause = max(self._phase.seconds_between_looks, (time.monotonic() - began) / 64)
                    if withdrawn.wait(min(pause, _LONGEST_BETWEEN_LOOKS)):
                        return
                self._lend(lot, buffers())

        (thread := threading.Thread(target=answer)).start()
        try:
            yield
        finally:
            withdrawn.set()
            thread.join()

    def _lend(self, lot: int, buffers: Buffers) -> None:
        draft = mark(self._phase.folder, lot, f"{LENT}.draft")
        with draft.open("wb") as file:
            for array in buffers:
                np.save(file, array)
        draft.rename(mark(self._phase.folder, lot, LENT))
        self.lent.add(lot)

    def load(self, lot: int) -> Buffers:
        """The input of a lot that has been lent."""
        path, arrays = mark(self._phase.folder, lot, LENT), []
        with path.open("rb") as file:
            size = path.stat().st_size
            while file.tell() < size:
                arrays.append(np.load(file, allow_pickle=False))
        return tuple(arrays)

    def borrow(self) -> Iterator[tuple[int, Buffers]]:
        """On an idle rank, the input of each lot that is far behind, and then of each that takes too long."""
        behind = self._far_behind()
        yield from self._ask_for(behind)
        others = [lot for lot in range(len(self._lots)) if lot not in behind]
        late = set(self._phase.stragglers([task for lot in others for task in self._lots[lot]]))
        yield from self._ask_for([lot for lot in others if late.intersection(self._lots[lot])])

    def _far_behind(self) -> list[int]:
        """The lots with over half of their tasks not begun, in the time that this rank took for all its own."""
        if not any(map(self._phase.won, self._phase.missing)):
            return []
        begun = marked(self._phase.folder)[STARTED]
        return [lot for lot, tasks in enumerate(self._lots) if 2 * len(set(tasks) - begun) > len(tasks)]

    def _ask_for(self, wanted: list[int]) -> Iterator[tuple[int, Buffers]]:
        phase = self._phase
        for lot in wanted:
            claim(mark(phase.folder, lot, ASKED))
        began = time.monotonic()
        while wanted and phase.nap(began, _TASKS_TO_WAIT):
            found = marked(phase.folder)
            wanted = [lot for lot in wanted if not found[DONE].issuperset(self._lots[lot])]
            if ready := [lot for lot in wanted if lot in found[LENT]]:
                wanted.remove(lot := ready[phase.rank % len(ready)])
                yield lot, self.load(lot)
                began = time.monotonic()
