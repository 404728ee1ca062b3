"""`DistArray` against NumPy, and dense products against one process's bits."""

import operator
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse as sp

import mrmul
from mrmul.matrix import generate
from oracles import assert_same_bits, everywhere, random_matrix, spread
from ranks import on_ranks
from tiers import thorough

same = partial(np.testing.assert_array_equal, strict=True)


def spread_array(array, comm, random):
    """Cut at random rows, so that some ranks may get none."""
    rank, size = (comm.rank, comm.size) if comm else (0, 1)
    cuts = [0, *sorted(random.integers(0, len(array) + 1, size - 1)), len(array)]
    return mrmul.DistArray.from_rows(array[cuts[rank] : cuts[rank + 1]], comm)


def whole(array):
    assert isinstance(array, mrmul.DistArray)
    same(array.local, (gathered := array.gather(everywhere=True))[slice(*array.row_range)])
    return gathered


def check_products(comm):
    random = np.random.default_rng(0)
    for case in range(48):
        m, n = random.choice([0, 1, 9, 70], 2, p=[0.06, 0.14, 0.3, 0.5])
        n = m if case % 3 == 0 else n
        dtype = [np.float64, np.float64, np.int64, np.complex128][case % 4]
        a = random_matrix(random, (m, n), random.choice([0, 0.03, 0.4], p=[0.1, 0.3, 0.6]), dtype)
        d = spread(a, comm, random)
        for matrix, placed in ((a, d), (a.T, d.T)):
            shape = matrix.shape[1], *[(), (1,), (5,), (0,)][case // 4 % 4]
            x = (10 * random.standard_normal(shape)).astype(dtype)
            expected, spread_x = mrmul.matmul(matrix, x), spread_array(x, comm, random)
            np.testing.assert_allclose(expected, matrix @ x, atol=1e-10)
            same(placed @ x, expected)
            same(x.T @ placed.T, expected.T)
            for product in (placed @ spread_x, placed @ spread_x, matrix @ spread_x):
                same(whole(product), expected)
            if x.ndim == 1:
                same(whole(spread_x @ placed.T), expected)
            step, ledger = mrmul.prepare(placed, spread_x), mrmul.Ledger()
            doubled = d.map_rows(lambda rows: 2 * rows)
            same(whole(step(doubled if placed is d else doubled.T, spread_x)), 2 * expected)
            same(whole(step(placed, spread_array(-x, comm, random), ledger=ledger)), -expected)
            assert sum(part.work for part in ledger.passes[0].by_rank) == a.nnz * x.size // max(len(x), 1)
            same(mrmul.prepare(placed, x)(placed, x), expected)
            np.testing.assert_allclose(mrmul.matmul(placed, x, reproducible=False), expected, atol=1e-10)


def check_products_that_need_the_sparse_kernels(comm, folder):
    random = np.random.default_rng(1)
    a, x = random_matrix(random, (12, 12), 0.4, whole=True), random.integers(-3, 4, (12, 12)).astype(float)
    d, block, vector = (
        spread(a, comm, random),
        spread_array(x, comm, random),
        spread_array(x[0], comm, random),
    )
    same(whole(block @ d), x @ a)
    same(whole(mrmul.matmul(d, block, grid=(2, 2))), a @ x)
    same(whole(mrmul.matmul(vector, d, grid=(1, 2))), x[0] @ a)
    assert mrmul.matmul(vector, vector) == x[0] @ x[0]
    assert_same_bits(everywhere(mrmul.matmul(d, block, top_k=2)), mrmul.matmul(a, x, top_k=2))
    assert mrmul.plan(d, block).multiply_adds == a.nnz * 12
    mrmul.write(Path(folder, "x.npy"), block)
    same(np.load(Path(folder, "x.npy")), x)
    step = mrmul.prepare(d, vector)
    with pytest.raises(ValueError, match="pattern"):
        step(spread(sp.eye_array(12), comm, random), vector)
    with pytest.raises(ValueError, match="shapes do not match"):
        step(d, spread_array(np.ones(5), comm, random))


def check_a_matrix_on_disk(comm, folder):
    random, a = np.random.default_rng(2), generate.uniform(9000, 9000, 15)
    spread(a, comm, random).write(Path(folder, "a.bands"))
    d, x = mrmul.DistMatrix.read(Path(folder, "a.bands"), comm, memory="1M"), random.standard_normal(9000)
    assert not d.in_memory
    for matrix, placed in ((a, d), (a.T, d.T)):
        same(placed @ x, mrmul.matmul(matrix, x))
        same(whole(placed @ spread_array(x, comm, random)), mrmul.matmul(matrix, x))


def check_arithmetic(comm):
    random = np.random.default_rng(3)
    x, y, v = (random.integers(1, 9, shape).astype(float) for shape in ((11, 3), (11, 3), 11))
    for formula in (
        lambda x, y, v: np.sqrt(y) + 2 * x,
        lambda x, y, v: x * v[:, None] - y / [1, 2, 4],
        lambda x, y, v: (x > y) | (x == np.full((11, 3), 4)),
        lambda x, y, v: np.divmod(v, 3)[1] ** 2,
        lambda x, y, v: np.where(v > 4, -v, x[:, 1]).astype(np.float32),
        lambda x, y, v: x.sum(axis=1) + np.max(y, axis=-1) + np.zeros_like(v),
        lambda x, y, v: x @ np.arange(6).reshape(3, 2),
        lambda x, y, v: np.clip(x[:, 1:].copy(), 2, 5),
        lambda x, y, v: operator.imul(x.copy(), y),
    ):
        same(whole(formula(*(spread_array(array, comm, random) for array in (x, y, v)))), formula(x, y, v))
    for formula in (
        lambda x, v: x.sum(),
        lambda x, v: x.min(axis=0),
        lambda x, v: np.mean(x, 0),
        lambda x, v: v.dot(x[:, 0]),
        lambda x, v: v @ x,
        lambda x, v: np.ones((2, 11)) @ x,
        lambda x, v: np.linalg.norm(v),
        lambda x, v: np.array([(v > 7).any(), (v > 0).all(), len(x), x.size]),
    ):
        got = formula(*(spread_array(array, comm, random) for array in (x, v)))
        np.testing.assert_allclose(got, formula(x, v), rtol=1e-14, strict=True)
    placed = alias = spread_array(x, comm, random)
    placed += 1
    placed[:, 0] = spread_array(v, comm, random)
    same(whole(alias), np.column_stack([v, x[:, 1:] + 1]))
    assert (placed.gather() is None) == (placed.rank > 0)
    for misuse in (np.asarray, np.cumsum, np.add.reduce, bool, list, partial(operator.iadd, x)):
        with pytest.raises(TypeError):
            misuse(placed)
    with pytest.raises(IndexError, match="local"):
        placed[0]
    with pytest.raises(ValueError, match="broadcast"):
        placed + spread_array(v, comm, random)
    if comm:
        with pytest.raises(ValueError, match="same on every rank"):
            placed * comm.rank
        with pytest.raises(ValueError, match="same shape"):
            mrmul.DistArray.from_rows(np.ones((2, 1 + comm.rank)), comm)


def check_all(comm, folder):
    check_products(comm)
    check_products_that_need_the_sparse_kernels(comm, folder)
    check_a_matrix_on_disk(comm, folder)
    check_arithmetic(comm)


@pytest.mark.parametrize("ranks", [2, *thorough(1, 5)])
def test_dense_arrays(ranks, tmp_path):
    on_ranks(ranks, check_all, tmp_path)
