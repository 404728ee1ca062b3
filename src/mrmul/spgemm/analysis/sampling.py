"""Drawing samples of a product's operands. All of it is collective, and gives every rank the same."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np

from mrmul.matrix.csr import distinct, keep_entries, row_of_each_entry, stored_columns, take_rows
from mrmul.matrix.row_block import RowBlock, join
from mrmul.model.statistics import Sample
from mrmul.spgemm.analysis.statistics import OperandCounts
from mrmul_kernels.csr.counting_sort import count_values
from mrmul_kernels.csr.matrix import Csr
from mrmul_kernels.memory import zeros

_CHUNK = 2**16
_SAMPLED_ROWS = 192
_FLOPS_DONE_WHOLE = 2**18


def sample_rows(stats: OperandCounts) -> tuple[np.ndarray, np.ndarray]:
    """Sample rows of A, and say how many each stands for.

    A row's probability is proportional to √(its nnz bound), so that heavy rows are seldom missed.
    """
    group, columns = stats.workspace.group, stats.extent[1]

    def roots() -> Iterator[tuple[int, np.ndarray]]:
        return (
            (first, np.sqrt(np.minimum(flops, min(columns, 2**31 - 1))))
            for first, flops, _ in stats.own_rows()
        )

    total = sum(group.allgather(sum(float(root.sum()) for _, root in roots())))
    scale = 1.0 if stats.rows.flops[-1] <= _FLOPS_DONE_WHOLE else _SAMPLED_ROWS / total
    own = [np.stack(_pick_evenly(root * scale, first)) for first, root in roots()]
    rows, weights = np.concatenate(
        [np.empty((2, 0)), *(p for ps in group.allgather(own) for p in ps)], axis=1
    )
    return rows.astype(np.int64), weights


def sample_inner(stats: OperandCounts, entries: int) -> Sample:
    """Some inner indices, whose columns of A and rows of B have about this many entries."""
    inner, weights = _pick_inner(stats, entries)
    chosen = zeros(stats.extent[2], bool)
    chosen[inner] = True

    def columns_of(first: int, csr: Csr) -> RowBlock:
        return RowBlock(first, None, keep_entries(csr, chosen, by_column=True))

    def rows_of(first: int, csr: Csr) -> RowBlock:
        return RowBlock.of_rows(csr, first, np.flatnonzero(chosen[first:][: csr.rows]))

    (rows, a), (_, b) = gathered(stats, 0, columns_of), gathered(stats, 1, rows_of, inner)
    places = inner.searchsorted(stored_columns(a)).astype(np.int32)
    return Sample(inner, weights, rows[row_of_each_entry(a)].astype(np.int64), places, b.trimmed())


def _pick_inner(stats: OperandCounts, entries: int) -> tuple[np.ndarray, np.ndarray]:
    """Inner indices, evenly spread, each as likely as its share of the entries and of the flops."""
    a_lengths = zeros(stats.extent[2], np.int32)
    for band in stats.bands[0]:
        count_values(stored_columns(band.load()), a_lengths)
    a_lengths = stats.workspace.group.sum(a_lengths)
    all_entries, all_flops = max(stats.a.nnz + stats.b.nnz, 1), max(int(stats.rows.flops[-1]), 1)

    def chunks() -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
        for first in range(0, max(a_lengths.size, 1), _CHUNK):
            of_a = a_lengths[first : first + _CHUNK].astype(float)
            of_b = np.diff(stats.b_indptr[first : first + _CHUNK + 1])
            yield first, of_a + of_b, (of_a + of_b) / all_entries + of_a * of_b / all_flops

    scale = float(all_entries)  # which makes every index certain
    if all_entries > entries:
        scale = entries / sum(float((sizes * importance).sum()) for _, sizes, importance in chunks())
    picks = [_pick_evenly(importance * scale, first) for first, _, importance in chunks()]
    return np.concatenate([inner for inner, _ in picks]), np.concatenate([weights for _, weights in picks])


def gathered(
    stats: OperandCounts, side: int, pick: Callable[[int, Csr], RowBlock], rows: np.ndarray | None = None
) -> tuple[np.ndarray, Csr]:
    """On every rank, the entries that `pick` takes from the bands of A (0), B (1) or the mask (2).

    The matrix has only the given `rows`, or else those with entries, which are returned too.
    """
    columns = stats.extent[2 if side == 0 else 1]
    own = (pick(band.first_row, band.load()) for band in stats.bands[side])
    # Copies, which let go of the room that was made for a whole band.
    messages = [tuple(map(np.copy, block.compacted().pack())) for block in own if block.csr.nnz]
    blocks = [RowBlock.unpack(buffers, columns) for buffers in stats.everywhere(messages)]
    if rows is None:
        rows = distinct(np.concatenate([np.empty(0, np.int32), *(block.row_numbers() for block in blocks)]))
    filled = [(block, np.flatnonzero(np.diff(block.csr.indptr))) for block in blocks]
    blocks = [
        RowBlock(0, rows.searchsorted(block.row_numbers()[kept]).astype(np.int32), take_rows(block.csr, kept))
        for block, kept in filled
    ]
    dtype = np.dtype(np.uint8) if side == 2 else stats.problem.types.semiring.dtype
    return rows, join(blocks, 0, rows.size, columns, dtype)


def _pick_evenly(chances: np.ndarray, first: int) -> tuple[np.ndarray, np.ndarray]:
    """Positions from `first` on, drawn with these chances and evenly spread, and what each stands for."""
    certain = chances >= 0.5
    running = np.cumsum(np.where(certain, 0, chances))
    chunks = int(np.ceil(running[-1])) if running.size else 0
    points = np.arange(chunks) + np.random.default_rng(first).random(chunks)
    drawn, times = np.unique(running.searchsorted(points[points < running[-1:]]), return_counts=True)
    picked = np.concatenate([np.flatnonzero(certain), drawn])
    weights = np.concatenate([np.ones(picked.size - drawn.size), times / chances[drawn]])
    order = np.argsort(picked)
    return picked[order] + first, weights[order]
