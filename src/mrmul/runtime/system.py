"""The calls that differ between operating systems: Linux's way, and another for those that lack it, such as macOS.

Each function asks whether the call or the file is there, not for the system's name.
"""

import fcntl
import os
import signal
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple
lazy import ctypes
lazy import socket
lazy from ctypes.util import dllist

lazy import psutil

MOST_BYTES_A_CALL = 2**30
"""For one read or write. macOS refuses 2 GiB or more, where Linux does a part."""
_KEEP_SIZE = 1


class ProcessStatus(NamedTuple):
    """What Linux tells of a process, by proc(5)."""

    has_ended: bool
    parent: int
    process_group: int
    has_terminal: bool
    start_ticks: str
    ignores_suspend: bool
    """Whether it ignores SIGTSTP, as a shell with job control does."""


def process_status(pid: int) -> ProcessStatus | None:
    """A process's status, or None if it is gone or hidden, or the system has no /proc."""
    try:
        state, *fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].decode().split()
    except OSError:
        return None
    parent, group, terminal, ignored_signals = (int(fields[index]) for index in (0, 1, 3, 29))
    ignores_suspend = bool(ignored_signals >> (signal.SIGTSTP - 1) & 1)
    return ProcessStatus(state in "ZX", parent, group, bool(terminal), fields[18], ignores_suspend)


def process_title(pid: int) -> str:
    """A process's command line, or nothing if it is gone or hidden."""
    try:
        return " ".join(psutil.Process(pid).cmdline())
    except psutil.Error:
        return ""


def machine_identity() -> str:
    """Text that is the same only for processes that can see each other's ids. Leases and drafts store it."""
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return f"{boot} {Path('/proc/self/ns/pid').readlink()} {os.getuid()}"
    except OSError:
        # A laptop's name and boot time may shift. It then passes for another machine, which is the safe mistake.
        return f"{socket.gethostname()} {psutil.boot_time():.0f} {os.getuid()}"


def process_identity(pid: int) -> str | None:
    """Text that tells a running process from a later one with its id, or None. Leases and drafts store it."""
    if status := process_status(pid):
        return None if status.has_ended else status.start_ticks
    with suppress(psutil.Error):
        process = psutil.Process(pid)
        # The hash is of the id and the start time. Unlike `create_time`, it stays when the clock is set.
        return None if process.status() == psutil.STATUS_ZOMBIE else str(hash(process))
    return None


def usable_cores() -> set[int]:
    """The numbers of the cores that this process may run on."""
    if hasattr(os, "sched_getaffinity"):
        return os.sched_getaffinity(0)
    return set(range(os.cpu_count() or 1))


def loaded_libraries() -> list[Path]:
    """The shared libraries in this process."""
    return [Path(name) for name in dllist() if name]


def mapped_and_resident_bytes() -> tuple[int, int]:
    """This process's address space, and the part of it that is in memory."""
    usage = _own_process(os.getpid()).memory_info()
    return usage.vms, usage.rss


@cache
def _own_process(pid: int) -> psutil.Process:
    return psutil.Process(pid)


def free_memory() -> int:
    """The bytes that are still free on the machine, or in the tightest cgroup above this process."""
    return min([psutil.virtual_memory().available, *_cgroup_room()])


def _cgroup_room() -> Iterator[int]:
    """What is left under each cgroup above this process. Cached files do not count: they give way."""
    layouts = {
        "": ("memory.max", "anon"),
        "memory": ("memory.limit_in_bytes", "total_rss"),
    }
    with suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, controller, path = line.split(":", 2)
            if controller not in layouts:
                continue
            limit_file, used = layouts[controller]
            for level in (Path(path), *Path(path).parents):
                folder = Path("/sys/fs/cgroup", controller, str(level).lstrip("/"))
                with suppress(OSError, ValueError):  # no such file, or "max"
                    limit = int((folder / limit_file).read_text())
                    usage = (folder / "memory.stat").read_text().split()
                    yield limit - int(usage[usage.index(used) + 1])


@cache
def _c_function(name: str) -> Callable[..., int] | None:
    return getattr(ctypes.CDLL(None), name, None)


def return_freed_memory() -> None:
    """Have glibc give the system what it has kept of freed memory."""
    if trim := _c_function("malloc_trim"):
        trim(ctypes.c_size_t(0))


def reserve_space(descriptor: int, offset: int, size: int) -> None:
    """Hint that part of a file is about to be written."""
    # Where the file system lacks this, os.posix_fallocate would emulate it with more writes.
    if fallocate := _c_function("fallocate"):
        fallocate(descriptor, _KEEP_SIZE, ctypes.c_int64(offset), ctypes.c_int64(size))


def drop_cached_pages(descriptor: int, offset: int = 0, size: int = 0) -> None:
    """Have Linux begin to write part of a file to disk, by default all, and forget its clean pages."""
    if hasattr(os, "posix_fadvise"):
        os.posix_fadvise(descriptor, offset, size, os.POSIX_FADV_DONTNEED)


def flush_to_disk(descriptor: int) -> None:
    """Wait until a file would survive a power cut."""
    if hasattr(fcntl, "F_FULLFSYNC"):  # On macOS, fsync leaves the data in the drive's cache.
        with suppress(OSError):  # Not every file system has it.
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
            return
    os.fsync(descriptor)
