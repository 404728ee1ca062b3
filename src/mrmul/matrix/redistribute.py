"""Moving rows between ranks: by a MapReduce pass that is keyed by row, or straight to the ranks that want them."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
from scipy.sparse import csr_array, issparse

from mrmul.matrix.band_store import BandStore
from mrmul.matrix.coo import Shape, index_type
from mrmul.matrix.csr import transpose
from mrmul.matrix.row_bands import Band, RowBands, holding
from mrmul.matrix.row_block import RowBlock, bands_meeting, join
from mrmul.matrix.scipy_csr import as_csr_array
from mrmul.matrix.validate import MOST_ROWS, as_block, as_matrix, from_sparse
from mrmul.runtime.budget import Share
from mrmul.runtime.comm import Group
from mrmul.runtime.cuts import balanced_cuts, equal_cuts
from mrmul.runtime.executor import Pass, Sink, as_they_are, execute
from mrmul.runtime.meter import Meter
from mrmul.runtime.shuffle import Mail, Message, shuffle
from mrmul.runtime.task import Task
from mrmul.runtime.task_store import Addressed, Phase, StoredMessage, TaskStore
from mrmul.runtime.workspace import Workspace
from mrmul_kernels.csr.matrix import Csr

_EDGES_A_BAND, _LEAST_EDGES = 64, 1024
_EVEN_ENOUGH = 1.25
_ROW_BYTES = 8
COPIES_WHILE_COMBINED = 3
"""A band's blocks are held as they came, stacked, and combined."""
Combine = Callable[[list[RowBlock], int, int, Meter], Csr]
"""Makes rows first..stop from the blocks that hold their entries."""


class RowExchange:
    """A sink for row blocks that share rows, on any ranks. `run` then brings each row's entries together."""

    def __init__(
        self, phase: Phase, edges: np.ndarray, columns: int, dtype: np.dtype, starts: np.ndarray | None = None
    ) -> None:
        """The blocks come from the tasks of `phase`. The bands of the result will be cut at some of `edges`.

        The ranks get the rows from these `starts`, which are among the edges, if that is about even.
        """
        self._starts = starts
        self._backlog = phase.backlog([index_type(edges.item(-1)), np.int32, index_type(columns), dtype.type])
        self._edges, self._columns, self._bytes_before = edges, columns, np.zeros(edges.size, np.int64)

    def __call__(self, task: Task, blocks: Iterable[RowBlock]) -> None:
        self._backlog(task, filter(None, map(self._addressed, blocks)))

    def _addressed(self, block: RowBlock) -> Addressed | None:
        if not block.csr.nnz:
            return None
        block = block.compacted()
        indptr, size = block.csr.indptr, block.csr.values.itemsize + block.csr.indices.itemsize
        self._bytes_before += (indptr[block.rows_before(self._edges)] - indptr[0]).astype(np.int64) * size
        return int(self._edges.searchsorted(block.extent()[0], "right")) - 1, block.pack()

    def run(self, combine: Combine, sink: Sink[RowBlock], store: TaskStore, basis: str, meter: Meter) -> None:
        """Collective. Blocks of one row reach `combine` in order of task, and then as they were made."""
        # A checkpoint's tasks must be the same in every run, so its edges are all cuts.
        cuts = self._edges if store.keeps_tasks else self._even_cuts(store.workspace)
        phase, ranks = store.phase("assemble", cuts.size - 1, basis), store.workspace.group.size
        kept = self._backlog.mapper(phase.missing)

        def mapper(task: Task) -> Iterator[Addressed]:
            for _, buffers in kept.run(task):
                block = RowBlock.unpack(buffers, self._columns)
                for band, start, stop in bands_meeting(cuts, *block.extent()):
                    if (part := block.between(start, stop)).csr.nnz:
                        yield band, part.pack()

        def reducer(messages: list[StoredMessage], task: Task) -> Iterator[RowBlock]:
            blocks = [RowBlock.unpack(message.load(), self._columns) for message in messages]
            rows = combine(blocks, cuts.item(task.number), cuts.item(task.number + 1), task.meter)
            task.meter.count_reduce_task(sum(block.csr.nnz for block in blocks), rows.nnz)
            yield RowBlock(cuts.item(task.number), None, rows)

        owners = np.zeros(phase.count, int)
        owners[phase.missing] = np.arange(left := len(phase.missing)) * ranks // max(left, 1)
        plan = Pass("assembling", kept._replace(run=mapper), owners.tolist(), as_they_are, reducer)
        execute(plan, sink, phase, meter)

    def _even_cuts(self, workspace: Workspace) -> np.ndarray:
        """Bands of about equal bytes: one a rank, or as many more as the tightest budget needs."""
        group, before = workspace.group, workspace.group.sum(self._bytes_before)
        with_rows = before + _ROW_BYTES * self._edges.astype(np.int64)
        size = int(with_rows[-1]) * COPIES_WHILE_COMBINED // group.size
        bands = (
            1 if workspace.budget.is_negligible(size) else size // workspace.budget.size(Share.REDUCER) + 1
        )
        bands = max(group.allgather(bands))
        if bands == 1 and self._starts is not None:
            fullest = np.diff(before[self._edges.searchsorted(self._starts)]).max()
            if fullest * group.size <= _EVEN_ENOUGH * before[-1]:
                return self._starts
        return balanced_cuts(self._edges, before if bands == 1 else with_rows, group.size * bands)


