"""Takes away what Linux has and macOS lacks, in each Python process that has this folder on its PYTHONPATH."""

import mmap
import os
import resource
import sys
import traceback

import psutil

# These have their own code for macOS, so here they may go on asking Linux.
PORTABLE_LIBRARIES = ("psutil", "threadpoolctl")
MISSING = {
    os: ["sched_getaffinity", "sched_setaffinity", "posix_fadvise", "posix_fallocate", "POSIX_FADV_DONTNEED",
         "fdatasync", "copy_file_range", "splice", "memfd_create", "O_DIRECT", "O_TMPFILE"],
    mmap: ["MADV_HUGEPAGE", "MAP_POPULATE"],
    resource: ["prlimit"],
    psutil.Process: ["cpu_affinity", "cpu_num", "io_counters", "memory_maps", "rlimit"],
}  # fmt: skip
MISSING_FROM_LIBC = (
    "fallocate",
    "posix_fallocate",
    "posix_fadvise",
    "malloc_trim",
    "mremap",
    "sched_getaffinity",
)


def hide_kernel_files(path):
    if str(path).startswith(("/proc/", "/sys/")):
        packages = {
            frame.f_globals.get("__name__", "").split(".")[0] for frame, _ in traceback.walk_stack(None)
        }
        if packages.isdisjoint(PORTABLE_LIBRARIES):
            raise FileNotFoundError(2, "No such file or directory", str(path))


def audit(event, arguments):
    if event in ("open", "os.listdir", "os.scandir"):
        hide_kernel_files(arguments[0])
    elif event == "ctypes.dlsym" and arguments[1] in MISSING_FROM_LIBC:
        raise AttributeError(f"symbol not found: {arguments[1]}")


def readlink(path, original=os.readlink, **options):
    hide_kernel_files(path)
    return original(path, **options)


class Missing:
    def __get__(self, *_):
        raise AttributeError("resize")


class MapWithoutMremap(mmap.mmap):
    resize = Missing()


for owner, names in MISSING.items():
    for name in names:
        if hasattr(owner, name):
            delattr(owner, name)
os.readlink, os.process_cpu_count, mmap.mmap = readlink, os.cpu_count, MapWithoutMremap
sys.addaudithook(audit)
# The limit on open files that a Mac's shell starts with.
resource.setrlimit(resource.RLIMIT_NOFILE, (256, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
