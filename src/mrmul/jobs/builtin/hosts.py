"""The job that adds up the sizes of each host's pages."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import islice
from typing import NamedTuple, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mrmul.io.text.dialect import Dialect, Merit, SampleRow, Sniffer
from mrmul.io.text.splits import HEAD_BYTES, Line
from mrmul.jobs.blame import brief
from mrmul.jobs.builtin.page_columns import SIZE, SURELY_A_URL, page_columns, page_header_merit
from mrmul.jobs.columns import to_column
from mrmul.jobs.inputs import InputFile, Split, Text
from mrmul.jobs.inputs.lines import read_lines
from mrmul.jobs.job import Job, add_up
from mrmul.jobs.pairs import Batch


class _Patterns(NamedTuple):
    """The patterns of a delimiter and of an unquoted URL, which may hold other delimiters such as a comma."""

    gap: str
    url: str


_DELIMITERS = {
    "\t": _Patterns(r" *\t *", r"[^\t]+"),
    ", ": _Patterns(r" *, +", r"\S+"),
    "; ": _Patterns(r" *; +", r"\S+"),
    "|": _Patterns(r" *\| *", r"[^|\s]+"),
    ";": _Patterns(r" *;", r"[^;\s]+"),
    ",": _Patterns(r" *,", r"[^,\s]+"),
    " ": _Patterns(r" +", r"\S+"),
}
_QUOTED = r'"(?:[^"]|"")+"'
# Without a scheme it takes a name with a dot or a path, or an IP address: not a date, nor "Total".
_URL = r'^[\s"<]*(?:(?:[a-zA-Z][a-zA-Z0-9+.-]*:)?//|[^/]*(?:\pL[^/]*/|\.\pL)|\d+(?:\.\d+){3})'
_HOST = (
    r'^[\s"<]*(?:(?:[a-zA-Z][a-zA-Z0-9+.-]*:)?//)?(?:[^/?#]*@)?'
    r'(?P<host>\[[^\]]+\]|[^/?#:\s",;>]+)(?::\d+)?(?:[/?#"\s>]|$)'
)
_EMPTY_ROW = r'^[\s,;|"]*$|^\s*#'
_COMMENT_MARK = r"^ *[#%]+[\s\pZ]*([\pL\pN_]+: )?"
_SAFE_DIGITS, _SAMPLE_ROWS = 18, 200


def host_size() -> Job:
    """Make the job that adds up each host's bytes, from lines of a URL, a size and anything else.

    Hosts lose their case and their port. A header, commented or not, may put the columns in any order.
    """
    return Job(input_format=_Pages(), combine=add_up, reduce=add_up)


class _PageFormat(NamedTuple):
    """A file's delimiter, and the positions of the URL and the size among its fields."""

    delimiter: str
    url: int = 0
    size: int = 1
    start: int = 0
    """The offset of the first page."""

    def _joined(self, url: str, size: str, other: str, gap: str) -> str:
        chosen = {self.url: url, self.size: size}
        return gap.join(chosen.get(position, other) for position in range(max(chosen) + 1))

    @property
    def any_line(self) -> str:
        """A pattern that captures the URL and the size."""
        gap, url = _DELIMITERS[self.delimiter]
        fields = self._joined(
            f"(?P<url>{_QUOTED}|{url})", f"(?P<size>{SIZE})", _any_field(self.delimiter), gap
        )
        indent = " " if self.delimiter == "\t" and min(self.url, self.size) else r"\s"
        return rf"^{indent}*{fields}(?:[,;\s]*$|{gap})"

    @property
    def plain_line(self) -> str:
        """A pattern of the usual line, which can be cut at delimiters: far faster than capturing groups."""
        gap, plain = re.escape(self.delimiter), rf'[^\s"#{re.escape(self.delimiter[0])}]'
        url = rf"[a-z]+://[a-zA-Z0-9.-]+(?:/(?:{plain}|#)*)?"
        fields = self._joined(url, rf"\d{{1,{_SAFE_DIGITS}}}", f"{plain}+", gap)
        return f"^{fields}(?:$|{gap})"


class _Pages(Text):
    """Reads a list of pages as records of a host and a size. A split's detail is the file's `_PageFormat`."""

    stands_for = ("text", "csv", "tsv")

    def splits(self, file: InputFile, size: int) -> Iterable[Split]:
        blocks = list(islice(read_lines(file, size=HEAD_BYTES), 2))
        if not blocks:
            return []
        head = _PagesHead(*map(pa.concat_arrays, zip(*blocks, strict=True)))
        table, offsets, lines = head.sniff(), head.filled_offsets, head.filled
        form = _PageFormat(table.delimiter, *(page_columns(file.path, table) if table.records else ()))
        first = head.first_page(form.any_line)
        if first >= 0:
            start = offsets[first].as_py()
        else:  # a header alone is an empty table, but anything else is reported
            start = offsets[-1].as_py() + 1 if len(lines) and "url" in lines[-1].as_py().lower() else 0
        return [replace(split, detail=form._replace(start=start)) for split in super().splits(file, size)]

    def read(self, split: Split) -> Iterator[Batch]:
        form = cast(_PageFormat, split.detail)
        for offsets, lines in super().read(split):
            header = np.searchsorted(offsets.to_numpy(), form.start)
            offsets, lines = offsets[header:], lines[header:]
            is_plain = pc.match_substring_regex(lines, form.plain_line)
            if is_plain.true_count:
                yield _cut_plain(lines.filter(is_plain), form)
            if is_plain.false_count:
                is_other = pc.invert(is_plain)
                others = _without_empty_rows(offsets.filter(is_other), lines.filter(is_other))
                yield _extract(split.file, *others, form.any_line)


