"""Output formats: each writes a reduce task's batches to a file."""

import json
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from mrmul.io.text.arrow_strings import TEXT, content
from mrmul.jobs.columns import holds_tuples, pickled, to_objects
from mrmul.jobs.inputs.binary import check_plain
from mrmul.jobs.pairs import Batch
from mrmul.jobs.quoting import quote
from mrmul.jobs.strings import paste
from mrmul.jobs.tables import Parquet

OutputFormat = Callable[[Path, Iterable[Batch]], None]
"""Writes all the batches of (keys, values) to a new file."""


def write_text(path: Path, batches: Iterable[Batch]) -> None:
    """Write lines of UTF-8: the key, a tab and the value. A tuple value has a tab between its fields."""
    with path.open("wb") as file:
        for keys, values in batches:
            file.write(content(paste([_field(keys), *_fields(values)], b"\t", b"\n")).data)


def _fields(values: pa.Array) -> list[pa.Array]:
    if holds_tuples(values):
        return [_field(field) for field in values.flatten()]
    if pa.types.is_struct(values.type):  # pickled, so some may be tuples
        rows = [row if isinstance(row, tuple) else (row,) for row in to_objects(values)]
        cells = quote(pa.array([_show(cell) for row in rows for cell in row], TEXT))
        bounds = pc.cumulative_sum(pa.array([0, *map(len, rows)]))
        return [pc.binary_join(pa.LargeListArray.from_arrays(bounds, cells), pa.scalar("\t", TEXT))]
    return [_field(values)]


def _field(column: pa.Array) -> pa.Array:
    if pa.types.is_integer(column.type):
        return column.cast(TEXT).fill_null("")
    if column.type != TEXT:
        return quote(pa.array(map(_show, to_objects(column)), TEXT))
    return quote(column.fill_null("") if column.null_count else column)


def _show(item: object) -> str:
    """A key or a field as text: JSON for a collection, and nothing for None."""
    if isinstance(item, bytes):
        return item.decode(errors="backslashreplace")
    if isinstance(item, tuple | list | dict | set | frozenset) or getattr(item, "ndim", 0) > 0:
        try:
            return json.dumps(item, ensure_ascii=False, default=_jsonable)
        except TypeError:  # a dict with keys that JSON cannot have
            return repr(item)
    return "" if item is None else str(item)


def _jsonable(item: object) -> object:
    if isinstance(item, set | frozenset):
        return sorted(item, key=repr)  # a set's own order differs from process to process
    return item.tolist() if hasattr(item, "tolist") else _show(item)


def write_arrow(path: Path, batches: Iterable[Batch]) -> None:
    """Write an Arrow file with the columns `key` and `value`, which may hold any plain data."""

    def checked(batch: Batch) -> Batch:
        for column in batch:
            check_plain(column)
        return batch

    write_any_arrow(path, map(checked, batches))


def write_any_arrow(path: Path, batches: Iterable[Batch]) -> None:
    """Like `write_arrow`, for any objects. A column whose type changes on the way is rewritten pickled."""
    rest: Iterator[Batch] = iter(batches)
    first = next(rest, (pa.array([], TEXT), pa.array([], TEXT)))
    is_mixed = [False, False]
    while odd := _write_while_alike(path, first, rest, is_mixed):
        rest = chain(_read_back(path), [odd], rest)
        first = next(rest)


def _write_while_alike(path: Path, first: Batch, rest: Iterator[Batch], is_mixed: list[bool]) -> Batch | None:
    """Write batches until one has other types than the first. Note which in `is_mixed`, and return it."""

    def stored(batch: Batch) -> pa.RecordBatch:
        both = [pickled(column) if mixed else column for column, mixed in zip(batch, is_mixed, strict=True)]
        return pa.record_batch(both, ["key", "value"])

    schema = stored(first).schema
    with pa.OSFile(str(path), "wb") as file, pa.ipc.new_file(file, schema) as writer:
        for batch in chain([first], rest):
            if (table := stored(batch)).schema != schema:
                for at in range(2):
                    is_mixed[at] |= table.schema.types[at] != schema.types[at]
                return batch
            writer.write_batch(table)
    return None


def _read_back(path: Path) -> Iterator[Batch]:
    """A file's batches. It is unlinked before the first is yielded, so that it can be rewritten."""
    with pa.OSFile(str(path)) as file:
        path.unlink()
        reader = pa.ipc.open_file(file)
        for at in range(reader.num_record_batches):
            yield tuple(reader.get_batch(at).columns)


def write_nothing(path: Path, batches: Iterable[Batch]) -> None:
    """Consume the batches and write no file, for a job that is run for its ledger or its side effects."""
    deque(batches, maxlen=0)


OUTPUT_FORMATS: dict[str, OutputFormat] = {
    "text": write_text,
    "arrow": write_arrow,
    "parquet": Parquet(),
    "none": write_nothing,
}
