"""`read` and `write`: matrices from and to files."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from mrmul.api.distmatrix import DistMatrix
from mrmul.api.operands import Distributed, group_of
from mrmul.io.options import ReadOptions
from mrmul.io.read import read_bands
from mrmul.io.write import write_bands
from mrmul.matrix.band_store import BandStore
from mrmul.matrix.row_bands import RowBands
from mrmul.matrix.validate import as_rows
from mrmul.runtime.budget import Size
from mrmul.runtime.comm import ALONE, Group
from mrmul.runtime.memory import format_size
from mrmul.runtime.workspace import FilePath, Workspace
lazy from mrmul.api.labelled import Labelled

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm


def read(
    path: FilePath,
    comm: Intracomm | None = None,
    *,
    memory: Size | None = None,
    scratch: FilePath | None = None,
    threads: int | None = None,
    progress: bool | None = None,
    **options: Any,
) -> Any:
    """Read a matrix in any format: a canonical `csr_array`, or with `comm` a `DistMatrix` (collective).

    A dense file is read as sparse too, without its zeros unless `dense_zeros`. A vector is one column.

    With `labels=True`, the ids of a list or a Parquet table are names or any integers, and the result is `Labelled`.

    Edge lists and Parquet triplets are read as they describe themselves, as KONECT's, SNAP's and Gephi's do.
    Otherwise they are directed, count from 0 and are as large as their greatest ids. `base`, `shape` and
    `undirected`, which adds each edge's reverse, override both; but a file that mrmul wrote keeps its base.
    A repeated edge is an error unless `duplicates` is "sum", "min", "max" or "one". `columns` picks the
    row id, the column id and any weight from a wider table, by name or counting from 1, as a list or as "a,b,c".
    Where a file leaves it in doubt, `header` says whether a first line of bare numbers is a header, `thousands` gives
    the mark that groups digits, or "none", and `decimal_comma` says that weights are written as 2,5.
    """
    if options.get("labels"):
        with (group := Group.of(comm)).together():
            bands = read_bands(
                path, Workspace(group, threads, memory, scratch, progress), ReadOptions(**options)
            )
            return Labelled.holding(bands, is_distributed=comm is not None)
    if comm is not None:
        return DistMatrix.read(
            path, comm, memory=memory, scratch=scratch, threads=threads, progress=progress, **options
        )
    workspace = Workspace(ALONE, threads, memory, scratch, progress)
    matrix, budget = read_bands(path, workspace, ReadOptions(**options)), workspace.budget
    size = BandStore(workspace, matrix.shape, matrix.dtype).size(matrix.shape[0], matrix.nnz)
    if len(matrix.bands) > 1 and not budget.fits(size):
        raise MemoryError(
            f"{path} takes {format_size(size)}, over the budget of {format_size(budget.limit)}: "
            "read it with `comm`, which leaves it on disk"
        )
    return matrix.own_rows()


def write(
    path: FilePath,
    matrix: object,
    *,
    memory: Size | None = None,
    threads: int | None = None,
    progress: bool | None = None,
) -> None:
    """Write a SciPy sparse matrix, a NumPy array or a distributed one (collective), in the format of the suffix.

    The file appears whole or not at all. A vector is written as one column.
    """
    with (group := group_of(matrix)).together():
        workspace = Workspace(group, threads, memory, progress=progress)
        rows = (
            matrix.by_rows
            if isinstance(matrix, Distributed)
            else RowBands.whole(as_rows("the matrix to write", matrix, workspace.threads))
        )
        write_bands(path, rows, workspace)
