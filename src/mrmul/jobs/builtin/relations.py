"""Reading the two tables of a join as pairs.

A row's key is its shared columns. Its value is a struct: `in_s`, R's columns, and S's other columns, of which
those of the other table hold nothing.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from mrmul.io.text.arrow_strings import TEXT, pack
from mrmul.jobs.columns import as_column, tuples
from mrmul.jobs.inputs import Binary, BinaryOr, Csv, InputFile, InputFormat, Split
from mrmul.jobs.inputs.binary import is_binary
from mrmul.jobs.inputs.delimited import turning_off
from mrmul.jobs.pairs import Batch

Columns = dict[str, pa.DataType]
"""A table's types, by the names in lower case."""


@dataclass(frozen=True)
class Relations(InputFormat):
    """The input format of a join. It reads the rows of R, the first input, and of S, the second."""

    stands_for = ("csv", "tsv", "arrow", "parquet")
    reads_tables = True
    csv: Csv
    on: Sequence[str] = ()
    tables: tuple[Columns, ...] = ()
    """The columns of R and of S, once `prepare` has found that neither is empty."""
    keys: tuple[Sequence[str], ...] = ()
    """The names of the shared columns, in each table."""

    @property
    def _rows(self) -> InputFormat:
        return BinaryOr(self.csv, Binary(as_rows=True))

    def prepare(self, inputs: list[list[InputFile]]) -> Relations:
        """Find the columns that the tables share."""
        if len(inputs) != 2:
            raise ValueError(
                f"join takes two inputs, R and S, not {len(inputs)}. Quote a glob to make it one"
            )
        r, s = (next(filter(None, map(self._columns, files)), {}) for files in inputs)
        if not (r and s):
            return self
        if not self.csv.header and not self.on:
            return replace(self, tables=(r, s), keys=(list(r)[-1:], list(s)[:1]))
        shared = _shared(r, s, [name.strip().lower() for name in self.on])
        return replace(self, tables=(r, s), keys=(shared, shared))

    def splits(self, file: InputFile, size: int) -> Iterable[Split]:
        """Check that a file has its table's columns, and cut it. There are no splits if either table is empty."""
        if not self.tables or not (found := self._columns(file)):
            return []
        if found != (expected := self.tables[file.source]):
            raise ValueError(
                f"{file.path} has the columns {_listed(found)}, but the table has {_listed(expected)}"
            )
        return self._rows.splits(file, size)

    def read(self, split: Split) -> Iterator[Batch]:
        """Yield the rows as pairs, except those with a null in a shared column."""
        side, (r, s) = split.file.source, self.tables
        kept = [(0, name) for name in r] + [(1, name) for name in s if name not in self.keys[1]]
        for _, values in self._rows.read(split):
            rows = as_column(values)
            for name in self.keys[side]:
                if (column := _by_name(rows)[name]).null_count:
                    rows = rows.filter(column.is_valid())
            found = _by_name(rows)
            fields = [
                found[name] if at == side else _nothing(self.tables[at][name], len(rows)) for at, name in kept
            ]
            in_s = pa.array(np.full(len(rows), side, np.int8))
            names = ["in_s", *(f"{'rs'[at]}.{name}" for at, name in kept)]
            yield self._key(found, side), pa.StructArray.from_arrays([in_s, *fields], names)

    def _key(self, found: dict[str, pa.Array], side: int) -> pa.Array:
        """Make the rows' keys, so that numbers match numbers by value, and anything else matches as text."""
        fields = []
        for names in zip(*self.keys, strict=True):
            kinds = [table[name] for table, name in zip(self.tables, names, strict=True)]
            are_numbers = all(pa.types.is_integer(kind) or pa.types.is_floating(kind) for kind in kinds)
            are_bytes = all(map(pa.types.is_large_binary, kinds))
            fields.append(found[names[side]] if are_numbers or are_bytes else found[names[side]].cast(TEXT))
        return fields[0] if len(fields) == 1 else tuples(fields)

    def result_names(self, splits: Sequence[Split]) -> list[str]:
        """Name the result's columns as the tables spell them. One of S that R has too is `name_right`."""
        files = {split.file.source: split.file for split in splits}
        if len(files) < 2:
            return []
        r, s = ([name for name, _ in self._fields(files[side])] for side in (0, 1))
        others = (name for name in s if name.lower() not in self.keys[1])
        return [*r, *(name + "_right" * (name.lower() in self.tables[0]) for name in others)]

    def _fields(self, file: InputFile) -> list[tuple[str, pa.DataType]]:
        if is_binary(file):
            return [(field.name, as_column(pa.array([], field.type)).type) for field in Binary().schema(file)]
        return [(name, TEXT) for name in self.csv.columns(file).names]

    def _columns(self, file: InputFile) -> Columns:
        fields = self._fields(file)
        if len(columns := {name.lower(): kind for name, kind in fields}) < len(fields):
            raise ValueError(f"{file.path} has columns whose names differ only in case, which a join ignores")
        return columns


def _by_name(rows: pa.Array) -> dict[str, pa.Array]:
    return {field.name.lower(): column for field, column in zip(rows.type, rows.flatten(), strict=True)}


def _nothing(kind: pa.DataType, count: int) -> pa.Array:
    """Make a column that only fills the other table's place. Empty texts are quicker to move than nulls."""
    return (
        pack(np.zeros(count + 1, np.int64), np.zeros(0, np.uint8)) if kind == TEXT else pa.nulls(count, kind)
    )


def _listed(columns: Columns) -> str:
    return ", ".join(name if kind == TEXT else f"{name} ({kind})" for name, kind in columns.items())


def _shared(r: Columns, s: Columns, chosen: list[str]) -> list[str]:
    both = f"R has {', '.join(r)}, and S has {', '.join(s)}"
    if missing := [name for name in chosen if name not in r or name not in s]:
        raise ValueError(f"the tables do not both have a column {missing[0]!r}: {both}")
    # Columns with no name, such as a data frame's index, have nothing to do with each other.
    shared = chosen or [name for name in r if name in s and not re.fullmatch(r"column_\d+", name)]
    if not shared or (not chosen and all(re.fullmatch(r"[-+]?[\d.]+", name) for name in shared)):
        raise ValueError(
            f"the tables share no column name: {both}. If they have no headers, give {turning_off('header')}"
        )
    return shared
