"""Semirings by name, `drop_tolerance`, `keep_zeros`, other libraries' containers, and what a notebook shows."""

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

import mrmul
from mrmul.matrix import generate
from oracles import assert_entries, assert_same_bits, naive_product, random_matrix
from ranks import mrmul_command

RANDOM = np.random.default_rng(0)
A, B = (random_matrix(RANDOM, (30, 30), 0.3, whole=True) for _ in range(2))


@pytest.mark.parametrize("semiring", ["plus_times", "plus_first", "min_second", "max_plus"])
def test_a_vector_in_any_semiring(semiring):
    tall = generate.rmat(12)
    assert tall.nnz > 2**15 and (np.diff(tall.indptr) == 0).any()
    vector = RANDOM.integers(-2, 3, (4096, 1)).astype(float)
    stored = sp.csr_array((vector.ravel(), np.zeros(4096, int), np.arange(4097)))
    assert_entries(
        mrmul.matmul(tall, stored, semiring=semiring.upper()), naive_product(tall, stored, semiring)
    )


def test_a_product_with_its_transpose_is_not_mirrored_unless_it_is_symmetric():
    wide = generate.uniform(100, 40_000, 4000)
    found = mrmul.matmul(wide, wide.T, semiring="plus_first")
    assert_same_bits(found, wide @ sp.csr_array(wide.T != 0).astype(float))


@pytest.mark.thorough
@pytest.mark.parametrize("grid", [None, (2, 2, 3)])
@pytest.mark.parametrize(
    "options", [{"drop_tolerance": 3}, {"drop_tolerance": 2.5, "top_k": 4}, {"keep_zeros": True}], ids=str
)
def test_dropping_and_keeping(options, grid):
    expected = naive_product(A, B, **options)
    assert expected != naive_product(A, B)
    assert_entries(mrmul.matmul(A, B, grid=grid, **options), expected)


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("dtype", "scale"),
    [(complex, 1 + 1j), (np.int64, 1), pytest.param(np.int64, 2**29, marks=pytest.mark.slow)],
)
def test_a_tolerance_on_other_types(dtype, scale):
    a, tolerance = A.astype(dtype) * scale, 3 * abs(scale) ** 2 - 0.5
    assert_entries(
        mrmul.matmul(a, a, drop_tolerance=tolerance), naive_product(a, a, drop_tolerance=tolerance)
    )


def test_kept_zeros_make_the_pattern_that_of_the_operands():
    for pattern in generate.uniform(3000, 3000, 30), generate.uniform(200, 200, 60):
        a = sp.csr_array((RANDOM.integers(-1, 2, pattern.nnz).astype(float), pattern.indices, pattern.indptr))
        found, full = (
            mrmul.prepare(pattern, pattern, keep_zeros=True)(a, a),
            (pattern @ pattern).sorted_indices(),
        )
        assert_same_bits(mrmul.matmul(a, a, keep_zeros=True), found)
        np.testing.assert_array_equal(found.indices, full.indices)
        assert (found != a @ a).nnz == 0


@pytest.mark.thorough
def test_the_command_has_them(tmp_path):
    sp.save_npz(tmp_path / "a.npz", A)
    for words, options in (
        ("--keep-zeros --threads -1", {"keep_zeros": True}),
        ("--drop-tolerance 3", {"drop_tolerance": 3}),
    ):
        finished = mrmul_command(*f"multiply a.npz a.npz -o c.npz {words}".split(), cwd=tmp_path)
        assert finished.returncode == 0, finished.stderr
        assert_entries(mrmul.read(tmp_path / "c.npz"), naive_product(A, A, **options))


@pytest.mark.parametrize(
    ("operand", "advice"),
    [
        (pd.DataFrame.sparse.from_spmatrix(sp.eye_array(30)), "pandas.DataFrame.*sparse.to_coo"),
        (nx.path_graph(30), "networkx.Graph.*to_scipy_sparse_array"),
        ("a.mtx", "str.*mrmul.read"),
        ({(0, 0): 1}, "dict.*csr_array"),
    ],
)
def test_other_containers_are_named(operand, advice, tmp_path):
    for call in mrmul.nearest, lambda x: mrmul.matmul(A, x), lambda x: mrmul.write(tmp_path / "a.npz", x):
        with pytest.raises(TypeError, match=advice):
            call(operand)


def test_results_print_as_tables(tmp_path):
    mrmul.matmul(A, B, grid=(2, 3), ledger=(ledger := mrmul.Ledger()), threads=-1)
    ledger.save(tmp_path / "run.json")
    assert mrmul.Ledger.load(tmp_path / "run.json") == ledger
    runs = mrmul.sweep(A, B, grids=[(2, 3)])
    assert [run.r for run in runs if run.mapping == "oblivious"] == [ledger.passes[0].r]
    named = mrmul.Labelled(np.eye(1), ["<b>"])
    shown = {
        "reducers": ledger,
        "balance": mrmul.plan(A, B),
        "oblivious": runs,
        "rank": mrmul.DistMatrix.eye(3, None),
        "&lt;b&gt;": named,
    }
    for word, value in shown.items():
        assert word in value._repr_html_() and "\n" in str(value)
    assert repr(ledger) == str(ledger) and "empty" in repr(mrmul.Ledger())
