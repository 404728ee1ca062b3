"""Reading a text file, plain or compressed, in blocks of whole lines, for matrices and for the inputs of jobs.

A line ends in LF, CRLF or CR, and belongs to the byte range in which it starts. Places are byte offsets in the
uncompressed text, which become line numbers only for an error.
"""

import codecs
import re
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import KW_ONLY, dataclass
from functools import partial
from io import BufferedIOBase, BytesIO
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
lazy import pyarrow as pa

from mrmul.io.compression import STREAM_ERRORS, Compression, compression_of
from mrmul.runtime.options import spelt
lazy from mrmul.io.text.arrow_strings import pack

BLOCK_BYTES, HEAD_BYTES = 2**18, 2**16
# These two are for matrices. A job chooses its own splits, and its lines may have any length.
SPLIT_BYTES, LONGEST_LINE = 2**21, 2**20
_PEEK_BYTES, _DECODE_BYTES = 2**13, 2**22
_LINE_BREAK = re.compile(rb"[\r\n]")

Cut = Callable[[int, bytes], int]
"""Given a block's offset and its bytes, says how many of them are whole records."""


class TextSplit(NamedTuple):
    """Whole lines or records, and the offset of the first."""

    offset: int
    text: bytes


class Line(NamedTuple):
    """A line without its line break, and the offsets of its start and end."""

    start: int
    stop: int
    text: str


def whole_lines(offset: int, block: bytes) -> int:
    """Cut a block after its last line break."""
    feed = block.rfind(b"\n")
    return max(feed, block.rfind(b"\r", feed + 1, -1)) + 1  # A last CR may be half of a CRLF.


