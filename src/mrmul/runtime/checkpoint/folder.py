"""Opening a checkpoint for one run, and removing it when that succeeds."""

from __future__ import annotations

import json
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import takewhile
from pathlib import Path

from mrmul.runtime import nfs, stopping
from mrmul.runtime.checkpoint.layout import DONE, FORMAT, HOME, MANIFEST, TASK_LIST, read_manifest
from mrmul.runtime.checkpoint.lease import Lease, check_still_held
from mrmul.runtime.checkpoint.phase import Phase, Run
from mrmul.runtime.checkpoint.records import Record, create_record, read_record
from mrmul.runtime.comm import Group
from mrmul.runtime.ledger import Tasks
from mrmul.runtime.workspace import FilePath


class Checkpoint:
    """An open checkpoint. Get one from `checkpointing`. Its methods are collective."""

    def __init__(self, run: Run, token: int) -> None:
        self.group, self.folder, self._run = run.group, run.home.parent, run
        self.token = f"{token:016x}"
        """The same in all its runs. A draft that is named by it can be found after a crash."""
        self._phases: list[Phase] = []

    def keep(self, name: str, record: Record) -> None:
        """Save a decision that later runs must follow."""
        self.group.on_first(lambda: create_record(self._run.home / f"{name}.json", record))

    def kept(self, name: str) -> Record | None:
        """What an earlier run saved under a name."""
        return self.group.on_first(lambda: self._run.read_kept(name))

    def phase(self, name: str, tasks: int, basis: object = None) -> Phase:
        """The next phase. What earlier runs did of it counts only if they had the same `basis`."""
        listed = {"order": len(self._phases), "tasks": tasks, "basis": basis}
        self._phases.append(Phase(self._run, name, listed))
        return self._phases[-1]

    def tasks_listed(self, name: str, basis: object) -> int | None:
        """How many tasks an earlier run gave a phase, if it had this `basis`."""
        listed = self.group.on_first(lambda: read_record(self._run.home / name / TASK_LIST))
        return listed["tasks"] if listed and listed["basis"] == basis else None

    def count_tasks(self, recalled: int = 0) -> Tasks:
        """The tasks of all the phases, for the ledger. `recalled` of the resumed ones are in its figures."""
        resumed = sum(len(phase.resumed) for phase in self._phases)
        backups = sum(self.group.allgather(sum(phase.backups for phase in self._phases)))
        return Tasks(sum(phase.tasks for phase in self._phases), resumed, backups, resumed - recalled)


def of_another_run(folder: Path, difference: str) -> ValueError:
    """The refusal to resume a checkpoint."""
    return ValueError(
        f"the checkpoint {folder} is of another run: {difference}. Name another folder, or remove "
        f"{folder / HOME} to start afresh"
    )


def check_folder(folder: FilePath, output: FilePath | None) -> Path:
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
def checkpointing(group: Group, folder: Path, identity: Record) -> Iterator[Checkpoint]:
    """Begin or take up the checkpoint of the run that rank 0's `identity` describes. Collective.

    The block must end with its output in place, since the checkpoint is then removed.
    """
    keeper = _Keeper(folder)
    with stopping.listening():
        try:
            lease, token = group.on_first(lambda: keeper.open(json.loads(json.dumps(identity))))
            with group.together():
                nfs.refresh(keeper.home)
                if not keeper.home.is_dir():
                    raise OSError(f"rank {group.rank} cannot see {folder}: all the ranks must share it")
                stopping.stop_if_asked()
                yield Checkpoint(Run(group, keeper.home, lease), token)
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
