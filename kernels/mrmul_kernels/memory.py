"""Allocating large arrays on huge pages.

The first touch of ordinary pages costs about ten times as much per byte, which is more than a fast kernel spends
on computing an entry. NumPy asks for huge pages only from 4 MiB up, and does not align them.
"""

import mmap
import weakref
from contextlib import suppress

import numpy as np
from numpy.typing import DTypeLike

Shapes = dict[str, tuple[int, DTypeLike]]
"""The length and type of each array of a workspace, by name."""
HUGE_PAGE = 2**21
_WORTH_A_HUGE_PAGE = 2**20
_MOST_KEPT = 2**25
_MOST_WASTED = 2**24
_CAN_REMAP = hasattr(mmap.mmap, "resize")  # macOS has no mremap
_ROOM_TO_GROW = 4
"""Where growing takes a copy, a mapping is this many times the size asked for. Untouched pages take no memory."""
_freed: list[mmap.mmap] = []
"""The free list. Without it, products of 0.3 to 1 ms take 2.5× as long, and larger ones 1.04 to 1.11×."""
_wasted: dict[int, int] = {}
"""The bytes that each live array leaves unused on its last page."""


def _suits_pages(size: int) -> bool:
    """Whether an array gets huge pages. Many middling ones would mostly hold waste, so only some do."""
    return size >= 4 * HUGE_PAGE or (
        size >= _WORTH_A_HUGE_PAGE and sum(list(_wasted.values())) < _MOST_WASTED
    )


def _whole_pages(size: int) -> int:
    return max(1, -(-size // HUGE_PAGE)) * HUGE_PAGE


def _refusal(size: int) -> MemoryError:
    return MemoryError(f"the system refused {size / 2**30:.2f} GiB of memory")


def _fresh(size: int) -> mmap.mmap:
    try:
        pages = mmap.mmap(-1, _whole_pages(size), mmap.MAP_PRIVATE)
    except OSError, OverflowError:
        raise _refusal(size) from None
    with suppress(AttributeError, OSError):  # not Linux, or a kernel built without huge pages
        pages.madvise(mmap.MADV_HUGEPAGE)
    return pages


def _roomy(size: int) -> mmap.mmap:
    with suppress(MemoryError):
        return _fresh(_ROOM_TO_GROW * size)
    return _fresh(size)


def _reused(least: int, most: int) -> mmap.mmap | None:
    """The largest freed mapping with a size in this range."""
    for pages in sorted(_freed, key=len)[::-1]:
        if least <= len(pages) <= most:
            with suppress(ValueError):  # another thread was quicker
                _freed.remove(pages)
                return pages
    return None


def _keep(pages: mmap.mmap) -> None:
    del _wasted[id(pages)]
    if len(pages) <= _MOST_KEPT // 2:
        _freed.append(pages)
        while sum(map(len, _freed[:])) > _MOST_KEPT:
            del _freed[:1]


def _array_on(pages: mmap.mmap, count: int, dtype: DTypeLike) -> np.ndarray:
    """An array whose pages join the free list once it, and so every view of it, is gone."""
    array: np.ndarray = np.ndarray(count, dtype, pages)
    _wasted[id(pages)] = len(pages) - array.nbytes
    weakref.finalize(array, _keep, pages).atexit = False
    return array


def empty(count: int, dtype: DTypeLike) -> np.ndarray:
    """Like `numpy.empty`, in one dimension."""
    size = int(count) * np.dtype(dtype).itemsize
    if not _suits_pages(size):
        return np.empty(count, dtype)
    return _array_on(_reused(size, _whole_pages(size)) or _fresh(size), count, dtype)


def zeros(count: int, dtype: DTypeLike) -> np.ndarray:
    """Like `numpy.zeros`, in one dimension. A large one takes no memory until it is touched."""
    size = int(count) * np.dtype(dtype).itemsize
    if not _WORTH_A_HUGE_PAGE <= size <= HUGE_PAGE:
        return unread(count, dtype)
    array = empty(count, dtype)
    array.view(np.uint8).fill(0)
    return array


def unread(count: int, dtype: DTypeLike) -> np.ndarray:
    """Zeros on fresh pages, which take no memory until they are touched."""
    size = int(count) * np.dtype(dtype).itemsize
    return np.zeros(count, dtype) if size < _WORTH_A_HUGE_PAGE else np.ndarray(count, dtype, _fresh(size))


class Growable:
    """An array whose size changes with few copies or none, once it is large. A resize spoils all views of `array`."""

    def __init__(self, dtype: DTypeLike) -> None:
        self.array: np.ndarray = np.empty(0, dtype)
        self._pages: mmap.mmap | None = None

    def resize(self, count: int) -> None:
        """Keep the first `count` items, or grow to that many."""
        old, size = self.array, count * self.array.itemsize
        moves = self._pages is None
        if moves and size >= _WORTH_A_HUGE_PAGE:
            self._pages = _reused(0, _whole_pages(size)) or _fresh(size)
        if self._pages is not None and len(self._pages) != _whole_pages(size):
            if _CAN_REMAP:
                try:
                    self._pages.resize(_whole_pages(size))
                except OSError, OverflowError:
                    raise _refusal(size) from None
            elif len(self._pages) < size:
                self._pages, moves = _roomy(size), True
        self.array = np.ndarray(count, old.dtype, self._pages)
        if moves and old.size:
            self.array[: old.size] = old[:count]

    def finish(self, count: int) -> np.ndarray:
        """The first `count` items. A short array moves off its page, which it would mostly waste."""
        if self._pages is None:
            return self.array[:count].copy()
        self.resize(count)
        if len(self._pages) > (used := _whole_pages(self.array.nbytes)):  # it could not be remapped
            with suppress(OSError):
                self._pages.madvise(getattr(mmap, "MADV_FREE", mmap.MADV_DONTNEED), used)
        stays = _suits_pages(self.array.nbytes)
        array = _array_on(self._pages, count, self.array.dtype)
        return array if stays else array.copy()
