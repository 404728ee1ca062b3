"""Counting words, and runs of words."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from mrmul.jobs import strings
from mrmul.jobs.inputs import Split, Text
from mrmul.jobs.inputs.lines import line_range, read_lines
from mrmul.jobs.job import Job, add_up, check_count
from mrmul.jobs.pairs import Batch

_LONGEST_NGRAM = 1000
_WORDS_AT_ONCE = 2**17
_PEEK = 2**12


def wordcount() -> Job:
    """How often each word occurs. Words are split on white space, as by `str.split`."""
    return Job(map_batches=_count_words, combine=add_up, reduce=add_up)


def ngrams(n: int = 5) -> Job:
    """How often each run of `n` words occurs, across lines but not files. A space parts the words."""
    check_count("n", n, _LONGEST_NGRAM)
    return Job(input_format=_Ngrams(n), combine=add_up, reduce=add_up)


def _each_once(keys: pa.Array) -> Batch:
    return keys, pa.array(np.ones(len(keys), np.int64))


def _count_words(keys: pa.Array, lines: pa.Array) -> Batch:
    if lines.type != strings.TEXT:
        found = "the rows of a table" if pa.types.is_struct(lines.type) else lines.type
        raise ValueError(f"wordcount needs values that are text, but these are {found}")
    return _each_once(strings.split_words(lines))


@dataclass(frozen=True)
class _Ngrams(Text):
    """Records of an n-gram and 1. An n-gram belongs to the split that has the line of its first word."""

    stands_for = ("text",)
    n: int

    def read(self, split: Split) -> Iterator[Batch]:
        unfinished = pa.array([], strings.TEXT)
        for new in self._words(split):
            words = pa.concat_arrays([unfinished, new])
            offsets, spaced = strings.unpack(strings.paste([words], b"", b" "))
            count, step = max(len(words) - self.n + 1, 0), _WORDS_AT_ONCE // self.n
            for start in range(0, count, step):
                edges = offsets[start : start + step + self.n]
                yield _each_once(strings.slices(spaced, edges[: -self.n], edges[self.n :] - 1))
            unfinished = words[count:]

    def _words(self, split: Split) -> Iterator[pa.Array]:
        """The words of the split's lines, and the n - 1 that follow them."""
        start, end = line_range(split)
        for _, lines in read_lines(split.file, start, end):
            yield strings.split_words(lines)
        if end is None or end == start:
            return
        wanted = self.n - 1
        for _, lines in read_lines(split.file, end, None, _PEEK):
            yield (words := strings.split_words(lines)[:wanted])
            if not (wanted := wanted - len(words)):
                return
