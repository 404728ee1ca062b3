"""Finding out whether a launcher started this process, without loading MPI when none did."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from mrmul.runtime.abort import guard_exit

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm

# SLURM_NTASKS is no guide: a plain `python` in a batch script sees it too.
_SIZE_VARIABLES = ("OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS")
_RANK_VARIABLES = ("OMPI_COMM_WORLD_RANK", "PMI_RANK", "SLURM_PROCID")
_survivors: list[Intracomm] = []


def _first_set(variables: tuple[str, ...], default: int) -> int:
    return next((int(os.environ[name]) for name in variables if name in os.environ), default)


def launched_ranks() -> int:
    """How many processes the launcher says that it started."""
    return _first_set(_SIZE_VARIABLES, 1)


def launched_rank() -> int:
    """This process's rank, as the launcher tells it, or among the survivors once ranks have died."""
    if _survivors:
        return _survivors[-1].rank
    return _first_set(_RANK_VARIABLES, 0) if launched_ranks() > 1 else 0


def world() -> Intracomm | None:
    """All the ranks that `mpiexec`, `mpirun` or `srun` started, or None in a lone process.

    Pass it as `comm`, and one program runs both ways. It raises `OSError` if the launcher does not match the
    MPI library.
    """
    if _survivors:
        return _survivors[-1]
    ranks = launched_ranks()
    if ranks == 1:
        return None
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        raise OSError(
            f"{ranks} ranks were launched, but no MPI library loads. Load your cluster's MPI module, "
            "or install mrmul with its `mpich` extra."
        ) from error
    if MPI.COMM_WORLD.size == 1:
        library = MPI.get_vendor()[0]
        raise OSError(
            f"the launcher started {ranks} processes, but each is alone in its MPI world: the launcher does "
            f"not match the MPI library ({library}). Use that library's own mpiexec, or `srun --mpi=pmi2` "
            "for MPICH and `srun --mpi=pmix` for Open MPI, or name another library in MPI4PY_LIBMPI."
        )
    guard_exit()
    return MPI.COMM_WORLD


def has_lost_ranks() -> bool:
    """Whether the run has carried on after ranks died."""
    return bool(_survivors) and _survivors[-1].size < launched_ranks()


def replace_world(survivors: Intracomm) -> None:
    """From now on, these are all the ranks."""
    _survivors.append(survivors)
