"""Timing a feature through Python and the command line, in this process or on ranks that stay up."""

import io
import json
import shutil
import sys
import time
from collections import Counter
from contextlib import ExitStack, contextmanager, redirect_stderr
from functools import cache
from pathlib import Path
from unittest.mock import patch

import typer

import jobs_ranks
import mrmul
from doors_cases import CASES, Product
from mrmul.cli.app import app
from mrmul.io import read, write
from mrmul.io.write import MatrixWriter
from racing import best_times

# A product is written in waves while it runs, so only a clock inside these calls can tell the two apart.
_FILE_CALLS = {
    "read": [(read, "_read_operands")],
    "write": [(MatrixWriter, "add"), (write, "_finish")],
}


class Stopwatch:
    """Times calls that write to `output`, less what they spend in the calls that are set apart."""

    def __init__(self, output, comm=None):
        self._output, self._comm = output, comm
        self._spent = Counter()
        self.apart = {}
        """The least seconds that a run has spent in each kind of call."""

    def best(self, **contenders):
        return best_times(contenders, self._lap)

    @contextmanager
    def setting_apart(self, calls):
        with ExitStack() as patches:
            for kind, places in calls.items():
                for owner, name in places:
                    patches.enter_context(patch.object(owner, name, self._timed(kind, getattr(owner, name))))
            yield

    def _timed(self, kind, function):
        def timed(*arguments, **options):
            began = time.perf_counter()
            result = function(*arguments, **options)
            self._spent[kind] += time.perf_counter() - began
            return result

        return timed

    def _slowest(self, seconds):
        return max(self._comm.allgather(seconds)) if self._comm else seconds

    def _lap(self, seconds):
        """`best_times` calls this with 0 before each run, and then with the run's time."""
        if not seconds and not (self._comm and self._comm.rank):
            shutil.rmtree(self._output) if self._output.is_dir() else self._output.unlink(missing_ok=True)
        spent, self._spent = self._spent, Counter()
        for kind in sorted(spent):
            self.apart[kind] = min(self._slowest(spent[kind]), self.apart.get(kind, float("inf")))
        return self._slowest(seconds - spent.total())


@cache
def _commands():
    """Built once in a process, so it is part of the start-up."""
    return typer.main.get_command(app)


def _call_command(words):
    with redirect_stderr(io.StringIO()):
        _commands().main(list(map(str, words)), "mrmul", standalone_mode=False)


def through_doors(name, folder, comm=None):
    """Each door's seconds, the command's seconds in files, and the size of each door's result.

    A lone process times the rival too.
    """
    case, counts = CASES[name], {}
    watch, python = Stopwatch(folder / case.output, comm), case.python_call(folder, comm)
    with ExitStack() as stack:
        rival = {} if comm else {"rival": stack.enter_context(case.rival_call(folder))}
        seconds = watch.best(**rival, Python=python)
    is_product = isinstance(case, Product)
    if is_product:
        counts = {door: case.count(folder, call()) for door, call in {**rival, "Python": python}.items()}
    words = case.command(folder, comm)
    with watch.setting_apart(_FILE_CALLS if is_product else {}):
        seconds |= watch.best(command=lambda: _call_command(words))
    counts["command"] = case.count(folder, None)
    return seconds, watch.apart, counts


@contextmanager
def started_ranks():
    """Start two ranks, and give `through_doors` on them."""
    with jobs_ranks.serving(__file__) as ask:
        yield lambda name, folder: json.loads(ask(json.dumps([name, str(folder)])))


def _next_request(comm):
    """Ranks wait asleep, since a blocking MPI call would spin on a core that the lone doors need."""
    line = sys.stdin.readline() if comm.rank == 0 else None
    arrived = comm.Ibarrier()
    while not arrived.Test():
        time.sleep(0.02)
    return comm.bcast(line)


def _serve(comm):
    if comm.rank == 0:
        print("ready", flush=True)
    while line := _next_request(comm):
        name, folder = json.loads(line)
        figures = through_doors(name, Path(folder), comm)
        comm.Barrier()  # the reply lets the folder be removed
        if comm.rank == 0:
            print(json.dumps(figures), flush=True)


if __name__ == "__main__":
    _serve(mrmul.world())
