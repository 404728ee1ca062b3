"""What the first lines of an edge list show: its titles, its comments, its separator and its header."""

from __future__ import annotations

import csv
import re
from itertools import islice, pairwise
from typing import NamedTuple

from mrmul.io.formats.column_names import known_names, names_ids
from mrmul.io.formats.matrix_market import BANNER
from mrmul.io.text.fields import normal_form
from mrmul.io.text.splits import Line, TextFile
from mrmul_kernels.text.parse import SPREADSHEET_ERRORS

# None stands for runs of blanks. Among separators that do equally well, the first wins.
_SEPARATORS = (";", "|", "\t", ",", None)
_PROSE = re.compile(r"\s(of|the|an|is|are|in|by|for|with|and|on|per)\s|\bdata (from|to)\b", re.IGNORECASE)
_MOST_TITLE_LINES, _MOST_COMMENTS, _SAMPLE_LINES = 100, 10_000, 100
# So many lines make a pattern that is no coincidence.
_MANY_LINES = 10


class Head(NamedTuple):
    """The start of a file."""

    titles: list[Line]
    """The lines of words above the edges. One may be a header."""
    sample: list[Line]
    """The first lines of numbers."""
    comments: list[str]
    """Those above the edges. One may be a header too."""


def read_head(file: TextFile) -> Head:
    """Read down to the first edges."""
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
        if _looks_like_an_edge(line.text):
            sample = [line, *(later for later in islice(lines, _SAMPLE_LINES) if not _is_empty(later))]
            # A broken first edge must not pass for a title.
            while titles and _resembles(titles[-1].text, line.text):
                sample.insert(0, titles.pop())
            return Head(titles, sample, comments)
        titles.append(line)
        if len(titles) > _MOST_TITLE_LINES:
            break
    return Head(titles, [], comments)


def _is_empty(line: Line) -> bool:
    text = line.text.lstrip(' \t,;|"')
    return text[:1] in ("", "#", "%") and not text.startswith(SPREADSHEET_ERRORS)


def fields_of(text: str, separator: str | None) -> list[str]:
    """A line's fields, without a comment or empty ones at the end."""
    text = re.split(r'\s[#%](?![^"]*"\s*(?:[,;|\t]|$))', text)[0][: csv.field_size_limit()]
    if separator is None:
        text, separator = text.strip().replace("\t", " "), " "
    fields = [field.strip() for field in next(csv.reader([text], delimiter=separator, skipinitialspace=True))]
    while fields and not fields[-1]:
        fields.pop()
    return fields


def _numbers(fields: list[str]) -> int:
    return sum(bool(normal_form(field, ".", ",") or normal_form(field, ",", ".")) for field in fields)


def best_separator(text: str) -> str | None:
    """The separator that finds the most numbers, or else the most fields."""

    def merit(separator: str | None) -> tuple[int, bool]:
        fields = fields_of(text, separator)
        return _numbers(fields), len(fields) > 1 and (separator != "\t" or all(fields[1:]) or len(fields) > 3)

    blanks_group_digits = text.count("\t") > 1 and re.search(r"\t[+-]?[1-9]\d{0,2} \d{3}\b", text)
    return "\t" if blanks_group_digits else max(_SEPARATORS, key=merit)


def _looks_like_an_edge(text: str) -> bool:
    separator = best_separator(text)
    fields = fields_of(text, separator)
    numbers = _numbers(fields)
    return numbers > 0 and (2 * numbers >= len(fields) or (numbers >= 2 and separator is not None))


def _resembles(title: str, edge: str) -> bool:
    separator = best_separator(edge)
    fields = fields_of(title, separator)
    return len(fields) == len(fields_of(edge, separator)) and _numbers(fields) > 0


def header_names(head: Head, separator: str | None) -> list[str] | None:
    """The header of words, if there is one. A title may stand above it, and a row of units below."""
    headers = [names for line in head.titles if (names := _names(line.text, separator, head.sample))]
    # With blanks between the fields, a title may well have as many words as there are columns.
    return max(headers if separator else headers[::-1], key=names_ids, default=None)


