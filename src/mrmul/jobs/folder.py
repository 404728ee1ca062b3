"""The output folder, which appears whole or not at all."""

from __future__ import annotations

import errno
import re
import shutil
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from mrmul.jobs.outputs import OutputFormat
from mrmul.jobs.pairs import Batch
from mrmul.runtime.group import Group

SUCCESS = "_SUCCESS"
_STAGE = ".mrmul-"
_PART = re.compile(r"part-\d{5}")


def part_name(number: int) -> str:
    """The name of a reduce task's part in the output."""
    return f"part-{number:05d}"


def write_part(folder: Path, number: int, write: OutputFormat, batches: Iterable[Batch]) -> None:
    """Write a reduce task's part under a name of its own, and then rename it, so that the task can repeat."""
    part = folder / part_name(number)
    draft = folder / f"_{part.name}.{uuid.uuid4().hex}"
    try:
        write(draft, batches)
        if draft.exists():
            draft.replace(part)
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def staging(group: Group, output: Path | None, overwrite: bool, token: str | None = None) -> Iterator[Path]:
    """A folder that all ranks share, whose parts become the output if the run succeeds. Collective.

    A `token` fixes its name, so that it takes the place of one that a killed run left.
    """
    token = token or uuid.uuid4().hex
    stage = group.on_first(lambda: _begin(output, overwrite, token))
    try:
        with group.together():
            if not stage.is_dir():
                raise OSError(f"rank {group.rank} cannot see {stage.parent}: all the ranks must share it")
        yield stage
        with group.together():
            if group.rank == 0 and output is not None:
                _commit(stage, output, overwrite, token)
    finally:
        if group.rank == 0:
            shutil.rmtree(stage, ignore_errors=True)


def check_free(output: Path, overwrite: bool, token: str) -> None:
    """Refuse an output that holds anything but the stage of the run with this token."""
    if output.exists() and not output.is_dir():
        raise NotADirectoryError(
            errno.ENOTDIR, "the output must be a folder, but this is a file", str(output)
        )
    if output.exists() and not overwrite and any(entry.name != _STAGE + token for entry in output.iterdir()):
        cause = "the output folder is not empty. Name another, or say --overwrite to replace its parts"
        raise FileExistsError(errno.EEXIST, cause, str(output))


def _begin(output: Path | None, overwrite: bool, token: str) -> Path:
    home = Path.cwd()
    if output is not None:
        check_free(output, overwrite, token)
        # An existing folder may be a mount point, or the only writable one, so it is filled from inside.
        home = output if output.exists() else output.parent
    stage = home / (_STAGE + token)
    shutil.rmtree(stage, ignore_errors=True)
    try:
        stage.mkdir(parents=True)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(output or home)) from None
    return stage


def _commit(stage: Path, output: Path, overwrite: bool, token: str) -> None:
    check_free(output, overwrite, token)
    (stage / SUCCESS).touch()
    if not output.exists():
        stage.rename(output)
        return
    (output / SUCCESS).unlink(missing_ok=True)
    for old in parts_in(output):
        old.unlink()
    for new in [*parts_in(stage), stage / SUCCESS]:
        new.rename(output / new.name)


def parts_in(folder: Path) -> list[Path]:
    """The parts that a folder holds, in order."""
    return sorted(entry for entry in folder.iterdir() if _PART.fullmatch(entry.name))
