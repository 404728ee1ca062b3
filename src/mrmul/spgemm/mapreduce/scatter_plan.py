"""The shuffle of a prepared product: patterns travel once, and from then on only values."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import numpy as np

from mrmul.io.sources import index_type
from mrmul.model.grid import Layout
from mrmul.runtime.executor import Pass, StoredMessage, run_pass
from mrmul.runtime.meter import Meter
from mrmul.runtime.shuffle import Buffers
from mrmul.spgemm.analysis.statistics import OperandStatistics
from mrmul.spgemm.dtypes import INT64, TypePromotion
from mrmul.spgemm.execution import Execution
from mrmul.spgemm.local.choice import LocalProduct
from mrmul.spgemm.local.select import Filters
from mrmul.spgemm.local.symbolic import SymbolicProduct
from mrmul.spgemm.mapreduce.mapper import MASK, A, B, Mapper, operand_of
from mrmul.spgemm.mapreduce.reducer import Blocks, receive
from mrmul.spgemm.operand import Operand
from mrmul.spgemm.problem import Problem
from mrmul_kernels.compiler.semiring import TypedSemiring
from mrmul_kernels.csr.matrix import Csr
from mrmul_kernels.memory import empty

Selection = slice | np.ndarray
"""Which values of an array, in which order."""


def numbered(operand: Operand) -> Operand:
    """With each value replaced by its position, to see where it ends up."""
    return operand.mapped(lambda block: block._replace(values=np.arange(block.values.size)))


def selection(positions: np.ndarray) -> Selection:
    first = positions.item(0) if positions.size else 0
    if np.array_equal(positions, np.arange(first, first + positions.size)):
        return slice(first, first + positions.size)
    return positions.astype(index_type(int(positions.max())))


def select(values: np.ndarray, chosen: Selection) -> np.ndarray:
    if isinstance(chosen, slice):
        return values[chosen]
    return values.take(chosen, out=empty(chosen.size, values.dtype), mode="clip")


class ScatterPlan:
    """What each map task sends to each partition, and where it goes in the partition's blocks. Making it is collective."""

    def __init__(self, stats: OperandStatistics, layout: Layout) -> None:
        problem, workspace = stats.problem, stats.workspace
        self.layout = layout
        self.sent: dict[int, list[tuple[int, Selection]]] = {}
        self.partitions: dict[int, tuple[Blocks, list[Selection], SymbolicProduct]] = {}
        tracer = problem._replace(
            a=numbered(problem.a),
            b=numbered(problem.b),
            algebra=TypePromotion(TypedSemiring("plus", "times", INT64), INT64),
        )
        mapper = Mapper(tracer, [tracer.a.tiles(), tracer.b.tiles(), stats.tiles[MASK]], layout, Meter())

        def trace(task: int) -> Iterator[tuple[int, Buffers]]:
            for partition, buffers in mapper(task):
                if operand_of(task) != MASK:
                    self.sent.setdefault(task, []).append((partition, selection(buffers[-1])))
                yield partition, buffers

        def keep(partition: int, deliveries: list[StoredMessage]) -> None:
            blocks = receive(tracer, layout.partition(partition), list(_numbered_on_arrival(deliveries)))
            a, b = blocks.a.trimmed(), blocks.b.trimmed()
            patterns = blocks._replace(a=_pattern(a), b=_pattern(b))
            places = [selection(a.values), selection(b.values)]
            self.partitions[partition] = patterns, places, SymbolicProduct(workspace.threads, workspace.fits)

        run_pass(workspace, Pass(list(mapper.tiles), trace, layout.owners.tolist(), keep), Meter())
        self.read = mapper.read


def _pattern(block: Csr) -> Csr:
    return block._replace(values=np.empty(0))


def _numbered_on_arrival(deliveries: list[StoredMessage]) -> Iterator[StoredMessage]:
    arrived = [0, 0, 0]
    for delivery in deliveries:
        *pattern, values = delivery.load()
        side = operand_of(delivery.map_task)
        if side != MASK:
            values = np.arange(arrived[side], arrived[side] + values.size)
        arrived[side] += values.size
        yield delivery._replace(load=partial(tuple, (*pattern, values)))


class _ValueMapper:
    def __init__(self, routes: ScatterPlan, problem: Problem) -> None:
        self.tiles, self.read = routes.sent, routes.read
        self._stored = {
            Mapper.task(side, tile): tile
            for side in (A, B)
            for tile in (problem.a, problem.b)[side].stored
            if tile.rows
        }

    def __call__(self, task: int) -> Iterator[tuple[int, Buffers]]:
        values = self._stored[task].load().values
        return ((partition, (select(values, chosen),)) for partition, chosen in self.tiles[task])


class Rerun(Execution):
    """An execution along known routes."""

    def __init__(self, stats: OperandStatistics, routes: ScatterPlan) -> None:
        super().__init__(stats, routes.layout)
        self._routes = routes

    def mapper(self, meter: Meter) -> _ValueMapper:
        return _ValueMapper(self._routes, self.problem)

    def receive(self, number: int, deliveries: list[StoredMessage]) -> Blocks:
        blocks, places, _ = self._routes.partitions[number]

        def values(side: int) -> np.ndarray:
            parts = [delivery.load()[0] for delivery in deliveries if operand_of(delivery.map_task) == side]
            if len(parts) != 1:
                whole = empty(sum(part.size for part in parts), self.problem.algebra.ring.dtype)
                parts = [np.concatenate(parts, out=whole) if parts else whole]
            return select(parts[0], places[side])

        return blocks._replace(a=blocks.a._replace(values=values(A)), b=blocks.b._replace(values=values(B)))

    def multiply(self, number: int, a: Csr, b: Csr, filters: Filters, whole: bool) -> LocalProduct:
        blocks, _, repeat = self._routes.partitions[number]
        if blocks.partition.bands[2] > 1:  # its rows come in several lots
            return super().multiply(number, a, b, filters, whole)
        return repeat.product(self.problem.algebra.ring, a, b, filters)
