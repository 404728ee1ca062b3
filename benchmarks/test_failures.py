"""What checkpoints cost, and what backup tasks save."""

import json
import os
import shutil
import time
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse as sp

import mrmul
from mrmul.jobs import add_up
from mrmul.runtime.checkpoint import backups
from mrmul.spgemm import passes
from mrmul.spgemm.sinks import ToCheckpoint
from ranks import on_ranks

SLOWDOWN = 10


def random_rows(size, per_row):
    return sp.random_array((size, size), density=per_row / size, rng=0, format="csr")


def band(size, width):
    return sp.diags_array(
        [1.5] * (2 * width + 1), offsets=range(-width, width + 1), shape=(size, size)
    ).tocsr()


# The long ones take a second or more on two cores.
PRODUCTS = {
    "random, rows of 20": lambda: random_rows(100_000, 20),
    "band of 61": lambda: band(250_000, 30),
    "long random, rows of 20": lambda: random_rows(600_000, 20),
    "long band of 501": lambda: band(70_000, 250),
}


def race_on_ranks(comm, contenders, output, seconds, rounds=6):
    """Print each of two contenders' best time on rank 0. They alternate for at least `rounds` and `seconds`.

    Each goes first in every other round. Removing the last run's output is not timed.
    """
    slowest = (lambda own: max(comm.allgather(own))) if comm else float
    is_first = comm is None or comm.rank == 0
    times, order = {name: [] for name in contenders}, list(contenders)
    while len(times[order[0]]) < rounds or sum(map(sum, times.values())) < seconds:
        for name in order:
            if is_first:
                shutil.rmtree(output, ignore_errors=True)
            slowest(0.0)
            began = time.perf_counter()
            contenders[name]()
            times[name].append(slowest(time.perf_counter() - began))
        order.reverse()
    if is_first:
        print(json.dumps({name: min(each) for name, each in times.items()}))


def seconds_for(case):
    return 9 if case.startswith("long") else 2.5


def spread(matrix, comm):
    rank, size = (comm.rank, comm.size) if comm else (0, 1)
    rows = matrix.shape[0]
    return mrmul.DistMatrix.from_rows(matrix[rows * rank // size : rows * (rank + 1) // size], comm)


def time_checkpoint(comm, folder, case):
    a, out, entries = spread(PRODUCTS[case](), comm), Path(folder, "c.bands"), set()

    def multiply(checkpoint):
        mrmul.matmul(a, a, out=out, checkpoint=checkpoint)
        if comm is None or comm.rank == 0:
            entries.add(json.loads((out / "manifest.json").read_text())["nnz"])

    contenders = {"checkpoint": partial(multiply, f"{folder}/saved"), "none": partial(multiply, None)}
    race_on_ranks(comm, contenders, out, seconds_for(case))
    assert len(entries) <= 1


@pytest.mark.parametrize("ranks", [1, 2])
@pytest.mark.parametrize("case", PRODUCTS)
def test_checkpoint_overhead(record, note, tmp_path, case, ranks):
    name = f"{case}, {ranks} rank{'s' * (ranks > 1)}"
    seconds = record(
        "A product to .bands", name, lambda: json.loads(on_ranks(ranks, time_checkpoint, tmp_path, case))
    )
    note("Checkpoints", product=name, overhead=f"{seconds['checkpoint'] / seconds['none'] - 1:+.1%}")
    shutil.rmtree(tmp_path)


def slowed(function, is_slow):
    """On a slow rank, the function sleeps as well, so that it takes SLOWDOWN times as long."""
    owed = 0.0

    def slow(*arguments):
        nonlocal owed
        began = time.perf_counter()
        result = function(*arguments)
        owed += (time.perf_counter() - began) * (SLOWDOWN - 1)
        if owed > 0.002:
            began = time.perf_counter()
            time.sleep(owed)
            owed -= time.perf_counter() - began
        return result

    return slow if is_slow else function


def sum_of_squares(offset, line):
    return [(line[:2], sum(number * number for number in range(2000)))]


def job_run(comm, folder, is_slow):
    text = Path(folder, "text")
    if comm.rank == 0:
        np.savetxt(text, np.arange(4000), "%d")
    job = mrmul.Job(map=slowed(sum_of_squares, is_slow), reduce=add_up, reduce_tasks=4)
    options = {"split_size": "1K", "overwrite": True, "checkpoint": f"{folder}/saved"}
    return partial(mrmul.run, job, text, f"{folder}/out", comm=comm, **options)


def product_run(rows, comm, folder, is_slow):
    a = spread(random_rows(rows, 20), comm)
    for owner, step in ((passes, "receive"), (ToCheckpoint, "__call__"), (backups, "_save")):
        setattr(owner, step, slowed(getattr(owner, step), is_slow))
    return partial(mrmul.matmul, a, a, out=f"{folder}/out.bands", checkpoint=f"{folder}/saved")


RUNS = {
    "job": job_run,
    "product": partial(product_run, 50_000),
    "long product": partial(product_run, 600_000),
}


def time_backups(comm, folder, kind, has_straggler):
    run = RUNS[kind](comm, folder, has_straggler and comm.rank == 1)

    def with_backups(setting):
        os.environ["MRMUL_BACKUPS"] = setting
        run()

    contenders = {"backups": partial(with_backups, "1"), "none": partial(with_backups, "0")}
    race_on_ranks(comm, contenders, f"{folder}/out.bands", seconds_for(kind), 2 if has_straggler else 6)


@pytest.mark.parametrize("has_straggler", [True, False])
@pytest.mark.parametrize("kind", RUNS)
def test_backup_tasks(record, note, tmp_path, kind, has_straggler):
    name = f"{kind}, {'one' if has_straggler else 'no'} slow rank of 2"
    measure = partial(on_ranks, 2, time_backups, tmp_path, kind, has_straggler)
    seconds = record("Backup tasks", name, lambda: json.loads(measure()))
    note("Time with backups", run=name, share=f"{seconds['backups'] / seconds['none']:.1%}")
    shutil.rmtree(tmp_path)
