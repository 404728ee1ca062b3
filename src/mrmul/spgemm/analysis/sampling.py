"""Drawing samples of a product's operands. All of it is collective, and gives every rank the same."""

from collections.abc import Callable, Iterator

import numpy as np

from mrmul.matrix.coo import index_type
from mrmul.matrix.csr import distinct, row_of_each_entry, stored_columns
from mrmul.matrix.numbering import Numbering
from mrmul.matrix.row_block import RowBlock, join
from mrmul.model.statistics import Sample
from mrmul.runtime.shuffle import Message
from mrmul.spgemm.analysis.row_lengths import totals_by_index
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
            for first, flops, *_ in stats.own_rows()
        )

    total = sum(group.allgather(sum(float(root.sum()) for _, root in roots())))
    scale = 1.0 if stats.by_band.totals.flops[-1] <= _FLOPS_DONE_WHOLE else _SAMPLED_ROWS / total
    own = [np.stack(_pick_evenly(root * scale, first)) for first, root in roots()]
    rows, weights = np.concatenate(
        [np.empty((2, 0)), *(p for ps in group.allgather(own) for p in ps)], axis=1
    )
    return rows.astype(np.int64), weights


def sample_inner(stats: OperandCounts, entries: int) -> Sample:
    """Some inner indices, whose columns of A and rows of B have about this many entries."""
    inner, weights = _pick_inner(stats, entries)
    chosen = Numbering.listing(inner)
    rows, a = gathered(stats, 0, lambda block: block._replace(csr=chosen.selected(block.csr)))
    _, b = gathered(stats, 1, lambda block: block.only(chosen), chosen)
    a_rows = rows.indices()[row_of_each_entry(a)].astype(np.int64)
    return Sample(inner, weights, a_rows, stored_columns(a).astype(np.int32, copy=False), b.trimmed())


def _column_lengths(block: RowBlock) -> tuple[Numbering, np.ndarray]:
    columns = Numbering.covering(indices := stored_columns(block.csr))
    count_values(columns.local(indices), lengths := zeros(columns.size, np.int32))
    return columns, lengths


def _pick_inner(stats: OperandCounts, entries: int) -> tuple[np.ndarray, np.ndarray]:
    """Inner indices, evenly spread, each as likely as its share of the entries and of the flops."""
    directory, group, b_indptr = stats.directory(), stats.workspace.group, stats.row_lengths.indptr
    a_indptr = totals_by_index(directory, stats.bands[0], _column_lengths, index_type(stats.a.nnz))
    all_entries, all_flops = max(stats.a.nnz + stats.b.nnz, 1), max(int(stats.by_band.totals.flops[-1]), 1)

    def chunks() -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
        for first in range(0, max(directory.own.size, 1), _CHUNK):
            of_a, of_b = (
                np.diff(side[first : first + _CHUNK + 1]).astype(float) for side in (a_indptr, b_indptr)
            )
            yield (
                directory.own.first + first,
                of_a + of_b,
                (of_a + of_b) / all_entries + of_a * of_b / all_flops,
            )

    scale = float(all_entries)  # which makes every index certain
    if all_entries > entries:
        scale = entries / sum(group.allgather(sum(float(sizes @ weight) for _, sizes, weight in chunks())))
    own = [_pick_evenly(importance * scale, first) for first, _, importance in chunks()]
    inner, weights = zip(*(picks for theirs in group.allgather(own) for picks in theirs), strict=True)
    return np.concatenate(inner), np.concatenate(weights)


def gathered(
    stats: OperandCounts, side: int, pick: Callable[[RowBlock], RowBlock], rows: Numbering | None = None
) -> tuple[Numbering, Csr]:
    """On every rank, the entries that `pick` takes from the bands of A (0), B (1) or the mask (2).

    The matrix has only the given `rows`, or else those with entries, which are returned too.
    """
    columns, own = stats.extent[2 if side == 0 else 1], (pick(band.load()) for band in stats.bands[side])
    # Copies, which let go of the room that was made for a whole band.
    messages = [
        Message((), tuple(map(np.copy, block.compacted().pack(True)))) for block in own if block.csr.nnz
    ]
    inbox = stats.directory().send(dict.fromkeys(range(stats.workspace.group.size), messages))
    blocks = [RowBlock.unpack(message.buffers, columns) for theirs in inbox.values() for message in theirs]
    if rows is None:
        numbers = [np.empty(0, np.int32), *(block.row_numbers() for block in blocks)]
        rows = Numbering.listing(distinct(np.concatenate(numbers)))
    dtype = np.dtype(np.uint8) if side == 2 else stats.problem.types.semiring.dtype
    return rows, join([block.renumbered(rows) for block in blocks], 0, rows.size, columns, dtype)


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
