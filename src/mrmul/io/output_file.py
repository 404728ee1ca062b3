"""Writing a file at any offsets, from one rank or from several at once."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from mrmul.runtime.system import MOST_BYTES_A_CALL, drop_cached_pages, flush_to_disk, reserve_space
from mrmul_kernels.threads import on_threads

BLOCK_BYTES = 2**21
_LARGEST_PAGE = 2**16  # on some ARM machines
Bytes = bytes | memoryview | np.ndarray


def write_at(descriptor: int, data: Bytes, offset: int) -> None:
    """Write all of a contiguous buffer."""
    rest = np.frombuffer(data, np.uint8)
    if rest.size >= BLOCK_BYTES:
        reserve_space(descriptor, offset, rest.size)  # measured to make writing a .npz 1.26 times as fast
    while rest.size:
        written = os.pwrite(descriptor, rest[:MOST_BYTES_A_CALL].data, offset)
        rest, offset = rest[written:], offset + written


def share_out(tasks: Sequence[Callable[[], object]], threads: int) -> None:
    """Run a few reads or writes. This thread takes part, which spares waking another and being woken."""
    left = iter(tasks)
    on_threads(max(1, min(threads, len(tasks))), lambda _: [task() for task in left])


class OutputFile:
    """One rank's handle on a file, whose writes never overwrite those of other ranks.

    An NFS client widens a buffered write to its whole page, with zeros for the bytes that it has not seen. So in a
    `shared` file only whole pages are buffered. The ends of each run of bytes wait for `finish`, and then go through
    O_DSYNC, which is never widened.
    """

    def __init__(self, path: Path, shared: bool = False) -> None:
        self._path, self._shared = path, shared
        self._file = os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT, 0o666), "wb", buffering=0)
        self._fragments: dict[int, bytes] = {}
        """The bytes that wait because they fill only part of a page, by the offset of their end."""

    def write_at(self, data: Bytes, offset: int) -> None:
        """Write a contiguous buffer, to a place that no rank has written yet."""
        rest = np.frombuffer(data, np.uint8)
        if self._shared:
            head, rest = np.split(rest, [-offset % _LARGEST_PAGE])
            rest, tail = np.split(rest, [rest.size - rest.size % _LARGEST_PAGE])
            self._hold(head, offset)
            offset += head.size
            self._hold(tail, offset + rest.size)
        write_at(self._file.fileno(), rest, offset)

    def _hold(self, part: np.ndarray, offset: int) -> None:
        if part.size:
            end = offset + part.size
            fragment = (self._fragments.pop(offset, b"") if offset % _LARGEST_PAGE else b"") + part.tobytes()
            if len(fragment) == _LARGEST_PAGE:
                write_at(self._file.fileno(), fragment, end - _LARGEST_PAGE)
            else:
                self._fragments[end] = fragment

    def finish(self, durable: bool = False) -> None:
        """Write the waiting fragments and close the file. With `durable`, wait until it is on disk."""
        if self._fragments:
            with os.fdopen(os.open(self._path, os.O_WRONLY | os.O_DSYNC), "wb", buffering=0) as exact:
                for end, fragment in self._fragments.items():
                    write_at(exact.fileno(), fragment, start := end - len(fragment))
                    # The cached page has those zeros, which a reader on this node must not be served.
                    page = start - start % _LARGEST_PAGE
                    drop_cached_pages(exact.fileno(), page, _LARGEST_PAGE)
        if durable:
            flush_to_disk(self._file.fileno())
        self.close()

    def close(self) -> None:
        """Release the file, whether or not it is finished."""
        self._file.close()
