"""Reading a matrix file into bands of rows, with each rank reading its own part."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise, permutations
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.sparse import csr_array

from mrmul.api.distmatrix import Band, DistMatrix
from mrmul.io.catalog import open_source
from mrmul.io.coo_to_csr import coo_to_csr
from mrmul.io.formats.triplets import TripletSource
from mrmul.io.options import ReadOptions
from mrmul.io.scan import Scan
from mrmul.io.sources import EntrySource, RowSource, Shape, Source
from mrmul.matrix.band_store import BandStore
from mrmul.runtime import nfs
from mrmul.runtime.memory import format_size
from mrmul.runtime.comm import Group
from mrmul.runtime.progress import Progress
from mrmul.runtime.workspace import FilePath, Size, Workspace

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm

_DEFAULTS = ReadOptions()


def read(
    path: FilePath,
    comm: Intracomm | None = None,
    *,
    memory: Size | None = None,
    scratch: FilePath | None = None,
    threads: int | None = None,
    base: int | None = None,
    shape: Shape | None = None,
    undirected: bool | None = None,
    duplicates: str | None = None,
    columns: Sequence[str | int] | None = None,
    decimal_comma: bool = False,
    dense_zeros: bool = False,
    header: bool | None = None,
    thousands: str | None = None,
) -> Any:
    """Read a matrix in any format: a canonical `csr_array`, or with `comm` a `DistMatrix` (collective).

    A dense file is read as sparse too, without its zeros unless `dense_zeros`. A vector is one column.

    Edge lists and Parquet triplets are read as they describe themselves, as KONECT's, SNAP's and Gephi's do.
    Otherwise they are directed, count from 0 and are as large as their greatest ids. `base`, `shape` and
    `undirected`, which adds each edge's reverse, override both; but a file that mrmul wrote keeps its base.
    A repeated edge is an error unless `duplicates` is "sum", "min", "max" or "one". `columns` picks the
    row id, the column id and any weight from a wider table, by name or counting from 1, as a list or as "a,b,c".
    Where a file leaves it in doubt, `header` says whether a first line of bare numbers is a header, and
    `thousands` gives the mark that groups digits, or "none".
    """
    group = Group.of(comm)
    with group.together():
        workspace = Workspace(group, threads, memory, scratch)
        options = ReadOptions(
            base, shape, undirected, duplicates, columns, decimal_comma, dense_zeros, header, thousands
        )
        matrix = read_bands(path, workspace, options)
    return matrix if comm is not None else _in_memory(path, matrix, workspace)


def _in_memory(path: FilePath, matrix: DistMatrix, workspace: Workspace) -> csr_array:
    if len(matrix.bands) == 1:
        return matrix.own_rows()
    size = BandStore(workspace, matrix.shape, matrix.dtype).size(matrix.shape[0], matrix.nnz)
    if not workspace.fits(size):
        raise MemoryError(
            f"{path} takes {format_size(size)}, over the budget of {format_size(workspace.memory)}: "
            "read it with `comm`, which leaves it on disk"
        )
    return matrix.own_rows()


def read_bands(path: FilePath, workspace: Workspace, options: ReadOptions = _DEFAULTS) -> DistMatrix:
    """A file's matrix. A rank's share stays on disk if it is over a fifth of its budget. Collective."""
    return MatrixFile(path, workspace, options).read()


def read_operands(
    paths: Sequence[Path],
    workspace: Workspace,
    options: ReadOptions,
    transposes: tuple[bool, bool],
    structural: bool,
) -> list[DistMatrix]:
    """A and B as stored, and a mask if there is a third path. Edge lists are widened to fit. Collective.

    A dense operand stores its zeros, as a NumPy one does. If A and B are one file, it is read once.
    """
    for_operand = replace(options, dense_zeros=True)
    each = [for_operand, for_operand, replace(options, shape=None, dense_zeros=structural)]
    if (
        options.undirected
    ):  # Beside another program's list, it is meant for that one, and not for an earlier result.
        sources = [open_source(path, options) for path in paths]
        ours = [source.is_ours if isinstance(source, TripletSource) else None for source in sources]
        if False in ours:
            each = [replace(one, undirected=not is_ours) for one, is_ours in zip(each, ours, strict=False)]
    a = MatrixFile(paths[0], workspace, each[0])
    nfs.refresh(paths[1])
    is_one_file = all(workspace.group.allgather(paths[0].samefile(paths[1])))
    b = a if is_one_file else MatrixFile(paths[1], workspace, each[1])
    masks = [MatrixFile(path, workspace, each[2]) for path in paths[2:]]
    _check_bases([file.source for file in (a, b, *masks)])
    axis_a, axis_b = int(not transposes[0]), int(transposes[1])
    inner = max(a.shape[axis_a], b.shape[axis_b])
    a.widen(axis_a, inner)
    b.widen(axis_b, inner)
    shape = a.shape[1 - axis_a], b.shape[1 - axis_b]
    for mask in masks:
        for axis, size in enumerate(shape):
            mask.widen(axis, size)
        if mask.shape != shape:
            raise ValueError(f"the mask {paths[2]} has shape {mask.shape}, but the product has shape {shape}")
    return [left := a.read(), left if b is a else b.read(), *(mask.read() for mask in masks)]


def _check_bases(sources: Sequence[Source]) -> None:
    """Refuse a list that may count from 1 beside a file whose first row is known."""
    for doubtful, known in permutations(sources, 2):
        if doubtful.base_is_in_doubt and known.states_base:
            raise ValueError(
                f"{doubtful.path} has no id 0, so it may be out of line with {known.path}: "
                "give --base 1 if its ids start at 1, or --base 0"
            )


class MatrixFile:
    """A file that has been read far enough to know its shape. Opening and reading are collective."""

    def __init__(self, path: FilePath, workspace: Workspace, options: ReadOptions) -> None:
        self._workspace = workspace
        with workspace.group.together():
            source = open_source(Path(path), options)
        _verify_checksums(source, workspace.group)
        self.source, self.description = source, source.description
        self._content = source if isinstance(source, RowSource) else Scan(source, workspace)
        self.shape = self._content.shape

    def widen(self, axis: int, size: int) -> None:
        """Grow to a size along an axis, if only the greatest ids gave the shape."""
        if isinstance(self.source, EntrySource) and self.source.shape is None:
            is_square = self.source.least_side is not None
            rows, columns = (max(n, size) if k == axis or is_square else n for k, n in enumerate(self.shape))
            self.shape = rows, columns

    def read(self) -> DistMatrix:
        """The matrix. Call this once."""
        if isinstance(self._content, Scan):
            matrix = coo_to_csr(self._content, self.shape, self._workspace)
        else:
            with self._workspace.group.together():
                bands = _own_bands(self._content, self._workspace)
            matrix = DistMatrix(self._workspace.group, self.shape[1], self._content.dtype, bands)
        matrix.is_dense = self.source.is_dense
        return matrix


def _verify_checksums(source: Source, group: Group) -> None:
    if source.unverified:
        with group.together():
            digests = [member.digest(group.rank, group.size) for member in source.unverified]
        for member, shares in zip(
            source.unverified, zip(*group.allgather(digests), strict=True), strict=True
        ):
            member.verify(shares)


def _own_bands(source: RowSource, workspace: Workspace) -> list[Band]:
    """This rank's rows. Those that stay on disk are read once now, so that a fault shows before the work."""
    store, group, height = BandStore(workspace, source.shape, source.dtype), workspace.group, source.shape[0]

    def size_above(row: int) -> int:
        return store.size(row, source.entries_before(row))

    store.check_rows(source.path, source.entries_before(height))
    first, stop = _cuts(size_above, range(height), group.size, [group.rank, group.rank + 1])
    share = size_above(stop) - size_above(first)
    if store.fits(share):
        return [Band.holding(first, source.rows(first, stop))] if first < stop else []
    count, bands = share // store.band_bytes + 1, []
    with Progress(f"reading {source.path.name}", stop - first) as progress:
        for start, end in pairwise(
            np.unique(_cuts(size_above, range(first, stop), count, range(count + 1))).tolist()
        ):
            load = partial(source.rows, start, end)
            bands.append(
                Band(start, end - start, load().nnz, load)
                if source.seeks_quickly
                else store.spilled(start, load())
            )
            progress.advance(end - start)
    return bands


def _cuts(size_above: Callable[[int], int], rows: range, parts: int, wanted: Sequence[int]) -> list[int]:
    """Some of the boundaries, from 0 to `parts`, that divide rows into parts of about equal size."""
    least, greatest = size_above(rows.start), size_above(rows.stop)
    ends = {0: rows.start, parts: rows.stop}
    return [
        ends[k]
        if k in ends
        else rows.start + bisect_left(rows, least + (greatest - least) * k // parts, key=size_above)
        for k in wanted
    ]