def joining(columns: int, dtype: np.dtype) -> Combine:
    """For blocks that never share a position."""
    return lambda blocks, first, stop, _: join(blocks, first, stop, columns, dtype)


def stored_by_rows(matrix: RowBands, workspace: Workspace, meter: Meter) -> RowBands:
    """A matrix in row bands. A transpose is moved there on first use, and then kept. Collective."""
    if not matrix.transposed:
        return matrix
    if "by rows" in matrix.derived:
        return matrix.derived["by rows"]
    rows, columns = matrix.shape
    if rows > MOST_ROWS * matrix.group.size:
        raise ValueError(f"the transpose would have {rows:,} rows, and the limit is {MOST_ROWS:,} a rank")
    if matrix.in_memory and matrix.group.size == len(matrix.bands) == 1:
        turned = transpose(as_block(matrix.own_rows(), rows), threads=workspace.threads)
        return matrix.derived.setdefault("by rows", RowBands.whole(as_csr_array(turned), matrix.group))
    blocks = (
        RowBlock.transposing(as_block(band.load(), rows), band.first_row, columns)
        for band in matrix.bands
        if band.nnz
    )
    # A square matrix and its transpose are best split alike, since their vectors then are too.
    starts = matrix.starts if rows == columns > 0 else None
    return matrix.derived.setdefault(
        "by rows", brought_together(blocks, matrix.shape, matrix, workspace, meter, starts)
    )


def brought_together(
    blocks: Iterable[RowBlock],
    shape: Shape,
    source: RowBands,
    workspace: Workspace,
    meter: Meter,
    starts: np.ndarray | None = None,
) -> RowBands:
    """The matrix of blocks that come from the bands of `source`, in order, and share no position. Collective."""
    (rows, columns), group = shape, source.group
    count = max(_LEAST_EDGES, _EDGES_A_BAND * sum(group.allgather(len(source.bands) or 1)))
    edges = equal_cuts(rows, max(1, min(rows, count)))
    edges = edges if starts is None else np.union1d(edges, starts)
    exchange = RowExchange(Phase(workspace, 0), edges, columns, source.dtype, starts)
    for number, block in enumerate(blocks, source.row_range[0]):
        exchange(Task(number, Meter()), [block])
    band_store = BandStore(workspace, shape, source.dtype)
    bands: list[Band[csr_array]] = []

    def keep(_: Task, blocks: Iterable[RowBlock]) -> None:
        bands.extend(
            band_store.keep(block.first_row, as_csr_array(block.csr), source.in_memory)
            for block in blocks
            if block.csr.rows
        )

    exchange.run(joining(columns, source.dtype), keep, TaskStore(workspace), "", meter)
    return RowBands.of(group, columns, source.dtype, bands)


