"""How ranks learn that one of them has failed.

Every collective opens with the same small Allreduce, the vote. A rank that fails anywhere goes straight to the
next vote, so it meets the others whichever collective they reach, and all raise its exception.
"""

from __future__ import annotations

import math
import os
import pickle
import threading
import time
import traceback
from array import array
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import TYPE_CHECKING, ClassVar

lazy from mpi4py import MPI

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm, Request

_WORKING, _FAILED, _LEAVING = 1, 2, 4
# Most mistakes are made by all ranks at once. Waiting this long spares them the alarm, a message for each pair.
_SECONDS_TO_ALARM = 0.1
_SECONDS_AFTER_CTRL_C = 3.0
_SECONDS_BETWEEN_LOOKS = 0.01
_thread = threading.local()


class _Alarmed(BaseException):
    """Brings a busy rank to the vote. It passes through a job's own `except Exception`."""


def heed_alarm() -> None:
    """Call this between the steps of long work. It ends the work if another rank has failed."""
    if (agreement := getattr(_thread, "agreement", None)) and (now := time.monotonic()) > agreement.next_look:
        agreement.next_look = now + _SECONDS_BETWEEN_LOOKS
        if agreement.comm.Iprobe():
            raise _Alarmed


class Agreement:
    """The votes of a communicator's ranks, on a copy of it that nothing else uses. Get one from `of`."""

    live: ClassVar[list[Agreement]] = []
    patience: ClassVar[float] = math.inf
    """How long a rank that has failed waits for the others, before it raises alone."""

    def __init__(self, comm: Intracomm) -> None:
        self.comm = comm.Dup()
        self.is_broken = False
        """Whether this rank has left a collective half done, so that only an abort can free the others."""
        self.next_look = 0.0
        self._is_raising = False
        self._alarms: list[Request] = []
        self._votes = array("q", [0, 0])
        """The state of the ranks, and the flags that they raise."""
        Agreement.live.append(self)

    @staticmethod
    def of(comm: Intracomm) -> Agreement:
        """A communicator's agreement. Collective the first time that it sees each one."""
        if not isinstance(agreement := comm.Get_attr(_key()), Agreement):
            comm.Set_attr(_key(), agreement := Agreement(comm))
        return agreement

    def _close(self) -> None:
        with suppress(ValueError):
            Agreement.live.remove(self)
            self.comm.Free()

    @contextmanager
    def collective(self, flags: int = 0) -> Iterator[int]:
        """See `Group.collective`."""
        self._vote(_WORKING, flags).Wait()
        if self._votes[0] != _WORKING:
            raise self._exchange(None)
        yield self._votes[1]
        self.is_broken = False

    @contextmanager
    def together(self) -> Iterator[None]:
        """An exception in the block, on any rank, is raised on all. Blocks may nest, and hold collectives."""

        outer, _thread.agreement, self._is_raising = getattr(_thread, "agreement", None), self, False
        try:
            with suppress(_Alarmed):
                yield
            with self.collective():
                pass
        except BaseException as error:
            self.is_broken |= isinstance(error, MPI.Exception)
            if self._is_raising or self.is_broken or (agreed := self._fail(error)) is error:
                raise
            raise agreed from None
        finally:
            _thread.agreement = outer

    def _vote(self, state: int, flags: int = 0) -> Request:

        if self.is_broken:
            raise OSError("an earlier call was cut short on this rank, so the ranks are out of step")
        self._votes[0], self._votes[1], self.is_broken, self._is_raising = state, flags, True, False
        return self.comm.Iallreduce(MPI.IN_PLACE, self._votes, MPI.BOR)

    def _fail(self, error: BaseException) -> BaseException:
        """Tell the others of an exception, and return the one to raise."""
        vote = self._vote(_FAILED)
        if not _completes(vote, _SECONDS_TO_ALARM):
            self.sound_alarm()
            patience = self.patience if isinstance(error, Exception) else _SECONDS_AFTER_CTRL_C
            if not _completes(vote, math.inf if isinstance(error, InterruptedError) else patience):
                return error
        return self._exchange(error)

    def sound_alarm(self) -> None:
        """Call the ranks that are busy to the vote."""
        self._alarms = self._alarms or [self.comm.Isend(b"", rank) for rank in range(self.comm.size)]

    def has_alarm_from_below(self) -> bool:
        """Whether a lower rank has failed too."""
        self.comm.Iprobe()  # only to let messages in
        return any(map(self.comm.Iprobe, range(self.comm.rank)))

    def _exchange(self, own: BaseException | None) -> BaseException:
        """After a vote that was not clean, the exception of the lowest rank that has one."""
        if self._votes[0] & _LEAVING:
            if own is None:
                time.sleep(10)  # the rank that is leaving ends the job, and says why
            return own or OSError("another rank has exited")
        failed, sounded = zip(*self.comm.allgather((own is not None, bool(self._alarms))), strict=True)
        for rank in range(self.comm.size):
            if sounded[rank]:
                self.comm.Recv(bytearray(), rank)
        while self._alarms:
            self._alarms.pop().Wait()
        first = failed.index(True)
        own = own if first == self.comm.rank else None
        error, trace = self.comm.bcast(None if own is None else _portable(own), first)
        error.add_note(f"Raised on rank {first}:\n{trace}")
        self.is_broken, self._is_raising = False, True
        return error if own is None else own

    @staticmethod
    def all_leave(patience: float) -> bool:
        """At exit, whether the other ranks exit too within `patience` seconds, with no collective before that."""
        if any(agreement.is_broken for agreement in Agreement.live):
            return False
        waiting = {agreement: agreement._vote(_LEAVING) for agreement in Agreement.live}
        deadline = time.monotonic() + patience
        while waiting and time.monotonic() < deadline:
            for agreement in [one for one, vote in waiting.items() if _completes(vote, 0.01)]:
                if agreement._votes[0] != _LEAVING:
                    return False
                del waiting[agreement]
        return not waiting


@cache
def _key() -> int:
    os.register_at_fork(after_in_child=Agreement.live.clear)
    return MPI.Comm.Create_keyval(delete_fn=lambda _comm, _key, agreement: agreement._close())


def _completes(request: Request, seconds: float) -> bool:
    """Wait without spinning, which would take a core from the ranks that are waited for."""
    deadline = time.monotonic() + seconds
    while not request.Test():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.0005)
    return True


def _portable(error: BaseException) -> tuple[BaseException, str]:
    """The exception in a form that survives pickling, and its traceback."""
    trace = "".join(traceback.format_tb(error.__traceback__))
    try:
        return pickle.loads(pickle.dumps(error)), trace
    except Exception:
        return RuntimeError(f"{type(error).__name__}: {error}"), trace
