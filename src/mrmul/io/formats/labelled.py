"""Tables whose ids are labels: names, or integers that are no positions. Arrow encodes them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mrmul.io.formats.column_names import choose_columns, kind_column, rated_columns
from mrmul.io.formats.parquet import refusing_damage
from mrmul.io.formats.parquet_file import ParquetReader
from mrmul.io.formats.triplets import GRAPH_KINDS, TripletSource
from mrmul.io.options import ReadOptions
from mrmul.io.sources import Chunk
from mrmul.io.text.statements import Statement
from mrmul.matrix.coo import Entries, value_type
from mrmul.matrix.labels import as_labels, first_missing
from mrmul.runtime.budget import Share
from mrmul.runtime.comm import Group
from mrmul.runtime.cuts import equal_part
from mrmul.runtime.workspace import Workspace
from mrmul_kernels.threads import in_order

_ROWS_AT_ONCE = 2**18
_MOST_LABELS = 2**31 - 1


class Records(NamedTuple):
    """Some rows of a table."""

    number: int
    """It rises through the table."""
    columns: list[pa.Array]
    place: Callable[[int], str]
    """Names one of the rows, for an error."""
    offsets: np.ndarray | None = None
    """In a text file, where each row starts."""


class Table(ABC):
    """A table that ranks read in parts."""

    path: Path
    description: str
    names: list[str] | None = None
    first_row: list[str]
    """Its fields as text, even if it is empty."""
    stated = Statement()

    @abstractmethod
    def parts(self, chosen: Sequence[int], rank: int, ranks: int) -> Iterator[Callable[[], Records]]:
        """Yield a function for each part that a rank reads, of some columns. Any thread may call it."""

    def labels(self, distinct: pa.Array) -> pa.Array:
        """What some ids, as the table has them, stand for."""
        return distinct

    def check_weights(self, group: Group) -> None:
        """Refuse what only the weights of all the parts show. Collective."""
        return

    def numbers(self, column: pa.Array, records: Records) -> np.ndarray:
        """One of some records' columns of weights."""
        place = records.place
        if column.null_count:
            raise ValueError(f"{place(column.is_null().index(True).as_py())}: the value is missing")
        if pa.types.is_decimal(column.type):
            column = column.cast(pa.float64())
        numbers = column.to_numpy(zero_copy_only=False)
        if numbers.dtype.kind not in "biuf" and numbers.size:
            raise ValueError(f"{place(0)}: the value {column[0].as_py()!r} is not a number")
        return numbers.astype(value_type(self.path, numbers.dtype) if numbers.size else float, copy=False)


class ArrowTable(Table):
    """A table in memory, of which each rank has its own rows."""

    path, description = Path("the table"), "table"

    def __init__(self, table: pa.Table) -> None:
        self._table, self.names, self.first_row = table, table.column_names, [""] * table.num_columns

    def parts(self, chosen: Sequence[int], rank: int, ranks: int) -> Iterator[Callable[[], Records]]:
        def read(start: int) -> Records:
            columns = [
                one.combine_chunks() for one in self._table.slice(start, _ROWS_AT_ONCE).select(chosen).columns
            ]
            where = f"rank {rank}'s table" if ranks > 1 else "the table"
            return Records(
                rank << 40 | start, columns, lambda k: f"{where}, row {start + k} (counting from 0)"
            )

        return (partial(read, start) for start in range(0, len(self._table) or 1, _ROWS_AT_ONCE))


class ParquetTable(Table):
    """Each rank takes consecutive row groups."""

    description = "labelled Parquet triplets"

    def __init__(self, path: Path) -> None:
        self.path = path
        with refusing_damage(path):
            self._file = ParquetReader(path)
            self.names = self._file.data_columns
            first = next(self._file.batches(1, self._file.all_groups, self.names), None)
        self.first_row = [str(first[name][0]) if first else "" for name in self.names]

    def parts(self, chosen: Sequence[int], rank: int, ranks: int) -> Iterator[Callable[[], Records]]:
        starts = [0, *accumulate(group.rows for group in self._file.row_groups())]
        groups, names = equal_part(len(starts) - 1, rank, ranks), [(self.names or [])[k] for k in chosen]
        start = starts[groups.start]
        with refusing_damage(self.path):
            for batch in self._file.batches(_ROWS_AT_ONCE, groups, names):
                yield partial(Records, start, [batch[name] for name in names], partial(self._place, start))
                start += len(batch)

    def _place(self, start: int, row: int) -> str:
        return f"{self.path}, row {start + row + 1}"


class _Encoded(NamedTuple):
    """Some records, whose ids count in dictionaries of their own."""

    number: int
    dictionaries: list[pa.Array]
    dtype: np.dtype | None
    load: Callable[[], tuple[np.ndarray, ...]]


