"""The files that a path, a folder or a glob names."""

from __future__ import annotations

import errno
import glob
import os
from collections.abc import Iterator
from pathlib import Path

from mrmul.runtime.workspace import FilePath


def find_files(given: FilePath) -> list[Path]:
    """The files in order. In a folder, `_*` and `.*` are skipped."""
    if Path(given).exists():
        return list(_files_in(Path(given)))
    matches = sorted(map(Path, glob.glob(os.fspath(given), recursive=True)))  # noqa: PTH207 (it may be absolute)
    if not matches:
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), os.fspath(given))
    return list(dict.fromkeys(file for match in matches for file in _files_in(match)))


def _files_in(path: Path) -> Iterator[Path]:
    if not path.is_dir():
        yield path
        return
    for child in sorted(path.iterdir()):
        if not child.name.startswith(("_", ".")):
            yield from _files_in(child)
