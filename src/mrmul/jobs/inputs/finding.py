"""Finding the files that a path, a folder or a glob names."""

import errno
import glob
import os
from collections.abc import Iterator
from fnmatch import fnmatchcase
from pathlib import Path

from mrmul.io.commit import settle
from mrmul.runtime import nfs
from mrmul.runtime.workspace import FilePath

_SKIPPED = ("_", ".")


def find_files(given: FilePath) -> list[Path]:
    """List an input's files in order. Names like `_*` and `.*` are skipped, unless a glob spells out that sign."""
    nfs.refresh(Path(given))
    if Path(given).exists():
        return list(_files_in(Path(given)))
    matches = sorted(map(Path, glob.glob(os.fspath(given), recursive=True)))  # noqa: PTH207 (it may be absolute)
    if any([settle(folder) for folder in {Path(given).parent, *(match.parent for match in matches)}]):  # noqa: C419
        return find_files(given)
    if not matches:
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), os.fspath(given))
    spelt = [part for part in Path(given).parts if part.startswith(_SKIPPED)]

    def is_wanted(name: str) -> bool:
        return not name.startswith(_SKIPPED) or any(fnmatchcase(name, pattern) for pattern in spelt)

    wanted = [match for match in matches if all(map(is_wanted, match.parts))]
    return list(dict.fromkeys(file for match in wanted for file in _files_in(match)))


def _files_in(path: Path) -> Iterator[Path]:
    if not path.is_dir():
        yield path
        return
    settle(path)
    for child in sorted(path.iterdir()):
        if not child.name.startswith(_SKIPPED):
            yield from _files_in(child)
