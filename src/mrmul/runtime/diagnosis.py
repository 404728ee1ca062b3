"""Checks of the machine, the MPI library and the launcher, each with its fix."""

import os
import shutil
import socket
import subprocess
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
lazy import mpi4py

from mrmul.runtime.launch import library_name, matching_srun
from mrmul.runtime.memory import format_size
from mrmul.runtime.shuffle import Message, shuffle
from mrmul.runtime.system import loaded_libraries, usable_cores
from mrmul.runtime.workspace import Workspace
from mrmul_kernels.compiler import cpu
from mrmul_kernels.compiler.cache import cache_folder

_SMALL_BUDGET = 2**28  # under this, ordinary products spill
_PROBE_BYTES = 2**25  # what a rank sends to time the shuffle
# Gigabit Ethernet's rate. A cluster's fast network gives each node many times more.
_SLOW_BYTES_A_SECOND = 125e6


class Check(NamedTuple):
    """One line of `mrmul doctor`. A `note` costs speed or a feature; what is `wrong` needs its fix."""

    topic: str
    seen: str
    verdict: Literal["ok", "note", "wrong"] = "ok"
    fix: str = ""


class _Resources(NamedTuple):
    """A rank's node, and the cores, threads and memory budget that it has there."""

    node: str
    cores: set[int]
    threads: int
    memory: int


def diagnose(workspace: Workspace) -> list[Check]:
    """Run every check. Collective, and every rank gets the same results."""
    group = workspace.group
    with group.together():
        node = os.environ.get("SLURMD_NODENAME") or socket.gethostname()
        own = _Resources(node, usable_cores(), workspace.threads, workspace.budget.limit)
        local = [*_check_mpi(group.size), _check_cpu(), _check_cache()]
    resources = group.allgather(own)
    checks = [*_merge([rank.node for rank in resources], group.allgather(local)), *_check_nodes(resources)]
    return [*checks, _check_memory(resources), _check_bandwidth(workspace, resources)]


def _merge(nodes: list[str], by_rank: list[list[Check]]) -> Iterator[Check]:
    """Each distinct result once, with the names of its nodes unless every rank had it."""
    seen_on: dict[Check, list[str]] = defaultdict(list)
    for node, checks in zip(nodes, by_rank, strict=True):
        for check in checks:
            seen_on[check].append(node)
    for check, names in seen_on.items():
        where = "" if len(names) == len(nodes) else f" (on {_listed(names)})"
        yield check._replace(seen=check.seen + where)


def _listed(names: list[str]) -> str:
    distinct = list(dict.fromkeys(names))
    return ", ".join(distinct[:4]) + (f" and {len(distinct) - 4} more" if len(distinct) > 4 else "")


def _check_mpi(ranks: int) -> Iterator[Check]:
    if ranks == 1:
        mpi4py.rc.initialize = False  # login nodes often cannot start MPI, and its name is enough
    try:
        from mpi4py import MPI
    except ImportError, RuntimeError:
        fix = "for several ranks, load your cluster's MPI module, or install mrmul with its `mpich` extra"
        yield Check("MPI", "no library loads", "note", fix)
        return
    vendor, version = library_name(), MPI.get_vendor()[1]
    yield Check("MPI", f"{vendor} {'.'.join(map(str, version))}, {_loaded_library()}")
    yield Check("launcher", f"its {ranks} ranks share one world") if ranks > 1 else _check_mpiexec(vendor)


def _loaded_library() -> Path | str:
    return next(
        (path.resolve() for path in loaded_libraries() if path.name.startswith("libmpi")), "linked in"
    )


def _check_mpiexec(vendor: str) -> Check:
    """Whether the mpiexec on the PATH is of the library's family. Nothing is launched."""
    is_open_mpi = vendor == "Open MPI"
    srun = matching_srun()
    fix = f"put the mpiexec of {vendor} first on the PATH, or use {srun}"
    if (mpiexec := shutil.which("mpiexec")) is None:
        return Check("launcher", "no mpiexec on the PATH", "note", fix)
    try:
        banner = subprocess.run([mpiexec, "--version"], capture_output=True, timeout=30).stdout
    except OSError, subprocess.TimeoutExpired:
        return Check("launcher", f"{mpiexec} does not run", "wrong", fix)
    of_open_mpi = b"Open MPI" in banner or b"OpenRTE" in banner
    if not (of_open_mpi or b"HYDRA" in banner or b"Intel" in banner):
        return Check("launcher", f"{mpiexec} is of an unknown kind", "note", "run mrmul doctor under it")
    if of_open_mpi != is_open_mpi:
        return Check("launcher", f"{mpiexec} does not match {vendor}", "wrong", fix)
    return Check("launcher", f"{mpiexec} matches; under SLURM use {srun}")


