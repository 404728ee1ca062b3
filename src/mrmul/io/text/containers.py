"""Text that is read through something else: a member of an archive, or a list in another program's spelling.

Both are streams, as compressed text is, so nothing is unpacked and lines keep their numbers.
"""

import re
import sys
import tarfile
import zipfile
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from io import BufferedIOBase
from itertools import islice
from pathlib import PurePosixPath
from typing import Any

from mrmul.io.compression import BY_SUFFIX, STREAM_ERRORS, Compression
from mrmul.io.damage import refusing
from mrmul.io.text.splits import BLOCK_BYTES, LONGEST_LINE, TextFile, whole_lines

_MATRIX = re.compile(r".*\.(mtx|mm)(\.(gz|bz2|xz))?", re.IGNORECASE)
_NO_DATA = re.compile(r"(readme|licen[cs]e|meta\.|\.).*|.*\.(md|html?|pdf|png|jpg|json)", re.IGNORECASE)
_NETWORKX = re.compile(rb"""\{(?:[^\r\n]*?['"]weight['"]: *(?:np\.\w+\()?([^,})\r\n]*))?[^\r\n]*\}""")
_MOST_LISTED = 10


@dataclass(frozen=True, kw_only=True)
class _Streamed(TextFile):
    through: Compression

    @property
    def compression(self) -> Compression:
        return self.through


def _streamed(file: TextFile, name: str, open_text: Callable[..., Any]) -> TextFile:
    return _Streamed(file.path, file.size, through=Compression(name, b"", open_text, bytes))


def _inflated(file: TextFile, stream: BufferedIOBase) -> Any:
    return file.compression.open(stream) if file.compression else nullcontext(stream)


def is_tar(file: TextFile) -> bool:
    """Whether a file, compressed or not, is a tar archive."""
    return b"".join(file.chunks(257, 263, 512)) in (b"ustar\0", b"ustar ") and b"\0" in b"".join(
        file.chunks(0, 100, 512)
    )


def is_zip_of_text(file: TextFile) -> bool:
    """Whether a zip archive holds anything but the arrays of a `.npz` file."""
    if not zipfile.is_zipfile(file.path):
        return False
    with (
        refusing(f"{file.path} is a damaged zip file", *STREAM_ERRORS),
        zipfile.ZipFile(file.path) as archive,
    ):
        return not any(name.endswith(".npy") for name in archive.namelist())


def only_matrix(file: TextFile, is_zip: bool) -> TextFile:
    """The one matrix or list in a zip or tar archive."""
    kind = "zip" if is_zip else "tar"
    with refusing(f"{file.path} is a damaged {kind} file", *STREAM_ERRORS), file.path.open("rb") as stream:
        if is_zip:
            names = [name for name in zipfile.ZipFile(stream).namelist() if not name.endswith("/")]
        else:
            with _inflated(file, stream) as inflated, tarfile.open(fileobj=inflated, mode="r|") as listed:
                names = [member.name for member in listed if member.isfile()]
                deque(iter(partial(inflated.read, BLOCK_BYTES), b""), maxlen=0)  # to its checksum
    name = _chosen(file, names)

    @contextmanager
    def open_member(stream: BufferedIOBase) -> Iterator[Any]:
        with ExitStack() as opened:
            member: Any
            if is_zip:
                with refusing(f"{file.path}: cannot read {name}", RuntimeError, NotImplementedError):
                    member = opened.enter_context(zipfile.ZipFile(stream).open(name))
            else:
                archive = opened.enter_context(
                    tarfile.open(fileobj=opened.enter_context(_inflated(file, stream)), mode="r:")
                )
                member = archive.extractfile(next(one for one in archive if one.name == name))
            packed = BY_SUFFIX.get(PurePosixPath(name).suffix.lower())
            yield opened.enter_context(packed.open(member)) if packed else member

    return _streamed(file, kind, open_member)


