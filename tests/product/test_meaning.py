"""Types, semirings, filters and operands, in one process."""

import sys

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st

import graphblas_products
import mrmul
from mrmul.matrix import generate
from oracles import OPERATIONS, assert_entries, assert_same_bits, entries, naive_product, random_matrix
from ranks import launch

RANDOM = np.random.default_rng(0)
A, B = random_matrix(RANDOM, (30, 20), 0.2), random_matrix(RANDOM, (20, 25), 0.2)


def matrix(rows, dtype=None):
    return sp.csr_array(np.array(rows, dtype))


# Each operation once. The other pairs compile the same code.
QUICK = "plus_times min_plus max_plus max_times max_min or_and plus_pair plus_first plus_second min_second max_pair"


@pytest.mark.thorough
@pytest.mark.parametrize(
    "semiring", [pytest.param(name, marks=[pytest.mark.slow] * (name not in QUICK)) for name in OPERATIONS]
)
@settings(max_examples=25)
@given(st.integers(0, 999), st.sampled_from([0.05, 0.5]))
def test_semirings_follow_their_definition(semiring, seed, density):
    random = np.random.default_rng(seed)
    a, b = (random_matrix(random, shape, density, whole=True) for shape in ((12, 40), (40, 90)))
    a.data[:: 50 + seed] = np.nan
    b.data[:: 70 + seed] = np.inf
    assert_entries(mrmul.matmul(a, b, semiring=semiring), naive_product(a, b, semiring))


@pytest.mark.thorough
@pytest.mark.parametrize("semiring", ["min_plus", "or_and", "plus_pair"])
@pytest.mark.parametrize("make", [lambda: generate.rmat(10), lambda: generate.stencil((90, 90))])
def test_semirings_agree_with_graphblas(semiring, make):
    a = make()
    theirs = graphblas_products.Matrix.of(a)
    expected = theirs.times(theirs, semiring).to_scipy()
    assert entries(mrmul.matmul(a, a, semiring=semiring)) == entries(expected)


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("left", "right", "result"),
    [
        (bool, bool, bool),
        (np.int8, np.uint16, np.int64),
        (bool, np.int32, np.int64),
        (np.uint64, np.uint8, np.uint64),
        (np.uint64, np.int64, np.int64),
        (np.int8, np.float32, np.float32),
        (np.int64, np.float32, np.float64),
        (np.complex64, np.float32, np.complex64),
        (np.complex64, np.float64, np.complex128),
    ],
)
@pytest.mark.parametrize("density", [0.05, 0.6])
def test_types(left, right, result, density):
    random = np.random.default_rng(3)
    a, b = (
        random_matrix(random, (15, 40), density, left, True),
        random_matrix(random, (40, 70), density, right, True),
    )
    expected = {at: result(value) for at, value in naive_product(a, b).items()}
    for operands in ((a, b), (a, b.toarray()), (a.toarray(), b), (a.toarray(), b.toarray())):
        product = mrmul.matmul(*operands)
        assert product.dtype == result
        assert isinstance(product, sp.csr_array if all(map(sp.issparse, operands)) else np.ndarray)
        assert_entries(sp.csr_array(product), expected)


def test_narrow_integers_do_not_wrap():
    ones = matrix([[1] * 200], np.int8)
    assert entries(mrmul.matmul(ones, ones.T)) == {(0, 0): 200}
    repeated = sp.coo_array((np.full(3, 100, np.int8), ([0] * 3, [0] * 3)))
    assert entries(mrmul.matmul(repeated, repeated)) == {(0, 0): 90_000}


@pytest.mark.thorough
def test_integers_are_exact_up_to_64_bits_and_an_error_beyond():
    big = matrix([[2**62, 2**62, -(2**62), 7]])
    assert entries(mrmul.matmul(big, matrix([[4], [1], [4], [1]]))) == {(0, 0): 2**62 + 7}
    assert entries(mrmul.matmul(matrix([[2**62]]), matrix([[-2]]))) == {(0, 0): -(2**63)}
    assert entries(mrmul.matmul(matrix([[2**63]], np.uint64), matrix([[1]], np.uint8))) == {(0, 0): 2**63}
    for right in (matrix([[1], [1], [0], [0]]), np.array([1, 1, 0, 0])):
        with pytest.raises(OverflowError, match="64 bits"):
            mrmul.matmul(big, right)


