"""Arrays in NumPy's .npy layout, read a slice at a time. Nothing is mapped, and nothing is unpickled."""

from __future__ import annotations

import io
import math
import os
import weakref
from abc import ABC, abstractmethod
from pathlib import Path
from tokenize import TokenError

import numpy as np
from numpy.lib import format as npy

from mrmul_kernels.memory import empty

HEADER_BYTES = 128
_LONGEST_HEADER = 2**12


class Store(ABC):
    """Bytes that can be read from any offset."""

    size: int

    @abstractmethod
    def fill(self, buffer: np.ndarray, offset: int) -> None:
        """Read bytes into all of a buffer."""


class OpenFile(Store):
    """A file that stays open while it is in use, so that replacing it under its name changes nothing."""

    def __init__(self, path: Path) -> None:
        self.path, self.handle = path, path.open("rb", buffering=0)
        weakref.finalize(self, self.handle.close)
        self.size = os.fstat(self.handle.fileno()).st_size

    def fill(self, buffer: np.ndarray, offset: int) -> None:
        while buffer.size:
            if not (read := os.preadv(self.handle.fileno(), [buffer.data], offset)):
                raise ValueError(f"{self.path}: the file is cut short")
            buffer, offset = buffer[read:], offset + read


class StoredArray:
    """An array in a store, taken as flat."""

    def __init__(self, where: object, store: Store) -> None:
        self._store = store
        start = np.empty(min(store.size, HEADER_BYTES), np.uint8)
        store.fill(start, 0)
        if start[-1:].tobytes() != b"\n":  # the header is longer than usual
            store.fill(start := np.empty(min(store.size, _LONGEST_HEADER), np.uint8), 0)
        header = io.BytesIO(start.tobytes())
        try:
            read = (
                npy.read_array_header_1_0 if npy.read_magic(header) == (1, 0) else npy.read_array_header_2_0
            )
            self.shape, self.fortran_order, self.dtype = read(header)
        except (ValueError, TypeError, SyntaxError, TokenError) as error:
            raise ValueError(f"{where}: not a readable NumPy array: {error}") from None
        self._start, self.size = header.tell(), math.prod(self.shape)
        if self.dtype.hasobject:
            raise ValueError(f"{where}: it holds pickled Python objects, which mrmul never loads")
        if min(self.shape, default=0) < 0 or self._start + self.size * self.dtype.itemsize > store.size:
            raise ValueError(
                f"{where}: it is cut short: {store.size:,} bytes cannot hold a shape of {self.shape}"
            )

    def read(self, start: int = 0, stop: int | None = None) -> np.ndarray:
        """A run of items in the order stored, with this machine's byte order."""
        items = empty((self.size if stop is None else stop) - start, self.dtype)
        self._store.fill(items.view(np.uint8), self._start + start * self.dtype.itemsize)
        return items.astype(self.dtype.newbyteorder("="), copy=False)


def npy_header(dtype: np.typing.DTypeLike, shape: tuple[int, ...]) -> bytes:
    """The header of a .npy file, always HEADER_BYTES long, so that it can be written last."""
    fields = {"descr": np.dtype(dtype).str, "fortran_order": False, "shape": tuple(map(int, shape))}
    opening = npy.magic(1, 0) + (HEADER_BYTES - npy.MAGIC_LEN - 2).to_bytes(2, "little")
    return (opening + repr(fields).encode()).ljust(HEADER_BYTES - 1) + b"\n"
