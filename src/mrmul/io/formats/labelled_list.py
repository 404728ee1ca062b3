"""Lists of labelled entries in text: CSV, TSV, and edge lists such as mcl's abc."""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import chain, dropwhile, islice, takewhile

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mrmul.io.formats.column_names import column_names, known_names, value_columns
from mrmul.io.formats.edge_list_head import advice_on_header, commented_names, counts_columns, stands_apart
from mrmul.io.formats.labelled import Records, Table
from mrmul.io.options import ReadOptions
from mrmul.io.sinks import Target
from mrmul.io.sources import ValueFinding
from mrmul.io.text.csv_columns import CsvHead
from mrmul.io.text.csv_rows import CsvRows, find_lines
from mrmul.io.text.dialect import BLANKS, Dialect, SampleRow, filled_width, split_fields
from mrmul.io.text.fields import Notation, is_number, normal_form
from mrmul.io.text.lines import LineSink
from mrmul.io.text.splits import SPLIT_BYTES, TextFile, TextSplit
from mrmul.io.text.statements import statement_in
from mrmul.io.text.weights import check_grouping, form_of_integers, may_group
from mrmul.matrix.coo import Entries
from mrmul.runtime.comm import Group
from mrmul_kernels.text.parse import GROUPED, GROUPED_WITH_ZERO, SMALL_INTEGER, UNGROUPED

_TEXT = pa.large_string()
_COMMENT_MARKS = ("#", "%")
_SURE_COMMENT = r"^[#%]([#%\s]|$)"
# A spreadsheet would run these. An apostrophe before one keeps it text, and is dropped again in reading.
_FORMULA, _NEGATIVE_NUMBER = r"'*(\s*[=+@-]|[\t\r])", r"^-\d+$"
_NEEDS_QUOTES = r'[,;|"\t\r\n]|^[\s#%\x{feff}]|\s$'
_FORMS = {
    SMALL_INTEGER: r"^\s*[+-]?\d{1,3}\s*$",
    GROUPED: r"^\s*[+-]?[1-9]\d{0,2}\.\d\d[1-9]\s*$",
    GROUPED_WITH_ZERO: r"^\s*[+-]?[1-9]\d{0,2}\.\d\d0\s*$",
}
_SAMPLE_LINES = 200


