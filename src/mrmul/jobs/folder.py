"""The output folder, which appears whole or not at all."""

import errno
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from mrmul.io.atomic import Draft, blaming, drafting
from mrmul.io.commit import HIDDEN, FolderFormat
from mrmul.jobs.outputs import OutputFormat
from mrmul.jobs.tables import Parquet, unify_parts
from mrmul.runtime.comm import Group
from mrmul.runtime.options import spelt

SUCCESS = "_SUCCESS"
# Ours, and Hadoop's and Spark's, such as part-r-00000.gz.
_PART = r"part-([mr]-)?\d{5,}(-[0-9a-f]{8}-[\w.-]+|(\.(gz|bz2|deflate|snappy|lz4|zst|avro|orc|parquet))*)"
# Hadoop would hold our files against the checksums that it left.
_OF_AN_OUTPUT = re.compile(rf"{_PART}|{SUCCESS}|\.({_PART}|{SUCCESS})\.crc")


def part_name(number: int, write: OutputFormat) -> str:
    """The name of a reduce task's part in the output."""
    return f"part-{number:05d}" + ".parquet" * isinstance(write, Parquet)


@contextmanager
def staging(
    group: Group, output: Path | None, overwrite: bool, write: OutputFormat, token: str | None = None
) -> Iterator[Draft]:
    """A draft that all ranks share, whose parts become the output if the run succeeds. Collective."""

    def prepare(path: Path) -> None:
        if output is not None:
            check_free(path, overwrite)
            with blaming(path):
                path.parent.mkdir(parents=True, exist_ok=True)

    layout = FolderFormat(SUCCESS, partial(_replaced, overwrite), marker_lists_files=False)
    with drafting(group, output or Path.cwd(), prepare, layout, token) as draft:
        yield draft
        if isinstance(write, Parquet):
            unify_parts(group, draft.whole, draft.is_durable)
        group.barrier()
        if group.rank == 0 and output is not None:
            (draft.whole / SUCCESS).touch()
            draft.publish()


def check_free(output: Path, overwrite: bool) -> None:
    """Refuse an output that holds anything but the drafts of runs."""
    if output.exists() and not output.is_dir():
        raise NotADirectoryError(
            errno.ENOTDIR, "the output must be a folder, but this is a file", str(output)
        )
    if output.exists() and not overwrite and not is_empty(output):
        cause = f"the output folder is not empty. Name another, or give {spelt('overwrite', True)} to replace its parts"
        raise FileExistsError(errno.EEXIST, cause, str(output))


def is_empty(folder: Path) -> bool:
    """Whether a folder is missing, or holds nothing but the drafts of runs."""
    return all(entry.name.startswith(HIDDEN) for entry in folder.glob("*"))


def _replaced(overwrite: bool, folder: Path) -> list[str]:
    """Files that the user has saved there during the run are no reason to lose its result."""
    if names := [entry.name for entry in folder.iterdir() if _OF_AN_OUTPUT.fullmatch(entry.name)]:
        check_free(folder, overwrite)
    return names


def parts_in(folder: Path) -> list[Path]:
    """The parts that a folder holds, in order."""
    return sorted(entry for entry in folder.iterdir() if re.fullmatch(_PART, entry.name))
