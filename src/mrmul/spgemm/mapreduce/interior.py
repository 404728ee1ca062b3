"""A partition whose interior takes this rank's rows of B where they lie, and so need not wait for the shuffle."""

from collections.abc import Iterator

import numpy as np

from mrmul.matrix.csr import stack_around
from mrmul.spgemm.local.choice import LocalProduct
from mrmul.spgemm.local.pacing import Pacing
from mrmul.spgemm.mapreduce.reducer import Blocks
from mrmul.spgemm.problem import Problem
from mrmul_kernels.csr.matrix import Csr


def whole(
    product: LocalProduct, pacing: Pacing, share: float, held: int = 0, spare: tuple[int, int] = (0, 0)
) -> Csr:
    """A local product in one piece. It is a `share` of the work, beside a result that has `held` entries already."""
    own = pacing._replace(
        spare=spare, advance=lambda done, entries: pacing.advance(done * share, held + entries)
    )
    ((_, rows),) = product.row_blocks(own)
    return rows


class SplitProduct:
    """The products of an interior and of its boundary, as one."""

    def __init__(self, problem: Problem, interior: Blocks, boundary: Blocks, ahead: Csr | None) -> None:
        """`ahead` is the interior's result, if that was made while the shuffle ran."""
        self._above, self._height, self._ahead = (
            interior.first_row - boundary.first_row,
            interior.a.rows,
            ahead,
        )
        self._share = interior.a.nnz / (interior.a.nnz + boundary.a.nnz)
        self._interior, self._boundary = interior.multiply(problem), boundary.multiply(problem)
        self.nnz_bound = self._interior.nnz_bound + self._boundary.nnz_bound

    @property
    def row_flops(self) -> np.ndarray:
        flops = self._boundary.row_flops
        return np.concatenate([flops[: self._above], self._interior.row_flops, flops[self._above :]])

    def row_blocks(self, pacing: Pacing) -> Iterator[tuple[int, Csr]]:
        """Run the product, and yield each row block after the number of its first row."""
        if pacing.block_entries is not None:
            yield from self._in_order(pacing)
            return
        boundary = whole(self._boundary, pacing, 1 - self._share, self._ahead.nnz if self._ahead else 0)
        above, below = boundary.view_rows(0, self._above), boundary.view_rows(self._above, boundary.rows)
        interior = self._ahead or whole(
            self._interior, pacing, self._share, boundary.nnz, (above.nnz, below.nnz)
        )
        self._ahead = None
        yield 0, stack_around(above, interior, below)

    def _in_order(self, pacing: Pacing) -> Iterator[tuple[int, Csr]]:
        above, below = self._above, self._above + self._height
        unheard = pacing._replace(advance=lambda _, entries: pacing.advance(0, entries))
        for first, product, own in (
            (0, self._boundary.of_rows(0, above), unheard),
            (above, self._interior, pacing),
            (below, self._boundary.of_rows(above, self._boundary.row_flops.size), unheard),
        ):
            for at, rows in product.row_blocks(own):
                if rows.rows:
                    yield first + at, rows
                del rows
