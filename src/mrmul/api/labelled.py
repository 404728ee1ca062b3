"""`Labelled`: a matrix whose rows and columns have names."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.sparse import issparse

from mrmul.api.distmatrix import DistMatrix
from mrmul.api.matmul import matmul
from mrmul.api.operands import Distributed
from mrmul.io.formats.column_names import column_names, value_columns
from mrmul.io.formats.labelled import ArrowTable, LabelledSource
from mrmul.io.options import ReadOptions
from mrmul.io.read import MatrixFile
from mrmul.io.write import write_bands
from mrmul.matrix.labels import as_labels, first_missing
from mrmul.matrix.row_bands import PLAIN, Listing, RowBands
from mrmul.matrix.scipy_csr import best_first, entries_between
from mrmul.matrix.validate import as_rows
from mrmul.runtime.comm import ALONE, Group
from mrmul.runtime.tables import Printable
from mrmul.runtime.tables import table as as_text
from mrmul.runtime.workspace import FilePath, Workspace

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm


_ENTRIES_SHOWN = 10


class Labelled(Distributed, Printable):
    """A `matrix` with a label for each of its `rows` and `columns`. Those are sorted Arrow arrays.

    Get one from `from_table`, from `mrmul.read(path, labels=True)`, or as a product. A product joins its operands
    on their inner labels, and a mask is matched by label too. On ranks the matrix is a `DistMatrix`, and every
    rank holds all the labels.
    """

    ndim, _is_ranked = 2, False
    _NOT_AN_ARRAY = "a Labelled matrix is not a NumPy or SciPy one: use its `matrix`, or to_table()"

    def __init__(self, matrix: Any, rows: Any = None, columns: Any = None) -> None:
        """Label a SciPy or NumPy matrix, whose rows and columns are then sorted. By default labels count from 0."""
        matrix = matrix if isinstance(matrix, DistMatrix) else as_rows("the matrix", matrix)
        self.rows, row_order = _sorted("row", rows, matrix.shape[0])
        self.columns, column_order = _sorted("column", columns, matrix.shape[1])
        if isinstance(matrix, DistMatrix) and not (row_order is None and column_order is None):
            raise ValueError("the labels of a DistMatrix must be sorted already")
        matrix = matrix if row_order is None else matrix[row_order]
        self.matrix = matrix if column_order is None else matrix[:, column_order].sorted_indices()

    @staticmethod
    def of(matrix: Any, listing: Listing) -> Labelled:
        """A matrix with labels that are known to be sorted and to fit."""
        assert listing.labels is not None
        labelled = Labelled.__new__(Labelled)
        labelled.matrix, (labelled.rows, labelled.columns), labelled._is_ranked = (
            matrix,
            listing.labels,
            listing.is_ranked,
        )
        return labelled

    @staticmethod
    def holding(bands: RowBands, is_distributed: bool) -> Labelled:
        """Labelled row bands, as a `DistMatrix` or else as a SciPy array."""
        return Labelled.of(
            DistMatrix(replace(bands, listing=PLAIN)) if is_distributed else bands.own_rows(), bands.listing
        )

    @staticmethod
    def from_table(
        table: Any,
        row: str = "row",
        column: str = "column",
        value: str | None = None,
        *,
        duplicates: str | None = None,
        undirected: bool = False,
        comm: Intracomm | None = None,
    ) -> Labelled:
        """The matrix of a pandas, Polars or Arrow table, with an entry for each of its rows.

        With no `value`, that is the column called "value" if there is one, and otherwise 1. `duplicates` and
        `undirected` are those of `mrmul.read`. With `comm`, each rank gives some of the table's rows (collective).
        """
        with (group := Group.of(comm)).together():
            known = list(getattr(table, "column_names", None) or getattr(table, "columns", table))
            names = [
                row,
                column,
                *(
                    [value]
                    if value is not None
                    else ["value"] * ("value" in known and "value" not in (row, column))
                ),
            ]
            for name in (name for name in names if name not in known):
                raise ValueError(
                    f"the table has no column {name!r}: its columns are {', '.join(map(str, known))}"
                )
            chosen = pa.table(
                [_column(table[name], name) for name in names], ["row", "column", "value"][: len(names)]
            )
            options = ReadOptions(duplicates=duplicates, undirected=undirected, labels=True)
            source = LabelledSource(ArrowTable(chosen), options, workspace := Workspace(group))
            return Labelled.holding(MatrixFile(source, workspace).read(), comm is not None)

    @property
    def group(self) -> Group:  # type: ignore[override]
        """The ranks that the matrix lies on."""
        return self.matrix.group if isinstance(self.matrix, DistMatrix) else ALONE

    @property
    def stored(self) -> RowBands:
        """The matrix in the form that products take."""
        if isinstance(self.matrix, DistMatrix):
            bands = self.matrix.stored
        else:
            is_turned = issparse(self.matrix) and self.matrix.format == "csc"
            bands = RowBands.whole(as_rows("the matrix", self.matrix.T if is_turned else self.matrix))
            bands = bands.T if is_turned else bands
        if bands.shape != (len(self.rows), len(self.columns)):
            raise ValueError(
                f"a matrix of shape {bands.shape} does not fit {len(self.rows):,} x {len(self.columns):,} labels"
            )
        return replace(bands, listing=Listing((self.rows, self.columns), self._is_ranked))

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of row labels and of column labels."""
        return self.matrix.shape

    @property
    def nnz(self) -> int:
        """The number of entries."""
        return self.matrix.nnz

    @property
    def T(self) -> Labelled:
        """The transpose."""
        return Labelled.of(self.matrix.T, Listing((self.columns, self.rows)))

    def to_table(self) -> pa.Table:
        """An Arrow table of row, column and value, whole on every rank. From `nearest`, each row's best comes first."""
        rows = (
            self.matrix.gather(everywhere=True)
            if isinstance(self.matrix, DistMatrix)
            else as_rows("the matrix", self.matrix)
        )
        at, to, values = entries_between(best_first(rows) if self._is_ranked else rows, 0, 0, rows.nnz)
        parts = value_columns(values)
        return pa.table(
            [self.rows.take(at), self.columns.take(to), *parts], column_names(values.dtype, has_labels=True)
        )

    @property
    def by_rows(self) -> RowBands:
        """The matrix in row bands, with its labels."""
        rows = (
            self.matrix.by_rows
            if isinstance(self.matrix, DistMatrix)
            else RowBands.whole(as_rows("the matrix", self.matrix))
        )
        return replace(rows, listing=Listing((self.rows, self.columns), self._is_ranked))

    def write(self, path: FilePath) -> None:
        """Write a list or a Parquet table, in the format of the suffix."""
        with self.group.together():
            write_bands(path, self.by_rows, Workspace(self.group))

    def sparse_result(self, result: RowBands) -> Labelled:
        return Labelled.holding(result, isinstance(self.matrix, DistMatrix))

    def __matmul__(self, other: object) -> Any:
        return matmul(self, other)

    def __str__(self) -> str:
        if isinstance(self.matrix, DistMatrix):  # printing must not be collective
            return f"{self!r}\n{self.matrix}"
        first = self.matrix.tocoo()
        shown = zip(
            self.rows.take(first.row[:_ENTRIES_SHOWN]).to_pylist(),
            self.columns.take(first.col[:_ENTRIES_SHOWN]).to_pylist(),
            first.data,
            strict=False,
        )
        lines = as_text([["row", "column", "value"], *([str(field) for field in entry] for entry in shown)])
        return f"{self!r}\n{lines}" + "\n..." * (self.nnz > _ENTRIES_SHOWN)

    def __repr__(self) -> str:
        return f"<Labelled {self.shape[0]} x {self.shape[1]}, {self.nnz} {self.matrix.dtype} entries>"


def _column(values: Any, name: object) -> pa.Array | pa.ChunkedArray:
    try:
        if isinstance(values, pa.Array | pa.ChunkedArray):
            return values
        return pa.chunked_array(values) if hasattr(values, "to_arrow") else pa.array(values)
    except (pa.ArrowException, OverflowError) as error:
        raise ValueError(f"the values of {name!r} must have one type: {error}") from None


def _sorted(axis: str, given: Any, size: int) -> tuple[pa.Array, np.ndarray | None]:
    """Some labels in sorted order, and that order unless they had it."""
    labels = as_labels(_column(np.arange(size) if given is None else given, f"{axis}s"))
    if len(labels) != size:
        raise ValueError(f"the matrix has {size:,} {axis}s, but there are {len(labels):,} labels for them")
    if (missing := first_missing(labels)) is not None:
        raise ValueError(f"the label of {axis} {missing} (counting from 0) is missing")
    order = pc.sort_indices(labels).to_numpy().astype(np.int64)
    labels = labels.take(order)
    if size and (repeated := labels[1:].filter(pc.equal(labels[1:], labels[:-1]))):
        raise ValueError(f"two {axis}s have the label {repeated[0].as_py()!r}")
    return labels, None if (order[1:] > order[:-1]).all() else order
