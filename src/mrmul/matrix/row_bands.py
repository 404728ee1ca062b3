"""A matrix whose rows are spread over ranks, as the plain record that the layers below `DistMatrix` use."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import accumulate, count
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array

from mrmul.matrix.scipy_csr import stacked
from mrmul.runtime.comm import ALONE, Group
from mrmul_kernels.csr.matrix import Csr

_serials = count(1)


@dataclass(frozen=True)
class _Held[Rows]:
    rows: Rows

    def __call__(self) -> Rows:
        return self.rows


class Band[Rows](NamedTuple):
    """Consecutive rows of a matrix, in memory or on disk."""

    first_row: int
    rows: int
    nnz: int
    load: Callable[[], Rows]
    """Gives the rows in canonical form: sorted, with no duplicates, and every index in range."""
    read: Callable[[int, int], Rows] | None = None
    """Like `load`, for any rows first..stop of this rank, where the matrix lies in a file that allows it."""


def holding[Rows: (csr_array, Csr)](first_row: int, rows: Rows) -> Band[Rows]:
    """A band that stays in memory."""
    return Band(first_row, rows.indptr.size - 1, rows.nnz, _Held(rows))


type Labels = tuple[Any, Any]
"""Of the rows and of the columns, as sorted Arrow arrays."""


class Listing(NamedTuple):
    """How a matrix's entries are listed, in a file or a table."""

    labels: Labels | None = None
    is_ranked: bool = False
    """Whether each row's greatest comes first."""


PLAIN = Listing()


@dataclass(frozen=True, eq=False)
class RowBands:
    """Each rank has a run of the stored rows, in rank order. All but `bands` is the same on every rank."""

    group: Group
    shape: tuple[int, int]
    nnz: int
    dtype: np.dtype
    bands: list[Band[csr_array]]
    """This rank's, in order and without gaps. There may be none."""
    starts: np.ndarray
    """The first stored row of each rank, and then the number of rows."""
    in_memory: bool
    """False if some rank's rows wait on disk."""
    serial: int
    """A number by which the ranks can tell that they mean the same matrix."""
    transposed: bool = False
    """Whether the stored rows are the matrix's columns."""
    is_dense: bool = False
    """Whether it came from a dense file, so that its sums may be rounded in any order."""
    derived: dict[str, Any] = field(default_factory=dict)
    """What took communication to work out from the stored rows, by name. The transpose shares it."""
    listing: Listing = PLAIN

    ndim = 2

    @staticmethod
    def of(group: Group, columns: int, dtype: np.dtype, bands: Sequence[Band[csr_array]]) -> RowBands:
        """The matrix of every rank's bands. Collective."""
        held = all(isinstance(band.load, _Held) for band in bands)
        own = sum(band.rows for band in bands), sum(band.nnz for band in bands), held, next(_serials)
        rows, nnz, in_memory, serials = zip(*group.allgather(own), strict=True)
        shape, starts = (int(sum(rows)), int(columns)), np.cumsum([0, *rows])
        return RowBands(
            group, shape, int(sum(nnz)), np.dtype(dtype), list(bands), starts, all(in_memory), serials[0]
        )

    @staticmethod
    def whole(rows: csr_array, group: Group = ALONE) -> RowBands:
        """A lone rank's matrix."""
        return RowBands.of(group, rows.shape[1], rows.dtype, [holding(0, rows)])

    @property
    def T(self) -> RowBands:
        """The transpose, on the same bands."""
        listing = Listing(self.listing.labels and self.listing.labels[::-1])
        return replace(self, shape=self.shape[::-1], transposed=not self.transposed, listing=listing)

    @property
    def row_range(self) -> tuple[int, int]:
        """The first of this rank's stored rows, and the one after its last."""
        return self.starts.item(self.group.rank), self.starts.item(self.group.rank + 1)

    def own_rows(self) -> csr_array:
        """This rank's stored rows. They may be the matrix's own memory."""
        if len(self.bands) == 1:
            return self.bands[0].load()
        (first, stop), nnz = self.row_range, sum(band.nnz for band in self.bands)
        shape = stop - first, self.shape[not self.transposed]
        return stacked((band.load() for band in self.bands), shape, nnz, self.dtype)


def with_bands(
    matrix: RowBands,
    change: Callable[[int, csr_array], csr_array],
    columns: int,
    dtype: np.dtype,
    spill: Callable[[csr_array], Band[csr_array]] | None = None,
) -> RowBands:
    """The stored rows, with `change(first_row, rows)` in place of each band. It may have another height. Collective.

    What is made of a band on disk goes to `spill`. With none, it is only counted now, and made again at each load.
    """

    def load(band: Band[csr_array]) -> csr_array:
        return change(band.first_row, band.load())

    bands = []
    for band in matrix.bands:
        rows = load(band)
        if matrix.in_memory:
            bands.append(holding(0, rows))
        else:
            bands.append(spill(rows) if spill else Band(0, rows.shape[0], rows.nnz, partial(load, band)))
    result = RowBands.of(matrix.group, columns, dtype, bands)
    firsts = accumulate((band.rows for band in bands), initial=result.row_range[0])
    return replace(
        result,
        bands=[
            band._replace(first_row=first) for band, first in zip(bands, firsts, strict=False) if band.rows
        ],
    )
