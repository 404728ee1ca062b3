"""One try at a task: the files that it writes, and how it learns that it may stop."""

from __future__ import annotations

import secrets
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from mrmul.runtime.checkpoint.records import Record, file_checksum
from mrmul.runtime.meter import Meter
from mrmul.runtime.stopping import stop_if_asked


class Abandoned(BaseException):
    """Ends an attempt from within. It passes through a job's own `except Exception`."""


@dataclass
class Attempt:
    """One rank's try at a task. Its files and its meter count only if it is the first to finish."""

    task: int
    folder: Path
    is_moot: Callable[[], bool]
    seconds_between_looks: float
    meter: Meter = field(default_factory=Meter)
    checksums: dict[Path, int | None] = field(default_factory=dict)
    """Of each file. The task may fill one in as it writes, which spares reading the file back."""
    _name: str = field(default_factory=lambda: secrets.token_hex(6))
    _next_look: float = 0.0

    def file(self, suffix: str) -> Path:
        """The path for one of the task's files."""
        path = self.folder / f"{self.task:06}-{self._name}.{suffix}"
        self.checksums[path] = None
        return path

    def pulse(self) -> None:
        """Call this often. It ends the attempt if the run is stopping, or another rank has finished the task."""
        if (now := time.monotonic()) >= self._next_look:
            self._next_look = now + self.seconds_between_looks
            stop_if_asked()
            if self.is_moot():
                raise Abandoned

    def discard(self) -> None:
        """Remove the files."""
        for path in self.checksums:
            path.unlink(missing_ok=True)

    def files(self) -> Record:
        """The name, size and checksum of each file that was written, by suffix."""
        return {
            path.name.partition(".")[2]: {
                "name": path.name,
                "size": path.stat().st_size,
                "crc32": file_checksum(path) if checksum is None else checksum,
            }
            for path, checksum in self.checksums.items()
            if path.exists()
        }


Work = Callable[[Attempt], Record | None]
"""Does a task, and returns any facts for its receipt. It may not call MPI."""
