"""Buffers that wait on disk because they do not fit in memory."""

import os
import tempfile
import weakref
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from mrmul.runtime.budget import Budget, Share
from mrmul.runtime.shuffle import Buffers, buffer_bytes
from mrmul.runtime.system import MOST_BYTES_A_CALL
from mrmul_kernels.memory import empty

Loader = Callable[[], Buffers]
"""Gives back buffers that were stored. Dropping it frees their memory."""


class Store:
    """Holds buffers in memory while some shares of the budget have room, and otherwise in a spill file."""

    def __init__(self, budget: Budget, shares: Sequence[Share], folder: Path | None) -> None:
        self._budget, self._shares, self._folder = budget, shares, folder
        self._spill: SpillFile | None = None

    def put(self, items: Sequence[Buffers]) -> list[Loader]:
        """A loader for each item. They may lie in one allocation, so they stay or go together."""
        sizes = [buffer_bytes(buffers) for buffers in items]
        if not self._budget.fits(sum(sizes), *self._shares):
            self._spill = self._spill or SpillFile(self._folder)
            return [self._spill.put(buffers) for buffers in items]
        loaders: list[Loader] = [partial(tuple, buffers) for buffers in items]
        for size, loader in zip(sizes, loaders, strict=True):
            self._budget.hold(size, self._shares[0], loader)
        return loaders


class SpillFile:
    """An append-only file with no name, so that even a killed run leaves nothing behind."""

    def __init__(self, folder: Path | None) -> None:
        self._folder = folder or Path(tempfile.gettempdir())
        self._file = tempfile.TemporaryFile(dir=self._folder, buffering=0)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._size = 0

    def put(self, buffers: Buffers) -> Loader:
        """Write buffers to the end of the file."""
        layout = []
        for array in buffers:
            layout.append((self._size, array.dtype, array.size))
            rest = np.ascontiguousarray(array).view(np.uint8)
            try:
                while rest.size:
                    written = os.pwrite(self._file.fileno(), rest[:MOST_BYTES_A_CALL].data, self._size)
                    self._size += written
                    rest = rest[written:]
            except OSError as error:
                cause = f"cannot spill to the scratch folder {self._folder}: {error.strerror}"
                raise OSError(error.errno, cause) from None
        return partial(self._get, layout)

    def _get(self, layout: list[tuple[int, np.dtype, int]]) -> Buffers:
        return read_buffers(self._file.fileno(), layout, f"a spill file in {self._folder}")


def read_buffers(descriptor: int, layout: list[tuple[int, np.dtype, int]], name: str) -> Buffers:
    """Arrays from a file, each given as (offset, type, items)."""
    buffers = tuple(empty(size, dtype) for _, dtype, size in layout)
    for array, (offset, _, _) in zip(buffers, layout, strict=True):
        rest = array.view(np.uint8)
        while rest.size:
            read = os.preadv(descriptor, [rest[:MOST_BYTES_A_CALL].data], offset + array.nbytes - rest.size)
            if not read:
                raise OSError(f"{name} was cut short")
            rest = rest[read:]
    return buffers
