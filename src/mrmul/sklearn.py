"""Exact sparse neighbours for scikit-learn's pipelines. It needs the `sklearn` extra."""

import os
from typing import Any, Self

import numpy as np
from scipy.sparse import csr_array, csr_matrix
from sklearn import get_config
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from mrmul.api.nearest import Index
from mrmul.matrix.scipy_csr import best_first
from mrmul.model.request import one_of, positive_count

_INPUT: dict[str, Any] = {"accept_sparse": "csr", "dtype": (np.float64, np.float32)}


class KNeighborsTransformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """The graph of each sample's nearest fitted samples, as scikit-learn's class of this name gives it.

    `metric` is "cosine" or "jaccard". With `mode="distance"`, a row has `n_neighbors` + 1 distances, the least
    first, since a fitted sample is its own neighbour. With "connectivity", it has `n_neighbors` ones. `n_jobs` is the
    number of threads: None and -1 use every core.
    """

    def __init__(
        self,
        *,
        mode: str = "distance",
        n_neighbors: int = 5,
        metric: str = "cosine",
        n_jobs: int | None = None,
    ) -> None:
        self.mode, self.n_neighbors, self.metric, self.n_jobs = mode, n_neighbors, metric, n_jobs

    def fit(self, X: Any, y: object = None) -> Self:
        """Index the samples."""
        one_of("mode", self.mode, ["distance", "connectivity"])
        positive_count("n_neighbors", self.n_neighbors or 0)
        metric, samples = (
            one_of("metric", self.metric, ["cosine", "jaccard"]),
            validate_data(self, X, **_INPUT),
        )
        self.index_ = Index(samples, metric, threads=self._threads)
        self.effective_metric_, self._has_negatives = metric, samples.min() < 0
        self.n_samples_fit_ = self._n_features_out = samples.shape[0]
        return self

    @property
    def _threads(self) -> int | None:
        if self.n_jobs is None or self.n_jobs >= -1:
            return self.n_jobs
        return max(1, (os.process_cpu_count() or 1) + 1 + self.n_jobs)

    def transform(self, X: Any) -> Any:
        """A CSR matrix with a row for each sample, and a column for each fitted one."""
        check_is_fitted(self)
        samples, has_distances = (
            validate_data(self, X, reset=False, **_INPUT),
            self.mode.lower() == "distance",
        )
        if (k := self.n_neighbors + has_distances) > self.n_samples_fit_:
            raise ValueError(f"each row needs {k} neighbours, but n_samples_fit = {self.n_samples_fit_}")
        columns, similarities = self._neighbours(csr_array(samples), k)
        values = (1 - similarities if has_distances else np.ones_like(similarities)).ravel()
        kind = csr_array if get_config().get("sparse_interface") == "sparray" else csr_matrix
        return kind(
            (values, columns.ravel(), np.arange(len(columns) + 1) * k), (len(columns), self.n_samples_fit_)
        )

    def _neighbours(self, samples: csr_array, k: int) -> tuple[np.ndarray, np.ndarray]:
        """Exactly k for each sample, the nearest first. Samples that share nothing have similarity 0."""
        found = best_first(self.index_.nearest(samples, k, threshold=0, threads=self._threads))
        is_full = np.diff(found.indptr) == k
        columns, similarities = (
            np.empty((is_full.size, k), part.dtype) for part in (found.indices, found.data)
        )
        places = found.indptr[:-1][is_full, None] + np.arange(k)
        columns[is_full], similarities[is_full] = found.indices[places], found.data[places]
        may_be_negative = self.effective_metric_ == "cosine" and (self._has_negatives or samples.min() < 0)
        for row in np.flatnonzero(~is_full).tolist():
            met, at = (
                (self.index_.nearest(samples[row : row + 1], None), 0) if may_be_negative else (found, row)
            )
            known, values = (part[met.indptr[at] : met.indptr[at + 1]] for part in (met.indices, met.data))
            strangers = np.setdiff1d(np.arange(min(known.size + k, self.n_samples_fit_)), known)[:k]
            known, values = np.append(known, strangers), np.append(values, np.zeros(strangers.size))
            best = np.lexsort((known, -values))[:k]
            columns[row], similarities[row] = known[best], values[best]
        return columns, similarities

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags
