"""The products that the benchmarks time: generated ones, and those of a folder that the user names.

The folder holds Matrix Market files. A square matrix is multiplied by itself, and any other by its transpose.
"""

import os
from functools import lru_cache
from pathlib import Path

import numpy as np
import scipy.sparse as sp

import mrmul
from mrmul.matrix import generate

FOLDER = os.environ.get("MRMUL_BENCH_MATRICES")


def random_values(matrix, seed=0):
    matrix = sp.csr_array(matrix)
    matrix.sum_duplicates()
    matrix.data = 1 - np.random.default_rng(seed).random(matrix.nnz)
    return matrix


def blocks(count, per_row, side):
    return random_values(sp.kron(generate.uniform(count, count, per_row), np.ones((side, side))))


def documents(count, terms, length):
    """Documents by terms, with words drawn by Zipf's law and numbered at random."""
    random = np.random.default_rng(0)
    odds = 1 / np.arange(20, terms + 20)
    words = random.permutation(terms)[random.choice(terms, count * length, p=odds / odds.sum())]
    rows = np.repeat(np.arange(count), length)
    return random_values(sp.coo_array((np.ones(words.size), (rows, words)), shape=(count, terms)))


def with_dense(size, row, column):
    matrix = generate.uniform(size, size, 4).tolil()
    if row:
        matrix[0] = 1
    if column:
        matrix[:, 0] = 1
    return random_values(matrix)


def permuted(matrix):
    order = np.random.default_rng(0).permutation(matrix.shape[0])
    return random_values(matrix[order][:, order])


GENERATED = {
    "random-8": lambda: generate.uniform(200_000, 200_000, 8),
    "random-32": lambda: generate.uniform(30_000, 30_000, 32),
    "rmat-14": lambda: generate.rmat(14),
    "stencil-5": lambda: random_values(generate.stencil((1000, 1000))),
    "stencil-27": lambda: random_values(generate.stencil((50, 50, 50), 27)),
    "block-6": lambda: blocks(6000, 6, 6),
    "documents": lambda: documents(8000, 50_000, 60),
}
UNTUNED = {
    "dense-row": lambda: with_dense(100_000, row=True, column=False),
    "dense-column": lambda: with_dense(100_000, row=False, column=True),
    "arrowhead": lambda: with_dense(4000, row=True, column=True),
    "permuted-mesh": lambda: permuted(generate.stencil((60, 60, 60))),
    "wide": lambda: generate.uniform(1000, 1_000_000, 2000),
    "stencil-7": lambda: random_values(generate.stencil((70, 70, 70))),
    "rmat-17": lambda: generate.rmat(17, 2),
    "random-3": lambda: generate.uniform(3_000_000, 3_000_000, 3),
    "small": lambda: generate.uniform(2000, 2000, 10),
}
FILES = {path.name.split(".")[0]: path for path in sorted(Path(FOLDER).glob("*.mtx*"))} if FOLDER else {}
SUITE = [*FILES, *GENERATED]


@lru_cache(maxsize=1)
def operands(name, dtype="float64"):
    """A and B as separate canonical CSR arrays with 32-bit indices."""
    a = mrmul.read(FILES[name]) if name in FILES else (GENERATED | UNTUNED)[name]()
    a = sp.csr_array((a.data.astype(dtype), a.indices.astype(np.int32), a.indptr.astype(np.int32)), a.shape)
    return a, a.copy() if a.shape[0] == a.shape[1] else a.T.tocsr()
