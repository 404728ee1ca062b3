"""Each accumulator against SciPy, bit for bit. `test_builds` runs these again for other CPUs."""

from unittest import mock

import numpy as np
import pyarrow as pa
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from structures import STRUCTURES

import mrmul
from mrmul.jobs import strings
from mrmul.matrix import csr, generate
from mrmul.matrix.scipy_csr import csr_of
from mrmul.runtime.comm import ALONE
from mrmul.spgemm.local import multiply
from mrmul.spgemm.local.select import Filters
from mrmul.spgemm.local.symbolic import SymbolicProduct
from mrmul.spgemm.mapreduce.count_keys import entries_with_partners
from mrmul.spgemm.operand import Operand
from mrmul_kernels.compiler import cpu
from mrmul_kernels.compiler.jit import compile_operation, kernel
from mrmul_kernels.compiler.pointers import raw
from mrmul_kernels.compiler.semiring import TypedSemiring
from mrmul_kernels.csr.bitonic import BLOCK, sort_keys
from mrmul_kernels.csr.matrix import Csr
from oracles import assert_entries, assert_same_bits, naive_product, random_matrix
from selecting import best_of, selecting_by, short_texts
from tiers import thorough


def structure(name, dtype=np.float64, awkward=False):
    matrix, random = STRUCTURES[name](), np.random.default_rng(1)
    matrix.data = random.standard_normal(matrix.nnz).astype(dtype)
    if awkward:
        matrix.data = random.choice(
            [-1, 1, 0, np.inf, np.nan], matrix.nnz, p=[0.48, 0.48, 0.038, 0.001, 0.001]
        ).astype(dtype)
    return matrix


@pytest.mark.parametrize("name", STRUCTURES)
@pytest.mark.parametrize("dtype", [np.float64, *thorough(np.float32)])
@pytest.mark.parametrize(("threads", "awkward"), [(1, True), (2, False), (5, True)])
def test_structures_match_scipy(name, dtype, threads, awkward):
    a = structure(name, dtype, awkward)
    assert_same_bits(mrmul.matmul(a, a, threads=threads), a @ a)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("short rows", "Hybrid"),
        ("nearly full", "RowsInLanes"),
        ("groups wider than a window", "RowsInLanes"),
        ("5 points", "PatternReuse"),
        ("27 points", "PatternReuse"),
    ],
)
def test_structure_chooses_the_accumulator(name, expected):
    a = Operand.of("A", structure(name), ALONE, 1).whole()
    product = multiply.GustavsonProduct(TypedSemiring("plus", "times", a.values.dtype), a, a)
    assert type(product._make_accumulator()).__name__ == expected


@pytest.mark.thorough
@pytest.mark.parametrize("name", ["blocks", "27 points"])
def test_boolean_structures_match_scipy(name):
    a = structure(name).astype(bool)
    assert_same_bits(mrmul.matmul(a, a), a @ a)


@pytest.mark.parametrize("name", ["power law", "27 points"])
def test_a_result_grows_over_many_batches(name, monkeypatch):
    monkeypatch.setattr(multiply, "_SECONDS_A_BATCH", 0)
    monkeypatch.setattr(multiply, "_FIRST_BATCH_FLOPS_PER_THREAD", 1)
    a = structure(name, awkward=True)
    assert_same_bits(mrmul.matmul(a, a, threads=3), a @ a)


@given(st.tuples(*[st.integers(0, 70)] * 3), st.sampled_from([0, 0.02, 0.2, 1]), st.integers(0, 999))
def test_any_shape_matches_scipy(shape, density, seed):
    random, (m, n, p) = np.random.default_rng(seed), shape
    a, b = (random_matrix(random, size, density, whole=seed % 2) for size in ((m, n), (n, p)))
    assert_same_bits(mrmul.matmul(a, b), a @ b)


