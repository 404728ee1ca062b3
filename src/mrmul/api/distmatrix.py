"""`DistMatrix`: a matrix whose rows are spread over ranks."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
from scipy.sparse import csr_array

from mrmul.api.matmul import matmul
from mrmul.api.operands import Distributed, group_of, unwrapped
from mrmul.api.readonly import read_only
from mrmul.io.options import ReadOptions
from mrmul.io.read import read_bands
from mrmul.io.write import write_bands
from mrmul.matrix.elementwise import total
from mrmul.matrix.redistribute import fetch_rows, from_rows, stored_by_rows
from mrmul.matrix.row_bands import RowBands
from mrmul.runtime.comm import Group
from mrmul.runtime.meter import Meter
from mrmul.runtime.workspace import FilePath, Workspace
from mrmul.spgemm.same_arguments import check_same_arguments

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm


class DistMatrix(Distributed):
    """A sparse matrix in row bands. Each rank has a run of rows, in rank order.

    Get one from `from_rows`, from `mrmul.read` with a `comm`, or as a product. Its methods are collective:
    every rank must call them, in the same order. `shape`, `nnz` and `dtype` are the whole matrix's.
    It never changes: `map_rows` makes a new one.
    """

    ndim = 2
    __array_ufunc__ = None  # so that `array @ matrix` comes here
    _NOT_AN_ARRAY = (
        "a DistMatrix is not a NumPy array: use toarray() or gather() for the whole matrix, local for this rank's "
        "rows, or map_rows for a changed matrix"
    )
    stored: RowBands

    def __init__(self, stored: RowBands, transpose_of: DistMatrix | None = None) -> None:
        self.stored, self.group = stored, stored.group
        self.shape, self.nnz, self.dtype, self._transpose_of = (
            stored.shape,
            stored.nnz,
            stored.dtype,
            transpose_of,
        )

    @staticmethod
    def from_rows(rows: object, comm: Intracomm | None) -> DistMatrix:
        """Each rank gives its band of rows, in rank order: any SciPy matrix or a NumPy array. It is copied."""
        with (group := Group.of(comm)).together():
            return DistMatrix(from_rows(rows, group))

    @staticmethod
    def read(path: FilePath, comm: Intracomm | None, *, square: bool = False, **options: Any) -> DistMatrix:
        """Like `mrmul.read`, but a `DistMatrix` in a lone process too, so that one program runs both ways.

        With `square`, an edge list is widened to as many rows as columns, and any other shape is refused.
        """
        with (group := Group.of(comm)).together():
            if options.get("labels"):
                raise ValueError("a DistMatrix has no labels: use mrmul.read(path, comm, labels=True)")
            resources = [options.pop(name, None) for name in ("threads", "memory", "scratch", "progress")]
            return DistMatrix(read_bands(path, Workspace(group, *resources), ReadOptions(**options), square))

    def sparse_result(self, result: RowBands) -> DistMatrix:
        return DistMatrix(result)

    def dense_result(self, result: Any, a: object, b: object) -> np.ndarray:
        return DistMatrix(result).toarray()

    @property
    def by_rows(self) -> RowBands:
        """The matrix in row bands. A transpose is moved there on first use."""
        if not self.stored.transposed or "by rows" in self.stored.derived:
            return self.stored.derived["by rows"] if self.stored.transposed else self.stored
        with self.group.together():
            return stored_by_rows(self.stored, Workspace(self.group), Meter())

    @property
    def in_memory(self) -> bool:
        """False if some rank's rows wait on disk."""
        return self.stored.in_memory

    @property
    def row_range(self) -> tuple[int, int]:
        """This rank holds the rows from the first number up to, but not including, the second."""
        return self.by_rows.row_range

    @property
    def local(self) -> csr_array:
        """This rank's rows, read-only. To change them, take a `copy()` or use `map_rows`."""
        return read_only(self.by_rows.own_rows())

    @property
    def T(self) -> DistMatrix:
        """The transpose. A sparse product takes it as it lies; anything else moves it into row bands, once."""
        return DistMatrix(self.stored.T, self) if self._transpose_of is None else self._transpose_of

    def gather(self, everywhere: bool = False) -> Any:
        """The whole matrix as a `csr_array` on rank 0, and None elsewhere unless `everywhere`."""
        with (group := self.group).together():
            check_same_arguments(group, matrix=self.stored, everywhere=bool(everywhere))
            whole = fetch_rows(
                self.by_rows, np.minimum(np.arange(group.size + 1), 1) * self.shape[0], everywhere
            )
            if group.rank > 0 and not everywhere:
                return None
            # It must not share memory with the matrix, as it does if one band held every entry.
            return whole.copy() if any(band.nnz == self.nnz for band in self.by_rows.bands) else whole

    def toarray(self) -> np.ndarray:
        """The whole matrix as a dense array, on every rank."""
        with self.group.together():
            return self.gather(everywhere=True).toarray()

    def write(self, path: FilePath) -> None:
        """Write one file, in the format of its suffix, without gathering."""
        with self.group.together():
            write_bands(path, self.by_rows, Workspace(self.group))

    def map_rows(self, change: Callable[..., object], *others: DistMatrix) -> DistMatrix:
        """A new matrix from `change(rows, *other_rows)` on each rank: to scale, prune, add or compare.

        It gets a copy of this rank's rows as a `csr_array`, and of the same rows of each other matrix. It may
        alter them, and returns as many rows. Its row 0 is the matrix's row `row_range[0]`, so whatever
        involves the diagonal or a row's number needs that offset:

            first = D.row_range[0]
            lower = D.map_rows(lambda rows: scipy.sparse.tril(rows, k=first))
        """
        with (group := group_of(self, *others)).together():
            check_same_arguments(
                group, **{f"matrix {at}": unwrapped(one) for at, one in enumerate([self, *others], 1)}
            )
            if not all(isinstance(other, DistMatrix) for other in others):
                raise TypeError(
                    "map_rows takes only DistMatrix arguments: slice any other matrix by row_range"
                )
            if any(other.shape[0] != self.shape[0] for other in others):
                raise ValueError(f"map_rows needs matrices with the same number of rows, {self.shape[0]:,}")
            first, stop = self.row_range
            aligned = [fetch_rows(other.by_rows, self.by_rows.starts).copy() for other in others]
            changed = change(self.by_rows.own_rows().copy(), *aligned)
            if getattr(changed, "shape", ())[:-1] != (stop - first,):
                raise ValueError(
                    f"the function given to map_rows must return a matrix of {stop - first:,} rows"
                )
            del aligned  # `from_rows` needs the room for its copy
            return DistMatrix(from_rows(changed, group))

    def sum(self, axis: int | None = None) -> Any:
        """The sum of all values, of each column (axis 0) or of each row (axis 1), on every rank."""
        with self.group.together():
            check_same_arguments(self.group, matrix=self.stored, axis=axis)
            if axis is None:
                return total(self.stored)
            if axis not in (0, 1):
                raise ValueError(f"axis must be None, 0 or 1, not {axis!r}")
            ones = np.ones(self.shape[axis], np.int8)
            # Adding up the ranks' sums spares moving the matrix.
            return matmul(self, ones, reproducible=False) if axis else matmul(ones, self, reproducible=False)

    def __matmul__(self, other: object) -> Any:
        return matmul(self, other)

    def __rmatmul__(self, other: object) -> Any:
        return matmul(other, self)

    def _refuse_comparison(self, other: object) -> NoReturn:
        raise TypeError(
            "a DistMatrix is compared through map_rows, as in D.map_rows(lambda rows: rows != 0), or "
            "D.map_rows(lambda d, e: d != e, E).nnz == 0 to test two for equality"
        )

    __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = _refuse_comparison
    __hash__ = object.__hash__

    def __bool__(self) -> NoReturn:
        raise TypeError("a DistMatrix has no truth value: test `D.nnz > 0`, or `D is not None`")

    def __array_function__(self, function: Callable[..., object], *_: object) -> object:
        # Some functions, such as `array_equal`, would swallow the error from `__array__` and answer False.
        if function not in (np.ndim, np.shape):
            raise TypeError(self._NOT_AN_ARRAY)
        return getattr(self, function.__name__)

    def __repr__(self) -> str:
        rows, columns = self.shape
        return f"<DistMatrix {rows} x {columns}, {self.nnz} {self.dtype} entries, on {self.group.size} ranks>"