def _chosen(file: TextFile, names: list[str]) -> str:
    paths = {name: PurePosixPath(name) for name in names if not _NO_DATA.fullmatch(PurePosixPath(name).name)}
    candidates = [name for name in paths if _MATRIX.fullmatch(name)] or list(paths)
    # SuiteSparse puts right-hand sides and coordinates beside name/name.mtx.
    named = [name for name in candidates if paths[name].name == f"{paths[name].parent.name}.mtx"]
    if len(candidates := named or candidates) != 1:
        listed = ", ".join(candidates[:_MOST_LISTED]) + ", ..." * (len(candidates) > _MOST_LISTED)
        found = f"several files, so take one out: {listed}" if candidates else "no matrix"
        raise ValueError(f"{file.path} holds {found}")
    return candidates[0]


class _Respelt(BufferedIOBase):
    """A stream whose whole lines pass through a function."""

    def __init__(self, text: BufferedIOBase, respell: Callable[[bytes], bytes]) -> None:
        self._text, self._respell, self._unfinished = text, respell, b""

    def read(self, size: int | None = -1) -> bytes:
        block, cut = self._unfinished, 0
        while not cut and len(block) <= LONGEST_LINE and (more := self._text.read(size)):
            block += more
            cut = whole_lines(0, block)
        lines = block[: cut or None]
        self._unfinished = block[len(lines) :]
        return self._respell(lines)

    read1 = read


def in_plain_spelling(file: TextFile) -> TextFile:
    """A list, with tabs for MovieLens's `::`, and weights for NetworkX's dictionaries."""
    lines = (line.text for line in islice(file.lines(), 100) if not line.text.lstrip().startswith(("#", "%")))
    first = next(lines, "")
    respell: Callable[[bytes], bytes]
    if re.fullmatch(r"[^\s,;|:]+(::[^\s,;|:]+)+\s*", first):
        name, respell = "with ::", lambda text: text.replace(b"::", b"\t")
    elif re.fullmatch(r"""\S+[ \t,]\S+[ \t,]\{(['"].*)?\}\s*""", first):
        name, respell = "NetworkX", partial(_NETWORKX.sub, lambda found: found[1] or b"1.0")
    else:
        return file

    @contextmanager
    def open_text(stream: BufferedIOBase) -> Iterator[BufferedIOBase]:
        with _inflated(file, stream) as text:
            yield _Respelt(text, respell)

    return _streamed(file, name, open_text)


def refuse_other_formats(file: TextFile) -> None:
    """Name a format that would otherwise be taken for a list."""
    head = [line.text for line in islice(file.lines(), 100)]
    if any(re.match(r"[RCPI][SUHZR][AE](\s+\d+){3}", line, re.IGNORECASE) for line in head[2:3]):
        raise ValueError(
            f"{file.path} is in Harwell-Boeing format: read it with scipy.io.hb_read, or get its .mtx"
        )
    if re.fullmatch(
        r"p\s+\w+\s+\d+\s+\d+\s*", next((line for line in head if line.split()[:1] != ["c"]), "")
    ):
        raise ValueError(f"{file.path} is in DIMACS format: convert its arcs to a list, whose ids start at 1")
    if _is_metis(file, head):
        raise ValueError(
            f"{file.path} is in METIS format, with a line for each vertex: convert it to a list of edges"
        )


def _is_metis(file: TextFile, head: list[str]) -> bool:
    """Whether a line `vertices edges` stands above a line of neighbours for each vertex."""
    rows = [line.split() for line in head if line[0] != "%"]
    if not (
        rows
        and 2 <= len(rows[0]) <= 4
        and all(word.isdecimal() and len(word) < 19 for row in rows for word in row)
    ):
        return False
    (vertices, edges), degrees = map(int, rows[0][:2]), {len(row) for row in rows[1:]}
    # Only its name tells a graph of cycles from a list.
    is_regular = len(rows[0]) == 2 and any(
        degree > 2 and degree * vertices == 2 * edges for degree in degrees
    )
    if not (len(degrees) > 2 or is_regular or {".graph", ".metis"} & set(file.path.suffixes)):
        return False
    others = file.line_number(sys.maxsize) - (len(head) - len(rows)) - 1
    return 0 <= others - vertices <= 2
