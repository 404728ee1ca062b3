"""Each way into the kernels gives the bits of canonical CSR operands."""

import numpy as np
import pytest
import scipy.sparse as sp

import mrmul
from mrmul.matrix import csr, generate
from mrmul.spgemm import touched
from oracles import assert_same_bits, random_matrix

DTYPES = [np.float64, np.float32, np.int8, np.complex128, bool]


@pytest.fixture(autouse=True)
def small_is_large(monkeypatch):
    monkeypatch.setattr(csr, "_ENTRIES_PER_THREAD", 1)
    monkeypatch.setattr(touched, "_LEAST_LARGE", 1)


def shuffled(matrix, seed=0):
    rows = np.repeat(np.arange(matrix.indptr.size - 1), np.diff(matrix.indptr))
    order = np.argsort(rows + np.random.default_rng(seed).random(rows.size))
    return type(matrix)((matrix.data[order], matrix.indices[order], matrix.indptr), matrix.shape)


def as_read(matrix, threads):
    return mrmul.matmul(sp.eye_array(matrix.shape[0], dtype=bool, format="csr"), matrix, threads=threads)


@pytest.mark.parametrize("columns", [1, 700, 2**29, 2**45])
@pytest.mark.parametrize("threads", [1, 3])
def test_unsorted_rows_of_every_length(columns, threads):
    random = np.random.default_rng(columns)
    rows = [np.unique(random.integers(0, columns, length)) for length in [*range(40), 64, 65, 129, 3000, 0]]
    indices, indptr = np.concatenate(rows), np.cumsum([0, *map(len, rows)])
    matrix = sp.csr_array((random.random(indices.size) + 1, indices, indptr), (len(rows), columns))
    given = shuffled(matrix)
    before = given.indices.copy()
    assert_same_bits(as_read(given, threads), matrix)
    assert (given.indices == before).all()


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("seed", range(6))
def test_blocks_diagonals_and_unsorted_rows(dtype, seed):
    random = np.random.default_rng(seed)
    matrix = (random_matrix(random, (12, 30) if seed % 2 else (30, 12), 0.3, whole=True)).astype(dtype)
    blocks = matrix.tobsr([(1, 1), (3, 2), (2, 6)][seed % 3])
    offsets = random.permutation(np.arange(-35, 35))[:20]
    diagonals = sp.dia_array((random.integers(0, 3, (20, 5 + 6 * seed)).astype(dtype), offsets), matrix.shape)
    for given in (blocks, shuffled(blocks), diagonals, shuffled(matrix), shuffled(matrix.tocsc())):
        assert_same_bits(as_read(given, 1 + seed % 4), as_read(sp.csr_array(given.toarray()), 1))


def test_repeated_blocks_add_up():
    blocks = sp.bsr_array((np.arange(12.0).reshape(3, 2, 2), [1, 0, 1], [0, 3]), (2, 4))
    assert as_read(blocks, 1).toarray().tolist() == [[4, 5, 8, 10], [6, 7, 12, 14]]


@pytest.mark.parametrize("width", [1, 3, 16, 17])
@pytest.mark.parametrize("threads", [1, 4])
@pytest.mark.parametrize(
    "matrix", [generate.stencil((20, 30)), generate.uniform(50, 300, 100), generate.rmat(8)]
)
def test_a_transpose_times_an_array_keeps_the_order_of_its_sums(matrix, threads, width):
    random = np.random.default_rng(0)
    matrix = sp.csr_array((random.standard_normal(matrix.nnz), matrix.indices, matrix.indptr), matrix.shape)
    x = random.standard_normal((matrix.shape[0], width))
    expected = matrix.T.tocsr() @ x
    assert (mrmul.matmul(matrix.T, x, threads=threads) == expected).all()
    assert (mrmul.matmul(x.T, matrix, threads=threads) == expected.T).all()


@pytest.mark.parametrize("options", [{}, {"semiring": "min_plus", "top_k": 3}, {"semiring": "plus_pair"}])
@pytest.mark.parametrize("forms", ["csr csr", "csr csc", "coo csc", "csc csr"])
@pytest.mark.parametrize("entries", [0, 1, 12])
@pytest.mark.parametrize("dtype", [np.float64, np.int8])
def test_a_few_entries_meet_a_large_matrix(options, forms, entries, dtype, monkeypatch):
    random, (small_form, large_form) = np.random.default_rng(entries), forms.split()
    small = (
        (9 * sp.random_array((3, 200), density=entries / 600, rng=random)).astype(dtype).asformat(small_form)
    )
    large = shuffled((9 * random_matrix(random, (200, 90), 0.2)).astype(dtype).asformat(large_form))
    large.indices[1::50] = large.indices[:-1:50]  # repeated entries, which add up
    for a, b in ((small, large), (large.T, small.T)):
        ledger, whole = mrmul.Ledger(), mrmul.Ledger()
        result = mrmul.matmul(a, b, threads=3, ledger=ledger, **options)
        with monkeypatch.context() as patch:
            patch.setattr(touched, "_LEAST_LARGE", 2**60)
            assert_same_bits(result, mrmul.matmul(a, b, ledger=whole, **options))
        assert (ledger.passes[0].q, ledger.passes[0].w) == (whole.passes[0].q, whole.passes[0].w)
        assert ledger.passes[0].map_input >= whole.passes[0].map_input


@pytest.mark.parametrize("form", ["csr", "csc"])
@pytest.mark.parametrize(
    ("array", "value"), [("indices", -1), ("indices", 10**6), ("indptr", -5), ("indptr", 10**6)]
)
def test_damage_to_a_row_that_is_met_is_refused(form, array, value):
    large = generate.uniform(100, 100, 5).asformat(form)
    getattr(large, array)[7 if array == "indptr" else large.indptr[7]] = value
    with pytest.raises(ValueError, match="B is corrupt"):
        mrmul.matmul(sp.eye_array(1, 100, k=7, format="csr"), large)


def test_rows_that_are_not_met_are_not_read():
    large = generate.uniform(100, 100, 5)
    expected, large.indices[-1] = large[[7]], -1
    assert_same_bits(mrmul.matmul(sp.eye_array(1, 100, k=7, format="csr"), large), expected)


@pytest.mark.parametrize("form", ["csr", "csc"])
@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("index", [np.int32, np.int64])
def test_a_product_with_a_vector_checks_as_it_goes(form, threads, index):
    random, sound = np.random.default_rng(0), generate.uniform(60, 60, 50).asformat(form)
    sound.indices, sound.indptr, x = (
        sound.indices.astype(index),
        sound.indptr.astype(index),
        random.random(60),
    )
    repeating = sound.copy()
    repeating.indices[1::9] = repeating.indices[:-1:9]
    for given in (sound, shuffled(sound), repeating):
        assert (mrmul.matmul(given, x, threads=threads) == sp.csr_array(given.toarray()) @ x).all()
    for _ in range(40):
        array = getattr(corrupt := sound.copy(), random.choice(["indices", "indptr"]))
        array[random.integers(array.size)] = random.choice([-1, 10**6, np.iinfo(array.dtype).min])
        with pytest.raises(ValueError, match="A is corrupt"):
            mrmul.matmul(corrupt, x, threads=threads)
