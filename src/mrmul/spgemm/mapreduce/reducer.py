"""The reducer of the first pass: all the keys of a partition, as one product of blocks."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from mrmul.matrix.csr import row_of_each_entry, stack_in_turn, take_rows
from mrmul.matrix.row_block import RowBlock, in_runs, join
from mrmul.model.grid import Grid
from mrmul.model.key_loads import band_of
from mrmul.runtime.executor import StoredMessage
from mrmul.spgemm.mapreduce.mapper import MASK, A, B, operand_of
from mrmul.spgemm.problem import Problem
from mrmul_kernels.csr.matrix import Csr

_MASK_ENTRIES_AT_ONCE = 2**22


class Blocks(NamedTuple):
    """What a partition received. A and the mask start at the partition's first row; other indices are the matrices' own."""

    partition: Grid
    a: Csr
    b: Csr
    mask: Csr | None
    sources: dict[int, int]
    """The entries that came from each map task."""


def receive(problem: Problem, partition: Grid, deliveries: list[StoredMessage]) -> Blocks:
    """Join a partition's pieces, and let go of each as soon as it can."""
    (first, stop), inner, columns = partition.spans()[0], problem.a.shape[1], problem.b.shape[1]
    sources: dict[int, int] = {}
    operands: Any = problem[:3]

    def joined(side: int, first: int, stop: int, width: int, dtype: np.dtype) -> Csr:
        mine = [delivery for delivery in deliveries if operand_of(delivery.map_task) == side]
        deliveries[:] = deliveries[len(mine) :]

        def pieces() -> Iterator[RowBlock]:
            while mine:
                task, _, load = mine.pop(0)
                piece = RowBlock.unpack(load(), width)
                sources[task] = piece.csr.nnz
                yield piece

        if len(mine) < 2 or operands[side].transposed:
            return join(list(pieces()), first, stop, width, dtype)
        nnz_bound = sum(delivery.size for delivery in mine) // (4 + dtype.itemsize)
        return stack_in_turn(in_runs(pieces(), first, stop, width, dtype), stop - first, nnz_bound)

    dtype = problem.algebra.ring.dtype
    a, b = joined(A, first, stop, inner, dtype), joined(B, 0, inner, columns, dtype)
    mask = None if problem.mask is None else joined(MASK, first, stop, columns, np.dtype(np.uint8))
    return Blocks(partition, a, b, mask, sources)


def factors(blocks: Blocks) -> Iterator[tuple[RowBlock, Csr | None]]:
    """The rows of A to multiply, each lot with its rows of the mask.

    Each inner band has its own partial result, so a row with entries in several becomes several rows.
    """
    partition, a, _, mask, _ = blocks
    first_row = partition.rows.item(0)
    if partition.bands[2] == 1:
        yield RowBlock(first_row, None, a), mask
        return
    a = a.trimmed()
    rows, bands = row_of_each_entry(a), band_of(partition.inner, a.indices)
    starts = np.flatnonzero(np.diff(rows, prepend=-1) | np.diff(bands, prepend=-1))
    rows = rows[starts]
    split = RowBlock(
        0,
        (rows + first_row).astype(np.int32),
        a._replace(indptr=np.append(starts, a.nnz).astype(a.indptr.dtype)),
    )
    if mask is None:
        yield split, None
        return
    lots = np.cumsum(np.diff(mask.indptr)[rows]) // _MASK_ENTRIES_AT_ONCE
    for first, stop in pairwise([0, *(np.flatnonzero(np.diff(lots)) + 1).tolist(), rows.size]):
        yield split.run(first, stop), take_rows(mask, rows[first:stop])
