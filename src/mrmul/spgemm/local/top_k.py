"""Choosing how a product finds each row's best: by pruning, by tiles, or by filtering whole rows."""

import threading
from collections.abc import Callable
from functools import cached_property, partial

import numpy as np

from mrmul.matrix.csr import stored_columns, take_rows, transpose
from mrmul.spgemm.local import pruning, tiling
from mrmul.spgemm.local.multiply import GustavsonProduct, multiply_at_once
from mrmul.spgemm.local.select import Filters
from mrmul_kernels.compiler.semiring import TypedSemiring
from mrmul_kernels.csr.matrix import Csr
from mrmul_kernels.spgemm.prefix_index import PrefixIndex
from mrmul_kernels.spgemm.pruned_search import MULTIPLY_ADDS, SURVIVORS, PrunedSearch
from mrmul_kernels.spgemm.tiled_spa import Tiles

# Nanoseconds, fitted on names, firms, paragraphs and graphs. Only their ratios matter.
_FILTERED_FLOP, _FILTERED_ENTRY = 3.0, 5.0
_SCATTERED_FLOP, _SEGMENT, _TILE_BYTE, _TILED_ROW, _TILED_RANK = 2.5, 20.0, 0.05, 2000.0, 50.0
_TILED_ENTRY, _INDEXED_ENTRY, _A_PRODUCT = 5.0, 150.0, 400_000.0
_TALLIED = np.array([60.0, 3.0, 150.0, 5.0])
"""For each of the things that a search counts."""
_SAMPLED_ROWS, _SAMPLED_ENTRIES = 32, 1024
_MOST_WASTED = 0.2
"""The share of a product's time that an index may take, since the sample may then turn it down."""
_LEAST_SURVIVORS_A_RANK = 3
_MOST_REMEMBERED, _MOST_AT_ONCE = 64, 2**22


def can_select(semiring: TypedSemiring, filters: Filters) -> bool:
    """Whether an accumulator that selects as it goes can serve."""
    is_linear = (
        (semiring.add, semiring.multiply) == ("plus", "times") and semiring.drops_zeros and semiring.is_vector
    )
    return (
        (is_linear or semiring.is_jaccard)
        and filters.ranks_values
        and filters.tolerance is None
        and (filters.mask is None or filters.complement)
    )


