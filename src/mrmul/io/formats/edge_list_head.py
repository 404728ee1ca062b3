"""Telling apart the first lines of an edge list: its comments, its titles, its header and its edges."""

import csv
import re
from dataclasses import dataclass
from itertools import islice, pairwise
from typing import NamedTuple

from mrmul.io.formats.column_names import known_names, names_ids
from mrmul.io.formats.matrix_market import BANNER
from mrmul.io.text.dialect import BLANKS, Dialect, Merit, SampleRow, Sniffer, filled_width, split_fields
from mrmul.io.text.fields import is_number
from mrmul.io.text.splits import Line, TextFile
from mrmul.runtime.options import spelt
from mrmul_kernels.text.parse import SPREADSHEET_ERRORS

_DELIMITERS = (";", "|", "\t", ",", BLANKS)
_PROSE = re.compile(r"\s(of|the|an|is|are|in|by|for|with|and|on|per)\s|\bdata (from|to)\b", re.IGNORECASE)
_MOST_TITLE_LINES, _MOST_COMMENTS, _SAMPLE_LINES = 100, 10_000, 100
# So many lines make a pattern that is no coincidence.
_MANY_LINES = 10


@dataclass
class Head(Sniffer):
    """The first lines of an edge list. Its records are told from its titles by their numbers."""

    titles: list[Line]
    """The lines of words above the edges. One may be a header."""
    edges: list[Line]
    """The first lines of numbers."""
    comments: list[str]
    """The comments above the edges. One may be a header too."""
    delimiters = _DELIMITERS

    def merit(self, delimiter: str) -> Merit:
        """Prefer the delimiter that finds the most numbers in the first edge, and then one that splits it."""
        text = self.edges[0].text
        fields = _fields(text, delimiter)
        if delimiter != "\t":
            return False, _numbers(fields), len(fields) > 1
        spaces_group_digits = text.count("\t") > 1 and bool(re.search(r"\t[+-]?[1-9]\d{0,2} \d{3}\b", text))
        return spaces_group_digits, _numbers(fields), len(fields) > 3 or (len(fields) > 1 and all(fields[1:]))

    def sample(self, delimiter: str) -> tuple[list[SampleRow], list[SampleRow]]:
        rows = [SampleRow(line, _fields(line.text, delimiter)) for line in (*self.titles, *self.edges)]
        return rows[: len(self.titles)], rows[len(self.titles) :]

    def header_merit(self, title: SampleRow, table: Dialect) -> Merit | None:
        """A header has a name for each column, and best of all well-known names for the ids."""
        count, known = len(table.rows[0]), names_ids(title.fields)
        extra = len(title.fields) - count
        if extra and not (known and (extra > 0 or (extra == -1 and count > 3 and _has_row_labels(table)))):
            return None
        # The first wins, since a row of units may follow. But with blanks between the fields the last
        # does, since a title may well have as many words as there are columns.
        return known, -title.line.start if table.delimiter else 0

    def sniff(self) -> Dialect:
        table = super().sniff() if self.edges else Dialect(BLANKS, None, [])
        if table.names and len(table.names) < len(table.rows[0]):
            table.names.insert(0, "")  # R leaves out the name of its row labels.
        return table


def read_head(file: TextFile) -> Head:
    """Read an edge list down to its first edges."""
    titles: list[Line] = []
    comments: list[str] = []
    lines = file.lines()
    for line in lines:
        if BANNER.match(line.text):
            raise file.error(line.start, "a Matrix Market banner must be the first line")
        if _is_empty(line):
            if len(comments) < _MOST_COMMENTS:
                comments.append(line.text)
            continue
        if _looks_like_an_edge(first := split_alone(line)):
            edges = [line, *(later for later in islice(lines, _SAMPLE_LINES) if not _is_empty(later))]
            # A broken first edge must not pass for a title.
            while titles and _resembles(titles[-1].text, first):
                edges.insert(0, titles.pop())
            return Head(titles, edges, comments)
        titles.append(line)
        if len(titles) > _MOST_TITLE_LINES:
            break
    return Head(titles, [], comments)


def _is_empty(line: Line) -> bool:
    text = line.text.lstrip(' \t,;|"')
    return text[:1] in ("", "#", "%") and not text.startswith(SPREADSHEET_ERRORS)


def _fields(text: str, delimiter: str) -> list[str]:
    """Split a line into trimmed fields, without a comment or empty fields at its end."""
    text = re.split(r'\s[#%](?![^"]*"\s*(?:[,;|\t]|$))', text)[0][: csv.field_size_limit()]
    fields = split_fields(text, delimiter, padded=True)
    return [field.strip() for field in fields[: filled_width(fields)]]


