"""The ZIP container of a .npz file, in parts that separate ranks can read, check and write."""

from __future__ import annotations

import struct
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from isal.isal_zlib import crc32, crc32_combine

from mrmul.io.compression import DAMAGE
from mrmul.io.formats.arrays import OpenFile, Store, StoredArray
from mrmul.io.sources import dealt

_DAMAGE: Any = (zipfile.BadZipFile, RuntimeError, UnicodeError, *DAMAGE)
_BLOCK_BYTES = 2**19
_LOCAL_HEADER_BYTES = 30
_ZIP64_VERSION, _IN_ZIP64, _FIRST_DATE, _UNIX, _FILE_MODE = 45, 2**32 - 1, 0x21, 3 << 8, 0o100644 << 16


class Digest(NamedTuple):
    """The CRC-32 and the size of some bytes."""

    crc: int = 0
    size: int = 0

    def extended(self, data: bytes | np.ndarray) -> Digest:
        """The digest with more bytes, from a contiguous buffer."""
        view = np.frombuffer(data, np.uint8).data
        return Digest(crc32(view, self.crc), self.size + view.nbytes)

    @staticmethod
    def joined(parts: Iterable[Digest]) -> Digest:
        """The digest of consecutive parts."""
        whole = Digest()
        for part in parts:
            whole = Digest(crc32_combine(whole.crc, part.crc, part.size), whole.size + part.size)
        return whole


@contextmanager
def _refusing_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except _DAMAGE as error:
        raise ValueError(f"{path}: the archive is damaged or cut short: {error}") from None


class PlainMember(Store):
    """An uncompressed member, read straight from the archive."""

    def __init__(self, file: OpenFile, info: zipfile.ZipInfo) -> None:
        self._file, self._info, self.size = file, info, info.file_size
        lengths = np.empty(2, "<u2")
        file.fill(lengths.view(np.uint8), info.header_offset + _LOCAL_HEADER_BYTES - lengths.nbytes)
        self._start = info.header_offset + _LOCAL_HEADER_BYTES + int(lengths.sum())
        if self._start + self.size > file.size:
            raise ValueError(f"{file.path}: the archive is cut short inside {info.filename}")

    def fill(self, buffer: np.ndarray, offset: int) -> None:
        self._file.fill(buffer, self._start + offset)

    def digest(self, rank: int, ranks: int) -> Digest:
        """The digest of one rank's share."""
        mine, digest = dealt(self.size, rank, ranks), Digest()
        buffer = np.empty(min(len(mine), _BLOCK_BYTES), np.uint8)
        for offset in mine[::_BLOCK_BYTES]:
            block = buffer[: mine.stop - offset]
            self.fill(block, offset)
            digest = digest.extended(block)
        return digest

    def verify(self, digests: Iterable[Digest]) -> None:
        """Refuse the member if the ranks' digests do not give its checksum."""
        if Digest.joined(digests).crc != self._info.CRC:
            raise ValueError(
                f"{self._file.path}: the archive is damaged: {self._info.filename} fails its CRC"
            )


class _CompressedMember(Store):
    """Seeking inflates all that it passes. Reading the last byte checks the CRC."""

    def __init__(self, file: OpenFile, archive: zipfile.ZipFile, info: zipfile.ZipInfo) -> None:
        self._file, self._stream, self.size = file, archive.open(info), info.file_size

    def fill(self, buffer: np.ndarray, offset: int) -> None:
        with _refusing_damage(self._file.path):
            self._stream.seek(offset)
            for start in range(0, buffer.size, _BLOCK_BYTES):
                block = buffer[start : start + _BLOCK_BYTES]
                if len(data := self._stream.read(block.size)) < block.size:
                    raise EOFError("a member ends early")
                block[:] = np.frombuffer(data, np.uint8)


class Archive:
    """The arrays of a .npz file."""

    def __init__(self, path: Path) -> None:
        self.path, self._file = path, OpenFile(path)
        with _refusing_damage(path):
            self._zip = zipfile.ZipFile(self._file.handle)
        self.names = [name.removesuffix(".npy") for name in self._zip.namelist() if name.endswith(".npy")]
        self.plain_members: list[PlainMember] = []
        self.is_compressed = any(info.compress_type != zipfile.ZIP_STORED for info in self._zip.infolist())

    def array(self, name: str) -> StoredArray:
        """One array, which must be there."""
        if name not in self.names:
            raise ValueError(
                f"{self.path}: it has no array {name!r}, so it is not a matrix from scipy.sparse.save_npz "
                f"(it has: {', '.join(self.names[:8]) or 'none'}); save a dense matrix with numpy.save"
            )
        info = self._zip.getinfo(f"{name}.npy")
        member: Store
        with _refusing_damage(self.path):
            if info.compress_type == zipfile.ZIP_STORED:
                self.plain_members.append(member := PlainMember(self._file, info))
            else:
                member = _CompressedMember(self._file, self._zip, info)
        return StoredArray(f"{self.path}, {name}", member)


def _common_fields(name: str, digest: Digest, extra: bytes) -> bytes:
    fields = (_ZIP64_VERSION, 0, zipfile.ZIP_STORED, 0, _FIRST_DATE, digest.crc, _IN_ZIP64, _IN_ZIP64)
    return struct.pack("<5H3I2H", *fields, len(name), len(extra))


def member_header(name: str, digest: Digest) -> bytes:
    """What precedes an uncompressed member. Sizes are always in ZIP64 form, so its length is fixed."""
    extra = struct.pack("<2H2Q", 1, 16, digest.size, digest.size)
    return b"PK\3\4" + _common_fields(name, digest, extra) + name.encode() + extra


def directory(members: Sequence[tuple[str, Digest, int]], offset: int) -> bytes:
    """What ends an archive at `offset`, given each member's name, digest and header offset."""
    listing = b""
    for name, digest, start in members:
        extra = struct.pack("<2H3Q", 1, 24, digest.size, digest.size, start)
        listing += b"PK\1\2" + struct.pack("<H", _UNIX | _ZIP64_VERSION) + _common_fields(name, digest, extra)
        listing += struct.pack("<3H2I", 0, 0, 0, _FILE_MODE, _IN_ZIP64) + name.encode() + extra
    count, size = len(members), len(listing)
    end = struct.pack(
        "<4sQ2H2I4Q", b"PK\6\6", 44, _ZIP64_VERSION, _ZIP64_VERSION, 0, 0, count, count, size, offset
    )
    locator = struct.pack("<4sIQI", b"PK\6\7", 0, offset + size, 1)
    return (
        listing
        + end
        + locator
        + struct.pack("<4s4H2IH", b"PK\5\6", 0, 0, count, count, size, min(offset, _IN_ZIP64), 0)
    )
