"""Running a product on a layout: map, shuffle, reduce, and put the result's rows together."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, Protocol

import numpy as np

from mrmul.matrix.row_block import RowBlock
from mrmul.model.bounds import qr_bound, wr2_bound
from mrmul.model.grid import Layout
from mrmul.runtime.executor import Pass, StoredMessage, run_pass
from mrmul.runtime.ledger import Bounds, Ledger
from mrmul.runtime.meter import Meter
from mrmul.runtime.progress import Progress
from mrmul.spgemm.analysis.statistics import OperandStatistics
from mrmul.spgemm.local.choice import LocalProduct, local_product
from mrmul.spgemm.local.pacing import Pacing
from mrmul.spgemm.local.select import Filters
from mrmul.spgemm.mapreduce import assembly
from mrmul.spgemm.mapreduce.count_keys import Tally
from mrmul.spgemm.mapreduce.mapper import Mapper, operand_of
from mrmul.spgemm.mapreduce.reducer import Blocks, factors, receive
from mrmul_kernels.csr.matrix import Csr

_BATCHES_PER_BUDGET = 8
_SHARE_OF_WAITING_PARTITIONS = 1 / 16
_LARGEST_BATCH = 2**23


class Sink(Protocol):
    """Where a rank's rows of the result go, in order."""

    streams: bool
    """Whether it takes them in batches, and lets go of each."""

    def add(self, first_row: int, rows: Csr) -> None: ...


class Execution:
    """One run. Every rank makes one and calls `run`."""

    def __init__(self, stats: OperandStatistics, layout: Layout, reproducible: bool = True) -> None:
        self.stats, self.problem, self.layout = stats, stats.problem, layout
        self._workspace = stats.workspace
        self._may_round = self.problem.may_round(reproducible)
        self._first, self._second = Meter(), Meter()
        self._tasks = 0

    def run(self, sink: Sink, ledger: Ledger | None = None) -> None:
        layout, workspace = self.layout, self._workspace
        tally = None if ledger is None else Tally(layout.mapping, self._first)
        pieces = None
        if layout.needs_assembly:
            pieces = assembly.Assembly(workspace, self.stats.rows.edges, self.problem.shape[1])
        batch = self._batch() if sink.streams or pieces is not None else None
        own_partitions = int((layout.owners == workspace.group.rank).sum())

        def reducer(number: int, deliveries: list[StoredMessage]) -> None:
            for piece in self._reduce(number, self.receive(number, deliveries), batch, tally, progress):
                if pieces is None:
                    sink.add(piece.first_row, piece.csr)
                else:
                    pieces.add(number, piece)
                del piece

        self.stats.forget_rows()
        mapper = self.mapper(self._first)
        with Progress("multiplying", own_partitions) as progress:
            run_pass(workspace, self.first_pass(list(mapper.tiles), mapper, reducer), self._first)
        if pieces is not None:
            pieces.run(self._combine(None if ledger is None else self._second), sink.add, self._second)
        if ledger is not None and tally is not None:
            tally.count_map_tasks(workspace.group, mapper.read)
            self._record(ledger)

    def first_pass(
        self, tasks: list[int], mapper: Any, reducer: Callable[[int, list[StoredMessage]], None]
    ) -> Pass:
        layout = self.layout
        work = Pass(tasks, mapper, layout.owners.tolist(), reducer)
        if layout.partitions.keys > layout.ranks:  # the partition that is being reduced needs the room
            return replace(work, mailbox_share=_SHARE_OF_WAITING_PARTITIONS)
        in_memory = [side is not None and side.in_memory for side in self.problem[:3]]
        return replace(work, lenders={task for task in tasks if in_memory[operand_of(task)]})

    def mapper(self, meter: Meter) -> Any:
        return Mapper(self.problem, self.stats.tiles, self.layout, meter)

    def receive(self, number: int, deliveries: list[StoredMessage]) -> Blocks:
        return receive(self.problem, self.layout.partition(number), deliveries)

    def multiply(self, number: int, a: Csr, b: Csr, filters: Filters, whole: bool) -> LocalProduct:
        # A named grid does all its multiply-adds, so that its figures are the model's.
        halves = (
            whole and self.layout.mapping == "aware" and self.layout.grid.keys == self.layout.partitions.keys
        )
        ring, threads = self.problem.algebra.ring, self._workspace.threads
        return local_product(ring, a, b, filters, threads, self._may_round, halves)

    def _batch(self) -> int:
        return min(_LARGEST_BATCH, self._workspace.memory // _BATCHES_PER_BUDGET // self.problem.entry_bytes)

    def _reduce(
        self, number: int, blocks: Blocks, batch: int | None, tally: Tally | None, progress: Progress
    ) -> Iterator[RowBlock]:
        made = 0
        for piece in self._pieces(number, blocks, blocks, batch, tally, progress):
            made += piece.csr.nnz
            self._tasks += 1
            yield piece
            del piece
        if tally is not None:
            tally.count_partition(blocks, made)

    def _pieces(
        self,
        number: int,
        blocks: Blocks,
        part: Blocks,
        batch: int | None,
        tally: Tally | None,
        progress: Progress,
    ) -> Iterator[RowBlock]:
        """The product of `part`, which is a partition's blocks or some rows of them."""
        filters = self.problem.filters
        if self.layout.passes == 2:  # partial sums say nothing of what will reach a threshold or the top
            filters = Filters(complement=filters.complement)
        for factor, mask in factors(part):
            whole = batch is None or factor.csr.rows * blocks.b.columns <= batch
            product = self.multiply(number, factor.csr, blocks.b, filters._replace(mask=mask), whole)
            share = factor.csr.nnz / max(part.a.nnz, 1)
            for first, rows in product.row_blocks(
                Pacing(batch, advance=lambda done, _, share=share: progress.advance(done * share))
            ):  # type: ignore[misc]
                yield factor.run(first, first + rows.rows)._replace(csr=rows)
                del rows
            if tally is not None and product.skips_flops:
                tally.note_work(blocks, factor, mask, product.row_flops)

    def _combine(self, meter: Meter | None) -> assembly.Combine:
        problem, two_passes = self.problem, self.layout.passes == 2
        columns, filters = problem.shape[1], problem.filters
        if not two_passes and filters.top_k is None:
            return assembly.joining(columns, problem.algebra.ring.dtype)
        meter = meter if two_passes else None
        return assembly.summing(
            problem.algebra.summing_ring, columns, filters, self._workspace.threads, meter
        )

    def _record(self, ledger: Ledger) -> None:
        layout, (a, b), group = self.layout, self.problem[:2], self._workspace.group
        ledger.record(
            group, [self._first, self._second][: layout.passes], self._second if layout.passes == 1 else None
        )
        ledger.algorithm, ledger.grid, ledger.mapping = (
            layout.algorithm,
            list(layout.grid.bands),
            layout.mapping,
        )
        applies = layout.mapping == "oblivious" and layout.passes == 1
        ledger.bounds = Bounds(applies, qr_bound(a.nnz, b.nnz), wr2_bound(*self.problem.shape, a.nnz, b.nnz))
        ledger.tasks.total, ledger.planning_bytes = group.sum(
            np.array([self._tasks, self.stats.meter.sent.total()])
        ).tolist()
