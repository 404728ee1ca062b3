"""What `mrmul info` tells of a file."""

from __future__ import annotations

from typing import Any

import numpy as np

from mrmul.io.options import ReadOptions
from mrmul.io.read import MatrixFile
from mrmul.matrix.band_store import BandStore
from mrmul.runtime.workspace import FilePath, Workspace


def file_facts(path: FilePath, workspace: Workspace, options: ReadOptions) -> dict[str, Any]:
    """Read all of a file, and count what it holds once mirrored and merged. Collective."""
    file = MatrixFile(path, workspace, options)
    matrix = file.read()
    longest = empty = zeros = 0
    with workspace.group.together():
        for band in matrix.bands:
            rows = band.load()
            lengths = np.diff(rows.indptr)
            longest = max(longest, int(lengths.max()))
            empty += band.rows - int(np.count_nonzero(lengths))
            zeros += band.nnz - int(np.count_nonzero(rows.data))
    by_rank = np.array(workspace.group.allgather((longest, empty, zeros)))
    return {
        "format": file.description,
        "shape": list(matrix.shape),
        "nnz": matrix.nnz,
        "dtype": matrix.dtype.name,
        "longest_row": int(by_rank[:, 0].max()),
        "empty_rows": int(by_rank[:, 1].sum()),
        "stored_zeros": int(by_rank[:, 2].sum()),
        "bytes": BandStore(workspace, matrix.shape, matrix.dtype).size(matrix.shape[0], matrix.nnz),
    }
