"""What one rank may use during a run: threads, memory and scratch space."""

from __future__ import annotations

import numbers
import os
from functools import cached_property
from pathlib import Path

from mrmul.runtime.budget import LEAST_BUDGET, default_budget, format_size, parse_size
from mrmul.runtime.comm import Group
from mrmul.runtime.spill import SpillFile

Size = int | float | str
FilePath = str | os.PathLike[str]
MOST_THREADS = 4096


class Workspace:
    """A run's ranks, and this rank's resources. Settings left as None follow the machine."""

    def __init__(
        self,
        group: Group,
        threads: int | None = None,
        memory: Size | None = None,
        scratch: FilePath | None = None,
    ) -> None:
        self.group = group
        self.scratch = None if scratch is None else Path(scratch)
        if threads is not None:
            self.threads = _checked_threads(threads)
        self._has_set_budget = memory is not None
        if memory is not None:
            self.memory = parse_size(memory)
            if self.memory < LEAST_BUDGET:
                raise ValueError(
                    f"a memory budget of {format_size(self.memory)} is under the least, "
                    f"{format_size(LEAST_BUDGET)}: give a unit, as in 500M or 2G"
                )
        if self.scratch is not None and not (self.scratch.is_dir() and os.access(self.scratch, os.W_OK)):
            raise OSError(f"the scratch folder {self.scratch} does not exist or is not writable")

    @cached_property
    def threads(self) -> int:
        """How many threads a kernel may use."""
        if chosen := os.environ.get("MRMUL_THREADS"):
            return _checked_threads(int(chosen) if chosen.isdecimal() else chosen)
        allotted = os.environ.get("SLURM_CPUS_PER_TASK")
        return min(self.group.cores, int(allotted)) if allotted else self.group.cores

    @cached_property
    def memory(self) -> int:
        """This rank's budget in bytes."""
        return default_budget(self.group.ranks_on_node)

    def fits(self, size: float) -> bool:
        """Whether `size` bytes are within the budget."""
        return self.is_negligible(size) or size <= self.memory

    def is_negligible(self, size: float) -> bool:
        """Whether `size` bytes are too few to be worth a look at what the machine has free."""
        return size < 2**28 and not self._has_set_budget

    def spill_file(self) -> SpillFile:
        """A new file in the scratch folder, which vanishes with its last user."""
        return SpillFile(self.scratch)


def _checked_threads(threads: object) -> int:
    if not isinstance(threads, numbers.Integral) or not 1 <= int(threads) <= MOST_THREADS:
        raise ValueError(f"threads must be a whole number from 1 to {MOST_THREADS}, not {threads!r}")
    return int(threads)
