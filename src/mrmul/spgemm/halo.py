"""A sparse matrix times a `DistArray`: each rank fetches its halo, the other ranks' rows that its own rows need."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import zip_longest
from typing import Any, NamedTuple

import numpy as np

from mrmul.matrix.csr import by_row_blocks
from mrmul.matrix.dense_bands import DenseBands, RowFetch, empty_rows
from mrmul.matrix.directory import Directory
from mrmul.matrix.local_rows import LocalRows
from mrmul.matrix.numbering import Numbering
from mrmul.matrix.validate import plain
from mrmul.runtime.memory import format_size
from mrmul.runtime.meter import Meter
from mrmul.runtime.workspace import Workspace
from mrmul.spgemm.dtypes import TypePromotion
from mrmul.spgemm.local.spmm import sparse_times_dense
from mrmul.spgemm.operand import Operand
from mrmul_kernels.csr.matrix import Csr
from mrmul_kernels.spmv import multiply_vector, order_by_length

# A longer run goes in batches, between which Ctrl-C is heard.
_MOST_ENTRIES_AT_ONCE = 2**28


class _Run(NamedTuple):
    """Consecutive rows of a band, with local column numbers, and where their rows and values lie."""

    csr: Csr
    rows: slice
    entries: slice
    order: np.ndarray
    """For SpMV, if the plan is kept."""


class _Turn(NamedTuple):
    """The plan for one band, which follows from its pattern and from how the array is split."""

    interior: list[_Run]
    boundary: list[_Run]
    halo: RowFetch

    def with_values(self, values: np.ndarray) -> _Turn:
        interior, boundary = (
            [run._replace(csr=run.csr._replace(values=values[run.entries])) for run in runs]
            for runs in self[:2]
        )
        return _Turn(interior, boundary, self.halo)


class HaloProduct:
    """A matrix that is stored by rows, ready for arrays that are split at `split`. Using it is collective.

    The plans of a matrix in memory are kept in `derived`, for any with the same pattern.
    """

    def __init__(
        self,
        left: Operand,
        types: TypePromotion,
        split: np.ndarray,
        derived: dict[str, Any],
        workspace: Workspace,
    ) -> None:
        self.split, self.planning, self._types, self._workspace = split, Meter(), types, workspace
        self._bands = left.mapped(types.operand).stored
        self.starts = np.array([0, left.shape[0]]) if left.starts is None else left.starts
        self._first, stop = self.starts[workspace.group.rank :][:2].tolist()
        self.height, self.nnz = stop - self._first, sum([band.nnz for band in self._bands])
        self.remote_rows = 0
        """How many rows the last product fetched."""
        self._turns = None
        if left.in_memory:
            if derived.get("halos", [None])[0] != split.tobytes():
                derived["halos"] = split.tobytes(), [turn for turn, _ in self._plan(is_kept=True)]
            turns = zip_longest(derived["halos"][1], self._bands)
            self._turns = [turn.with_values(band.load().values) if band else turn for turn, band in turns]

    def _plan(self, is_kept: bool) -> Iterator[tuple[_Turn, np.ndarray]]:
        """The plan and the values of each of this rank's bands, and then plans that only serve other ranks."""
        directory = Directory(self._workspace.group, self.split, self.planning)
        for band in directory.in_turns(self._bands):
            if band is None:
                yield _Turn([], [], RowFetch(directory, Numbering(0, 0))), np.empty(0)
                continue
            csr = band.load()
            interior, boundary, above = LocalRows.of(csr, directory.own, compact=True)
            run, runs = partial(_run, csr, band.first_row - self._first, is_kept), []
            if boundary is not None:
                top, bottom = (
                    boundary.csr.view_rows(0, above),
                    boundary.csr.view_rows(above, boundary.csr.rows),
                )
                runs = [
                    run(first, part)
                    for first, part in ((0, top), (csr.rows - bottom.rows, bottom))
                    if part.rows
                ]
            halo = RowFetch(directory, boundary.inner if boundary else Numbering(0, 0))
            yield _Turn([run(above, interior.csr)] if interior else [], runs, halo), csr.values

    def __call__(
        self, right: DenseBands, meter: Meter | None, advance: Callable[[float], None]
    ) -> DenseBands:
        """The product. `advance` hears the entries that have been multiplied."""
        own, budget = plain(right.rows, self._types.semiring.dtype), self._workspace.budget
        width, self.remote_rows = own.shape[1], 0
        result = empty_rows(self.height, width, own.dtype)
        turns = self._turns or (turn.with_values(values) for turn, values in self._plan(is_kept=False))
        for interior, boundary, halo in turns:
            if not budget.fits(size := halo.rows_held * width * own.itemsize):
                raise MemoryError(
                    f"the rows that this rank needs of the DistArray would take {format_size(size)}, but the memory "
                    f"budget is {format_size(budget.limit)}. Multiply fewer columns at a time, or use more ranks"
                )
            waiting = interior[:]
            multiply_interior = partial(self._multiply, waiting, own, result, advance)
            fetched = halo.run(own, meter, multiply_interior)
            multiply_interior()
            self._multiply(boundary[:], fetched, result, advance)
            self.remote_rows += halo.remote_rows
        return DenseBands(right.group, self.starts, self._types.result(result))

    def _multiply(
        self,
        runs: list[_Run],
        rows: np.ndarray,
        result: np.ndarray,
        advance: Callable[[float], None],
        _: object = None,
    ) -> None:
        """Use up some runs, whose columns number these rows."""
        semiring, threads = self._types.semiring, self._workspace.threads
        while runs:
            a, place, _entries, order = runs.pop()
            if rows.shape[1] == 1 and a.values.size <= _MOST_ENTRIES_AT_ONCE:
                by_row_blocks(
                    a.indptr,
                    threads,
                    partial(multiply_vector, semiring, a, order, rows.ravel(), result.ravel()[place]),
                )
                advance(a.values.size)
            else:
                tell = partial(_tell_entries, advance, a.values.size)
                sparse_times_dense(semiring, a, rows, threads, tell, result[place])


def _tell_entries(advance: Callable[[float], None], entries: int, share: float) -> None:
    advance(share * entries)


def _run(band: Csr, offset: int, is_kept: bool, first: int, part: Csr) -> _Run:
    """Rows of a band from `first` on, which starts at row `offset` of this rank's."""
    stop, pattern = first + part.rows, part.trimmed()._replace(values=np.empty(0))
    order = order_by_length(pattern.indptr) if is_kept else np.empty(0, np.uint16)
    return _Run(
        pattern,
        slice(offset + first, offset + stop),
        slice(band.indptr.item(first), band.indptr.item(stop)),
        order,
    )
