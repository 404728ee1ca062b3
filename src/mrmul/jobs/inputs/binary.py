"""Arrow and Parquet files, split between their record batches or row groups."""

import io
import pickle
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from typing import cast

import numpy as np
import pyarrow as pa

from mrmul.io.damage import refusing
from mrmul.io.formats.parquet_file import ParquetReader, RowGroup
from mrmul.jobs.columns import PICKLED, as_column, holds_tuples, to_objects
from mrmul.jobs.inputs.base import Column, InputFormat, Row, Split
from mrmul.jobs.inputs.files import ARROW_MAGIC, InputFile
from mrmul.jobs.inputs.tables import InputTable

_PARQUET_MAGIC = b"PAR1\x15"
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
    """Say whether a file is Arrow or Parquet, by its first bytes."""
    return file.magic.startswith((ARROW_MAGIC, _PARQUET_MAGIC))


class _PlainUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> object:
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


class _ArrowReader:
    """An Arrow file, read as a `ParquetReader` is. Its record batches are its row groups."""

    def __init__(self, path: Path, stream: pa.NativeFile) -> None:
        self._path, self._reader = path, pa.ipc.open_file(stream)
        self.schema = self._reader.schema

    def row_groups(self) -> list[RowGroup]:
        with pa.memory_map(str(self._path)) as mapped:  # A mapped batch is measured without being read.
            batches = map(pa.ipc.open_file(mapped).get_batch, range(self._reader.num_record_batches))
            return [RowGroup(batch.num_rows, batch.nbytes) for batch in batches]

    def batches(self, size: int, groups: Sequence[int]) -> Iterator[pa.RecordBatch]:
        return map(self._reader.get_batch, groups)  # Whole, whatever the size.


@contextmanager
def _opened(file: InputFile) -> Iterator[_ArrowReader | ParquetReader | InputTable]:
    """Open an Arrow or Parquet file, so that its errors name it."""
    if isinstance(file, InputTable):
        yield file
        return
    errors = ValueError, OSError, pa.ArrowNotImplementedError, pickle.UnpicklingError
    with (
        refusing(f"{file.path} is not a readable Arrow or Parquet file", *errors),
        pa.OSFile(str(file.path)) as stream,
    ):
        yield ParquetReader(stream) if file.magic.startswith(b"PAR1") else _ArrowReader(file.path, stream)


@dataclass(frozen=True)
class Binary(InputFormat):
    """Arrow and Parquet files. Rows of `key` and `value` are pairs; other rows are keyed by number."""

    reads_tables = True
    as_rows: bool = False
    """Read even `key` and `value` as rows."""
    trusted: bool = False
    """Load any pickled object, and not only plain data."""

    def schema(self, file: InputFile) -> pa.Schema:
        """Read the names and types of a file's columns."""
        with _opened(file) as reader:
            return reader.schema

    def splits(self, file: InputFile, size: int) -> Iterator[Split]:
        """Cut a file between record batches or row groups. A split's detail is the number of its first row."""
        if not file.size:
            return
        with _opened(file) as reader:
            groups = reader.row_groups()
        first_rows = [0, *accumulate(group.rows for group in groups)]
        start = held = 0
        for at, group in enumerate(groups):
            if held and held + group.size > size:
                yield Split(file, start, at, first_rows[start])
                start, held = at, 0
            held += group.size
        yield Split(file, start, len(groups), first_rows[start])

    def read(self, split: Split) -> Iterator[tuple[Column, Column]]:
        row = cast(int, split.detail)
        for batch in self._batches(split):
            if batch.schema.names == ["key", "value"] and not self.as_rows:
                yield batch["key"], batch["value"]
            else:
                yield pa.array(np.arange(row, row + len(batch))), as_column(batch)
            row += len(batch)

    def objects(self, values: pa.Array) -> Iterable[object]:
        objects = to_objects(values)
        is_table = pa.types.is_struct(values.type) and values.type != PICKLED and not holds_tuples(values)
        return map(Row, objects) if is_table and not values.null_count else objects

    def _batches(self, split: Split) -> Iterator[pa.RecordBatch]:
        with _opened(split.file) as reader:
            for batch in reader.batches(_ROWS_AT_ONCE, range(split.start, split.end or 0)):
                if not self.trusted:
                    batch.validate(full=True)  # the kernels rely on the offsets
                    check_plain(as_column(batch))
                yield from (batch[at : at + _ROWS_AT_ONCE] for at in range(0, len(batch), _ROWS_AT_ONCE))


@dataclass(frozen=True)
class BinaryOr(InputFormat):
    """Reads Arrow and Parquet files with `binary`, and all other files with `other`."""

    reads_tables = True
    other: InputFormat
    binary: Binary = Binary()

    def _format(self, file: InputFile) -> InputFormat:
        return self.binary if is_binary(file) else self.other

    def splits(self, file: InputFile, size: int) -> Iterable[Split]:
        return self._format(file).splits(file, size)

    def read(self, split: Split) -> Iterator[tuple[Column, Column]]:
        return self._format(split.file).read(split)

    def objects(self, values: pa.Array) -> Iterable[object]:
        return self.binary.objects(values)

    def place(self, split: Split, key: object) -> str:
        return self._format(split.file).place(split, key)
