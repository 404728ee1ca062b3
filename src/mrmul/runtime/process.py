"""Telling whether the process that left a file behind still runs."""

import os
from pathlib import Path
from typing import NamedTuple


class Process(NamedTuple):
    """One process, among those of all machines and all times."""

    machine: str
    """The same for processes that can see each other's ids."""
    pid: int
    began: str | None
    """When it started, which tells it from a later process with its id."""

    @staticmethod
    def current() -> Process:
        """This process."""
        return Process(_machine(), os.getpid(), _began(os.getpid()))

    def is_alive(self) -> bool | None:
        """Whether it still runs, or None if it is on another machine."""
        return _began(self.pid) == self.began if self.machine == _machine() else None


def _machine() -> str:
    boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    return f"{boot} {Path('/proc/self/ns/pid').readlink()} {os.getuid()}"


def _began(pid: int) -> str | None:
    try:
        state, *fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    except OSError:
        return None
    return None if state in "ZX" else fields[18]
