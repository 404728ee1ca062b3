"""One job at a time in a checkpoint, without file locks, which NFS and Lustre may lack.

Each run makes the next of `lease-0`, `lease-1`..., which only one can, and keeps touching it.
"""

import errno
import os
import socket
import threading
import time
from contextlib import suppress
from pathlib import Path

from mrmul.runtime import nfs
from mrmul.runtime.process import Process
from mrmul.runtime.records import Record, create_record, read_record

SECONDS_TO_LAPSE = 30.0
_SECONDS_A_BEAT = 1.0


class Lease:
    """This process's hold on a folder, until `release`. It raises `BlockingIOError` if another has it."""

    def __init__(self, home: Path) -> None:
        latest = _latest(home)
        self.number = latest + 1
        self._path = lease_path(home, self.number)
        holder = {"host": socket.gethostname(), **Process.current()._asdict()}
        if latest >= 0 and _is_held(lease_path(home, latest), patient=True):
            raise _in_use(lease_path(home, latest))
        if not create_record(self._path, holder):
            raise _in_use(self._path)
        self._released = threading.Event()
        self._heart = threading.Thread(target=self._beat, daemon=True)
        self._heart.start()

    def _beat(self) -> None:
        while not self._released.wait(_SECONDS_A_BEAT):
            with suppress(OSError):
                os.utime(self._path)

    def stop_beating(self) -> None:
        """For a folder that is about to be removed."""
        self._released.set()
        self._heart.join()

    def release(self) -> None:
        """Let the next run in at once."""
        self.stop_beating()
        with suppress(OSError):
            self._path.with_suffix(".released").touch()


def lease_path(home: Path, number: int) -> Path:
    """The file of a checkpoint's run with this number."""
    return home / f"lease-{number}"


def check_still_held(home: Path, number: int) -> None:
    """A run that was frozen for so long that another took over must leave the folder to that one."""
    if nfs.exists(lease_path(home, number + 1)):
        raise _in_use(lease_path(home, number + 1))


def holder_of(home: Path) -> Record | None:
    """The `host` and `pid` of the run that is at work in a folder, if there is one."""
    path = lease_path(home, _latest(home))
    return read_record(path) if path.exists() and _is_held(path, patient=False) else None


def _latest(home: Path) -> int:
    numbers = (path.name.removeprefix("lease-") for path in home.glob("lease-*"))
    return max((int(number) for number in numbers if number.isdecimal()), default=-1)


def _in_use(path: Path) -> OSError:
    holder = read_record(path)
    who = f" (process {holder['pid']} on {holder['host']})" if holder else ""
    return BlockingIOError(errno.EAGAIN, f"another job{who} is using this checkpoint", str(path.parents[1]))


def _is_held(path: Path, patient: bool) -> bool:
    """A holder on another machine shows only by its beat. To be `patient` is to trust no clocks, and wait."""
    holder = read_record(path)
    if holder is None or path.with_suffix(".released").exists():
        return False
    if (is_alive := Process(*(holder[name] for name in Process._fields)).is_alive()) is not None:
        return is_alive
    beat, deadline = _last_beat(path), time.monotonic() + SECONDS_TO_LAPSE
    if not patient:
        return time.time() - beat < SECONDS_TO_LAPSE
    while _last_beat(path) == beat:
        if time.monotonic() > deadline:
            return False
        time.sleep(_SECONDS_A_BEAT / 4)
    return True


def _last_beat(path: Path) -> float:
    with path.open("rb") as file:  # opening makes NFS ask the server
        return os.fstat(file.fileno()).st_mtime
