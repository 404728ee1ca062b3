"""The interface of an input format, which cuts files into splits and reads a split's records."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, NoReturn

import numpy as np
import pyarrow as pa

from mrmul.jobs.blame import brief
from mrmul.jobs.columns import to_objects
from mrmul.jobs.inputs.files import InputFile

type Column = Sequence[object] | np.ndarray | pa.Array
"""The keys or the values of a batch of records."""


@dataclass(frozen=True)
class Split:
    """The part of a file that one map task reads."""

    file: InputFile
    start: int = 0
    end: int | None = None
    """In bytes, or in the format's own units. None is the end of the file."""
    detail: object = None
    """Whatever else the format needs to know. It must pickle."""

    @property
    def path(self) -> Path:
        """The file's path."""
        return self.file.path


class InputFormat(ABC):
    """Subclass this to add a format. Only `read` is required, and each file is then one split."""

    stands_for: ClassVar[tuple[str, ...]] = ()
    """For a format that is part of its job and cannot be replaced: the `input_format` names that it accepts."""
    reads_tables: ClassVar[bool] = False
    """Whether an input may be a table in memory."""

    def prepare(self, inputs: list[list[InputFile]]) -> InputFormat:
        """Return the format to use, given the files of each of the run's inputs. Every rank calls this."""
        return self

    def splits(self, file: InputFile, size: int) -> Iterable[Split]:
        """Cut a file into splits of about `size` bytes, in order."""
        return [Split(file)]

    @abstractmethod
    def read(self, split: Split) -> Iterator[tuple[Column, Column]]:
        """Yield a split's records in batches of (keys, values)."""

    def objects(self, values: pa.Array) -> Iterable[object]:
        """Convert a batch's values to the Python objects that `map` gets."""
        return to_objects(values)

    def place(self, split: Split, key: object) -> str:
        """Say where the record with this key is, for an error message."""
        return f"{split.path}, key {brief(key)}"


class Row(dict[str, object]):
    """A table's row, by column name. Asking for a column that does not exist lists those that do."""

    def __missing__(self, name: str) -> NoReturn:
        raise KeyError(f"there is no column {name!r}: the columns are {', '.join(self)}")
