"""Building the index for a pruned search."""

import math
from collections.abc import Callable
from itertools import pairwise

import numpy as np

from mrmul.matrix.csr import by_row_blocks, threads_for
from mrmul.runtime.cuts import weighted_cuts
from mrmul.spgemm.local.choose_accumulator import allocate
from mrmul.spgemm.local.select import Filters
from mrmul_kernels.compiler.semiring import TypedSemiring
from mrmul_kernels.compiler.simd import LANES
from mrmul_kernels.csr.bitonic import BLOCK
from mrmul_kernels.csr.counting_sort import lengths_to_starts
from mrmul_kernels.csr.matrix import Csr
from mrmul_kernels.memory import empty
from mrmul_kernels.spgemm import prefix_index
from mrmul_kernels.spgemm.leaders import make_leaders
from mrmul_kernels.spgemm.prefix_index import FIELDS, ONE, Ordering, PrefixIndex, greatest_squared_norm
from mrmul_kernels.spgemm.pruned_search import PrunedSearch, lowered, pruned_search_arrays
from mrmul_kernels.threads import on_threads

# Squares of norms in this range neither overflow nor vanish.
_LEAST_NORM, _MOST_NORM = 1e-100, 1e100
_COST_OF_AN_ENTRY = 8


def greatest_norm(semiring: TypedSemiring, rows: Csr, threads: int) -> float:
    """The norm of the longest row, which is infinite if any value is not finite."""
    squares = by_row_blocks(rows.indptr, threads, lambda *run: greatest_squared_norm(semiring, rows, *run))
    return math.sqrt(max(squares))


def has_bounds(semiring: TypedSemiring) -> bool:
    """Whether norms bound a semiring's sums. The sums of integers are left alone: they tie too often to prune."""
    return semiring.dtype.kind == "f" or semiring.is_jaccard


def are_bounded(semiring: TypedSemiring, of_a: float, of_b: float) -> bool:
    """Whether vectors of up to these norms have bounds that hold: no sum of theirs can overflow."""
    most = math.inf if semiring.is_jaccard else float(np.finfo(semiring.dtype).max) / 4
    return of_a < _MOST_NORM and _LEAST_NORM < of_b < _MOST_NORM and of_a * of_b < most


def least_norm(semiring: TypedSemiring, filters: Filters, a: Csr, of_a: float) -> float:
    """The norm that a column's part must have for any row of A, none longer than `of_a`, to reach the threshold."""
    if filters.threshold is None or not of_a > _LEAST_NORM:
        return 0.0
    dot = float(filters.threshold)
    if semiring.is_jaccard:
        share = np.int64(filters.threshold).view(np.float64).item()
        dot = 2 * share / (1 + share)
    terms = int(np.diff(a.indptr).max(initial=0))
    return lowered(dot, terms, _underflow(semiring)) / of_a


def _underflow(semiring: TypedSemiring) -> float:
    return 0.0 if semiring.is_jaccard else float(np.finfo(semiring.dtype).smallest_normal)


def _ordering(inner: int) -> Ordering:
    return Ordering(np.empty(inner + BLOCK, np.int32), np.empty(inner, np.float64))


def build_index(
    semiring: TypedSemiring,
    b: Csr,
    vectors: Csr,
    norm: float,
    least: float,
    threads: int,
    fits: Callable[[float], bool],
) -> PrefixIndex | None:
    """The index of B, whose transpose is `vectors`, without the postings whose norm is under `least`.

    None unless the postings' bytes fit.
    """
    lengths, inner = np.diff(b.indptr), b.rows
    # Any order is right. Keys of 16 bits get NumPy's radix sort.
    commonest_first = np.argsort(
        (np.log2(lengths + 1, dtype=np.float32) * -1000).astype(np.int16), kind="stable"
    )
    ranks = np.empty(inner, np.int32)
    ranks[commonest_first] = np.arange(inner, dtype=np.int32)
    index = PrefixIndex(vectors, ranks, np.zeros(0, np.int64), np.empty(0, np.int32), ONE / norm)

    # Each thread has a cursor for each list, so those must be few beside the entries.
    count = threads_for(b.nnz * _COST_OF_AN_ENTRY, min(threads, b.nnz // (2 * inner + 1)))
    runs = list(pairwise(weighted_cuts(vectors.indptr, count).tolist()))
    cursors = np.zeros((count, inner + 1), np.int64)

    def write(index: PrefixIndex, only_counts: bool) -> None:
        def run(thread: int) -> None:
            own = _ordering(inner), np.empty(prefix_index.SIGNATURE_WORDS, np.int32), cursors[thread]
            prefix_index.write_postings(
                semiring, index, least * index.scale, *own, only_counts, *runs[thread]
            )

        on_threads(count, run)

    write(index, only_counts=True)
    starts = np.append(cursors[:, 1:].sum(axis=0), 0)
    lengths_to_starts(starts)
    if not fits(4 * FIELDS * starts.item(-1)):
        return None
    cursors[:, 1:] = cursors[:, 1:].cumsum(axis=0) - cursors[:, 1:] + starts[:-1]
    index = index._replace(starts=starts, postings=empty(FIELDS * starts.item(-1) + LANES, np.int32))
    index.postings[-LANES:] = 0
    write(index, only_counts=False)

    def sort(first: int, stop: int) -> None:
        spare = np.empty(FIELDS * np.diff(starts[first : stop + 1]).max(initial=0), np.int32)
        prefix_index.sort_lists(index, spare, np.empty(prefix_index.LEVELS + 1, np.int64), first, stop)

    by_row_blocks(starts, threads, sort, cost=4)
    return index


def pruned_search(
    semiring: TypedSemiring, index: PrefixIndex, filters: Filters, earlier: PrunedSearch | None = None
) -> PrunedSearch:
    """One thread's accumulator. It takes over the workspace of an `earlier` one."""
    columns, inner = index.vectors.rows, index.ranks.size
    if earlier is not None:
        return earlier._replace(
            selection=filters.selection(semiring, columns, columns, earlier.selection.top_k.spare)
        )
    arrays = allocate(semiring, pruned_search_arrays(semiring.dtype, inner, columns))
    leaders = make_leaders(semiring.dtype, columns)
    selection = filters.selection(semiring, columns, columns)
    return PrunedSearch(index, selection, _underflow(semiring), _ordering(inner), leaders=leaders, **arrays)
