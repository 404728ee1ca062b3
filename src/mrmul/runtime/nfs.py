"""Seeing what other nodes have done to a shared folder.

An NFS client trusts what it last saw of a name, even that it is missing, for up to a minute. By nfs(5), it asks the
server again whenever a file or a folder is opened, and drops a folder's cached names if that has changed.
"""

import os
import stat
from contextlib import suppress
from pathlib import Path


def refresh(path: Path) -> None:
    """Drop what this node has cached of a path, and of the folders above it."""
    for whole in dict.fromkeys([path.absolute(), Path(os.path.realpath(path))]):
        for place in (*reversed(whole.parents), whole):
            _reopen(place)


def exists(path: Path) -> bool:
    """Whether a file exists now, in a folder that this node knows already."""
    _reopen(path.parent)
    return path.exists()


def _reopen(path: Path) -> None:
    with suppress(OSError):
        if stat.S_IFMT(path.stat().st_mode) in (stat.S_IFDIR, stat.S_IFREG):  # a pipe would notice
            os.close(os.open(path, os.O_RDONLY))
