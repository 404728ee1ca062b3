"""Each row's nearest rows, as a product: the metric scales the operands, and a mask leaves a row's own match out."""

from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache, partial
from numbers import Real

import numpy as np
from scipy.sparse import csr_array, sparray

from mrmul.matrix.csr import by_row_blocks, transpose, without_zeros
from mrmul.matrix.labels import check_labels, labels_of
from mrmul.matrix.numbering import is_mostly_unused
from mrmul.matrix.redistribute import stored_by_rows
from mrmul.matrix.row_bands import Listing, RowBands, holding, with_bands
from mrmul.matrix.scipy_csr import as_csr_array, csr_of, identity_rows
from mrmul.matrix.validate import as_block, from_sparse, promoted
from mrmul.model.request import one_of, positive_count
from mrmul.runtime.meter import Meter
from mrmul.runtime.workspace import Workspace
from mrmul.spgemm.dtypes import TypePromotion, promote
from mrmul.spgemm.local.select import Filters
from mrmul.spgemm.local.top_k import SearchedColumns
from mrmul.spgemm.options import Options
from mrmul.spgemm.problem import filters_of
from mrmul.spgemm.product import Result, multiply
from mrmul.spgemm.semirings import Metric
from mrmul_kernels.compiler.semiring import SIZE_SHIFT
from mrmul_kernels.csr.matrix import Csr
from mrmul_kernels.csr.normalise import normalise_rows
from mrmul_kernels.memory import empty

_FEW_QUERIES = 16
type Rows = csr_array | RowBands
"""Vectors as canonical rows. A SciPy array is whole on every rank."""


def metric_named(name: object) -> Metric:
    """The metric that was meant."""
    return Metric(one_of("metric", name, list(Metric)))


def search_options(metric: object, k: object, threshold: float | None, options: Options) -> Options:
    """The options of the product that finds the k nearest rows by a metric."""
    options.semiring, options.top_k = metric_named(metric), positive_count("k", k)
    # Every cosine reaches -1, even one whose sum is rounded under it.
    keeps_all = options.semiring is Metric.COSINE and isinstance(threshold, Real) and threshold <= -1
    options.threshold = None if keeps_all else threshold
    return options


def vector_type(metric: Metric, *dtypes: np.dtype) -> np.dtype:
    """The type in which vectors of one or two types are compared."""
    dtype = promoted(dtypes[0], dtypes[-1])
    if metric is Metric.JACCARD:
        return np.dtype(np.int64)
    if dtype.kind == "c":
        raise ValueError(f"the {metric} metric needs real values, and these are complex")
    if metric is Metric.COSINE and dtype.kind != "f":
        return np.dtype(np.float64)
    return np.dtype(np.int64) if dtype.kind == "b" else dtype


def scaled(
    name: str, rows: Rows, metric: Metric, dtype: np.dtype, workspace: Workspace, copies: bool = False
) -> Rows:
    """Rows whose product, in the metric's semiring, gives their similarities. Collective.

    Unless it `copies`, they may share memory with those given.
    """
    if isinstance(rows, RowBands):
        rows = replace(stored_by_rows(rows, workspace, Meter()), listing=rows.listing)
    if metric == Metric.DOT and rows.dtype != bool and not copies:
        return rows

    def scale(first: int, band: csr_array) -> csr_array:
        block = as_block(band.copy() if copies else band, band.shape[1])
        return as_csr_array(_scaled_block(block, metric, dtype, workspace.threads, partial(describe, first)))

    def describe(first: int, row: int) -> str:
        return f"row {labels[0][first + row].as_py() if (labels := labels_of(rows)) else first + row!r} of {name}"

    if not isinstance(rows, RowBands):
        return scale(0, rows)
    return replace(with_bands(rows, scale, rows.shape[1], dtype), listing=rows.listing)


def _scaled_block(
    block: Csr, metric: Metric, dtype: np.dtype, threads: int, describe: Callable[[int], str]
) -> Csr:
    indptr, indices, values, columns = block
    if metric is Metric.DOT:
        return Csr(indptr, indices, values.astype(dtype, copy=False), columns)
    if metric is Metric.JACCARD:
        sizes = np.diff((block := without_zeros(block)).indptr)
        return block._replace(values=np.repeat(sizes.astype(dtype) << SIZE_SHIFT | 1, sizes))
    values, out = values if values.dtype == dtype else values.astype(np.float64), empty(values.size, dtype)
    for row in by_row_blocks(indptr, threads, partial(normalise_rows, indptr, values, out)):
        if row >= 0:
            raise ValueError(f"{describe(row)} holds NaN or infinity, and so has no cosine")
    return Csr(indptr, indices, out, columns)


