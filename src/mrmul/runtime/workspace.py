"""What one rank may use during a run: threads, memory and scratch space."""

import numbers
import os
from functools import cached_property
from pathlib import Path

from mrmul.runtime.budget import Budget, Share, Size
from mrmul.runtime.comm import Group
from mrmul.runtime.options import spelt
from mrmul.runtime.progress import Progress
from mrmul.runtime.spill import SpillFile, Store
from mrmul_kernels.clock import seconds_compiling

FilePath = str | os.PathLike[str]
MOST_THREADS, _EVERY_CORE = 4096, -1


class Workspace:
    """A run's ranks, and this rank's resources. Settings left as None follow the machine."""

    def __init__(
        self,
        group: Group,
        threads: int | None = None,
        memory: Size | None = None,
        scratch: FilePath | None = None,
        progress: bool | None = None,
    ) -> None:
        self.group, self.budget = group, Budget(memory, group.ranks_on_node)
        self.scratch = None if scratch is None else Path(scratch)
        self._shows_progress, self._takes_every_core = progress, threads == _EVERY_CORE
        self.begin_run()
        if threads not in (None, _EVERY_CORE):
            self.threads = _checked_threads(threads)
        if self.scratch is not None and not (self.scratch.is_dir() and os.access(self.scratch, os.W_OK)):
            raise OSError(f"the scratch folder {self.scratch} does not exist or is not writable")

    def begin_run(self) -> None:
        """From now on, compiling and the ranks' control messages are booked to this workspace's run."""
        self.compiled_before, self._control_bytes_before = seconds_compiling(), self.group.control_bytes

    @property
    def control_bytes(self) -> int:
        """What this rank has sent in this run to keep the ranks in step."""
        return self.group.control_bytes - self._control_bytes_before

    @cached_property
    def threads(self) -> int:
        """How many threads a kernel may use."""
        if (
            (chosen := os.environ.get("MRMUL_THREADS"))
            and not self._takes_every_core
            and chosen != str(_EVERY_CORE)
        ):
            return _checked_threads(int(chosen) if chosen.isdecimal() else chosen)
        allotted = os.environ.get("SLURM_CPUS_PER_TASK")
        return min(self.group.cores, int(allotted)) if allotted else self.group.cores

    def progress(self, activity: str, total: float) -> Progress:
        """The progress of this rank's part in some work. Only rank 0 shows it."""
        is_wanted = Progress.by_default if self._shows_progress is None else self._shows_progress
        return Progress(activity, total, is_wanted and self.group.rank == 0)

    def store(self, *shares: Share) -> Store:
        """A place for buffers: in memory while these shares have room, and otherwise in the scratch folder."""
        return Store(self.budget, shares, self.scratch)

    def spill_file(self) -> SpillFile:
        """A new file in the scratch folder, which vanishes with its last user."""
        return SpillFile(self.scratch)


def _checked_threads(threads: object) -> int:
    if not isinstance(threads, numbers.Integral) or not 1 <= int(threads) <= MOST_THREADS:
        raise ValueError(
            f"{spelt('threads')} must be a whole number from 1 to {MOST_THREADS}, or -1 for every core, not {threads!r}"
        )
    return int(threads)
