"""Finding the columns of a CSV or TSV file. Its delimiter is the one that gives the most even rows."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from mrmul.io.text.csv_rows import find_lines
from mrmul.io.text.dialect import Merit, SampleRow, Sniffer, filled_width, split_fields
from mrmul.io.text.splits import HEAD_BYTES, Line, TextFile, whole_lines
from mrmul.runtime.options import spelt

_DELIMITERS = ",\t;|"
_NOTHING = f" \r\n{_DELIMITERS}".encode()
_SAMPLE_ROWS = 200
_EXCEL_HINT = re.compile(rb'"?sep=(.)"?\r?\n', re.IGNORECASE)


class CsvColumns(NamedTuple):
    """What must be known to parse any part of a CSV file."""

    delimiter: str
    names: tuple[str, ...]
    width: int
    """How many fields a row has. Those beyond the names are empty."""
    start: int
    """The offset after the header."""
    is_padded: bool
    """Whether there are spaces round the delimiters."""


class CsvHead(Sniffer):
    """The first rows of a CSV file. Its records are told from its titles by their number of fields."""

    def __init__(self, file: TextFile, delimiter: str | None, usual: str, header: bool, quotes: bool) -> None:
        blocks = file.blocks(0, None, whole_lines, HEAD_BYTES)
        offset, block = next((found for found in blocks if found.text.strip(_NOTHING)), (0, b""))
        block += next(blocks, (0, b""))[1]  # A last line with no line break comes on its own.
        if hint := _EXCEL_HINT.match(block):
            delimiter, offset, block = delimiter or hint[1].decode(), offset + hint.end(), block[hint.end() :]
        usual = "\t" if ".tsv" in file.path.name.lower() else usual
        self.delimiters = delimiter or dict.fromkeys(
            [usual, *(one for one in _DELIMITERS if one.encode() in block)]
        )
        self._file, self._header = file, header
        self._rows = {one: list(_rows(file, offset, block, one, quotes)) for one in self.delimiters}

    def merit(self, delimiter: str) -> Merit:
        width, share = _usual_width(self._rows[delimiter])
        table = _without_titles(self._rows[delimiter], header=True)
        return (share + (len(table[0].fields) == width) if width > 1 and table else 0,)

    def sample(self, delimiter: str) -> tuple[list[SampleRow], list[SampleRow]]:
        table = _without_titles(self._rows[delimiter], self._header)
        return table[: self._header], table[self._header :]

    def columns(self) -> CsvColumns:
        """Name the columns, and find where the records start."""
        delimiter, header, records = self.sniff()
        if not (header or records):
            return CsvColumns(delimiter, (), 0, 0, False)
        first = header.fields if header else records[0].fields
        cells = first[: max(filled_width(fields) for fields in (first, *(row.fields for row in records)))]
        names = tuple((cell.strip() if header else "") or f"column_{at}" for at, cell in enumerate(cells, 1))
        if repeated := [name for name, count in Counter(names).items() if count > 1]:
            raise ValueError(
                f"{self._file.path} has two columns called {repeated[0]!r}. "
                f"If it has no header, give {spelt('header', False)}"
            )
        is_padded = len(cells) > 1 and all(cell.startswith(" ") for cell in cells[1:])
        start = header.line.stop if header else records[0].line.start
        return CsvColumns(delimiter, names, len(first), start, is_padded)


def _rows(file: TextFile, offset: int, block: bytes, delimiter: str, quotes: bool) -> Iterator[SampleRow]:
    starts, ends, fault = find_lines(block, delimiter if quotes else None)
    count = np.searchsorted(starts, len(block) - len(block.lstrip(_NOTHING))) + _SAMPLE_ROWS
    for start, end in zip(starts[:count].tolist(), ends[:count].tolist(), strict=True):
        text = file.to_utf8(offset + start, block[start:end]).decode()
        line = Line(offset + start, offset + (start if end > len(block) else end), text)
        yield SampleRow(line, split_fields(text, delimiter, quotes))
    if fault >= 0 and starts.size < count:
        # The sample stops at a misplaced quote. This row stands for the rest, so that reading reports it.
        rest = offset + int(ends.max(initial=0))
        yield SampleRow(Line(rest, rest, "?"), ["?"])


def _usual_width(rows: Sequence[SampleRow]) -> tuple[int, float]:
    """Find the most common number of fields, and the share of the rows that have it."""
    widths = Counter(len(row.fields) for row in rows if filled_width(row.fields))
    width = max(widths, key=lambda width: (widths[width], width), default=0)
    return width, widths[width] / max(widths.total(), 1)


def _without_titles(rows: Sequence[SampleRow], header: bool) -> list[SampleRow]:
    """Drop the titles above the table, and its empty rows."""
    width, first = _usual_width(rows)[0], 0
    if width > 1:
        first = next((at for at in range(len(rows)) if not _is_title(rows[at : at + 2], width, header)), 0)
    return [row for row in rows[first:] if filled_width(row.fields)]


def _is_title(rows: Sequence[SampleRow], width: int, header: bool) -> bool:
    """Say whether the first of two rows is empty, a title or a comment."""
    fields = rows[0].fields
    if len(fields) == width:
        return filled_width(fields) <= header
    return filled_width(fields) <= 1 or fields[0].startswith("#") or not filled_width(rows[-1].fields)
