"""The two interfaces that a format's reader may implement: by row blocks, or by chunks of entries."""

from abc import ABC, abstractmethod
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from mrmul.io.damage import Checksummed
from mrmul.matrix.coo import (
    Entries,
    Shape,
    is_stored,
    narrowed,
)
from mrmul.matrix.row_bands import Labels
from mrmul.runtime.cuts import equal_part, weighted_cut

CHUNK_ENTRIES = 2**17
Refuse = Callable[[int, str], ValueError]
"""Makes the error for an entry of a chunk, given its position there and the cause."""


class ValueFinding(NamedTuple):
    """A kind of value that a chunk holds, which bears on the type of the whole file's values."""

    kind: int
    offset: int
    """Where the file has such a value."""


class Chunk(NamedTuple):
    """A part of a file that is read at once. The chunks do not depend on the number of ranks."""

    number: int
    share: float
    """Its fraction of this rank's reading, for the progress bar."""
    read: Callable[[], Entries]


class _OpenMatrix:
    """What is known of any matrix file once it is open."""

    path: Path
    description: str
    """The format, as `mrmul info` prints it."""
    dtype: np.dtype
    is_dense = False
    labels: Labels | None = None
    duplicates: str | None = "sum"
    """How repeated entries are merged. None refuses them."""
    states_base = True
    """Whether the file or its format says if ids count from 0 or from 1."""
    base_is_in_doubt = False
    """Whether nothing says so, and no id is 0."""
    unverified: Sequence[Checksummed] = ()
    """The parts whose checksums the ranks must verify together, before they read."""


class RowSource(_OpenMatrix, ABC):
    """A file that is stored by rows, so that any row block can be read on its own."""

    shape: Shape
    seeks_quickly = True
    """Whether a row block can be read again cheaply, and so need not be spilled."""

    @abstractmethod
    def entries_before(self, row: int) -> int:
        """Count the entries in the rows above `row`."""

    @abstractmethod
    def rows(self, first: int, stop: int, threads: int) -> csr_array:
        """Read the row block [first, stop), checked and in canonical form."""

    @property
    def most_entries(self) -> int:
        """An upper bound on the entries of all the rows."""
        return self.entries_before(self.shape[0])

    def take_share(self, size: Callable[[int, int], int], rank: int, ranks: int) -> range:
        """Choose a rank's rows, of an equal share of `size(rows, entries)`. No others are asked for afterwards."""
        cut = partial(weighted_cut, lambda row: size(row, self.entries_before(row)), range(self.shape[0]))
        return range(cut(rank, ranks), cut(rank + 1, ranks))


class EntrySource(_OpenMatrix, ABC):
    """A file of entries in any order, which is read in chunks and then sorted into rows."""

    shape: Shape | None
    """None if only the greatest ids give the shape."""
    least_side: int | None = None
    """For a graph, whose matrix is square: a lower bound on the number of vertices."""
    symmetry = "general"
    """Matrix Market's word for the entries that the stored ones imply."""
    thread_safe = False
    """Whether chunks may be read on several threads at once."""

    @abstractmethod
    def chunks(self, rank: int, ranks: int) -> Iterator[Chunk]:
        """Yield the chunks that one rank reads, in file order."""

    def check_counts(self, counts: np.ndarray) -> None:
        """Refuse the file if it declares another number of entries than its chunks' `counts` add up to."""

    def tally(self, entries: Entries) -> Counter[str]:
        """Count in one chunk whatever `settle` needs."""
        return Counter()

    def settle(self, tally: Counter[str]) -> None:
        """Check what the file says of itself against the sum of all its chunks' tallies."""

    def findings(self) -> Collection[ValueFinding]:
        """Return the kinds of value that this rank's chunks held, for `settled_type`."""
        return ()

    def settled_type(self, findings: Sequence[Collection[ValueFinding]]) -> np.dtype:
        """Choose the type of the values from every rank's findings. It may be wider than `dtype`."""
        return self.dtype

    def positioned(self, entries: Entries, entries_before: int) -> Entries:
        """Give rows and columns to a dense file's values, once the earlier chunks have been counted."""
        return entries

    def repeats_rule(self, both_triangles: bool) -> str | None:
        """Choose the final `duplicates`, given whether entries lie on both sides of the diagonal."""
        return self.duplicates

    def repeat_error(self, first: int, second: int) -> ValueError:
        """Make the error for a repeated entry, given the positions of its two copies among all entries."""
        return ValueError(f"{self.path}: entry {second + 1} repeats entry {first + 1}")


Source = RowSource | EntrySource


def even_chunks(
    read: Callable[[int, int], Entries], total: int, step: int, rank: int, ranks: int
) -> Iterator[Chunk]:
    """Cut `total` items into chunks of `step`, and yield one rank's. `read` takes a start and a stop."""
    mine = equal_part(-(-total // step), rank, ranks)
    for number in mine:
        yield Chunk(number, 1 / len(mine), partial(read, number * step, min(total, (number + 1) * step)))


def dense_entries(
    values: np.ndarray, start: int, shape: Shape, keep_zeros: bool, triangle: int | None = None
) -> Entries:
    """Make entries of a dense matrix's values in column-major order, from position `start` on.

    With `triangle`, the file lists only the lower triangle whose first column has that many values.
    """
    kept = np.arange(values.size) if keep_zeros else np.flatnonzero(is_stored(values))
    places = kept + start
    if triangle is None:
        columns, rows = np.divmod(places, max(1, shape[0]))
    else:
        first = bisect_right(range(1, triangle + 1), start, key=partial(_in_first_columns, triangle))
        ends = np.cumsum(np.arange(triangle - first, max(0, triangle - first - values.size), -1))
        ends += _in_first_columns(triangle, first)
        later = np.searchsorted(ends, places, "right")
        rows, columns = shape[0] - (ends[later] - places), first + later
    return Entries(narrowed(rows, max(shape)), narrowed(columns, max(shape)), values[kept])


def _in_first_columns(triangle: int, columns: int) -> int:
    return columns * triangle - columns * (columns - 1) // 2
