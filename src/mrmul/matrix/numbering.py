"""Local numbering, so that a rank's arrays follow the rows and columns that it uses, and not the matrix's shape."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from mrmul.matrix.coo import index_type
from mrmul.matrix.csr import distinct, keep_entries
from mrmul.runtime.shuffle import Buffers
from mrmul_kernels.csr.indices import find_places, list_bits, look_up, mark_values, scan_indices, set_bits
from mrmul_kernels.csr.matrix import Csr
from mrmul_kernels.memory import empty, zeros

# How many numbers of a range there may be for each index, for a table over the range to beat sorting.
_BITS_PER_INDEX = 128
_NEARLY_ALL = 31 / 32
_NOTHING = np.empty(0, np.uint8)


class Numbering(NamedTuple):
    """A set of indices: all of first..stop, or those `listed`. Their local numbers count from 0 in rising order."""

    first: int
    stop: int
    listed: np.ndarray | None = None
    """It starts with `first`, and ends with `stop` - 1."""

    @staticmethod
    def listing(listed: np.ndarray) -> Numbering:
        """The set of some distinct indices in rising order."""
        if not listed.size:
            return Numbering(0, 0)
        first, stop = listed.item(0), listed.item(-1) + 1
        is_range = listed.size == stop - first
        return Numbering(first, stop, None if is_range else listed.astype(index_type(stop), copy=False))

    @staticmethod
    def spanning(indices: np.ndarray) -> Numbering:
        """The range from the least of some indices to the greatest."""
        if not indices.size:
            return Numbering(0, 0)
        least, most, _, _ = scan_indices(indices, 0, 0)
        return Numbering(least, most + 1)

    @staticmethod
    def of(indices: np.ndarray, span: Numbering | None = None) -> Numbering:
        """The set of some indices in any order, or their whole `span` if it has hardly any others."""
        span = span or Numbering.spanning(indices)
        if span.size > _BITS_PER_INDEX * indices.size:
            return Numbering.listing(distinct(indices))
        if span.size > indices.size:
            return Numbering._of_bits(span.first, _bits(indices, span)).rounded()
        # Bytes, since the many repeats would each wait for the last change to their word.
        mark_values(indices, span.first, marks := zeros(-(-span.size // 64) * 64, np.uint8))
        if np.count_nonzero(marks) >= _NEARLY_ALL * span.size:
            return span
        return Numbering._of_bits(span.first, np.packbits(marks, bitorder="little").view(np.int64))

    @staticmethod
    def covering(indices: np.ndarray) -> Numbering:
        """The cheapest numbering of some indices whose size follows their number."""
        span = Numbering.spanning(indices)
        return span if span.suits(indices.size) else Numbering.of(indices, span)

    @staticmethod
    def _of_bits(first: int, words: np.ndarray) -> Numbering:
        count = int(np.bitwise_count(words.view(np.uint64)).sum())
        list_bits(words, first, listed := empty(count + 4, index_type(first + 64 * words.size)))
        return Numbering.listing(listed[:count])

    @property
    def size(self) -> int:
        return self.stop - self.first if self.listed is None else self.listed.size

    @property
    def span(self) -> Numbering:
        """The range that the set lies in."""
        return Numbering(self.first, self.stop)

    def suits(self, entries: int) -> bool:
        """Whether an array along this numbering would be small beside so many entries."""
        return self.size <= min(2 * entries + 2**12, 2**31 - 1)

    def indices(self) -> np.ndarray:
        """The members, in rising order."""
        return (
            np.arange(self.first, self.stop, dtype=index_type(self.stop))
            if self.listed is None
            else self.listed
        )

    def before(self, index: int) -> int:
        """How many members are less than an index."""
        index = min(max(index, self.first), self.stop)
        return (
            index - self.first
            if self.listed is None
            else int(self.listed.searchsorted(self.listed.dtype.type(index)))
        )

    def local_cuts(self, cuts: np.ndarray) -> np.ndarray:
        """`before`, for each of some cuts."""
        cuts = np.minimum(np.maximum(cuts, self.first), self.stop)
        return (
            cuts - self.first
            if self.listed is None
            else self.listed.searchsorted(cuts.astype(self.listed.dtype))
        )

    def between(self, first: int, stop: int) -> Numbering:
        """The members in first..stop."""
        if self.listed is not None:
            return Numbering.listing(self.listed[self.before(first) : self.before(stop)])
        first, stop = max(first, self.first), min(stop, self.stop)
        return Numbering(first, stop) if first < stop else Numbering(0, 0)

    def split(self, cuts: np.ndarray) -> Iterator[tuple[int, Numbering]]:
        """Each band between some cuts that has members, and those members."""
        low, high = cuts[1:-1].searchsorted([self.first, self.stop - 1], "right").tolist()
        edges = self.local_cuts(cuts[low : high + 2])
        for band in np.flatnonzero(edges[1:] - edges[:-1]).tolist():
            start, end = edges.item(band), edges.item(band + 1)
            if self.listed is None:
                yield low + band, Numbering(self.first + start, self.first + end)
            else:
                yield low + band, Numbering.listing(self.listed[start:end])

    def rounded(self, share: float = _NEARLY_ALL) -> Numbering:
        """The whole span if the set has this share of it, since a range is the cheapest to name and to copy."""
        return self.span if self.size >= share * (self.stop - self.first) else self

    def slots(self, part: Numbering) -> slice | np.ndarray:
        """The local numbers of a subset, as a NumPy index. Of a listed set, it has every member within its span."""
        if self.listed is None and part.listed is not None:
            return part.listed - self.first if self.first else part.listed
        return slice(start := self.before(part.first), start + part.size)

    def local(self, indices: np.ndarray) -> np.ndarray:
        """The 32-bit local number of each index. Under a listed set, one that is no member gets -1."""
        if self.listed is None and not self.first and indices.dtype == np.int32:
            return indices
        places = empty(indices.size, np.int32)
        if self.listed is None:
            return np.subtract(indices, self.first if indices.size else 0, places, casting="unsafe")
        if self.stop - self.first <= _BITS_PER_INDEX * (indices.size + self.size):
            find_places(indices, self.listed, zeros((self.stop - self.first) // 32 + 2, np.int64), places)
        else:
            order = np.argsort(indices)  # searches in rising order stay in the cache
            found = self.listed.searchsorted(ordered := indices[order]).clip(0, self.size - 1)
            places[order] = np.where(self.listed[found] == ordered, found, -1)
        return places

    def restored(self, numbers: np.ndarray, dtype: type, in_place: bool = False) -> np.ndarray:
        """The inverse of `local`, as indices of this type."""
        if self.listed is None and not self.first:
            return numbers.astype(dtype, copy=False)
        indices = numbers if in_place and numbers.dtype == dtype else empty(numbers.size, dtype)
        if self.listed is None:
            return np.add(numbers, indices.dtype.type(self.first), indices)
        look_up(self.listed, numbers, indices)
        return indices

    def applied(self, block: Csr) -> Csr:
        """A block whose columns are all members, with their local numbers."""
        block = block.trimmed()
        return Csr(block.indptr, self.local(block.indices), block.values, self.size)

    def has(self, indices: np.ndarray) -> np.ndarray:
        """Whether each index is a member."""
        return (
            (indices >= self.first) & (indices < self.stop)
            if self.listed is None
            else self.local(indices) >= 0
        )

    def selected(self, block: Csr) -> Csr:
        """A block's entries whose columns are members, with their local numbers."""
        block = block.trimmed()
        found = self.has(block.indices)
        return self.applied(block if found.all() else keep_entries(block, found))

    def pack(self) -> tuple[tuple[int, int], Buffers]:
        """The set as a label and an array, which is empty, a bitmap or a list: whichever is shortest."""
        if self.listed is None or self.listed.nbytes * 8 < self.stop - self.first:
            return (self.first, self.stop), (_NOTHING if self.listed is None else self.listed,)
        return (self.first, self.stop), (_bits(self.listed, self.span).view(np.uint8),)

    @staticmethod
    def unpack(first: int, stop: int, code: np.ndarray) -> Numbering:
        """The inverse of `pack`."""
        if code.size and code.dtype == np.uint8:
            return Numbering._of_bits(first, code.view(np.int64))
        return Numbering(first, stop, code if code.size else None)


def _bits(indices: np.ndarray, span: Numbering) -> np.ndarray:
    set_bits(indices, span.first, words := zeros(-(-span.size // 64), np.int64))
    return words


def union(sets: list[Numbering]) -> Numbering:
    """The members of one or more sets, and perhaps a few more."""
    return sets[0] if len(sets) == 1 else Numbering.of(np.concatenate([one.indices() for one in sets]))


def is_mostly_unused(size: int, nnz: int) -> bool:
    """Whether an array along a dimension of this size would dwarf the entries."""
    return size > max(2**22, 4 * nnz) or size >= 2**31 - 2**10