def _check_cpu() -> Check:
    offered = {"AVX2": cpu.AVX2, "AVX-512": cpu.AVX512, "VBMI2": cpu.BYTE_COMPRESS}
    seen = f"{cpu.CPU_NAME}, with {', '.join(name for name in offered if offered[name]) or 'no AVX2'}"
    if forced := [name for name in ("NUMBA_CPU_NAME", "NUMBA_CPU_FEATURES") if name in os.environ]:
        return Check("CPU", seen, "note", f"unset {' and '.join(forced)}, to compile for this very CPU")
    return Check("CPU", seen)


def _check_cache() -> Check:
    folder = cache_folder()
    try:
        kernels = len(list(folder.glob("*.kernel")))
        nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError:
        fix = "name a writable folder in MRMUL_CACHE_DIR, or each run compiles what it lacks"
        return Check("cache", f"{folder} is not writable", "wrong", fix)
    if not kernels:
        return Check("cache", f"{folder} is empty", "note", "run `mrmul warm` on a compute node")
    return Check("cache", f"{folder} holds {kernels:,} kernels")


def _check_nodes(resources: list[_Resources]) -> Iterator[Check]:
    """Compare threads with cores, once for each set of nodes that have the same counts."""
    by_node: dict[str, list[_Resources]] = defaultdict(list)
    for rank in resources:
        by_node[rank.node].append(rank)
    alike: dict[tuple[int, int, int], list[str]] = defaultdict(list)
    for node, here in by_node.items():
        cores = set().union(*(rank.cores for rank in here))
        alike[len(here), sum(rank.threads for rank in here), len(cores)].append(node)
    for (ranks, threads, usable), nodes in alike.items():
        counts = ((ranks, "rank"), (threads, "thread"), (usable, "core"))
        seen = "{}: {}, {} in all, {}".format(
            _listed(nodes), *(f"{n} {noun}{'s' * (n > 1)}" for n, noun in counts)
        )
        if threads > usable:
            fix = "start fewer ranks on a node, lower MRMUL_THREADS, or give each rank more cores"
            yield Check("nodes", seen, "wrong", fix)
        elif "OMPI_COMM_WORLD_SIZE" in os.environ and usable < (os.cpu_count() or 0):
            yield Check("nodes", seen, "note", "for the node's other cores, add `--bind-to none`")
        else:
            yield Check("nodes", seen)


def _check_memory(resources: list[_Resources]) -> Check:
    least = min(rank.memory for rank in resources)
    seen = f"a budget of {format_size(least)} a rank"
    if least < _SMALL_BUDGET:
        return Check("memory", seen, "note", "ask for more (sbatch --mem), or start fewer ranks on a node")
    return Check("memory", seen)


def _check_bandwidth(workspace: Workspace, resources: list[_Resources]) -> Check:
    """Time the real shuffle, as the best of three on the slowest rank."""
    group = workspace.group
    if group.size == 1:
        return Check("Alltoallv", "not measured: run mrmul doctor under mpiexec or srun")
    each = min(_PROBE_BYTES, *(rank.memory // 4 for rank in resources)) // (group.size - 1)
    outbox = dict.fromkeys(range(group.size), (Message((), (np.ones(each, np.uint8),)),))
    timings = []
    for _ in range(3):
        began = time.perf_counter()
        shuffle(group, outbox)
        timings.append(max(group.allgather(time.perf_counter() - began)))
    rate = each * (group.size - 1) / min(timings)
    seen = f"{format_size(rate)}/s out of each rank"
    nodes = len({rank.node for rank in resources})
    if nodes > 1 and rate * group.size / nodes < _SLOW_BYTES_A_SECOND:
        fix = "use the cluster's own MPI, which knows its fast network, in place of the `mpich` extra"
        return Check("Alltoallv", seen, "note", fix)
    return Check("Alltoallv", seen)
