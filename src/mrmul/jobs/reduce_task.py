"""A reduce task: sort a partition's pairs, and reduce each key."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import chain, groupby, pairwise
from typing import Any

import numpy as np
import pyarrow.compute as pc

from mrmul.jobs.calls import Reduction
from mrmul.jobs.columns import take, to_objects
from mrmul.jobs.job import Job
from mrmul.jobs.pairs import Batch, Groups, Pairs, gather
from mrmul.jobs.sorting import Sorter
from mrmul.runtime.executor import StoredMessage
from mrmul.runtime.meter import Meter


class ReduceTask:
    """Turns a partition's messages into its output, and counts the work."""

    def __init__(self, job: Job, sorter: Sorter, meter: Meter) -> None:
        self._step = Reduction("reduce", job.reduce, job.reduce_batches)
        self._sorter, self._meter = sorter, meter
        self._received = 0

    def run(self, deliveries: list[StoredMessage]) -> Iterator[Batch]:
        """The output, in the order of the keys. `deliveries` is emptied, to free each buffers once read."""
        emitted = 0
        pieces = _cut_at_edge_keys(self._sorter.sort(self._open(deliveries)))
        for _, alike in groupby(pieces, lambda piece: piece.codes[0].as_py()):
            for batch in self._reduce(alike):
                emitted += len(batch[0])
                yield batch
        self._meter.count_reduce_task(self._received, emitted)

    def _open(self, deliveries: list[StoredMessage]) -> Iterator[Pairs]:
        deliveries.reverse()
        while deliveries:
            pairs = Pairs.from_buffers(deliveries.pop().load())
            self._received += len(pairs)
            yield pairs

    def _reduce(self, pieces: Iterator[Pairs]) -> Iterator[Batch]:
        """Reduce one piece of whole keys, or all the pieces of one key."""
        first = next(pieces)
        held, is_all = gather(pieces, self._sorter.room // 4)
        if is_all or (self._step.batched and not self._step.per_key):
            return self._reduce_whole_keys(Pairs.concatenate([first, *held, *pieces]))
        return self._reduce_huge_key(to_objects(first.keys[:1])[0], chain([first], held, pieces))

    def _reduce_whole_keys(self, pairs: Pairs) -> Iterator[Batch]:
        bounds = _key_bounds(pairs)
        sizes = np.diff(bounds)
        work = sizes.copy()
        if self._step.per_key or self._step.batched:
            keys = pairs.keys if sizes.size == len(pairs) else take(pairs.keys, bounds[:-1])
            yield from self._step.apply(Groups(keys, pairs.values, bounds), work)
        else:
            work += sizes
            yield pairs.keys, pairs.values
        self._meter.count_keys(sizes, work)

    def _reduce_huge_key(self, key: Any, pieces: Iterator[Pairs]) -> Iterator[Batch]:
        size = consumed = 0

        def values() -> Iterator[Any]:
            nonlocal size, consumed
            for piece in pieces:
                size += len(piece)
                for value in to_objects(piece.values):
                    consumed += 1
                    yield value

        totals: list[int] = []
        yield from self._step.stream([(key, values())], totals)
        self._meter.count_keys(size + sum(map(len, pieces)), consumed + totals[0])


def _key_bounds(pairs: Pairs) -> np.ndarray:
    """Where each key starts among sorted pairs, and then their end."""
    changes = pc.not_equal(pairs.codes[1:], pairs.codes[:-1]).to_numpy(zero_copy_only=False)
    return np.flatnonzero(np.concatenate([[True], changes, [True]]))


def _cut_at_edge_keys(blocks: Iterator[Pairs]) -> Iterator[Pairs]:
    """Cut off each block's first and last key, which alone may have more values in other blocks."""
    for block in blocks:
        bounds = _key_bounds(block)
        for start, end in pairwise(sorted({0, int(bounds[1]), int(bounds[-2]), len(block)})):
            yield block[start:end]
