"""The command line: parse, call the Python API, print.

Command modules import the API lazily, so that `--help` stays quick.
"""

import os
import sys
from contextlib import nullcontext
from functools import partial

lazy from typer import TyperException

from mrmul.runtime import stopping
from mrmul.runtime.abort import end_job
from mrmul.runtime.agreement import Agreement
from mrmul.runtime.launch import launched_rank, world
from mrmul.runtime.options import Caller
from mrmul.runtime.survival import surviving
from mrmul.runtime.user_code import report_of
lazy from mrmul.cli.app import app
lazy from mrmul.runtime.progress import Progress

# What a user's mistake raises. Anything else is a fault of ours, and keeps its traceback.
_MISTAKES = (ValueError, OSError, OverflowError, MemoryError)
# No caller can catch an error here, so a rank that has one need not wait long for a busy rank.
_SECONDS_TO_AGREE = 5.0


def main() -> None:
    """Run a command, on every rank if a launcher started several."""
    # Idle BLAS threads spin on the cores that the kernels need.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")
    checkpointed = any(word.partition("=")[0] == "--checkpoint" for word in sys.argv[1:])
    if checkpointed:  # at once, since the imports and the reading take a while
        stopping.listen()
    Caller.is_command = True
    Agreement.patience = _SECONDS_TO_AGREE
    try:
        status = surviving(_command) if checkpointed else _command()
    except InterruptedError as stop:
        status = _fail(f"mrmul: {stop}", stopping.RUN_ME_AGAIN)
    except Exception as error:
        if not (report_of(error) or isinstance(error, _MISTAKES)):
            raise
        status = _fail(report_of(error) or f"mrmul: error: {_describe(error)}", status=1)
    sys.exit(status)


def _command() -> int | None:
    comm = world()
    Progress.by_default = True
    with nullcontext() if comm is None else Agreement.of(comm).together():
        try:
            return app(prog_name="mrmul", standalone_mode=False)
        except TyperException as error:
            return _fail(error.format_message() and f"mrmul: error: {error.format_message()}", status=2)


def _describe(error: Exception) -> str:
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return str(error) or "out of memory"


def _fail(message: str, status: int) -> int:
    """Print a message once: on rank 0 if the ranks have agreed on it, and otherwise here, ending the job."""
    report = partial(print, message.rstrip("\n"), file=sys.stderr, flush=True)
    if any(agreement.is_broken for agreement in Agreement.live):
        end_job(report, status)
    if launched_rank() == 0 and message:
        report()
    return status
