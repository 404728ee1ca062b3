"""Edge lists and triplets in text: SNAP, CSV, TSV and the like."""

import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import chain

import numpy as np

from mrmul.io.formats.column_names import (
    choose_columns,
    column_names,
    kind_column,
    names_ids,
    unclear_columns,
)
from mrmul.io.formats.edge_list_head import (
    Head,
    Sizes,
    advice_on_header,
    commented_names,
    counts_columns,
    declared_sizes,
    read_head,
    split_alone,
    stands_apart,
)
from mrmul.io.formats.triplets import GRAPH_KINDS, TripletSource, advice_on_names
from mrmul.io.options import ReadOptions
from mrmul.io.sources import Refuse, ValueFinding
from mrmul.io.text.dialect import BLANKS, Dialect, SampleRow
from mrmul.io.text.fields import Field, LineParser, Notation, ParsedLines, advice_on_grouping, values_of
from mrmul.io.text.lines import LineSink, LineSource
from mrmul.io.text.splits import Line, TextFile, TextSplit
from mrmul.io.text.statements import SHAPE_LINE, Statement, statement_in
from mrmul.io.text.weights import Weights
from mrmul.matrix.coo import Entries
from mrmul.runtime.options import spelt
from mrmul_kernels.text.parse import FLOAT, IGNORED, INTEGER, NATURAL

_ROUND_THOUSANDS = re.compile(r"[1-9]\d{0,2}[.,]000")
_MOST_COLUMNS = 1000


