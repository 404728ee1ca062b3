"""A product's plan as passes of the executor: multiply, and then, if several tasks share a row, assemble."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mrmul.matrix.redistribute import RowExchange
from mrmul.matrix.row_block import RowBlock
from mrmul.runtime.budget import Share
from mrmul.runtime.checkpoint.fingerprint import fingerprint
from mrmul.runtime.executor import Pass, execute
from mrmul.runtime.ledger import Ledger
from mrmul.runtime.meter import Meter
from mrmul.runtime.shuffle import Buffers
from mrmul.runtime.task import Task
from mrmul.runtime.task_store import Mapper, Phase, StoredMessage, TaskStore
from mrmul.spgemm.analysis.statistics import OperandCounts
from mrmul.spgemm.local.choice import LocalProduct
from mrmul.spgemm.mapreduce import count_keys
from mrmul.spgemm.mapreduce.assembly import assembler
from mrmul.spgemm.mapreduce.mapper import GridMapper, input_of
from mrmul.spgemm.mapreduce.reducer import Blocks, by_inner_band, receive
from mrmul.spgemm.plan import ProductPlan
from mrmul.spgemm.problem import Problem
from mrmul.spgemm.sinks import RowSink


def execute_plan(
    plan: ProductPlan, stats: OperandCounts, sink: RowSink, store: TaskStore, ledger: Ledger | None
) -> None:
    """Do the tasks of a plan that `store` lacks, and give their rows to `sink`. Collective."""
    problem, layout = stats.problem, plan.layout
    basis = _basis(plan, problem) if store.keeps_tasks else ""
    counts = ledger is not None or store.keeps_tasks  # a later run may have a ledger
    phase, assembly_meter = store.phase("multiply", plan.numbers.size, basis), Meter()
    first = FirstPass(
        plan, problem, RowSink(problem) if layout.needs_assembly else sink, store, basis, counts, Meter()
    )
    exchange = None
    if layout.needs_assembly:  # the rows go there, and reach `sink` only once they are whole
        edges = plan.cuts if store.keeps_tasks else stats.rows.edges
        exchange = RowExchange(phase, edges, problem.shape[1], problem.types.semiring.dtype)
    stats.forget_rows()
    execute(first.for_executor(stats, phase), exchange or sink, phase, first.meter)
    if exchange is not None:
        exchange.run(assembler(problem, layout.passes == 2, counts), sink, store, basis, assembly_meter)
    if ledger is None:
        return
    count_keys.settle(problem, first.meter, assembly_meter)
    if layout.passes == 2:  # an assembly that sums is a pass of the model
        ledger.record(problem.workspace, [first.meter, assembly_meter])
    else:
        ledger.record(problem.workspace, [first.meter], assembly_meter)
    nnz = problem.a.nnz, problem.b.nnz
    count_keys.describe(ledger, layout.algorithm, layout.mapping, layout.grid.bands, problem.shape, nnz)
    own = np.array([first.blocks_made, stats.meter.sent.total()])
    blocks_made, ledger.planning_bytes = problem.workspace.group.sum(own).tolist()
    ledger.tasks = store.count_tasks(blocks_made)


def _basis(plan: ProductPlan, problem: Problem) -> str:
    """What saved tasks rest on. Version 0.2.0 cut wide columns to 32 bits in assembly, so its tasks must not count."""
    is_wide = problem.shape[1] >= 2**31 and plan.layout.needs_assembly
    return fingerprint(plan.to_record()) + ", 64-bit columns" * is_wide


@dataclass
class _Partition:
    """A partition at its reducer."""

    blocks: Blocks
    product: LocalProduct | None = None
    """Its tasks share one, so that B is looked at and packed only once."""

    def lend(self) -> dict[int, Buffers]:
        return self.blocks.as_messages()


@dataclass
class FirstPass:
    """The mapper and the reducer of one run."""

    plan: ProductPlan
    problem: Problem
    sink: RowSink
    """Only asked how large the row blocks may be. The executor hands them on."""
    store: TaskStore
    basis: str
    counts: bool
    meter: Meter
    blocks_made: int = 0

    def for_executor(self, stats: OperandCounts, phase: Phase) -> Pass[_Partition, RowBlock]:
        """The pass that does the missing tasks of `phase`. Collective."""
        plan, problem, group = self.plan, self.problem, self.problem.workspace.group
        counted = self._recall_partitions()
        # Keys are counted in the partitions that were planned, so those stay whole until all have been.
        is_counted = len(counted) == plan.layout.partitions.keys
        layout = plan.layout_for_resume(phase.missing, group.size, may_cut=is_counted)
        if plan.scatter is None:
            grid_mapper = GridMapper(problem, stats.bands, layout, self.meter)
            mapper = Mapper(grid_mapper.tasks, grid_mapper)
        else:
            mapper = plan.scatter.mapper(problem)

        def open_partition(partition: int, messages: list[StoredMessage]) -> _Partition:
            keys = layout.partition(partition)
            if plan.scatter is None:
                blocks = receive(problem, keys, messages)
            else:
                blocks = plan.scatter.receive(problem, partition, messages)
            is_new = not is_counted and partition not in counted
            if self.counts and is_new and layout.owners[partition] == group.rank:  # and not borrowed
                own = count_keys.count_partition(problem, partition, keys, layout.mapping, blocks)
                self.meter.absorb(own)
                self.store.save(f"{self._counts_name}{partition}", own.to_record())
            return _Partition(blocks)

        mailbox = [Share.RECEIVING]  # the partition that is being reduced needs the room
        if layout.partitions.keys <= layout.ranks:  # the messages become that partition
            views = frozenset(task for task in mapper.tasks if problem.inputs[input_of(task)].in_memory)
            mapper, mailbox = mapper._replace(views=views), [Share.MESSAGES, Share.REDUCER]
        owners, tasks = layout.owners.tolist(), plan.tasks_by_partition(layout)
        return Pass(
            "multiplying", mapper, owners, open_partition, self.reduce, tasks, _Partition.lend, mailbox
        )

    @cached_property
    def _counts_name(self) -> str:
        return f"keys-{self.basis[:16]}-"

    def _recall_partitions(self) -> set[int]:
        """Count the partitions that earlier runs counted, and say which they are. Collective."""
        kept = self.store.saved(f"{self._counts_name}*")
        for record in kept.values() if self.problem.workspace.group.rank == 0 else ():
            self.meter.absorb(Meter.from_record(record))
        return {int(name.removeprefix(self._counts_name)) for name in kept}

    def reduce(self, own: _Partition, task: Task) -> Iterator[RowBlock]:
        """A task's rows of the product, or of its partial sums."""
        planned_partition, first, stop = self.plan.locate(task.number)  # a resume may have cut it since
        keys, share = self.plan.layout.partition(planned_partition), 1 / max(own.blocks.a.nnz, 1)
        for rows, blocks, product in self._products(own, first, stop, keys.inner):
            made, part = 0, 1.0 if keys.inner.size == 2 else rows.csr.nnz * share
            for at, csr in product.row_blocks(self.sink.pacing(task.advance, product.nnz_bound, part)):
                made, self.blocks_made = made + csr.nnz, self.blocks_made + 1
                yield rows.run(at, at + csr.rows)._replace(csr=csr)
                del csr
                task.heartbeat()
            if self.counts:
                count_keys.count_rows(
                    task.meter, self.problem, planned_partition, keys, rows, blocks, product.row_flops, made
                )

    def _products(
        self, own: _Partition, first: int, stop: int, inner: np.ndarray
    ) -> Iterator[tuple[RowBlock, Blocks, LocalProduct]]:
        """The local products of rows first..stop, each with its rows of A and its blocks."""
        layout, blocks = self.plan.layout, own.blocks
        if inner.size > 2:
            for rows, part in by_inner_band(blocks, first, stop, inner):
                yield rows, part, part.multiply(self.problem, is_partial=True)
            return
        start, end = first - blocks.first_row, stop - blocks.first_row
        if own.product is None:
            # A named grid does all its flops, so that its figures are the model's.
            may_halve = (
                self.plan.task_cuts is None
                and layout.mapping == "aware"
                and layout.grid.keys == layout.partitions.keys
            )
            own.product = blocks.multiply(
                self.problem, layout.passes == 2, self.sink.takes_at_once if may_halve else None
            )
        product = own.product if end - start == blocks.a.rows else own.product.of_rows(start, end)
        a, mask = blocks.a.view_rows(start, end), blocks.mask and blocks.mask.view_rows(start, end)
        yield RowBlock(first, None, a), Blocks(first, a, blocks.b, mask), product