class SearchedColumns:
    """What is worked out from B to search its columns. An `Index` keeps it from one product to the next."""

    def __init__(self, semiring: TypedSemiring, b: Csr, threads: int, vectors: Csr | None = None) -> None:
        """`vectors` is Bᵀ, if that is at hand."""
        self.semiring, self.b, self._threads, self._vectors = semiring, b, threads, vectors
        self.kept: PrefixIndex | None = None
        self._costs: dict[tuple[object, ...], float] = {}
        self._own = threading.local()

    def suits(self, product: GustavsonProduct) -> bool:
        """Whether a product has this very B, and has not converted or renumbered it."""
        return (
            product.b.values is self.b.values
            and product.b.columns == self.b.columns
            and product.semiring == self.semiring
        )

    @cached_property
    def vectors(self) -> Csr:
        return self._vectors or transpose(self.b, threads=self._threads)

    @cached_property
    def norm(self) -> float:
        return pruning.greatest_norm(self.semiring, self.vectors, self._threads)

    @cached_property
    def tiles(self) -> Tiles:
        return tiling.tiles_of(self.semiring, self.b, self._threads)

    def index(self, least_norm: float, fits: Callable[[float], bool]) -> PrefixIndex | None:
        """An index with at least the postings of this norm, if so many bytes fit."""
        return self.kept or pruning.build_index(
            self.semiring, self.b, self.vectors, self.norm, least_norm, self._threads, fits
        )

    def keep_index(self) -> None:
        """Build the index for any threshold, if B can have one."""
        if pruning.has_bounds(self.semiring) and pruning.are_bounded(self.semiring, 0.0, self.norm):
            self.kept = self.index(0.0, lambda _: True)

    def _own_search(self, index: PrefixIndex, filters: Filters) -> PrunedSearch:
        """The calling thread's accumulator for the kept index. Making it anew would outweigh a single query."""
        own = self._own
        if filters is not getattr(own, "filters", None):
            own.search = pruning.pruned_search(self.semiring, index, filters, getattr(own, "search", None))
            own.filters = filters
        return own.search

    def best_of_few(self, a: Csr, filters: Filters) -> Csr | None:
        """The best of a few rows by the kept index, or None if a whole product is called for. It has less to set up."""
        bound = a.rows * (filters.top_k or self.b.columns)
        if (
            self.kept is None
            or not 0 < a.rows < _SAMPLED_ROWS
            or bound > _MOST_AT_ONCE
            or not filters.ranks_values
        ):
            return None
        if self.cost_of_a_row(self.kept, a, filters) > self._cost_unpruned:
            return None
        if not (
            filters.is_similarity
            or pruning.are_bounded(self.semiring, pruning.greatest_norm(self.semiring, a, 1), self.norm)
        ):
            return None
        return multiply_at_once(self.semiring, a, self.b, self._own_search(self.kept, filters), bound)

    @cached_property
    def _cost_unpruned(self) -> float:
        """Of a lone row that is like B's columns."""
        return (_FILTERED_FLOP + _FILTERED_ENTRY) * (
            np.diff(self.b.indptr) ** 2.0
        ).sum() / self.b.columns + _A_PRODUCT

    def cost_of_a_row(self, index: PrefixIndex, a: Csr, filters: Filters) -> float:
        """What a search takes, by a sample of A's rows. For a few rows, B's own columns stand in."""
        if a.rows >= _SAMPLED_ROWS or index is not self.kept:
            return self._sampled_cost(index, a, filters)
        if (key := (filters.top_k, filters.threshold)) not in self._costs:
            if len(self._costs) == _MOST_REMEMBERED:
                self._costs = {}
            self._costs[key] = self._sampled_cost(index, self.vectors, filters._replace(mask=None))
        return self._costs.get(key, 0.0)

    def _sampled_cost(self, index: PrefixIndex, a: Csr, filters: Filters) -> float:
        rows = np.unique(np.arange(_SAMPLED_ROWS) * a.rows // _SAMPLED_ROWS)
        filters = filters._replace(mask=filters.mask and take_rows(filters.mask, rows))
        search = pruning.pruned_search(self.semiring, index, filters)
        sample = GustavsonProduct(self.semiring, take_rows(a, rows), self.b, filters)
        sample.use_selecting(lambda _: search, _SAMPLED_ROWS)
        sample.run()
        return search.tally @ _TALLIED / rows.size


def choose_selection(
    product: GustavsonProduct,
    may_prune: bool,
    searched: SearchedColumns | None,
    fits: Callable[[float], bool],
) -> None:
    """Let a product prune, or else run by tiles, if that should be quicker than filtering its rows and `fits`."""
    semiring, a, b, filters = product.semiring, product.a, product.b, product.filters
    if not (can_select(semiring, filters) and product.total_flops):
        return
    if searched is None or not searched.suits(product):
        searched = SearchedColumns(semiring, b, product.threads)
    flops = min(
        product.total_flops, 2 * product.updates
    )  # an update of several lanes takes about twice as long
    # The filters' workspace has a few bytes for each column.
    filtered = (
        _FILTERED_FLOP * flops
        + _FILTERED_ENTRY * min(product.total_flops, a.rows * b.columns // 4)
        + b.columns
    )
    size = b.nnz * (b.values.itemsize + b.indices.itemsize)
    may_tile = filtered > _TILED_ENTRY * b.nnz and fits(tiling.MOST_COPIES_OF_B * size)
    unpruned = min(filtered, _cost_by_tiles(product)) if may_tile else filtered
    is_affordable = searched.kept is not None or (_may_repay_an_index(product, unpruned) and fits(size))
    if may_prune and is_affordable and pruning.has_bounds(semiring):
        norm = pruning.greatest_norm(semiring, a, product.threads)
        if pruning.are_bounded(semiring, norm, searched.norm):
            index = searched.index(
                pruning.least_norm(semiring, filters, a, norm), lambda more: fits(size + more)
            )
            if index is not None and searched.cost_of_a_row(index, a, filters) * a.rows < unpruned:
                product.use_selecting(partial(pruning.pruned_search, semiring, index), _SAMPLED_ROWS)
                return
    if unpruned < filtered:
        product.use_selecting(
            partial(tiling.tiled_spa, semiring, searched.tiles, b.columns), tiling.ROWS_A_GROUP
        )


def _may_repay_an_index(product: GustavsonProduct, unpruned: float) -> bool:
    b, filters = product.b, product.filters
    if filters.threshold is not None:  # which leaves most postings out
        return _INDEXED_ENTRY * b.nnz / 2 < _MOST_WASTED * unpruned
    survivors = _LEAST_SURVIVORS_A_RANK * (filters.top_k or 0) * product.a.rows
    least = survivors * (_TALLIED[SURVIVORS] + _TALLIED[MULTIPLY_ADDS] * b.nnz / b.columns)
    return _INDEXED_ENTRY * b.nnz < _MOST_WASTED * unpruned and least < unpruned


def _cost_by_tiles(product: GustavsonProduct) -> float:
    semiring, a, b = product.semiring, product.a, product.b
    if semiring.is_jaccard and np.diff(a.indptr).max() > tiling.LONGEST_ROW:
        return np.inf
    inner = stored_columns(a)[np.arange(_SAMPLED_ENTRIES) * a.nnz // _SAMPLED_ENTRIES]
    dense, tiles = (
        _TILE_BYTE * b.columns * tiling.sum_type(semiring).itemsize,
        -(-b.columns // tiling.tile_width(semiring, b)),
    )
    scattered = _SCATTERED_FLOP * (b.indptr[inner + 1] - b.indptr[inner])
    an_entry = (
        np.where(np.isin(inner, tiling.dense_rows(semiring, b)), dense, scattered).mean() + _SEGMENT * tiles
    )
    a_row = (
        dense
        + _TILED_ROW
        + _TILED_RANK * min(product.filters.top_k or 0, product.total_flops / a.rows, b.columns)
    )
    return a.nnz * an_entry + a.rows * a_row + _TILED_ENTRY * b.nnz
