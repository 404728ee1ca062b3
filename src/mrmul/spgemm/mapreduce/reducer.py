"""The reducer of the first pass: all the keys of a partition, as one local product."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from mrmul.matrix.csr import row_of_each_entry, stack_in_turn, take_rows
from mrmul.matrix.row_block import RowBlock, in_runs, join
from mrmul.model.grid import Grid
from mrmul.model.key_loads import band_of
from mrmul.runtime.shuffle import Buffers
from mrmul.runtime.task_store import StoredMessage
from mrmul.spgemm.local.choice import LocalProduct, local_product
from mrmul.spgemm.local.select import Filters
from mrmul.spgemm.local.symbolic import SymbolicProduct
from mrmul.spgemm.mapreduce.mapper import MASK, input_of, map_task
from mrmul.spgemm.mapreduce.needed_rows import A, B
from mrmul.spgemm.operand import Operand
from mrmul.spgemm.problem import Problem
from mrmul_kernels.csr.matrix import Csr

_MASK_ENTRIES_AT_ONCE = 2**22


class Blocks(NamedTuple):
    """What a partition received. A and the mask start at `first_row`; other indices are the matrices' own."""

    first_row: int
    a: Csr
    b: Csr
    mask: Csr | None
    symbolic: SymbolicProduct | None = None
    """What `prepare` has kept of their product."""

    def multiply(
        self, problem: Problem, is_partial: bool = False, may_halve: Callable[[int], bool] | None = None
    ) -> LocalProduct:
        """Their local product. Partial sums say nothing of what will reach a threshold or the top k.

        `may_halve` is asked whether a symmetric product of so many entries, which comes in one piece, is allowed.
        """
        filters = Filters(complement=problem.filters.complement) if is_partial else problem.filters
        if self.mask is not None:
            filters = filters._replace(mask=self.mask)
        semiring, threads = problem.types.semiring, problem.workspace.threads
        if self.symbolic is not None:
            return self.symbolic.product(semiring, self.a, self.b, filters)
        return local_product(semiring, self.a, self.b, filters, threads, problem.may_round, may_halve)

    def as_messages(self) -> dict[int, Buffers]:
        """What `receive` would make these blocks from, by map task."""
        placed = {A: (self.first_row, self.a), B: (0, self.b), MASK: (self.first_row, self.mask)}
        return {
            map_task(side): RowBlock(first, None, csr).pack()
            for side, (first, csr) in placed.items()
            if csr and csr.nnz
        }


def receive(problem: Problem, keys: Grid, messages: list[StoredMessage]) -> Blocks:
    """Join the row blocks that were sent to a partition's keys, and let go of each as soon as it is copied.

    The messages are in order of map task, so those of A come first, then B's, then the mask's.
    """

    def joined(side: int, operand: Operand, first: int, stop: int, dtype: np.dtype) -> Csr:
        own, width = [message for message in messages if input_of(message.map_task) == side], operand.shape[1]
        del messages[: len(own)]
        blocks = (RowBlock.unpack(own.pop(0).load(), width) for _ in range(len(own)))
        if len(own) < 2 or operand.transposed:
            return join(list(blocks), first, stop, width, dtype)
        nnz_bound = sum(message.size for message in own) // (4 + dtype.itemsize)
        return stack_in_turn(in_runs(blocks, first, stop, width, dtype), stop - first, nnz_bound)

    first, stop, dtype = keys.rows.item(0), keys.rows.item(-1), problem.types.semiring.dtype
    a, b = joined(A, problem.a, first, stop, dtype), joined(B, problem.b, 0, problem.b.shape[0], dtype)
    return Blocks(first, a, b, problem.mask and joined(MASK, problem.mask, first, stop, np.dtype(np.uint8)))


def by_inner_band(
    blocks: Blocks, first: int, stop: int, inner: np.ndarray
) -> Iterator[tuple[RowBlock, Blocks]]:
    """Rows first..stop of a partition with several inner bands, as the rows of A and the blocks to multiply.

    Each inner band has its own partial result, so a row with entries in several becomes several rows.
    """
    top = blocks.first_row
    a = blocks.a.view_rows(first - top, stop - top).trimmed()
    rows = row_of_each_entry(a)
    starts = np.flatnonzero(np.diff(rows, prepend=-1) | np.diff(band_of(inner, a.indices), prepend=-1))
    rows = rows[starts] + first
    split = RowBlock(
        0, rows.astype(np.int32), a._replace(indptr=np.append(starts, a.nnz).astype(a.indptr.dtype))
    )
    if blocks.mask is None:
        yield split, Blocks(0, split.csr, blocks.b, None)
        return
    # Each of those rows needs its row of the mask, and the copies must stay few.
    chunks = np.cumsum(np.diff(blocks.mask.indptr)[rows - top]) // _MASK_ENTRIES_AT_ONCE
    for start, end in pairwise([0, *(np.flatnonzero(np.diff(chunks)) + 1).tolist(), rows.size]):
        part = split.run(start, end)
        yield part, Blocks(0, part.csr, blocks.b, take_rows(blocks.mask, rows[start:end] - top))