@pytest.mark.parametrize("semiring", ["plus_times", "min_plus"])
@settings(max_examples=60)
@given(
    st.integers(0, 999), st.sampled_from([None, "plain", "structural", "complement"]),
    st.sampled_from([None, -1, 0, 2.5]), st.sampled_from([None, 1, 4, 10**15]),
)  # fmt: skip
def test_filters(semiring, seed, masking, threshold, top_k):
    random = np.random.default_rng(seed)
    a, b, mask = (random_matrix(random, shape, 0.3, whole=True) for shape in ((14, 20), (20, 50), (14, 50)))
    options = {"semiring": semiring, "threshold": threshold, "top_k": top_k}
    if masking:
        options |= {
            "mask": mask,
            "structural": masking == "structural",
            "complement": masking == "complement",
        }
    assert_entries(mrmul.matmul(a, b, **options), naive_product(a, b, **options))


@pytest.mark.parametrize(("threshold", "kept"), [(2.5, [3]), (3, [3]), (-np.inf, [2, 3]), (1e30, [])])
def test_a_threshold_on_integers(threshold, kept):
    assert mrmul.matmul(matrix([[1]]), matrix([[2, 3]]), threshold=threshold).data.tolist() == kept


def test_stored_zeros_do_not_change_a_triangle_count():
    graph = sp.csr_array(np.ones((6, 6)))
    graph.setdiag(0)
    assert graph.nnz == 36
    assert mrmul.matmul(graph, graph, mask=graph, semiring="plus_pair").sum() == 6 * 20


def test_a_sparse_mask_cuts_the_work():
    a, ledger = generate.uniform(300, 300, 100), mrmul.Ledger()
    mrmul.matmul(a, a, mask=sp.eye_array(300), ledger=ledger)
    assert ledger.passes[0].w == a.multiply(a.T).nnz


@pytest.mark.thorough
def test_a_users_semiring_needs_no_identity_and_may_widen_the_type():
    a, b = (random_matrix(np.random.default_rng(1), shape, 0.5, np.int64) for shape in ((9, 30), (30, 40)))
    pair = (max, lambda x, y: -5 - x * y / 2)
    assert_entries(mrmul.matmul(a, b, semiring=mrmul.Semiring(*pair)), naive_product(a, b, pair))
    assert_entries(mrmul.matmul(a, b, semiring=pair), naive_product(a, b, pair))


@pytest.mark.parametrize("form", ["csr", "csc", "coo", "bsr", "lil", "dok", "dia"])
@pytest.mark.parametrize("kind", ["array", "matrix"])
def test_every_scipy_class(form, kind):
    convert = getattr(sp, f"{form}_{kind}")
    product = mrmul.matmul(convert(A), convert(B))
    assert type(product) is getattr(sp, f"csr_{kind}")
    assert_same_bits(product, A @ B)
    assert type(mrmul.matmul(convert(A), B)) is sp.csr_array


def test_untidy_read_only_operands_are_taken_and_left_as_they_were():
    arrays = (
        np.array([1.0, 2, 4, 8, 0])[:4],
        np.array([2, 0, 2, 1], np.int64),
        np.array([0, 3, 3, 4], np.int64),
    )
    untidy = sp.csr_array(arrays, (3, 3))
    tidy = sp.csr_array(untidy.toarray())
    for array in (untidy.data, untidy.indices, untidy.indptr, tidy.data, tidy.indices, tidy.indptr):
        array.flags.writeable = False
    assert_same_bits(mrmul.matmul(untidy, tidy), tidy @ tidy)
    assert untidy.indices.tolist() == [2, 0, 2, 1]


def test_vectors():
    x, y = RANDOM.standard_normal(20), RANDOM.standard_normal(30)
    for got, expected in (
        (mrmul.matmul(A, x), A @ x),
        (mrmul.matmul(y, A), y @ A),
        (mrmul.matmul(x, x.tolist()), x @ x),
        (mrmul.matmul(A, sp.coo_array(x)).toarray(), A @ x),
    ):
        np.testing.assert_allclose(got, expected, atol=1e-12, strict=True)


def test_a_dense_operand_stores_its_zeros_and_a_filter_makes_the_result_sparse():
    assert entries(mrmul.matmul(matrix([[1.0, 5]]), np.array([[7.0], [0]]), semiring="min_plus")) == {
        (0, 0): 5
    }
    assert entries(mrmul.matmul(np.eye(2), np.array([[1.0, 2], [4, 3]]), top_k=1)) == {(0, 1): 2, (1, 0): 4}


def test_a_gram_matrix_takes_fewer_multiply_adds_and_keeps_its_bits():
    a, ledger = random_matrix(np.random.default_rng(0), (6000, 400), 0.12), mrmul.Ledger()
    expected = a.T.tocsr() @ a
    assert_same_bits(mrmul.matmul(a.T, a), expected)
    assert_same_bits(mrmul.matmul(a.T, a, ledger=ledger), expected)
    assert ledger.passes[0].w < 0.65 * (np.diff(a.indptr) ** 2).sum()


