"""How several ranks write one output, when none knows its offset until all have finished."""

from __future__ import annotations

import os
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from scipy.sparse import csr_array

from mrmul.io.atomic import Draft, check_replaceable
from mrmul.io.commit import FolderFormat
from mrmul.io.compression import Compression
from mrmul.io.output_file import BLOCK_BYTES, OutputFile, write_at
from mrmul.io.sources import Shape
from mrmul_kernels.memory import empty


@dataclass
class Target:
    """What one rank knows of an output."""

    draft: Draft
    shape: Shape
    dtype: np.dtype
    compression: Compression | None
    rank: int
    ranks: int
    threads: int
    room: int
    """Bytes that may still wait in memory."""
    lasting: bool
    """Whether the rows that are added stay unchanged in memory anyway, so that they need no copy."""


class Sink(ABC):
    """One rank's part in writing a format. The steps run in this order, each ending on all ranks first."""

    layout: FolderFormat | None = None
    """For a format that is a folder."""

    def __init__(self, target: Target) -> None:
        self.target = target

    @classmethod
    def check_path(cls, path: Path) -> None:
        """Refuse to replace what is not an output of this kind."""
        check_replaceable(path)

    @classmethod
    @abstractmethod
    def bytes_per_entry(cls, dtype: np.dtype) -> int:
        """An estimate of the disk that an entry needs, temporary copies included."""

    @abstractmethod
    def add(self, first_row: int, rows: csr_array) -> None:
        """Take this rank's next canonical rows."""

    @abstractmethod
    def summary(self) -> Any:
        """What the other ranks must know to find their places."""

    def place(self, summaries: Sequence[Any]) -> Any:  # noqa: B027
        """Put this rank's data where it belongs, and return a receipt."""

    def seal(self, summaries: Sequence[Any], receipts: Sequence[Any]) -> None:  # noqa: B027
        """Finish the output. Rank 0 alone does this."""

    @cached_property
    def file(self) -> OutputFile:
        """The one file that all ranks write."""
        return OutputFile(self.target.draft.whole, shared=self.target.ranks > 1)

    def finish(self) -> None:
        """Complete this rank's writing, after `place` and after `seal`."""
        if "file" in vars(self):
            self.file.finish(self.target.draft.is_durable)
        self.close()

    def close(self) -> None:
        """Release the files, finished or not."""
        if file := vars(self).pop("file", None):
            file.close()


class Spool:
    """A rank's share of one stream of bytes. It waits in memory while there is room, and then on disk.

    If the stream's `start` in the output is known, rank 0 writes there at once.
    """

    def __init__(self, sink: Sink, start: int | None = None) -> None:
        self._sink, self._target = sink, sink.target
        self._start = start if sink.target.rank == 0 else None
        self._held: list[np.ndarray] = []
        self._file: BinaryIO | None = None
        self._in_file = self.size = 0

    def append(self, array: np.ndarray, lasting: bool = False) -> None:
        """Add a one-dimensional array. A `lasting` one is the spool's to keep."""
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
        """The bytes that are not in the output yet, in order. Each block lasts until the next is taken."""
        yield from self._held
        if self._file:
            self._file.seek(0)
            block = empty(BLOCK_BYTES, np.uint8)
            while size := os.readv(self._file.fileno(), [block.data]):
                yield block[:size]

    def place(self, offset: int) -> None:
        """Write what waits."""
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
