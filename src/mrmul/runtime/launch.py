"""Finding this process's MPI world. The launchers' variables tell if it has one, without loading MPI."""

from __future__ import annotations

import os
import sys
from typing import TYPE_CHECKING, NamedTuple

lazy from mpi4py import MPI

from mrmul.runtime.abort import guard_exit
from mrmul.runtime.agreement import Agreement
from mrmul.runtime.system import process_status, process_title

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm


class _Variables(NamedTuple):
    """The names of the variables that a launcher sets. Some name no size, or only that of this node."""

    rank: str
    size: str = ""
    size_on_node: str = ""


class _Launch(NamedTuple):
    """What the launcher tells this process. Unless `is_counted`, `ranks` is only a lower bound."""

    rank: int = 0
    ranks: int = 1
    is_counted: bool = True


# Variables are inherited, so a launcher comes before those that it may run inside.
_LAUNCHERS = (
    _Variables("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),  # Open MPI
    _Variables("MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE"),  # MVAPICH
    _Variables("MPIRUN_RANK", "MPIRUN_NPROCS"),  # its mpirun_rsh
    _Variables("PMI_ID", size_on_node="MPI_LOCALNRANKS"),  # Hydra with -pmi-port
    _Variables("PMI_RANK", "PMI_SIZE"),  # Hydra, of MPICH and Intel MPI
    _Variables("JSM_NAMESPACE_RANK", "JSM_NAMESPACE_SIZE"),  # jsrun
    _Variables("FLUX_TASK_RANK", "FLUX_JOB_SIZE"),
    _Variables("PALS_RANKID", size_on_node="PALS_LOCAL_SIZE"),
    _Variables("ALPS_APP_PE"),  # aprun
    _Variables("PMIX_RANK"),
    # SLURM_NTASKS is no guide: a plain `python` in a batch script sees it too.
    _Variables("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
)
_survivors: list[Intracomm] = []
"""The world after each loss of ranks, the latest last."""


def _number(variable: str) -> int | None:
    text = os.environ.get(variable, "")
    return int(text) if text.isdecimal() else None


def _launch() -> _Launch:
    """The launch that this process belongs to, by the innermost launcher's variables."""
    for launcher in _LAUNCHERS:
        rank, size = _number(launcher.rank), _number(launcher.size)
        if (rank is None and size is None) or _is_misleading(launcher.rank):
            continue
        rank = rank or 0
        return _Launch(rank, max(rank + 1, size or _number(launcher.size_on_node) or 1), size is not None)
    return _Launch()


def _is_misleading(rank_variable: str) -> bool:
    """Whether a rank variable may be inherited from a SLURM step of which this process is not a task."""
    in_step = "SLURM_STEP_NUM_TASKS" in os.environ
    if rank_variable == "SLURM_PROCID":
        return not in_step or _is_in_slurm_shell()
    # What `srun --mpi` sets may be left from an outer step, while SLURM_PROCID is always the innermost's.
    if rank_variable in ("PMI_RANK", "PALS_RANKID"):
        return in_step and "PMI_JOBID" in os.environ and not _is_under_hydra()
    return in_step and rank_variable == "PMIX_RANK" and _has_slurms_pmix()


def _is_under_hydra() -> bool:
    return "MPI_LOCALRANKID" in os.environ


def _has_slurms_pmix() -> bool:
    return os.environ.get("PMIX_NAMESPACE", "").startswith("slurm.")


def _is_in_slurm_shell() -> bool:
    """Whether this is a command of a shell from `srun --pty`, or of a batch script submitted from one.

    The tasks of an `srun` typed in that shell have the same variables, so the task's process must decide.
    """
    if "SLURM_PTY_PORT" not in os.environ or _number("SLURM_PROCID"):
        return False
    if (task := _number("SLURM_TASK_PID")) is None:
        return True
    if (status := process_status(task)) is None:  # a container may hide the task
        return os.isatty(0)
    if not status.has_terminal:
        return ".batch]" in process_title(status.parent)  # as in `slurmstepd: [JOB.batch]`
    # Job control tells a shell from `srun --pty PROGRAM`, whose tasks are ranks.
    return os.getpgrp() != status.process_group or status.ignores_suspend


def is_launched() -> bool:
    """Whether this process may be one of several ranks. It never loads MPI."""
    launch = _launch()
    return launch.ranks > 1 or not launch.is_counted


def launched_ranks() -> int:
    """How many processes the launcher started. If it does not say, MPI is loaded and asked."""
    launch = _launch()
    return launch.ranks if launch.is_counted else max(launch.ranks, _load_world().size)


def launched_rank() -> int:
    """This process's rank, as the launcher tells it, or among the survivors once ranks have died."""
    return _survivors[-1].rank if _survivors else _launch().rank


def world() -> Intracomm | None:
    """All the ranks that `mpiexec`, `srun` or another launcher started, or None in a lone process.

    Pass it as `comm`, and one program runs both ways. It raises `OSError` if the launcher does not match the
    MPI library.
    """
    if _survivors:
        return _survivors[-1]
    if not is_launched():
        return None
    starts_mpi = "mpi4py.MPI" not in sys.modules
    if (comm := _load_world()).size > 1:
        guard_exit()
        if starts_mpi:  # which all ranks do together, so from here on they can tell if one exits
            Agreement.of(comm)
        return comm
    if (launch := _launch()).ranks == 1:
        return None
    mismatch = (
        f"the launcher started {'' if launch.is_counted else 'at least '}{launch.ranks} processes, but each "
        f"is alone in its MPI world: the launcher does not match the MPI library ({library_name()}). Use "
        f"that library's own mpiexec, or {matching_srun()}, or name another library in MPI4PY_LIBMPI."
    )
    if launch.rank and not launch.is_counted:  # rank 0, which reports errors, may take itself to be alone
        print(f"mrmul: rank {launch.rank}: {mismatch}", file=sys.stderr, flush=True)
    raise OSError(mismatch)


def _load_world() -> Intracomm:
    if _is_under_hydra():  # MPICH aborts or hangs on what an outer `srun --mpi` has left
        if _has_slurms_pmix():
            del os.environ["PMIX_NAMESPACE"]
        if "PMI_ID" in os.environ and "PMI_JOBID" in os.environ:
            os.environ.pop("PMI_FD", None)
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        raise OSError(
            "a launcher started this process, but no MPI library loads. Load your cluster's MPI module, "
            "or install mrmul with its `mpich` extra."
        ) from error
    return MPI.COMM_WORLD


def library_name() -> str:
    """The name of the MPI library. Asking for it loads the library."""

    return "Cray MPICH" if "CRAY MPICH" in MPI.Get_library_version() else MPI.get_vendor()[0]


def matching_srun() -> str:
    """The `srun` command that suits the MPI library, as it is quoted in a message."""
    return {
        "Open MPI": "`srun --mpi=pmix`",
        "Cray MPICH": "`srun --mpi=cray_shasta`",
        "Intel MPI": "`srun --mpi=pmi2` with the path of SLURM's libpmi2.so in I_MPI_PMI_LIBRARY",
    }.get(library_name(), "`srun --mpi=pmi2`")


def has_lost_ranks() -> bool:
    """Whether the run has carried on after ranks died."""
    return bool(_survivors) and _survivors[-1].size < launched_ranks()


def replace_world(survivors: Intracomm) -> None:
    """Make `world` return the ranks that are left after others have died."""
    _survivors.append(survivors)
