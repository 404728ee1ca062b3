"""The product of two blocks in memory, on this process's threads."""

from __future__ import annotations

import copy
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from mrmul.matrix.coo import index_type
from mrmul.matrix.csr import (
    by_pieces,
    distinct,
    even_cuts,
    is_mostly_unused,
    renumbered,
    stored_columns,
)
from mrmul.spgemm.local import choose_accumulator
from mrmul.spgemm.local.pacing import AT_ONCE, Pacing
from mrmul.spgemm.local.select import KEEP_ALL, Filters
from mrmul_kernels.clock import working_time
from mrmul_kernels.compiler.semiring import TypedSemiring
from mrmul_kernels.csr.matrix import Csr
from mrmul_kernels.memory import Growable, empty, unread
from mrmul_kernels.spgemm import driver
from mrmul_kernels.spgemm.flops import WINDOW, count_work, cut_spans, most_spans
from mrmul_kernels.spgemm.hybrid import SLACK
from mrmul_kernels.spgemm.numeric import Record
from mrmul_kernels.spgemm.numeric_groups import Script
from mrmul_kernels.threads import on_threads

# The first batch takes under a second in the slowest semirings. Later ones are sized by the clock.
_FIRST_BATCH_FLOPS_PER_THREAD, _SECONDS_A_BATCH = 2**25, 0.3
_WORK_PER_THREAD = 100_000
_SPANS_PER_THREAD = 16
_SPANS_STAGED = 6
_MASKED_SPAN_ENTRIES = 2**14
_COUNTING = TypedSemiring("plus", "one", np.dtype(np.int64))


def count_flops(a: Csr, b_indptr: np.ndarray, threads: int = 1) -> tuple[np.ndarray, int]:
    """The multiply-adds of each row of AB, and their sum."""
    work = empty(a.rows, index_type(b_indptr.item(-1)))

    def count(first: int, stop: int) -> int:
        return count_work(a.indptr, a.indices, b_indptr, np.empty(WINDOW + 1, np.int64), work, first, stop)

    return work, sum(by_pieces(a.indptr, threads, count))


