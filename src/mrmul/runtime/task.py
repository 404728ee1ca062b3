"""A task as its code sees it: where it counts, where it saves, and how it learns that it should stop."""

import secrets
import time
from collections.abc import Callable
from pathlib import Path

from mrmul.runtime import nfs
from mrmul.runtime.meter import Meter
from mrmul.runtime.progress import Progress
from mrmul.runtime.records import Record, file_checksum
from mrmul.runtime.stopping import stop_if_asked


class Abandoned(BaseException):
    """Ends an attempt that another has beaten. It passes through a job's own `except Exception`."""


class Task:
    """One rank's try at a task. Its code is pure, and may not call MPI."""

    def __init__(self, number: int, meter: Meter, progress: Progress | None = None) -> None:
        self.number, self.meter, self._progress = number, meter, progress
        self.share_done = 0.0

    def heartbeat(self) -> None:
        """Call this often. It raises if the run is stopping, or the task is no longer needed."""
        stop_if_asked()

    def advance(self, share: float) -> None:
        """Like `heartbeat`, when another share of the task is done."""
        self.share_done += share
        if self._progress is not None:
            self._progress.advance(share)
        self.heartbeat()

    def file(self, suffix: str) -> Path:
        """The path for one of the task's files in a checkpoint."""
        raise NotImplementedError("only a checkpoint keeps a task's files")

    def note_checksums(self, checksums: dict[Path, int]) -> None:
        """Give the CRC-32 of files that were summed as they were written, which spares reading them back."""


class Attempt(Task):
    """A try at a task in a checkpoint. Its files and its meter count only if it is the first to finish."""

    def __init__(
        self, number: int, folder: Path, progress: Progress | None, receipt: Path, pause: float
    ) -> None:
        """The attempt looks for a rival's `receipt` every `pause` seconds."""
        super().__init__(number, Meter(), progress)
        self.folder, self._receipt, self._pause = folder, receipt, pause
        self._stem, self._next_look = f"{number:06}-{secrets.token_hex(6)}", time.monotonic() + pause
        self._checksums: dict[Path, int | None] = {}

    def heartbeat(self) -> None:
        stop_if_asked()
        if (now := time.monotonic()) >= self._next_look:
            self._next_look = now + self._pause
            if nfs.exists(self._receipt):
                raise Abandoned

    def file(self, suffix: str) -> Path:
        self._checksums[path := self.folder / f"{self._stem}.{suffix}"] = None
        return path

    def note_checksums(self, checksums: dict[Path, int]) -> None:
        self._checksums.update(checksums)

    def files(self) -> Record:
        """The name, size and checksum of each file that was written, by suffix."""
        return {
            path.name.partition(".")[2]: {
                "name": path.name,
                "size": path.stat().st_size,
                "crc32": file_checksum(path) if checksum is None else checksum,
            }
            for path, checksum in self._checksums.items()
            if path.exists()
        }

    def discard(self) -> None:
        """Remove the files."""
        for path in self._checksums:
            path.unlink(missing_ok=True)


Work = Callable[[Task], Record | None]
"""Does a task, and returns any facts that a checkpoint should keep with it."""