def _numbers(fields: list[str]) -> int:
    return sum(map(is_number, fields))


def split_alone(line: Line) -> Dialect:
    """Split a line by the delimiter that suits it best, whatever the other lines have."""
    return Head([], [line], []).sniff()


def _looks_like_an_edge(line: Dialect) -> bool:
    fields = line.rows[0]
    numbers = _numbers(fields)
    return numbers > 0 and (2 * numbers >= len(fields) or (numbers >= 2 and line.delimiter != BLANKS))


def _resembles(title: str, edge: Dialect) -> bool:
    fields = _fields(title, edge.delimiter)
    return len(fields) == len(edge.rows[0]) and _numbers(fields) > 0


def commented_names(comments: list[str], table: Dialect) -> list[str] | None:
    """Find a header among the comments: a name for each column, of which some are well known."""
    count, headers = len(table.rows[0]), []
    for comment in reversed(comments):
        text = re.sub(
            r'^[\s"]*[#%]+\s*((columns|fields|format|header)\s*:)?', "", comment, flags=re.IGNORECASE
        )
        for one in (table.delimiter, *_DELIMITERS) if text.strip() else ():
            names = _fields(text, one)
            known = known_names(names)
            if known == len(names) and names_ids(names):
                headers.append([*names, *["weight"] * (count == 3)][:count] if count < 4 else names)
            elif known and not (":" in text or _numbers(names) or (one == BLANKS and _PROSE.search(text))):
                headers.append(names)
    return max((names for names in headers if len(names) == count), key=known_names, default=None)


def _has_row_labels(table: Dialect) -> bool:
    """Say whether a field more than the header has is a row label, and not the end of a weight like 3,000."""
    rows, is_quoted = table.rows, table.records[0].line.text.startswith('"')
    if table.delimiter not in (",", BLANKS) or is_quoted or not rows[0][0].isdecimal():
        return True
    counted = [row[0] for row in rows] == [str(k + 1) for k in range(len(rows))]
    return counted and not all(re.fullmatch(r"\d{3}", row[-1]) for row in rows)


def counts_columns(fields: list[str]) -> bool:
    """Say whether a line is 0, 1, 2 and so on, which is how pandas names columns that have no names."""
    return len(fields) > 1 and fields == [str(k) for k in range(len(fields))]


def advice_on_header(skipping: str = "") -> str:
    """What to do about a first line that may be a header. `skipping` adds to the advice for one that is."""
    return f"give {spelt('header', False)} if it is an entry, or {spelt('header', True)} to skip it{skipping}"


def stands_apart(table: Dialect) -> bool:
    """Say whether a first row of 0, 1 and perhaps 2 is so unlike the edges below that it may be a header."""
    first, *rest = table.rows
    if len(first) > 3:
        return True
    edges, many = _ids(rest), len(rest) >= _MANY_LINES
    if not (edges and (many or table.delimiter)):  # A few lines with blanks are typed by hand.
        return False
    in_order = edges == sorted(edges)
    if in_order and len(edges) > 1 and edges[0] == (0, 0):
        return True
    if many and not in_order and min(map(min, edges)) > 1:
        return True
    # Only in a sorted list is the edge (0, 1) likely to come first.
    if table.delimiter and any(row > later for (row, _), (later, _) in pairwise(edges)):
        return True
    weights = [row[2] for row in rest if len(row) > 2]
    whole = [int(weight) for weight in weights if re.fullmatch(r"[+-]?\d{1,20}", weight)]
    if len(whole) < len(weights):
        return not whole
    return many and bool(whole) and not min(whole) <= 2 <= max(whole)


class Sizes(NamedTuple):
    """What a line of sizes declares."""

    shape: tuple[int, int]
    edges: int


def declared_sizes(rows: list[list[str]]) -> Sizes | None:
    """Return the sizes, if the first row may be `rows columns edges` or `vertices edges`."""
    first, *rest = rows
    if len(first) not in (2, 3) or not all(re.fullmatch(r"\d{1,20}", field) for field in first):
        return None
    height, width, count = int(first[0]), int(first[-2]), int(first[-1])
    # The smallest of these numbers fit by chance.
    telling = min(height, count) > 2 if len(first) == 2 else min(height, width) > 1 or count > 1
    edges = _ids(rest)
    fits = telling and count and edges and all(i <= height and j <= width for i, j in edges)
    return Sizes((height, width), count) if fits else None


def _ids(rows: list[list[str]]) -> list[tuple[float, float]]:
    """Parse the first two fields of each row, or return nothing if any is not a number."""
    try:
        return [(float(row[0]), float(row[1])) for row in rows]
    except ValueError, IndexError:
        return []
