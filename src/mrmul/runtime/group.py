"""The ranks that work together, and their small collectives. Bulk data goes through `shuffle`."""

from __future__ import annotations

import os
import pickle
import traceback
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from mrmul.runtime.abort import guard_exit
from mrmul.runtime.launch import world

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm

T = TypeVar("T")


class Group:
    """A communicator's ranks, or one process that never loads MPI. Get one from `Group.of`."""

    def __init__(self, comm: Intracomm | None) -> None:
        self.comm = comm
        self.rank = 0 if comm is None else comm.rank
        self.size = 1 if comm is None else comm.size
        self.ranks_on_node = 1
        self._core_share: int | None = None
        if comm is not None:
            world()  # which refuses a launcher that does not match the library
        if comm is not None and self.size > 1:
            guard_exit()
            self._share_node(comm)

    @staticmethod
    def of(comm: Intracomm | None) -> Group:
        """The group of a communicator. Collective the first time that it sees each one."""
        if comm is None:
            return ALONE
        if not hasattr(comm, "Get_attr"):
            raise TypeError(f"comm must be an mpi4py communicator or None, not {type(comm).__name__}")
        group = comm.Get_attr(_group_key())
        if not isinstance(group, Group):
            group = Group(comm)
            comm.Set_attr(_group_key(), group)
        return group

    def _share_node(self, comm: Intracomm) -> None:
        from mpi4py import MPI

        node = comm.Split_type(MPI.COMM_TYPE_SHARED)
        mine = os.sched_getaffinity(0)
        neighbours = node.allgather(mine)
        node.Free()
        self.ranks_on_node = len(neighbours)
        self._core_share = max(1, len(mine) // sum(bool(mine & cores) for cores in neighbours))

    @property
    def cores(self) -> int:
        """This rank's share of the cores that it may run on."""
        return self._core_share or len(os.sched_getaffinity(0))

    def allgather(self, value: T) -> list[T]:
        """Every rank's small value, in rank order."""
        return [value] if self.comm is None else self.comm.allgather(value)

    def alltoall(self, values: list[T]) -> list[T]:
        """Give `values[r]`, a small value, to rank r, and return what each rank gave this one."""
        return values if self.comm is None else self.comm.alltoall(values)

    def broadcast(self, value: T) -> T:
        """Rank 0's small value."""
        return value if self.comm is None else self.comm.bcast(value)

    def on_first(self, work: Callable[[], T]) -> T:
        """Do something on rank 0 alone, and give every rank its small result or its exception."""
        result: Any = None
        with self.together():
            if self.rank == 0:
                result = work()
        return self.broadcast(result)

    def sum(self, counts: np.ndarray) -> np.ndarray:
        """The element-wise sum of an array over the ranks."""
        if self.comm is None:
            return counts
        total = np.empty(counts.shape, counts.dtype)
        self.comm.Allreduce(np.ascontiguousarray(counts), total)
        return total

    def together(self) -> AbstractContextManager[None]:
        """Run local work so that an exception on any rank is raised on all. No collectives inside."""
        return nullcontext() if self.size == 1 else self._sharing_failure()

    @contextmanager
    def _sharing_failure(self) -> Iterator[None]:
        failure = None
        try:
            yield
        except Exception as error:
            failure = error
        if not self.sum(np.array([failure is not None], np.int32))[0]:
            return
        sent: list[Any] = self.allgather(None if failure is None else _portable(failure))
        first = next(rank for rank, error in enumerate(sent) if error is not None)
        if first == self.rank and failure is not None:
            raise failure
        shared, trace = sent[first]
        shared.add_note(f"Raised on rank {first}:\n{trace}")
        raise shared


def _portable(error: Exception) -> Any:
    """The exception in a form that survives pickling, and its traceback."""
    trace = "".join(traceback.format_tb(error.__traceback__))
    try:
        return pickle.loads(pickle.dumps(error)), trace
    except Exception:
        return RuntimeError(f"{type(error).__name__}: {error}"), trace


@cache
def _group_key() -> int:
    from mpi4py import MPI

    return MPI.Comm.Create_keyval()


ALONE = Group(None)
