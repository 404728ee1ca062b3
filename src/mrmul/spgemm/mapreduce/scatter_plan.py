"""The shuffle of a prepared product: patterns travel once, and from then on only values."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from mrmul.matrix.coo import index_type
from mrmul.model.grid import Layout
from mrmul.runtime.executor import Pass, execute
from mrmul.runtime.meter import Meter
from mrmul.runtime.task import Task
from mrmul.runtime.task_store import Addressed, Mapper, Phase, StoredMessage
from mrmul.spgemm.dtypes import INT64, promote
from mrmul.spgemm.local.symbolic import SymbolicProduct
from mrmul.spgemm.mapreduce.mapper import MASK, GridMapper, input_of, map_task
from mrmul.spgemm.mapreduce.needed_rows import A, B
from mrmul.spgemm.mapreduce.reducer import Blocks, receive
from mrmul.spgemm.problem import Problem
from mrmul_kernels.csr.matrix import Csr
from mrmul_kernels.memory import empty

Selection = slice | np.ndarray
"""Which values of an array, in which order."""


class _KeptPartition(NamedTuple):
    patterns: Blocks
    places: list[Selection]
    """For A and for B, where each value of its block lies among those that arrive."""


class ScatterPlan:
    """What each map task sends to each partition, and where it goes in the partition's blocks."""

    def __init__(self, problem: Problem, layout: Layout | None) -> None:
        """Run the shuffle with each value replaced by its position, to see where it ends up. Collective.

        With no `layout` nothing is sent: the one partition takes the operands where they lie.
        """
        self._sent: dict[int, list[tuple[int, Selection]]] = {}
        self._kept: dict[int, _KeptPartition] = {}
        self._workspace = workspace = problem.workspace
        a, b = (
            side.mapped(lambda csr: csr._replace(values=np.arange(csr.values.size)))
            for side in (problem.a, problem.b)
        )
        if layout is None:
            self._keep(0, Blocks(0, a.whole(), b.whole(), problem.mask and problem.mask.whole()))
            return
        tracer = problem._replace(a=a, b=b, types=promote("plus_pair", INT64, INT64, lambda: (0, 0, 0)))
        mapper = GridMapper(tracer, [side.bands() for side in tracer.inputs], layout, Meter())

        def trace(task: Task) -> Iterator[Addressed]:
            for partition, buffers in mapper(task):
                if input_of(task.number) != MASK:
                    self._sent.setdefault(task.number, []).append((partition, _selection(buffers[-1])))
                yield partition, buffers

        def arrive(partition: int, messages: list[StoredMessage]) -> Blocks:
            return receive(tracer, layout.partition(partition), list(_numbered_on_arrival(messages)))

        def keep(task: Task, output: Iterable[Blocks]) -> None:
            self._keep(task.number, *output)

        plan = Pass(
            "preparing",
            Mapper(mapper.tasks, trace),
            layout.owners.tolist(),
            arrive,
            lambda blocks, _: [blocks],
        )
        execute(plan, keep, Phase(workspace, layout.partitions.keys), Meter())

    def _keep(self, partition: int, blocks: Blocks) -> None:
        a, b = blocks.a.trimmed(), blocks.b.trimmed()
        symbolic = SymbolicProduct(self._workspace.threads, self._workspace.budget.fits)
        patterns = blocks._replace(a=_pattern(a), b=_pattern(b), symbolic=symbolic)
        self._kept[partition] = _KeptPartition(patterns, [_selection(a.values), _selection(b.values)])

    def mapper(self, problem: Problem) -> Mapper:
        """Sends the values of operands that have the prepared patterns."""
        bands = {
            map_task(side, band.first_row): band
            for side in (A, B)
            for band in problem.inputs[side].stored
            if band.rows
        }

        def send(task: Task) -> Iterator[Addressed]:
            values = bands[task.number].load().values
            return ((partition, (_select(values, chosen),)) for partition, chosen in self._sent[task.number])

        return Mapper(list(self._sent), send)

    def receive(self, problem: Problem, partition: int, messages: list[StoredMessage]) -> Blocks:
        """A partition's blocks, with the values that `mapper` sent it."""

        def arrived(side: int) -> np.ndarray:
            parts = [message.load()[0] for message in messages if input_of(message.map_task) == side]
            if len(parts) == 1:
                return parts[0]
            whole = empty(sum(part.size for part in parts), problem.types.semiring.dtype)
            return np.concatenate(parts, out=whole) if parts else whole

        return self._blocks(partition, [arrived(A), arrived(B)])

    def in_place(self, problem: Problem) -> Blocks:
        """The blocks of a plan with no layout."""
        return self._blocks(0, [side.stored[0].load().values for side in (problem.a, problem.b)])

    def _blocks(self, partition: int, values: Sequence[np.ndarray]) -> Blocks:
        """A partition's blocks, given the values of A and of B in the order of their arrival."""
        patterns, places = self._kept[partition]
        a, b = map(_select, values, places)
        return patterns._replace(a=patterns.a._replace(values=a), b=patterns.b._replace(values=b))


def _selection(positions: np.ndarray) -> Selection:
    first = positions.item(0) if positions.size else 0
    if np.array_equal(positions, np.arange(first, first + positions.size)):
        return slice(first, first + positions.size)
    return positions.astype(index_type(int(positions.max())))


def _select(values: np.ndarray, chosen: Selection) -> np.ndarray:
    if isinstance(chosen, slice):
        return values[chosen]
    return values.take(chosen, out=empty(chosen.size, values.dtype), mode="clip")


def _pattern(csr: Csr) -> Csr:
    return csr._replace(values=np.empty(0))


def _numbered_on_arrival(messages: list[StoredMessage]) -> Iterator[StoredMessage]:
    arrived = [0, 0, 0]
    for message in messages:
        *pattern, values = message.load()
        if (side := input_of(message.map_task)) != MASK:
            values = np.arange(arrived[side], arrived[side] + values.size)
        arrived[side] += values.size
        yield message._replace(load=partial(tuple, (*pattern, values)))
