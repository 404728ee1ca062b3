"""Whatever ends one rank must end the job soon, with its cause printed once."""

import errno
import mmap
import os
import signal
import sys
import time
from contextlib import contextmanager
from itertools import count
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse as sp

import mrmul
from oracles import assert_same_bits
from ranks import launch, mrmul_command, on_ranks

CAUSE = "this rank alone"
A = sp.random_array((60, 60), density=0.1, format="csr", rng=0)
ALLOCATIONS = [(np, "empty"), (np, "zeros"), (np, "concatenate"), (mmap, "mmap")]
WRITES = [(os, name) for name in ("pwrite", "fsync", "mkdir", "link", "rename", "replace")]


@contextmanager
def failing(calls, nth):
    """The nth of some calls raises. The list that this gives is then no longer empty."""
    counter, raised = count(1), []

    def counted(real, error):
        def call(*arguments, **named):
            if (
                sys._getframe(1).f_globals["__name__"].startswith(("mrmul", "pathlib"))
                and next(counter) == nth
            ):
                raised.append(error)
                raise error
            return real(*arguments, **named)

        return call

    with pytest.MonkeyPatch.context() as patch:
        for module, name in calls:
            error = OSError(errno.ENOSPC, CAUSE) if module is os else MemoryError(CAUSE)
            patch.setattr(module, name, counted(getattr(module, name), error))
        yield raised


def file_to_file(comm, name, **options):
    a = mrmul.read("a.mtx", comm)
    mrmul.matmul(a, a.T, out=name, **options)


def in_memory(comm):
    a = mrmul.DistMatrix.from_rows(A[30 * comm.rank :][:30], comm)
    mrmul.plan(a, a)
    product = mrmul.prepare(a, A)(a, A).T.map_rows(lambda rows, others: rows + others, a)
    return product.gather(), product @ np.ones(60), product.sum()


def on_arrays(comm):
    a = mrmul.DistMatrix.from_rows(A[30 * comm.rank :][:30], comm)
    x = mrmul.DistArray.from_rows(np.ones(20 + 20 * comm.rank), comm)
    return (mrmul.prepare(a, x)(a, x) + a.T @ x).gather()


def count_words(comm, **options):
    mrmul.run(mrmul.jobs.wordcount(), "a.mtx", "counts", comm=comm, reduce_tasks=2, overwrite=True, **options)


WORK = {
    "npz": lambda comm: file_to_file(comm, "c.npz", grid=(2, 2, 2), ledger=mrmul.Ledger()),
    "bands": lambda comm: file_to_file(comm, "c.bands", checkpoint="saved"),
    "memory": in_memory,
    "arrays": on_arrays,
    "job": count_words,
    "saved job": lambda comm: count_words(comm, checkpoint="saved"),
}


def fail_each_call(comm, name):
    if comm.rank == 0:
        mrmul.write("a.mtx", A)
    WORK[name](comm)
    failures = 0
    for calls, victim in [(ALLOCATIONS, 1), (WRITES, 1), (WRITES, 0)]:
        for nth in count(1):
            with failing(calls if comm.rank == victim else [], nth) as raised:
                try:
                    WORK[name](comm)
                    outcome = None
                except (OSError, MemoryError) as error:
                    outcome = type(error), str(error)
            assert comm.allgather(outcome) == [outcome] * 2
            assert outcome is None or CAUSE in outcome[1] or "No space left" in outcome[1], outcome
            failures += outcome is not None
            for output in Path().glob("c.*"):
                assert mrmul.read(output).nnz == (A @ A.T).nnz
            if not comm.bcast(raised, victim):
                break
    assert failures > 10


@pytest.mark.thorough
@pytest.mark.parametrize("name", WORK)
def test_any_allocation_or_write_that_fails_raises_on_all_ranks(tmp_path, name):
    on_ranks(2, fail_each_call, name, cwd=tmp_path, env={"MRMUL_BACKUPS": "0"})


