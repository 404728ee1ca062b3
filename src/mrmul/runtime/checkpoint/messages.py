"""A task's messages in a checkpoint, where the tasks of the next phase fetch them: raw bytes, and an index."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np
from isal.isal_zlib import crc32
from numpy.typing import DTypeLike

from mrmul.runtime.checkpoint.attempt import Attempt
from mrmul.runtime.checkpoint.phase import Phase
from mrmul.runtime.checkpoint.records import Record
from mrmul.runtime.executor import StoredMessage
from mrmul.runtime.shuffle import Buffers
from mrmul.runtime.spill import read_buffers

_BYTES, _INDEX = "parcels", "index"


def save_messages(attempt: Attempt, messages: Iterable[tuple[int, Buffers]]) -> None:
    """Write (partition, buffers) pairs. A row of the index is a partition, and the bytes of each array."""
    path, index, checksum = attempt.file(_BYTES), [], 0
    with path.open("wb") as file:
        for partition, buffers in messages:
            index.append([partition, *(array.nbytes for array in buffers)])
            for array in buffers:
                file.write(data := np.ascontiguousarray(array).view(np.uint8).data)
                checksum = crc32(data, checksum)
            attempt.pulse()
    (index_path := attempt.file(_INDEX)).write_bytes(listed := np.array(index, "<i8").tobytes())
    attempt.checksums |= {path: checksum, index_path: crc32(listed)}


def saved_messages(
    phase: Phase, tasks: Iterable[int], partition: int, types: Sequence[DTypeLike]
) -> list[StoredMessage]:
    """What some finished tasks sent to a partition, in order. `types` are those of a buffers's arrays."""
    deliveries = []
    for task in tasks:
        path, index_path = phase.file(task, _BYTES), phase.file(task, _INDEX)
        assert path is not None and index_path is not None
        deliveries += [
            StoredMessage(task, size, load) for _, size, load in _listed(path, index_path, types, partition)
        ]
    return deliveries


def messages_in(files: Record, folder: Path, types: Sequence[DTypeLike]) -> Iterator[tuple[int, Buffers]]:
    """The (partition, buffers) pairs in a task's files."""
    path, index_path = (folder / files[suffix]["name"] for suffix in (_BYTES, _INDEX))
    return ((partition, load()) for partition, _, load in _listed(path, index_path, types, None))


def _listed(
    path: Path, index_path: Path, types: Sequence[DTypeLike], partition: int | None
) -> Iterator[tuple[int, int, Callable[[], Buffers]]]:
    """The partition, size and loader of each buffers, or of those for one partition."""
    dtypes = [np.dtype(kind) for kind in types]
    index = np.frombuffer(index_path.read_bytes(), "<i8").reshape(-1, 1 + len(dtypes))
    sizes = index[:, 1:]
    starts = sizes.cumsum().reshape(sizes.shape) - sizes
    for row in range(len(index)) if partition is None else np.flatnonzero(index[:, 0] == partition):
        places = zip(starts[row].tolist(), dtypes, sizes[row].tolist(), strict=True)
        layout = [(start, dtype, size // dtype.itemsize) for start, dtype, size in places]
        yield int(index[row, 0]), int(sizes[row].sum()), partial(_load, path, layout)


def _load(path: Path, layout: list[tuple[int, np.dtype, int]]) -> Buffers:
    with path.open("rb", buffering=0) as file:
        return read_buffers(file.fileno(), layout, str(path))
