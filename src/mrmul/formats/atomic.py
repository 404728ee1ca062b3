"""Outputs that appear whole or not at all."""

from __future__ import annotations

import errno
import glob
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_OWNER, _EARLIER = ".owner", "earlier"


@contextmanager
def blaming(path: Path) -> Iterator[None]:
    """Make the system's errors name the output, and not its draft."""
    try:
        yield
    except OSError as error:
        if error.errno is None:
            raise
        raise OSError(error.errno, os.strerror(error.errno), str(path)) from None


def check_replaceable(path: Path) -> None:
    """Refuse a path that holds a folder, a device or a read-only file."""
    if path.is_dir():
        raise IsADirectoryError(errno.EISDIR, "it is a folder, which mrmul will not replace", str(path))
    if path.exists() and not (path.is_file() and os.access(path, os.W_OK)):
        raise PermissionError(errno.EACCES, "it is not a writable file", str(path))


def link_or_copy(source: Path, target: Path) -> None:
    """Give a file a second name, which takes a copy only on another file system."""
    try:
        os.link(source, target)
    except OSError:
        shutil.copyfile(source, target)


def _prefix(final: Path) -> str:
    return f".{final.name[:40]}."


def _process_table() -> str:
    """Names the processes that this one can see: another machine, boot or container has its own ids."""
    boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    return f"{boot}-{Path('/proc/self/ns/pid').stat().st_ino}"


def remove_abandoned(path: Path) -> None:
    """Remove the drafts of an output whose process is known to have ended."""
    final = Path(os.path.realpath(path))
    for folder in final.parent.glob(f"{glob.escape(_prefix(final))}*.partial"):
        with suppress(OSError, ValueError):  # A draft with no known owner stays.
            table, process = str((folder / _OWNER).readlink()).split()
            if table == _process_table() and _has_ended(int(process)) and not (folder / _EARLIER).exists():
                shutil.rmtree(folder)


def _has_ended(process: int) -> bool:
    try:
        os.kill(process, 0)
    except ProcessLookupError:
        return True
    return False


class Draft:
    """A hidden folder beside an output, in which the output is built as `whole`."""

    def __init__(self, path: Path, token: str | None = None) -> None:
        """A `token` fixes the folder's name, so that it takes the place of one that a killed run left."""
        self._final = Path(os.path.realpath(path))  # A link stays, and what it points to is replaced.
        try:
            prefix = _prefix(self._final)
            if token is None:
                self.folder = Path(tempfile.mkdtemp(".partial", prefix, self._final.parent))
                with suppress(OSError):  # It only lets a later run tidy up.
                    (self.folder / _OWNER).symlink_to(f"{_process_table()} {os.getpid()}")
            else:
                self.folder = self._final.with_name(f"{prefix}{token}.partial")
                self.discard()
                self.folder.mkdir(0o700)
        except OSError as error:
            raise OSError(error.errno, f"cannot write in its folder: {error.strerror}", str(path)) from None
        self.whole = self.folder / "whole"

    def publish(self) -> None:
        """Put the output in place of any earlier one, with that one's permissions."""
        with suppress(OSError):
            shutil.copymode(self._final, self.whole)
        if not (self.whole.is_dir() and self._final.is_dir()):
            self.whole.replace(self._final)
            return
        earlier = self._final.rename(self.folder / _EARLIER)
        try:
            self.whole.rename(self._final)
        except BaseException:
            earlier.rename(self._final)
            raise

    def discard(self) -> None:
        """Remove whatever was not published."""
        shutil.rmtree(self.folder, ignore_errors=True)


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """A path to write, with the same name as `path`, which it replaces if the block ends well.

    An unwritable `path` is refused on entry. A device or a pipe, such as /dev/stdout, is written directly.
    """
    path = Path(path)
    if path.is_char_device() or path.is_fifo():
        yield path
        return
    check_replaceable(path)
    draft = Draft(path)
    draft.whole = draft.folder / path.name
    try:
        yield draft.whole
        with blaming(path):
            draft.publish()
    finally:
        draft.discard()
