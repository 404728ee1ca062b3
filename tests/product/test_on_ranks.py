"""Products on real ranks. Each launch checks many seeded cases."""

import numpy as np
import pytest
import scipy.sparse as sp

import mrmul
from mrmul.matrix import generate
from oracles import assert_entries, assert_same_bits, everywhere, naive_product, random_matrix, spread
from ranks import on_ranks

SMALL_ROUNDS = {"MRMUL_ROUND_BYTES": "512"}


def random_case(random, comm, whole):
    m, n, p = (int(random.choice([0, 1, 2, 5, 23, 60], p=[0.03, 0.1, 0.1, 0.17, 0.3, 0.3])) for _ in range(3))
    density = random.choice([0, 0.03, 0.3, 1], p=[0.05, 0.3, 0.5, 0.15])
    a, b = (random_matrix(random, shape, density, whole=whole) for shape in ((m, n), (n, p)))
    placed = [
        spread(x.T, comm, random).T if random.random() < 0.3 else spread(x, comm, random) for x in (a, b)
    ]
    return a, b, placed, [int(random.integers(1, min(max(size, 1), 7) + 1)) for size in (m, p, n)]


def check_one_pass(comm):
    random = np.random.default_rng(0)
    for case in range(40):
        a, b, placed, bands = random_case(random, comm, whole=case % 5 == 0)
        if case % 4 == 0:
            a.data[::7], b.data[::11] = np.inf, np.nan
            placed = [spread(a, comm, random), b]
        options = [{}, {"algorithm": "banded"}, {"algorithm": "naive"}, *[{"grid": bands[:2]}] * 4][case % 7]
        ledger = mrmul.Ledger()
        product = mrmul.matmul(*placed, mapping=["aware", "oblivious"][case % 2], ledger=ledger, **options)
        assert_same_bits(everywhere(product), a @ b)
        assert product.nnz == (a @ b).nnz
        assert_same_bits(product.local, (a @ b)[slice(*product.row_range)])
        first = ledger.passes[0]
        assert sum(part.work for part in first.by_rank) == np.diff(b.indptr)[a.indices].sum()
        if ledger.bounds.applies:
            assert first.q * first.r >= ledger.bounds.qr * (1 - 1e-12)
            assert first.w_merge * first.r**2 >= ledger.bounds.wr2 * (1 - 1e-12)


def check_every_grid_and_filter(comm):
    random = np.random.default_rng(1)
    for case in range(60):
        a, b, placed, bands = random_case(random, comm, whole=True)
        meaning = {"semiring": ["plus_times", "min_plus", "plus_times", "or_and", "plus_pair"][case % 5]}
        if case % 5 < 3:
            meaning |= {"top_k": [None, 2][case % 2], "threshold": [None, None, 1][case % 3]}
        if case % 5 < 2 and random.random() < 0.6:
            mask = random_matrix(random, (a.shape[0], b.shape[1]), 0.4, whole=True)
            meaning |= {"mask": mask, "complement": random.random() < 0.4}
        expected = naive_product(a, b, **meaning)
        if "mask" in meaning and case % 2:
            meaning["mask"] = spread(meaning["mask"], comm, random)
        layouts = [
            {},
            {"algorithm": "two-pass"},
            {"algorithm": "blocked"},
            {"grid": bands[:2]},
            *[{"grid": bands}] * 3,
        ]
        options = meaning | layouts[case % 7] | {"mapping": str(random.choice(["aware", "oblivious"]))}
        assert_entries(everywhere(mrmul.matmul(*placed, ledger=mrmul.Ledger(), **options)), expected)
        if case % 2:
            ones = [
                side.T.map_rows(abs).T if side.stored.transposed else side.map_rows(abs) for side in placed
            ]
            assert_entries(everywhere(mrmul.prepare(*ones, **options)(*placed)), expected)


def check_products(comm):
    check_one_pass(comm)
    check_every_grid_and_filter(comm)


@pytest.mark.thorough
@pytest.mark.parametrize("ranks", [1, 2, 3, 4, 7])
def test_products(ranks):
    on_ranks(ranks, check_products, env=SMALL_ROUNDS if ranks in (2, 3) else None)


