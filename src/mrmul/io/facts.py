"""What `mrmul info` tells of a file."""

from typing import NamedTuple

import numpy as np

from mrmul.io.options import ReadOptions
from mrmul.io.read import MatrixFile
from mrmul.matrix.band_store import BandStore
from mrmul.runtime.workspace import FilePath, Workspace


class FileFacts(NamedTuple):
    """What a file holds once it is mirrored and merged."""

    format: str
    shape: tuple[int, int]
    nnz: int
    dtype: str
    longest_row: int
    empty_rows: int
    stored_zeros: int
    bytes: int


def file_facts(path: FilePath, workspace: Workspace, options: ReadOptions) -> FileFacts:
    """Read all of a file, and count. Collective."""
    file = MatrixFile.at(path, workspace, options)
    matrix = file.read()
    longest = empty = zeros = 0
    for band in matrix.bands:
        rows = band.load()
        lengths = np.diff(rows.indptr)
        longest = max(longest, int(lengths.max()))
        empty += band.rows - int(np.count_nonzero(lengths))
        zeros += band.nnz - int(np.count_nonzero(rows.data))
    longest = max(workspace.group.allgather(longest))
    empty, zeros = workspace.group.sum(np.array([empty, zeros])).tolist()
    size = BandStore(workspace, matrix.shape, matrix.dtype).size(matrix.shape[0], matrix.nnz)
    return FileFacts(
        file.description, matrix.shape, matrix.nnz, matrix.dtype.name, longest, empty, zeros, size
    )