SCRIPT = """
import sys, time, mrmul, scipy.sparse as sp
comm = mrmul.world()
def multiply():
    D = mrmul.DistMatrix.from_rows(sp.eye_array(3, 9), comm)
    return D @ D
{before}
if comm.rank {ranks}:
    {ending}
{others}
"""


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("before", "ranks", "ending", "others", "said"),
    [
        ("multiply()", "== 1", "sys.exit('no ' + 'config')", "multiply()", "no config"),
        ("", "== 0", "raise SystemExit('no ' + 'config')", "multiply()", "no config"),
        ("multiply()", "== 2", "sys.exit(0)", "multiply()", "rank 2 exited"),
        ("", "== 1", "sys.exit(3)", "comm.Barrier()", "rank 1 exited"),
        ("multiply()", "> 0", "1 / 0", "time.sleep(600)", "ZeroDivisionError"),
        ("", "> -1", "multiply().map_rows(lambda rows: 1 / (comm.rank - 1) * rows)", "", "ZeroDivisionError"),
    ],
)
def test_a_script_that_ends_on_some_ranks_ends_the_job(before, ranks, ending, others, said):
    script = SCRIPT.format(before=before, ranks=ranks, ending=ending, others=others)
    finished = launch([sys.executable, "-c", script], ranks=3, timeout=120)
    assert finished.returncode and finished.stderr.count(said) == 1, finished.stderr


@pytest.mark.thorough
@pytest.mark.parametrize("last", ["", "from mpi4py import MPI; MPI.Finalize()"])
def test_ranks_that_are_done_may_leave_before_the_others(last):
    before = "multiply()\ntry: sys.exit(1)\nexcept SystemExit: pass"
    others = f"time.sleep(6); print('done'); {last}"
    script = SCRIPT.format(before=before, ranks="> 0", ending="sys.exit()", others=others)
    finished = launch([sys.executable, "-c", script], ranks=3, timeout=120)
    assert (finished.returncode, finished.stdout) == (0, "done\n"), finished.stderr


def fail_beside_slow_work(comm):
    def slow_or_wrong(offset, line):
        time.sleep(0.01)
        yield line, 1 / (comm.rank - 1)

    with pytest.raises(ZeroDivisionError):
        mrmul.run(mrmul.Job(slow_or_wrong), "lines", "out", comm=comm, split_size=100_000)


def test_a_failure_does_not_wait_for_the_others_to_finish(tmp_path):
    (tmp_path / "lines").write_text("a\n" * 100_000)
    on_ranks(2, fail_beside_slow_work, cwd=tmp_path, timeout=200)  # rank 0's share takes 500 s
    assert os.listdir(tmp_path) == ["lines"]  # noqa: PTH208


@pytest.mark.thorough
def test_a_command_does_not_wait_for_a_rank_that_is_stuck(tmp_path):
    (tmp_path / "lines").write_text("a\nb\n")
    (tmp_path / "job.py").write_text(
        "import time, mrmul\njob = mrmul.Job(lambda offset, line: 1 / 0 if offset else time.sleep(600))"
    )
    finished = mrmul_command(
        *["run", "job.py", "lines", "-o", "out", "--split-size", "2"], ranks=2, cwd=tmp_path, timeout=200
    )
    assert finished.returncode == 1 and finished.stderr.count("ZeroDivisionError") == 1


def test_a_signal_that_comes_too_late_to_stop_the_work_is_passed_on(tmp_path, monkeypatch):
    heard, remove = [], os.rmdir
    earlier = signal.signal(signal.SIGTERM, lambda number, _: heard.append(number))

    def signalling(path, **named):
        if Path(path).name == "_mrmul":
            signal.raise_signal(signal.SIGTERM)
        remove(path, **named)

    monkeypatch.setattr(os, "rmdir", signalling)
    try:
        assert_same_bits(mrmul.matmul(A, A, checkpoint=tmp_path), A @ A)
    finally:
        signal.signal(signal.SIGTERM, earlier)
    assert heard == [signal.SIGTERM]


@pytest.mark.parametrize("start", ["threading.Thread(target=late).start()", "atexit.register(late)"])
def test_work_goes_on_after_the_main_thread_ends(tmp_path, start):
    script = f"""
import atexit, threading, time, mrmul, scipy.sparse as sp
A = sp.random_array((20000, 20000), density=0.0005, format="csr", rng=0)
def late():
    time.sleep(0.3)
    for name in "c.mtx", "c.bands":
        mrmul.write(name, mrmul.matmul(A, A, threads=2), threads=2)
        print(mrmul.read(name, threads=2).nnz == (A @ A).nnz)
{start}
"""
    finished = launch([sys.executable, "-c", script], cwd=tmp_path)
    assert finished.stdout.split() == ["True", "True"], finished.stderr
