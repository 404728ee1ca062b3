"""A task's messages in a checkpoint: their raw bytes, and an index."""

from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from functools import partial
from itertools import accumulate
from pathlib import Path

import numpy as np
from isal.isal_zlib import crc32

from mrmul.runtime.shuffle import Buffers
from mrmul.runtime.spill import Loader, read_buffers
from mrmul.runtime.task import Task
from mrmul.runtime.task_store import Addressed, Backlog, Mapper, StoredMessage

_BYTES, _INDEX = "parcels", "index"


class SavedBacklog(Backlog):
    """Keeps the output of a phase's `count` tasks in their files, so that it is never made again."""

    def __init__(
        self,
        types: Sequence[type],
        count: int,
        file_of: Callable[[int, str], Path | None],
        own_tasks: Callable[[], list[int]],
    ) -> None:
        self._types, self._count, self._file_of, self._own_tasks = types, count, file_of, own_tasks

    def __call__(self, task: Task, output: Iterable[Addressed]) -> None:
        """A row of the index is a partition, and the bytes of each array."""
        path, index, checksum = task.file(_BYTES), [], 0
        with path.open("wb") as file:
            for partition, buffers in output:
                arrays: list[np.ndarray] = list(map(np.ascontiguousarray, buffers, self._types, strict=True))
                index.append([partition, *(array.nbytes for array in arrays)])
                for array in arrays:
                    file.write(data := array.view(np.uint8).data)
                    checksum = crc32(data, checksum)
                task.heartbeat()
        (index_path := task.file(_INDEX)).write_bytes(listed := np.array(index, "<i8").tobytes())
        task.note_checksums({path: checksum, index_path: crc32(listed)})

    def mapper(self, wanted: Sequence[int]) -> Mapper:
        needed = set(wanted)

        def replay(task: Task) -> Iterator[Addressed]:
            listed = saved_messages(partial(self._file_of, task.number), self._types, needed)
            return ((partition, load()) for partition, _, load in listed)

        return Mapper(self._own_tasks(), replay, saved_for=self.saved_for)

    def saved_for(self, partition: int) -> list[StoredMessage]:
        """One partition's messages, straight from every task's files: for a backup task, which no shuffle serves."""
        return [
            StoredMessage(task, size, load)
            for task in range(self._count)
            for _, size, load in saved_messages(partial(self._file_of, task), self._types, {partition})
        ]


def saved_messages(
    file_of: Callable[[str], Path | None], types: Sequence[type], partitions: Container[int]
) -> Iterator[tuple[int, int, Loader]]:
    """The partition, size and loader of each message that a task saved for some partitions."""
    path, index_path, dtypes = file_of(_BYTES), file_of(_INDEX), list(map(np.dtype, types))
    assert path is not None and index_path is not None
    start = 0
    for partition, *sizes in (
        np.frombuffer(index_path.read_bytes(), "<i8").reshape(-1, 1 + len(dtypes)).tolist()
    ):
        if partition in partitions:
            starts = accumulate(sizes, initial=start)
            layout = [
                (at, dtype, size // dtype.itemsize)
                for at, dtype, size in zip(starts, dtypes, sizes, strict=False)
            ]
            yield partition, sum(sizes), partial(_load, path, layout)
        start += sum(sizes)


def _load(path: Path, layout: list[tuple[int, np.dtype, int]]) -> Buffers:
    with path.open("rb", buffering=0) as file:
        return read_buffers(file.fileno(), layout, str(path))
