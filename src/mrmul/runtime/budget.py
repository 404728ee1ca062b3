"""One rank's memory: the shares that it is divided into, and a count of what each holds."""

import weakref
from collections import defaultdict
from enum import Enum
from functools import cached_property

from mrmul.runtime.memory import LEAST_BUDGET, default_budget, format_size, parse_size

Size = int | float | str
# Work on fewer bytes takes hardly longer than a look at what the machine has free.
_NEGLIGIBLE = 2**25


class Share(Enum):
    """What a part of the budget is for, and its fraction. A step may borrow shares that are idle while it runs."""

    OPERANDS = "matrices read from files, while they stay in memory", 0.2
    MESSAGES = "messages that wait for their reducer, or for the next pass", 0.2
    SENDING = "the messages that leave in one round of the shuffle", 0.05
    RECEIVING = "the messages that arrive in one round", 0.05
    REDUCER = "the partition that is being reduced", 0.25
    BATCH = "what a task has made, and not yet handed on", 0.125
    WRITING = "output that waits for its place in a file", 0.125

    def __init__(self, _purpose: str, fraction: float) -> None:
        self.fraction = fraction


class Budget:
    """What does not fit its shares waits on disk, or comes in smaller parts. A result in memory may take them all."""

    def __init__(self, limit: Size | None, ranks_on_node: int = 1) -> None:
        self._ranks_on_node, self.is_set = ranks_on_node, limit is not None
        self.negligible = 0 if self.is_set else _NEGLIGIBLE
        """Fewer bytes than this are taken to fit anywhere."""
        self._held: defaultdict[Share, int] = defaultdict(int)
        if limit is not None:
            self.limit = parse_size(limit)
            if self.limit < LEAST_BUDGET:
                raise ValueError(
                    f"a memory budget of {format_size(self.limit)} is under the least, "
                    f"{format_size(LEAST_BUDGET)}: give a unit, as in 500M or 2G"
                )

    @cached_property
    def limit(self) -> int:
        """The whole budget in bytes. Unless it is set, it is this rank's part of what is free."""
        return default_budget(self._ranks_on_node)

    def size(self, *shares: Share) -> int:
        """The bytes of some shares, or of all."""
        return int(self.limit * sum(share.fraction for share in shares)) if shares else self.limit

    def held(self, *shares: Share) -> int:
        """The bytes that some shares hold now, or all."""
        return sum(self._held[share] for share in shares) if shares else sum(self._held.values())

    def room(self, *shares: Share) -> int:
        """The bytes that are still free in some shares, or in all."""
        return max(0, self.size(*shares) - self.held(*shares))

    def fits(self, size: float, *shares: Share) -> bool:
        """Whether some shares, or all, have room for so many more bytes."""
        return self.is_negligible(size + self.held(*shares)) or size <= self.room(*shares)

    def is_negligible(self, size: float) -> bool:
        """Whether so many bytes are taken to fit anywhere. Ranks agree if all set a limit, or none."""
        return size < self.negligible

    def hold(self, size: int, share: Share, owner: object) -> None:
        """Count bytes against a share for as long as their owner lives."""
        self._count(share, size)
        weakref.finalize(owner, self._count, share, -size).atexit = False

    def _count(self, share: Share, size: int) -> None:
        self._held[share] += size
