"""What lies where in a checkpoint's folder, and the status that can be read from it."""

import json
import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from mrmul.runtime import nfs
from mrmul.runtime.checkpoint.lease import holder_of
from mrmul.runtime.records import Record, read_record

FORMAT = 1
HOME, MANIFEST, TASK_LIST = "_mrmul", "checkpoint.json", "tasks.json"
DONE, STARTED, BACKED_UP = "done", "started", "backup"
"""The suffixes of a task's receipt, and of the marks of its first and second attempt."""
ASKED, LENT = "asked", "lent"
"""The suffixes of a request for the input that some tasks share, and of that input."""
STATES = IDLE, IN_PROGRESS, COMPLETED = "idle", "in progress", "completed"


def read_manifest(folder: Path) -> Record | None:
    """What a folder's checkpoint is of, or None if it has none."""
    path = folder / HOME / MANIFEST
    if not path.exists():
        return None
    version = FORMAT
    with suppress(ValueError, KeyError, TypeError):
        version = json.loads(path.read_bytes())["format"]
    if version != FORMAT:
        raise ValueError(
            f"the checkpoint {folder} has format {version}, and this mrmul reads format {FORMAT}"
        )
    if (manifest := read_record(path)) is None:
        raise ValueError(
            f"the checkpoint {folder} has a damaged {MANIFEST}: remove {path.parent} to start afresh"
        )
    return manifest


def mark(phase: Path, task: int, kind: str) -> Path:
    """The path of a task's receipt, or of one of its marks."""
    return phase / f"{task:06}.{kind}"


def marked(phase: Path) -> dict[str, set[int]]:
    """The tasks that have each kind of mark, from one listing."""
    found: dict[str, set[int]] = {kind: set() for kind in (DONE, STARTED, BACKED_UP, LENT)}
    for name in os.listdir(phase):  # noqa: PTH208 (a Path for each name costs more than the listing)
        task, _, kind = name.partition(".")
        if kind in found and task.isdecimal():
            found[kind].add(int(task))
    return found


class Status(NamedTuple):
    """How far a checkpoint's run has got."""

    kind: str
    holder: Record | None
    """The `host` and `pid` of its first rank, while it runs."""
    phases: dict[str, list[str]]
    """The state of each task, for the phases that have begun."""


def read_status(folder: Path) -> Status:
    """Look at a running or stopped job, without disturbing it. Checksums are left to the next run."""
    nfs.refresh(folder / HOME)
    if (manifest := read_manifest(folder)) is None:
        raise FileNotFoundError(f"{folder} holds no checkpoint: its job has not begun, or has finished")
    holder, phases = holder_of(folder / HOME), {}
    lists = {
        path.parent: record for path in folder.glob(f"{HOME}/*/{TASK_LIST}") if (record := read_record(path))
    }
    for phase, record in sorted(lists.items(), key=lambda item: item[1]["order"]):
        found = marked(phase)
        states = dict.fromkeys(found[STARTED] if holder else (), IN_PROGRESS) | dict.fromkeys(
            found[DONE], COMPLETED
        )
        phases[phase.name] = [states.get(task, IDLE) for task in range(record["tasks"])]
    return Status(manifest["identity"]["kind"], holder, phases)
