"""Outputs that appear whole or not at all."""

import errno
import os
import secrets
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from mrmul.io.commit import (
    HIDDEN,
    WHOLE,
    FolderFormat,
    commit,
    owner_mark,
    owner_of,
    rename_if_free,
    settle,
    sync,
)
from mrmul.runtime import nfs
from mrmul.runtime.comm import ALONE, Group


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


def link_durably(sources: dict[Path, Path]) -> None:
    """Make each new path a second name of its source, or a copy on another file system, and wait for the disk."""
    for target, source in sources.items():
        try:
            os.link(source, target)
        except OSError:
            shutil.copyfile(source, target)
    for target in sources:  # afterwards, so that one commit of the file system's journal serves them all
        sync(target)


def _prefix(final: Path) -> str:
    return f".{final.name[:40]}."


def _remove_abandoned(final: Path) -> None:
    """Remove the drafts of an output whose process is known to have ended."""
    for home, prefix in ((final.parent, _prefix(final)), (final, HIDDEN)):
        with suppress(OSError):  # no folder, or one that may not be read
            for name in os.listdir(home):  # noqa: PTH208 (a glob would compile a pattern for each output)
                is_draft = name.startswith(prefix) and name.endswith(".partial")
                if is_draft and (owner := owner_of(home / name)) and owner[1].is_alive() is False:
                    shutil.rmtree(home / name, ignore_errors=True)


class Draft:
    """A hidden folder beside an output, or inside one that is a folder, in which the output is built as `whole`."""

    def __init__(self, path: Path, layout: FolderFormat | None, token: str | None) -> None:
        """A checkpoint's `token` fixes the name, so that the draft takes the place of one that a killed run left."""
        self.final = Path(os.path.realpath(path))  # A link stays, and what it points to is replaced.
        self.name = token or secrets.token_hex(4)
        self._layout = layout
        # An existing folder may be a mount point, or the only writable one, so it is filled from inside.
        inside = layout is not None and self.final.is_dir()
        home, prefix = (self.final, HIDDEN) if inside else (self.final.parent, _prefix(self.final))
        self.folder = home / f"{prefix}{self.name}.partial"
        self.whole = self.folder / WHOLE
        self.is_durable = token is not None or self.final.exists()
        """Whether a checkpoint or an earlier output will go, so that each rank must `sync` what it writes."""
        _remove_abandoned(self.final)
        if token is not None:
            self.discard()
        try:
            self.folder.mkdir(0o700)
            owner_mark(self.folder).touch()
            if layout is not None:
                self.whole.mkdir()
        except OSError as error:
            self.discard()
            raise OSError(error.errno, f"cannot write in its folder: {error.strerror}", str(path)) from None

    def publish(self) -> None:
        """Put the output in place of any earlier one, with that one's permissions."""
        layout = self._layout
        is_durable = self.is_durable or nfs.exists(self.final)
        if is_durable:
            unsynced: Iterable[Path] = self.whole.iterdir() if layout else ()
            if layout and layout.marker_lists_files and self.is_durable:  # Their ranks have synced those.
                unsynced = [self.whole / layout.marker]
            for path in [*unsynced, self.whole]:
                sync(path)
        if layout is None:
            with suppress(OSError):
                shutil.copymode(self.final, self.whole)
            self.whole.replace(self.final)
        elif self.final.exists() or not rename_if_free(self.whole, self.final):
            commit(self.folder, self.final, layout)
        if is_durable:
            with suppress(PermissionError):  # a folder that may be written to, but not read
                sync(self.final.parent)

    def discard(self) -> None:
        """Remove whatever was not published."""
        shutil.rmtree(self.folder, ignore_errors=True)


@contextmanager
def drafting(
    group: Group,
    path: Path,
    check: Callable[[Path], object],
    layout: FolderFormat | None = None,
    token: str | None = None,
) -> Iterator[Draft]:
    """One draft for all the ranks, once `check` has accepted the path. Collective.

    An output that is a folder has a `layout`. The draft is gone after the block, published or not.
    """

    def start() -> Draft:
        nfs.refresh(path)
        settle(path)
        check(path)
        return Draft(path, layout, token)

    draft = group.on_first(start)
    try:
        with group.together():
            if group.rank > 0:
                nfs.refresh(draft.folder)
            if not draft.folder.is_dir():
                raise OSError(f"{path}: its folder is not shared by all ranks: write to a shared file system")
            group.barrier()
            yield draft
    except BaseException:
        draft.discard()
        raise
    group.on_first(draft.discard)
    if group.rank > 0:  # A node sees its own changes at once.
        nfs.refresh(path)


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """A path to write, with the same name as `path`, which it replaces if the block ends well.

    An unwritable `path` is refused on entry. A device or a pipe, such as /dev/stdout, is written directly.
    """
    path = Path(path)
    if path.is_char_device() or path.is_fifo():
        yield path
        return
    with drafting(ALONE, path, check_replaceable) as draft:
        draft.whole = draft.folder / path.name
        yield draft.whole
        with blaming(path):
            draft.publish()
