"""Ending the whole job when one rank ends alone. MPI would leave the others waiting for it for ever."""

import atexit
import math
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from types import TracebackType
from typing import NoReturn

lazy from mpi4py import MPI

from mrmul.runtime.agreement import Agreement

# Time for a failure that all ranks share to reach rank 0, and for one rank's abort to reach the others.
_SECONDS_TO_YIELD = 1.0
_SECONDS_TO_FOLLOW = 5.0


def end_job(report: Callable[[], object], status: int = 1) -> NoReturn:
    """Print the cause and abort all ranks. Of several that come here together, only the lowest prints."""

    try:
        if MPI.COMM_WORLD.rank > 0:
            time.sleep(_SECONDS_TO_YIELD)
            for agreement in Agreement.live:
                agreement.sound_alarm()
            time.sleep(_SECONDS_TO_YIELD / 2)
            if any(agreement.has_alarm_from_below() for agreement in Agreement.live):
                time.sleep(_SECONDS_TO_FOLLOW)
    finally:
        try:
            report()
            sys.stdout.flush()
            sys.stderr.flush()
            time.sleep(0.1)  # or the launcher may drop what it has not forwarded yet
        finally:
            MPI.COMM_WORLD.Abort(status)


class _Exit(SystemExit):
    """Lets an exit handler know the status, which Python does not tell it."""

    status = 0

    def __getattribute__(self, name: str) -> object:
        value = super().__getattribute__(name)
        if name == "code" and sys._getframe().f_back is None:  # the interpreter asks, so nothing caught it
            _Exit.status = value if isinstance(value, int) else int(value is not None)
        return value


def _exit(status: object = None, /) -> NoReturn:
    raise _Exit(status)


def _leave(*_: object) -> None:
    """Wait for the other ranks to exit too, unless they still need this one, or it has failed."""

    with suppress(MPI.Exception):  # under ULFM, some have died
        if not Agreement.all_leave(_SECONDS_TO_FOLLOW if _Exit.status else math.inf):
            message = f"mrmul: error: rank {MPI.COMM_WORLD.rank} exited while other ranks were still at work"
            end_job(partial(print, message, file=sys.stderr), _Exit.status or 1)
    Agreement.live.clear()


@cache
def guard_exit() -> None:
    """From now on, an uncaught exception or an early exit of this rank ends the job."""

    print_traceback = sys.excepthook

    def abort(kind: type[BaseException], error: BaseException, traceback: TracebackType | None) -> None:
        end_job(partial(print_traceback, kind, error, traceback))

    sys.excepthook, sys.exit = abort, _exit
    atexit.register(_leave)
    # MPI_Finalize deletes this attribute first, so a program that calls it by hand leaves in the same way.
    MPI.COMM_SELF.Set_attr(MPI.Comm.Create_keyval(delete_fn=_leave), None)
