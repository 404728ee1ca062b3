"""A sparse matrix times a `DistArray`: each rank fetches its halo, the other ranks' rows that its own rows need."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from mrmul.matrix.dense_bands import RowFetch
from mrmul.matrix.directory import Directory
from mrmul.matrix.local_rows import LocalRows
from mrmul.matrix.numbering import Numbering
from mrmul.matrix.row_bands import Band, holding
from mrmul.runtime.memory import format_size
from mrmul.runtime.meter import Meter
from mrmul.runtime.workspace import Workspace
from mrmul.spgemm.local.spmm import sparse_times_dense
from mrmul_kernels.compiler.semiring import TypedSemiring
from mrmul_kernels.csr.matrix import Csr


class _Run(NamedTuple):
    """Consecutive rows of a band, with local column numbers, and where their rows and values lie in the band."""

    indptr: np.ndarray
    indices: np.ndarray
    rows: slice
    entries: slice


class BandPlan(NamedTuple):
    """What follows from one band's pattern and from how the array is split."""

    interior: _Run | None
    boundary: list[_Run]
    halo: RowFetch


def band_plans(bands: list[Band[Csr]], directory: Directory) -> Iterator[tuple[Band[Csr] | None, BandPlan]]:
    """Each of this rank's bands with its plan, and then plans that only serve other ranks. Collective."""
    for band in directory.in_turns(bands):
        if band is None:
            yield None, BandPlan(None, [], RowFetch(directory, Numbering(0, 0)))
            continue
        csr = band.load()
        interior, boundary, above = LocalRows.of(csr, directory.own, compact=True)
        below = above + (interior.csr.rows if interior else 0)
        runs = []
        if boundary is not None:
            top, bottom = boundary.csr.view_rows(0, above), boundary.csr.view_rows(above, boundary.csr.rows)
            runs = [_run(csr, first, part) for first, part in ((0, top), (below, bottom)) if part.rows]
        halo = RowFetch(directory, boundary.inner if boundary else Numbering(0, 0))
        yield (
            holding(band.first_row, csr),
            BandPlan(interior and _run(csr, above, interior.csr), runs, halo),
        )


def _run(band: Csr, first: int, part: Csr) -> _Run:
    stop, (indptr, indices, _, _) = first + part.rows, part.trimmed()
    return _Run(indptr, indices, slice(first, stop), slice(band.indptr.item(first), band.indptr.item(stop)))


def multiply_band(
    semiring: TypedSemiring,
    plan: BandPlan,
    values: np.ndarray,
    own: np.ndarray,
    out: np.ndarray,
    workspace: Workspace,
    meter: Meter | None,
    advance: Callable[[float], None],
) -> None:
    """out = a band, given by its plan and values, times the array of which this rank has the rows `own`. Collective."""
    if not workspace.budget.fits(size := plan.halo.rows_held * own.shape[1] * own.itemsize):
        raise MemoryError(
            f"the rows that this rank needs of the DistArray would take {format_size(size)}, but the memory budget "
            f"is {format_size(workspace.budget.limit)}. Multiply fewer columns at a time, or use more ranks"
        )
    left = [plan.interior] if plan.interior else []

    def multiply(run: _Run, rows: np.ndarray) -> None:
        a, share = (
            Csr(run.indptr, run.indices, values[run.entries], len(rows)),
            run.indices.size / max(values.size, 1),
        )
        sparse_times_dense(
            semiring, a, rows, workspace.threads, lambda done: advance(done * share), out[run.rows]
        )

    def multiply_interior(_: object = None) -> None:
        while left:
            multiply(left.pop(), own)

    halo = plan.halo.run(own, meter, multiply_interior)
    multiply_interior()
    for run in plan.boundary:
        multiply(run, halo)
