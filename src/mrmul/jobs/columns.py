"""Converting a job's keys and values between Python objects and Arrow columns, without loss.

A tuple is a struct with the fields "0", "1", ... Objects that share no Arrow type are pickled.
"""

import pickle
from collections.abc import Sequence
from contextlib import suppress
from operator import countOf
from typing import Any

import numpy as np
import pyarrow as pa

from mrmul.io.text.arrow_strings import BYTES, TEXT
from mrmul.jobs.strings import slices

type Item = Any
"""A key or a value, of whatever type the user's job gives it."""

PICKLED = pa.struct([("mrmul.pickle", BYTES)])
_ARROW_TYPES = {
    str: TEXT,
    bytes: BYTES,
    int: pa.int64(),
    float: pa.float64(),
    bool: pa.bool_(),
    type(None): pa.null(),
}
_WIDER_TYPES = {pa.string(): TEXT, pa.string_view(): TEXT, pa.binary(): BYTES, pa.binary_view(): BYTES}


def to_column(objects: Sequence[Item]) -> pa.Array:
    """The column from which `to_objects` gives these objects back."""
    kind = type(objects[0]) if objects else type(None)
    if kind is str:
        with suppress(TypeError, ValueError):
            return _join_texts(objects)
    if countOf(map(type, objects), kind) == len(objects):  # exact types, so that True does not become 1
        with suppress(OverflowError, UnicodeError):
            if kind in _ARROW_TYPES:
                return pa.array(objects, _ARROW_TYPES[kind], from_pandas=False)
        if kind is tuple and objects[0] and len(set(map(len, objects))) == 1:
            return tuples([to_column([row[at] for row in objects]) for at in range(len(objects[0]))])
    return _pickle(objects)


def _join_texts(texts: Sequence[str]) -> pa.Array:
    """A column of texts, checked and copied by one `join`. It raises unless all are texts without a NUL."""
    data = np.frombuffer("\0".join(texts).encode(), np.uint8)
    if (gaps := np.flatnonzero(data == 0)).size != len(texts) - 1:
        raise ValueError("a text holds a NUL")
    return slices(data, np.append(0, gaps + 1), np.append(gaps, data.size))


def _pickle(objects: Sequence[object]) -> pa.Array:
    return pa.StructArray.from_arrays([pa.array(map(pickle.dumps, objects), BYTES)], type=PICKLED)


def pickled(column: pa.Array) -> pa.Array:
    """The column with every item pickled, so that its type agrees with any other such column's."""
    return column if column.type == PICKLED else _pickle(to_objects(column))


def tuples(fields: Sequence[pa.Array]) -> pa.Array:
    """The column of tuples with these fields."""
    return pa.StructArray.from_arrays(fields, [str(at) for at in range(len(fields))])


def holds_tuples(column: pa.Array) -> bool:
    """Whether the column's items are tuples."""
    kind = column.type
    named = pa.types.is_struct(kind) and [field.name for field in kind]
    return bool(named) and named == [str(at) for at in range(kind.num_fields)] and not column.null_count


def to_objects(column: pa.Array) -> list[Item]:
    """A column's items as Python objects. Structs other than tuples become dicts."""
    kind = column.type
    if kind == PICKLED:
        return list(map(pickle.loads, to_objects(column.field(0))))
    if holds_tuples(column):
        return list(zip(*map(to_objects, column.flatten()), strict=True))
    if kind in _ARROW_TYPES.values() and not column.null_count:
        return column.to_numpy(zero_copy_only=False).tolist()
    return column.to_pylist()


def as_column(given: object) -> pa.Array:
    """What a user gave as a column (a list, a tuple of columns, a table or an array), as one Arrow array."""
    if isinstance(given, tuple):
        return tuples([as_column(field) for field in given])
    if isinstance(given, list):
        return to_column(given)
    if isinstance(given, pa.RecordBatch | pa.Table):
        return pa.StructArray.from_arrays([as_column(field) for field in given.columns], given.schema.names)
    column = given if isinstance(given, pa.Array | pa.ChunkedArray) else pa.array(given)
    if pa.types.is_dictionary(column.type):
        # Arrow cannot decode a dictionary of views, so its values are widened first.
        kind = _WIDER_TYPES.get(column.type.value_type, column.type.value_type)
        column = column.cast(pa.dictionary(column.type.index_type, kind)).cast(kind)
    if column.type in _WIDER_TYPES:  # the kernels take 64-bit offsets
        column = column.cast(_WIDER_TYPES[column.type])
    if isinstance(column, pa.ChunkedArray):
        return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    return column


def native(column: pa.Array) -> pa.Array:
    """The column in Arrow's own types, with nothing pickled, as a function over batches gets it."""
    if holds_tuples(column):
        return tuples([native(field) for field in column.flatten()])
    return as_column(pa.array(to_objects(column))) if column.type == PICKLED else column


def concatenate(columns: Sequence[pa.Array]) -> pa.Array:
    """The columns end to end. Where their types differ, each item keeps its own."""
    if len(columns) == 1:
        return columns[0]
    if len({column.type for column in columns}) == 1:
        return pa.concat_arrays(columns)
    return to_column([item for column in columns for item in to_objects(column)])
