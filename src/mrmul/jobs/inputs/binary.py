"""Arrow and Parquet files, split between their record batches or row groups."""

from __future__ import annotations

import io
import pickle
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import numpy as np
import pyarrow as pa

from mrmul.jobs.columns import PICKLED, as_column, holds_tuples, to_objects
from mrmul.jobs.inputs.base import InputFormat, Row, Split
from mrmul.jobs.inputs.files import InputFile

_ARROW_MAGIC, _PARQUET_MAGIC = b"ARROW1\0\0", b"PAR1\x15"
_ROWS_AT_ONCE = 2**14
_PLAIN_CLASSES = {
    "builtins": {"complex", "set", "frozenset", "bytearray", "range", "int", "float", "str", "list", "dict"},
    "collections": {"Counter", "OrderedDict", "defaultdict", "deque"},
    "datetime": {"date", "datetime", "time", "timedelta", "timezone"},
    "decimal": {"Decimal"},
    "fractions": {"Fraction"},
    "numpy": {"dtype", "ndarray"},
    "numpy._core.multiarray": {"scalar", "_reconstruct"},
    "numpy._core.numeric": {"_frombuffer"},  # from protocol 5, which is Python 3.14's default
    Row.__module__: {"Row"},
}


def is_binary(file: InputFile) -> bool:
    """Whether it is an Arrow or a Parquet file."""
    return file.magic.startswith((_ARROW_MAGIC, _PARQUET_MAGIC))


class _PlainUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if name not in _PLAIN_CLASSES.get(module, ()):
            raise ValueError(
                f"a file may hold only plain data, such as lists and dicts, not a {module}.{name}"
            )
        return super().find_class(module, name)


def check_plain(column: pa.Array) -> None:
    """Refuse pickles of anything but plain data, since loading those could run any code."""
    if column.type == PICKLED:
        for item in to_objects(column.field(0)):
            _PlainUnpickler(io.BytesIO(item)).load()
    elif pa.types.is_struct(column.type):
        for at in range(column.type.num_fields):
            check_plain(column.field(at))


@contextmanager
def _opened(file: InputFile) -> Iterator[Any]:
    """A Parquet or an Arrow reader, whose errors name the file."""
    try:
        with pa.OSFile(str(file.path)) as stream:
            if file.magic.startswith(b"PAR1"):
                from pyarrow import parquet

                yield parquet.ParquetFile(
                    stream, buffer_size=2**20, pre_buffer=False, page_checksum_verification=True
                )
            else:
                yield pa.ipc.open_file(stream)
    except (ValueError, OSError, pa.ArrowNotImplementedError, pickle.UnpicklingError) as error:
        raise ValueError(f"{file.path} is not a readable Arrow or Parquet file: {error}") from None


@dataclass(frozen=True)
class Binary(InputFormat):
    """Arrow and Parquet files. Rows of `key` and `value` are pairs; other rows are keyed by number."""

    as_rows: bool = False
    """Read even `key` and `value` as rows."""
    trusted: bool = False
    """Load any pickled object, and not only plain data."""

    def schema(self, file: InputFile) -> pa.Schema:
        """A file's columns."""
        with _opened(file) as reader:
            return reader.schema if _is_arrow(reader) else reader.schema_arrow

    def splits(self, file: InputFile, size: int) -> Iterator[Split]:
        """Runs of record batches or row groups. A split's detail is the number of its first row."""
        if not file.size:
            return
        with pa.memory_map(str(file.path)) as mapped, _opened(file) as reader:
            if _is_arrow(reader):
                skimmer = pa.ipc.open_file(mapped)
                batches = (skimmer.get_batch(at) for at in range(reader.num_record_batches))
                pieces = [(batch.num_rows, batch.nbytes) for batch in batches]
            else:
                groups = map(reader.metadata.row_group, range(reader.num_row_groups))
                pieces = [(group.num_rows, group.total_byte_size) for group in groups]
        first_rows = [0, *accumulate(rows for rows, _ in pieces)]
        start = held = 0
        for at, (_, stored) in enumerate(pieces):
            if held and held + stored > size:
                yield Split(file, start, at, first_rows[start])
                start, held = at, 0
            held += stored
        yield Split(file, start, len(pieces), first_rows[start])

    def read(self, split: Split) -> Iterator[tuple[Any, Any]]:
        """The split's rows."""
        row = split.detail
        for batch in self._batches(split):
            if batch.schema.names == ["key", "value"] and not self.as_rows:
                yield batch["key"], batch["value"]
            else:
                yield pa.array(np.arange(row, row + len(batch))), as_column(batch)
            row += len(batch)

    def objects(self, values: pa.Array) -> Iterable[Any]:
        """A table's rows are dicts, which list the columns when asked for one that does not exist."""
        objects = to_objects(values)
        is_table = pa.types.is_struct(values.type) and values.type != PICKLED and not holds_tuples(values)
        return map(Row, objects) if is_table and not values.null_count else objects

    def _batches(self, split: Split) -> Iterator[pa.RecordBatch]:
        chosen = range(split.start, split.end or 0)
        with _opened(split.file) as reader:
            if _is_arrow(reader):
                batches: Iterator[pa.RecordBatch] = map(reader.get_batch, chosen)
            else:
                batches = (
                    reader.iter_batches(_ROWS_AT_ONCE, chosen, use_threads=False) if chosen else iter(())
                )
            rows = 0
            for batch in batches:
                rows += len(batch)
                if not self.trusted:
                    batch.validate(full=True)  # the kernels rely on the offsets
                    check_plain(as_column(batch))
                yield from (batch[at : at + _ROWS_AT_ONCE] for at in range(0, len(batch), _ROWS_AT_ONCE))
            # No checksum covers a page's header, and a page of an unknown type is skipped.
            if not _is_arrow(reader) and rows != sum(reader.metadata.row_group(at).num_rows for at in chosen):
                raise ValueError("it is damaged: its pages do not hold the rows that its footer declares")


def _is_arrow(reader: Any) -> bool:
    return isinstance(reader, pa.ipc.RecordBatchFileReader)


@dataclass(frozen=True)
class BinaryOr(InputFormat):
    """`binary` for Arrow and Parquet files, and `other` for the rest."""

    other: InputFormat
    binary: Binary = Binary()

    def _format(self, file: InputFile) -> InputFormat:
        return self.binary if is_binary(file) else self.other

    def splits(self, file: InputFile, size: int) -> Iterable[Split]:
        """As the file's format has them."""
        return self._format(file).splits(file, size)

    def read(self, split: Split) -> Iterator[tuple[Any, Any]]:
        """As the file's format has them."""
        return self._format(split.file).read(split)

    def objects(self, values: pa.Array) -> Iterable[Any]:
        """Texts, or a table's rows."""
        return self.binary.objects(values)

    def place(self, split: Split, key: Any) -> str:
        """As the file's format has it."""
        return self._format(split.file).place(split, key)
