"""An input file, and reading its bytes."""

from __future__ import annotations

import codecs
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from mrmul.io.compression import DAMAGE, Compression, compression_of

BLOCK = 2**18
_USUAL_COMPRESSION = 4


@dataclass(frozen=True)
class InputFile:
    """A file of a job's input."""

    path: Path
    size: int
    source: int = 0
    """Which of the run's inputs named it."""
    encoding: str = "utf-8"
    magic: bytes = b""
    """Its first eight bytes."""

    @classmethod
    def at(cls, path: Path, source: int = 0, encoding: str = "utf-8") -> InputFile:
        """Look at a file."""
        if path.exists() and not path.is_file():
            raise ValueError(f"{path} is not a regular file, so it cannot be split: save it to one first")
        with path.open("rb") as stream:
            return cls(path, path.stat().st_size, source, encoding, stream.read(8))

    @property
    def compression(self) -> Compression | None:
        """How it is compressed, if it is."""
        return compression_of(self.magic)

    @property
    def is_wide(self) -> bool:
        """Whether its encoding, like UTF-16, has other line breaks than ASCII. It is then read as UTF-8."""
        return "\n".encode(self.encoding) != b"\n"

    @property
    def is_splittable(self) -> bool:
        """Whether reading can start in the middle."""
        return not (self.compression or self.is_wide)

    @property
    def weight(self) -> int:
        """About how many bytes it holds."""
        return self.size * (_USUAL_COMPRESSION if self.compression else 1)

    def chunks(self, start: int = 0, end: int | None = None, size: int = BLOCK) -> Iterator[bytes]:
        """The uncompressed bytes from `start` to `end`, in pieces."""
        at = start if self.is_splittable else 0
        stored = self._stored(at, size)
        for chunk in self._transcoded(stored) if self.is_wide else stored:
            if piece := chunk[max(start - at, 0) : None if end is None else max(end - at, 0)]:
                yield piece
            at += len(chunk)
            if end is not None and at >= end:
                return

    def blocks(
        self, start: int, end: int | None, whole: Callable[[int, bytes], int], size: int = BLOCK
    ) -> Iterator[tuple[int, bytes]]:
        """(offset, bytes) of whole records, with no byte-order mark. `whole(offset, bytes)` says how many."""
        if start == 0 and self._is_read_as_utf8 and b"".join(self.chunks(0, 3, 64)) == codecs.BOM_UTF8:
            start = len(codecs.BOM_UTF8)
        pending: list[bytes] = []
        held = enough = 0
        for chunk in self.chunks(start, end, size):
            pending.append(chunk)
            held += len(chunk)
            if held >= enough:
                joined = b"".join(pending)
                cut = whole(start, joined)
                pending, held = [joined[cut:]], held - cut
                enough = 2 * held  # so that a long record is not searched again for each chunk
                if cut:
                    yield start, joined[:cut]
                start += cut
        if held:
            yield start, b"".join(pending)

    def to_utf8(self, offset: int, block: bytes) -> bytes:
        """A block from `blocks` as checked UTF-8."""
        try:
            text = block.decode("utf-8" if self._is_read_as_utf8 else self.encoding)
        except UnicodeDecodeError as error:
            raise self._undecodable(offset + error.start, error) from None
        return block if self._is_read_as_utf8 else text.encode()

    def place(self, offset: int) -> str:
        """A byte of the text, in words. It reads the file up to there to count the lines."""
        breaks, last = 0, b""
        for chunk in self.chunks(0, offset) if offset else ():
            breaks += chunk.count(b"\n") + chunk.count(b"\r") - (last + chunk).count(b"\r\n")
            last = chunk[-1:]
        return f"{self.path}, line {breaks + 1}, byte {offset}"

    @property
    def _is_read_as_utf8(self) -> bool:
        return self.encoding == "utf-8" or self.is_wide

    def _stored(self, start: int, size: int) -> Iterator[bytes]:
        packed = self.compression
        try:
            with packed.open(self.path) if packed else self.path.open("rb") as stream:
                stream.seek(start)
                yield from iter(lambda: stream.read(size), b"")
        except DAMAGE as error:
            if packed is None:
                raise
            raise ValueError(f"{self.path} is a damaged {packed.name} file: {error}") from None

    def _transcoded(self, chunks: Iterator[bytes]) -> Iterator[bytes]:
        decoder, read = codecs.getincrementaldecoder(self.encoding)(), 0
        try:
            for chunk in chunks:
                read += len(chunk)
                yield decoder.decode(chunk).encode()
            yield decoder.decode(b"", final=True).encode()
        except UnicodeDecodeError as error:
            raise self._undecodable(read - len(error.object) + error.start, error) from None
        except UnicodeError as error:
            raise ValueError(f"{self.path} is not {self.encoding}: {error}") from None

    def _undecodable(self, offset: int, error: UnicodeDecodeError) -> ValueError:
        place = f"{self.path}, byte {offset}" if self.is_wide else self.place(offset)
        return ValueError(
            f"{place}: 0x{error.object[error.start]:02x} is not {self.encoding} here ({error.reason}). "
            "If the file has another encoding, name it with --encoding"
        )


def canonical_encoding(name: str) -> str:
    """Python's own name for a text encoding."""
    try:
        "".encode(name)
    except LookupError:
        raise ValueError(f"there is no text encoding called {name!r}") from None
    return codecs.lookup(name).name.removesuffix("-sig")