class LabelledList(Table):
    """Every rank reads through the file to find where its rows end, and parses its share of the blocks."""

    def __init__(self, file: TextFile, options: ReadOptions) -> None:
        self.path, self._file, self._options = file.path, file, options
        self.description, self._is_abc = file.described("labelled list"), ".abc" in file.path.suffixes
        self._delimiter, rows = self._sniff(quotes=not self._is_abc)
        rows = list(dropwhile(self._is_comment, rows))
        if not rows or len(rows[0].fields) < 2:
            found = f", but found {rows[0].line.text[:60]!r}" if rows else ""
            raise file.error(rows[0].line.start if rows else 0, f"expected two labels and any weight{found}")
        first, table = rows[0], Dialect(self._delimiter, None, rows)
        above = [line.text for line in takewhile(lambda line: line.start < first.line.start, file.lines())]
        has_header = self._has_header(table) if options.header is None else options.header
        width = max(2, *(filled_width(row.fields) for row in rows[:2]))
        self.stated, self._sample = statement_in(above), table.rows[has_header:]
        self.names = (
            [name.strip() for name in first.fields[:width]] if has_header else commented_names(above, table)
        )
        self.first_row = [*next(iter(self._sample), []), *[""] * width][:width]
        self._start, self._may_have_comments = (
            first.line.stop if has_header else first.line.start,
            not has_header,
        )
        self._notation, self._forms = Notation(), set[ValueFinding]()
        telling = table.rows[:1] if has_header else table.rows
        self._is_padded = all(field.startswith(" ") for row in telling for field in row[1:width])
        names = tuple(self.names or (f"column {at + 1}" for at in range(width)))
        quotes, advice = bool(self._delimiter) and not self._is_abc, "end the file's name in .abc"
        self._rows = CsvRows(
            file, self._delimiter or " ", names, max(width, len(first.fields)), quotes, advice, _COMMENT_MARKS
        )

    def _sniff(self, quotes: bool) -> tuple[str, list[SampleRow]]:
        """The delimiter, and the first rows below any titles."""
        head = CsvHead(self._file, None, "\t" if not quotes else ",", True, quotes)
        if max(map(head.merit, head.delimiters)) > (0.5,):
            delimiter, header, records = head.sniff()
            return delimiter, [*filter(None, [header]), *records]
        lines = list(islice(self._file.lines(), _SAMPLE_LINES))
        delimiter = " " if quotes and lines and lines[-1].text.startswith('"') else BLANKS  # as R writes
        return delimiter, [
            SampleRow(line, split_fields(line.text, delimiter) if delimiter else line.text.split())
            for line in lines
        ]

    @staticmethod
    def _is_comment(row: SampleRow) -> bool:
        """A line such as `#tag,alice,1` is a record."""
        text, fields = row.line.text, row.fields
        is_record = len(fields) > 1 and (
            any(map(is_number, fields)) or (len(fields) == 2 and known_names(fields) < 2)
        )
        return text.startswith(_COMMENT_MARKS) and (bool(re.match(_SURE_COMMENT, text)) or not is_record)

    def _has_header(self, table: Dialect) -> bool:
        first, *rest = ([field.strip() for field in row] for row in table.rows)
        are_numbers = [
            bool(rest) and all(is_number(row[at]) for row in rest if len(row) > at and row[at])
            for at in range(filled_width(first))
        ]
        is_numbered = counts_columns(first) and table.delimiter != BLANKS  # as pandas writes
        if any(map(is_number, first)):
            if not is_numbered or (all(are_numbers) and not stands_apart(table)):
                return False
            if not all(are_numbers):
                return True
        elif (
            any(are_numbers)
            or known_names(first) > 1
            or set(first) & set(map(str, self._options.columns or ()))
            or (len(first) > 2 and not rest)
        ):
            return True
        elif self._is_abc or not table.delimiter or set(first) & {field for row in rest for field in row}:
            return False
        line = table.records[0].line
        raise self._file.error(line.start, f"{line.text[:60]!r} may be a header: {advice_on_header()}")

    def parts(self, chosen: Sequence[int], rank: int, ranks: int) -> Iterator[Callable[[], Records]]:
        if len(chosen) > 2:
            weights = (row[at].strip() for row in self._sample for at in chosen[2:] if at < len(row))
            self._notation = Notation.of_weights(weights, self._options)
        for number, split in enumerate(
            self._file.blocks(self._start, None, self._rows.whole_rows, SPLIT_BYTES)
        ):
            if number % ranks == rank:
                yield partial(self._parse, split, chosen)

    def _parse(self, split: TextSplit, chosen: Sequence[int]) -> Records:
        offsets, fields = (
            self._rows.parse(*split, self._is_padded) if self._delimiter else self._words(*split)
        )
        if self._may_have_comments and any(mark.encode() in split.text for mark in _COMMENT_MARKS):
            kept = pc.invert(pc.match_substring_regex(fields[0], r"^[#%](\s|$)"))
            offsets, fields = (
                offsets[kept.to_numpy(zero_copy_only=False)],
                [field.filter(kept) for field in fields],
            )
        return Records(
            split.offset, [fields[at] for at in chosen], lambda k: self._file.place(offsets.item(k)), offsets
        )

    def _words(self, offset: int, block: bytes) -> tuple[np.ndarray, list[pa.Array]]:
        """Like `CsvRows.parse`, where any run of blanks parts the fields."""
        starts, width = find_lines(self._file.to_utf8(offset, block))[0], len(self.first_row)
        buffers = [None, pa.py_buffer(np.append(starts, len(block))), pa.py_buffer(block)]
        lines = pc.ascii_trim_whitespace(pa.Array.from_buffers(_TEXT, starts.size, buffers))
        words = pc.ascii_split_whitespace(lines)
        counts = pc.list_value_length(words).to_numpy()
        for k in np.flatnonzero(counts != width).tolist():
            if (line := lines[k].as_py()) and not line.startswith(_COMMENT_MARKS):
                raise self._rows.uneven(offset + starts[k], counts[k])
        words = words.filter(counts == width)
        return offset + starts[counts == width], [pc.list_element(words, at) for at in range(width)]

    def labels(self, distinct: pa.Array) -> pa.Array:
        return pc.replace_substring_regex(distinct, f"^'({_FORMULA})", r"\1", max_replacements=1)

    def numbers(self, column: pa.Array, records: Records) -> np.ndarray:
        weights = self._parsed(column, records.place)
        if weights.size and self._options.thousands is None and may_group(self._delimiter):
            assert records.offsets is not None
            forms = {form_of_integers(weights): 0} if weights.dtype.kind == "i" else _first_forms(column)
            self._forms.update([ValueFinding(form, records.offsets.item(k)) for form, k in forms.items()])
        return weights

    def check_weights(self, group: Group) -> None:
        first = dict(sorted(chain(*group.allgather(self._forms)), reverse=True))
        check_grouping(self._file, self._delimiter, first)

    def _parsed(self, column: pa.Array, place: Callable[[int], str]) -> np.ndarray:
        marks = self._notation.decimal_mark, self._notation.thousands
        for kind in (pa.int64(), pa.float64()) if marks == (".", "") else ():
            if kind == pa.float64() or not pc.match_substring_regex(column[:64], "[.eEx]").true_count:
                try:
                    return column.cast(kind).to_numpy()
                except pa.ArrowInvalid:
                    continue
        encoded = column.dictionary_encode()
        forms = [normal_form(text.strip(), *marks) for text in encoded.dictionary.to_pylist()]
        if None in forms:
            k = encoded.indices.index(forms.index(None)).as_py()
            text = column[k].as_py()
            raise ValueError(
                f"{place(k)}: the weight {text!r} is not a number{self._notation.advice(text.strip())}"
            )
        return np.array(
            [
                int(form) if re.fullmatch(r"[+-]?\d{1,18}", form) else float(form)
                for form in filter(None, forms)
            ]
        )[encoded.indices]


