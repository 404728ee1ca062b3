"""The interface of a format's writer. Ranks write one file, but learn their offsets only when all have finished."""

import os
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import BinaryIO

import numpy as np
from scipy.sparse import csr_array

from mrmul.io.atomic import Draft, check_replaceable
from mrmul.io.commit import FolderFormat
from mrmul.io.compression import Compression
from mrmul.io.output_file import BLOCK_BYTES, OutputFile, write_at
from mrmul.matrix.coo import Shape
from mrmul.matrix.row_bands import Labels
from mrmul_kernels.memory import empty


@dataclass
class Target:
    """The output that a sink writes, and this rank's resources for it."""

    draft: Draft
    shape: Shape
    dtype: np.dtype
    compression: Compression | None
    rank: int
    ranks: int
    threads: int
    room: int
    """How many more bytes may wait in memory for their place in the file."""
    lasting: bool
    """Whether the rows that are added stay unchanged in memory anyway, so that they need no copy."""
    labels: Labels | None


class FileSink[Summary, Receipt](ABC):
    """One rank's writer of a matrix file.

    The steps are `add`, `summary`, `place` and `seal`. Each ends on all ranks before the next begins.
    """

    layout: FolderFormat | None = None
    """How to replace the output, if the format is a folder."""
    is_list = False
    """Whether a row's entries may come in any order."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self.spools: list[Spool] = []

    @classmethod
    def check_path(cls, path: Path) -> None:
        """Refuse a path that holds something that this format must not replace."""
        check_replaceable(path)

    @classmethod
    @abstractmethod
    def bytes_per_entry(cls, dtype: np.dtype) -> int:
        """Estimate the disk space that an entry needs, temporary copies included."""

    @abstractmethod
    def add(self, first_row: int, rows: csr_array) -> None:
        """Take this rank's next row block, in canonical form."""

    @abstractmethod
    def summary(self) -> Summary:
        """Return what the other ranks need to compute their offsets, such as the size of this rank's part."""

    def place(self, summaries: Sequence[Summary]) -> Receipt | None:  # noqa: B027
        """Write this rank's waiting data at its offset, and return what `seal` needs to know of it."""

    def seal(self, summaries: Sequence[Summary], receipts: Sequence[Receipt]) -> None:  # noqa: B027
        """Write the headers that complete the output. Rank 0 alone does this."""

    @cached_property
    def file(self) -> OutputFile:
        """The one file that all ranks write."""
        return OutputFile(self.target.draft.whole, shared=self.target.ranks > 1)

    def finish(self) -> None:
        """Flush and close this rank's files. It is called after `place`, and again after `seal`."""
        if "file" in vars(self):
            self.file.finish(self.target.draft.is_durable)
        self.close()

    def close(self) -> None:
        """Release the files, finished or not."""
        for spool in self.spools:
            spool.close()
        if file := vars(self).pop("file", None):
            file.close()


class Spool:
    """Holds a rank's bytes until their offset is known: in memory while there is room, and then on disk.

    If the `start` of all the ranks' bytes is known, rank 0 writes its own there at once. The sink closes it.
    """

    def __init__(self, sink: FileSink, start: int | None = None) -> None:
        self._sink, self._target = sink, sink.target
        self._start = start if sink.target.rank == 0 else None
        self._held: list[np.ndarray] = []
        self._file: BinaryIO | None = None
        self._in_file = self.size = 0
        sink.spools.append(self)

    def append(self, array: np.ndarray, lasting: bool = False) -> None:
        """Add a one-dimensional array. A `lasting` one will not change, so it is kept without a copy."""
        data = np.ascontiguousarray(array).view(np.uint8)
        self.size += data.size
        if self._start is not None:
            self._sink.file.write_at(data, self._start + self.size - data.size)
            return
        borrowed = self._target.lasting and not lasting and np.may_share_memory(data, array)
        if self._file is None and (borrowed or data.size <= self._target.room):
            self._target.room -= 0 if borrowed else data.size
            self._held.append(data if borrowed or lasting else _copy(data))
            return
        self._file = self._file or tempfile.TemporaryFile(dir=self._target.draft.folder, buffering=0)  # noqa: SIM115
        write_at(self._file.fileno(), data, self._in_file)
        self._in_file += data.size

    def waiting(self) -> Iterator[np.ndarray]:
        """Yield the bytes that are not in the output yet. A block is valid until the next is taken."""
        yield from self._held
        if self._file:
            self._file.seek(0)
            block = empty(BLOCK_BYTES, np.uint8)
            while size := os.readv(self._file.fileno(), [block.data]):
                yield block[:size]

    def place(self, offset: int) -> None:
        """Write the waiting bytes to the output at `offset`."""
        for block in self.waiting():
            self._sink.file.write_at(block, offset)
            offset += block.size
        self.close()

    def close(self) -> None:
        """Give back the memory and the disk."""
        self._held.clear()
        if self._file:
            self._file.close()


def _copy(data: np.ndarray) -> np.ndarray:
    copy = empty(data.size, np.uint8) if data.size >= BLOCK_BYTES else np.empty_like(data)
    copy[:] = data
    return copy
