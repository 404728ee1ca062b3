"""Adding up the sizes of each host's pages."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mrmul.jobs.blame import brief
from mrmul.jobs.builtin.page_columns import SIZE, SURELY_A_URL, page_columns
from mrmul.jobs.columns import to_column
from mrmul.jobs.inputs import InputFile, Split, Text
from mrmul.jobs.inputs.lines import read_lines
from mrmul.jobs.job import Job, add_up
from mrmul.jobs.pairs import Batch

# (a pattern of the separator, one of an unquoted URL), by the separator's usual form. A file has the dialect
# that fits most of its first lines. A URL may hold what is not the separator, such as a comma.
_DIALECTS = {
    "\t": (r" *\t *", r"[^\t]+"),
    ", ": (r" *, +", r"\S+"),
    "; ": (r" *; +", r"\S+"),
    "|": (r" *\| *", r"[^|\s]+"),
    ";": (r" *;", r"[^;\s]+"),
    ",": (r" *,", r"[^,\s]+"),
    " ": (r" +", r"\S+"),
}
_QUOTED = r'"(?:[^"]|"")+"'
# Without a scheme it takes a name with a dot or a path, or an IP address: not a date, nor "Total".
_URL = r'^[\s"<]*(?:(?:[a-zA-Z][a-zA-Z0-9+.-]*:)?//|[^/]*(?:\pL[^/]*/|\.\pL)|\d+(?:\.\d+){3})'
_HOST = (
    r'^[\s"<]*(?:(?:[a-zA-Z][a-zA-Z0-9+.-]*:)?//)?(?:[^/?#]*@)?'
    r'(?P<host>\[[^\]]+\]|[^/?#:\s",;>]+)(?::\d+)?(?:[/?#"\s>]|$)'
)
_EMPTY_ROW = r'^[\s,;|"]*$|^\s*#'
_SAFE_DIGITS, _SAMPLE_BYTES, _SAMPLE_ROWS = 18, 2**16, 200


def host_size() -> Job:
    """The bytes of each host, from lines of a URL, a size and anything else. Hosts lose case and port.

    A header, commented or not, may put the URL and the size in any columns.
    """
    return Job(input_format=_Pages(), combine=add_up, reduce=add_up)


class _Layout(NamedTuple):
    """A file's separator, and the positions of the URL and the size among its fields."""

    separator: str
    url: int = 0
    size: int = 1

    def _joined(self, url: str, size: str, other: str, gap: str) -> str:
        chosen = {self.url: url, self.size: size}
        return gap.join(chosen.get(position, other) for position in range(max(chosen) + 1))

    @property
    def any_line(self) -> str:
        """A pattern that captures the URL and the size."""
        gap, url = _DIALECTS[self.separator]
        fields = self._joined(
            f"(?P<url>{_QUOTED}|{url})", f"(?P<size>{SIZE})", _any_field(self.separator), gap
        )
        indent = " " if self.separator == "\t" and min(self.url, self.size) else r"\s"
        return rf"^{indent}*{fields}(?:[,;\s]*$|{gap})"

    @property
    def plain_line(self) -> str:
        """A pattern of the usual line, which can be cut at separators: far faster than capturing groups."""
        gap, plain = re.escape(self.separator), rf'[^\s"#{re.escape(self.separator[0])}]'
        url = rf"[a-z]+://[a-zA-Z0-9.-]+(?:/(?:{plain}|#)*)?"
        fields = self._joined(url, rf"\d{{1,{_SAFE_DIGITS}}}", f"{plain}+", gap)
        return f"^{fields}(?:$|{gap})"


