"""Writing a matrix to a file from every rank at once, without gathering it."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from itertools import pairwise
from pathlib import Path

import numpy as np
from numpy.typing import DTypeLike
from scipy.sparse import csr_array

from mrmul.io.atomic import Draft, blaming, drafting
from mrmul.io.catalog import sink_for
from mrmul.io.sinks import FileSink, Target
from mrmul.matrix.coo import Shape, value_type
from mrmul.matrix.row_bands import PLAIN, Listing, RowBands
from mrmul.matrix.scipy_csr import best_first, row_run
from mrmul.runtime.budget import Share
from mrmul.runtime.comm import Group
from mrmul.runtime.cuts import weighted_cuts
from mrmul.runtime.workspace import FilePath, Workspace

_BATCH_ENTRIES = 2**22


class MatrixWriter:
    """Takes this rank's rows of a matrix, batch by batch. Get one from `writing`."""

    def __init__(self, path: Path, sink: FileSink, is_ranked: bool) -> None:
        self._path, self._sink, self._is_ranked = path, sink, is_ranked and sink.is_list
        self.rows: range | None = None

    def add(self, first_row: int, rows: csr_array) -> None:
        """Write canonical rows that follow this rank's last ones. Not collective."""
        if not rows.shape[0]:
            return
        first_row = int(first_row)
        earlier = self.rows or range(first_row, first_row)
        if first_row != earlier.stop or rows.shape[1] != self._sink.target.shape[1]:
            raise ValueError(
                f"{self._path}: a batch of shape {rows.shape} at row {first_row} does not follow on"
            )
        self.rows = range(earlier.start, first_row + rows.shape[0])
        with blaming(self._path):
            self._sink.add(first_row, best_first(rows) if self._is_ranked else rows)


@contextmanager
def writing(
    path: Path,
    workspace: Workspace,
    shape: Shape,
    dtype: DTypeLike,
    listing: Listing = PLAIN,
    lasting: bool = False,
    token: str | None = None,
) -> Iterator[MatrixWriter]:
    """A writer whose file appears, whole, when the block ends well. Collective.

    With `lasting`, the caller keeps every batch unchanged in memory until the end, which spares copies.
    """
    group, (kind, compression) = workspace.group, sink_for(path, bool(listing.labels))
    shape, dtype = (int(shape[0]), int(shape[1])), value_type(path, np.dtype(dtype))
    with matrix_draft(path, group, token) as draft:
        share = group.rank, group.size, workspace.threads, workspace.budget.size(Share.WRITING)
        with blaming(path):
            sink = kind(Target(draft, shape, dtype, compression, *share, lasting, listing.labels))
        try:
            yield (writer := MatrixWriter(path, sink, listing.is_ranked))
            with blaming(path):
                _finish(path, sink, writer.rows, group)
        finally:
            with suppress(OSError):  # The failure that led here is the one to report.
                sink.close()


def _finish(path: Path, sink: FileSink, rows: range | None, group: Group) -> None:
    height = sink.target.shape[0]
    runs, summaries = zip(*group.allgather((rows, sink.summary())), strict=True)
    if [0, *(run.stop for run in runs if run)] != [*(run.start for run in runs if run), height]:
        raise ValueError(f"{path}: the ranks' batches do not cover its {height:,} rows in order")
    receipt = sink.place(summaries)
    sink.finish()
    receipts = group.allgather(receipt)
    if group.rank == 0:
        sink.seal(summaries, receipts)
        sink.finish()
        sink.target.draft.publish()


def matrix_draft(path: Path, group: Group, token: str | None = None) -> AbstractContextManager[Draft]:
    """The draft of a matrix file, in the format of its suffix. Collective."""
    kind = sink_for(path)[0]
    return drafting(group, path, kind.check_path, kind.layout, token)


def check_output(
    path: FilePath, workspace: Workspace, token: str | None = None, has_labels: bool = False
) -> None:
    """Refuse an output that could not be written. Collective."""
    sink_for(Path(path), has_labels)
    with matrix_draft(Path(path), workspace.group, token):
        pass


def bytes_per_entry(path: FilePath, dtype: DTypeLike) -> int:
    """About how much disk an entry takes while it is being written, temporary copies included."""
    return sink_for(Path(path))[0].bytes_per_entry(np.dtype(dtype))


def write_bands(path: FilePath, matrix: RowBands, workspace: Workspace, token: str | None = None) -> None:
    """Write a matrix that is stored by rows, within a workspace's budget. Collective."""
    total = sum(band.nnz for band in matrix.bands)
    # One band must fit in memory to be loaded at all, so it can stay there.
    output = writing(
        Path(path), workspace, matrix.shape, matrix.dtype, matrix.listing, len(matrix.bands) == 1, token
    )
    with output as writer, workspace.progress(f"writing {Path(path).name}", total) as progress:
        for band in matrix.bands:
            rows = band.load()
            for first, stop in pairwise(weighted_cuts(rows.indptr, rows.nnz // _BATCH_ENTRIES + 1).tolist()):
                writer.add(band.first_row + first, batch := row_run(rows, first, stop))
                progress.advance(batch.nnz)
