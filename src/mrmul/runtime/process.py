"""Telling whether the process that left a file behind still runs."""

import os
from typing import NamedTuple

from mrmul.runtime.system import machine_identity, process_identity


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
        return Process(machine_identity(), os.getpid(), process_identity(os.getpid()))

    def is_alive(self) -> bool | None:
        """Whether it still runs, or None if it is on another machine."""
        return process_identity(self.pid) == self.began if self.machine == machine_identity() else None