class LabelledSource(TripletSource):
    """Numbers a table's labels in sorted order. Making one is collective, and every rank gets all the labels."""

    thread_safe = True

    def __init__(self, table: Table, options: ReadOptions, workspace: Workspace) -> None:
        self._table, self.path, self.description = table, table.path, table.description
        self._choose_columns(options)
        self._encoded = self._encode(workspace)
        table.check_weights(workspace.group)
        dtypes = {part.dtype for part in self._encoded if part.dtype is not None}
        self.dtype = np.result_type(*set().union(*workspace.group.allgather(dtypes)) or [float])
        # A graph's rows and columns share one set.
        sides = [(0,), (1,)] if self.least_side is None else [(0, 1)]
        numbered = [self._number(axes, workspace) for axes in sides]
        self.labels = numbered[0][0], numbered[-1][0]
        self._places = [places for _, by_axis in numbered for places in by_axis]
        self.shape = len(self.labels[0]), len(self.labels[1])

    def _choose_columns(self, options: ReadOptions) -> None:
        table, names = self._table, self._table.names
        position = kind_column(names or [])
        kind = None if position is None else table.first_row[position].strip().lower()
        self._kinds = [position] if position is not None and kind in GRAPH_KINDS else []
        wanted = options.columns or rated_columns(names or [])
        self._chosen = choose_columns(self.path, names, len(table.first_row), wanted, bool(self._kinds))
        stated = table.stated
        kind = kind if self._kinds else None if stated.kind == "matrix" else stated.kind
        self.adopt(Statement(kind, 0, edges=stated.edges, hint_of_symmetry=stated.hint_of_symmetry), options)

    def _encode(self, workspace: Workspace) -> list[_Encoded]:
        group, store, encoded = workspace.group, workspace.store(Share.MESSAGES), []
        parts = self._table.parts(self._chosen + self._kinds, group.rank, group.size)
        for number, dictionaries, arrays in in_order(
            (partial(self._read, part) for part in parts), workspace.threads
        ):
            encoded.append(
                _Encoded(
                    number, dictionaries, arrays[2].dtype if arrays[2].size else None, *store.put([arrays])
                )
            )
        return encoded

    def _read(self, part: Callable[[], Records]) -> tuple[int, list[pa.Array], tuple[np.ndarray, ...]]:
        number, columns, place, _ = records = part()
        ids, weights = [*map(as_labels, columns[:2])], columns[2 : len(self._chosen)]
        encoded = [one.dictionary_encode(null_encoding="encode") for one in ids]
        if any(first_missing(one.dictionary) is not None for one in encoded):
            k, axis = min((k, axis) for axis in (0, 1) if (k := first_missing(ids[axis])) is not None)
            raise ValueError(f"{place(k)}: the {('row', 'column')[axis]} label is missing")
        if self._kinds:
            kinds = pc.utf8_lower(pc.utf8_trim_whitespace(as_labels(columns[-1])))
            self.check_kinds(
                pc.equal(kinds, "undirected").to_pylist(), lambda k, cause: ValueError(f"{place(k)}: {cause}")
            )
        numbers = [self._table.numbers(column, records) for column in weights] or [np.ones(len(ids[0]))]
        values = numbers[0]
        if len(numbers) == 2:
            (values := values.astype(np.result_type(*numbers, np.complex64))).imag = numbers[1]
        return (
            number,
            [one.dictionary for one in encoded],
            (*(one.indices.to_numpy() for one in encoded), values),
        )

    def _number(self, axes: tuple[int, ...], workspace: Workspace) -> tuple[pa.Array, list[list[np.ndarray]]]:
        """The sorted labels of some axes, and for each axis and part, the places of its dictionary among them."""
        dictionaries = [part.dictionaries[axis] for axis in axes for part in self._encoded]
        own = self._joined(dictionaries).dictionary_encode()
        meant = self._table.labels(own.dictionary)
        labels = self._joined(workspace.group.allgather(meant)).unique().sort()
        if len(labels) > _MOST_LABELS:
            raise ValueError(f"{self.path} has {len(labels):,} labels, and the limit is {_MOST_LABELS:,}")
        places = pc.index_in(meant.cast(labels.type), labels).take(own.indices).to_numpy()
        by_part, count = np.split(places, np.cumsum([*map(len, dictionaries)], dtype=int)), len(self._encoded)
        return labels, [by_part[at * count :][:count] for at in range(len(axes))]

    def _joined(self, arrays: list[pa.Array]) -> pa.Array:
        arrays = [array for array in arrays if len(array)] or arrays[:1] or [pa.array([], pa.large_string())]
        if len(kinds := {str(array.type) for array in arrays}) > 1:
            raise ValueError(
                f"{self.path}: labels of one set must have one type, not {' and '.join(sorted(kinds))}"
            )
        return pa.concat_arrays(arrays)

    def chunks(self, rank: int, ranks: int) -> Iterator[Chunk]:
        def read(at: int) -> Entries:
            rows, columns, values = self._encoded[at].load()
            return Entries(
                self._places[0][at][rows], self._places[1][at][columns], values.astype(self.dtype, copy=False)
            )

        for at, part in enumerate(self._encoded):
            yield Chunk(part.number, 1 / len(self._encoded), partial(read, at))

    def repeat_error(self, first: int, second: int) -> ValueError:
        found, before = [], 0
        for _, (rows, columns), place, _ in (part() for part in self._table.parts(self._chosen[:2], 0, 1)):
            for k in (entry - before for entry in (first, second) if 0 <= entry - before < len(rows)):
                found.append((place(k), [repr(ids[k].as_py()) for ids in (rows, columns)]))
            if len(found) == 2:
                return ValueError(
                    f"{found[1][0]}: {self.repeat_cause(found[1][1], found[0][0].rpartition(', ')[2])}"
                )
            before += len(rows)
        return super().repeat_error(first, second)  # it lies in another rank's table
