"""Arrays in NumPy's .npy layout, read a slice at a time. Nothing is mapped, and nothing is unpickled."""

import io
import math
import os
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from tokenize import TokenError

import numpy as np
from numpy.lib import format as npy

from mrmul.io.damage import refusing
from mrmul.runtime.system import MOST_BYTES_A_CALL
from mrmul_kernels.memory import empty

HEADER_BYTES = 128
SUMMED_BYTES = 2**22
"""The size of a block with a checksum of its own. Threads take whole blocks, so that none is verified twice."""
_LONGEST_HEADER = 2**12
_CAST_AT_ONCE = 2**16  # few enough to stay in the cache


class ByteSource(ABC):
    """Bytes that can be read from any offset."""

    size: int

    @abstractmethod
    def fill(self, buffer: np.ndarray, offset: int) -> None:
        """Fill a buffer of uint8 with the bytes from `offset` on."""


class OpenFile(ByteSource):
    """A file that stays open while it is in use, so that replacing it under its name changes nothing."""

    def __init__(self, path: Path) -> None:
        self.path, self.handle = path, path.open("rb", buffering=0)
        weakref.finalize(self, self.handle.close)
        self.size = os.fstat(self.handle.fileno()).st_size

    def fill(self, buffer: np.ndarray, offset: int) -> None:
        while buffer.size:
            if not (read := os.preadv(self.handle.fileno(), [buffer[:MOST_BYTES_A_CALL].data], offset)):
                raise ValueError(f"{self.path}: the file is cut short")
            buffer, offset = buffer[read:], offset + read


class StoredArray:
    """A .npy array on disk, read as if it were flat. Its errors start with `where`."""

    def __init__(self, where: object, source: ByteSource) -> None:
        self._source = source
        start = np.empty(min(source.size, HEADER_BYTES), np.uint8)
        source.fill(start, 0)
        if start[-1:].tobytes() != b"\n":  # the header is longer than usual
            source.fill(start := np.empty(min(source.size, _LONGEST_HEADER), np.uint8), 0)
        header = io.BytesIO(start.tobytes())
        with refusing(f"{where}: not a readable NumPy array", ValueError, TypeError, SyntaxError, TokenError):
            is_first_version = npy.read_magic(header) == (1, 0)
            read = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
            self.shape, self.fortran_order, self.dtype = read(header)
        self._start, self.size = header.tell(), math.prod(self.shape)
        if self.dtype.hasobject:
            raise ValueError(f"{where}: it holds pickled Python objects, which mrmul never loads")
        if min(self.shape, default=0) < 0 or self._start + self.size * self.dtype.itemsize > source.size:
            raise ValueError(
                f"{where}: it is cut short: {source.size:,} bytes cannot hold a shape of {self.shape}"
            )

    def read(self, start: int = 0, stop: int | None = None) -> np.ndarray:
        """Read the items [start, stop) in the order stored, with this machine's byte order."""
        items = empty((self.size if stop is None else stop) - start, self.dtype)
        self._source.fill(items.view(np.uint8), self._start + start * self.dtype.itemsize)
        return items.astype(self.dtype.newbyteorder("="), copy=False)

    def copy_tasks(
        self, start: int, out: np.ndarray, check: Callable[[np.ndarray], None] | None = None
    ) -> Iterator[Callable[[], None]]:
        """Tasks that fill `out` with the items from `start` on. Items that must be cast first pass `check`."""

        def copy(first: int, stop: int) -> None:
            if out.dtype == self.dtype:
                part = out[first - start : stop - start]
                self._source.fill(part.view(np.uint8), self._start + first * out.itemsize)
                return
            for at in range(first, stop, _CAST_AT_ONCE):
                items = self.read(at, min(stop, at + _CAST_AT_ONCE))
                if check:
                    check(items)
                out[at - start :][: items.size] = items

        step, end = SUMMED_BYTES // self.dtype.itemsize, start + out.size
        for edge in range(start - start % step, end, step):
            yield partial(copy, max(start, edge), min(end, edge + step))


def npy_header(dtype: np.typing.DTypeLike, shape: tuple[int, ...]) -> bytes:
    """Make the header of a .npy file. It is always HEADER_BYTES long, so that it can be written last."""
    fields = {"descr": np.dtype(dtype).str, "fortran_order": False, "shape": tuple(map(int, shape))}
    opening = npy.magic(1, 0) + (HEADER_BYTES - npy.MAGIC_LEN - 2).to_bytes(2, "little")
    return (opening + repr(fields).encode()).ljust(HEADER_BYTES - 1) + b"\n"
