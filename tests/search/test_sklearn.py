"""`KNeighborsTransformer`, against scikit-learn's own."""

import numpy as np
import pytest
from sklearn import neighbors
from sklearn.cluster import DBSCAN
from sklearn.manifold import TSNE
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

from mrmul.sklearn import KNeighborsTransformer
from selecting import short_texts

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture
def rows():
    rows = short_texts(np.random.default_rng(0), 200, 2000)
    return rows[np.diff(rows.indptr) > 0]


def test_estimator_checks():
    check_estimator(KNeighborsTransformer(), on_skip=None)


@pytest.mark.parametrize("metric", ["cosine", "jaccard"])
@pytest.mark.parametrize("signs", [[1], [1, -1, -1]])
def test_distances_are_scikit_learns(rows, metric, signs):
    rows.data *= np.resize(signs, rows.nnz)
    dense = rows.toarray() != 0 if metric == "jaccard" else rows.toarray()
    for k in 4, 150:
        ours = KNeighborsTransformer(n_neighbors=k, metric=metric).fit_transform(rows)
        theirs = neighbors.KNeighborsTransformer(n_neighbors=k, metric=metric).fit_transform(dense)
        assert type(ours) is type(theirs)
        np.testing.assert_array_equal(ours.indptr, theirs.indptr)
        np.testing.assert_allclose(ours.data, theirs.data, atol=1e-12)
        assert (np.diff(np.sort(ours.indices.reshape(-1, k + 1))) > 0).all()
    assert (
        KNeighborsTransformer(mode="connectivity", metric=metric).fit_transform(rows).sum(axis=1) == 5
    ).all()


def test_it_feeds_estimators_with_no_warning(rows):
    def after(estimator):
        return make_pipeline(KNeighborsTransformer(n_neighbors=40), estimator)

    copies = rows[np.arange(150) % 50]
    clusters = after(DBSCAN(0.3, min_samples=2, metric="precomputed")).fit_predict(copies)
    np.testing.assert_array_equal(clusters, DBSCAN(0.3, min_samples=2, metric="cosine").fit_predict(copies))
    assert clusters.max() > 1
    embedding = TSNE(metric="precomputed", init="random", perplexity=5, max_iter=250, random_state=0)
    assert np.isfinite(after(embedding).fit_transform(rows)).all()
    classes = np.arange(rows.shape[0]) % 3
    rows, classes = rows[np.diff(rows.indptr) > 2], classes[np.diff(rows.indptr) > 2]
    assert (
        after(neighbors.KNeighborsClassifier(1, metric="precomputed")).fit(rows, classes).score(rows, classes)
        == 1
    )
