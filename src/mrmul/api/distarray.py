"""`DistArray`: a dense vector or block whose rows are spread over ranks."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partialmethod
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from numpy.lib.mixins import NDArrayOperatorsMixin
from scipy.sparse import issparse

from mrmul.api.distmatrix import DistMatrix
from mrmul.api.matmul import matmul
from mrmul.api.operands import Distributed, comparable, group_of
from mrmul.matrix.coo import value_type
from mrmul.matrix.dense_bands import DenseBands
from mrmul.matrix.row_bands import RowBands, holding
from mrmul.matrix.scipy_csr import from_dense
from mrmul.runtime.comm import Group
from mrmul.spgemm.same_arguments import check_same_arguments

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm

_METHODS = {
    np.sum: "sum",
    np.min: "min",
    np.max: "max",
    np.mean: "mean",
    np.any: "any",
    np.all: "all",
    np.dot: "dot",
}
_BY_ELEMENT = np.where, np.clip, np.zeros_like, np.ones_like, np.full_like


class DistArray(Distributed, NDArrayOperatorsMixin):
    """A dense vector or block in row bands. Each rank has a run of rows, in rank order.

    Get one from `from_rows`, or as a product. Operators and NumPy's ufuncs work as on arrays, in place too. They and
    the methods are collective: every rank must call them, in the same order. `shape` is the whole array's.
    """

    _NOT_AN_ARRAY = (
        "a DistArray is not a NumPy array: use gather() for the whole array, or local for this rank's rows"
    )
    stored: DenseBands

    def __init__(self, group: Group, starts: np.ndarray, local: np.ndarray) -> None:
        if local.ndim not in (1, 2):
            raise ValueError(f"a DistArray has one or two dimensions, not {local.ndim}")
        self.group, self.ndim, self.dtype, self._local = group, local.ndim, local.dtype, local
        self.stored = DenseBands(group, starts, local if local.ndim == 2 else local[:, None])
        self.shape = starts.item(-1), *local.shape[1:]

    @staticmethod
    def from_rows(rows: object, comm: Intracomm | None) -> DistArray:
        """Each rank gives its rows, in rank order: of a vector, or of a two-dimensional array. They are copied."""
        with (group := Group.of(comm)).together():
            if issparse(rows) or isinstance(rows, np.ma.MaskedArray):
                raise TypeError(f"a DistArray is made of plain dense rows, not a {type(rows).__name__}")
            own = np.asarray(rows)
            if own.ndim not in (1, 2):
                raise ValueError(f"a DistArray has one or two dimensions, not {own.ndim}")
            shapes, dtypes = zip(
                *group.allgather((own.shape, value_type("the rows", own.dtype).str)), strict=True
            )
            if len(widths := {shape[1:] for shape in shapes}) > 1:
                raise ValueError(f"the ranks' rows must have the same shape, but have {sorted(widths)}")
            dtype = np.result_type(
                *({kind for kind, shape in zip(dtypes, shapes, strict=True) if shape[0]} or dtypes)
            )
            return DistArray(group, np.cumsum([0, *(shape[0] for shape in shapes)]), own.astype(dtype, "C"))

    @property
    def local(self) -> np.ndarray:
        """This rank's rows. Writing to them changes the array."""
        return self._local

    @property
    def row_range(self) -> tuple[int, int]:
        """This rank holds the rows from the first number up to, but not including, the second."""
        return self.stored.row_range

    @property
    def size(self) -> int:
        """The number of values on all the ranks."""
        return math.prod(self.shape)

    @property
    def by_rows(self) -> RowBands:
        """Its non-zeros as a sparse matrix."""
        own = holding(self.row_range[0], from_dense(self.stored.rows, keep_zeros=False))
        return RowBands.of(self.group, self.stored.shape[1], self.dtype, [own])

    def gather(self, everywhere: bool = False) -> Any:
        """The whole array on rank 0, and None elsewhere unless `everywhere`."""
        with (group := self.group).together():
            check_same_arguments(group, array=self.stored, everywhere=bool(everywhere))
            if everywhere or group.size == 1:
                return self.stored.whole().reshape(self.shape)
            rows = self.stored.split_at(np.minimum(np.arange(group.size + 1), 1) * len(self))
            return (
                None
                if group.rank
                else (rows.copy() if rows is self.stored.rows else rows).reshape(self.shape)
            )

    def copy(self) -> DistArray:
        """A new array with the same values."""
        return self._with(self._local.copy())

    def astype(self, dtype: Any) -> DistArray:
        """A copy with values of another type."""
        return self._with(self._local.astype(dtype))

    def dot(self, other: object) -> Any:
        """`self @ other`. That of two vectors is a number, on every rank."""
        return self * other if np.ndim(other) == 0 else self @ other  # type: ignore[arg-type]

    def _reduce(self, ufunc: np.ufunc, axis: int | None = None) -> Any:
        """Over all values or each column (axis 0), on every rank; or over each row (axis 1), as a `DistArray`."""
        with (group := self.group).together():
            check_same_arguments(group, array=self.stored, reduction=ufunc.__name__, axis=axis)
            if axis is not None and normalize_axis_index(axis, self.ndim):
                return self._with(ufunc.reduce(self._local, 1))
            own = [ufunc.reduce(self._local, axis)] if len(self._local) or not len(self) else []
            return ufunc.reduce([part for parts in group.allgather(own) for part in parts])

    sum, min, max = (
        partialmethod(_reduce, np.add),
        partialmethod(_reduce, np.minimum),
        partialmethod(_reduce, np.maximum),
    )
    any, all = partialmethod(_reduce, np.logical_or), partialmethod(_reduce, np.logical_and)

    def mean(self, axis: int | None = None) -> Any:
        """Like `sum`, over the number of values."""
        floats = self if self.dtype.kind in "fc" else self.astype(float)
        return floats.sum(axis) / (self.size if axis is None else self.shape[axis])

    def sparse_result(self, result: RowBands) -> DistMatrix:
        return DistMatrix(result)

    def dense_result(self, result: RowBands | DenseBands, a: Any, b: Any) -> DistArray | np.ndarray:
        dimensions = getattr(a, "ndim", None) or np.ndim(a), getattr(b, "ndim", None) or np.ndim(b)
        if isinstance(result, RowBands):
            if dimensions == (1, 1):
                return DistMatrix(result).toarray()
            bands = DistMatrix(result.T if dimensions[0] == 1 else result).by_rows
            result = DenseBands(self.group, bands.starts, bands.own_rows().toarray())
        return DistArray(self.group, result.starts, result.rows[:, 0] if 1 in dimensions else result.rows)

    def _with(self, local: np.ndarray) -> DistArray:
        return DistArray(self.group, self.stored.starts, local)

    def _split_like(self, other: object) -> Any:
        """This rank's rows of an array with as many rows as this one."""
        if not isinstance(other, DistArray):
            return np.asarray(other)[slice(*self.row_range)]
        rows = other.stored.split_at(self.stored.starts)
        return rows if other.ndim == 2 else rows[:, 0]

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if ufunc is np.matmul and method == "__call__" and not options:
            return _product(*inputs)
        if (
            method != "__call__"
            or ufunc.signature
            or any(issparse(one) or isinstance(one, DistMatrix) for one in inputs)
        ):
            return NotImplemented
        return _by_element(ufunc, inputs, options)

    def __array_function__(
        self, function: Any, _: object, given: tuple[Any, ...], options: dict[str, Any]
    ) -> Any:
        if function in (np.ndim, np.shape, np.size) and len(given) == 1:
            return getattr(self, function.__name__)
        if function in _METHODS and given[0] is self:
            return getattr(self, _METHODS[function])(*given[1:], **options)
        if function is np.linalg.norm and len(given) == 1 and not options:
            return np.hypot.reduce(self.group.allgather(np.linalg.norm(self._local)))
        if (
            function in _BY_ELEMENT
            and (function is not np.where or len(given) == 3)
            and "shape" not in options
        ):
            return _by_element(function, given, options)
        raise TypeError(self._NOT_AN_ARRAY)

    def __getitem__(self, key: Any) -> DistArray:
        first, *rest = key if isinstance(key, tuple) else (key,)
        if not (isinstance(first, slice) and first == slice(None)):
            raise IndexError(
                "a DistArray is indexed with all its rows, as in X[:, 0] or x[:, None]: use local or gather()"
            )
        return self._with(self._local[:, *rest])

    def __setitem__(self, key: Any, values: Any) -> None:
        chosen = self[key]
        _by_element(np.copyto, (chosen, values), {"casting": "unsafe"})
        self._local[key] = chosen.local

    def __len__(self) -> int:
        return self.shape[0]

    def __iter__(self) -> NoReturn:
        raise TypeError(self._NOT_AN_ARRAY)

    def __bool__(self) -> NoReturn:
        raise TypeError("a DistArray has no truth value: use any() or all()")

    def __repr__(self) -> str:
        return f"<DistArray {' x '.join(map(str, self.shape))}, {self.dtype}, on {self.group.size} ranks>"