class _Pages(Text):
    """Records of a host and a size. A split's detail is the file's layout, and where its header ends."""

    stands_for = ("text", "csv", "tsv")

    def splits(self, file: InputFile, size: int) -> Iterable[Split]:
        blocks = list(islice(read_lines(file, size=_SAMPLE_BYTES), 2))
        if not blocks:
            return []
        offsets, lines = map(pa.concat_arrays, zip(*blocks, strict=True))
        layout = _find_layout(file, offsets, lines)
        offsets, lines = _without_empty_rows(offsets, lines)
        is_page = pc.match_substring_regex(lines, f"{SURELY_A_URL}|{layout.any_line}")
        first = pc.index(is_page, True).as_py()
        if first >= 0:
            start = offsets[first].as_py()
        else:  # a header alone is an empty table, but anything else is reported
            start = offsets[-1].as_py() + 1 if len(lines) and "url" in lines[-1].as_py().lower() else 0
        return [replace(split, detail=(layout, start)) for split in super().splits(file, size)]

    def read(self, split: Split) -> Iterator[Batch]:
        layout, start = split.detail
        for block in super().read(split):
            header = np.searchsorted(block[0].to_numpy(), start)
            offsets, lines = block[0][header:], block[1][header:]
            is_plain = pc.match_substring_regex(lines, layout.plain_line)
            if is_plain.true_count:
                yield _cut_plain(lines.filter(is_plain), layout)
            if is_plain.false_count:
                is_other = pc.invert(is_plain)
                others = _without_empty_rows(offsets.filter(is_other), lines.filter(is_other))
                yield _extract(split.file, *others, layout.any_line)


def _any_field(separator: str) -> str:
    return rf"(?:{_QUOTED}|[^{re.escape(separator[0])}]{'+' if separator == ' ' else '*'})"


def _find_layout(file: InputFile, offsets: pa.Array, lines: pa.Array) -> _Layout:
    filled_offsets, filled = _without_empty_rows(offsets, lines)
    numbered = {one: rf"(?:^|{gap})(?:{SIZE})(?:[,;\s]*$|{gap})" for one, (gap, _) in _DIALECTS.items()}

    def fit(one: str) -> list[int]:
        patterns = numbered[one], _Layout(one).any_line
        return [pc.match_substring_regex(filled, pattern).true_count for pattern in patterns]

    separator = max(_DIALECTS, key=fit)
    first = pc.index(pc.match_substring_regex(filled, f"{SURELY_A_URL}|{numbered[separator]}"), True).as_py()
    if first < 0:
        return _Layout(separator)
    gap = _DIALECTS[separator][0]
    field = re.compile(rf"(?:^|{gap})({_QUOTED}|(?:(?!{gap}).)*)")
    above = lines.filter(pc.less(offsets, filled_offsets[first])).to_pylist()
    titles = [field.findall(re.sub(r"^ *[#%]+\s*(\w+: )?", "", line).strip(" ")) for line in above]
    rows = [field.findall(line.strip(" ")) for line in filled[first : first + _SAMPLE_ROWS].to_pylist()]
    return _Layout(separator, *page_columns(file.path, titles, rows))


def _cut_plain(lines: pa.Array, layout: _Layout) -> Batch:
    fields = pc.split_pattern(lines, layout.separator, max_splits=max(layout.url, layout.size) + 1)
    hosts = pc.list_element(pc.split_pattern(pc.list_element(fields, layout.url), "/", max_splits=3), 2)
    return pc.ascii_lower(hosts), pc.list_element(fields, layout.size).cast(pa.int64())


def _extract(file: InputFile, offsets: pa.Array, lines: pa.Array, pattern: str) -> Batch:
    found = pc.extract_regex(lines, pattern)
    urls, sizes = (pc.struct_field(found, name) for name in ("url", "size"))
    hosts = pc.utf8_lower(pc.extract_regex(urls, _HOST).flatten()[0])
    is_page = pc.and_kleene(hosts.is_valid(), pc.match_substring_regex(urls, _URL))
    if (wrong := pc.index(is_page, False).as_py()) >= 0:
        raise ValueError(
            f"{file.place(offsets[wrong].as_py())}: expected a URL and a whole number of bytes, "
            f"placed and separated as on the other lines, not {brief(lines[wrong].as_py())}"
        )
    return hosts, _integers(sizes)


def _without_empty_rows(offsets: pa.Array, lines: pa.Array) -> Batch:
    kept = pc.invert(pc.match_substring_regex(lines, _EMPTY_ROW))
    return offsets.filter(kept), lines.filter(kept)


def _integers(sizes: pa.Array) -> pa.Array:
    digits = pc.list_element(pc.split_pattern(pc.ascii_trim(sizes, '"'), "."), 0)
    if np.max(pc.binary_length(digits).to_numpy(), initial=0) <= _SAFE_DIGITS:
        return digits.cast(pa.int64())
    return to_column([int(number) for number in digits.to_pylist()])