@dataclass(frozen=True)
class TextFile:
    """A file that is read as text. It holds nothing open, so threads can share it and it pickles."""

    path: Path
    size: int
    _: KW_ONLY
    encoding: str = "utf-8"
    magic: bytes = b""
    """The file's first eight bytes."""

    @classmethod
    def at(cls, path: Path) -> Self:
        """Describe the file at a path."""
        with path.open("rb") as file:
            return cls(path, path.stat().st_size, magic=file.read(8))

    @property
    def compression(self) -> Compression | None:
        """How the file is compressed, if it is."""
        return compression_of(self.magic)

    @property
    def is_wide(self) -> bool:
        """Whether the encoding, like UTF-16, has other line breaks than ASCII. Blocks then come as UTF-8."""
        return "\n".encode(self.encoding) != b"\n"

    @property
    def is_splittable(self) -> bool:
        """Whether reading can start in the middle of the file."""
        return not (self.compression or self.is_wide)

    @property
    def _is_read_as_utf8(self) -> bool:
        return self.encoding == "utf-8" or self.is_wide

    def described(self, kind: str) -> str:
        """Add this file's compression to the name of a format."""
        return f"{kind}, {self.compression.name}" if self.compression else kind

    def chunks(self, start: int = 0, end: int | None = None, size: int = BLOCK_BYTES) -> Iterator[bytes]:
        """Yield the uncompressed bytes from `start` to `end`, about `size` at a time and cut anywhere."""
        with self._opened() as (text, _):
            yield from self._chunks(text, text.read, start, end, size)

    def blocks(
        self, start: int, end: int | None, whole: Cut, size: int = BLOCK_BYTES, longest: int = sys.maxsize
    ) -> Iterator[TextSplit]:
        """Yield the text from `start` to `end` in blocks of whole records, each record at most `longest` bytes."""
        if start == 0 and self._is_read_as_utf8 and b"".join(self.chunks(0, 3, 64)) == codecs.BOM_UTF8:
            start = len(codecs.BOM_UTF8)
        return self._regrouped(self.chunks(start, end, size), start, whole, longest)

    def lines(self, start: int = 0) -> Iterator[Line]:
        """Yield the lines that are not blank. This is slow, and meant for the head of a matrix file."""
        for offset, block in self.blocks(start, None, whole_lines, HEAD_BYTES, LONGEST_LINE):
            for match in re.finditer(rb"[^\r\n]+", block):
                line = match[0].removeprefix(codecs.BOM_UTF8)  # A comment may have been put above the mark.
                first, stop = offset + match.end() - len(line), offset + match.end()
                if b"\0" in line:
                    raise self.error(first, "this is not UTF-8 text, nor a binary format that mrmul reads")
                if line.strip():
                    yield Line(first, stop, line.decode(errors="replace"))

    def line_range(self, start: int, end: int) -> range:
        """Find the bytes of the lines that start in [start, end) of a splittable file."""
        with self.path.open("rb") as file:
            return self._line_range(file, start, end, 0, sys.maxsize)

    def read_split(self, start: int, end: int, origin: int) -> TextSplit:
        """Read those lines at once, from a matrix file whose first line of entries starts at `origin`."""
        with self.path.open("rb") as file:
            lines = self._line_range(file, start, end, origin, LONGEST_LINE)
            file.seek(lines.start)
            return TextSplit(lines.start, file.read(len(lines)))

    def inflated_splits(self, start: int) -> Iterator[tuple[TextSplit, float]]:
        """Yield the splits of a compressed matrix file, each with the fraction of the file read so far."""
        with self._opened() as (text, file):
            chunks = self._chunks(text, text.read, start, None, SPLIT_BYTES)
            for split in self._regrouped(chunks, start, whole_lines, LONGEST_LINE):
                yield split, file.tell() / self.size

    def to_utf8(self, offset: int, block: bytes) -> bytes:
        """Convert a block to UTF-8, or only check it if it is UTF-8 already."""
        # In parts, since a `str` may take four times the memory of a long line.
        parts = (block[at : at + _DECODE_BYTES] for at in range(0, len(block), _DECODE_BYTES))
        if not self._is_read_as_utf8:
            return b"".join(map(str.encode, self._decoded(parts, self.encoding, offset)))
        try:
            pack(np.array([0, len(block)]), np.frombuffer(block, np.uint8)).validate(full=True)
        except pa.ArrowInvalid:
            deque(self._decoded(parts, "utf-8", offset), 0)  # which names the place
        return block

    def line_number(self, offset: int) -> int:
        """Count the lines up to an offset, or up to any damage before it. This reads the file again."""
        number, last = 1, b""
        with suppress(*STREAM_ERRORS), self._opened(refuse_damage=False) as (text, _):
            for chunk in self._chunks(text, text.read1, 0, offset, HEAD_BYTES) if offset else ():
                number += chunk.count(b"\n") + chunk.count(b"\r") - (last + chunk).count(b"\r\n")
                last = chunk[-1:]
        return number

    def place(self, offset: int) -> str:
        """Name the file and the line of an offset, for a message."""
        return f"{self.path}, line {self.line_number(offset)}"

    def error(self, offset: int, cause: str) -> ValueError:
        """Make the error for a fault at an offset."""
        return ValueError(f"{self.place(offset)}: {cause}")

    @contextmanager
    def _opened(self, refuse_damage: bool = True) -> Iterator[tuple[BufferedIOBase, BufferedIOBase]]:
        """Open the uncompressed text, and the file beneath it."""
        packed = self.compression
        try:
            with self.path.open("rb") as file, packed.open(file) if packed else file as text:
                yield text, file
        except STREAM_ERRORS as error:
            if not (packed and refuse_damage):
                raise
            raise ValueError(
                f"{self.path} is a damaged {packed.name} file, from about line {self.line_number(sys.maxsize)}: "
                f"its data is corrupt or cut short: {error}"
            ) from None

    def _chunks(
        self, text: BufferedIOBase, read: Callable[[int], bytes], start: int, end: int | None, size: int
    ) -> Iterator[bytes]:
        at = text.seek(start) if self.is_splittable else 0
        chunks: Iterator[bytes] = iter(partial(read, size), b"")
        if self.is_wide:
            chunks = map(str.encode, self._decoded(chunks, self.encoding, 0))
        for chunk in chunks:
            if wanted := chunk[max(start - at, 0) : None if end is None else max(end - at, 0)]:
                yield wanted
            at += len(chunk)
            if end is not None and at >= end:
                return

    def _regrouped(
        self, chunks: Iterable[bytes], start: int, whole: Cut, longest: int
    ) -> Iterator[TextSplit]:
        # A BytesIO grows in place and shares its bytes with `getvalue`, so even a long record is held once.
        held, enough = BytesIO(), 0
        for chunk in chunks:
            held.write(chunk)
            if held.tell() < enough:
                continue
            if cut := whole(start, held.getvalue()):
                rest = held.getvalue()[cut:]
                held.truncate(cut)
                yield TextSplit(start, held.getvalue())
                held, start = BytesIO(), start + cut
                held.write(rest)
            if held.tell() > longest:
                raise self._too_long(start, longest)
            enough = min(2 * held.tell(), longest)  # A long record must not be searched again for each chunk.
        if held.tell():
            yield TextSplit(start, held.getvalue())

    def _line_range(self, file: BufferedIOBase, start: int, end: int, origin: int, longest: int) -> range:
        first = start if start == origin else _next_line_start(file, start, end)
        if first >= end:
            return range(first, first)
        stop = _next_line_start(file, end, end + longest + 1)
        if stop > end + longest:
            raise self._too_long(end, longest)
        return range(first, stop)

    def _too_long(self, offset: int, longest: int) -> ValueError:
        return self.error(offset, f"the line is longer than the limit of {longest:,} bytes")

    def _decoded(self, chunks: Iterable[bytes], encoding: str, offset: int) -> Iterator[str]:
        decoder = codecs.getincrementaldecoder(encoding)()
        try:
            for chunk in chunks:
                offset += len(chunk)
                yield decoder.decode(chunk)
            yield decoder.decode(b"", final=True)
        except UnicodeDecodeError as error:
            offset += error.start - len(error.object)
            place = f"{self.path}, byte {offset}" if self.is_wide else self.place(offset)
            raise ValueError(
                f"{place}: 0x{error.object[error.start]:02x} is not {self.encoding} here ({error.reason}). "
                f"Save the file as UTF-8, or for a job's input give {spelt('encoding', 'NAME')}"
            ) from None
        except UnicodeError as error:
            raise ValueError(f"{self.path} is not {self.encoding}: {error}") from None


def _next_line_start(file: BufferedIOBase, offset: int, limit: int) -> int:
    """Find the first line start at or after `offset`, or else the file's end. The search stops past `limit`."""
    at = file.seek(offset - 1)
    while at < limit and (chunk := file.read(_PEEK_BYTES)):
        if found := _LINE_BREAK.search(chunk):
            return file.seek(at + found.start()) + 1 + (file.read(2) == b"\r\n")
        at += len(chunk)
    return at
