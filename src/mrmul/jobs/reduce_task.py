"""A reduce task: sort a partition's pairs, and reduce each key."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from itertools import chain, groupby, pairwise

import numpy as np

from mrmul.jobs import strings
from mrmul.jobs.calls import Reduction
from mrmul.jobs.columns import Item, to_objects
from mrmul.jobs.job import Job
from mrmul.jobs.pairs import Batch, KeyGroups, Pairs, gather
from mrmul.jobs.rearranging import take
from mrmul.jobs.sorting import ExternalSorter
from mrmul.runtime.executor import StoredMessage
from mrmul.runtime.meter import Meter


class ReduceTask:
    """Turns a partition's messages into its output, and counts each key's size and workload."""

    def __init__(self, job: Job, sorter: ExternalSorter, meter: Meter) -> None:
        self._step = Reduction("reduce", job.reduce, job.reduce_batches)
        self._sorter, self._meter = sorter, meter
        self._received = 0

    def run(self, messages: list[StoredMessage]) -> Iterator[Batch]:
        """The output, in the order of the keys. `messages` is emptied, so that each is freed once read."""
        emitted = 0
        chunks = _cut_at_edge_keys(self._sorter.sort(self._open(messages)))
        for _, same_first_key in groupby(chunks, lambda chunk: chunk.codes[0].as_py()):
            for batch in self._reduce(same_first_key):
                emitted += len(batch[0])
                yield batch
        self._meter.count_reduce_task(self._received, emitted)

    def _open(self, messages: list[StoredMessage]) -> Iterator[Pairs]:
        messages.reverse()
        while messages:
            pairs = Pairs.from_buffers(messages.pop().load())
            self._received += len(pairs)
            yield pairs

    def _reduce(self, chunks: Iterator[Pairs]) -> Iterator[Batch]:
        """Reduce one chunk of whole keys, or all the chunks of one key."""
        first = next(chunks)
        held, is_everything = gather(chunks, self._sorter.memory // 4)
        if is_everything or (self._step.batched and not self._step.per_key):
            return self._reduce_whole_keys(Pairs.concatenate([first, *held, *chunks]))
        return self._reduce_huge_key(to_objects(first.keys[:1])[0], chain([first], held, chunks))

    def _reduce_whole_keys(self, pairs: Pairs) -> Iterator[Batch]:
        bounds = strings.run_bounds(pairs.codes)
        sizes = np.diff(bounds)
        workloads = sizes.copy()
        if self._step.per_key or self._step.batched:
            keys = pairs.keys if sizes.size == len(pairs) else take(pairs.keys, bounds[:-1])
            yield from self._step.apply(KeyGroups(keys, pairs.values, bounds), workloads)
        else:
            workloads += sizes
            yield pairs.keys, pairs.values
        self._meter.count_keys(sizes, workloads)

    def _reduce_huge_key(self, key: Item, chunks: Iterator[Pairs]) -> Iterator[Batch]:
        """Reduce a key whose values do not fit in memory, by streaming them."""
        size = consumed = 0

        def values() -> Iterator[Item]:
            nonlocal size, consumed
            for chunk in chunks:
                size += len(chunk)
                for value in to_objects(chunk.values):
                    consumed += 1
                    yield value

        totals: list[int] = []
        yield from self._step.stream([(key, values())], totals)
        self._meter.count_keys(size + sum(map(len, chunks)), consumed + totals[0])


def _cut_at_edge_keys(chunks: Iterator[Pairs]) -> Iterator[Pairs]:
    """Split off each chunk's first and last key, if it has more values in the chunk beside it."""
    shares_first = False
    for chunk, following in pairwise(chain(chunks, [None])):
        assert chunk is not None
        shares_last = following is not None and following.codes[0] == chunk.codes[-1]
        cuts = {0, len(chunk)}
        for is_shared, bisect, edge in ((shares_first, bisect_right, 0), (shares_last, bisect_left, -1)):
            if is_shared:
                cuts.add(bisect(chunk.codes, chunk.codes[edge].as_py(), key=lambda code: code.as_py()))
        yield from (chunk[start:end] for start, end in pairwise(sorted(cuts)))
        shares_first = shares_last
