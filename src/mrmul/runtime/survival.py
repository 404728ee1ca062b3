"""Carrying on after a rank dies, where MPI allows it (ULFM)."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

lazy from mpi4py import MPI

from mrmul.runtime.agreement import Agreement
from mrmul.runtime.launch import replace_world, world

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm


def _is_fault_tolerant() -> bool:
    """Whether Open MPI's launcher was given `--with-ft ulfm`."""
    return os.environ.get("OMPI_MCA_mpi_ft_enable", "").lower() in ("1", "true")  # noqa: SIM112


def surviving[T](work: Callable[[], T]) -> T | None:
    """Call `work`, and again on the survivors each time that ranks die. Collective over `world()`.

    It must take its ranks from `world()`, its input from files and its finished tasks from a checkpoint, and
    end with a collective call. Without ULFM it is simply called.
    """
    if not _is_fault_tolerant():
        return work()
    # Otherwise the survivors may wait for the dead as they exit.
    os.environ.setdefault("OMPI_MCA_async_mpi_finalize", "1")
    if (comm := world()) is None:
        return work()
    while True:
        result, failure, finished = None, None, False
        try:
            result, finished = work(), True
        except Exception as error:
            failure = None if _is_a_death(error) else error
            for waited_on in (comm, *(agreement.comm for agreement in Agreement.live)):
                waited_on.Revoke()  # frees the ranks that wait for this one
        Agreement.live.clear()
        before = comm.size
        comm, any_finished = _regroup(comm, finished)
        replace_world(comm)
        if any_finished:
            return result
        if comm.size == before:
            _raise_everywhere(comm, failure)
        if comm.rank == 0:
            lost = f"lost {before - comm.size} of {before} ranks"
            print(f"mrmul: {lost}; the others carry on from the checkpoint", file=sys.stderr, flush=True)


def _is_a_death(error: Exception) -> bool:
    deaths = MPI.ERR_PROC_FAILED, MPI.ERR_PROC_FAILED_PENDING, MPI.ERR_REVOKED
    return isinstance(error, MPI.Exception) and error.Get_error_class() in deaths


def _regroup(comm: Any, finished: bool) -> tuple[Intracomm, bool]:
    """The ranks that still live, and whether any of them got to the end."""
    while True:
        comm = comm.Shrink()
        try:
            return comm, not comm.Agree(not finished)
        except Exception as error:
            if not _is_a_death(error):
                raise


def _raise_everywhere(comm: Intracomm, failure: Exception | None) -> None:
    """No rank died. Revoking may have kept some from hearing of the exception."""
    with Agreement.of(comm).together():
        if failure is not None:
            raise failure
    raise OSError("MPI reported a failed rank, but all still answer: run the same again to carry on")
