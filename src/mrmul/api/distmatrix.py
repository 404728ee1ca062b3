"""`DistMatrix`: a matrix whose rows are spread over ranks."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partialmethod
from typing import TYPE_CHECKING, Any, ClassVar, NoReturn

import numpy as np
from numpy.typing import DTypeLike
from scipy.sparse import csr_array, issparse

from mrmul.api.arithmetic import OPERATIONS, apply, by_rows, each_band
from mrmul.api.matmul import matmul
from mrmul.api.operands import Distributed, comparable, group_of, unwrapped
from mrmul.api.readonly import read_only
from mrmul.io.formats.given_entries import GivenEntries
from mrmul.io.options import ReadOptions
from mrmul.io.read import MatrixFile, read_bands
from mrmul.io.write import write_bands
from mrmul.matrix import algebra
from mrmul.matrix.coo import checked_shape
from mrmul.matrix.dense_bands import DenseBands
from mrmul.matrix.elementwise import total
from mrmul.matrix.indexing import chosen_by, some_columns, some_rows
from mrmul.matrix.labels import labels_of
from mrmul.matrix.redistribute import fetch_rows, from_rows, repartitioned
from mrmul.matrix.row_bands import RowBands, holding
from mrmul.matrix.scipy_csr import identity_rows
from mrmul.matrix.validate import as_array
from mrmul.runtime.comm import ALONE, Group
from mrmul.runtime.cuts import equal_part, weighted_cuts
from mrmul.runtime.tables import Printable, table
from mrmul.runtime.workspace import FilePath, Workspace
from mrmul.spgemm.same_arguments import check_same_arguments

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm


_RANKS_SHOWN = 16


class DistMatrix(Distributed, Printable):
    """A sparse matrix in row bands. Each rank has a run of rows, in rank order.

    Get one from a static method, from `mrmul.read` with a `comm`, or as a product. Its methods are collective:
    every rank must call them, in the same order. `shape`, `nnz` and `dtype` are the whole matrix's.
    Operators and indices mean what they do for SciPy's sparse arrays, and each gives a new matrix: none ever changes.
    """

    ndim = 2
    __array_ufunc__ = None  # so that `array @ matrix` comes here
    _NOT_AN_ARRAY = (
        "a DistMatrix is not a NumPy array: use toarray() or gather() for the whole matrix, local for this rank's "
        "rows, or map_rows for a changed matrix"
    )
    stored: RowBands
    dense_vector: ClassVar[Callable[[Group, np.ndarray, np.ndarray], Distributed]]
    """`DistArray`, which is built on this class, and names itself here."""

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
    def scatter(matrix: object, comm: Intracomm | None) -> DistMatrix:
        """Rank 0's SciPy or NumPy matrix, in bands of about equal entries. The other ranks pass None."""
        with (group := Group.of(comm)).together():
            rows = from_rows(matrix if group.rank == 0 else np.empty((0, 0)), ALONE).own_rows()
            columns, dtype, starts = group.on_first(
                lambda: (rows.shape[1], rows.dtype, weighted_cuts(rows.indptr, group.size))
            )
            whole = RowBands.of(group, columns, dtype, [holding(0, rows)] * (group.rank == 0))
            return DistMatrix(repartitioned(whole, starts))

    @staticmethod
    def from_triplets(
        rows: object, columns: object, values: object, shape: tuple[int, int], comm: Intracomm | None
    ) -> DistMatrix:
        """Each rank gives any of the entries. Those at one position add up."""
        with (group := Group.of(comm)).together():
            check_same_arguments(group, shape=tuple(map(int, shape)))
            return DistMatrix(
                MatrixFile(GivenEntries((rows, columns, values), shape, group), Workspace(group)).read()
            )

    @staticmethod
    def eye(size: int, comm: Intracomm | None, dtype: DTypeLike = float) -> DistMatrix:
        """The identity matrix, in bands of equal height."""
        with (group := Group.of(comm)).together():
            check_same_arguments(group, size=size, dtype=np.dtype(dtype))
            own = equal_part(checked_shape("eye", (operator.index(size), size))[0], group.rank, group.size)
            return DistMatrix(from_rows(identity_rows(own, size, np.dtype(dtype)), group))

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
            return by_rows(self.stored)

    @property
    def in_memory(self) -> bool:
        """False if some rank's rows wait on disk."""
        return self.stored.in_memory

    @property
    def row_range(self) -> tuple[int, int]:
        """This rank holds the rows from the first number up to, but not including, the second."""
        return self.by_rows.row_range

    @property
    def row_starts(self) -> np.ndarray:
        """Each rank's first row, and then the number of rows."""
        return self.by_rows.starts.copy()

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

    def repartition(self, row_starts: Sequence[int]) -> DistMatrix:
        """The matrix split at these rows, such as another's `row_starts`. The last may be left out."""
        with self._checked("repartition", row_starts=(starts := np.asarray(row_starts))):
            starts = np.append(starts, self.shape[0]) if starts.shape == (self.group.size,) else starts
            is_listed = starts.shape == (self.group.size + 1,) and starts.dtype.kind in "iu"
            if not (
                is_listed
                and starts[0] == 0
                and starts[-1] == self.shape[0]
                and (starts[1:] >= starts[:-1]).all()
            ):
                raise ValueError(
                    f"row_starts must rise from 0 to {self.shape[0]:,}, with an integer for each rank"
                )
            return DistMatrix(repartitioned(self.by_rows, starts.astype(np.int64)))

    @contextmanager
    def _checked(self, call: str, **arguments: object) -> Iterator[None]:
        """The failure boundary of a collective method, whose arguments must be the same on every rank."""
        with (group := group_of(self, *arguments.values())).together():
            if group.size > 1:
                named = {name: comparable(one) for name, one in arguments.items()}
                check_same_arguments(group, **{"the call": call}, matrix=self.stored, **named)
            yield

    def _operate(self, name: str, other: Any) -> DistMatrix:
        with self._checked(name, operand=other):
            if labels_of(operand := unwrapped(other)):
                raise TypeError("a DistMatrix has no labels to match: use the Labelled's `matrix`")
            if not (isinstance(other, Distributed) or issparse(other) or np.isscalar(other)):
                operand = as_array("the other operand", other)
            is_vector = isinstance(other, Distributed) and other.ndim == 1
            return DistMatrix(apply(OPERATIONS[name], self.stored, operand, is_vector))

    __add__ = __radd__ = partialmethod(_operate, "add")
    __mul__ = __rmul__ = multiply = partialmethod(_operate, "mul")
    __sub__, __rsub__ = partialmethod(_operate, "sub"), partialmethod(_operate, "rsub")
    __truediv__, __pow__ = partialmethod(_operate, "truediv"), partialmethod(_operate, "pow")
    __eq__, __ne__ = partialmethod(_operate, "eq"), partialmethod(_operate, "ne")
    __lt__, __le__ = partialmethod(_operate, "lt"), partialmethod(_operate, "le")
    __gt__, __ge__ = partialmethod(_operate, "gt"), partialmethod(_operate, "ge")
    maximum, minimum = partialmethod(_operate, "maximum"), partialmethod(_operate, "minimum")
    __hash__ = object.__hash__

    def __rtruediv__(self, other: object) -> NoReturn:
        raise ValueError(
            "dividing by a DistMatrix would make a dense matrix: D ** -1 inverts only what is stored"
        )

    def _of_values(self, change: Callable[[np.ndarray], np.ndarray], call: str) -> DistMatrix:
        with self._checked(call):
            return DistMatrix(
                each_band(self.stored, lambda rows: algebra.with_values(rows, change(rows.data)))
            )

    def __neg__(self) -> DistMatrix:
        return self._of_values(np.negative, "-")

    def __abs__(self) -> DistMatrix:
        return self._of_values(np.abs, "abs")

    def astype(self, dtype: DTypeLike) -> DistMatrix:
        """The matrix with values of another type."""
        return self._of_values(lambda values: values.astype(dtype), f"astype({np.dtype(dtype)})")

    def copy(self) -> DistMatrix:
        """An equal matrix. Neither can change, so the two share their memory."""
        return DistMatrix(self.stored)

    def tril(self, k: int = 0) -> DistMatrix:
        """The entries on and below diagonal k."""
        with self._checked("tril", k=(k := operator.index(k))):
            return DistMatrix(algebra.triangle(self.by_rows, k, is_lower=True))

    def triu(self, k: int = 0) -> DistMatrix:
        """The entries on and above diagonal k."""
        with self._checked("triu", k=(k := operator.index(k))):
            return DistMatrix(algebra.triangle(self.by_rows, k, is_lower=False))

    def __getitem__(self, key: Any) -> Any:
        rows, columns, *others = (
            (*key, slice(None))[: max(2, len(key))] if isinstance(key, tuple) else (key, slice(None))
        )
        with self._checked("[]", rows=rows, columns=columns):
            if others or not (
                isinstance(rows, slice) or isinstance(columns, slice) or np.ndim(rows) * np.ndim(columns) == 0
            ):
                raise IndexError(
                    "a DistMatrix takes rows, columns, or one after the other, as in D[rows][:, columns]"
                )
            matrix = self.stored
            for axis, index in enumerate((rows, columns)):
                index = (
                    spread.whole().reshape(-1)
                    if isinstance(spread := unwrapped(index), DenseBands)
                    else index
                )
                chosen = chosen_by(index, matrix.shape[axis])
                if not (isinstance(chosen, range) and chosen == range(matrix.shape[axis])):
                    take = some_columns if axis != matrix.transposed else some_rows
                    matrix = take(matrix.T, chosen).T if matrix.transposed else take(matrix, chosen)
            single = tuple(
                0 if isinstance(index, int | np.integer) else slice(None) for index in (rows, columns)
            )
            # As in SciPy, an integer gives a vector or a number, which is whole on every rank.
            return DistMatrix(matrix).gather(everywhere=True)[single] if 0 in single else DistMatrix(matrix)

    def _vector(self, starts: np.ndarray, own: np.ndarray, distributed: bool) -> Any:
        if distributed:
            return DistMatrix.dense_vector(self.group, starts, own)
        return DenseBands(self.group, starts, own[:, None]).whole()[:, 0]

    def diagonal(self, k: int = 0, *, distributed: bool = False) -> Any:
        """Diagonal k, whole on every rank or as a `DistArray`."""
        with self._checked("diagonal", k=(k := operator.index(k)), distributed=bool(distributed)):
            rows, k = (self.stored.T, -k) if self.stored.transposed else (self.stored, k)
            length = max(0, min(rows.shape[0] + min(k, 0), rows.shape[1] - max(k, 0)))
            own = algebra.by_row(rows, lambda first, band: band.diagonal(first + k), self.dtype)
            return self._vector((rows.starts + min(k, 0)).clip(0, length), own, distributed)

    def _reduce(self, ufunc: np.ufunc, axis: int | None = None, *, distributed: bool = False) -> Any:
        """Over all values, each column (axis 0) or each row (axis 1): whole on every rank, or as a `DistArray`."""
        with self._checked(ufunc.__name__, axis=axis, distributed=bool(distributed)):
            if axis not in (None, 0, 1, -1, -2):
                raise ValueError(f"axis must be None, 0 or 1, not {axis!r}")
            if ufunc is not np.add and 0 in (self.shape if axis is None else [self.shape[axis]]):
                raise ValueError(f"there is no {ufunc.__name__} of no values")
            if axis is None:
                return total(self.stored) if ufunc is np.add else algebra.extreme(self.stored, ufunc)
            lines = self if axis % 2 else self.T
            # A product refuses integers that overflow, and adding up the ranks' sums spares moving the matrix.
            if ufunc is np.add and not distributed and (lines.stored.transposed or self.dtype.kind in "iu"):
                return matmul(lines, np.ones(lines.shape[1], np.int8), reproducible=False)
            return self._vector(lines.by_rows.starts, algebra.reduced_rows(lines.by_rows, ufunc), distributed)

    sum, max, min = (
        partialmethod(_reduce, np.add),
        partialmethod(_reduce, np.maximum),
        partialmethod(_reduce, np.minimum),
    )

    def __matmul__(self, other: object) -> Any:
        return matmul(self, other)

    def __rmatmul__(self, other: object) -> Any:
        return matmul(other, self)

    def __iter__(self) -> NoReturn:
        raise TypeError("a DistMatrix is not iterable: use local for this rank's rows, or gather() for all")

    def __bool__(self) -> NoReturn:
        raise TypeError("a DistMatrix has no truth value: test `D.nnz > 0`, or `D is not None`")

    def __array_function__(self, function: Callable[..., object], *_: object) -> object:
        # Some functions, such as `array_equal`, would swallow the error from `__array__` and answer False.
        if function not in (np.ndim, np.shape):
            raise TypeError(self._NOT_AN_ARRAY)
        return getattr(self, function.__name__)

    def __str__(self) -> str:
        starts, kind = self.stored.starts.tolist(), "columns" if self.stored.transposed else "rows"
        ranks = [
            [str(rank), f"{starts[rank]:,}", f"{starts[rank + 1] - starts[rank]:,}"]
            for rank in range(min(self.group.size, _RANKS_SHOWN))
        ]
        return f"{self!r}\n{table([['rank', 'first', kind], *ranks])}" + "\n..." * (
            self.group.size > _RANKS_SHOWN
        )

    def __repr__(self) -> str:
        rows, columns = self.shape
        return f"<DistMatrix {rows} x {columns}, {self.nnz} {self.dtype} entries, on {self.group.size} ranks>"
