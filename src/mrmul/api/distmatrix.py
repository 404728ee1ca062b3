"""A matrix whose rows are spread over ranks.

The modules that multiply, move and write one import this one, so its methods import them when called.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, wraps
from itertools import count
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn, ParamSpec, TypeVar

import numpy as np
from scipy.sparse import csr_array

from mrmul.matrix.readonly import read_only
from mrmul.matrix.scipy_csr import stacked
from mrmul.runtime.comm import ALONE, Group

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm

    from mrmul.runtime.workspace import FilePath

P = ParamSpec("P")
T = TypeVar("T")
_serials = count(1)
_NOT_AN_ARRAY = (
    "a DistMatrix is not a NumPy array: use toarray() or gather() for the whole matrix, local for this rank's "
    "rows, or map_rows for a changed matrix"
)


def group_of(*matrices: object) -> Group:
    """The ranks that the distributed ones among some matrices are on."""
    groups = {matrix.group for matrix in matrices if isinstance(matrix, DistMatrix)}
    if len(groups) > 1 and any(group.size > 1 for group in groups):
        raise ValueError("the distributed operands are on different communicators")
    return groups.pop() if groups else ALONE


def collective(function: Callable[P, T]) -> Callable[P, T]:
    """Make a call a failure boundary: an exception on any rank of its matrices is raised on all."""

    @wraps(function)
    def call(*arguments: P.args, **named: P.kwargs) -> T:
        with group_of(*arguments, *named.values()).together():
            return function(*arguments, **named)

    return call


@dataclass(frozen=True)
class _Held:
    rows: csr_array

    def __call__(self) -> csr_array:
        return self.rows


class Band(NamedTuple):
    """Consecutive rows of a matrix, in memory or on disk."""

    first_row: int
    rows: int
    nnz: int
    load: Callable[[], csr_array]
    """Gives the rows in canonical form: sorted, with no duplicates, and every index in range."""

    @staticmethod
    def holding(first_row: int, rows: csr_array) -> Band:
        """A band that stays in memory."""
        return Band(first_row, rows.shape[0], rows.nnz, _Held(rows))


class DistMatrix:
    """A sparse matrix in row bands. Each rank has a run of rows, in rank order.

    Get one from `from_rows`, from `mrmul.read` with a `comm`, or as a product. Its methods are collective:
    every rank must call them, in the same order. `shape`, `nnz` and `dtype` are the whole matrix's.
    It never changes: `map_rows` makes a new one.
    """

    ndim = 2
    __array_ufunc__ = None  # so that `array @ matrix` comes here
    transpose_of: DistMatrix | None = None
    is_dense = False
    """Whether it came from a dense file, so that its sums may be rounded in any order."""

    def __init__(self, group: Group, columns: int, dtype: np.dtype, bands: Sequence[Band]) -> None:
        """`bands` are this rank's, in order and without gaps; there may be none."""
        held = all(isinstance(band.load, _Held) for band in bands)
        own = sum(b.rows for b in bands), sum(b.nnz for b in bands), held, next(_serials)
        sizes = np.array(group.allgather(own))
        self.serial = int(sizes[0, 3])
        """A number by which the ranks can tell that they mean the same matrix."""
        self.group, self.dtype = group, np.dtype(dtype)
        self._placed = list(bands), np.concatenate([[0], np.cumsum(sizes[:, 0])]), bool(sizes[:, 2].all())
        self.shape = (int(self.row_starts[-1]), int(columns))
        self.nnz = int(sizes[:, 1].sum())

    @staticmethod
    def from_rows(rows: Any, comm: Intracomm | None) -> DistMatrix:
        """Each rank gives its band of rows, in rank order: any SciPy matrix or a NumPy array. It is copied."""
        from mrmul.matrix.redistribute import from_rows

        with (group := Group.of(comm)).together():
            return from_rows(rows, group)

    @staticmethod
    def read(path: FilePath, comm: Intracomm | None, *, square: bool = False, **options: Any) -> DistMatrix:
        """Like `mrmul.read`, but a `DistMatrix` in a lone process too, so that one program runs both ways.

        With `square`, an edge list is widened to as many rows as columns, and any other shape is refused.
        """
        from mrmul.matrix.redistribute import read

        with (group := Group.of(comm)).together():
            return read(path, group, square, **options)

    @cached_property
    @collective
    def _placed(self) -> tuple[list[Band], np.ndarray, bool]:
        from mrmul.matrix.redistribute import in_row_bands

        return in_row_bands(self)._placed

    @property
    def bands(self) -> list[Band]:
        """This rank's rows, in bands."""
        return self._placed[0]

    @property
    def row_starts(self) -> np.ndarray:
        """The first row of each rank, and then the number of rows."""
        return self._placed[1]

    @property
    def in_memory(self) -> bool:
        """False if some rank's rows wait on disk."""
        return self._placed[2]

    @property
    def comm(self) -> Intracomm | None:
        """The communicator, or None in a lone process."""
        return self.group.comm

    @property
    def rank(self) -> int:
        """This process's rank."""
        return self.group.rank

    @property
    def row_range(self) -> tuple[int, int]:
        """This rank holds the rows from the first number up to, but not including, the second."""
        return int(self.row_starts[self.group.rank]), int(self.row_starts[self.group.rank + 1])

    @property
    def local(self) -> csr_array:
        """This rank's rows, read-only. To change them, take a `copy()` or use `map_rows`."""
        return read_only(self.own_rows())

    def own_rows(self) -> csr_array:
        """This rank's rows, unprotected: for a caller that is done with the matrix, and hands them on."""
        if len(self.bands) == 1:
            return self.bands[0].load()
        (first, stop), nnz = self.row_range, sum(band.nnz for band in self.bands)
        return stacked((band.load() for band in self.bands), (stop - first, self.shape[1]), nnz, self.dtype)

    @property
    def T(self) -> DistMatrix:
        """The transpose. A product takes it as it lies; anything else moves it into row bands on first use."""
        if self.transpose_of is not None:
            return self.transpose_of
        turned = DistMatrix.__new__(DistMatrix)
        turned.group, turned.dtype, turned.nnz = self.group, self.dtype, self.nnz
        turned.serial = self.serial
        turned.shape, turned.transpose_of = (self.shape[1], self.shape[0]), self
        return turned

    @property
    def stored(self) -> DistMatrix:
        """The matrix whose rows hold the entries: this one, or the one that it is the transpose of."""
        return self if self.transpose_of is None else self.transpose_of

    @collective
    def gather(self, everywhere: bool = False) -> Any:
        """The whole matrix as a `csr_array` on rank 0, and None elsewhere unless `everywhere`."""
        from mrmul.matrix.redistribute import gather

        return gather(self, bool(everywhere))

    @collective
    def toarray(self) -> np.ndarray:
        """The whole matrix as a dense array, on every rank."""
        return self.gather(everywhere=True).toarray()

    def write(self, path: FilePath) -> None:
        """Write one file, in the format of its suffix, without gathering."""
        from mrmul.io.write import write

        write(path, self)

    @collective
    def map_rows(self, change: Callable[..., Any], *others: DistMatrix) -> DistMatrix:
        """A new matrix from `change(rows, *other_rows)` on each rank: to scale, prune, add or compare.

        It gets a copy of this rank's rows as a `csr_array`, and of the same rows of each other matrix. It may
        alter them, and returns as many rows. Its row 0 is the matrix's row `row_range[0]`, so whatever
        involves the diagonal or a row's number needs that offset:

            first = D.row_range[0]
            lower = D.map_rows(lambda rows: scipy.sparse.tril(rows, k=first))
        """
        from mrmul.matrix.redistribute import map_rows

        return map_rows(self, change, others)

    @collective
    def sum(self, axis: int | None = None) -> Any:
        """The sum of all values, of each column (axis 0) or of each row (axis 1), on every rank."""
        from mrmul.api.matmul import matmul
        from mrmul.spgemm.same_arguments import check_same_arguments

        check_same_arguments(self.group, matrix=self, axis=axis)
        if axis not in (None, 0, 1):
            raise ValueError(f"axis must be None, 0 or 1, not {axis!r}")
        if axis == 0:
            return matmul(np.ones(self.shape[0], np.int8), self)
        if axis == 1:
            return matmul(self, np.ones(self.shape[1], np.int8))
        from mrmul.matrix.redistribute import total

        return total(self.stored)

    def __matmul__(self, other: Any) -> Any:
        from mrmul.api.matmul import matmul

        return matmul(self, other)

    def __rmatmul__(self, other: Any) -> Any:
        from mrmul.api.matmul import matmul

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

    def __array__(self, dtype: object = None, copy: object = None) -> np.ndarray:
        # SciPy's `sparse @ matrix` defers to `__rmatmul__` only if it gets an object array with no dimensions.
        if sys._getframe(1).f_code.co_name == "_matmul_dispatch":
            return np.empty((), object)
        raise TypeError(_NOT_AN_ARRAY)

    def __array_function__(self, function: Callable[..., object], *_: object) -> object:
        # Some functions, such as `array_equal`, would swallow the error from `__array__` and answer False.
        if function not in (np.ndim, np.shape):
            raise TypeError(_NOT_AN_ARRAY)
        return getattr(self, function.__name__)

    def __repr__(self) -> str:
        rows, columns = self.shape
        return f"<DistMatrix {rows} x {columns}, {self.nnz} {self.dtype} entries, on {self.group.size} ranks>"


def as_distributed(rows: csr_array, group: Group) -> DistMatrix:
    """A lone rank's whole matrix."""
    return DistMatrix(group, rows.shape[1], rows.dtype, [Band.holding(0, rows)])
