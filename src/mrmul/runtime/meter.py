"""Counting one pass on one rank, as it runs."""

import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from mrmul.runtime.records import Record
from mrmul.runtime.shuffle import Message, buffer_bytes
from mrmul_kernels.clock import working_time

_LOAD_BINS_PER_DOUBLING = 4
_PEAKS = ("largest_map", "largest_reduce", "q", "w", "w_merge", "longest_map", "longest_reduce")
_TOTALS = ("map_input", "map_output", "combined", "reducers", "reduce_output")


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
    sums: Counter[tuple[str, int]] = field(default_factory=Counter)
    """Counts by name and number, to which several tasks add. Their pass turns them into figures at its end."""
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
        self.q = max(self.q, int(np.asarray(sizes).max(initial=0)))
        self.w = max(self.w, int(workloads.max(initial=0)))
        self.w_merge = max(self.w_merge, int(np.asarray(merge_workloads).max(initial=0)))
        self.work += int(workloads.sum() if alike is None else workloads @ alike)
        steps = np.log2(2 * workloads + 1, dtype=np.float32) * _LOAD_BINS_PER_DOUBLING
        keys_by_step = np.bincount(steps.astype(np.intp), alike)
        for step in np.flatnonzero(keys_by_step).tolist():
            least = np.ceil((2 ** (step / _LOAD_BINS_PER_DOUBLING) - 1) / 2)
            self.load[int(least)] += int(keys_by_step[step])

    def count_sent(self, outbox: Mapping[int, Sequence[Message]], own_rank: int) -> None:
        """Record the bytes of an outbox that are for other ranks."""
        for rank, messages in outbox.items():
            if messages and rank != own_rank:
                self.sent[rank] += sum(buffer_bytes(message.buffers) for message in messages)

    def absorb(self, other: Meter) -> None:
        """Add the counts of a task that had a meter of its own."""
        for name in _PEAKS:
            setattr(self, name, max(getattr(self, name), getattr(other, name)))
        for name in (*_TOTALS, "work"):
            setattr(self, name, getattr(self, name) + getattr(other, name))
        self.load.update(other.load)
        self.sums.update(other.sums)

    def __reduce__(self) -> tuple[type[Meter], tuple[object, ...]]:
        """Without the names of the fields, since every rank gets every rank's meter."""
        return Meter, tuple(vars(self).values())

    def to_record(self) -> Record:
        """The counts that describe tasks, for a checkpoint. The others describe one run's ranks."""
        counts = {name: count for name in (*_TOTALS, *_PEAKS) if (count := getattr(self, name))}
        return {"counts": counts, "load": sorted(self.load.items()), "sums": list(self.sums.items())}

    @staticmethod
    def from_record(record: Record) -> Meter:
        """The inverse of `to_record`."""
        sums = Counter({(name, number): total for (name, number), total in record.get("sums", ())})
        return Meter(**record["counts"], load=Counter(dict(record["load"])), sums=sums)

    @contextmanager
    def phase(self, name: str) -> Iterator[None]:
        """Time a stretch of a phase, less any compiling."""
        began, start = time.time(), working_time()
        yield
        self.timeline.append((name, began, began + working_time() - start))

    def seconds(self, name: str) -> float:
        """The time spent in a phase."""
        return sum(end - start for phase, start, end in self.timeline if phase == name)
