"""A pass's tasks. They follow from the input and the options, and never from the number of ranks."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mrmul.jobs.folder import parts_in
from mrmul.jobs.inputs import InputFile, InputFormat, Split
from mrmul.jobs.inputs.finding import find_files
from mrmul.jobs.outputs import OutputFormat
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
    inputs: Sequence[FilePath],
    encoding: str,
    size: int | None,
    output: Path | None = None,
) -> InputSplits:
    """Find the files, and cut them into splits of `size` bytes, each rank taking some files. Collective."""

    def find() -> list[list[InputFile]]:
        return [
            [InputFile.at(path, at, encoding) for path in _files_of(given, output)]
            for at, given in enumerate(inputs)
        ]

    by_input = group.on_first(find)
    files = [file for found in by_input for file in found]
    for folder in {file.path.parent for file in files}:
        nfs.refresh(folder)
    size = _split_size(sum(file.weight for file in files), size)
    source = source.prepare(by_input)
    by_rank = group.allgather([list(source.splits(file, size)) for file in files[group.rank :: group.size]])
    splits = [split for at in range(len(files)) for split in by_rank[at % group.size][at // group.size]]
    return InputSplits(source, splits, _weights(splits))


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
