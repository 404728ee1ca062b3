"""What an open matrix file offers: any run of its rows, or its entries in the order that they were saved."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array

if TYPE_CHECKING:
    from mrmul.io.formats.archive import PlainMember

Shape = tuple[int, int]
MOST_ROWS, MOST_COLUMNS = 2**40, 2**62
CHUNK_ENTRIES = 2**17
_GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)


class Entries(NamedTuple):
    """Triplets in any order, counted from 0."""

    rows: np.ndarray
    columns: np.ndarray
    values: np.ndarray

    def take(self, chosen: np.ndarray | slice) -> Entries:
        """The entries that an index selects."""
        return Entries(*(array[chosen] for array in self))

    def checksum(self) -> int:
        """The sum of a 64-bit hash of each entry. Modulo 2^64, those of the parts add up to that of the whole."""
        parts = (self.values.real, self.values.imag) if self.values.dtype.kind == "c" else (self.values,)
        hashes = np.ones(self.rows.size, np.uint64)
        # The last round only mixes.
        for words in (
            self.rows,
            self.columns,
            *(part.view(f"u{part.itemsize}") for part in parts),
            np.zeros(1, int),
        ):
            np.add(hashes, words, out=hashes, dtype=np.uint64, casting="unsafe")
            hashes *= _GOLDEN_RATIO
            hashes ^= hashes >> np.uint64(32)
        return int(hashes.sum())

    @staticmethod
    def joined(pieces: Sequence[Entries]) -> Entries:
        """The entries of one or more pieces, in order."""
        return pieces[0] if len(pieces) == 1 else Entries(*map(np.concatenate, zip(*pieces, strict=True)))


class Chunk(NamedTuple):
    """A part of a file. A file divides the same way on any number of ranks."""

    number: int
    share: float
    """The part of this rank's reading that it stands for."""
    read: Callable[[], Entries]


class RowSource(ABC):
    """A file that is stored row by row."""

    path: Path
    description: str
    shape: Shape
    dtype: np.dtype
    is_dense = False
    states_base, base_is_in_doubt = True, False
    seeks_quickly = True
    unverified: Sequence[PlainMember] = ()

    @abstractmethod
    def entries_before(self, row: int) -> int:
        """How many entries the file holds above a row."""

    @abstractmethod
    def rows(self, first: int, stop: int) -> csr_array:
        """A run of rows, checked and canonical."""


class EntrySource(ABC):
    """A file whose entries must be sorted into rows."""

    path: Path
    description: str
    shape: Shape | None
    """None if only the entries tell."""
    dtype: np.dtype
    """The narrowest type of the values; the chunks may show that they need a wider one."""
    least_side: int | None = None
    """For a graph, which is square: the fewest vertices that it has."""
    states_base = True
    """Whether the file or its format says which id is the first."""
    base_is_in_doubt = False
    """Whether nothing says so, and no id is 0."""
    symmetry = "general"
    duplicates: str | None = "sum"
    """What becomes of repeated entries. None refuses them."""
    is_dense = False
    thread_safe = False
    unverified: Sequence[PlainMember] = ()

    @abstractmethod
    def chunks(self, rank: int, ranks: int) -> Iterator[Chunk]:
        """One rank's chunks, in rising order."""

    def check_counts(self, counts: np.ndarray) -> None:  # noqa: B027
        """Refuse the file if its chunks, with these numbers of entries, do not add up."""

    def tally(self, entries: Entries) -> Counter[str]:
        """Figures of one chunk, to be added up over the file."""
        return Counter()

    def settle(self, tally: Counter[str]) -> None:  # noqa: B027
        """Check what the file says of itself against the figures of all its chunks."""

    def findings(self) -> Collection[Any]:
        """What this rank's chunks showed of the values."""
        return ()

    def settled_type(self, findings: Sequence[Collection[Any]]) -> np.dtype:
        """The type of the values, given every rank's findings, or a refusal if they leave it in doubt."""
        return self.dtype

    def positioned(self, entries: Entries, entries_before: int) -> Entries:
        """Give positions to a chunk that has none until the earlier ones are counted."""
        return entries

    def repeats_rule(self, both_triangles: bool) -> str | None:
        """`duplicates`, once it is known whether entries lie on both sides of the diagonal."""
        return self.duplicates

    def repeat_error(self, first: int, second: int) -> ValueError:
        """The refusal of a repeated entry, given how many entries precede each of its copies."""
        return ValueError(f"{self.path}: entry {second + 1} repeats entry {first + 1}")


Source = RowSource | EntrySource


def dealt(count: int, rank: int, ranks: int) -> range:
    """One rank's run of `count` things."""
    return range(count * rank // ranks, count * (rank + 1) // ranks)


def even_chunks(
    read: Callable[[int, int], Entries], total: int, step: int, rank: int, ranks: int
) -> Iterator[Chunk]:
    """One rank's chunks of `total` units, `step` at a time. `read` takes a start and a stop."""
    mine = dealt(-(-total // step), rank, ranks)
    for number in mine:
        yield Chunk(number, 1 / len(mine), partial(read, number * step, min(total, (number + 1) * step)))


def index_type(greatest: int) -> type[np.signedinteger]:
    """The narrower of SciPy's index types that holds a number."""
    return np.int32 if greatest < 2**31 else np.int64


def narrowed(indices: np.ndarray, greatest: int) -> np.ndarray:
    """Indices, none above `greatest`, in the narrower type that holds it."""
    return indices.astype(index_type(greatest), copy=False)


def checked_shape(where: object, sizes: Sequence[int]) -> Shape:
    """A matrix's shape, if it is within the limits. A vector is one column."""
    if len(sizes) not in (1, 2):
        raise ValueError(f"{where}: a matrix has one or two dimensions, not {len(sizes)}")
    rows, columns = (*map(int, sizes), 1)[:2]
    if not (0 <= rows <= MOST_ROWS and 0 <= columns <= MOST_COLUMNS):
        raise ValueError(
            f"{where}: a shape of {rows:,} x {columns:,} is outside the limits of 2^40 rows and 2^62 columns"
        )
    return rows, columns


def value_type(where: object, stored: np.dtype) -> np.dtype:
    """The type in which stored values are held."""
    if stored.kind not in "biufc" or stored.char in "gG":
        raise ValueError(
            f"{where}: values of type {stored} are not supported: "
            "use booleans, integers, or real or complex floats of up to 64 bits"
        )
    return np.dtype(np.float32 if stored.char == "e" else stored.newbyteorder("=").name)


def first_outside(indices: np.ndarray, least: int, stop: int) -> int | None:
    """The position of the first index that is not in [least, stop), if there is one."""
    if not indices.size:
        return None
    if least == 0 and indices.dtype.kind == "i" and stop <= np.iinfo(indices.dtype).max:
        inside = indices.view(f"u{indices.itemsize}").max() < stop  # One pass: negatives become huge.
    else:
        inside = indices.min().item() >= least and indices.max().item() < stop
    if inside:
        return None
    return int(np.argmax((indices < least) | (indices >= stop)))


def is_stored(values: np.ndarray) -> np.ndarray:
    """Which values of a dense matrix become entries. A negative zero does, to keep its bits."""
    stored = values != 0
    if values.dtype.kind in "fc":
        stored |= np.signbit(values.real)
    if values.dtype.kind == "c":
        stored |= np.signbit(values.imag)
    return stored
