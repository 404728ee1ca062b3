"""Natural code on a `DistMatrix` is right, or raises on every rank."""

import operator
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse as sp

import mrmul
from oracles import assert_same_bits, everywhere, random_matrix, spread
from ranks import on_ranks

S = random_matrix(np.random.default_rng(0), (12, 12), 0.5) + sp.eye_array(12, format="csr")
X = np.arange(36.0).reshape(12, 3)


def placed(comm, matrix=S, seed=0):
    return spread(matrix, comm, np.random.default_rng(seed))


def refused(name):
    return pytest.raises(ValueError, match=f"{name} must be the same on every rank")


def look_alikes():
    """Matrices with the shape, type and entry count of `S`."""
    one_value = S.copy()
    one_value.data[-1] = np.nextafter(one_value.data[-1], 9)
    moved = sp.csr_array((S.data, (S.indices + 1) % 12, S.indptr), S.shape)
    return one_value, moved, S[::-1], S.T, one_value.tocoo()  # `S.T` has the very arrays of `S`


def check_operands_that_differ(comm):
    d, is_last = placed(comm), comm.rank == comm.size - 1
    left, right = mrmul.prepare(S, d), mrmul.prepare(d, S)
    for other in (*look_alikes(), S.toarray(), d):
        own = other if is_last else S
        for call in (mrmul.matmul, operator.matmul, mrmul.plan, mrmul.prepare, right):
            with refused("B"):
                call(d, own)
        for call in (mrmul.matmul, operator.matmul, mrmul.plan, mrmul.prepare, left):
            with refused("[AB]"):
                call(own, d)
        for call in (mrmul.matmul, mrmul.plan, mrmul.prepare):
            with refused("mask"):
                call(d, d, mask=own)
            with refused("A"):
                call(own, S, mask=d)
    square, vector = S.toarray(), X[:, 0]
    for usual, other in (
        (square, square.T),
        (square, square.view(np.int64)),
        (vector, vector[::-1]),
        (vector.tolist(), (vector + 1).tolist()),
        (sp.coo_array(vector), sp.coo_array(2 * vector)),
    ):
        with refused("B"):
            d @ (other if is_last else usual)
        with refused("A"):
            (other if is_last else usual) @ d
    with refused("mask"):
        mrmul.matmul(d, d, mask=(square.T if is_last else square).tolist())
    for other in (placed(comm, 2 * S), d.T):
        with refused("A"):
            (other if is_last else d) @ S


def check_equal_operands_in_other_forms(comm):
    d, is_last = placed(comm), comm.rank == comm.size - 1
    triplets = S.tocoo()
    backwards = sp.coo_array((triplets.data[::-1], (triplets.row[::-1], triplets.col[::-1])), S.shape)
    long_indices = sp.csr_array((S.data, S.indices.astype(np.int64), S.indptr.astype(np.int64)), S.shape)
    for other in (backwards, long_indices, sp.csr_matrix(S), S.tolil()):
        assert_same_bits(everywhere(d @ (other if is_last else S)), S @ S)
    for other in (np.asfortranarray(X), X.repeat(2, axis=1)[:, ::2], X.tolist()):
        np.testing.assert_allclose(d @ (other if is_last else X), S @ X, atol=1e-12)
    with refused("B"):
        d @ (S.tocsc() if is_last else S)
    with refused("B"):
        mrmul.matmul(S, S.copy() if is_last else S, mask=d, semiring="or_and")


def check_options_that_differ(comm, folder):
    d, is_last = placed(comm), comm.rank == comm.size - 1
    shift = float(is_last)
    shared = [
        ("semiring", "plus_times", "min_plus"),
        ("semiring", *[(max, lambda x, y: x + y + shift)] * 2),
        ("mask", None, S),
        ("top_k", 1, 2),
        ("threshold", 0.1, np.float32(0.1)),
        ("complement", False, True),
        ("structural", False, True),
        ("algorithm", "auto", "two-pass"),
        ("grid", (2, 2), (2, 3)),
        ("mapping", "aware", "oblivious"),
        ("max_q", None, 1000),
        ("reproducible", True, False),
        ("memory", None, "1G"),
    ]
    outputs = [
        ("out", None, Path(folder, "c.npz")),
        ("out", Path(folder, "c.npz"), Path(folder, "d.npz")),
        ("ledger", None, mrmul.Ledger()),
    ]
    checkpoints = [("checkpoint", None, folder), ("checkpoint", Path(folder, "a"), Path(folder, "b"))]
    for call, cases in (
        (partial(mrmul.matmul, d, d), shared + outputs + checkpoints),
        (partial(mrmul.matmul, d, X), shared + outputs),
        (partial(mrmul.plan, d, d), [*shared, ("ranks", 4, 5)]),
        (partial(mrmul.prepare, d, d), shared),
        (partial(mrmul.prepare(d, d), d, d), outputs),
        (d.gather, [("everywhere", False, True)]),
        (d.sum, [("axis", None, 0), ("axis", 0, 1)]),
    ):
        for name, usual, other in cases:
            with refused(f"{name}( is set)?"):
                call(**{name: other if is_last else usual})
    with refused("matrix 2"):
        d.map_rows(lambda rows, *_: rows, *[d] * is_last)
    with pytest.raises(ValueError, match="another communicator"):
        mrmul.prepare(S, S)(d, S)
    assert not list(Path(folder).iterdir())
    resources = {
        "threads": comm.rank + 1,
        "memory": f"{1 + 100 * comm.rank}M",
        "grid": "2x2" if is_last else (2, 2),
    }
    assert_same_bits(everywhere(mrmul.matmul(d, d, **resources)), S @ S)


