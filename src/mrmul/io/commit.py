"""Replacing an output's files inside its folder, all or none, while the folder's other files stay.

The draft is first renamed to `.mrmul-commit` inside the folder, which only one run can do at a time. It lists the
new files in a journal, and takes in the old ones. Whoever finds the journal of a dead run puts the old files back.
"""

import errno
import json
import os
import secrets
import shutil
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path
from threading import Thread
from typing import NamedTuple
from urllib.parse import quote, unquote

from mrmul.runtime import nfs
from mrmul.runtime.process import Process
from mrmul.runtime.system import drop_cached_pages, flush_to_disk

HIDDEN, WHOLE = ".mrmul-", "whole"
_LOCK, _JOURNAL, _EARLIER, _OWNER = f"{HIDDEN}commit", "journal.json", "earlier", "owner+"
# A commit only renames files. One on another machine that has renamed none for this long has died.
_SECONDS_TO_LAPSE = 30.0


class FolderFormat(NamedTuple):
    """How an output lies in its folder."""

    marker: str
    """The file that says that the output is whole."""
    replaced: Callable[[Path], list[str]]
    """The names of the earlier output's files in a folder. It may refuse the folder by raising."""
    marker_lists_files: bool
    """If so, the new files can lie beside the old without being taken for them."""


def start_sync(path: Path) -> None:
    """Have Linux begin to write a file to disk, so that a later `sync` need not wait for it all."""

    def advise() -> None:
        with suppress(OSError), path.open("rb", buffering=0) as file:  # a beaten attempt's file may be gone
            drop_cached_pages(file.fileno())

    with suppress(RuntimeError):  # The system may allow no more threads, and this is only a hint.
        Thread(target=advise, name="mrmul", daemon=True).start()  # Queueing the writes takes a while.


def sync(path: Path) -> None:
    """Wait until a file's data, or a folder's names, are on disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        flush_to_disk(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # some file systems cannot sync a folder
            raise
    finally:
        os.close(descriptor)


def owner_mark(draft: Path) -> Path:
    """The file that marks a draft as this process's. Renaming it hands the draft over."""
    return draft / _mark_name(os.getpid())


@cache
def _mark_name(_pid: int) -> str:
    return _OWNER + "+".join(quote(str(fact), safe="") for fact in Process.current())


def owner_of(draft: Path) -> tuple[Path, Process] | None:
    """A draft's mark and its process, if it has one."""
    with suppress(OSError, ValueError):
        for mark in draft.glob(f"{_OWNER}*"):
            machine, pid, began = map(unquote, mark.name.removeprefix(_OWNER).split("+"))
            return mark, Process(machine, int(pid), began)
    return None


def commit(draft: Path, folder: Path, layout: FolderFormat) -> None:
    """Move the files of a draft's `whole` into a folder, and those that they replace into the draft."""
    lock = folder / _LOCK
    while not rename_if_free(draft, lock):
        if not settle(folder) and nfs.exists(lock) and owner_of(lock) is None:
            raise FileExistsError(f"{lock} is in the way, and is no run's: remove it")
    try:
        old, new = layout.replaced(folder), _marker_last(layout.marker, _names(lock / WHOLE))
        (lock / _EARLIER).mkdir()
        (lock / _JOURNAL).write_text(json.dumps(new))
        for path in (lock / _JOURNAL, lock):
            sync(path)
        late = set(old) - set(new) | {layout.marker} if layout.marker_lists_files else set()
        _move(_marker_last(layout.marker, set(old) - late)[::-1], folder, lock / _EARLIER)
        _move(new[:-1], lock / WHOLE, folder)
        _move(late & set(old) & {layout.marker}, folder, lock / _EARLIER)
        _move(new[-1:], lock / WHOLE, folder)
        _move(late - {layout.marker}, folder, lock / _EARLIER)
        sync(folder)
        (lock / _JOURNAL).unlink()
    finally:
        _roll_back(folder)
        lock.rename(draft)


def rename_if_free(source: Path, target: Path) -> bool:
    """Rename a folder, unless the target is one that holds anything."""
    try:
        source.rename(target)
    except OSError as error:
        if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):
            raise
        return False
    return True


def settle(folder: Path) -> bool:
    """Wait for a commit that is under way in a folder, or undo one that died. Say whether there was one."""
    lock, found = folder / _LOCK, False
    last_change, deadline = None, 0.0
    while nfs.exists(lock) and (owner := owner_of(lock)):
        (mark, process), found = owner, True
        if (change := folder.stat().st_mtime_ns) != last_change:
            last_change, deadline = change, time.monotonic() + _SECONDS_TO_LAPSE
        is_alive = None if process == Process.current() else process.is_alive()
        if is_alive or (is_alive is None and time.monotonic() < deadline):
            time.sleep(0.01)
            continue
        try:
            mark.rename(owner_mark(lock))
        except FileNotFoundError:  # another run was quicker
            continue
        _roll_back(folder)
        shutil.rmtree(lock.rename(folder / f"{HIDDEN}{secrets.token_hex(4)}.partial"), ignore_errors=True)
    return found


def _roll_back(folder: Path) -> None:
    """Undo a commit that has a journal. It can itself be cut short, and repeated."""
    lock = folder / _LOCK
    try:
        new = [Path(name).name for name in json.loads((lock / _JOURNAL).read_bytes())]
    except FileNotFoundError, ValueError:  # it is over, or nothing has moved yet
        return
    unmoved = set(_names(lock / WHOLE))
    _move([name for name in new[::-1] if name not in unmoved], folder, lock / WHOLE)
    _move(_marker_last(new[-1], _names(lock / _EARLIER)), lock / _EARLIER, folder)
    sync(folder)
    (lock / _JOURNAL).unlink()


def _names(folder: Path) -> list[str]:
    return [path.name for path in folder.iterdir()]


def _marker_last(marker: str, names: Iterable[str]) -> list[str]:
    return sorted(names, key=lambda name: (name == marker, name))


def _move(names: Iterable[str], source: Path, target: Path) -> None:
    for name in names:
        (source / name).rename(target / name)
