"""CSV and TSV. A quoted field may hold line breaks, so splits are cut by reading the file through once."""

from collections.abc import Iterable, Iterator
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from mrmul.io.text.dialect import split_fields
from mrmul.io.text.splits import BLOCK_BYTES, whole_lines
from mrmul.jobs import strings
from mrmul.jobs.columns import as_column, to_objects
from mrmul.jobs.inputs.base import InputFormat, Row, Split
from mrmul.jobs.inputs.csv_columns import CsvColumns, CsvHead
from mrmul.jobs.inputs.files import InputFile
from mrmul.jobs.pairs import Batch

_LONGEST_ROW = 2**28


@dataclass(frozen=True)
class Csv(InputFormat):
    """Rows keyed by byte offset. A value is a dict of texts by column name, or in batches a struct."""

    delimiter: str | None = None
    """By default it is found from the first rows: a comma, a tab, a semicolon or a bar."""
    _: KW_ONLY
    header: bool = True
    """Whether the first row names the columns. If not, they are `column_1`, `column_2`, ..."""
    quotes: bool = True
    """Whether a field that opens with a double quote runs to the closing one."""
    usual_delimiter: str = ","
    """The delimiter that wins if no other does better."""

    def __post_init__(self) -> None:
        if self.delimiter is not None and (len(self.delimiter.encode()) != 1 or self.delimiter in '"\r\n\0'):
            raise ValueError(f"a delimiter is one ASCII character, such as , or ;, not {self.delimiter!r}")

    def columns(self, file: InputFile) -> CsvColumns:
        """Find a file's delimiter and columns from its first rows."""
        return CsvHead(file, self.delimiter, self.usual_delimiter, self.header, self.quotes).columns()

    def splits(self, file: InputFile, size: int) -> Iterator[Split]:
        """Cut a file between rows. A split's detail is the file's `CsvColumns`."""
        columns = self.columns(file)
        if not columns.names:
            return
        start = columns.start
        if file.is_splittable and file.size > size:
            whole = partial(self._whole_rows, file, columns)
            for offset, block in file.blocks(start, None, whole, min(-(-size // 8), BLOCK_BYTES)):
                if offset + len(block) - start > size and offset > start:
                    yield Split(file, start, offset, columns)
                    start = offset
        yield Split(file, start, None, columns)

    def read(self, split: Split) -> Iterator[Batch]:
        file, columns = split.file, cast(CsvColumns, split.detail)
        whole = partial(self._whole_rows, file, columns)
        for offset, stored in file.blocks(split.start, split.end, whole, 4 * BLOCK_BYTES):
            starts, ends = self._rows(file, columns, offset, stored)
            if ends[-1] > len(stored):
                raise _misquoted(file, offset + starts[-1], "never closes")
            offsets = offset + starts[ends > starts]
            fields = self._parse(file.to_utf8(offset, stored), file, columns, offsets)
            yield _filled_rows(file, columns, offsets, fields)

    def objects(self, values: pa.Array) -> Iterable[Row]:
        names = [field.name for field in values.type]
        return (
            Row(zip(names, cells, strict=True))
            for cells in zip(*map(to_objects, values.flatten()), strict=True)
        )

    def place(self, split: Split, key: object) -> str:
        return split.file.place(cast(int, key))

    def _whole_rows(self, file: InputFile, columns: CsvColumns, offset: int, block: bytes) -> int:
        if not self.quotes or b'"' not in block:
            return whole_lines(offset, block)
        last = int(self._rows(file, columns, offset, block)[0][-1])
        if len(block) - last > _LONGEST_ROW:
            raise _misquoted(file, offset + last, f"does not close within {_LONGEST_ROW >> 20} MiB")
        return last

    def _rows(
        self, file: InputFile, columns: CsvColumns, offset: int, block: bytes
    ) -> tuple[np.ndarray, np.ndarray]:
        starts, ends, fault = strings.find_lines(block, columns.delimiter if self.quotes else None)
        if fault >= 0:
            raise _misquoted(file, offset + fault, "closes before the end of its field")
        return starts, ends

    def _parse(
        self, block: bytes, file: InputFile, columns: CsvColumns, offsets: np.ndarray
    ) -> list[pa.Array]:
        names = [str(at) for at in range(columns.width)]
        try:
            table = pa.csv.read_csv(
                pa.py_buffer(block),
                pa.csv.ReadOptions(use_threads=False, block_size=len(block) + 1, column_names=names),
                pa.csv.ParseOptions(
                    delimiter=columns.delimiter,
                    quote_char=self.quotes and '"',
                    newlines_in_values=self.quotes,
                ),
                pa.csv.ConvertOptions(check_utf8=False, column_types=dict.fromkeys(names, strings.TEXT)),
            )
        except pa.ArrowInvalid:
            return self._parse_uneven(block, file, columns, offsets)
        return [as_column(column) for column in table.columns]

    def _parse_uneven(
        self, block: bytes, file: InputFile, columns: CsvColumns, offsets: np.ndarray
    ) -> list[pa.Array]:
        """Parse a block that Arrow refused, to allow for empty rows and empty fields beyond the last column."""
        starts, ends = self._rows(file, columns, 0, block)
        texts = strings.slices(np.frombuffer(block, np.uint8), starts[ends > starts], ends[ends > starts])
        rows = []
        for offset, text in zip(offsets.tolist(), to_objects(texts), strict=True):
            cells = split_fields(text, columns.delimiter, self.quotes)
            if "".join(cells[columns.width if len(cells) >= len(columns.names) else 0 :]).strip():
                raise _uneven(file, columns, offset, len(cells))
            rows.append(cells if len(cells) >= len(columns.names) else [])
        return [
            pa.array([row[at] if at < len(row) else "" for row in rows], strings.TEXT)
            for at in range(columns.width)
        ]


def _filled_rows(file: InputFile, columns: CsvColumns, offsets: np.ndarray, fields: list[pa.Array]) -> Batch:
    if columns.is_padded:
        fields = [pc.utf8_trim(field, " ") for field in fields]
    filled = np.array([np.diff(strings.unpack(field)[0]) > 0 for field in fields])
    if (beyond := np.flatnonzero(filled[len(columns.names) :].any(axis=0))).size:
        raise _uneven(file, columns, offsets[beyond[0]], columns.width)
    rows, kept = pa.StructArray.from_arrays(fields[: len(columns.names)], columns.names), filled.any(axis=0)
    return pa.array(offsets[kept]), rows if kept.all() else rows.filter(kept)


def _misquoted(file: InputFile, offset: int, fault: str) -> ValueError:
    return file.error(offset, f"a quote {fault}. If quotes are plain text here, say --no-quotes")


def _uneven(file: InputFile, columns: CsvColumns, offset: int, fields: int) -> ValueError:
    found = f"{fields} field{'s' * (fields != 1)} split by {columns.delimiter!r}"
    return file.error(offset, f"the row has {found}, but the columns are {', '.join(columns.names)}")
