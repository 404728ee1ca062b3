"""A phase's tasks: which are finished, running the others, and backing up stragglers.

Ranks tell each other of tasks through files, so a rank that is busy or slow never has to answer. A stale
view of them costs only time: exclusive creation decides who starts a task and whose result counts.
"""

from __future__ import annotations

import os
import shutil
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from mrmul.runtime import nfs, stopping
from mrmul.runtime.checkpoint.attempt import Abandoned, Attempt, Work
from mrmul.runtime.checkpoint.layout import BACKED_UP, DONE, STARTED, TASK_LIST, mark, marked
from mrmul.runtime.checkpoint.lease import check_still_held
from mrmul.runtime.checkpoint.records import Record, claim, create_record, file_checksum, read_record
from mrmul.runtime.comm import Group
from mrmul.runtime.meter import Meter

_LEAST_PATIENCE, _NAP_PER_RANK, _LONGEST_NAP = 0.1, 0.0005, 1.0


@dataclass
class Run:
    """What the phases of one run share on a rank."""

    group: Group
    home: Path
    lease: int
    longest_task: float = 0.0

    def read_kept(self, name: str) -> Record | None:
        """A saved decision. A damaged one is dropped, to be made again."""
        path = self.home / f"{name}.json"
        if (record := read_record(path)) is None:
            path.unlink(missing_ok=True)
        return record


