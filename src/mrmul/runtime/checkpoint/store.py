"""The task store that keeps finished tasks in a folder: opening it for one run, and removing it when that succeeds."""

import json
import os
import secrets
import shutil
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from itertools import takewhile
from pathlib import Path

from mrmul.runtime import nfs, stopping
from mrmul.runtime.checkpoint.backups import PhaseWithBackups
from mrmul.runtime.checkpoint.lease import Lease, check_still_held
from mrmul.runtime.checkpoint.phase import SavedPhase
from mrmul.runtime.checkpoint.status import DONE, FORMAT, HOME, MANIFEST, TASK_LIST, read_manifest
from mrmul.runtime.ledger import TaskCounts
from mrmul.runtime.records import Record, create_record, read_record
from mrmul.runtime.task_store import TaskStore
from mrmul.runtime.workspace import FilePath, Workspace


class Checkpoint(TaskStore):
    """An open checkpoint. Get one from `open_store`."""

    keeps_tasks = True

    def __init__(self, workspace: Workspace, folder: Path, lease: int, token: int) -> None:
        super().__init__(workspace)
        self.folder, self._home, self._lease, self.token = folder, folder / HOME, lease, f"{token:016x}"
        self.phases: list[SavedPhase] = []

    def phase(self, name: str, count: int, basis: str) -> SavedPhase:
        has_backups = self.workspace.group.size > 1 and os.environ.get("MRMUL_BACKUPS") != "0"
        kind, listed = PhaseWithBackups if has_backups else SavedPhase, {"tasks": count, "basis": basis}
        phase = kind(self.workspace, self._home / name, self._lease, {"order": len(self.phases), **listed})
        phase.longest_task = max((earlier.longest_task for earlier in self.phases), default=0.0)
        self.phases.append(phase)
        return phase

    def save(self, name: str, record: Record) -> None:
        create_record(self._home / f"{name}.json", record)

    def saved(self, pattern: str) -> dict[str, Record]:
        def read() -> dict[str, Record]:
            records = {}
            for path in self._home.glob(f"{pattern}.json"):
                if (record := read_record(path)) is None:
                    path.unlink()  # it is damaged, and will be made again
                else:
                    records[path.stem] = record
            return records

        return self.workspace.group.on_first(read)

    def tasks_listed(self, name: str, basis: str) -> int | None:
        """How many tasks an earlier run gave a phase, if it had this `basis`. Collective."""
        listed = self.workspace.group.on_first(lambda: read_record(self._home / name / TASK_LIST))
        return listed["tasks"] if listed and listed["basis"] == basis else None

    def count_tasks(self, total: int) -> TaskCounts:
        resumed = sum(len(phase.resumed) for phase in self.phases)
        counted = sum(len(phase.saved_meters()) for phase in self.phases)
        backups = sum(self.workspace.group.allgather(sum(phase.backups for phase in self.phases)))
        return TaskCounts(sum(phase.count for phase in self.phases), resumed, backups, resumed - counted)


def open_store(
    workspace: Workspace, checkpoint: FilePath | None, output: FilePath | None, identity: Callable[[], Record]
) -> AbstractContextManager[TaskStore]:
    """A run's task store: a checkpoint if a folder is named, and else one that keeps nothing. Collective.

    `identity` gives all that the result depends on. The block must end with its output in place, since a checkpoint is
    then removed.
    """
    if checkpoint is None:
        return nullcontext(TaskStore(workspace))
    return _checkpointing(workspace, _checked_folder(checkpoint, output), identity())


def of_another_run(folder: Path, difference: str) -> ValueError:
    """The refusal to resume a checkpoint."""
    hint = " (another minor version of Python counts as other code)" if "code" in difference else ""
    return ValueError(
        f"the checkpoint {folder} is of another run: {difference}{hint}. Name another folder, or remove "
        f"{folder / HOME} to start afresh"
    )