WIDE = """
import numpy as np, scipy.sparse as sp, mrmul
random = np.random.default_rng(0)
columns = random.integers(0, {width}, 500)
a = sp.coo_array((np.ones(4000), (random.integers(0, 100, 4000), random.choice(columns, 4000))), (100, {width})).tocsr()
narrow = sp.csr_array((a.data, np.unique(a.indices, return_inverse=True)[1], a.indptr))
gram = mrmul.matmul(a, a.T)
assert (gram != narrow @ narrow.T).nnz == 0
for options in ({{}}, dict(grid=(2, 3), top_k=10**6), dict(mask=a, complement=True)):
    product = mrmul.matmul(gram, a, **options)
    expected = (gram @ narrow).sorted_indices()
    if "mask" in options:
        expected = expected - expected.multiply(narrow != 0)
    assert np.array_equal(product.data, expected.data)
    assert np.array_equal(product.indices, np.unique(a.indices)[expected.indices])
# Not ru_maxrss, which a process inherits from its parent.
assert int(open("/proc/self/status").read().partition("VmHWM:")[2].split()[0]) < 2**20
"""


@pytest.mark.thorough
@pytest.mark.parametrize("width", [10**9, 10**12])
def test_memory_does_not_follow_the_columns(width):
    finished = launch([sys.executable, "-c", WIDE.format(width=width)])
    assert finished.returncode == 0, finished.stderr


def corrupted(array, position, value, dtype=np.int32):
    broken = A.copy()
    setattr(broken, array, getattr(broken, array).astype(dtype))
    getattr(broken, array)[position] = value
    return broken


@pytest.mark.parametrize(
    ("a", "options", "message"),
    [
        (B, {}, "20 x 25"),
        (corrupted("indices", 5, 20), {}, "index 20 is out of range"),
        (corrupted("indices", 5, -1), {}, "index -1 is out of range"),
        (corrupted("indptr", 4, 0), {}, "indptr"),
        (corrupted("indptr", -1, 2**64 - 1, np.uint64), {}, "indptr"),
        (corrupted("indptr", -1, 10**6), {}, "indptr"),
        (A, {"grid": (31, 1)}, "31 bands"),
        (A, {"grid": (0, 2)}, "positive"),
        (A, {"grid": (2, 2), "algorithm": "naive"}, "own grid"),
        (A, {"semiring": "times_plus"}, "choose from plus_times, plus_plus"),
        (A, {"semiring": (max, lambda x, y: str(x))}, "Numba"),
        (A, {"mask": A}, r"mask has shape \(30, 20\)"),
        (A, {"complement": True}, "there is none"),
        (A * 1j, {"top_k": 1}, "complex"),
        (A * 1j, {"semiring": "min_plus"}, "complex"),
        (A, {"top_k": 0}, "top_k"),
        (A, {"threshold": np.nan}, "threshold"),
        (A, {"threads": 0}, "threads"),
        (A, {"memory": "lots"}, "not a size"),
        (A.astype(np.longdouble), {}, "not supported"),
        (2.0, {}, "matrix or a vector"),
    ],
)
def test_mistakes_are_named(a, options, message):
    with pytest.raises(ValueError, match=message):
        mrmul.matmul(a, B, **options)


def test_prepare_takes_new_values_and_refuses_another_pattern():
    a, b = A.copy(), B.tocsc()
    product = mrmul.prepare(a, b)
    a.data, b.data = a.data[::-1].copy(), np.arange(b.nnz) % 3 - 1.0
    assert_same_bits(product(a, b), a @ b.tocsr())
    assert_same_bits(product(a.tocoo(), b.tocsr(), ledger=mrmul.Ledger()), a @ b.tocsr())
    assert_same_bits(
        product(a.astype(np.float32), b.astype(np.float32)),
        a.astype(np.float32) @ b.tocsr().astype(np.float32),
    )
    a.indices[0] = next(column for column in range(20) if column not in a[[0]].indices)
    for other in (a, B.T, A.toarray()):
        with pytest.raises(ValueError, match="pattern"):
            product(other, b)


def test_one_process_never_loads_mpi():
    program = (
        "import sys, mrmul; mrmul.matmul([[1.0]], [[2.0]], grid=(1, 1)); assert 'mpi4py' not in sys.modules"
    )
    assert launch([sys.executable, "-c", program]).returncode == 0


@pytest.mark.thorough
@pytest.mark.parametrize("semiring", ["min_max", "plus_min"])
@pytest.mark.parametrize("dtype", [np.int64, bool])
def test_semirings_on_integers_and_booleans(semiring, dtype):
    a = sp.csr_array(np.random.default_rng(0).integers(-3, 9, (12, 12)).clip(0).astype(dtype))
    assert_entries(mrmul.matmul(a, a, semiring=semiring), naive_product(a, a, semiring))
