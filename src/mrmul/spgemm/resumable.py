"""Running a product as tasks that each leave their result in a checkpoint."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import replace
from functools import partial
from operator import attrgetter

import numpy as np
from numpy.typing import DTypeLike

from mrmul.io.formats.bands import BandWriter
from mrmul.io.sources import index_type
from mrmul.matrix.row_block import RowBlock
from mrmul.runtime.checkpoint.attempt import Attempt, Work
from mrmul.runtime.checkpoint.fingerprint import fingerprint
from mrmul.runtime.checkpoint.folder import Checkpoint
from mrmul.runtime.checkpoint.messages import save_messages, saved_messages
from mrmul.runtime.checkpoint.phase import Phase
from mrmul.runtime.checkpoint.records import Record
from mrmul.runtime.checkpoint.speculative_input import SpeculativeInput
from mrmul.runtime.executor import StoredMessage, run_pass
from mrmul.runtime.ledger import Ledger
from mrmul.runtime.progress import Progress
from mrmul.runtime.shuffle import Buffers, buffer_bytes
from mrmul.spgemm.analysis.statistics import OperandStatistics
from mrmul.spgemm.execution import Execution
from mrmul.spgemm.local.choice import LocalProduct
from mrmul.spgemm.local.multiply import GustavsonProduct
from mrmul.spgemm.local.pacing import Pacing
from mrmul.spgemm.local.select import Filters
from mrmul.spgemm.mapreduce.reducer import Blocks
from mrmul.spgemm.plan import Slices
from mrmul.spgemm.sinks import finished
from mrmul.spgemm.slice_tally import SliceTally
from mrmul_kernels.csr.matrix import Csr


class Resumable(Execution):
    """The operands are shuffled afresh by each run. Where rows must be assembled, their pieces are saved too."""

    def __init__(
        self, stats: OperandStatistics, slices: Slices, checkpoint: Checkpoint, reproducible: bool
    ) -> None:
        """Collective."""
        self._slices, self._checkpoint, self._group = slices, checkpoint, checkpoint.group
        self._basis = fingerprint(slices.to_record())
        column_type, ring = index_type(stats.problem.shape[1]), stats.problem.algebra.ring
        self._piece_types: list[DTypeLike] = [np.int32, np.int32, column_type, ring.dtype]
        if column_type != np.int32 and slices.layout.needs_assembly:
            # Version 0.2.0 cut such columns to 32 bits, so its tasks must not count.
            self._basis += ", 64-bit columns"
        self._multiplying = checkpoint.phase("multiply", slices.numbers.size, self._basis)
        super().__init__(stats, slices.regrouped(self._multiplying.missing, self._group.size), reproducible)
        self._tally: SliceTally | None = None

    def complete(self, ledger: Ledger | None) -> Phase:
        """Do what is missing, and return the phase whose tasks are the bands of the result. Collective."""
        last = self._multiplying
        if ledger is not None:
            self._tally = SliceTally(self.layout.mapping, self._first, last.won)
        if last.missing:
            self._multiply_missing()
        if self.layout.needs_assembly:
            last = self._assemble_missing(counts=ledger is not None)
        if ledger is not None:
            self._record(ledger)
            ledger.grid, ledger.tasks = list(self._slices.layout.grid.bands), self._checkpoint.count_tasks()
        return last

    def multiply(self, number: int, a: Csr, b: Csr, filters: Filters, whole: bool) -> LocalProduct:
        return super().multiply(number, a, b, filters, whole=False)

    def _multiply_missing(self) -> None:
        phase, owners, tally = self._multiplying, self.layout.owners.tolist(), self._tally
        by_partition = [
            [t for t in tasks if t not in phase.receipts] for tasks in self._slices.by_partition(self.layout)
        ]
        mapper, lending = self.mapper(self._first), SpeculativeInput(phase, by_partition)

        def wanted(task: int) -> Iterator[tuple[int, Buffers]]:
            return ((partition, buffers) for partition, buffers in mapper(task) if by_partition[partition])

        def reducer(partition: int, deliveries: list[StoredMessage]) -> None:
            if by_partition[partition]:
                blocks = self.receive(partition, deliveries)
                with lending.offering(partition, partial(_packed_blocks, blocks)):
                    work = self._work_on(partition, blocks, progress)
                    for task in by_partition[partition]:
                        phase.do(task, work, self._second)
                if tally is not None:
                    tally.count_own(partition, blocks, partition in lending.lent)

        def when_idle() -> None:
            for partition, buffers in lending.borrow():
                work = self._work_on(partition, self._unpacked(partition, buffers), Progress("", 0))
                phase.help_with(by_partition[partition], work, self._second)
                if tally is not None:
                    tally.count_borrowed(partition)

        own = sum(
            len(tasks) for tasks, rank in zip(by_partition, owners, strict=True) if rank == self._group.rank
        )
        tasks = self.first_pass(list(mapper.tiles), wanted, reducer)
        tasks = replace(tasks, when_idle=when_idle if phase.has_backups else None)
        with Progress("multiplying", own) as progress:
            run_pass(self._workspace, tasks, self._first)
        phase.finish()
        if tally is not None:
            tally.count_lent(
                self._group, lambda partition: self._unpacked(partition, lending.load(partition))
            )
            tally.count_map_tasks(self._group, mapper.read)

    def _unpacked(self, partition: int, buffers: Buffers) -> Blocks:
        inner, columns = self.problem.b.shape
        a, b = Csr(*buffers[:3], inner), Csr(*buffers[3:6], columns)  # type: ignore[call-arg, arg-type]
        mask = Csr(*buffers[6:], columns) if buffers[6:] else None  # type: ignore[call-arg, arg-type]
        return Blocks(self.layout.partition(partition), a, b, mask, {})

    def _work_on(self, partition: int, blocks: Blocks, progress: Progress) -> Work:
        """A partition's slices share one product where they can, so that B is looked at and packed only once."""
        problem, whole = self.problem, None
        if self.layout.passes == 1 and problem.mask is None and not problem.b.is_dense:
            whole = self.multiply(partition, blocks.a, blocks.b, problem.filters, whole=False)

        def pieces(first: int, stop: int) -> Iterator[RowBlock]:
            if not isinstance(whole, GustavsonProduct):
                part = _within(blocks, first, stop)
                yield from self._pieces(partition, blocks, part, self._batch(), self._tally, progress)
                return
            top = blocks.partition.rows.item(0)
            for at, rows in whole.of_rows(first - top, stop - top).row_blocks(
                Pacing(self._batch(), advance=lambda done, _: progress.advance(done))
            ):
                yield RowBlock(first + at, None, rows)
                del rows

        return partial(self._multiply_slice, pieces)

    def _multiply_slice(
        self, pieces_of: Callable[[int, int], Iterator[RowBlock]], attempt: Attempt
    ) -> Record | None:
        number = self._slices.slice_of(attempt.task)
        pieces = pieces_of(*self._slices.rows(number))
        if self._tally is not None:
            pieces = self._tally.watching(attempt.task, pieces)
        if not self.layout.needs_assembly:
            return self._save_band(attempt, map(attrgetter("csr"), pieces))
        save_messages(attempt, self._packed(attempt, number, pieces))
        return None

    def _packed(
        self, attempt: Attempt, number: int, pieces: Iterable[RowBlock]
    ) -> Iterator[tuple[int, Buffers]]:
        entries, assembler = 0, self._assembler(number)
        for piece in pieces:
            if piece.csr.nnz:
                entries += piece.csr.nnz
                arrays = zip(piece.compacted().pack(), self._piece_types, strict=True)
                buffers = tuple(np.asarray(array, dtype) for array, dtype in arrays)
                if assembler != self._group.rank:
                    attempt.meter.sent[assembler] += buffer_bytes(buffers)
                yield number, buffers
        attempt.meter.count_map_task(entries, entries)

    def _assembler(self, number: int) -> int:
        return number * self._group.size // self._slices.count

    def _assemble_missing(self, counts: bool) -> Phase:
        phase = self._checkpoint.phase("assemble", self._slices.count, self._basis)
        numbers = self._slices.numbers
        own = [number for number in phase.missing if self._assembler(number) == self._group.rank]

        def assemble(attempt: Attempt) -> Record:
            sources = numbers[:, attempt.task].ravel().tolist()
            deliveries = saved_messages(self._multiplying, sources, attempt.task, self._piece_types)
            pieces = [RowBlock.unpack(delivery.load(), self.problem.shape[1]) for delivery in deliveries]
            attempt.pulse()
            rows = self._combine(attempt.meter if counts else None)(pieces, *self._slices.rows(attempt.task))
            attempt.meter.count_reduce_task(sum(piece.csr.nnz for piece in pieces), rows.nnz)
            progress.advance(1)
            return self._save_band(attempt, [rows])

        with Progress("assembling", len(own)) as progress, self._second.phase("reduce"):
            phase.run(own, assemble, self._second)
        return phase

    def _save_band(self, attempt: Attempt, batches: Iterable[Csr]) -> Record:
        algebra, threads = self.problem.algebra, self._workspace.threads
        with closing(BandWriter(attempt.file, self.problem.shape, algebra.dtype, threads)) as writer:
            for rows in batches:
                attempt.pulse()
                writer.add(finished(algebra, rows))
                del rows
            band = writer.finish()
        attempt.checksums.update(writer.checksums)
        return band


def _packed_blocks(blocks: Blocks) -> Buffers:
    held = (block for block in (blocks.a, blocks.b, blocks.mask) if block is not None)
    return tuple(array for block in held for array in block.trimmed()[:3])


def _within(blocks: Blocks, first: int, stop: int) -> Blocks:
    """A partition's blocks for some of its rows."""
    partition, a, _, mask, _ = blocks
    rows = first - partition.rows.item(0), stop - partition.rows.item(0)
    return blocks._replace(
        partition=partition._replace(rows=np.array([first, stop])),
        a=a.view_rows(*rows),
        mask=None if mask is None else mask.view_rows(*rows),
    )
