"""Pruning and tiles give the very entries and bits of the whole product, filtered afterwards."""

import numpy as np
import pytest
import scipy.sparse as sp

import mrmul
from oracles import assert_same_bits, everywhere, spread
from ranks import on_ranks
from selecting import METHODS, best_of, selecting_by, short_texts
from tiers import thorough


def with_values(rows, values):
    return sp.csr_array((np.asarray(values).astype(rows.dtype), rows.indices, rows.indptr), rows.shape)


def of_any_norm(rows, random, decades):
    return with_values(
        rows, rows.data * np.repeat(10.0 ** random.uniform(*decades, rows.shape[0]), np.diff(rows.indptr))
    )


def with_some(rows, random, value):
    return with_values(rows, np.where(random.random(rows.nnz) < 0.01, value, rows.data))


KINDS = {
    "positive": lambda rows, _: rows,
    "negative": lambda rows, random: with_values(rows, random.standard_normal(rows.nnz)),
    "whole numbers, with ties and zeros": lambda rows, random: with_values(
        rows, random.integers(-2, 3, rows.nnz)
    ),
    "any norm": lambda rows, random: of_any_norm(rows, random, (-12, 12)),
    "products that underflow": lambda rows, random: of_any_norm(
        rows, random, np.log10(np.finfo(rows.dtype).tiny) * np.array([0.6, 0.1])
    ),
    "products that overflow": lambda rows, random: of_any_norm(
        rows, random, (0, 0.6 * np.log10(np.finfo(rows.dtype).max))
    ),
    "identical rows": lambda rows, random: rows[random.integers(0, 3, 3000) * (random.random(3000) < 0.98)],
    "NaN": lambda rows, random: with_some(rows, random, np.nan),
    "inf": lambda rows, random: with_some(with_some(rows, random, np.inf), random, -np.inf),
}
UNBOUNDED = {"products that overflow", "NaN", "inf"}


@pytest.mark.parametrize("dtype", [*thorough(np.float32), np.float64])
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("method", METHODS)
def test_each_method_on_each_kind(method, kind, dtype):
    random = np.random.default_rng(3)
    rows = KINDS[kind](short_texts(random, dtype=dtype), random)
    a, scores = rows[:150], (rows[:150] @ rows.T).toarray()
    mask = sp.random_array(scores.shape, density=0.05, format="csr", rng=random)
    reached = np.sort(scores[np.isfinite(scores) & (scores != 0)])
    high, low = reached[
        [int(0.99 * reached.size), reached.size // 10]
    ]  # scores that lie exactly at the threshold
    for k, threshold, masked in [
        (1, None, 0),
        (10, None, 1),
        (70, None, 0),
        (5, high, 1),
        (None, high, 0),
        (20, low, 0),
    ]:
        options = {"mask": mask, "complement": True} if masked and method != "filtered" else {}
        with selecting_by(method) as used:
            found = mrmul.matmul(
                a, rows.T if k != 5 else rows.T.tocsr(), top_k=k, threshold=threshold, threads=3, **options
            )
        expected = best_of(scores, (scores != 0) & ~((mask.toarray() != 0) & bool(options)), k, threshold)
        assert_same_bits(found, expected)
        wanted = {
            "filtered": [],
            "pruned": ["TiledSpa" if kind in UNBOUNDED else "PrunedSearch"],
            "tiled": ["TiledSpa"],
        }
        assert used[-1:] == wanted[method]


def test_tiles_of_integers():
    random = np.random.default_rng(4)
    rows = short_texts(random, dtype=np.int64)
    scores = ((rows := with_values(rows, random.integers(-3, 4, rows.nnz))) @ rows.T).toarray()
    for k, threshold in (3, None), (None, 9), (40, -2):
        with selecting_by("tiled") as used:
            assert_same_bits(
                mrmul.matmul(rows, rows.T, top_k=k, threshold=threshold),
                best_of(scores, scores != 0, k, threshold),
            )
        assert used == ["TiledSpa"]


def test_a_prepared_product_prunes_by_its_new_values():
    random = np.random.default_rng(5)
    rows = short_texts(random)
    other = with_values(rows, random.random(rows.nnz))
    with selecting_by("pruned") as used:
        found = mrmul.prepare(rows, rows.T, top_k=4)(other, other.T)
    scores = (other @ other.T).toarray()
    assert_same_bits(found, best_of(scores, scores != 0, 4))
    assert used[-1] == "PrunedSearch"


def test_an_index_must_fit_the_budget_and_serves_a_checkpoints_tasks(tmp_path):
    rows = short_texts(np.random.default_rng(5), 3000)
    scores = (rows @ rows.T).toarray()
    for options, prunes in ({"memory": "2M"}, False), ({"checkpoint": tmp_path / "saved"}, True):
        with selecting_by("pruned") as used:
            assert_same_bits(mrmul.matmul(rows, rows.T, top_k=3, **options), best_of(scores, scores != 0, 3))
        assert ("PrunedSearch" in used) == prunes


def check_pruning_by_default(comm):
    random = np.random.default_rng(6)
    rows = short_texts(random, 6000, 400)
    rows = sp.csr_array(rows / np.sqrt(rows.power(2).sum(axis=1) + 1e-9)[:, None])
    placed, whole = spread(rows, comm, random), rows @ rows.T
    flops, ledgers = int((np.bincount(rows.indices) ** 2).sum()), [mrmul.Ledger(), mrmul.Ledger()]
    for ledger, grid in zip(ledgers, [None, (2, 2)], strict=True):
        found = mrmul.matmul(placed, placed.T, threshold=0.9, grid=grid, ledger=ledger)
        assert_same_bits(everywhere(found), whole * (whole >= 0.9))
    pruned, on_a_grid = (ledger.passes[0] for ledger in ledgers)
    assert found.nnz <= pruned.w * pruned.reducers < flops / 5
    assert on_a_grid.w * on_a_grid.reducers >= flops  # a named grid does all its flops


@pytest.mark.parametrize("ranks", [1, 3])
def test_the_ledger_counts_the_work_that_pruning_leaves(ranks):
    on_ranks(ranks, check_pruning_by_default)


@pytest.mark.parametrize("order", [np.sort, lambda values: np.sort(values)[::-1]], ids=["rising", "falling"])
def test_a_large_top_k_of_an_ordered_row(order):
    values = order(np.random.default_rng(7).random(4_000_000))
    for k in 1_000_000, 3_999_000:
        found = mrmul.matmul(sp.eye_array(1), sp.csr_array(values[None]), top_k=k, threads=1)
        np.testing.assert_array_equal(found.data, values[values >= np.sort(values)[-k]])