@settings(max_examples=40)
@given(st.integers(0, 999), st.sampled_from([1, 3, 16, 40]), st.sampled_from([0.003, 0.3]), st.booleans())
def test_filters_on_long_rows(seed, top_k, mask_density, complement):
    random = np.random.default_rng(seed)
    a, b = (random_matrix(random, shape, 0.4, whole=seed % 2) for shape in ((5, 30), (30, 700)))
    b.data[:: 97 + seed] = np.nan
    mask = random_matrix(random, (5, 700), mask_density, whole=True)
    options = {"mask": mask, "complement": complement, "top_k": top_k, "threshold": [None, -1][seed % 3 == 0]}
    assert_entries(mrmul.matmul(a, b, **options), naive_product(a, b, **options))


@pytest.mark.parametrize("name", STRUCTURES)
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_structures_under_their_own_mask(name, dtype):
    a = structure(name, dtype, awkward=name == "band")
    expected, wanted = (a @ a).tocoo(), (a != 0).tocsr()
    kept = wanted[expected.row, expected.col]
    expected = sp.csr_array((expected.data[kept], (expected.row[kept], expected.col[kept])), a.shape)
    assert_same_bits(mrmul.matmul(a, a, mask=a, threads=2), expected)


@pytest.mark.thorough
@pytest.mark.parametrize("per_row", [1, 16, 17, 33, 49, 129])
@pytest.mark.parametrize("semiring", ["plus_pair", "or_and", "min_plus"])
def test_masks_of_each_length_over_short_and_long_rows(per_row, semiring):
    a, mask = generate.uniform(12, 20, 4), generate.uniform(12, 5000, per_row)
    b = sp.vstack([generate.uniform(18, 5000, 100), generate.uniform(2, 5000, 4500)], "csr")
    options = {"mask": mask, "semiring": semiring}
    assert_entries(mrmul.matmul(a, b, **options), naive_product(a, b, **options))


@pytest.mark.parametrize("columns", [1, 3, 16, 43, 131])
def test_sparse_times_dense(columns):
    a, b = structure("power law"), np.random.default_rng(0).standard_normal((4096, columns))
    np.testing.assert_allclose(mrmul.matmul(a, b, threads=2), a @ b, atol=1e-12)


@pytest.mark.parametrize("name", STRUCTURES)
@pytest.mark.parametrize("dtype", [np.float64, *thorough(np.float32)])
def test_prepared_structures_match_scipy(name, dtype):
    product = mrmul.prepare(structure(name, dtype), structure(name, dtype), threads=3)
    for awkward in (False, True, False):
        a = structure(name, dtype, awkward)
        assert_same_bits(product(a, a), a @ a)


@pytest.mark.parametrize(
    ("name", "expected"),
    [("power law", "NumericPhase"), ("27 points", "GroupPrograms"), ("blocks", "GroupPrograms")],
)
@pytest.mark.skipif(not cpu.AVX512, reason="narrower vectors change the choice")
@pytest.mark.thorough
def test_structure_chooses_the_numeric_phase(name, expected):
    a = Operand.of("A", structure(name), ALONE, 1).whole()
    product = SymbolicProduct(1, lambda _: True).product(
        TypedSemiring("plus", "times", a.values.dtype), a, a, Filters()
    )
    assert type(product._make_accumulator()).__name__ == expected


def test_rows_that_meet_one_row_of_b():
    a, b = generate.uniform(3000, 3000, 1), structure("power law", awkward=True)[:3000]
    a.data[::7] = 0
    assert_same_bits(mrmul.matmul(a, b, threads=2), a @ b)