def _first_forms(weights: pa.Array) -> dict[int, int]:
    """The first weight of each form, or only an UNGROUPED one, which ends all doubt."""
    for some in (weights[:_SAMPLE_LINES], weights):  # Most lists end it at once.
        if (k := pc.match_substring_regex(some, "|".join(_FORMS.values())).index(False).as_py()) >= 0:
            return {UNGROUPED: k}
    found = {
        form: pc.match_substring_regex(weights, pattern).index(True).as_py()
        for form, pattern in _FORMS.items()
    }
    return {form: k for form, k in found.items() if k >= 0}


class LabelledListSink(LineSink):
    """Writes labelled triplets under a plain header."""

    delimiter = "\t"

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        assert target.labels is not None
        rows, columns = target.labels
        self._fields = [fields := _escaped(rows), fields if columns is rows else _escaped(columns)]

    def header(self, nnz: int) -> str:
        return self.delimiter.join(column_names(self.target.dtype, has_labels=True)) + "\n"

    def lines(self, entries: Entries) -> memoryview:
        parts = value_columns(entries.values)
        numbers = [
            pa.array(part.astype({"b": np.uint8, "f": float}.get(part.dtype.kind, part.dtype))).cast(_TEXT)
            for part in parts
        ]
        fields = [
            *(labels.take(ids) for labels, ids in zip(self._fields, entries[:2], strict=True)),
            *numbers,
        ]
        lines = _pasted(_pasted(*fields, between=self.delimiter), "\n")
        return memoryview(lines.buffers()[2])[: pc.sum(pc.binary_length(lines)).as_py()]


class LabelledCsvSink(LabelledListSink):
    """Writes them with commas."""

    delimiter = ","


def _pasted(*parts: pa.Array | str, between: str = "") -> pa.Array:
    texts = (pa.scalar(part, _TEXT) if isinstance(part, str) else part for part in (*parts, between))
    return pc.binary_join_element_wise(*texts)


def _escaped(labels: pa.Array) -> pa.Array:
    texts = labels.cast(_TEXT)
    if pa.types.is_integer(labels.type) or pa.types.is_floating(labels.type):
        return texts
    runs = pc.and_not(
        *(pc.match_substring_regex(texts, pattern) for pattern in (f"^{_FORMULA}", _NEGATIVE_NUMBER))
    )
    texts = pc.replace_with_mask(texts, runs, _pasted("'", texts.filter(runs)))
    needs_quotes = pc.match_substring_regex(texts, _NEEDS_QUOTES)
    quoted = _pasted('"', pc.replace_substring(texts.filter(needs_quotes), '"', '""'), '"')
    return pc.replace_with_mask(texts, needs_quotes, quoted)