def repartitioned(matrix: RowBands, starts: np.ndarray) -> RowBands:
    """The matrix with the rows starts[r]..starts[r + 1] on rank r. Collective."""
    group, columns = matrix.group, matrix.shape[1]
    if np.array_equal(starts, matrix.starts):
        return matrix
    if matrix.in_memory:
        rows = fetch_rows(matrix, starts)
        return RowBands.of(
            group, columns, matrix.dtype, [holding(starts.item(group.rank), rows)] * bool(rows.shape[0])
        )
    store, bands = BandStore(Workspace(group), matrix.shape, matrix.dtype), []
    for turn in range(max(group.allgather(len(matrix.bands)))):  # one band of each rank at a time
        outbox: Mail = defaultdict(list)
        for band in matrix.bands[turn : turn + 1]:
            block = RowBlock(band.first_row, None, as_block(band.load(), columns))
            for rank, start, stop in bands_meeting(starts, *block.extent()):
                outbox[rank].append(Message((), block.between(start, stop).pack()))
        for (message,) in shuffle(group, outbox).values():
            part = RowBlock.unpack(message.buffers, columns)
            bands.append(store.on_disk(as_csr_array(part.csr))._replace(first_row=part.first_row))
    return RowBands.of(group, columns, matrix.dtype, sorted(bands, key=lambda band: band.first_row))


def fetch_rows(matrix: RowBands, starts: np.ndarray, everywhere: bool = False) -> csr_array:
    """Give rank r the stored rows starts[r]..starts[r + 1], or every rank all. Collective.

    They may be the matrix's own memory.
    """
    group, columns = matrix.group, matrix.shape[1]
    outbox: Mail = defaultdict(list)
    for band in matrix.bands:
        block = RowBlock(band.first_row, None, as_block(band.load(), columns))
        for rank, start, stop in bands_meeting(starts, *block.extent()):
            if (part := block.between(start, stop)).csr.nnz:
                for receiver in range(group.size) if everywhere else [rank]:
                    outbox[receiver].append(Message((), part.pack(shortens=receiver != group.rank)))
    blocks = [
        RowBlock.unpack(message.buffers, columns)
        for sent in shuffle(group, outbox).values()
        for message in sent
    ]
    first, stop = starts[[0, -1] if everywhere else [group.rank, group.rank + 1]].tolist()
    return as_csr_array(join(blocks, first, stop, columns, matrix.dtype))


def from_rows(rows: object, group: Group) -> RowBands:
    """A copy of each rank's rows, given as any SciPy matrix or a NumPy array, in a type that holds all. Collective."""
    matrix: Any = as_matrix("rows", rows, vector_axis=1)
    csr, transposed = from_sparse(
        f"rank {group.rank}'s band of rows", matrix if issparse(matrix) else csr_array(matrix), 1
    )
    csr = transpose(csr) if transposed else csr
    heights, widths, dtypes = zip(*group.allgather((csr.rows, csr.columns, csr.values.dtype)), strict=True)
    if len(set(widths)) > 1:
        raise ValueError(
            f"the ranks' bands must have the same number of columns, but have {sorted(set(widths))}"
        )
    dtype = np.result_type(
        *([kind for kind, height in zip(dtypes, heights, strict=True) if height] or dtypes)
    )
    own = as_csr_array(csr._replace(values=csr.values.astype(dtype, copy=False))).copy()
    return RowBands.of(group, csr.columns, dtype, [holding(sum(heights[: group.rank]), own)])
