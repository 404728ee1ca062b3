"""`nearest`, `Index` and `mrmul nearest`, against dense arithmetic."""

import pickle
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

import mrmul
from oracles import assert_canonical, assert_same_bits, everywhere, spread
from ranks import mrmul_command, on_ranks
from selecting import METHODS, best_of, selecting_by, short_texts

METRICS = ["cosine", "dot", "jaccard"]


def expected(queries, rows, metric, k, threshold=None):
    x, y = queries.toarray().astype(float), (queries if rows is None else rows).toarray().astype(float)
    if metric == "jaccard":
        x, y = (x != 0) * 1.0, (y != 0) * 1.0
    scores = x @ y.T
    if metric == "jaccard":
        scores /= np.maximum(x.sum(1)[:, None] + y.sum(1) - scores, 1)
    if metric == "cosine":
        scores = (scores / np.outer(*(np.linalg.norm(side, axis=1) + 1e-100 for side in (x, y)))).round(12)
    return best_of(
        scores, (scores != 0) & ~(np.eye(*scores.shape, dtype=bool) & (rows is None)), k, threshold
    )


def assert_close(found, wanted):
    assert_canonical(found)
    np.testing.assert_array_equal(found.indptr, wanted.indptr)
    np.testing.assert_array_equal(found.indices, wanted.indices)
    np.testing.assert_allclose(found.data, wanted.data, rtol=0, atol=1e-11)


@pytest.fixture(scope="module")
def rows():
    rows = short_texts(np.random.default_rng(0))
    rows.data[::17] = 0
    return rows


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("method", METHODS)
def test_each_metric_by_each_method(rows, method, metric):
    for k, threshold in (10, None), (3, 0.25), (None, 0.5), (None, None):
        with selecting_by(method):
            options = {"k": k, "metric": metric, "threshold": threshold}
            assert_close(mrmul.nearest(rows, **options), expected(rows, None, metric, k, threshold))
            found = mrmul.nearest(rows[100:160], rows, **options)
            assert_close(found, expected(rows[100:160], rows, metric, k, threshold))
            assert_same_bits(mrmul.Index(rows, metric).nearest(rows[100:160], k, threshold=threshold), found)


@pytest.mark.thorough
@pytest.mark.parametrize("method", METHODS)
def test_equal_rows_have_cosine_one_and_tie(method):
    rows = short_texts(np.random.default_rng(1), 60, dtype=np.float32)
    rows = rows[np.diff(rows.indptr) > 3]
    count, copies = (
        rows.shape[0],
        sp.vstack([rows * np.float32(scale) for scale in (1, 3, 1e30, 1e-30)], "csr"),
    )
    with selecting_by(method):
        found = mrmul.nearest(copies, k=2, threshold=1)
    assert found.dtype == np.float32 and (found.data == 1).all()
    others = [
        [column for column in range(row % count, 4 * count, count) if column != row][:2]
        for row in range(4 * count)
    ]
    assert found.indices.reshape(-1, 2).tolist() == others


def test_kinds_of_operand(rows):
    wanted = mrmul.nearest(rows, k=4)
    assert type(mrmul.nearest(sp.csr_matrix(rows), k=4)) is sp.csr_matrix
    for given in rows.tocsc(), rows.tocoo(), rows.toarray():
        assert_same_bits(mrmul.nearest(given, k=4), wanted)
    assert mrmul.nearest(rows != 0).dtype == mrmul.nearest((rows * 9).astype(np.int8)).dtype == np.float64
    assert mrmul.nearest(rows[3].toarray(), rows, k=1).indices.tolist() == [3]
    assert mrmul.nearest(sp.csr_array((0, 300)), rows).shape == (0, 500)
    assert mrmul.Index(sp.csr_array((4, 300))).nearest(rows).nnz == 0


@pytest.mark.parametrize(
    ("options", "error", "cause"),
    [
        ({"k": 0}, ValueError, "k must be"),
        ({"metric": "euclidean"}, ValueError, "cosine, dot, jaccard"),
        ({"threshold": "high"}, ValueError, "threshold must be"),
        ({"top_k": 3}, TypeError, "no top_k"),
        ({"against": sp.eye_array(7)}, ValueError, "300 columns"),
        ({"against": sp.eye_array(300) * 1j}, ValueError, "complex"),
        ({"against": sp.diags_array([1.0, np.nan] * 150)}, ValueError, "row 1 of X holds NaN"),
    ],
)
def test_refusals(rows, options, error, cause):
    with pytest.raises(error, match=cause):
        mrmul.nearest(rows, **options)


@pytest.mark.thorough
@pytest.mark.parametrize("metric", METRICS)
def test_an_index_is_its_own_pickles_and_serves_threads(metric):
    rows = short_texts(np.random.default_rng(2), 4000)
    wanted, index, queries = (
        mrmul.nearest(rows[:40], rows, 3, metric=metric),
        mrmul.Index(rows, metric),
        rows[:40],
    )
    rows.data[:], rows.indices[:] = 0, 0
    for searcher in index, pickle.loads(pickle.dumps(index)):
        with ThreadPoolExecutor(4) as threads:
            found = threads.map(
                lambda row, searcher=searcher: searcher.nearest(queries[row : row + 1], 3), range(40)
            )
        assert_same_bits(sp.vstack(list(found), "csr"), wanted)


def check_on_ranks(comm, folder):
    random = np.random.default_rng(0)
    rows = short_texts(random)
    placed = spread(rows, comm, random)
    for metric in METRICS:
        wanted, against = (
            mrmul.nearest(rows, k=5, metric=metric),
            mrmul.nearest(rows[:50], rows, 5, metric=metric),
        )
        for options in (
            {},
            {"grid": (2, 3)},
            {"checkpoint": Path(folder, "saved")},
            *[{"grid": (2, 1, 3)}] * (metric == "jaccard"),
        ):
            assert_same_bits(everywhere(mrmul.nearest(placed, k=5, metric=metric, **options)), wanted)
        assert_same_bits(
            everywhere(mrmul.nearest(spread(rows.T, comm, random).T, k=5, metric=metric)), wanted
        )
        assert_same_bits(everywhere(mrmul.Index(placed, metric).nearest(rows[:50], 5)), against)
        assert_same_bits(
            everywhere(mrmul.Index(rows, metric).nearest(spread(rows[:50], comm, random), 5)), against
        )


@pytest.mark.thorough
@pytest.mark.parametrize("ranks", [1, 3])
def test_on_ranks(ranks, tmp_path):
    on_ranks(ranks, check_on_ranks, tmp_path)


@pytest.mark.thorough
@pytest.mark.parametrize(("ranks", "options"), [(1, []), (2, ["--checkpoint", "saved", "--memory", "16M"])])
def test_the_command_lists_the_best_first(rows, ranks, options, tmp_path):
    sp.save_npz(tmp_path / "x.npz", rows)
    words = (
        "nearest",
        "x.npz",
        "-k",
        4,
        "--metric",
        "Jaccard",
        "--threshold",
        0.2,
        "-o",
        "pairs.csv",
        *options,
    )
    finished = mrmul_command(*words, ranks=ranks, cwd=tmp_path)
    assert finished.returncode == 0, finished.stderr
    listed = pd.read_csv(tmp_path / "pairs.csv", comment="#")
    assert listed.equals(listed.sort_values(["row", "value", "col"], ascending=[True, False, True]))
    assert_close(mrmul.read(tmp_path / "pairs.csv"), expected(rows, None, "jaccard", 4, 0.2))
