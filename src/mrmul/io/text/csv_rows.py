"""Parsing the rows of a CSV or TSV file a block at a time. A quoted field may hold line breaks."""

import codecs
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from mrmul.io.text.arrow_strings import cut_out, scratch
from mrmul.io.text.dialect import split_fields
from mrmul.io.text.splits import TextFile, whole_lines
from mrmul_kernels.strings import text

_LONGEST_ROW, _LARGEST_PLAIN_BLOCK = 2**28, 2**22


def line_edges(block: bytes, delimiter: str | None = None) -> tuple[np.ndarray, int]:
    """The start and end of each line, or given a delimiter of each row, and where quoting goes wrong (or -1)."""
    data = np.frombuffer(block, np.uint8)
    edges = scratch(2 * (np.count_nonzero(data <= ord("\r")) + 1))
    count, fault = text.find_lines(data, ord(delimiter) if delimiter else -1, edges)
    return edges[:count], fault


def find_lines(block: bytes, delimiter: str | None = None) -> tuple[np.ndarray, np.ndarray, int]:
    """Like `line_edges`, with the starts and the ends apart."""
    edges, fault = line_edges(block, delimiter)
    return edges[0::2], edges[1::2], fault


@dataclass(frozen=True)
class CsvRows:
    """A file's rows, whose columns are known."""

    file: TextFile
    delimiter: str
    names: tuple[str, ...]
    width: int
    """How many fields a row has. Those beyond the names are empty."""
    quotes: bool
    advice_on_quotes: str
    comment_marks: tuple[str, ...] = ()
    """A row that starts with one of these, and has the wrong number of fields, is left out."""

    def whole_rows(self, offset: int, block: bytes) -> int:
        """Cut a block after its last whole row."""
        if not self.quotes or b'"' not in block:
            return whole_lines(offset, block)
        last = int(self._find(offset, block)[0][-1])
        if len(block) - last > _LONGEST_ROW:
            raise self._misquoted(offset + last, f"does not close within {_LONGEST_ROW >> 20} MiB")
        return last

    def parse(self, offset: int, stored: bytes, is_padded: bool) -> tuple[np.ndarray, list[pa.Array]]:
        """The offset of each row that is not empty, and the texts of each named column."""
        block = self.file.to_utf8(offset, stored)
        if block is stored and (plain := self._plain_rows(block)):
            offsets, fields = offset + plain[0], plain[1]
        else:
            starts, ends = self._find(offset, stored)
            if ends[-1] > len(stored):
                raise self._misquoted(offset + starts[-1], "never closes")
            offsets = offset + starts[ends > starts]
            fields = self._fields(block, offsets)
        if is_padded:
            fields = [pc.utf8_trim(field, " ") for field in fields]
        filled = np.array([pc.binary_length(field).to_numpy() > 0 for field in fields])
        if (beyond := np.flatnonzero(filled[len(self.names) :].any(axis=0))).size:
            raise self.uneven(offsets[beyond[0]], self.width)
        fields, kept = fields[: len(self.names)], filled.any(axis=0)
        return (offsets, fields) if kept.all() else (offsets[kept], [field.filter(kept) for field in fields])

    def _plain_rows(self, block: bytes) -> tuple[np.ndarray, list[pa.Array]] | None:
        """The rows' starts and the columns, if the block is of the usual kind, which a kernel splits."""
        if len(block) > _LARGEST_PLAIN_BLOCK or block.startswith(codecs.BOM_UTF8):
            return None
        data, starts, edges = np.frombuffer(block, np.uint8), scratch(len(block) + 1), scratch(2 * len(block))
        rows = text.find_fields(data, ord(self.delimiter), self.quotes, self.width, starts, edges)
        return (
            None if rows < 0 else (starts[:rows], cut_out(data, edges[: 2 * rows * self.width], self.width))
        )

    def _find(self, offset: int, block: bytes) -> tuple[np.ndarray, np.ndarray]:
        starts, ends, fault = find_lines(block, self.delimiter if self.quotes else None)
        if fault >= 0:
            raise self._misquoted(offset + fault, "closes before the end of its field")
        return starts, ends

    def _fields(self, block: bytes, offsets: np.ndarray) -> list[pa.Array]:
        names = [str(at) for at in range(self.width)]
        try:
            table = pa.csv.read_csv(
                pa.py_buffer(block),
                pa.csv.ReadOptions(use_threads=False, block_size=len(block) + 1, column_names=names),
                pa.csv.ParseOptions(
                    delimiter=self.delimiter, quote_char=self.quotes and '"', newlines_in_values=self.quotes
                ),
                pa.csv.ConvertOptions(check_utf8=False, column_types=dict.fromkeys(names, pa.large_string())),
            )
        except pa.ArrowInvalid:
            return self._uneven_fields(block, offsets)
        return [
            column.chunk(0) if column.num_chunks == 1 else column.combine_chunks() for column in table.columns
        ]

    def _uneven_fields(self, block: bytes, offsets: np.ndarray) -> list[pa.Array]:
        """Parse a block that Arrow refused, to allow for empty rows and empty fields beyond the last column."""
        starts, ends = self._find(0, block)
        texts = (block[start:end].decode() for start, end in zip(starts.tolist(), ends.tolist(), strict=True))
        rows = []
        for offset, line in zip(offsets.tolist(), filter(None, texts), strict=True):
            cells = split_fields(line, self.delimiter, self.quotes)
            is_long = len(cells) >= len(self.names)
            is_uneven = bool("".join(cells[self.width if is_long else 0 :]).strip())
            if is_uneven and not line.startswith(self.comment_marks):
                raise self.uneven(offset, len(cells))
            rows.append(cells if is_long and not is_uneven else [])
        return [
            pa.array([row[at] if at < len(row) else "" for row in rows], pa.large_string())
            for at in range(self.width)
        ]

    def _misquoted(self, offset: int, fault: str) -> ValueError:
        return self.file.error(
            offset, f"a quote {fault}. If quotes are plain text here, {self.advice_on_quotes}"
        )

    def uneven(self, offset: int, fields: int) -> ValueError:
        """The error for a row with another number of fields."""
        found = f"{fields} field{'s' * (fields != 1)} split by {self.delimiter!r}"
        return self.file.error(offset, f"the row has {found}, but the columns are {', '.join(self.names)}")
