"""The compression formats of text files. In each, blocks that were compressed apart can be concatenated."""

import bz2
import lzma
import re
import tarfile
import zipfile
import zlib
from collections.abc import Callable
from compression import zstd
from functools import partial
from io import BufferedIOBase
from typing import NamedTuple, cast

from isal import igzip, isal_zlib

_ISAL_ERROR = cast(type[Exception], isal_zlib.error)  # Its stub declares an instance.
STREAM_ERRORS = (
    EOFError,
    OSError,
    lzma.LZMAError,
    zstd.ZstdError,
    zlib.error,
    _ISAL_ERROR,
    tarfile.TarError,
    zipfile.BadZipFile,
)
"""What reading a damaged compressed stream raises."""


class Compression(NamedTuple):
    """A compression format: how to recognise, read and write it."""

    name: str
    magic: bytes
    """A regular expression for the start of such a file."""
    open: Callable[..., BufferedIOBase]
    compress: Callable[[memoryview], bytes]


BY_SUFFIX = {
    ".gz": Compression("gzip", rb"\x1f\x8b", igzip.open, partial(igzip.compress, compresslevel=2, mtime=0)),
    ".bz2": Compression("bzip2", rb"BZh[1-9]", bz2.open, bz2.compress),
    ".xz": Compression("xz", rb"\xfd7zXZ\x00", lzma.open, partial(lzma.compress, preset=1)),
}


def compression_of(start: bytes) -> Compression | None:
    """Recognise a file's compression, if it has any, by its first bytes."""
    return next((known for known in BY_SUFFIX.values() if re.match(known.magic, start)), None)