class Phase:
    """Making one is collective: the ranks check what earlier runs finished, and drop all else."""

    def __init__(self, run: Run, name: str, listed: Record) -> None:
        self._run, self._group, self.folder, self.tasks = run, run.group, run.home / name, listed["tasks"]
        self.receipts: dict[int, Record] = {}
        """The finished tasks, as of the last collective call."""
        self._fresh: dict[int, Record] = {}
        self.rank = run.group.rank
        self.has_backups = run.group.size > 1 and os.environ.get("MRMUL_BACKUPS") != "0"
        self.seconds_between_looks = max(0.02, _NAP_PER_RANK * run.group.size)
        """How often a rank may ask about a file, so that all ranks together do not swamp the server."""
        self.backups = 0
        """How many this rank has started."""
        found = self._group.on_first(lambda: self._begin(listed))
        with self._group.together():
            nfs.refresh(self.folder)
            for task in found[self._group.rank :: self._group.size]:
                stopping.stop_if_asked()
                if receipt := self._sound_receipt(task):
                    self._fresh[task] = receipt
        self._share_receipts()
        self._group.on_first(self._sweep)
        nfs.refresh(self.folder)
        self.resumed = list(self.receipts)
        """The tasks that earlier runs finished."""

    def _begin(self, listed: Record) -> list[int]:
        if read_record(self.folder / TASK_LIST) == listed:
            return sorted(task for task in marked(self.folder)[DONE] if task < self.tasks)
        if self.folder.exists():
            shutil.rmtree(self.folder)
        self.folder.mkdir()
        create_record(self.folder / TASK_LIST, listed)
        return []

    def _sound_receipt(self, task: int) -> Record | None:
        receipt = read_record(mark(self.folder, task, DONE))
        if receipt is None or receipt["task"] != task:
            return None
        for file in receipt["files"].values():
            path = self.folder / Path(file["name"]).name
            if path.name != file["name"] or not path.is_file() or path.stat().st_size != file["size"]:
                return None
            if file_checksum(path) != file["crc32"]:
                return None
        return receipt

    def _sweep(self) -> None:
        wanted = {TASK_LIST, *(mark(self.folder, task, DONE).name for task in self.receipts)}
        wanted |= {file["name"] for receipt in self.receipts.values() for file in receipt["files"].values()}
        for path in self.folder.iterdir():
            if path.name not in wanted:
                path.unlink(missing_ok=True)

    def _share_receipts(self) -> None:
        for theirs in self._group.allgather(self._fresh):
            self.receipts |= theirs
        self._fresh = {}

    @property
    def missing(self) -> list[int]:
        """The tasks that are left, in order."""
        return [task for task in range(self.tasks) if task not in self.receipts]

    def file(self, task: int, suffix: str) -> Path | None:
        """A finished task's file, if it wrote that one."""
        found = self.receipts[task]["files"].get(suffix)
        return found and self.folder / found["name"]

    def repeats_alike(self, work: Work, same: Callable[[int, Attempt], bool]) -> bool:
        """Whether tasks that earlier runs finished come out the `same` again. Each rank tries one. Collective.

        No fingerprint sees all that a user's function depends on, such as a file that it reads.
        """

        def size(task: int) -> int:
            return sum(file["size"] for file in self.receipts[task]["files"].values())

        alike = True
        with self._group.together():
            for task in sorted(self.resumed, key=size, reverse=True)[self.rank :][:1]:
                attempt = Attempt(task, self.folder, lambda: False, self.seconds_between_looks)
                try:
                    work(attempt)
                    alike = same(task, attempt)
                finally:
                    attempt.discard()
        return all(self._group.allgather(alike))

    def has_same_files(self, task: int, attempt: Attempt) -> bool:
        """Whether an attempt wrote the very bytes of a finished task."""
        saved, made = (
            {suffix: (file["size"], file["crc32"]) for suffix, file in files.items()}
            for files in (self.receipts[task]["files"], attempt.files())
        )
        return saved == made

    def start_afresh(self) -> None:
        """Drop what earlier runs finished. Collective."""
        self.receipts, self.resumed = {}, []
        self._group.on_first(self._sweep)
        nfs.refresh(self.folder)

    def run(self, own: Iterable[int], work: Work, meter: Meter) -> None:
        """Do the missing tasks, whose input every rank can reach. `own` are this rank's. Collective."""
        with self._group.together():
            for task in own:
                self.do(task, work, meter)
            self.help_with(self.missing, work, meter)
        self.finish()

    def finish(self) -> None:
        """Learn of all the receipts. Collective."""
        self._share_receipts()
        nfs.refresh(self.folder)
        if self.missing:
            raise OSError(f"the checkpoint {self._run.home.parent} was changed while the job ran")

    def do(self, task: int, work: Work, meter: Meter, kind: str = STARTED) -> None:
        """Try a task, unless it is finished or another rank has begun it."""
        stopping.stop_if_asked()
        if task in self.receipts or (kind == BACKED_UP and nfs.exists(mark(self.folder, task, DONE))):
            return
        if claim(mark(self.folder, task, kind)):
            self.backups += kind == BACKED_UP
            self._attempt(task, work, meter)
            stopping.stop_if_asked()

    def _attempt(self, task: int, work: Work, meter: Meter) -> None:
        done, began = mark(self.folder, task, DONE), time.monotonic()
        attempt = Attempt(
            task, self.folder, lambda: self.has_backups and nfs.exists(done), self.seconds_between_looks
        )
        try:
            receipt = {"task": task, "facts": work(attempt), "files": attempt.files()}
            check_still_held(self._run.home, self._run.lease)
            if create_record(done, receipt):
                attempt.checksums = {}
                self._fresh[task] = receipt
                meter.absorb(attempt.meter)
                self._run.longest_task = max(self._run.longest_task, time.monotonic() - began)
        except Abandoned:
            pass
        finally:
            attempt.discard()

    def won(self, task: int) -> bool:
        """Whether this rank's attempt at a task is the one that counts, until `finish`."""
        return task in self._fresh

    def help_with(self, tasks: Sequence[int], work: Work, meter: Meter) -> None:
        """Take the tasks that others have not reached, last first, and then back up those that take too long."""
        if self.has_backups:
            for task in sorted(set(tasks) - marked(self.folder)[STARTED], reverse=True):
                self.do(task, work, meter)
            for task in self.stragglers(tasks):
                self.do(task, work, meter, BACKED_UP)

    def stragglers(self, tasks: Sequence[int]) -> list[int]:
        """Wait for as long as a task may well take, and return those that are then still not finished."""
        began, missing = time.monotonic(), set(tasks)
        while (missing := missing - marked(self.folder)[DONE]) and self.nap(began, tasks=1):
            pass
        return sorted(missing, reverse=True)

    def nap(self, began: float, tasks: int) -> bool:
        """Sleep a little, unless a wait has lasted as long as so many tasks."""
        stopping.stop_if_asked()
        waited = time.monotonic() - began
        if waited > tasks * max(_LEAST_PATIENCE, self._run.longest_task):
            return False
        time.sleep(min(max(waited / 16, _NAP_PER_RANK * self._group.size), _LONGEST_NAP))
        return True