@lru_cache(maxsize=64, typed=True)
def _few_filters(
    metric: Metric, dtype: np.dtype, k: int | None, threshold: float | None
) -> tuple[TypePromotion, Filters]:
    types = promote(metric, dtype, dtype, lambda: (0, 0, 0))
    return types, filters_of(search_options(metric, k, threshold, Options()), types)


def nearest_of_few(
    queries: sparray, indexed_rows: RowBands, metric: Metric, k: int | None, threshold: float | None
) -> csr_array | None:
    """A shortcut for a few CSR rows, whose search is quicker than setting up a product. None if it cannot serve."""
    searched, dtype = indexed_rows.derived.get("searched"), indexed_rows.dtype
    if searched is None or indexed_rows.listing.labels or queries.shape[1:] != indexed_rows.shape[:1]:
        return None
    if (
        queries.shape[0] > _FEW_QUERIES
        or queries.dtype.kind not in "biuf"
        or (metric is Metric.DOT and queries.dtype != dtype)
    ):
        return None
    types, filters = _few_filters(metric, dtype, k, threshold)
    block = _scaled_block(
        from_sparse("the queries", queries, 1)[0], metric, dtype, 1, "row {} of the queries".format
    )
    best = searched.best_of_few(block, filters)
    return best and csr_of(types.result(best.values), best.indices, best.indptr, (best.rows, best.columns))


def indexed(vectors: Rows, metric: Metric, workspace: Workspace) -> RowBands:
    """The transpose of some scaled rows. In a lone process it is stored by rows, with an index for pruning."""
    bands = vectors if isinstance(vectors, RowBands) else RowBands.whole(vectors)
    if bands.group.size > 1 or not bands.in_memory or is_mostly_unused(bands.shape[1], bands.nnz):
        return bands.T
    rows = as_block(bands.own_rows(), bands.shape[1])
    result = RowBands.whole(as_csr_array(transpose(rows, threads=workspace.threads)), bands.group)
    if bands.dtype.kind == "f" or metric is Metric.JACCARD:
        semiring = promote(metric, bands.dtype, bands.dtype, lambda: (0, 0, 0)).semiring
        b = as_block(result.own_rows(), bands.shape[0])
        result.derived["searched"] = searched = SearchedColumns(semiring, b, workspace.threads, rows)
        searched.keep_index()
    return replace(result, listing=bands.T.listing)


def _diagonal(like: Rows) -> Rows:
    """The mask of each row's match with itself. Collective."""
    size, own = like.shape[0], range(*like.row_range) if isinstance(like, RowBands) else range(like.shape[0])
    rows = identity_rows(own, size, np.dtype(bool))
    if not isinstance(like, RowBands):
        return rows
    labels = like.listing.labels and (like.listing.labels[0], like.listing.labels[0])
    bands = RowBands.of(like.group, size, rows.dtype, [holding(like.row_range[0], rows)] * bool(own))
    return replace(bands, listing=Listing(labels))


def check_features(queries: Rows, columns: int) -> None:
    """Refuse queries of another length than the rows that they meet, unless labels say which entries match."""
    if queries.shape[1] != columns and labels_of(queries) is None:
        raise ValueError(
            f"the queries have {queries.shape[1]:,} columns, but the rows to search have {columns:,}"
        )


def find_nearest(queries: Rows, against: Rows | None, options: Options, workspace: Workspace) -> Result:
    """The similarities of each query's nearest rows: of `against`, or with None of the other queries. Collective."""
    metric, other = Metric(str(options.semiring)), queries if against is None else against
    check_labels(queries, other, None)
    check_features(queries, other.shape[1])
    dtype = vector_type(metric, queries.dtype, other.dtype)
    left = scaled("X" if against is None else "the queries", queries, metric, dtype, workspace)
    right = left if other is queries else scaled("X", other, metric, dtype, workspace)
    if against is None:
        options = replace(options, mask=_diagonal(left), complement=True)
    return multiply(left, right.T, options, workspace.group)
