"""The reducer for a partition beyond memory. It carries its sums through the inner index, and so keeps their order."""

from collections.abc import Iterator
from functools import partial
from itertools import pairwise

import numpy as np

from mrmul.matrix.coo import index_type
from mrmul.matrix.csr import no_entries, row_of_each_entry, stored_columns, take_columns
from mrmul.matrix.local_rows import LocalRows
from mrmul.matrix.numbering import Numbering
from mrmul.matrix.row_block import RowBlock
from mrmul.runtime.budget import Share
from mrmul.spgemm.local.multiply import GustavsonProduct
from mrmul.spgemm.local.pacing import Pacing
from mrmul.spgemm.local.select import Filters
from mrmul.spgemm.mapreduce.assembly import summed
from mrmul.spgemm.mapreduce.mapper import InputBlock
from mrmul.spgemm.mapreduce.needed_rows import MASK, A, B
from mrmul.spgemm.mapreduce.reducer import Blocks, joined, of_run
from mrmul.spgemm.problem import Problem
from mrmul_kernels.csr.matrix import Csr

# A batch of intermediate products is held as it is made, stacked on the sums, and with its rows' numbers.
_COPIES_OF_A_BATCH = 4


class InnerSteps:
    """A partition's blocks, which stay where they wait, and are read an inner band at a time."""

    def __init__(self, problem: Problem, sides: list[list[InputBlock]], cuts: np.ndarray) -> None:
        self.problem, self._sides, self._cuts = problem, sides, cuts
        self._spans = [[_inner_span(side, block.load()) for block in sides[side]] for side in (A, B)]

    def blocks(self, rows: Numbering) -> Iterator[Blocks]:
        """For each inner band, its blocks for some rows, without the mask."""
        for first, stop in pairwise(self._cuts.tolist()):
            of_a, of_b = (
                [block for block, span in zip(blocks, spans, strict=True) if span.between(first, stop).size]
                for blocks, spans in zip(self._sides, self._spans, strict=False)
            )
            of_a = [block._replace(nnz=0, load=partial(_columns, block, first, stop)) for block in of_a]
            run = LocalRows.of(joined(self.problem, A, of_a, rows), None, compact=True).boundary
            assert run is not None
            b = joined(self.problem, B, [block._replace(nnz=0) for block in of_b], run.inner)
            yield of_run(rows.first, run, b, None)

    def mask(self, rows: Numbering) -> Csr | None:
        """Some rows of the mask."""
        return self.problem.mask and joined(self.problem, MASK, self._sides[MASK][:], rows)


def _inner_span(side: int, block: RowBlock) -> Numbering:
    return Numbering(*block.extent()) if side == B else Numbering.spanning(stored_columns(block.csr))


def _columns(block: InputBlock, first: int, stop: int) -> RowBlock:
    whole = block.load()
    return whole._replace(csr=take_columns(whole.csr, first, stop))


class CarriedProduct:
    """Some rows of A·B. Each intermediate product is written out, and added to the sums so far."""

    nnz_bound = 0

    def __init__(self, steps: InnerSteps, rows: Numbering) -> None:
        self._steps, self._rows = steps, rows
        self.row_flops = np.zeros(rows.size, np.int64)

    def row_blocks(self, pacing: Pacing) -> Iterator[tuple[int, Csr]]:
        """Run the product, and yield it as one row block."""
        problem, height, mask = self._steps.problem, self._rows.size, self._steps.mask(self._rows)
        semiring, budget = problem.types.semiring, problem.workspace.budget
        batches = Pacing(budget.size(Share.BATCH) // (_COPIES_OF_A_BATCH * problem.entry_bytes))
        masked = Filters(mask, problem.filters.complement)
        sums = RowBlock(0, None, no_entries(height, problem.shape[1], semiring.dtype))
        for blocks in self._steps.blocks(self._rows):
            a, rows = blocks.a, row_of_each_entry(blocks.a)
            one_a_row = a._replace(indptr=np.arange(a.nnz + 1, dtype=index_type(a.nnz)))
            product = GustavsonProduct(semiring, one_a_row, blocks.b, threads=problem.workspace.threads)
            np.add.at(self.row_flops, rows, product.row_flops)
            for at, terms in product.row_blocks(batches):
                batch = RowBlock(0, rows[at : at + terms.rows], terms)
                sums = sums._replace(csr=summed(problem, [sums, batch], 0, height, masked))
                pacing.advance(0, sums.csr.nnz)
        yield 0, summed(problem, [sums], 0, height, problem.filters._replace(complement=False))
