"""The ZIP container of a .npz file, in parts that separate ranks can read, check and write."""

import struct
import zipfile
from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mrmul.io.compression import STREAM_ERRORS
from mrmul.io.damage import Digest, refusing
from mrmul.io.formats.arrays import ByteSource, OpenFile, StoredArray
from mrmul.runtime.cuts import equal_part

_BLOCK_BYTES = 2**19
_LOCAL_HEADER_BYTES = 30
_ZIP64_VERSION, _IN_ZIP64, _FIRST_DATE, _UNIX, _FILE_MODE = 45, 2**32 - 1, 0x21, 3 << 8, 0o100644 << 16


def _refusing_damage(path: Path) -> AbstractContextManager[None]:
    errors = zipfile.BadZipFile, RuntimeError, UnicodeError, *STREAM_ERRORS
    return refusing(f"{path}: the archive is damaged or cut short", *errors)


class Member(NamedTuple):
    """An uncompressed member of an archive that is being written."""

    name: str
    digest: Digest
    offset: int
    """Where its header starts."""


class PlainMember(ByteSource):
    """An uncompressed member, read straight from the file at any offset. It is `Checksummed`."""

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
        mine, digest = equal_part(self.size, rank, ranks), Digest()
        buffer = np.empty(min(len(mine), _BLOCK_BYTES), np.uint8)
        for offset in mine[::_BLOCK_BYTES]:
            block = buffer[: mine.stop - offset]
            self.fill(block, offset)
            digest = digest.extended(block)
        return digest

    def verify(self, digests: Sequence[Digest]) -> None:
        if Digest.joined(digests).crc != self._info.CRC:
            raise ValueError(
                f"{self._file.path}: the archive is damaged: {self._info.filename} fails its CRC"
            )


class _CompressedMember(ByteSource):
    """A compressed member. A seek inflates all that it passes, and reading the last byte checks the CRC."""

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
    """A .npz file that is open for reading its arrays."""

    def __init__(self, path: Path) -> None:
        self.path, self._file = path, OpenFile(path)
        with _refusing_damage(path):
            self._zip = zipfile.ZipFile(self._file.handle)
        self.names = [name.removesuffix(".npy") for name in self._zip.namelist() if name.endswith(".npy")]
        self.plain_members: list[PlainMember] = []
        self.is_compressed = any(info.compress_type != zipfile.ZIP_STORED for info in self._zip.infolist())

    def array(self, name: str) -> StoredArray:
        """Open an array by name, or refuse the file for lacking it."""
        if name not in self.names:
            raise ValueError(
                f"{self.path}: it has no array {name!r}, so it is not a matrix from scipy.sparse.save_npz "
                f"(it has: {', '.join(self.names[:8]) or 'none'}); save a dense matrix with numpy.save"
            )
        info = self._zip.getinfo(f"{name}.npy")
        member: ByteSource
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
    """Make a member's local header. Its length is fixed, since the sizes are always in ZIP64 form."""
    extra = struct.pack("<2H2Q", 1, 16, digest.size, digest.size)
    return b"PK\3\4" + _common_fields(name, digest, extra) + name.encode() + extra


def directory(members: Sequence[Member], offset: int) -> bytes:
    """Make the central directory and the end records, which close an archive at `offset`."""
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