class EdgeListSource(LineSource, TripletSource):
    """Reads an edge list. Its weights are integers if all are written so, and otherwise float64."""

    _weights: Weights | None = None
    _declared: Sizes | None = None
    """What the first line would declare, if it were one of sizes."""
    _may_have_header = False
    """Whether the first edge is also what pandas writes as a header."""
    _undirected_line: re.Pattern[bytes] | None = None
    """Matches a line whose Type column says Undirected."""

    def __init__(self, file: TextFile, options: ReadOptions) -> None:
        self.path, self.file, self._options = file.path, file, options
        head = read_head(file)
        self.description = file.described("edge list")
        stated = statement_in([*head.comments, *(line.text for line in head.titles)])
        table = head.sniff()
        # Semicolons show that a spreadsheet has saved mrmul's own file again.
        if stated.kind == "matrix" and table.delimiter != ";":
            self._options = replace(options, decimal_comma=False, thousands="none", header=False)
        elif options.header is None and (stated.edges or stated.base is not None):
            self._options = replace(options, header=False)
        if table.records and not table.names:
            table = self._without_header_of_numbers(head, table)
        if table.records:
            stated = self._learn_columns(table, head.comments, stated)
        self.adopt(stated, options)
        if not table.records:
            self._expect_nothing(head.titles)

    def _without_header_of_numbers(self, head: Head, table: Dialect) -> Dialect:
        """Move a first line of numbers to the titles if it is a header, and refuse one that is in doubt."""
        first, header, rows = head.edges[0], self._options.header, table.rows
        indexed = rows[0][:1] == [""] and counts_columns(rows[0][1:])
        if header or (indexed and header is None):
            head.titles.append(head.edges.pop(0))
            names = ["", *(f"field {k}" for k in range(2, len(rows[0]) + 1))] if indexed else []
            return head.sniff()._replace(header=SampleRow(first, names))
        if header is None:
            # pandas writes nothing above its header.
            self._may_have_header = counts_columns(rows[0]) and first == next(self.file.lines())
            if self._may_have_header and stands_apart(table):
                cause = "may be a header that numbers the columns, as pandas writes"
                raise self.file.error(first.start, f"{first.text[:60]!r} {cause}: {advice_on_header()}")
            self._declared = declared_sizes(rows)
            if self._declared and all(len(row) != len(rows[0]) for row in rows[1:]):
                raise self._may_be_sizes(first, self._declared)
        return table

    def _may_be_sizes(self, line: Line, sizes: Sizes) -> ValueError:
        cause = "may be a line of sizes, which ends in the number of edges"
        # Skipping it is not enough: such a list is often Matrix Market without its banner.
        advice = advice_on_header(
            f", with {spelt('shape', sizes.shape)}, and {spelt('base', 1)} if ids start at 1"
        )
        return self.file.error(line.start, f"{line.text[:60]!r} {cause}: {advice}")

    def _expect_nothing(self, titles: list[Line]) -> None:
        """Accept a list with no edges only if it has a shape, or a header that names the ids."""
        header = split_alone(titles[0]).rows[0] if titles else []
        if len(titles) > 1 or (self.shape is None and not names_ids(header)):
            start = titles[min(1, len(titles) - 1)].start if titles else 0
            cause = "found no edges: a line needs two whole-number ids, and may add a weight"
            raise self.file.error(start, f"{cause}. {advice_on_names()}" if titles else cause)
        self.dtype, self._chosen = np.dtype(np.float64), [0, 1]
        self.body_start = titles[0].stop if titles else 0
        self.parser = LineParser(self.file, self._roles(2), "two ids", Notation(","))

    def _learn_columns(self, table: Dialect, comments: list[str], stated: Statement) -> Statement:
        """Choose the columns and make the parser. Return the statement, with any kind that a Type column gives."""
        first, fields = table.records[0]
        if not 2 <= len(fields) <= _MOST_COLUMNS:
            raise self.file.error(
                first.start, f"expected two ids and any weight, but found {first.text[:60]!r}"
            )
        names, where = table.names or commented_names(comments, table), self.file.place(first.start)
        count, wanted = len(names or fields), self._options.columns
        kind = self._learn_kind(names or [], fields, table.delimiter)
        if not (wanted or names) and stated.konect_weights is not None and count in (3, 4):
            all_ones = all(row[2:3] in (["1"], ["1.0"]) for row in table.rows)
            if stated.konect_weights == "unweighted" and not all_ones:
                raise unclear_columns(
                    f"{where}: it is called unweighted, but has a third column", names, count
                )
            wanted = 1, 2, 3
        self._chosen = choose_columns(where, names, count, wanted, has_kinds=kind is not None)
        if names and not (table.names or wanted or names_ids(names)) and self._chosen[:2] != [0, 1]:
            raise unclear_columns(where, names, count)  # The comment may be prose after all.
        self.dtype = np.dtype([np.float64, np.int64, np.complex128][len(self._chosen) - 2])
        self.body_start = first.start
        notation = self._notation(table, count)
        self.parser = LineParser(self.file, self._roles(count), f"this list has {count} columns", notation)
        untold = self._options.thousands is None
        if untold:
            self._refuse_grouped_ids(table)
        if len(self._chosen) == 3:
            self._weights = Weights(
                self.file, self.parser, self._chosen[2], table.delimiter if untold else BLANKS
            )
        return stated._replace(kind=stated.kind or kind)

    def _learn_kind(self, names: list[str], row: list[str], delimiter: str) -> str | None:
        """Return `directed` or `undirected`, if a column like Gephi's Type says so of the first edge."""
        if (position := kind_column(names)) is None:
            return None
        gap = re.escape(delimiter)
        field = rf'(?:"(?:[^"]|"")*" *|[^{gap}\r\n]*){gap}' if gap else r'(?:"[^"]*"|\S+)[ \t]+'
        self._undirected_line = re.compile(rf'(?i)(?: *{field}){{{position}}}[ "]*undirected\b'.encode())
        kind = "".join(row[position : position + 1]).lower()
        return kind if kind in GRAPH_KINDS else None

    def _notation(self, table: Dialect, count: int) -> Notation:
        delimiter, rows = table.delimiter, table.rows
        weights = [row[k] for row in rows for k in self._chosen[2:] if k < len(row)]
        comma_is_free = delimiter != "," or any('"' in record.line.text for record in table.records)
        notation = Notation.of_weights(weights, self._options, comma_is_free)
        plain = all(field and " " not in field for row in rows for field in row)
        if delimiter == "\t" and count <= 3 and notation.thousands != " " and plain:
            delimiter = BLANKS  # Plain lists often mix tabs with spaces.
        return notation._replace(delimiter=delimiter)

    def _refuse_grouped_ids(self, table: Dialect) -> None:
        """Refuse an id like 2.000 among ids with no point, since it may well be two thousand."""
        for position in self._chosen[:2]:
            ids = {row[position]: line for line, row in table.records if position < len(row)}
            if any(map(str.isdecimal, ids)):
                for grouped in filter(_ROUND_THOUSANDS.fullmatch, ids):
                    raise self.file.error(
                        ids[grouped].start,
                        f"the id {grouped!r} has a mark that may group thousands: {advice_on_grouping(grouped[-4])}",
                    )

    def _roles(self, count: int) -> list[Field]:
        weight = Field("weight", INTEGER if len(self._chosen) == 3 else FLOAT)
        roles = [Field("row id", NATURAL, True), Field("column id", NATURAL, True), weight, weight]
        by_position = dict(zip(self._chosen, roles, strict=False))
        return [by_position.get(position, Field("", IGNORED)) for position in range(count)]

    def entries(self, lines: ParsedLines, refuse: Refuse) -> Entries:
        if self._undirected_line:
            text, match = lines.text.tobytes(), self._undirected_line.match
            self.check_kinds([bool(match(text, start)) for start in lines.starts.tolist()], refuse)
        if self._weights:
            self._weights.note(lines)
        chosen = [lines.fields[position] for position in self._chosen]
        values = values_of(chosen[2:], lines.starts.size)
        return self.entries_of(chosen[:2], values, refuse)

    def check_counts(self, counts: np.ndarray) -> None:
        if self._declared and counts.sum() - 1 == self._declared.edges:
            raise self._may_be_sizes(next(self.file.lines(self.body_start)), self._declared)

    def findings(self) -> Collection[ValueFinding]:
        return self._weights.findings if self._weights else ()

    def settled_type(self, findings: Sequence[Collection[ValueFinding]]) -> np.dtype:
        return self._weights.settle(chain(*findings)) if self._weights else self.dtype

    def repeat_error(self, first: int, second: int) -> ValueError:
        offset = self.offset_of(second)
        line = next(self.file.lines(offset))
        fields = self.parser.parse_split(TextSplit(offset, line.text.encode())).fields
        edge = [fields[position][0] for position in self._chosen[:2]]
        earlier = f"line {self.file.line_number(self.offset_of(first))}"
        cause = self.repeat_cause(edge, earlier)
        if self._may_have_header and first == 0:
            cause += f"; if the first line is a header, give {spelt('header', True)}"
        return self.file.error(offset, cause)


class EdgeListSink(LineSink):
    """Writes triplets under two comments: the shape, which also says that ids count from 0, and the names."""

    base, delimiter = 0, "\t"
    header_mark = "# "

    def header(self, nnz: int) -> str:
        comment = SHAPE_LINE.format(*self.target.shape)
        mark = "" if self.target.dtype.kind == "c" else self.header_mark  # Four columns need their names.
        return f"{comment}{mark}{self.delimiter.join(column_names(self.target.dtype))}\n"


class TsvSink(EdgeListSink):
    """Writes an edge list whose header row is not a comment."""

    header_mark = ""


class CsvSink(TsvSink):
    """Writes an edge list with a header row and commas."""

    delimiter = ","
