"""The jobs that count words and n-grams."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from mrmul.io.text.arrow_strings import TEXT, pack, unpack
from mrmul.jobs import strings
from mrmul.jobs.inputs import Split, Text
from mrmul.jobs.inputs.lines import line_range, read_lines
from mrmul.jobs.job import Job, add_up, check_count
from mrmul.jobs.pairs import Batch

_LONGEST_NGRAM = 1000
_WORDS_AT_ONCE = 2**17
_PEEK = 2**12
# Counting words takes about 20 times the memory of their text, so longer lines are taken in parts.
_PART_BYTES = 2**21
# The UTF-8 of each character at which `str.split` splits. U+3000 is the last.
_SPACE = re.compile(b"|".join(re.escape(chr(code).encode()) for code in range(0x3001) if chr(code).isspace()))


def wordcount() -> Job:
    """Make the job that counts how often each word occurs. Words are split on white space, as by `str.split`."""
    return Job(map_batches=_count_words, combine=add_up, reduce=add_up)


def ngrams(n: int = 5) -> Job:
    """Make the job that counts each run of `n` words, joined by spaces. Runs cross lines but not files."""
    check_count("n", n, _LONGEST_NGRAM)
    return Job(input_format=_Ngrams(n), combine=add_up, reduce=add_up)


def _each_once(keys: pa.Array) -> Batch:
    return keys, pa.array(np.ones(len(keys), np.int64))


def _count_words(keys: pa.Array, lines: pa.Array) -> Iterator[Batch]:
    if pa.types.is_struct(lines.type) and lines.type.num_fields == 1:
        (lines,) = lines.flatten()
    if lines.type != TEXT:
        found = "rows of several columns" if pa.types.is_struct(lines.type) else lines.type
        raise ValueError(f"wordcount needs values that are text, but these are {found}")
    return map(_each_once, _words_in(lines))


def _words_in(lines: pa.Array) -> Iterator[pa.Array]:
    """Yield the words of a batch of lines: at once, or in parts that end at white space if a line is long."""
    if np.diff(unpack(lines)[0]).max(initial=0) <= _PART_BYTES:
        yield strings.split_words(lines)
        return
    offsets, data = unpack(lines.drop_null())
    start, end = int(offsets[0]), int(offsets[-1])
    while start < end:
        least = min(start + _PART_BYTES, end)
        after = np.searchsorted(offsets, least)
        space = _SPACE.search(data.data, least, offsets[after])
        stop = space.start() if space else int(offsets[after])
        edges = np.concatenate([[start], offsets[np.searchsorted(offsets, start, "right") : after], [stop]])
        yield strings.split_words(pack(edges, data))
        start = stop


@dataclass(frozen=True)
class _Ngrams(Text):
    """Records of an n-gram and 1. An n-gram belongs to the split that has the line of its first word."""

    stands_for = ("text",)
    n: int

    def read(self, split: Split) -> Iterator[Batch]:
        unfinished = pa.array([], TEXT)
        for new in self._words(split):
            words = pa.concat_arrays([unfinished, new])
            offsets, spaced = unpack(strings.paste([words], b"", b" "))
            count, step = max(len(words) - self.n + 1, 0), _WORDS_AT_ONCE // self.n
            for start in range(0, count, step):
                edges = offsets[start : start + step + self.n]
                yield _each_once(strings.slices(spaced, edges[: -self.n], edges[self.n :] - 1))
            unfinished = words[count:]

    def _words(self, split: Split) -> Iterator[pa.Array]:
        """Yield the words of the split's lines, and the n - 1 words that follow them."""
        start, end = line_range(split)
        for _, lines in read_lines(split.file, start, end):
            yield from _words_in(lines)
        if end is None or end == start:
            return
        wanted = self.n - 1
        for _, lines in read_lines(split.file, end, None, _PEEK):
            for words in _words_in(lines):
                yield words[:wanted]
                if (wanted := wanted - len(words)) <= 0:
                    return
