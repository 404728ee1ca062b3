"""Writing a matrix to a file from every rank at once, without gathering it."""

from __future__ import annotations

from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike
from scipy.sparse import csr_array, issparse

from mrmul.formats.atomic import Draft, blaming, remove_abandoned
from mrmul.formats.catalog import sink_for
from mrmul.formats.rows import from_dense, row_run
from mrmul.formats.sinks import Sink, Target
from mrmul.formats.sources import Shape, checked_shape, value_type
from mrmul.product.distmatrix import DistMatrix, as_distributed
from mrmul.runtime.group import ALONE
from mrmul.runtime.progress import Progress
from mrmul.runtime.workspace import FilePath, Size, Workspace

# The share of the budget in which written rows may wait for their place, before they wait on disk.
_WAITING_SHARE = 1 / 8
_WAVE_ENTRIES = 2**22


class MatrixWriter:
    """Writes a matrix wave by wave. The file appears, whole, when the `with` block ends well.

    Entering and a clean exit are collective. After an exception it only cleans up. With `lasting`, the caller
    keeps every wave unchanged in memory until the end, which spares copies.
    """

    def __init__(
        self,
        path: FilePath,
        workspace: Workspace,
        shape: Shape,
        dtype: DTypeLike,
        lasting: bool = False,
        token: str | None = None,
    ) -> None:
        self._token = token
        self._path, self._workspace, self._lasting = Path(path), workspace, lasting
        self._shape, self._dtype = (int(shape[0]), int(shape[1])), np.dtype(dtype)
        self._sink: Sink | None = None
        self._rows: range | None = None

    def __enter__(self) -> Self:
        workspace, group = self._workspace, self._workspace.group
        self._draft = start_draft(self._path, workspace, self._token)
        try:
            with group.together(), blaming(self._path):
                kind, compression = sink_for(self._path)
                dtype, room = value_type(self._path, self._dtype), int(workspace.memory * _WAITING_SHARE)
                self._sink = kind(
                    Target(
                        self._draft,
                        self._shape,
                        dtype,
                        compression,
                        group.rank,
                        workspace.threads,
                        room,
                        self._lasting,
                    )
                )
        except BaseException:
            self._clean_up()
            raise
        return self

    def add(self, first_row: int, rows: csr_array) -> None:
        """Write canonical rows that follow this rank's last ones. Not collective."""
        assert self._sink is not None
        if not rows.shape[0]:
            return
        first_row = int(first_row)
        earlier = self._rows or range(first_row, first_row)
        if first_row != earlier.stop or rows.shape[1] != self._shape[1]:
            raise ValueError(
                f"{self._path}: a wave of shape {rows.shape} at row {first_row} does not follow on"
            )
        self._rows = range(earlier.start, first_row + rows.shape[0])
        with blaming(self._path):
            self._sink.add(first_row, rows)

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        try:
            if kind is None:
                self._finish()
        finally:
            self._clean_up()

    def _finish(self) -> None:
        sink, group = self._sink, self._workspace.group
        assert sink is not None
        with group.together(), blaming(self._path):
            summary = sink.summary()
        runs, summaries = zip(*group.allgather((self._rows, summary)), strict=True)
        if [0, *(run.stop for run in runs if run)] != [*(run.start for run in runs if run), self._shape[0]]:
            raise ValueError(
                f"{self._path}: the ranks' waves do not cover its {self._shape[0]:,} rows in order"
            )
        with group.together(), blaming(self._path):
            receipt = sink.place(summaries)
            sink.close()
        receipts = group.allgather(receipt)
        with group.together(), blaming(self._path):
            if group.rank == 0:
                sink.seal(summaries, receipts)
                sink.close()
                self._draft.publish()
                self._draft.discard()

    def _clean_up(self) -> None:
        if self._sink is not None:
            with suppress(OSError):  # The failure that led here is the one to report.
                self._sink.close()
        self._draft.discard()


def start_draft(path: Path, workspace: Workspace, token: str | None = None) -> Draft:
    """One draft of an output for all the ranks, in place of any that killed runs left. Collective."""

    def start() -> Draft:
        sink_for(path)[0].check_path(path)
        remove_abandoned(path)
        return Draft(path, token)

    group = workspace.group
    draft = group.on_first(start)
    if not all(group.allgather(draft.folder.is_dir())):
        draft.discard()
        raise OSError(f"{path}: its folder is not shared by all ranks: write to a shared file system")
    return draft


def check_output(path: FilePath, workspace: Workspace) -> None:
    """Refuse an output that could not be written. Collective."""
    start_draft(Path(path), workspace).discard()


def bytes_per_entry(path: FilePath, dtype: DTypeLike) -> int:
    """About how much disk an entry takes while it is being written, temporary copies included."""
    return sink_for(Path(path))[0].bytes_per_entry(np.dtype(dtype))


def write(path: FilePath, matrix: Any, *, memory: Size | None = None, threads: int | None = None) -> None:
    """Write a SciPy sparse matrix, a NumPy array or a `DistMatrix` (collective), in the format of the suffix.

    The file appears whole or not at all. A vector is written as one column.
    """
    group = matrix.group if isinstance(matrix, DistMatrix) else ALONE
    with group.together():
        workspace = Workspace(group, threads, memory)
    if not isinstance(matrix, DistMatrix):
        matrix = as_distributed(_as_rows(matrix, workspace.threads), group)
    write_bands(path, matrix, workspace)


def write_bands(path: FilePath, matrix: DistMatrix, workspace: Workspace, token: str | None = None) -> None:
    """Write a distributed matrix within a workspace's budget. Collective."""
    total = sum(band.nnz for band in matrix.bands)
    # One band must fit in memory to be loaded at all, so it can stay there.
    writer = MatrixWriter(path, workspace, matrix.shape, matrix.dtype, len(matrix.bands) == 1, token)
    with writer, workspace.group.together(), Progress(f"writing {Path(path).name}", total) as progress:
        for band in matrix.bands:
            rows = band.load()
            inner = np.searchsorted(
                rows.indptr, np.arange(_WAVE_ENTRIES, rows.nnz, _WAVE_ENTRIES, dtype=rows.indptr.dtype)
            )
            for first, stop in pairwise([0, *inner.tolist(), band.rows]):
                writer.add(band.first_row + first, wave := row_run(rows, first, stop))
                progress.advance(wave.nnz)


def _as_rows(matrix: Any, threads: int) -> csr_array:
    """A caller's matrix as canonical rows of its own type. The matrix is not changed."""
    from mrmul.product.intake import as_csr_array, from_sparse  # `convert` can do without Numba

    where = "the matrix to write"
    matrix = matrix if issparse(matrix) else np.asarray(matrix)
    shape, dtype = checked_shape(where, matrix.shape), value_type(where, matrix.dtype)
    if not issparse(matrix):
        return from_dense(matrix.reshape(shape).astype(dtype, copy=False), keep_zeros=False)
    block, transposed = from_sparse(where, matrix if matrix.ndim == 2 else matrix.reshape(shape), threads)
    rows = as_csr_array(block).T.tocsr() if transposed else as_csr_array(block)
    # Narrow integers were widened, in case repeated entries had to be added up.
    sums, rows.data = rows.data, rows.data.astype(dtype, copy=False)
    if sums.dtype != dtype and not np.array_equal(sums, rows.data):
        raise OverflowError(f"{where}: repeated entries add up to more than {dtype} holds")
    return rows
