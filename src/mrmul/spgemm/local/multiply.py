"""The product of two blocks in memory, on this process's threads."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from mrmul.io.sources import index_type
from mrmul.matrix.csr import (
    by_pieces,
    distinct,
    even_cuts,
    is_mostly_unused,
    renumbered,
    stored_columns,
)
from mrmul.spgemm.local import choose_accumulator
from mrmul.spgemm.local.select import KEEP_ALL, Filters
from mrmul_kernels.compiler.semiring import Ring
from mrmul_kernels.csr.matrix import Csr
from mrmul_kernels.memory import Growable, empty, unread
from mrmul_kernels.spgemm import driver
from mrmul_kernels.spgemm.flops import WINDOW, count_work, cut_spans, most_spans
from mrmul_kernels.spgemm.hybrid import SLACK
from mrmul_kernels.spgemm.numeric import Record
from mrmul_kernels.spgemm.numeric_groups import Script
from mrmul_kernels.threads import on_threads

WAVE_ENTRIES = 2**25
"""The most entries for which room is reserved at a time, unless one row needs more."""
_WORK_PER_THREAD = 100_000
_SPANS_PER_THREAD = 16
_SPANS_STAGED = 6
_MASKED_SPAN_ENTRIES = 2**14
_COUNTING = Ring("plus", "one", np.dtype(np.int64))


def row_work(a: Csr, b_indptr: np.ndarray, threads: int = 1) -> tuple[np.ndarray, int]:
    """The multiply-adds of each row of AB, and their sum."""
    work = empty(a.rows, index_type(b_indptr.item(-1)))

    def count(first: int, stop: int) -> int:
        return count_work(a.indptr, a.indices, b_indptr, np.empty(WINDOW + 1, np.int64), work, first, stop)

    return work, sum(by_pieces(a.indptr, threads, count))


class BlockProduct:
    """AB, counted and cut into spans, ready to run whole or in waves."""

    def __init__(self, ring: Ring, a: Csr, b: Csr, filters: Filters = KEEP_ALL, threads: int = 1) -> None:
        self.columns = b.columns
        self._used_columns = None
        self._fills_room: list[bool] = []
        """Not empty while every span is known to fill its room. Copies share it."""
        if is_mostly_unused(b.columns, b.nnz):
            self._used_columns = distinct(stored_columns(b))
            b = renumbered(b, self._used_columns)
            if filters.mask is not None:
                filters = filters._replace(mask=renumbered(filters.mask, self._used_columns))
        self.ring, self.a, self.b, self.filters = ring, a, b, filters
        mask = None if filters.complement else filters.mask
        self.spares_work = mask is not None
        if mask is None:
            work, total = row_work(a, b.indptr, threads)
        else:  # the mask bounds each row, so a count would only add a pass
            work, total = empty(a.rows, index_type(b.nnz)), a.nnz * (4 + b.nnz // max(b.rows, 1))
        self.work, self.total_work = work, total
        """Each row's multiply-adds, and all. Under a mask, those that a run did, and a guess."""
        self.threads = max(1, min(threads, total // _WORK_PER_THREAD))
        if mask is None:
            self._use(choose_accumulator.choose(ring, a, b, work, total, self.threads))
        else:
            self._use_mask(mask)

    def _use_mask(self, mask: Csr) -> None:
        self._make_accumulator = choose_accumulator.under_mask(self.ring, mask)
        count = max(self.a.nnz, mask.nnz) // _MASKED_SPAN_ENTRIES + 1
        count = max(count, _SPANS_PER_THREAD * (self.threads - 1))
        self._cuts = distinct(np.concatenate([even_cuts(side.indptr, count) for side in (self.a, mask)]))
        self._room = mask.indptr[self._cuts].astype(np.int64) - mask.indptr.item(0)

    def _use(self, choice: choose_accumulator.Choice) -> None:
        self._choice = self._make_accumulator, span_work, fill = choice
        self.updates = self.total_work / fill
        if self.threads > 1:
            span_work = min(span_work, self.total_work // (self.threads * _SPANS_PER_THREAD))
        size = most_spans(self.a.rows, self.total_work, span_work) + 1
        cuts, room = np.empty(size, np.int64), np.empty(size, np.int64)
        count = cut_spans(self.work, self.b.columns, span_work, cuts, room)
        self._cuts, self._room = cuts[: count + 1], room[: count + 1]

    def with_values(self, a: Csr, b: Csr) -> BlockProduct:
        """The same product on the values of other blocks, which have the same patterns."""
        other = copy.copy(self)
        b_values = b.values if self._used_columns is None else b.trimmed().values
        other.a, other.b = self.a._replace(values=a.values), self.b._replace(values=b_values)
        return other

    def of_rows(self, first: int, stop: int) -> BlockProduct:
        """Some rows of a product that has no mask. What was counted, packed and chosen is not done again."""
        other = copy.copy(self)
        other.a, other.work = self.a.view_rows(first, stop), self.work[first:stop]
        other.total_work = int(other.work.sum())
        other.threads = max(1, min(self.threads, other.total_work // _WORK_PER_THREAD))
        other._use(self._choice)
        return other

    def use_record(self, record: Record | Script) -> None:
        """From now on, send each term to its recorded entry."""
        self._use(choose_accumulator.from_record(self.ring, record))
        if isinstance(record, Record):
            self._room = record.indptr[self._cuts].astype(np.int64)
            self._fills_room.append(True)

    @property
    def most_entries(self) -> int:
        """An upper bound on the result's size."""
        return self._room.item(-1)

    def run(self) -> Csr:
        """The whole product."""
        ((_, result),) = self.waves(None, lambda _: None)
        return result

    def waves(self, entries: int | None, advance: Callable[[float], None]) -> Iterator[tuple[int, Csr]]:
        """The product as (first row, rows), in parts of up to about `entries` entries, or else in one.

        `advance` hears of each share of the work that is done.
        """
        count = self._cuts.size - 1
        workers: list[Any] = [None] * self.threads
        ends = empty(self.a.rows + 1, np.int32)
        ends[0] = stop = 0
        while True:
            first = stop
            part = _Part(self.ring, ends)
            while stop < count and (entries is None or 2 * part.entries < entries):
                room = WAVE_ENTRIES if entries is None else min(WAVE_ENTRIES, entries - part.entries)
                start = stop
                if self.most_entries - self._room.item(start) <= room:
                    stop = count
                else:
                    stop = max(start + 1, int(self._room.searchsorted(self._room[start] + room, "right")) - 1)
                self._run_spans(start, stop, part, workers)
                advance((stop - start) / count)
            result = part.finish(self.columns)
            if self._used_columns is not None:
                result = result._replace(indices=self._used_columns[result.indices])
            yield self._cuts.item(first), result
            if stop == count:
                return
            del part, result

    def _run_spans(self, start: int, stop: int, part: _Part, workers: list[Any]) -> None:
        room = self._room[start : stop + 1]
        result = part.room_for(room.item(-1) - room.item(0))
        board = np.zeros(driver.FIRST_SPAN + 2 * (stop - start), np.int64)
        if self._fills_room:
            board[driver.FIRST_SPAN :: 2] = np.diff(room) + 1
        schedule = driver.Schedule(self.work, self._cuts[start : stop + 1], room, board)
        threads = min(self.threads, stop - start)

        def work(thread: int) -> None:
            try:
                workers[thread] = workers[thread] or self._worker()
                *state, indices, values = workers[thread]
                staging = Csr(result.indptr, indices, values, 0)
                driver.multiply_spans(self.ring, self.a, self.b, *state, schedule, thread, staging, result)
            except BaseException:
                board[driver.ABANDONED] = 1  # or the others would wait for this thread's span
                raise

        on_threads(threads, work)
        if board.item(driver.ABANDONED):  # sums cancelled, as they are likely to again
            self._fills_room.clear()
            board[:] = 0
            on_threads(threads, work)
        part.accept(self._cuts.item(start), self._cuts.item(stop))

    def _worker(self) -> tuple[Any, ...]:
        staged = SLACK
        if self.threads > 1:
            room = np.diff(self._room)
            staged += max(int(room.max()), _SPANS_STAGED * self.most_entries // room.size)
        # On ordinary pages, since most of it is seldom touched.
        indices, values = np.empty(staged, np.int32), np.empty(staged, self.ring.dtype)
        return self._make_accumulator(), *self.filters.workspace(self.ring, self.b.columns), indices, values


def count_terms(a: Csr, b: Csr, mask: Csr | None, threads: int = 1) -> Csr:
    """How many terms each entry of AB has."""
    a, b = (block._replace(values=unread(block.values.size, _COUNTING.dtype)) for block in (a, b))
    return BlockProduct(_COUNTING, a, b, Filters(mask), threads).run()


class _Part:
    """Rows of the result, which grow a wave at a time."""

    def __init__(self, ring: Ring, ends: np.ndarray) -> None:
        self.entries = 0
        self._ends = ends
        self._indptrs: list[np.ndarray] = []
        self._indices, self._values = Growable(np.int32), Growable(ring.dtype)

    def room_for(self, entries: int) -> Csr:
        """Where a wave goes. Its `indptr` covers all the product's rows, and counts from the wave's start."""
        self._indices.resize(self.entries + entries + SLACK)
        self._values.resize(self.entries + entries + SLACK)
        return Csr(self._ends, self._indices.array[self.entries :], self._values.array[self.entries :], 0)

    def accept(self, first: int, stop: int) -> None:
        """Take in the wave of rows first..stop."""
        total = self.entries + self._ends.item(stop)
        if stop - first < self._ends.size - 1:
            self._indptrs.append(self._ends[first + 1 : stop + 1] + index_type(total)(self.entries))
        self.entries = total

    def finish(self, columns: int) -> Csr:
        indptr = np.concatenate([self._ends[:1], *self._indptrs]) if self._indptrs else self._ends
        return Csr(indptr, self._indices.finish(self.entries), self._values.finish(self.entries), columns)
