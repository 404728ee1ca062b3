"""Texts for similarity search, as TF-IDF rows of length 1 in float32.

MRMUL_BENCH_NAMES is a gzipped list of names, and MRMUL_BENCH_TEXTS a folder of books. Without them, words are made up.
"""

import gzip
import os
import re
from functools import cache
from pathlib import Path

import numpy as np
import scipy.sparse as sp
from sklearn.feature_extraction.text import TfidfVectorizer

NAMES, BOOKS = (os.environ.get(f"MRMUL_BENCH_{kind}") for kind in ("NAMES", "TEXTS"))
TRADES = (
    "bakery consulting engineering foods holdings imports logistics media motors plumbing software trading"
)
LEGAL_FORMS = "ltd limited inc llc gmbh plc corp company"


@cache
def paragraphs():
    if BOOKS:
        book = max(Path(BOOKS).glob("*.txt"), key=lambda path: path.stat().st_size)
        return [part for part in re.split(r"\n\s*\n", book.read_text()) if part.strip()]
    rng = np.random.default_rng(0)
    syllables = [
        first + second for first in "bcdfghklmnprstvz" for second in ("a", "e", "i", "o", "u", "an", "er")
    ]
    words = np.array(["".join(rng.choice(syllables, rng.integers(1, 5))) for _ in range(20_000)])
    return [" ".join(words[rng.zipf(1.2, rng.integers(5, 100)) % words.size]) for _ in range(12_000)]


def pairs_of_words(count):
    words = sorted(set(re.findall(r"[^\W\d_]{3,}", " ".join(paragraphs()).lower())))
    return [" ".join(pair) for pair in np.random.default_rng(1).choice(words, (count, 2))]


def names(count):
    if NAMES is None:
        return pairs_of_words(count)
    return gzip.decompress(Path(NAMES).read_bytes()).decode().splitlines()[:count]


def firms(count):
    rng = np.random.default_rng(2)
    endings = (rng.choice(words.split(), count) for words in (TRADES, LEGAL_FORMS))
    return [" ".join(parts) for parts in zip(pairs_of_words(count), *endings, strict=True)]


@cache
def vectors(kind, count=None):
    """Paragraphs by their words, and names or firms by their trigrams."""
    if kind == "paragraphs":
        rows = TfidfVectorizer(dtype=np.float32).fit_transform(paragraphs())
    else:
        texts = {"names": names, "firms": firms}[kind](count)
        rows = TfidfVectorizer(analyzer="char", ngram_range=(3, 3), dtype=np.float32).fit_transform(texts)
    return sp.csr_array(rows).sorted_indices()