def check_worked_values(comm):
    random = np.random.default_rng(2)

    def measured(a, b, **options):
        ledger = mrmul.Ledger()
        product = mrmul.matmul(spread(a, comm, random), spread(b, comm, random), ledger=ledger, **options)
        np.testing.assert_allclose(product.toarray(), (a @ b).toarray(), rtol=1e-12)
        return ledger

    a, b = generate.uniform(120, 200, 4), generate.uniform(60, 200, 16, seed=1).T
    ledger = measured(a, b, grid=(3, 6))
    (only,) = ledger.passes
    assert (only.reducers, only.map_input, only.map_output) == (18, 1440, 5760)
    assert (only.r, only.q, only.w_merge) == (4, 320, 8000)
    assert ledger.to_dict()["bounds"] == {"applies": True, "qr": 1280, "wr2": 128_000}
    assert ledger.cost.communication == 1440 + 2 * 5760 + (a @ b).nnz
    assert (only.wire_bytes > 0) == (comm is not None)
    (only,) = measured(a, b, grid=(6, 3)).passes
    assert (only.r, only.q) == (5, 400)

    a, b = generate.dense(64, 64), generate.dense(64, 64, seed=1)
    for options, expected in (
        ({"grid": (4, 4)}, [(16, 4, 2048, 16_384, 32_768)]),
        ({"algorithm": "naive"}, [(4096, 64, 128, 64, 2 * 64**3)]),
        ({"algorithm": "two-pass"}, [(64, 1, 128, 4096, 8192), (4096, 1, 64, 64, 262_144)]),
        ({"grid": (4, 4, 8)}, [(128, 4, 256, 2048, 32_768), (4096, 1, 8, 8, 32_768)]),
    ):
        ledger = measured(a, b, **options)
        assert [(p.reducers, p.r, p.q, p.w, p.map_output) for p in ledger.passes] == expected
        assert ledger.bounds.applies == (len(expected) == 1)

    diagonal = sp.eye_array(40, format="csr")
    ledger = measured(diagonal, diagonal, grid=(5, 5), mapping="aware")
    assert (ledger.passes[0].r, ledger.passes[0].q, ledger.bounds.applies) == (1, 16, False)


@pytest.mark.parametrize("ranks", [1, 3, 4])
def test_worked_values(ranks):
    on_ranks(ranks, check_worked_values)


def check_distributed_matrices(comm):
    random = np.random.default_rng(3)
    a, b, x = (
        random_matrix(random, (40, 25), 0.3),
        random_matrix(random, (40, 25), 0.3),
        random.random((25, 3)),
    )
    placed = spread(a, comm, random)
    assert_same_bits(everywhere(placed.T), a.T)
    assert_same_bits(everywhere(placed.map_rows(lambda p, q: p + 2 * q, spread(b, comm, random))), a + 2 * b)
    for got, expected in (
        (placed @ x, a @ x), (x.T @ placed.T, x.T @ a.T), (placed.T @ np.ones(40), a.sum(axis=0)),
        (placed.sum(axis=1), a.sum(axis=1)), (placed.sum(axis=0), a.sum(axis=0)), (np.float64(placed.sum()), a.sum()),
    ):  # fmt: skip
        np.testing.assert_allclose(got, expected, atol=1e-12, strict=True)

    twins = sp.csr_array(np.ones((3000, 1)) @ random.random((1, 6)))
    nearest = everywhere(mrmul.matmul(spread(twins, comm, random), twins.T, top_k=3, grid=(2, 5)))
    assert (nearest.indices.reshape(-1, 3) == [0, 1, 2]).all()

    wide = sp.csr_array((a.data, a.indices.astype(np.int64) * 10**8, a.indptr), (40, 25 * 10**8))
    placed_wide = spread(wide, comm, random)
    assert_same_bits(everywhere(placed_wide @ placed_wide.T), a @ a.T.tocsr())


def check_errors_reach_every_rank(comm):
    random = np.random.default_rng(4)
    rows = sp.csr_array(np.full((2, 2 * comm.size), 2**40 if comm.rank == 1 else 1))
    placed = mrmul.DistMatrix.from_rows(rows, comm)
    with pytest.raises(OverflowError):
        placed @ placed
    with pytest.raises(ValueError, match="shapes do not match"):
        placed @ spread(sp.eye_array(5), comm, random)
    with pytest.raises(ValueError, match="same number of columns"):
        mrmul.DistMatrix.from_rows(sp.eye_array(2, 3 + comm.rank), comm)
    with pytest.raises(ValueError, match="pattern"):
        mrmul.prepare(placed, placed)(placed.map_rows(lambda r: r if comm.rank else sp.triu(r)), placed)
    rows.indices[0] = 99 * (comm.rank == 2)
    with pytest.raises(ValueError, match="rank 2's band of rows is corrupt"):
        mrmul.DistMatrix.from_rows(rows, comm)


@pytest.mark.parametrize("check", [check_distributed_matrices, check_errors_reach_every_rank])
def test_on_three_ranks(check):
    on_ranks(3, check)
