"""Reading a matrix file into bands of rows, with each rank reading its own part."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.sparse import csr_array

from mrmul.formats.catalog import open_source
from mrmul.formats.options import ReadOptions
from mrmul.formats.sources import EntrySource, RowSource, Shape, Source
from mrmul.product.distmatrix import Band, DistMatrix
from mrmul.product.entries import deal
from mrmul.product.scanning import Scan
from mrmul.product.shelf import Shelf
from mrmul.runtime.group import Group
from mrmul.runtime.memory import format_size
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
    `undirected`, which adds each edge's reverse, override both; but a file that mrmul wrote keeps its base and
    direction. A repeated edge is an error unless `duplicates` is "sum", "min", "max" or "one". `columns` picks the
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
    size = Shelf(workspace, matrix.shape, matrix.dtype).size(matrix.shape[0], matrix.nnz)
    if not workspace.fits(size):
        raise MemoryError(
            f"{path} takes {format_size(size)}, over the budget of {format_size(workspace.memory)}: "
            "read it with `comm`, which leaves it on disk"
        )
    return matrix.own_rows()


def read_bands(path: FilePath, workspace: Workspace, options: ReadOptions = _DEFAULTS) -> DistMatrix:
    """A file's matrix. A rank's share stays on disk if it is over a fifth of its budget. Collective."""
    return MatrixFile(path, workspace, options).read()


class Bases:
    """The files of one product, which must agree on the first id."""

    def __init__(self) -> None:
        self._stating: list[Path] = []
        self._in_doubt: list[Path] = []

    def check(self, *sources: Source) -> None:
        """Refuse a list that may count from 1 beside a file whose first row is known."""
        self._stating += [source.path for source in sources if source.states_base]
        self._in_doubt += [source.path for source in sources if source.base_is_in_doubt]
        if self._stating and self._in_doubt:
            raise ValueError(
                f"{self._in_doubt[0]} has no id 0, so it may be out of line with {self._stating[0]}: "
                "give --base 1 if its ids start at 1, or --base 0"
            )


def read_mask(
    path: FilePath, workspace: Workspace, options: ReadOptions, shape: Shape, bases: Bases | None = None
) -> DistMatrix:
    """A mask for a result of this shape, to which an edge list is widened. Collective."""
    file = MatrixFile(path, workspace, replace(options, shape=None))
    (bases or Bases()).check(file.source)
    for axis, size in enumerate(shape):
        file.widen(axis, size)
    if file.shape != tuple(shape):
        raise ValueError(f"the mask {path} has shape {file.shape}, but the product has shape {tuple(shape)}")
    return file.read()


def read_operands(
    path_a: FilePath,
    path_b: FilePath,
    workspace: Workspace,
    options: ReadOptions = _DEFAULTS,
    transpose_a: bool = False,
    transpose_b: bool = False,
    bases: Bases | None = None,
) -> tuple[DistMatrix, DistMatrix]:
    """Both operands as stored, edge lists widened to a common inner size. Collective.

    If both paths are one file, it is read once and returned twice.
    """
    group = workspace.group
    with group.together():
        same = Path(path_a).samefile(path_b)
    a = MatrixFile(path_a, workspace, options)
    b = a if all(group.allgather(same)) else MatrixFile(path_b, workspace, options)
    (bases or Bases()).check(a.source, b.source)
    axis_a, axis_b = int(not transpose_a), int(transpose_b)
    inner = max(a.shape[axis_a], b.shape[axis_b])
    a.widen(axis_a, inner)
    b.widen(axis_b, inner)
    left = a.read()
    return left, left if b is a else b.read()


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
            matrix = deal(self._content, self.shape, self._workspace)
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
    shelf, group, height = Shelf(workspace, source.shape, source.dtype), workspace.group, source.shape[0]

    def size_above(row: int) -> int:
        return shelf.size(row, source.entries_before(row))

    shelf.check_rows(source.path, source.entries_before(height))
    first, stop = _cuts(size_above, range(height), group.size, [group.rank, group.rank + 1])
    share = size_above(stop) - size_above(first)
    if shelf.fits(share):
        return [Band.holding(first, source.rows(first, stop))] if first < stop else []
    count, bands = share // shelf.band_bytes + 1, []
    with Progress(f"reading {source.path.name}", stop - first) as progress:
        for start, end in pairwise(
            np.unique(_cuts(size_above, range(first, stop), count, range(count + 1))).tolist()
        ):
            load = partial(source.rows, start, end)
            bands.append(
                Band(start, end - start, load().nnz, load)
                if source.seeks_quickly
                else shelf.spilled(start, load())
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
