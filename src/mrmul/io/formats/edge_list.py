"""Edge lists and triplets in text: SNAP, CSV, TSV and the like."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np

from mrmul.io.formats.column_names import (
    choose_columns,
    column_names,
    kind_column,
    names_ids,
    unclear_columns,
)
from mrmul.io.formats.triplets import GRAPH_KINDS, Refuse, TripletSource
from mrmul.io.options import ReadOptions
from mrmul.io.sources import Entries
from mrmul.io.text.dialect import (
    Head,
    best_separator,
    commented_names,
    counts_columns,
    declared_edges,
    fields_of,
    header_names,
    read_head,
    stands_apart,
)
from mrmul.io.text.fields import Field, LineParser, Notation, Table, values_of
from mrmul.io.text.lines import LineSink, LineSource
from mrmul.io.text.splits import Line, Split, TextFile
from mrmul.io.text.statements import SHAPE_LINE, Statement, statement_in
from mrmul.io.text.weights import Weights
from mrmul_kernels.text.parse import FLOAT, IGNORED, INTEGER, NATURAL

# 1,234 could be a thousand and more, so it is no evidence of a decimal comma.
_DECIMAL_COMMA = re.compile(r"[+-]?(?![1-9]\d{0,2},\d{3}$)\d*,\d+([eE][+-]?\d+)?")
_ROUND_THOUSANDS = re.compile(r"[1-9]\d{0,2}[.,]000")
_MOST_COLUMNS = 1000
_HEADER_ADVICE = "give --header to skip it, or --no-header if it is an edge"


class EdgeListSource(LineSource, TripletSource):
    """Weights are integers if all are written so, and otherwise float64."""

    _weights: Weights | None = None
    _declared: int | None = None
    """The number of edges that would show the first line to be one of sizes."""
    _may_have_header = False
    _undirected_line: re.Pattern[bytes] | None = None
    """Matches a line whose Type column says Undirected."""

    def __init__(self, file: TextFile, options: ReadOptions) -> None:
        self.path, self.file, self._options = file.path, file, options
        head = read_head(file)
        self.description = file.described("edge list")
        stated = statement_in([*head.comments, *(line.text for line in head.titles)])
        separator = best_separator(head.sample[0].text) if head.sample else None
        if stated.kind == "matrix" and separator != ";":  # Semicolons show that a spreadsheet saved it again.
            self._options = replace(options, decimal_comma=False, thousands="none", header=False)
        elif options.header is None and (stated.edges or stated.base is not None):
            self._options = replace(options, header=False)
        names = header_names(head, separator) if head.sample else None
        if head.sample and not names:
            names = self._take_header_of_numbers(head)
        if head.sample:
            stated = self._learn_layout(head, names, stated)
        self.adopt(stated, options)
        if not head.sample:
            self._expect_nothing(head)

    def _take_header_of_numbers(self, head: Head) -> list[str] | None:
        """Move such a header from the sample to the titles, and return any names that it implies."""
        first, header = head.sample[0], self._options.header
        separator = best_separator(first.text)
        rows = [fields_of(line.text, separator) for line in head.sample]
        indexed = rows[0][:1] == [""] and counts_columns(rows[0][1:])
        if header or (indexed and header is None):
            head.titles.append(head.sample.pop(0))
            return ["", *(f"field {k}" for k in range(2, len(rows[0]) + 1))] if indexed else None
        if header is None:
            # pandas writes nothing above its header.
            self._may_have_header = counts_columns(rows[0]) and first == next(self.file.lines())
            if self._may_have_header and stands_apart(rows, separator):
                cause = f"{first.text[:60]!r} may be a header that numbers the columns, as pandas writes"
                raise self.file.error(first.start, f"{cause}: {_HEADER_ADVICE}")
            self._declared = declared_edges(rows)
            if self._declared and all(len(row) != len(rows[0]) for row in rows[1:]):
                raise self._sizes_error(first)
        return None

    def _sizes_error(self, line: Line) -> ValueError:
        cause = f"{line.text[:60]!r} may be a line of sizes, which ends in the number of edges"
        return self.file.error(line.start, f"{cause}: {_HEADER_ADVICE}")

    def _expect_nothing(self, head: Head) -> None:
        header = fields_of(head.titles[0].text, best_separator(head.titles[0].text)) if head.titles else []
        if len(head.titles) > 1 or (self.shape is None and not names_ids(header)):
            start = head.titles[min(1, len(head.titles) - 1)].start if head.titles else 0
            raise self.file.error(
                start, "found no edges: a line needs two whole-number ids, and may add a weight"
            )
        self.dtype, self._chosen = np.dtype(np.float64), [0, 1]
        self.body_start = head.titles[0].stop if head.titles else 0
        self.parser = LineParser(self.file, self._roles(2), "two ids", Notation(","))

    def _learn_layout(self, head: Head, header: list[str] | None, stated: Statement) -> Statement:
        """Make the parser, and return the statement with anything that the columns add to it."""
        sample, first = head.sample, head.sample[0]
        separator = best_separator(first.text)
        rows = [fields_of(line.text, separator) for line in sample]
        if not 2 <= len(rows[0]) <= _MOST_COLUMNS:
            raise self.file.error(
                first.start, f"expected two ids and any weight, but found {first.text[:60]!r}"
            )
        names = header or commented_names(head, separator)
        count = len(names or rows[0])
        kind = self._learn_kind(names or [], rows[0], separator)
        self._chosen = self._choose(self.file.place(first.start), names, rows, stated, kind)
        if names and not (header or self._options.columns or names_ids(names)) and self._chosen[:2] != [0, 1]:
            # The comment may be prose after all.
            raise unclear_columns(self.file.place(first.start), names, count)
        self.dtype = np.dtype([np.float64, np.int64, np.complex128][len(self._chosen) - 2])
        self.body_start = first.start
        notation = self._notation(sample, rows, separator, count)
        self.parser = LineParser(self.file, self._roles(count), f"this list has {count} columns", notation)
        untold = self._options.thousands is None
        if untold:
            self._refuse_grouped_ids(sample, rows)
        if len(self._chosen) == 3:
            self._weights = Weights(self.file, self.parser, self._chosen[2], separator if untold else None)
        return stated._replace(kind=stated.kind or kind)

    def _learn_kind(self, names: list[str], row: list[str], separator: str | None) -> str | None:
        """What a column like Gephi's Type calls the first edge."""
        if (position := kind_column(names)) is None:
            return None
        gap = re.escape(separator or "")
        field = rf'(?:"(?:[^"]|"")*" *|[^{gap}\r\n]*){gap}' if gap else r'(?:"[^"]*"|\S+)[ \t]+'
        self._undirected_line = re.compile(rf'(?i)(?: *{field}){{{position}}}[ "]*undirected\b'.encode())
        kind = "".join(row[position : position + 1]).lower()
        return kind if kind in GRAPH_KINDS else None

    def _choose(
        self, where: str, names: list[str] | None, rows: list[list[str]], stated: Statement, kind: str | None
    ) -> list[int]:
        wanted, count = self._options.columns, len(names or rows[0])
        if not (wanted or names) and stated.konect_weights is not None and count in (3, 4):
            if stated.konect_weights == "unweighted" and any(
                row[2:3] not in (["1"], ["1.0"]) for row in rows
            ):
                raise unclear_columns(
                    f"{where}: it is called unweighted, but has a third column", names, count
                )
            wanted = 1, 2, 3
        return choose_columns(where, names, count, wanted, has_kinds=kind is not None)

    def _notation(
        self, sample: list[Line], rows: list[list[str]], separator: str | None, count: int
    ) -> Notation:
        thousands = "" if self._options.thousands == "none" else self._options.thousands or ""
        weights = [row[k] for row in rows for k in self._chosen[2:] if k < len(row)]
        comma_is_free = separator != "," or any('"' in line.text for line in sample)
        comma_is_shown = self._options.decimal_comma or any(map(_DECIMAL_COMMA.fullmatch, weights))
        comma = thousands == "." or (thousands != "," and comma_is_free and comma_is_shown)
        plain = (
            count <= 3
            and thousands != " "
            and all(field and " " not in field for row in rows for field in row)
        )
        if separator == "\t" and plain:
            separator = None  # Plain lists often mix tabs with spaces.
        return Notation(separator, "," if comma else ".", thousands, optional=True)

    def _refuse_grouped_ids(self, sample: list[Line], rows: list[list[str]]) -> None:
        """An id of 2.000 is two only where the other ids are written as floats too."""
        for position in self._chosen[:2]:
            ids = {row[position]: line for line, row in zip(sample, rows, strict=True) if position < len(row)}
            if any(map(str.isdecimal, ids)):
                for grouped in filter(_ROUND_THOUSANDS.fullmatch, ids):
                    raise self.file.error(
                        ids[grouped].start,
                        f"the id {grouped!r} has a mark that may group thousands: "
                        f"give --thousands {grouped[-4]} if it does, or --thousands none",
                    )

    def _roles(self, count: int) -> list[Field]:
        weight = Field("weight", INTEGER if len(self._chosen) == 3 else FLOAT)
        roles = [Field("row id", NATURAL, True), Field("column id", NATURAL, True), weight, weight]
        by_position = dict(zip(self._chosen, roles, strict=False))
        return [by_position.get(position, Field("", IGNORED)) for position in range(count)]

    def entries(self, table: Table, refuse: Refuse) -> Entries:
        if self._undirected_line:
            text, match = table.text.tobytes(), self._undirected_line.match
            self.check_kinds([bool(match(text, start)) for start in table.starts.tolist()], refuse)
        if self._weights:
            self._weights.note(table)
        chosen = [table.fields[position] for position in self._chosen]
        values = values_of(chosen[2:], table.starts.size)
        return self.entries_of(chosen[:2], values, refuse)

    def check_counts(self, counts: np.ndarray) -> None:
        if counts.sum() - 1 == self._declared:
            raise self._sizes_error(next(self.file.lines(self.body_start)))

    def findings(self) -> Collection[Any]:
        return self._weights.findings if self._weights else ()

    def settled_type(self, findings: Sequence[Collection[Any]]) -> np.dtype:
        return self._weights.settle(chain(*findings)) if self._weights else self.dtype

    def repeat_error(self, first: int, second: int) -> ValueError:
        offset = self.offset_of(second)
        line = next(self.file.lines(offset))
        fields = self.parser.table(Split(offset, line.text.encode())).fields
        edge = [fields[position][0] for position in self._chosen[:2]]
        earlier = f"line {self.file.line_number(self.offset_of(first))}"
        advice = "; if the first line is a header, give --header" * (self._may_have_header and first == 0)
        return self.file.error(offset, self.repeat_cause(edge, earlier) + advice)


class EdgeListSink(LineSink):
    """Triplets under a header row, and a comment that gives the shape and says that ids count from 0."""

    base, separator = 0, "\t"
    header_mark = "# "

    def header(self, nnz: int) -> str:
        comment = SHAPE_LINE.format(*self.target.shape)
        mark = "" if self.target.dtype.kind == "c" else self.header_mark  # Four columns need their names.
        return f"{comment}{mark}{self.separator.join(column_names(self.target.dtype))}\n"


class TsvSink(EdgeListSink):
    """With a header row that is not a comment."""

    header_mark = ""


class CsvSink(TsvSink):
    """With commas."""

    separator = ","
