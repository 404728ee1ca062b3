"""A phase whose finished tasks are saved: which are sound, and committing more.

Ranks tell each other of tasks through files, so a rank that is busy or slow never has to answer. A stale view of them
costs only time: exclusive creation decides who starts a task, and whose result counts.
"""

import math
import shutil
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from mrmul.runtime import nfs
from mrmul.runtime.checkpoint.lease import check_still_held
from mrmul.runtime.checkpoint.messages import SavedBacklog
from mrmul.runtime.checkpoint.status import DONE, STARTED, TASK_LIST, mark, marked
from mrmul.runtime.meter import Meter
from mrmul.runtime.progress import Progress
from mrmul.runtime.records import Record, claim, create_record, file_checksum, read_record
from mrmul.runtime.stopping import stop_if_asked
from mrmul.runtime.task import Abandoned, Attempt, Work
from mrmul.runtime.task_store import Phase
from mrmul.runtime.workspace import Workspace


class SavedPhase(Phase):
    """Making one is collective: the ranks check what earlier runs finished, and drop all else."""

    backups = 0
    """How many second attempts this rank has started."""

    def __init__(self, workspace: Workspace, folder: Path, lease: int, listed: Record) -> None:
        super().__init__(workspace, listed["tasks"])
        self.folder, self._lease, self._group = folder, lease, workspace.group
        self.won: dict[int, Record] = {}
        """The receipts of the tasks that this rank has committed in this run."""
        self.longest_task = 0.0
        found = self._group.on_first(lambda: self._begin(listed))
        nfs.refresh(folder)
        sound = {task: self._sound_receipt(task) for task in found[self._group.rank :: self._group.size]}
        for theirs in self._group.allgather(sound):
            self.receipts.update({task: receipt for task, receipt in theirs.items() if receipt})
        self.resumed = sorted(self.receipts)
        """The tasks that earlier runs finished."""
        self._sweep()

    def _begin(self, listed: Record) -> list[int]:
        if read_record(self.folder / TASK_LIST) == listed:
            return sorted(task for task in marked(self.folder)[DONE] if task < self.count)
        if self.folder.exists():
            shutil.rmtree(self.folder)
        self.folder.mkdir()
        create_record(self.folder / TASK_LIST, listed)
        return []

    def _sound_receipt(self, task: int) -> Record | None:
        stop_if_asked()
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
        """Remove every file that no receipt names. Collective."""
        if self._group.rank == 0:
            wanted = {TASK_LIST, *(mark(self.folder, task, DONE).name for task in self.receipts)}
            wanted |= {
                file["name"] for receipt in self.receipts.values() for file in receipt["files"].values()
            }
            for path in self.folder.iterdir():
                if path.name not in wanted:
                    path.unlink(missing_ok=True)
        self._group.barrier()
        nfs.refresh(self.folder)

    @property
    def pause(self) -> float:
        """The seconds between an attempt's looks for a rival's receipt. Without backup tasks it has none."""
        return math.inf

    @property
    def own(self) -> list[int]:
        """This rank's share of the finished tasks: those that it did, whose files it has cached, and some resumed."""
        return sorted([*self.won, *self.resumed[self._group.rank :: self._group.size]])

    def file(self, task: int, suffix: str) -> Path | None:
        """A finished task's file, if it wrote that one."""
        found = self.receipts[task]["files"].get(suffix)
        return found and self.folder / found["name"]

    def saved_meters(self) -> list[Meter]:
        """The counts of the resumed tasks that have any. Version 0.2.0 kept a job's among its facts."""
        records = (self.receipts[task].get("meter") or self.receipts[task]["facts"] for task in self.resumed)
        return [Meter.from_record(record) for record in records if record and "counts" in record]

    def backlog(self, types: Sequence[type]) -> SavedBacklog:
        return SavedBacklog(types, self.count, self.file, lambda: self.own)

    def do(self, task: int, work: Work, meter: Meter, progress: Progress | None, kind: str = STARTED) -> None:
        """Try a task, unless another rank has begun it."""
        stop_if_asked()
        done, began = mark(self.folder, task, DONE), time.monotonic()
        attempt = Attempt(task, self.folder, progress, done, self.pause)
        try:
            if claim(mark(self.folder, task, kind)):
                self.backups += kind != STARTED
                facts = work(attempt)
                receipt = {
                    "task": task,
                    "facts": facts,
                    "files": attempt.files(),
                    "meter": attempt.meter.to_record(),
                }
                check_still_held(self.folder.parent, self._lease)
                if create_record(done, receipt):
                    self.won[task] = receipt
                    meter.absorb(attempt.meter)
                    self.longest_task = max(self.longest_task, time.monotonic() - began)
        except Abandoned:
            pass
        finally:
            if task not in self.won:
                attempt.discard()
        if progress is not None:
            progress.advance(1 - attempt.share_done)

    def finish(self) -> None:
        for theirs in self._group.allgather(self.won):
            self.receipts.update(theirs)
        nfs.refresh(self.folder)
        if self.missing:
            raise OSError(f"the checkpoint {self.folder.parents[1]} was changed while the job ran")

    def repeats_alike(
        self, work: Work, content: Callable[[Callable[[str], Path]], object] | None = None
    ) -> bool:
        """Whether tasks that earlier runs finished come out the same again. Each rank tries one. Collective.

        Files that differ are still the same if they have equal `content`, which is given their path by suffix.
        """

        def size(task: int) -> int:
            return sum(file["size"] for file in self.receipts[task]["files"].values())

        def checksums(files: Record) -> Record:
            return {suffix: (file["size"], file["crc32"]) for suffix, file in files.items()}

        def content_of(files: Record) -> object:
            return (
                content(lambda suffix: self.folder / files[suffix]["name"]) if content else checksums(files)
            )

        alike = True
        for task in sorted(self.resumed, key=size, reverse=True)[self._group.rank :][:1]:
            try:
                work(attempt := Attempt(task, self.folder, None, self.folder, math.inf))
                saved, made = self.receipts[task]["files"], attempt.files()
                alike = checksums(saved) == checksums(made) or content_of(saved) == content_of(made)
            finally:
                attempt.discard()
        return not self.resumed or all(self._group.allgather(alike))

    def start_afresh(self) -> None:
        """Drop what earlier runs finished. Collective."""
        self.receipts.clear()
        self.resumed.clear()
        self._sweep()
