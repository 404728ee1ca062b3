"""Triplets that the ranks hold in memory, as a source that is sorted into rows like a file's."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from mrmul.io.sources import CHUNK_ENTRIES, Chunk, EntrySource
from mrmul.matrix.coo import Entries, checked_shape, narrowed, value_type
from mrmul.matrix.scipy_csr import check_indices
from mrmul.runtime.comm import Group


class GivenEntries(EntrySource):
    """Each rank gives any of the entries, and repeats add up. Making one is collective."""

    path, description = Path("the triplets"), "triplets"

    def __init__(self, given: tuple[object, object, object], shape: tuple[int, int], group: Group) -> None:
        where, (rows, columns, values) = f"rank {group.rank}'s triplets", map(np.asarray, given)
        self.shape = sizes = checked_shape(self.path, shape)
        if not rows.shape == columns.shape == values.shape == (rows.size,):
            raise ValueError(f"{where}: rows, columns and values must be vectors of one length")
        if rows.size and not (rows.dtype.kind in "iu" and columns.dtype.kind in "iu"):
            raise ValueError(f"{where}: rows and columns must be integers")
        for indices, size, axis in zip((rows, columns), sizes, ("row", "column"), strict=True):
            check_indices(where, indices, size, axis)
        told = group.allgather((values.size, value_type(where, values.dtype)))
        self.dtype = np.result_type(
            *([dtype for count, dtype in told if count] or [dtype for _, dtype in told])
        )
        self._before = sum(count for count, _ in told[: group.rank])
        self._entries = Entries(
            narrowed(rows, max(sizes)), narrowed(columns, max(sizes)), values.astype(self.dtype, copy=False)
        )

    def chunks(self, rank: int, ranks: int) -> Iterator[Chunk]:
        starts = range(0, self._entries.rows.size, 8 * CHUNK_ENTRIES)
        for start in starts:
            yield Chunk(
                self._before + start,
                1 / len(starts),
                partial(self._entries.take, slice(start, start + starts.step)),
            )
