"""Filters, semirings, dense operands and prepared products, each against the peer that has it."""

from functools import partial

import numpy as np
import pytest
import scipy.sparse as sp

import mrmul
import peers
from suite import EVERY_THIRD, SUITE, operands

on_every_third = pytest.mark.parametrize(("name", "threads"), [(name, 2) for name in EVERY_THIRD])


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("name", SUITE)
def test_triangles(race, name, threads):
    """Each triangle once: the lower triangle squared, under its own mask."""
    a, b = operands(name)
    if a.shape != b.shape:
        pytest.skip("not a graph")
    lower = sp.tril(abs(a) + abs(a.T), -1, "csr")
    peers.use_threads(threads)
    rows, upper = peers.to_graphblas(lower), peers.to_graphblas(lower.T.tocsr())
    theirs = {
        "by rows": peers.graphblas_product(rows, rows, "plus_pair", rows),
        "by dot products": peers.graphblas_product(rows, upper, "plus_pair", rows, transposed=True),
    }
    options = {"semiring": "plus_pair", "mask": lower, "threads": threads}
    race(f"masked product, {threads} threads", name, lambda: mrmul.matmul(lower, lower, **options), theirs)


@on_every_third
@pytest.mark.parametrize("semiring", ["min_plus", "or_and"])
def test_semiring(race, semiring, name, threads):
    a, b = operands(name, "bool" if semiring == "or_and" else "float64")
    peers.use_threads(threads)
    names = ["or_and", "any_pair"] if semiring == "or_and" else [semiring]
    pair = peers.to_graphblas(a), peers.to_graphblas(b)
    theirs = {name: peers.graphblas_product(*pair, name) for name in names}
    race(
        f"{semiring}, {threads} threads",
        name,
        lambda: mrmul.matmul(a, b, semiring=semiring, threads=threads),
        theirs,
    )


@on_every_third
@pytest.mark.parametrize("columns", [16, 256])
def test_dense(race, columns, name, threads):
    a, _ = operands(name)
    if max(a.shape) * columns > 2**27:
        pytest.skip("over a gigabyte")
    b = np.random.default_rng(0).random((a.shape[1], columns))
    peers.use_threads(threads)
    (for_mkl,) = peers.own_copies(a)
    theirs = {"SciPy": lambda: a @ b, "MKL": lambda: peers.sparse_dot_mkl.dot_product_mkl(for_mkl, b)}
    race(
        f"sparse x dense, {threads} threads",
        f"{name} x {columns}",
        lambda: mrmul.matmul(a, b, threads=threads),
        theirs,
    )


@on_every_third
def test_prepared(race, name, threads):
    a, b = operands(name)
    product = mrmul.prepare(a, b, threads=threads)
    race(
        f"prepared, {threads} threads",
        name,
        lambda: product(a, b),
        {"matmul": lambda: mrmul.matmul(a, b, threads=threads)},
    )


@on_every_third
@pytest.mark.parametrize("kind", ["plain", "masked", "dense"])
def test_ledger(race, kind, name, threads):
    """The target, on products of 10 ms or more, is a ratio of at least 1 / 1.15."""
    a, b = operands(name)
    if kind == "masked" and a.shape != b.shape:
        pytest.skip("not a graph")
    b = np.random.default_rng(0).random((a.shape[1], 32)) if kind == "dense" else b
    product = partial(mrmul.matmul, a, b, mask=a if kind == "masked" else None, threads=threads)
    title = f"{kind} product with a ledger, {threads} threads"
    race(title, name, lambda: product(ledger=mrmul.Ledger()), {"no ledger": product})
