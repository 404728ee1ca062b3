"""An operand as the mappers see it: tiles on ranks, whatever it was made from."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike
from scipy.sparse import issparse

from mrmul.api.distmatrix import DistMatrix
from mrmul.matrix import validate
from mrmul.matrix.csr import (
    distinct,
    even_cuts,
    is_mostly_unused,
    no_entries,
    renumbered,
    stored_columns,
    transpose,
    without_zeros,
)
from mrmul.runtime.comm import Group
from mrmul_kernels.csr.matrix import Csr
from mrmul_kernels.memory import unread


class Tile(NamedTuple):
    """Consecutive rows, with all their entries or those in a run of columns."""

    first_row: int
    rows: int
    load: Callable[[], Csr]


class Operand(NamedTuple):
    """A matrix whose stored rows are spread over a group. Methods that use the group are collective.

    A transpose is never shuffled for its own sake: each stored band becomes a tile of all the rows and a run
    of the columns, and goes to its reducers like any other.
    """

    group: Group
    shape: tuple[int, int]
    nnz: int
    dtype: np.dtype
    transposed: bool
    stored: list[Tile]
    """This rank's bands of the stored matrix, which is the operand's transpose if `transposed`."""
    starts: np.ndarray | None
    """Where each rank's stored rows start, if there are several ranks."""
    in_memory: bool
    is_dense: bool = False
    is_pattern: bool = False
    """Whether every stored entry counts, and the values mean nothing."""

    @staticmethod
    def of(name: str, matrix: Any, group: Group, threads: int) -> Operand:
        """Not collective. Every rank holds the whole of a SciPy or NumPy matrix, and takes its share."""
        if isinstance(matrix, DistMatrix):
            return _of_distributed(matrix)
        dense = not issparse(matrix)
        block, transposed = (
            (validate.from_dense(matrix), False) if dense else validate.from_sparse(name, matrix, threads)
        )
        nnz, first, starts = block.nnz, 0, None
        if group.size > 1:
            starts = even_cuts(block.indptr, group.size)
            first = starts.item(group.rank)
            block = block.view_rows(first, starts.item(group.rank + 1)).trimmed()
        stored = [Tile(first, block.rows, lambda: block)]
        return Operand(group, matrix.shape, nnz, matrix.dtype, transposed, stored, starts, True, dense)

    def mapped(self, change: Callable[[Csr], Csr]) -> Operand:
        """With each stored block changed: now if it is in memory, else whenever it is loaded."""
        stored = [
            tile._replace(load=_holding(change(tile.load())) if self.in_memory else _then(tile.load, change))
            for tile in self.stored
        ]
        return self._replace(stored=stored)

    def pattern(self, dtype: DTypeLike, keeps_zeros: bool = False) -> Operand:
        """The positions of the entries that are not zero, or of all, with values that are never read."""

        def positions(block: Csr) -> Csr:
            block = block if keeps_zeros or self.is_pattern else without_zeros(block)
            return block._replace(values=unread(block.values.size, dtype))

        return self.mapped(positions)._replace(is_pattern=True)

    def recounted(self) -> Operand:
        """With `nnz` counted afresh."""
        return self._replace(nnz=sum(self.group.allgather(sum(block.nnz for block in self.stored_blocks()))))

    def stored_blocks(self) -> Iterator[Csr]:
        return (tile.load() for tile in self.stored)

    def tiles(self) -> list[Tile]:
        """This rank's part of the operand itself."""
        if not self.transposed:
            return self.stored
        rows, columns = self.shape
        turned = [
            _then(tile.load, partial(transpose, first_row=tile.first_row, all_rows=columns))
            for tile in self.stored
        ]
        return [Tile(0, rows, cache(load) if self.in_memory else load) for load in turned]

    def whole(self) -> Csr:
        """The operand as one block, where it is one tile of one process."""
        block = (
            self.stored[0].load()
            if self.stored
            else no_entries(0, self.shape[not self.transposed], self.dtype)
        )
        return transpose(block) if self.transposed else block

    def stored_as(self, transposed: bool) -> Any:
        """A lone process's operand as a SciPy matrix that is stored by columns, or by rows."""
        block = next(self.stored_blocks())
        rows = validate.as_csr_array(block if transposed == self.transposed else transpose(block))
        return rows.T if transposed else rows

    def largest_magnitude(self) -> int:
        """For integer values."""
        extremes = [
            int(pick(block.values, initial=0)) for block in self.stored_blocks() for pick in (np.min, np.max)
        ]
        return max(self.group.allgather(max(map(abs, extremes), default=0)))

    def longest_row(self) -> int:
        """An upper bound, which is cheap to find."""
        if self.transposed:
            return min(self.nnz, self.shape[1])
        lengths = [int(np.diff(block.indptr).max(initial=0)) for block in self.stored_blocks()]
        return max(self.group.allgather(max(lengths, default=0)))


def _holding(block: Csr) -> Callable[[], Csr]:
    return lambda: block


def _then(load: Callable[[], Any], change: Callable[[Any], Csr]) -> Callable[[], Csr]:
    return lambda: change(load())


def _of_distributed(matrix: DistMatrix) -> Operand:
    source = matrix.stored
    as_block = partial(validate.as_block, columns=source.shape[1])
    stored = [Tile(band.first_row, band.rows, _then(band.load, as_block)) for band in source.bands]
    operand = Operand(
        matrix.group, matrix.shape, matrix.nnz, matrix.dtype, source is not matrix, stored, source.row_starts,
        source.in_memory, source.is_dense,
    )  # fmt: skip
    return operand.mapped(lambda block: block)


def without_unused_inner(a: Operand, b: Operand) -> tuple[Operand, Operand]:
    """Renumber an inner index that neither operand stores rows for and few entries use, as in a wide A·Aᵀ."""
    if a.transposed or not b.transposed or not is_mostly_unused(a.shape[1], a.nnz + b.nnz):
        return a, b
    own = [distinct(stored_columns(block)) for side in (a, b) for block in side.stored_blocks()]
    used = distinct(np.concatenate([np.empty(0, np.int32), *sum(a.group.allgather(own), [])]))  # noqa: RUF017
    a, b = (side.mapped(partial(renumbered, kept=used)) for side in (a, b))
    return a._replace(shape=(a.shape[0], used.size)), b._replace(shape=(used.size, b.shape[1]))