def commented_names(head: Head, separator: str | None) -> list[str] | None:
    """The header in a comment, if there is one: a name for each column, of which some are well known."""
    count, headers = len(fields_of(head.sample[0].text, separator)), []
    for comment in reversed(head.comments):
        text = re.sub(
            r'^[\s"]*[#%]+\s*((columns|fields|format|header)\s*:)?', "", comment, flags=re.IGNORECASE
        )
        for one in (separator, *_SEPARATORS) if text.strip() else ():
            names = fields_of(text, one)
            known = known_names(names)
            if known == len(names) and names_ids(names):
                headers.append([*names, *["weight"] * (count == 3)][:count] if count < 4 else names)
            elif known and not (":" in text or _numbers(names) or (one is None and _PROSE.search(text))):
                headers.append(names)
    return max((names for names in headers if len(names) == count), key=known_names, default=None)


def _names(text: str, separator: str | None, sample: list[Line]) -> list[str] | None:
    names, count = fields_of(text, separator), len(fields_of(sample[0].text, separator))
    if len(names) == count - 1 and names_ids(names) and count > 3:
        # R leaves out the name of its row labels.
        return ["", *names] if _has_row_labels(sample, separator) else None
    return names if len(names) == count or (len(names) > count and names_ids(names)) else None


def _has_row_labels(sample: list[Line], separator: str | None) -> bool:
    """Whether the field too many is a label, and not the end of a weight such as 3,000 or 2,5."""
    rows = [fields_of(line.text, separator) for line in sample]
    if separator not in (",", None) or sample[0].text.startswith('"') or not rows[0][0].isdecimal():
        return True
    counted = [row[0] for row in rows] == [str(k + 1) for k in range(len(rows))]
    return counted and not all(re.fullmatch(r"\d{3}", row[-1]) for row in rows)


def counts_columns(fields: list[str]) -> bool:
    """Whether a line is 0, 1, 2 and so on, which is how pandas names columns that have no names."""
    return len(fields) > 1 and fields == [str(k) for k in range(len(fields))]


def stands_apart(rows: list[list[str]], separator: str | None) -> bool:
    """Whether a first line of 0, 1 and perhaps 2 is unlike the edges below it."""
    first, *rest = rows
    if len(first) > 3:
        return True
    edges, many = _ids(rest), len(rest) >= _MANY_LINES
    if not (edges and (many or separator)):  # A few lines with blanks are typed by hand.
        return False
    in_order = edges == sorted(edges)
    if in_order and len(edges) > 1 and edges[0] == (0, 0):
        return True
    if many and not in_order and min(map(min, edges)) > 1:
        return True
    # Only in a sorted list is the edge (0, 1) likely to come first.
    if separator and any(row > later for (row, _), (later, _) in pairwise(edges)):
        return True
    weights = [row[2] for row in rest if len(row) > 2]
    whole = [int(weight) for weight in weights if re.fullmatch(r"[+-]?\d{1,20}", weight)]
    if len(whole) < len(weights):
        return not whole
    return many and bool(whole) and not min(whole) <= 2 <= max(whole)


def declared_edges(rows: list[list[str]]) -> int | None:
    """The number of edges, if the first line may be `rows columns edges` or `vertices edges`."""
    first, *rest = rows
    if len(first) not in (2, 3) or not all(re.fullmatch(r"\d{1,20}", field) for field in first):
        return None
    height, width, count = int(first[0]), int(first[-2]), int(first[-1])
    # The smallest of these numbers fit by chance.
    telling = min(height, count) > 2 if len(first) == 2 else min(height, width) > 1 or count > 1
    edges = _ids(rest)
    return count if telling and edges and all(i <= height and j <= width for i, j in edges) else None


def _ids(rows: list[list[str]]) -> list[tuple[float, float]]:
    """The first two fields of each row, or nothing if any is not a number."""
    try:
        return [(float(row[0]), float(row[1])) for row in rows]
    except (ValueError, IndexError):
        return []