def _any_field(delimiter: str) -> str:
    return rf"(?:{_QUOTED}|[^{re.escape(delimiter[0])}]{'+' if delimiter == ' ' else '*'})"


class _PagesHead(Sniffer):
    """The first lines of a list of pages. Its records are told from its titles by a URL or a number."""

    delimiters = _DELIMITERS

    def __init__(self, offsets: pa.Array, lines: pa.Array) -> None:
        self._offsets, self._lines = offsets, lines
        self.filled_offsets, self.filled = _without_empty_rows(offsets, lines)

    def merit(self, delimiter: str) -> Merit:
        patterns = _has_number(delimiter), _PageFormat(delimiter).any_line
        return tuple(pc.match_substring_regex(self.filled, pattern).true_count for pattern in patterns)

    def first_page(self, pattern: str) -> int:
        """Find the first filled line that has a URL or fits a pattern, or return -1."""
        return pc.index(pc.match_substring_regex(self.filled, f"{SURELY_A_URL}|{pattern}"), True).as_py()

    def sample(self, delimiter: str) -> tuple[list[SampleRow], list[SampleRow]]:
        if (first := self.first_page(_has_number(delimiter))) < 0:
            return [], []
        gap = _DELIMITERS[delimiter].gap
        field = re.compile(rf"(?:^|{gap})({_QUOTED}|(?:(?!{gap}).)*)")

        def split(offsets: pa.Array, lines: pa.Array) -> list[SampleRow]:
            return [
                SampleRow(Line(start, start + len(text.encode()), text), field.findall(text.strip(" ")))
                for start, text in zip(offsets.to_pylist(), lines.to_pylist(), strict=True)
            ]

        above, pages = (
            pc.index(self._offsets, self.filled_offsets[first]).as_py(),
            slice(first, first + _SAMPLE_ROWS),
        )
        titles = pc.replace_substring_regex(self._lines[:above], _COMMENT_MARK, "")
        return split(self._offsets[:above], titles), split(self.filled_offsets[pages], self.filled[pages])

    def header_merit(self, title: SampleRow, table: Dialect) -> Merit | None:
        return page_header_merit(title.fields, table)


def _has_number(delimiter: str) -> str:
    gap = _DELIMITERS[delimiter].gap
    return rf"(?:^|{gap})(?:{SIZE})(?:[,;\s]*$|{gap})"


def _cut_plain(lines: pa.Array, form: _PageFormat) -> Batch:
    fields = pc.split_pattern(lines, form.delimiter, max_splits=max(form.url, form.size) + 1)
    hosts = pc.list_element(pc.split_pattern(pc.list_element(fields, form.url), "/", max_splits=3), 2)
    return pc.ascii_lower(hosts), pc.list_element(fields, form.size).cast(pa.int64())


def _extract(file: InputFile, offsets: pa.Array, lines: pa.Array, pattern: str) -> Batch:
    found = pc.extract_regex(lines, pattern)
    urls, sizes = (pc.struct_field(found, name) for name in ("url", "size"))
    hosts = pc.utf8_lower(pc.extract_regex(urls, _HOST).flatten()[0])
    is_page = pc.and_kleene(hosts.is_valid(), pc.match_substring_regex(urls, _URL))
    if (wrong := pc.index(is_page, False).as_py()) >= 0:
        expected = "a URL and a whole number of bytes, placed and separated as on the other lines"
        raise file.error(offsets[wrong].as_py(), f"expected {expected}, not {brief(lines[wrong].as_py())}")
    return hosts, _integers(sizes)


def _without_empty_rows(offsets: pa.Array, lines: pa.Array) -> Batch:
    kept = pc.invert(pc.match_substring_regex(lines, _EMPTY_ROW))
    return offsets.filter(kept), lines.filter(kept)


def _integers(sizes: pa.Array) -> pa.Array:
    digits = pc.list_element(pc.split_pattern(pc.ascii_trim(sizes, '"'), "."), 0)
    if np.max(pc.binary_length(digits).to_numpy(), initial=0) <= _SAFE_DIGITS:
        return digits.cast(pa.int64())
    return to_column([int(number) for number in digits.to_pylist()])
