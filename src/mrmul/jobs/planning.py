"""A pass's tasks. They follow from the input and the options, and never from the number of ranks."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, TypeIs, cast

import numpy as np

from mrmul.jobs.folder import parts_in
from mrmul.jobs.inputs import InputFile, InputFormat, Split
from mrmul.jobs.inputs.finding import find_files
from mrmul.jobs.inputs.tables import InputTable, Table
from mrmul.jobs.outputs import OutputFormat
from mrmul.jobs.tables import Columns
from mrmul.runtime import nfs
from mrmul.runtime.comm import Group
from mrmul.runtime.workspace import FilePath

_LARGEST_USUAL_SPLIT, _LARGEST_SPLIT = 64 * 10**6, 2**26
_SMALLEST_SPLIT, _USUAL_SPLITS, _MOST_SPLITS = 2**18, 16, 10**6
_BYTES_PER_REDUCE_TASK, _USUAL_MOST_REDUCE_TASKS = 2**23, 512


class Settings(NamedTuple):
    """A run's options, checked."""

    output: Path | None
    overwrite: bool
    write: OutputFormat
    encoding: str
    reduce_tasks: int | None
    split_size: int | None
    window: int
    """The bytes of pairs that a map task combines at a time."""
    returned: Columns | None
    """The columns of the table that the run returns, in place of an output folder."""


@dataclass(frozen=True)
class InputSplits:
    """A job's input. A map task's number is the index of its split."""

    format: InputFormat
    splits: list[Split]
    weights: np.ndarray
    """About how many bytes each split holds."""

    @property
    def usual_reduce_tasks(self) -> int:
        """A power of two that grows with the input."""
        wanted = min(int(self.weights.sum()) // _BYTES_PER_REDUCE_TASK, _USUAL_MOST_REDUCE_TASKS - 1)
        return 1 << wanted.bit_length()


def plan(
    group: Group,
    source: InputFormat,
    inputs: Sequence[FilePath | Table],
    encoding: str,
    size: int | None,
    output: Path | None = None,
) -> InputSplits:
    """Find the files, and cut them into splits of `size` bytes, each rank taking some files. Collective."""

    def find() -> list[list[InputFile] | None]:
        return [
            [InputFile.at(path, at, encoding) for path in _files_of(given, output)]
            if is_path(given)
            else None
            for at, given in enumerate(inputs)
        ]

    by_input: list[list[InputFile]] = [
        [InputTable.of(group, cast(Table, inputs[at]), at)] if found is None else found
        for at, found in enumerate(group.on_first(find))
    ]
    everything = [file for found in by_input for file in found]
    files = [file for file in everything if not isinstance(file, InputTable)]
    if len(files) < len(everything) and not source.reads_tables:
        raise ValueError("this job's input format reads files, and cannot take a table")
    for folder in {file.path.parent for file in files}:
        nfs.refresh(folder)
    size = _split_size(sum(file.weight for file in everything), size)
    source = source.prepare(by_input)
    own = {file: list(source.splits(file, size)) for file in files[group.rank :: group.size]}
    cut = dict(item for theirs in group.allgather(own) for item in theirs.items())
    splits = [
        split for file in everything for split in (cut[file] if file in cut else source.splits(file, size))
    ]
    return InputSplits(source, splits, _weights(splits))


def is_path(given: object) -> TypeIs[FilePath]:
    """Whether an input names files."""
    return isinstance(given, str | os.PathLike)


def _files_of(given: FilePath, output: Path | None) -> list[Path]:
    """An input's files. An earlier run's parts count only if the input is their folder, or inside it."""
    files = find_files(given)
    if output is None or not output.is_dir() or Path(given).resolve().is_relative_to(output.resolve()):
        return files
    stale = set(parts_in(output.resolve()))
    return [file for file in files if file.resolve() not in stale] if stale else files


def _split_size(total: int, chosen: int | None) -> int:
    if chosen is None:
        return min(max(-(-total // _USUAL_SPLITS), _SMALLEST_SPLIT), _LARGEST_USUAL_SPLIT)
    if chosen > _LARGEST_SPLIT:
        raise ValueError(f"a split is at most 64M, not {chosen:,} bytes")
    if total // chosen > _MOST_SPLITS:
        raise ValueError(
            f"splits of {chosen:,} bytes would make over {_MOST_SPLITS:,} map tasks: give a unit, as in 16M"
        )
    return chosen


def _weights(splits: list[Split]) -> np.ndarray:
    counts = Counter(split.file for split in splits)
    return np.array([split.file.weight / counts[split.file] for split in splits])
