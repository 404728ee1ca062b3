"""Drawing samples of a product's operands. All of it is collective, and gives every rank the same."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

import numpy as np

from mrmul.matrix.csr import distinct, keep_entries, row_of_each_entry, stored_columns, take_rows
from mrmul.matrix.row_block import RowBlock, join
from mrmul.model.statistics import Sample
from mrmul_kernels.csr import rearrange
from mrmul_kernels.csr.matrix import Csr
from mrmul_kernels.memory import zeros

if TYPE_CHECKING:
    from mrmul.spgemm.analysis.statistics import OperandStatistics

_STRETCH = 2**16
_SAMPLED_ROWS = 192
_WORK_DONE_WHOLE = 2**18


def sample_rows(stats: OperandStatistics) -> tuple[np.ndarray, np.ndarray]:
    """Some rows of A, and how many each stands for.

    A row's chance follows the root of its room, since long rows merge more of their terms.
    """
    group, columns = stats.workspace.group, stats.extent[1]

    def roots() -> Iterator[tuple[int, np.ndarray]]:
        return (
            (first, np.sqrt(np.minimum(work, min(columns, 2**31 - 1)))) for first, work, _ in stats.own_rows()
        )

    total = sum(group.allgather(sum(float(root.sum()) for _, root in roots())))
    scale = 1.0 if stats.rows.flops[-1] <= _WORK_DONE_WHOLE else _SAMPLED_ROWS / total
    own = [np.stack(_pick_evenly(root * scale, first)) for first, root in roots()]
    rows, weights = np.concatenate(
        [np.empty((2, 0)), *(p for ps in group.allgather(own) for p in ps)], axis=1
    )
    return rows.astype(np.int64), weights


def sample_inner(stats: OperandStatistics, entries: int) -> Sample:
    """Some inner indices, whose columns of A and rows of B have about this many entries."""
    inner, weights = _pick_inner(stats, entries)
    chosen = zeros(stats.extent[2], bool)
    chosen[inner] = True

    def columns_of(first: int, block: Csr) -> RowBlock:
        return RowBlock(first, None, keep_entries(block, chosen, by_column=True))

    def rows_of(first: int, block: Csr) -> RowBlock:
        return RowBlock.of_rows(block, first, np.flatnonzero(chosen[first:][: block.rows]))

    (rows, a), (_, b) = gathered(stats, 0, columns_of), gathered(stats, 1, rows_of, inner)
    places = inner.searchsorted(stored_columns(a)).astype(np.int32)
    return Sample(inner, weights, rows[row_of_each_entry(a)].astype(np.int64), places, b.trimmed())


def _pick_inner(stats: OperandStatistics, entries: int) -> tuple[np.ndarray, np.ndarray]:
    """Inner indices, evenly spread, each as likely as its share of the entries and of the work."""
    a_lengths = zeros(stats.extent[2], np.int32)
    for tile in stats.tiles[0]:
        rearrange.count_values(stored_columns(tile.load()), a_lengths)
    a_lengths = stats.workspace.group.sum(a_lengths)
    all_entries, all_work = max(stats.a.nnz + stats.b.nnz, 1), max(int(stats.rows.flops[-1]), 1)

    def stretches() -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
        for first in range(0, max(a_lengths.size, 1), _STRETCH):
            of_a = a_lengths[first : first + _STRETCH].astype(float)
            of_b = np.diff(stats.b_indptr[first : first + _STRETCH + 1])
            yield first, of_a + of_b, (of_a + of_b) / all_entries + of_a * of_b / all_work

    scale = float(all_entries)  # which makes every index certain
    if all_entries > entries:
        scale = entries / sum(float((sizes * importance).sum()) for _, sizes, importance in stretches())
    picks = [_pick_evenly(importance * scale, first) for first, _, importance in stretches()]
    return np.concatenate([inner for inner, _ in picks]), np.concatenate([weights for _, weights in picks])


def gathered(
    stats: OperandStatistics, side: int, pick: Callable[[int, Csr], RowBlock], rows: np.ndarray | None = None
) -> tuple[np.ndarray, Csr]:
    """On every rank, the entries that `pick` takes from the tiles of A (0), B (1) or the mask (2).

    The block has only the given `rows`, or else those with entries, which are returned too.
    """
    columns = stats.extent[2 if side == 0 else 1]
    own = (pick(tile.first_row, tile.load()) for tile in stats.tiles[side])
    # Copies, which let go of the room that was made for a whole tile.
    messages = [tuple(map(np.copy, piece.compacted().pack())) for piece in own if piece.csr.nnz]
    pieces = [RowBlock.unpack(buffers, columns) for buffers in stats.everywhere(messages)]
    if rows is None:
        rows = distinct(np.concatenate([np.empty(0, np.int32), *(piece.row_numbers() for piece in pieces)]))
    filled = [(piece, np.flatnonzero(np.diff(piece.csr.indptr))) for piece in pieces]
    pieces = [
        RowBlock(0, rows.searchsorted(piece.row_numbers()[kept]).astype(np.int32), take_rows(piece.csr, kept))
        for piece, kept in filled
    ]
    dtype = np.dtype(np.uint8) if side == 2 else stats.problem.algebra.ring.dtype
    return rows, join(pieces, 0, rows.size, columns, dtype)


def _pick_evenly(chances: np.ndarray, first: int) -> tuple[np.ndarray, np.ndarray]:
    """Positions from `first` on, drawn with these chances and evenly spread, and what each stands for."""
    certain = chances >= 0.5
    running = np.cumsum(np.where(certain, 0, chances))
    stretches = int(np.ceil(running[-1])) if running.size else 0
    points = np.arange(stretches) + np.random.default_rng(first).random(stretches)
    drawn, times = np.unique(running.searchsorted(points[points < running[-1:]]), return_counts=True)
    picked = np.concatenate([np.flatnonzero(certain), drawn])
    weights = np.concatenate([np.ones(picked.size - drawn.size), times / chances[drawn]])
    order = np.argsort(picked)
    return picked[order] + first, weights[order]
