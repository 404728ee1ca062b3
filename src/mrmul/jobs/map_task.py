"""A map task: read a split, map, combine, and partition."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from itertools import islice
from operator import index

import numpy as np
import pyarrow as pa

from mrmul.jobs.blame import blaming, brief
from mrmul.jobs.calls import Reduction, call_on_batch, call_per_record
from mrmul.jobs.columns import Item, as_column, native, to_objects
from mrmul.jobs.combiner import combine
from mrmul.jobs.inputs import InputFormat, Split
from mrmul.jobs.job import Job
from mrmul.jobs.pairs import Batch, Pairs, gather, partitioned
from mrmul.jobs.strings import hashes
from mrmul.runtime.meter import Meter
from mrmul.runtime.shuffle import Buffers

_RECORDS_PER_HEARTBEAT = 32  # few, since a user's function may be slow


@dataclass
class MapTask:
    """Maps one split, about `window` bytes of pairs at a time. Its output depends only on its fields."""

    job: Job
    source: InputFormat
    split: Split
    partitions: int
    window: int
    heartbeat: Callable[[], None] | None = None
    """Called every so often, to let the caller end the task by raising."""
    _read = _mapped = 0

    def run(self, meter: Meter) -> Iterator[tuple[int, Buffers]]:
        """Yield the task's pairs as (partition, buffers), and count them on the meter."""
        chunks = self._map()
        if self.job.combine or self.job.combine_batches:
            step = Reduction("combine", self.job.combine, self.job.combine_batches)
            chunks = self._encoded("combine", combine(step, chunks, self.window))
        emitted = 0
        while held := gather(chunks, self.window // 2)[0]:
            emitted += sum(map(len, held))
            dealt = partitioned(held, list(map(self._partition, held)), self.partitions)
            held.clear()
            for partition, pairs in dealt:
                yield partition, pairs.to_buffers()
            del dealt, pairs
        meter.count_map_task(self._read, emitted)
        meter.combined += self._mapped - emitted

    def _map(self) -> Iterator[Pairs]:
        for keys, values in self._batches():
            self._read += len(keys)
            if self.heartbeat:
                self.heartbeat()
            for pairs in self._encoded("map", self._call_map(keys, values) if len(keys) else ()):
                self._mapped += len(pairs)
                yield pairs

    def _batches(self) -> Iterator[Batch]:
        is_built_in = type(self.source).__module__.startswith("mrmul.")
        with nullcontext() if is_built_in else blaming(lambda: f"the input format, on {self.split.path}"):
            for keys, values in self.source.read(self.split):
                yield as_column(keys), as_column(values)

    def _call_map(self, keys: pa.Array, values: pa.Array) -> Iterable[Batch]:
        def place(key: object) -> str:
            return self.source.place(self.split, key)

        def batch_place() -> str:
            return f"map_batches, in the batch that starts at {place(to_objects(keys[:1])[0])}"

        if self.job.map_batches:
            with blaming(batch_place):
                batch = native(keys), native(values)
            return (mapped for mapped, _ in call_on_batch(self.job.map_batches, batch, batch_place))
        if self.job.map:
            records = zip(to_objects(keys), self.source.objects(values), strict=True)
            watched = _with_heartbeat(records, self.heartbeat) if self.heartbeat else records
            return call_per_record(self.job.map, watched, lambda key: f"map, at {place(key)}")
        return [(keys, values)]

    def _encoded(self, step: str, batches: Iterable[Batch]) -> Iterator[Pairs]:
        for keys, values in batches:
            with blaming(lambda: f"{step}, on {self.split.path}"):
                pairs = Pairs.of(keys, values)
            yield pairs

    def _partition(self, pairs: Pairs) -> np.ndarray:
        """The reduce task of each pair."""
        if not (self.job.partition or self.job.partition_batches):
            # The high bits, since the combiner's table uses the low ones.
            return ((hashes(pairs.codes) >> 32) * self.partitions >> 32).view(np.int64)
        chosen = self._call_partition(pairs.keys)
        if chosen.shape != (len(pairs),) or chosen.dtype.kind not in "iub":
            raise ValueError("the job's partition must give one whole number for each key")
        if (wrong := np.flatnonzero((chosen < 0) | (chosen >= self.partitions))).size:
            key = brief(to_objects(pairs.keys.slice(wrong[0], 1))[0])
            raise ValueError(
                f"the job's partition gave {chosen[wrong[0]]} for the key {key}, but the reduce tasks are "
                f"0 to {self.partitions - 1}"
            )
        return chosen.astype(np.int64)

    def _call_partition(self, keys: pa.Array) -> np.ndarray:
        if self.job.partition_batches:
            with blaming(lambda: f"partition_batches, on {self.split.path}"):
                return np.asarray(self.job.partition_batches(native(keys), self.partitions))
        assert self.job.partition is not None
        key, chosen = None, []
        with blaming(lambda: f"partition, at the key {brief(key)}"):
            for key in to_objects(keys):
                chosen.append(index(self.job.partition(key, self.partitions)))
        return np.array(chosen)


def _with_heartbeat(records: Iterator[Item], heartbeat: Callable[[], None]) -> Iterator[Item]:
    while some := list(islice(records, _RECORDS_PER_HEARTBEAT)):
        heartbeat()
        yield from some