def _checked_folder(folder: FilePath, output: FilePath | None) -> Path:
    """Refuse what cannot be the checkpoint of a run with this output."""
    if not isinstance(folder, str | os.PathLike) or not os.fspath(folder):
        raise ValueError(f"checkpoint must be the path of a folder, not {folder!r}")
    nfs.refresh(path := Path(folder).absolute())
    if path.exists() and not path.is_dir():
        raise NotADirectoryError(f"the checkpoint must be a folder, but {folder} is a file")
    if output is not None and path.resolve().is_relative_to(Path(output).resolve()):
        raise ValueError(f"the checkpoint {folder} must lie outside the output {output}")
    if output is not None and Path(output).resolve().is_relative_to(path.resolve() / HOME):
        raise ValueError(f"the output {output} must lie outside {path / HOME}, which the run removes")
    return path


@contextmanager
def _checkpointing(workspace: Workspace, folder: Path, identity: Record) -> Iterator[Checkpoint]:
    group, keeper = workspace.group, _Keeper(folder)
    with stopping.listening():
        try:
            lease, token = group.on_first(lambda: keeper.open(json.loads(json.dumps(identity))))
            with group.together():  # so that no rank is still at work when the folder is let go
                nfs.refresh(keeper.home)
                if not keeper.home.is_dir():
                    raise OSError(f"rank {group.rank} cannot see {folder}: all the ranks must share it")
                stopping.stop_if_asked()
                yield Checkpoint(workspace, folder, lease, token)
            group.on_first(keeper.remove)
        except Exception as error:
            if not isinstance(error, InterruptedError):
                keeper.remove_if_unused()
            raise
        finally:
            keeper.release()
            nfs.refresh(folder)


class _Keeper:
    """Rank 0's care of the folder. On other ranks it is never opened, and does nothing."""

    def __init__(self, folder: Path) -> None:
        self._folder, self.home = folder, folder / HOME
        self._lease: Lease | None = None
        self._manifest: Record | None = None

    def open(self, identity: Record) -> tuple[int, int]:
        """The lease's number, and the token."""
        missing = list(takewhile(lambda path: not path.exists(), (self._folder, *self._folder.parents)))
        self.home.mkdir(parents=True, exist_ok=True)
        self._lease = Lease(self.home)
        manifest = read_manifest(self._folder)
        if manifest is None:
            self._clear()
            manifest = {"format": FORMAT, "identity": identity, "token": secrets.randbits(52)}
            manifest["folders_made"] = len(missing)
            create_record(self.home / MANIFEST, manifest)
        self._check_same(manifest["identity"], identity)
        self._manifest = manifest
        return self._lease.number, int(manifest["token"])

    def _check_same(self, saved: Record, asked: Record) -> None:
        # A checkpoint from an earlier release lacks the facts that were added since.
        names = ["kind"] if saved["kind"] != asked["kind"] else list(saved)
        changes = [
            f"{name} was {saved[name]} and is now {asked.get(name)}"
            for name in names
            if saved[name] != asked.get(name)
        ]
        if changes:
            raise of_another_run(self._folder, "; ".join(changes[:4]))

    def _clear(self) -> None:
        for path in self.home.iterdir():
            if path.is_dir():
                shutil.rmtree(path)
            elif not path.name.startswith("lease-"):
                path.unlink()

    def remove(self) -> None:
        """Remove what the runs made, and nothing else."""
        assert self._lease is not None and self._manifest is not None
        check_still_held(self.home, self._lease.number)
        (self.home / MANIFEST).unlink()
        with suppress(OSError):  # the result stands, whatever is left here
            self._clear()
        self._lease.stop_beating()
        self._lease = None
        shutil.rmtree(self.home, ignore_errors=True)
        with suppress(OSError):
            for made in (self._folder, *self._folder.parents)[: self._manifest["folders_made"]]:
                made.rmdir()

    def remove_if_unused(self) -> None:
        """A run that fails before it finishes a task must not stand in the way of a corrected one."""
        if self._lease and self._manifest and not any(self.home.glob(f"*/*.{DONE}")):
            with suppress(OSError):
                self.remove()

    def release(self) -> None:
        if self._lease is not None:
            self._lease.release()