class GustavsonProduct:
    """AB, counted and cut into spans, ready to run whole or in batches."""

    def __init__(
        self, semiring: TypedSemiring, a: Csr, b: Csr, filters: Filters = KEEP_ALL, threads: int = 1
    ) -> None:
        self.columns = b.columns
        self._used_columns = None
        self._fills_room: list[bool] = []
        """Not empty while every span is known to fill its room. Copies share it."""
        if is_mostly_unused(b.columns, b.nnz):
            self._used_columns = distinct(stored_columns(b))
            b = renumbered(b, self._used_columns)
            if filters.mask is not None:
                filters = filters._replace(mask=renumbered(filters.mask, self._used_columns))
        self.semiring, self.a, self.b, self.filters = semiring, a, b, filters
        mask = None if filters.complement else filters.mask
        self.skips_flops = mask is not None
        if mask is None:
            work, total = count_flops(a, b.indptr, threads)
        else:  # the mask bounds each row, so a count would only add a pass
            work, total = empty(a.rows, index_type(b.nnz)), a.nnz * (4 + b.nnz // max(b.rows, 1))
        self.row_flops, self.total_flops = work, total
        """Each row's multiply-adds, and all. Under a mask, those that a run did, and a guess."""
        self.threads = max(1, min(threads, total // _WORK_PER_THREAD))
        if mask is None:
            self._use(choose_accumulator.choose(semiring, a, b, work, total, self.threads))
        else:
            self._use_mask(mask)

    def _use_mask(self, mask: Csr) -> None:
        self._make_accumulator = choose_accumulator.under_mask(self.semiring, mask)
        count = max(self.a.nnz, mask.nnz) // _MASKED_SPAN_ENTRIES + 1
        count = max(count, _SPANS_PER_THREAD * (self.threads - 1))
        self._cuts = distinct(np.concatenate([even_cuts(side.indptr, count) for side in (self.a, mask)]))
        self._room = mask.indptr[self._cuts].astype(np.int64) - mask.indptr.item(0)

    def _use(self, choice: choose_accumulator.Choice) -> None:
        self._choice = self._make_accumulator, span_work, fill = choice
        self.updates = self.total_flops / fill
        if self.threads > 1:
            span_work = min(span_work, self.total_flops // (self.threads * _SPANS_PER_THREAD))
        size = most_spans(self.a.rows, self.total_flops, span_work) + 1
        cuts, room = np.empty(size, np.int64), np.empty(size, np.int64)
        count = cut_spans(self.row_flops, self.b.columns, span_work, cuts, room)
        self._cuts, self._room = cuts[: count + 1], room[: count + 1]

    def with_values(self, a: Csr, b: Csr) -> GustavsonProduct:
        """The same product on the values of other blocks, which have the same patterns."""
        other = copy.copy(self)
        b_values = b.values if self._used_columns is None else b.trimmed().values
        other.a, other.b = self.a._replace(values=a.values), self.b._replace(values=b_values)
        return other

    def of_rows(self, first: int, stop: int) -> GustavsonProduct:
        """Some rows of the product. What was counted, packed and chosen is not done again."""
        other, mask = copy.copy(self), self.filters.mask
        other.a, other.row_flops = self.a.view_rows(first, stop), self.row_flops[first:stop]
        if mask is not None:
            other.filters = self.filters._replace(mask=(mask := mask.view_rows(first, stop)))
        if mask is not None and self.skips_flops:
            other.total_flops = self.total_flops * other.a.nnz // max(self.a.nnz, 1)
            other._use_mask(mask)
        else:
            other.total_flops = int(other.row_flops.sum())
            other.threads = max(1, min(self.threads, other.total_flops // _WORK_PER_THREAD))
            other._use(self._choice)
        return other

    def use_record(self, record: Record | Script) -> None:
        """From now on, send each term to its recorded entry."""
        self._use(choose_accumulator.from_record(self.semiring, record))
        if isinstance(record, Record):
            self._room = record.indptr[self._cuts].astype(np.int64)
            self._fills_room.append(True)

    @property
    def nnz_bound(self) -> int:
        """An upper bound on the result's size."""
        return self._room.item(-1)

    def run(self, pacing: Pacing = AT_ONCE) -> Csr:
        """The whole product."""
        ((_, result),) = self.row_blocks(pacing)
        return result

    def row_blocks(self, pacing: Pacing) -> Iterator[tuple[int, Csr]]:
        """The product, as (first row, rows)."""
        count, (entries, reserved, advance) = self._cuts.size - 1, pacing
        workers: list[Any] = [None] * self.threads
        ends = empty(self.a.rows + 1, np.int32)
        ends[0] = stop = 0
        # Spans have about equal flops, so their number bounds a batch's time.
        batch_spans = count * _FIRST_BATCH_FLOPS_PER_THREAD * self.threads / max(self.total_flops, 1)
        while True:
            first = stop
            part = _Part(self.semiring, ends)
            while stop < count and (entries is None or 2 * part.entries < entries):
                room = reserved if entries is None else min(reserved, entries - part.entries)
                start, stop, began = stop, count, working_time()
                if self.nnz_bound - self._room.item(start) > room:
                    stop = max(start + 1, int(self._room.searchsorted(self._room[start] + room, "right")) - 1)
                stop = min(stop, start + max(self.threads, math.ceil(batch_spans)))
                self._run_spans(start, stop, part, workers)
                batch_spans = (stop - start) * _SECONDS_A_BATCH / max(working_time() - began, 1e-6)
                advance((stop - start) / count, part.entries)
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
        schedule = driver.Schedule(self.row_flops, self._cuts[start : stop + 1], room, board)
        threads = min(self.threads, stop - start)

        def work(thread: int) -> None:
            try:
                workers[thread] = workers[thread] or self._worker()
                *state, indices, values = workers[thread]
                staging = Csr(result.indptr, indices, values, 0)
                driver.multiply_spans(
                    self.semiring, self.a, self.b, *state, schedule, thread, staging, result
                )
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
            staged += max(int(room.max()), _SPANS_STAGED * self.nnz_bound // room.size)
        # On ordinary pages, since most of it is seldom touched.
        indices, values = np.empty(staged, np.int32), np.empty(staged, self.semiring.dtype)
        return (
            self._make_accumulator(),
            *self.filters.workspace(self.semiring, self.b.columns),
            indices,
            values,
        )


def count_products(a: Csr, b: Csr, mask: Csr | None, threads: int = 1) -> Csr:
    """How many terms each entry of AB has."""
    a, b = (block._replace(values=unread(block.values.size, _COUNTING.dtype)) for block in (a, b))
    return GustavsonProduct(_COUNTING, a, b, Filters(mask), threads).run()


class _Part:
    """Rows of the result, which grow a batch at a time."""

    def __init__(self, semiring: TypedSemiring, ends: np.ndarray) -> None:
        self.entries = 0
        self._ends = ends
        self._indptrs: list[np.ndarray] = []
        self._indices, self._values = Growable(np.int32), Growable(semiring.dtype)

    def room_for(self, entries: int) -> Csr:
        """Where a batch goes. Its `indptr` covers all the product's rows, and counts from the batch's start."""
        self._indices.resize(self.entries + entries + SLACK)
        self._values.resize(self.entries + entries + SLACK)
        return Csr(self._ends, self._indices.array[self.entries :], self._values.array[self.entries :], 0)

    def accept(self, first: int, stop: int) -> None:
        """Take in the batch of rows first..stop."""
        total = self.entries + self._ends.item(stop)
        if stop - first < self._ends.size - 1:
            self._indptrs.append(self._ends[first + 1 : stop + 1] + index_type(total)(self.entries))
        self.entries = total

    def finish(self, columns: int) -> Csr:
        indptr = np.concatenate([self._ends[:1], *self._indptrs]) if self._indptrs else self._ends
        return Csr(indptr, self._indices.finish(self.entries), self._values.finish(self.entries), columns)
