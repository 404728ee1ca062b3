"""Adding up the sizes of each host's pages."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mrmul.jobs.blame import brief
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
_SIZE = r'(?P<size>\d+(?:\.0{1,2})?|"\d+(?:\.0{1,2})?")'
_LINES = {
    separator: rf'^\s*(?P<url>"(?:[^"]|"")+"|{url}){gap}{_SIZE}(?:[,;\s]*$|{gap})'
    for separator, (gap, url) in _DIALECTS.items()
}
# Without a scheme it takes a name with a dot or a path, or an IP address: not a date, nor "Total".
_URL = r'^[\s"<]*(?:(?:[a-zA-Z][a-zA-Z0-9+.-]*:)?//|[^/]*(?:\pL[^/]*/|\.\pL)|\d+(?:\.\d+){3})'
# Such a line is no header, even if its size is faulty.
_SURELY_A_URL = r'://|^[\s"<]*[\w-]+(?:\.[\w-]+)+(?::\d+)?/'
_HOST = (
    r'^[\s"<]*(?:(?:[a-zA-Z][a-zA-Z0-9+.-]*:)?//)?(?:[^/?#]*@)?'
    r'(?P<host>\[[^\]]+\]|[^/?#:\s",;>]+)(?::\d+)?(?:[/?#"\s>]|$)'
)
_EMPTY_ROW = r'^[\s,;|"]*$|^\s*#'
_SAFE_DIGITS, _SAMPLE_BYTES = 18, 2**16


def host_size() -> Job:
    """The bytes of each host, from lines of a URL, a size and anything else. Hosts lose case and port."""
    return Job(input_format=_Pages(), combine=add_up, reduce=add_up)


class _Pages(Text):
    """Records of a host and a size. A split's detail is the file's separator, and where its header ends."""

    stands_for = ("text", "csv", "tsv")

    def splits(self, file: InputFile, size: int) -> Iterable[Split]:
        blocks = list(islice(read_lines(file, size=_SAMPLE_BYTES), 2))
        if not blocks:
            return []
        offsets, lines = _without_empty_rows(*map(pa.concat_arrays, zip(*blocks, strict=True)))
        separator = max(_LINES, key=lambda one: pc.match_substring_regex(lines, _LINES[one]).true_count)
        is_page = pc.match_substring_regex(lines, f"{_SURELY_A_URL}|{_LINES[separator]}")
        first = pc.index(is_page, True).as_py()
        if first >= 0:
            start = offsets[first].as_py()
        else:  # a header alone is an empty table, but anything else is reported
            start = offsets[-1].as_py() + 1 if len(lines) and "url" in lines[-1].as_py().lower() else 0
        return [replace(split, detail=(separator, start)) for split in super().splits(file, size)]

    def read(self, split: Split) -> Iterator[Batch]:
        separator, start = split.detail
        for block in super().read(split):
            header = np.searchsorted(block[0].to_numpy(), start)
            offsets, lines = block[0][header:], block[1][header:]
            is_plain = pc.match_substring_regex(lines, _plain_line(separator))
            if is_plain.true_count:
                yield _cut_plain(lines.filter(is_plain), separator)
            if is_plain.false_count:
                is_other = pc.invert(is_plain)
                others = _without_empty_rows(offsets.filter(is_other), lines.filter(is_other))
                yield _extract(split.file, *others, _LINES[separator])


def _plain_line(separator: str) -> str:
    """A pattern of the usual line, which can be cut at separators: far faster than capturing groups."""
    gap, mark = re.escape(separator), re.escape(separator[0])
    return rf'^[a-z]+://[a-zA-Z0-9.-]+(?:/[^\s"{mark}]*)?{gap}\d{{1,{_SAFE_DIGITS}}}(?:$|{gap})'


def _cut_plain(lines: pa.Array, separator: str) -> Batch:
    fields = pc.split_pattern(lines, separator, max_splits=2)
    hosts = pc.list_element(pc.split_pattern(pc.list_element(fields, 0), "/", max_splits=3), 2)
    return pc.ascii_lower(hosts), pc.list_element(fields, 1).cast(pa.int64())


def _extract(file: InputFile, offsets: pa.Array, lines: pa.Array, pattern: str) -> Batch:
    urls, sizes = pc.extract_regex(lines, pattern).flatten()
    hosts = pc.utf8_lower(pc.extract_regex(urls, _HOST).flatten()[0])
    is_page = pc.and_kleene(hosts.is_valid(), pc.match_substring_regex(urls, _URL))
    if (wrong := pc.index(is_page, False).as_py()) >= 0:
        raise ValueError(
            f"{file.place(offsets[wrong].as_py())}: expected a URL and then a whole number of bytes, "
            f"separated as on the other lines, not {brief(lines[wrong].as_py())}"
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
