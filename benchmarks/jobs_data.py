"""Inputs for the benchmark of general jobs, from the texts in MRMUL_BENCH_TEXTS or from invented words."""

import os
from functools import cache
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_PHRASE = 3
_SHARE_VARIED = 0.1


@cache
def _running_words():
    if folder := os.environ.get("MRMUL_BENCH_TEXTS"):
        texts = (path.read_text(encoding="utf-8-sig") for path in sorted(Path(folder).glob("*.txt")))
        # The peers' CSV writers would each quote a quote in their own way.
        return pa.array(" ".join(texts).replace('"', "'").split())
    random = np.random.default_rng(0)
    letters = np.array(list("abcdefghijklmnopqrstuvwxyzäö"))
    vocabulary = ["".join(random.choice(letters, 2 + rank.bit_length() // 3)) for rank in range(100_000)]
    return pa.array(vocabulary).take((len(vocabulary) ** random.random(800_000)).astype(int) - 1)


def _words(random, count):
    """Short phrases from anywhere in the texts. Some words get a number, which makes the vocabulary large."""
    source = _running_words()
    starts = random.integers(0, len(source) - _PHRASE, count // _PHRASE + 1)
    words = source.take((starts[:, None] + np.arange(_PHRASE)).ravel()[:count])
    numbers = pa.array((1000 ** random.random(count)).astype(int), mask=random.random(count) > _SHARE_VARIED)
    return pc.binary_join_element_wise(words, numbers.cast(pa.string()).fill_null(""), "")


def _write(path, header, size, make_lines):
    with path.open("w", encoding="utf-8") as file:
        file.write(header)
        while file.tell() < size:
            file.write("\n".join(make_lines().to_pylist()) + "\n")
    return path


def text(path, size, words_per_line):
    """Write about `size` bytes of lines."""
    random = np.random.default_rng(1)
    bounds = np.arange(0, min(size // 5, 60_000) + 1, words_per_line, dtype=np.int32)

    def lines():
        return pc.binary_join(pa.ListArray.from_arrays(bounds, _words(random, bounds[-1])), " ")

    return _write(path, "", size, lines)


def table(path, size, column, seed):
    """Write about `size` bytes of CSV: a phrase under `column`, and a key `b` that has about one partner."""
    random, rows = np.random.default_rng(seed), min(size // 30, 10_000)

    def lines():
        phrases = pc.binary_join_element_wise(*(_words(random, rows) for _ in range(3)), " ")
        keys = pa.array(random.integers(0, size // 30, rows)).cast(pa.string())
        return pc.binary_join_element_wise(pc.replace_substring(phrases, ",", ""), keys, ",k")

    return _write(path, f"{column},b\n", size, lines)


def pages(path, size):
    """Write about `size` bytes of lines of a URL, a tab and a size. A few hosts have most of the pages."""
    random, rows = np.random.default_rng(2), min(size // 40, 10_000)

    def lines():
        numbers = ((most ** random.random(rows)).astype(int) for most in (10**5, 10**9, 10**6))
        return pa.array(map("https://www.host{}.example/page/{}\t{}".format, *numbers, strict=False))

    return _write(path, "", size, lines)


def count_lines(output):
    """The lines in all the parts of a job's output."""
    count = 0
    for part in output.glob("part-*"):
        with part.open("rb") as file:
            while block := file.read(2**22):
                count += block.count(b"\n")
    return count