def check_disagreements(comm, folder):
    check_operands_that_differ(comm)
    check_equal_operands_in_other_forms(comm)
    check_options_that_differ(comm, folder)


@pytest.mark.parametrize("ranks", [2, 3])
def test_ranks_that_disagree_all_raise(ranks, tmp_path):
    on_ranks(ranks, check_disagreements, tmp_path, timeout=300)


def triple(rows):
    rows.data *= 3


def unlock_and_triple(rows):
    rows.data.flags.writeable = True
    triple(rows)


CHANGES = [
    triple,
    unlock_and_triple,
    lambda rows: rows.setdiag(0),
    lambda rows: (rows.data.fill(0), rows.eliminate_zeros()),
    lambda rows: rows.indices.fill(0),
    lambda rows: rows.indptr.fill(0),
    lambda rows: rows.resize((rows.shape[0], 3)),
    lambda rows: setattr(rows, "data", 2 * rows.data),
    lambda rows: operator.imul(rows, 2),
    lambda rows: np.add.at(rows.data, np.arange(rows.nnz), 1),
]


def check_a_matrix_cannot_be_changed(comm):
    other = placed(comm, seed=1)
    for matrix, expected in ((placed(comm), S), (placed(comm).T, S.T), (placed(comm) @ S, S @ S)):
        for change in CHANGES:
            with suppress(ValueError):
                change(matrix.local)
            change(matrix.local.copy())
            change(matrix.gather(everywhere=True))
            kept = []

            def change_all_but_the_last(*copies, change=change, kept=kept):
                kept.append(copies[-1])
                for rows in copies[:-1]:
                    change(rows)
                return copies[-1]

            same = matrix.map_rows(change_all_but_the_last, other, matrix, matrix)
            change(kept[0])
            for unchanged, was in ((matrix, expected), (same, expected), (other, S)):
                assert_same_bits(everywhere(unchanged), was)


def check_map_rows(comm):
    d = placed(comm)
    first = d.row_range[0]

    def tripled_off_the_diagonal(rows):
        rows.data *= 3
        if rows.shape[0]:
            rows.setdiag(0, k=first)
        rows.eliminate_zeros()
        return rows

    assert_same_bits(everywhere(d.map_rows(tripled_off_the_diagonal)), 3 * (S - sp.diags_array(S.diagonal())))
    assert_same_bits(everywhere(d.map_rows(lambda rows: sp.tril(rows, k=first))), sp.tril(S))
    for no_matrix in (triple, lambda rows: rows.sum(axis=1)):
        with pytest.raises(ValueError, match="must return a matrix"):
            d.map_rows(no_matrix)
    with pytest.raises(TypeError, match="row_range"):
        d.map_rows(operator.add, S)


def check_scipy_matrices_beside_distributed_ones(comm):
    d, m = placed(comm), sp.csr_matrix(S)
    for product in (mrmul.matmul(m, m, mask=d), mrmul.prepare(m, m, mask=d)(m, m)):
        assert_same_bits(everywhere(product), (S @ S) * (S != 0))
    for product in (m @ d, S @ d, S.tocoo() @ d, d @ m):
        assert_same_bits(everywhere(product), S @ S)


def check_natural_code(comm):
    check_a_matrix_cannot_be_changed(comm)
    check_map_rows(comm)
    check_scipy_matrices_beside_distributed_ones(comm)


@pytest.mark.parametrize("ranks", [1, 3])
def test_natural_code_is_right(ranks):
    on_ranks(ranks, check_natural_code)


def test_local_copies_nothing_and_serves_as_a_scipy_matrix():
    d = placed(None)
    assert np.shares_memory(d.local.data, d.local.data)
    assert_same_bits(mrmul.matmul(d.local, d.local), S @ S)
    assert_same_bits(abs(d.local) + d.local.T, abs(S) + S.T)
    assert (d.local.sum(), d.local.max(), d.local[3, 3]) == (S.sum(), S.max(), S[3, 3])


def test_plain_results_are_the_callers_own(tmp_path):
    mrmul.write(tmp_path / "s.npz", S)
    planned = mrmul.prepare(S, S, grid=(2, 2))
    for make, expected in (
        (lambda: mrmul.matmul(S, S, grid=(2, 2)), S @ S),
        (lambda: planned(S, S), S @ S),
        (partial(mrmul.prepare(S, S), S, S), S @ S),
        (lambda: mrmul.matmul(S, S, checkpoint=tmp_path / "saved"), S @ S),
        (lambda: mrmul.read(tmp_path / "s.npz"), S),
    ):
        result = make()
        for array in (result.data, result.indices, result.indptr):
            assert type(array) is np.ndarray
            array.fill(0)
        assert_same_bits(make(), expected)


def test_a_distributed_matrix_is_no_truth_value_and_no_array():
    d = placed(None)
    with pytest.raises(TypeError, match="nnz"):
        bool(d)
    for convert in (np.asarray, np.array, np.count_nonzero, partial(np.array_equal, d), partial(np.dot, X.T)):
        with pytest.raises(TypeError, match="toarray"):
            convert(d)
    assert (np.shape(d), np.ndim(d), {d: 1}[d]) == ((12, 12), 2, 1)