def _by_element(function: Callable[..., Any], inputs: tuple[Any, ...], options: dict[str, Any]) -> Any:
    """Call a function that broadcasts its arrays, on each rank's rows. They are split as any `out` is."""
    outputs = options.pop("out", ())
    outputs = outputs if isinstance(outputs, tuple) else (outputs,)
    arrays = [*inputs, *options.values()]
    with (group := group_of(*outputs, *arrays)).together():
        named = {f"operand {at}": comparable(one) for at, one in enumerate([*arrays, *outputs], 1)}
        check_same_arguments(group, function=function.__name__, **named)
        shape = np.broadcast_shapes(*map(np.shape, (*outputs, *arrays)))

        def has_the_rows(array: Any) -> bool:
            return np.ndim(array) == len(shape) and np.shape(array)[0] == shape[0]

        model = next(
            (one for one in (*outputs, *arrays) if isinstance(one, DistArray) and has_the_rows(one)), None
        )
        for one in outputs:
            if not (
                model is not None
                and isinstance(one, DistArray)
                and np.array_equal(one.stored.starts, model.stored.starts)
            ):
                raise TypeError(
                    "the output of an operation on a DistArray must be one too: use gather() or local"
                )

        def own(array: Any) -> Any:
            if model is not None and has_the_rows(array):
                return model._split_like(array)
            return array.gather(everywhere=True) if isinstance(array, DistArray) else array

        options = {name: own(value) for name, value in options.items()}
        if outputs:
            function(*map(own, inputs), out=tuple(one.local for one in outputs), **options)
            return outputs[0] if len(outputs) == 1 else outputs
        result = function(*map(own, inputs), **options)
        if model is None or result is None:
            return result
        return tuple(map(model._with, result)) if isinstance(result, tuple) else model._with(result)


def _product(a: Any, b: Any) -> Any:
    """a @ b, where one is a `DistArray`."""
    if any(issparse(side) or isinstance(side, DistMatrix) for side in (a, b)):
        return matmul(a, b)
    with (group := group_of(a, b)).together():
        check_same_arguments(group, A=comparable(a), B=comparable(b))
        if (
            not np.ndim(a)
            or not np.ndim(b)
            or np.shape(a)[-1] != np.shape(b)[0]
            or max(np.ndim(a), np.ndim(b)) > 2
        ):
            raise ValueError(f"the shapes do not match: {np.shape(a)} and {np.shape(b)}")
        if isinstance(a, DistArray) and a.ndim == 2:
            return a._with(a.local @ (b.gather(everywhere=True) if isinstance(b, DistArray) else b))
        # The inner index is spread, so the ranks' parts add up.
        own = (
            a.local @ a._split_like(b)
            if isinstance(a, DistArray)
            else b._split_like(np.transpose(a)).T @ b.local
        )
        return np.add.reduce(group.allgather(own), dtype=own.dtype)


DistMatrix.dense_vector = DistArray
