"""Ending the whole job when one rank ends alone."""

from __future__ import annotations

import sys
from functools import cache
from types import TracebackType


@cache
def guard_exit() -> None:
    """Make an exception that ends one rank end them all; otherwise the rest would wait for it for ever."""
    from mpi4py import MPI

    report = sys.excepthook

    def report_and_abort(
        kind: type[BaseException], error: BaseException, traceback: TracebackType | None
    ) -> None:
        report(kind, error, traceback)
        sys.stderr.flush()
        MPI.COMM_WORLD.Abort(1)

    sys.excepthook = report_and_abort
