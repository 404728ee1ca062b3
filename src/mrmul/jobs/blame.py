"""Saying where a job's own function failed."""

from __future__ import annotations

import pickle
import reprlib
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from mrmul.runtime.user_code import REPORT, report_of

_PACKAGE = Path(__file__).parent
_brief = reprlib.Repr()
_brief.maxstring = _brief.maxother = 200
brief = _brief.repr
"""A key's `repr`, cut short if it is long."""


@contextmanager
def blaming(place: Callable[[], str]) -> Iterator[None]:
    """Note `place()` on any exception, and make it one that reaches the other ranks whole."""
    try:
        yield
    except (Exception, SystemExit) as error:
        if report_of(error):
            raise
        note = f"Raised in {place()}"
        error.add_note(note)
        report = _format(error)
        if _travels(error):
            setattr(error, REPORT, report)
            raise
        substitute = RuntimeError(f"{type(error).__name__}: {error}")
        substitute.add_note(note)
        setattr(substitute, REPORT, report)
        raise substitute from error


def _format(error: BaseException) -> str:
    trace = traceback.TracebackException.from_exception(error)
    trace.stack[:] = [frame for frame in trace.stack[1:] if _PACKAGE not in Path(frame.filename).parents]
    return "".join(trace.format())


def _travels(error: BaseException) -> bool:
    if isinstance(error, SystemExit | StopIteration):  # each would end one rank's work in silence
        return False
    try:
        return getattr(pickle.loads(pickle.dumps(error)), "__notes__", None) == error.__notes__
    except Exception:
        return False
