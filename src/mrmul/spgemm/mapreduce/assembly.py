"""Bringing each row's pieces to one rank: the second pass, which sums, or else just the assembly of rows."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np

from mrmul.matrix.csr import stack, transpose
from mrmul.matrix.row_block import RowBlock, join
from mrmul.model.grid import balanced_cuts
from mrmul.runtime.executor import Pass, StoredMessage, run_pass
from mrmul.runtime.meter import Meter
from mrmul.runtime.shuffle import Buffers
from mrmul.runtime.spill import Store
from mrmul.runtime.workspace import Workspace
from mrmul.spgemm.local.multiply import GustavsonProduct, count_products
from mrmul.spgemm.local.select import Filters
from mrmul.spgemm.mapreduce.needed_rows import bands_meeting
from mrmul_kernels.compiler.semiring import TypedSemiring
from mrmul_kernels.csr.matrix import Csr
from mrmul_kernels.csr.rearrange import count_values
from mrmul_kernels.memory import zeros

# The budget holds this many stores of waiting pieces, and this many bands of pieces at their reducer.
_STORES, _BANDS = 4, 12

Combine = Callable[[list[RowBlock], int, int], Csr]
"""Makes rows first..stop from their pieces."""


class Assembly:
    """Collects pieces on every rank, and then deals them out by row."""

    def __init__(self, workspace: Workspace, edges: np.ndarray, columns: int) -> None:
        """The result's bands will be cut at some of `edges`."""
        self._workspace, self._edges, self._columns = workspace, edges, columns
        self._store = Store(lambda size: workspace.fits(size * _STORES), workspace.scratch)
        self._waiting: dict[int, list[Callable[[], Buffers]]] = {}
        self._bytes_before = np.zeros(edges.size, np.int64)

    def add(self, task: int, piece: RowBlock) -> None:
        """Keep a piece. Those of a row are combined in order of task, and then as added."""
        if piece.csr.nnz:
            piece = piece.compacted()
            indptr, size = piece.csr.indptr, piece.csr.values.itemsize + piece.csr.indices.itemsize
            self._bytes_before += (indptr[piece.rows_before(self._edges)] - indptr[0]).astype(np.int64) * size
            self._waiting.setdefault(task, []).extend(self._store.put([piece.pack()]))

    def run(self, combine: Combine, emit: Callable[[int, Csr], None], meter: Meter) -> None:
        """Collective. Each rank emits a run of the rows, in order."""
        workspace, ranks = self._workspace, self._workspace.group.size
        before = workspace.group.sum(self._bytes_before)
        share = int(before[-1]) * _BANDS // ranks
        rounds = 1 if workspace.fits(share) else -(-share // workspace.memory)
        cuts = balanced_cuts(self._edges, before, ranks * max(workspace.group.allgather(rounds)))

        def mapper(task: int) -> Iterator[tuple[int, Buffers]]:
            waiting, entries = self._waiting.pop(task), 0
            while waiting:
                piece = RowBlock.unpack(waiting.pop(0)(), self._columns)
                entries += piece.csr.nnz
                for band, start, stop in bands_meeting(cuts, *piece.extent()):
                    part = piece.run(*piece.rows_before(np.array([start, stop])).tolist())
                    if part.csr.nnz:
                        yield band, part.pack()
            meter.count_map_task(entries, entries)

        def reducer(band: int, deliveries: list[StoredMessage]) -> None:
            pieces = [RowBlock.unpack(delivery.load(), self._columns) for delivery in deliveries]
            rows = combine(pieces, *cuts[band : band + 2].tolist())
            meter.count_reduce_task(sum(piece.csr.nnz for piece in pieces), rows.nnz)
            emit(cuts.item(band), rows)

        owners = np.arange(cuts.size - 1) * ranks // (cuts.size - 1)
        run_pass(workspace, Pass(list(self._waiting), mapper, owners.tolist(), reducer), meter)


def joining(columns: int, dtype: np.dtype) -> Combine:
    """For pieces that never share a position."""
    return lambda pieces, first, stop: join(pieces, first, stop, columns, dtype)


def summing(
    ring: TypedSemiring, columns: int, filters: Filters, threads: int, meter: Meter | None
) -> Combine:
    """Add up the values of each key (i, k), as the product of a 0/1 matrix and the pieces stacked."""

    def combine(pieces: list[RowBlock], first: int, stop: int) -> Csr:
        if not pieces:
            return join(pieces, first, stop, columns, ring.dtype)
        terms = stack([piece.csr for piece in pieces]).trimmed()
        rows = np.concatenate([piece.row_numbers() for piece in pieces]) - np.int32(first)
        steps = np.arange(rows.size + 1, dtype=np.int32)
        selector = transpose(Csr(steps, rows, zeros(rows.size, ring.dtype), stop - first))
        if meter is not None:
            keys_by_size = np.zeros(np.diff(selector.indptr).max() + 1, np.int64)
            count_values(count_products(selector, terms, None, threads).values, keys_by_size)
            sizes = np.flatnonzero(keys_by_size)
            meter.count_keys(sizes, sizes, alike=keys_by_size[sizes])
        return GustavsonProduct(ring, selector, terms, filters, threads).run()

    return combine
