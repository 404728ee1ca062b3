"""Parcels that wait on disk because they do not fit in memory."""

from __future__ import annotations

import os
import tempfile
import weakref
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from mrmul.runtime.shuffle import Buffers, buffer_bytes
from mrmul_kernels.memory import empty


class Store:
    """Holds messages in memory for as long as their total size `fits`, and from then on in a spill file."""

    def __init__(self, fits: Callable[[int], bool], folder: Path | None) -> None:
        self._fits, self._folder = fits, folder
        self._size = 0
        self._spill: SpillFile | None = None

    def put(self, messages: Sequence[Buffers]) -> list[Callable[[], Buffers]]:
        """The function that gives back each buffers. They may share a buffer, so they stay or go together."""
        self._size += sum(map(buffer_bytes, messages))
        if self._spill is None and not self._fits(self._size):
            self._spill = SpillFile(self._folder)
        return [self._spill.put(buffers) if self._spill else partial(tuple, buffers) for buffers in messages]


class SpillFile:
    """An append-only file with no name, so that even a killed run leaves nothing behind."""

    def __init__(self, folder: Path | None) -> None:
        self._folder = folder or Path(tempfile.gettempdir())
        self._file = tempfile.TemporaryFile(dir=self._folder, buffering=0)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._size = 0

    def put(self, buffers: Buffers) -> Callable[[], Buffers]:
        """Store a buffers, and return the function that reads it back."""
        layout = []
        for array in buffers:
            layout.append((self._size, array.dtype, array.size))
            rest = np.ascontiguousarray(array).view(np.uint8)
            try:
                while rest.size:
                    written = os.pwrite(self._file.fileno(), rest.data, self._size)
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
            read = os.preadv(descriptor, [rest.data], offset + array.nbytes - rest.size)
            if not read:
                raise OSError(f"{name} was cut short")
            rest = rest[read:]
    return buffers
