"""mrmul's side of the benchmark of general jobs: two ranks that start first, and run when told to."""

import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import mrmul
from ranks import ENVIRONMENT, mpiexec

RANKS = 2


def split_line(offset, line):
    for word in line.split():
        yield word, 1


def sum_counts(word, counts):
    yield word, sum(counts)


@contextmanager
def serving(script, *arguments):
    """Start a script on the ranks. Once it is ready, give the function that sends a line and returns its reply."""
    command = [*mpiexec(RANKS), sys.executable, script, *arguments]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, env={**os.environ, **ENVIRONMENT}, text=True, **pipes) as ranks:

        def ask(line):
            print(line, file=ranks.stdin, flush=True)
            return ranks.stdout.readline()

        assert ranks.stdout.readline() == "ready\n"
        yield ask


@contextmanager
def started(job, inputs, output, memory=""):
    """Start the ranks, and give the function that runs the job and returns a rank's peak memory in bytes."""
    with serving(__file__, job, memory, output, *inputs) as ask:
        yield lambda: int(ask(""))


def _peak_memory():
    """Unlike getrusage's, this figure does not start from that of the parent process."""
    status = Path("/proc/self/status").read_text().split()
    return int(status[status.index("VmHWM:") + 1]) * 1024


def _serve(name, memory, output, *inputs):
    from mrmul import jobs

    comm = mrmul.world()
    per_record = mrmul.Job(map=split_line, reduce=sum_counts, combine=sum_counts)
    job = per_record if name == "records" else getattr(jobs, name)()
    jobs.warm()
    comm.Barrier()
    if comm.rank == 0:
        print("ready", flush=True)
    while comm.bcast(sys.stdin.readline() if comm.rank == 0 else None):
        mrmul.run(job, inputs, output, comm=comm, memory=memory or None)
        peak = max(comm.allgather(_peak_memory()))
        if comm.rank == 0:
            print(peak, flush=True)


if __name__ == "__main__":
    _serve(*sys.argv[1:])
