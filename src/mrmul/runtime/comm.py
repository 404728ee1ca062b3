"""The ranks that work together, and their small collectives. Bulk data goes through `shuffle`.

Each public call runs inside `together`, its one failure boundary, so code below it may simply raise on any rank.
"""

from __future__ import annotations

import pickle
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import TYPE_CHECKING

import numpy as np
lazy from mpi4py import MPI

from mrmul.runtime.abort import guard_exit
from mrmul.runtime.agreement import Agreement
from mrmul.runtime.launch import world
from mrmul.runtime.system import usable_cores

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm

_NOTHING_TO_AGREE = nullcontext()
_VOTE_BYTES = 16
_DIGEST_BITS = 2**31 - 1
# Open MPI counts in 32 bits.
_BYTES_AT_ONCE = 2**30


class Group:
    """A communicator's ranks, or one process that never loads MPI. Get one from `Group.of`."""

    def __init__(self, comm: Intracomm | None) -> None:
        self.comm = comm
        self.rank = 0 if comm is None else comm.rank
        self.size = 1 if comm is None else comm.size
        self.ranks_on_node = 1
        self.control_bytes = 0
        """What this rank has sent so far to keep the ranks in step: votes, counts and the headers of messages."""
        self._core_share: int | None = None
        self._agreement: Agreement | None = None
        if comm is not None:
            world()  # which refuses a launcher that does not match the library
        if comm is not None and self.size > 1:
            guard_exit()
            self._agreement = Agreement.of(comm)
            with self.collective():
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

        node = comm.Split_type(MPI.COMM_TYPE_SHARED)
        mine = usable_cores()
        neighbours = node.allgather(mine)
        node.Free()
        self.ranks_on_node = len(neighbours)
        self._core_share = max(1, len(mine) // sum(bool(mine & cores) for cores in neighbours))

    @property
    def cores(self) -> int:
        """This rank's share of the cores that it may run on."""
        return self._core_share or len(usable_cores())

    def together(self) -> AbstractContextManager[None]:
        """An exception in the block, on any rank, is raised on all. Blocks may nest, and hold collectives."""
        return _NOTHING_TO_AGREE if self._agreement is None else self._agreement.together()

    def collective(self, flags: int = 0) -> AbstractContextManager[int]:
        """Wrap MPI calls that every rank makes. If a rank has failed, its exception is raised instead.

        It gives the bits that are set in any rank's `flags`.
        """
        if self._agreement is None:
            return nullcontext(flags)
        self.control_bytes += _VOTE_BYTES * (self.size - 1).bit_length()
        return self._agreement.collective(flags)

    def is_same(self, digest: int) -> bool:
        """Whether every rank has this digest, of which 31 bits count."""
        bits = (digest & _DIGEST_BITS) << 31 | ~digest & _DIGEST_BITS
        with self.collective(bits) as of_all:
            return of_all == bits

    def barrier(self) -> None:
        """Wait for all ranks."""
        with self.collective():
            pass

    def allgather[T](self, value: T) -> list[T]:
        """Every rank's small value, in rank order."""
        if self.comm is None:
            return [value]
        pickled = pickle.dumps(value)
        self.control_bytes += (len(pickled) + _VOTE_BYTES) * (self.size - 1)
        with self.collective():
            gathered = self.comm.allgather(pickled)
        return list(map(pickle.loads, gathered))

    def alltoall(self, numbers: np.ndarray) -> np.ndarray:
        """Give rank r the row `numbers[r]`, and return the row that each rank gave this one."""
        if self.comm is None:
            return numbers
        self.control_bytes += numbers.nbytes // self.size * (self.size - 1)
        given = np.empty_like(numbers)
        with self.collective():
            self.comm.Alltoall(numbers, given)
        return given

    def fill_in(self, whole: np.ndarray, starts: np.ndarray) -> None:
        """Give every rank the rows starts[r]..starts[r + 1] of a contiguous array that rank r has written."""
        if self.comm is None or not whole.size:
            return

        flat, cuts = whole.reshape(-1).view(np.uint8), starts * (whole.nbytes // len(whole))
        with self.collective():
            for start in range(0, flat.size, _BYTES_AT_ONCE):
                edges = (cuts - start).clip(0, _BYTES_AT_ONCE)
                self.comm.Allgatherv(
                    MPI.IN_PLACE, (flat[start:], (np.diff(edges).tolist(), edges[:-1].tolist()))
                )

    def on_first[T](self, work: Callable[[], T]) -> T:
        """Do something on rank 0 alone, and give every rank its small result or its exception."""
        if self.comm is None:
            return work()
        result = work() if self.rank == 0 else None
        with self.collective():
            return self.comm.bcast(result)

    def sum(self, counts: np.ndarray) -> np.ndarray:
        """The element-wise sum of an array over the ranks."""
        if self.comm is None:
            return counts
        own, total = np.ravel(counts), np.empty(counts.shape, counts.dtype)
        step = _BYTES_AT_ONCE // own.itemsize
        self.control_bytes += 2 * own.nbytes * (self.size - 1) // self.size
        with self.collective():
            for start in range(0, own.size, step):
                self.comm.Allreduce(own[start : start + step], total.reshape(-1)[start : start + step])
        return total


@cache
def _group_key() -> int:
    return MPI.Comm.Create_keyval()


ALONE = Group(None)
