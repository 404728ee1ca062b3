"""Counting the first pass for the ledger, from the blocks that reducers received."""

from __future__ import annotations

from collections import Counter
from itertools import pairwise

import numpy as np

from mrmul.matrix.csr import distinct, even_cuts, row_of_each_entry
from mrmul.matrix.row_block import RowBlock
from mrmul.model.key_loads import Meeting, band_of, key_loads
from mrmul.runtime.comm import Group
from mrmul.runtime.meter import Meter
from mrmul.spgemm.local.multiply import count_products
from mrmul.spgemm.mapreduce.mapper import MASK, A, B, operand_of
from mrmul.spgemm.mapreduce.reducer import Blocks
from mrmul_kernels.csr.matrix import Csr

Done = list[tuple[np.ndarray, np.ndarray]]
"""Keys of a partition, and the multiply-adds that a mask left them."""
_LOT = 2**20
"""The rows, or entries of a mask, whose work is counted at a time."""


class Tally:
    """A partition gets each entry once and hands it to its keys, so the pairs are counted at the partition."""

    def __init__(self, mapping: str, meter: Meter) -> None:
        self._mapping, self._meter = mapping, meter
        self._pairs: Counter[int] = Counter()
        self._done: Done = []

    def note_work(self, blocks: Blocks, factor: RowBlock, mask: Csr | None, work: np.ndarray) -> None:
        """Take note of each row's multiply-adds, where a mask or a symmetry spared some."""
        if blocks.partition.keys == 1:
            self._done.append((np.zeros(1, np.int64), work.sum(dtype=np.int64, keepdims=True)))
            return
        indptr = (factor.csr if mask is None else mask).indptr
        lots = even_cuts(indptr, (indptr.item(-1) - indptr.item(0)) // _LOT + 1)
        for first, stop in pairwise(np.union1d(lots, np.arange(0, work.size, _LOT)).tolist()):
            lot = factor.run(first, stop), mask and mask.view_rows(first, stop), work[first:stop]
            self._done.append(_by_key(*_keys_and_work(blocks, *lot)))

    def take_work(self) -> Done:
        """What has been noted and not counted, as (keys, work). It is then forgotten."""
        done, self._done = self._done, []
        return done

    def add_work(self, done: Done) -> None:
        """Note what `take_work` gave, on this rank or another."""
        self._done += done

    def count_partition(self, blocks: Blocks, made: int) -> None:
        """Count a partition's keys, once it has made its `made` entries."""
        partition, a, b, _, sources = blocks
        inner_bands = band_of(partition.inner, np.arange(b.rows)) if partition.bands[2] > 1 else None
        meeting = Meeting(a.indices, a.indptr[partition.rows - partition.rows[0]], b, inner_bands)
        keys, work = map(np.concatenate, zip(*self._done, strict=True)) if self._done else (None, None)
        self._done = []
        received, first = [0, 0], 0
        for loads in key_loads(meeting, partition, self._mapping):
            done = loads.work
            if keys is not None and work is not None:
                inside = (first <= keys) & (keys < first + done.size)
                done = np.bincount(keys[inside] - first, work[inside], done.size)
            self._meter.count_keys(loads.from_a + loads.from_b, done, loads.merge_work)
            received = [received[A] + int(loads.from_a.sum()), received[B] + int(loads.from_b.sum())]
            first += done.size
        self._meter.count_reduce_task(sum(received), made)
        for side in (A, B):
            self._credit(
                {task: size for task, size in sources.items() if operand_of(task) == side}, received[side]
            )

    def _credit(self, sources: dict[int, int], pairs: int) -> None:
        """Share a partition's pairs among the map tasks that fed it."""
        entries = sum(sources.values())
        for task, size in sources.items():
            share = pairs * size // entries
            self._pairs[task] += share
            pairs, entries = pairs - share, entries - size

    def count_map_tasks(self, group: Group, read: dict[int, int]) -> None:
        """Collective."""
        pairs: Counter[int] = sum(group.allgather(self._pairs), Counter())
        for task, entries in read.items():
            if operand_of(task) != MASK:
                self._meter.count_map_task(entries, pairs[task])


def _keys_and_work(
    blocks: Blocks, factor: RowBlock, mask: Csr | None, work: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    partition, a = blocks.partition, factor.csr
    _, width, depth = partition.bands
    rows = np.flatnonzero(work)
    columns: np.ndarray | int = 0
    if width > 1:  # each entry's share of its row's work must be found
        terms = count_products(a, blocks.b, mask)
        rows, columns, work = (
            row_of_each_entry(terms),
            band_of(partition.columns, terms.indices),
            terms.values,
        )
    else:
        work = work[rows]
    bands = (
        band_of(partition.rows, factor.row_numbers()[rows]),
        band_of(partition.inner, a.indices[a.indptr[rows]]),
    )
    return (bands[0] * depth + bands[1]) * width + columns, work


def _by_key(keys: np.ndarray, work: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct keys, and the sum of the work of each."""
    each = distinct(keys)
    return each, np.bincount(each.searchsorted(keys), work)
