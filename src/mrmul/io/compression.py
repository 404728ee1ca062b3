"""The compressions that text files come in. Each lets separately compressed blocks be joined."""

from __future__ import annotations

import bz2
import lzma
import re
import zlib
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from isal import igzip, isal_zlib

DAMAGE: Any = (EOFError, OSError, lzma.LZMAError, zlib.error, isal_zlib.error)
"""What reading a broken stream raises."""


class Compression(NamedTuple):
    """One way of compressing a stream."""

    name: str
    magic: bytes
    open: Callable[..., Any]
    compress: Callable[[Any], bytes]


BY_SUFFIX = {
    ".gz": Compression("gzip", rb"\x1f\x8b", igzip.open, partial(igzip.compress, compresslevel=2, mtime=0)),
    ".bz2": Compression("bzip2", rb"BZh[1-9]", bz2.open, bz2.compress),
    ".xz": Compression("xz", rb"\xfd7zXZ\x00", lzma.open, partial(lzma.compress, preset=1)),
}


def compression_of(start: bytes) -> Compression | None:
    """The compression of a file that starts with these bytes."""
    return next((known for known in BY_SUFFIX.values() if re.match(known.magic, start)), None)
