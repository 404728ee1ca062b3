"""Error reports for a job's own functions: the record at which one raised, and the user's traceback."""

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
    """Add `place()` and a traceback to any exception, in a form that can be pickled to the other ranks."""
    try:
        yield
    except (Exception, SystemExit) as error:
        if report_of(error):  # an inner block has named a more exact place
            raise
        note = f"Raised in {place()}"
        error.add_note(note)
        report = _user_traceback(error)
        if _can_be_sent(error):
            setattr(error, REPORT, report)
            raise
        substitute = RuntimeError(f"{type(error).__name__}: {error}")
        substitute.add_note(note)
        setattr(substitute, REPORT, report)
        raise substitute from error


def _user_traceback(error: BaseException) -> str:
    trace = traceback.TracebackException.from_exception(error)
    trace.stack[:] = [frame for frame in trace.stack[1:] if _PACKAGE not in Path(frame.filename).parents]
    return "".join(trace.format())


def _can_be_sent(error: BaseException) -> bool:
    if isinstance(error, SystemExit | StopIteration):  # each would end one rank's work in silence
        return False
    try:
        return getattr(pickle.loads(pickle.dumps(error)), "__notes__", None) == error.__notes__
    except Exception:
        return False