@pytest.mark.parametrize("entries", [100, 100_000])
def test_columns_that_are_mostly_unused(entries):
    a, b = generate.uniform(50, 100, 5), generate.uniform(100, 5_000_000, entries // 100)
    assert_same_bits(mrmul.matmul(a, b), a @ b)
    mask = (a @ b > 0.5) + generate.uniform(50, 5_000_000, entries // 50).astype(bool)
    assert_same_bits(mrmul.matmul(a, b, mask=mask), (a @ b).multiply(mask).tocsr())


@pytest.mark.parametrize("at", [1, 4095, 4096, 4097, 4098, 8193, 9999])
def test_one_pair_of_columns_out_of_order_is_found(at):
    a = generate.uniform(10, 2000, 1000)
    a.indices[[at - 1, at]] = a.indices[[at, at - 1]]
    assert_same_bits(mrmul.matmul(sp.eye_array(10, format="csr"), a), a.sorted_indices())


@kernel
def sort_from_third(target, source, count):
    sort_keys(raw(target), raw(source), 3, count)


def test_the_networks_sort_every_length():
    random = np.random.default_rng(0)
    for count in [*range(300), 511, 512, 513, 1100, 5000]:
        keys, target = random.integers(0, 2**32, (2, count + 3 + BLOCK), np.uint32)
        expected = np.concatenate([target[:3], np.sort(keys[3 : 3 + count]), target[3 + count :]])
        sort_from_third(target.view(np.int32), keys.view(np.int32), count)
        np.testing.assert_array_equal(target, expected)


@pytest.mark.parametrize("density", [0, 0.01, 0.5])
def test_one_key_receives_the_entries_that_meet_a_partner(density):
    random = np.random.default_rng(0)
    a, b = random_matrix(random, (30, 200), 0.03), random_matrix(random, (200, 70), density)
    lengths, inner = np.diff(b.indptr), a[5:20].indices
    block = Csr(a.indptr, a.indices, a.data, 200).view_rows(5, 20)
    expected = np.count_nonzero(lengths[inner]), lengths[np.unique(inner)].sum()
    for threads in (1, 3):
        with mock.patch.object(csr, "_ENTRIES_PER_THREAD", 1):
            assert entries_with_partners(block, Csr(b.indptr, b.indices, b.data, 0), threads) == expected


@given(st.lists(st.none() | st.text("ab é\u2003", max_size=3) | st.text("a b", max_size=90), max_size=80))
def test_words_end_with_their_lines(lines):
    words = strings.split_words(pa.array(["skipped", *lines], strings.TEXT)[1:])
    assert words.to_pylist() == [word for line in lines if line for word in line.split()]


@pytest.mark.parametrize("columns", [9, 2**40])
def test_csr_of_builds_what_scipy_does(columns):
    arrays = np.array([1.0, 2.0]), np.array([0, columns - 1]), np.array([0, 2, 2])
    ours = csr_of(*arrays, (2, columns))
    theirs = sp.csr_array((ours.data, ours.indices, ours.indptr), (2, columns))
    np.testing.assert_equal(vars(ours), vars(theirs))
    assert ours.indices.dtype == theirs.indices.dtype
    ours.check_format()


def test_a_users_operation_reports_its_type():
    assert compile_operation(lambda x, y: x / y, np.dtype(np.int64))[1] == np.float64
    assert compile_operation(max, np.dtype(np.float32))[1] == np.float32
    for wrong in (lambda x: x, lambda x, y: (x, y), lambda x, y: x.missing):
        with pytest.raises(TypeError):
            compile_operation(wrong, np.dtype(np.int64))


@pytest.mark.parametrize("method", ["pruned", "tiled"])
def test_accumulators_that_select(method):
    rows = short_texts(np.random.default_rng(0))
    scores, ones = (rows @ rows.T).toarray(), (rows != 0) * 1.0
    shared, sizes = (ones @ ones.T).toarray(), ones.sum(axis=1)
    for k, threshold in (3, None), (40, 0.2), (None, 0.3):
        with selecting_by(method):
            found = mrmul.matmul(rows, rows.T, top_k=k, threshold=threshold)
            by_jaccard = mrmul.nearest(rows, k=k, metric="jaccard", threshold=threshold)
        assert_same_bits(found, best_of(scores, scores != 0, k, threshold))
        union = np.maximum(sizes[:, None] + sizes - shared, 1)
        assert_same_bits(by_jaccard, best_of(shared / union, shared * (1 - np.eye(500)) != 0, k, threshold))
