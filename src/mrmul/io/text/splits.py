"""A text file, plain or compressed, as splits of whole lines."""

from __future__ import annotations

import re
import sys
from codecs import BOM_UTF8
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from io import BufferedIOBase
from itertools import count
from pathlib import Path
from typing import NamedTuple

from mrmul.io.compression import DAMAGE, compression_of
from mrmul.io.sources import dealt

SPLIT_BYTES = 2**21
LONGEST_LINE = 2**20
_LINE_END = re.compile(rb"[\r\n]")
_HEAD_BYTES = 2**16


class Split(NamedTuple):
    """Whole lines, and their offset in the uncompressed text."""

    offset: int
    text: bytes | memoryview


class Line(NamedTuple):
    """A line without its ending, and the offsets of its start and end."""

    start: int
    stop: int
    text: str


class TextFile:
    """Lines end in LF, CRLF or CR. Places are byte offsets, which become line numbers only for an error."""

    def __init__(self, path: Path) -> None:
        self.path, self._size = path, path.stat().st_size
        with path.open("rb") as file:
            self.compression = compression_of(file.read(8))

    def described(self, kind: str) -> str:
        """A format's name, with this file's compression."""
        return f"{kind}, {self.compression.name}" if self.compression else kind

    @contextmanager
    def _opened(self) -> Iterator[tuple[BufferedIOBase, BufferedIOBase]]:
        """The text, and the file beneath it."""
        with self.path.open("rb") as file, self.compression.open(file) if self.compression else file as text:
            yield text, file

    @contextmanager
    def _refusing_damage(self) -> Iterator[None]:
        try:
            yield
        except DAMAGE as error:
            if self.compression is None:
                raise
            cause = f"from about here, its {self.compression.name} data is damaged or cut short: {error}"
            raise self.error(sys.maxsize, cause) from None

    def _stream(self, offset: int, step: int) -> Iterator[tuple[Split, float]]:
        """Splits from an offset on, each with the share of the file that has been read."""
        with self._refusing_damage(), self._opened() as (text, file):
            text.seek(offset)
            rest = b""
            while block := text.read(step):
                block = rest + block
                stop = max(block.rfind(b"\n"), block.rfind(b"\r")) + 1
                yield Split(offset, memoryview(block)[:stop]), file.tell() / self._size
                offset, rest = offset + stop, block[stop:]
                if len(rest) > LONGEST_LINE:
                    raise self._too_long(offset)
            yield Split(offset, rest), 1.0

    def _too_long(self, offset: int) -> ValueError:
        return self.error(offset, f"the line is longer than the limit of {LONGEST_LINE:,} bytes")

    def lines(self, offset: int = 0) -> Iterator[Line]:
        """The lines that are not blank, for reading a header."""
        for split, _ in self._stream(offset, _HEAD_BYTES):
            for match in re.finditer(rb"[^\r\n]+", split.text):
                line = match[0].removeprefix(BOM_UTF8)
                start, stop = split.offset + match.end() - len(line), split.offset + match.end()
                if b"\0" in line:
                    raise self.error(start, "this is not UTF-8 text, nor a binary format that mrmul reads")
                if line.strip():
                    yield Line(start, stop, line.decode(errors="replace"))

    def splits(self, start: int, rank: int, ranks: int) -> Iterator[tuple[int, float, Callable[[], Split]]]:
        """One rank's splits of the text from `start` on: number, share of the rank's work, and loader."""
        if self.compression:
            yield from self._splits_in_turn(start, rank, ranks)
            return
        mine = dealt(-(-(self._size - start) // SPLIT_BYTES), rank, ranks)
        for number in mine:
            yield number, 1 / len(mine), partial(self._split_at, start + number * SPLIT_BYTES, number == 0)

    def _splits_in_turn(
        self, start: int, rank: int, ranks: int
    ) -> Iterator[tuple[int, float, Callable[[], Split]]]:
        """Compressed text has no byte ranges: each rank inflates it all, and takes its turns."""
        done, numbers = 0.0, count()
        try:
            for (split, share), number in zip(self._stream(start, SPLIT_BYTES), numbers, strict=False):
                if number % ranks == rank:
                    yield number, share - done, partial(Split, *split)
                    done = share
        except ValueError as error:  # Raised in its turn, so that an earlier fault is the one reported.
            yield next(numbers), 0.0, partial(_raise, error)

    def _split_at(self, offset: int, is_first: bool) -> Split:
        """From the first line end in this byte range to the first in the next."""
        with self.path.open("rb") as file:
            file.seek(offset)
            block = file.read(SPLIT_BYTES + 2**10)
            if not _LINE_END.search(block, SPLIT_BYTES):
                block += file.read(LONGEST_LINE)
        opening, closing = _LINE_END.search(block), _LINE_END.search(block, SPLIT_BYTES)
        if not closing and offset + len(block) < self._size:
            raise self._too_long(offset + SPLIT_BYTES)
        start = 0 if is_first else opening.start() if opening else len(block)
        return Split(offset + start, memoryview(block)[start : closing.start() if closing else None])

    def line_number(self, offset: int) -> int:
        """The line that holds an offset, counting from 1, or else the last that can be read."""
        number, last = 1, b""
        with suppress(*DAMAGE), self._opened() as (text, _):
            while offset and (block := text.read1(min(offset, _HEAD_BYTES))):
                number += block.count(b"\n") + block.count(b"\r") - (last + block).count(b"\r\n")
                offset, last = offset - len(block), block[-1:]
        return number

    def place(self, offset: int) -> str:
        """The file and the line, for a message."""
        return f"{self.path}, line {self.line_number(offset)}"

    def error(self, offset: int, cause: str) -> ValueError:
        """A refusal that names the file and the line."""
        return ValueError(f"{self.place(offset)}: {cause}")


def _raise(error: Exception) -> Split:
    raise error
