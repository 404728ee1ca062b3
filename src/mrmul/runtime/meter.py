"""Counting one pass on one rank, as it runs."""

from __future__ import annotations

import operator
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from mrmul.runtime.shuffle import Message, buffer_bytes

_LOAD_BINS_PER_DOUBLING = 4
_PEAKS = ("largest_map", "largest_reduce", "q", "w", "w_merge", "longest_map", "longest_reduce")


@dataclass
class Meter:
    """One rank's counts. Mappers and reducers report items; the runtime adds bytes and times."""

    map_input: int = 0
    map_output: int = 0
    largest_map: int = 0
    combined: int = 0
    """Pairs that a combiner kept from being emitted."""
    reducers: int = 0
    reduce_output: int = 0
    largest_reduce: int = 0
    q: int = 0
    w: int = 0
    w_merge: int = 0
    work: int = 0
    load: Counter[int] = field(default_factory=Counter)
    """How many reducers had each workload, rounded down to a quarter of a doubling."""
    sent: Counter[int] = field(default_factory=Counter)
    """Bytes sent to each other rank."""
    longest_map: float = 0.0
    longest_reduce: float = 0.0
    timeline: list[tuple[str, float, float]] = field(default_factory=list)
    """Each phase, with its start and end on the wall clock."""

    def count_map_task(self, read: int, emitted: int) -> None:
        """Record the items that a map task read and the key-value pairs that it emitted."""
        self.map_input += int(read)
        self.map_output += int(emitted)
        self.largest_map = max(self.largest_map, int(read + emitted))

    def count_reduce_task(self, received: int, emitted: int) -> None:
        """Record the values that a reduce task received and the items that it emitted."""
        self.reduce_output += int(emitted)
        self.largest_reduce = max(self.largest_reduce, int(received + emitted))

    def count_keys(
        self,
        sizes: ArrayLike,
        workloads: ArrayLike,
        merge_workloads: ArrayLike = 0,
        alike: np.ndarray | None = None,
    ) -> None:
        """Record a batch of reducer keys: for each, the values that it received and the work that it did.

        With `alike`, each stands for that many keys.
        """
        workloads = np.ravel(workloads)
        self.reducers += workloads.size if alike is None else int(alike.sum())
        self.q = max(self.q, int(np.max(sizes, initial=0)))
        self.w = max(self.w, int(workloads.max(initial=0)))
        self.w_merge = max(self.w_merge, int(np.max(merge_workloads, initial=0)))
        self.work += int(workloads.sum() if alike is None else workloads @ alike)
        steps = np.log2(2 * workloads + 1, dtype=np.float32) * _LOAD_BINS_PER_DOUBLING
        keys_by_step = np.bincount(steps.astype(np.intp), alike)
        for step in np.flatnonzero(keys_by_step).tolist():
            least = np.ceil((2 ** (step / _LOAD_BINS_PER_DOUBLING) - 1) / 2)
            self.load[int(least)] += int(keys_by_step[step])

    def count_sent(self, outbox: Sequence[Sequence[Message]], own_rank: int) -> None:
        """Record the bytes of an outbox that leave this rank."""
        for rank, messages in enumerate(outbox):
            if messages and rank != own_rank:
                self.sent[rank] += sum(buffer_bytes(message.buffers) for message in messages)

    def absorb(self, other: Meter) -> None:
        """Add the counts of a task that had a meter of its own."""
        for name, theirs in vars(other).items():
            combine = max if name in _PEAKS else operator.add
            setattr(self, name, combine(getattr(self, name), theirs))

    @contextmanager
    def phase(self, name: str) -> Iterator[None]:
        """Time a stretch of a phase."""
        began = time.time()
        yield
        self.timeline.append((name, began, time.time()))

    def seconds(self, name: str) -> float:
        """The time spent in a phase."""
        return sum(end - start for phase, start, end in self.timeline if phase == name)
