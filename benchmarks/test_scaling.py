"""A rank's bytes, memory and CPU time as the ranks grow, each with a fixed number of rows."""

import json
import time
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse as sp

import mrmul
from mrmul.matrix import generate
from mrmul_kernels import memory
from ranks import on_ranks
from test_resources import status
from traffic import mesh_rows, traffic_of, watched


def random_rows(comm):
    return generate.uniform(50_000, 50_000 * comm.size, 8, seed=comm.rank)


def rmat_rows(comm):
    """An R-MAT graph of 4,096 vertices a rank, numbered at random, as Graph500's are."""
    whole = generate.rmat(12 + comm.size.bit_length() - 1, 4)
    order = np.random.default_rng(0).permutation(whole.shape[0])
    return sp.csr_array(whole[order[4096 * comm.rank :][:4096]][:, order])


KINDS = {"mesh": lambda comm: mesh_rows(comm, 500), "random": random_rows, "R-MAT": rmat_rows}


def sleeping(comm):
    """A communicator whose calls wait for all ranks asleep, and the CPU time that it has spent so and in MPI."""
    from mpi4py import MPI

    spent = [0.0]

    def timed(name):
        def call(self, *arguments):
            began = time.thread_time()
            result = getattr(MPI.Intracomm, name)(self, *arguments)
            while isinstance(result, MPI.Request) and not result.Test():
                time.sleep(0.002)
            spent[0] += time.thread_time() - began
            return result

        return call

    names = "allgather", "Alltoall", "Alltoallv", "Ialltoallv", "Allreduce", "Iallreduce"
    return type("Sleeping", (MPI.Intracomm,), {name: timed(name) for name in names})(comm.Dup()), spent


def measure(comm, kind):
    rows, (quiet, spent), (counted, counts) = KINDS[kind](comm), sleeping(comm), watched(comm)
    a, seconds = mrmul.DistMatrix.from_rows(rows, quiet), []
    for _ in range(5):
        began = time.thread_time() - spent[0]
        mrmul.matmul(a, a, threads=1)
        seconds.append(time.thread_time() - spent[0] - began)
    del memory._freed[:]
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = status("VmRSS")
    flops = traffic_of(a, a, threads=1)[0].passes[0].by_rank[comm.rank].work
    peak = status("VmHWM") - before

    a = mrmul.DistMatrix.from_rows(rows, counted)
    counts.clear()
    mrmul.matmul(a, a, threads=1)
    sent, (ledger, shuffled, planning) = counts["bytes"], traffic_of(a, a, threads=1)
    whole, (first, stop) = a.gather(everywhere=True) if kind != "mesh" else None, a.row_range
    needed = np.unique(rows.indices)
    needed = needed[(needed < first) | (needed >= stop)]
    least = 12 * (5 * needed.size if whole is None else np.diff(whole.indptr)[needed].sum())
    own = np.array(comm.allgather([sent, least, peak, min(seconds), flops]))
    whole = a.gather() if whole is None else whole
    if comm.rank == 0:
        sent, least, peak, seconds, flops = own.mean(axis=0)
        predicted = mrmul.plan(whole, whole, ranks=comm.size).wire_bytes / comm.size
        figures = {
            "grid": "x".join(map(str, ledger.grid)), "kB": f"{sent / 1e3:,.0f}", "least": f"{least / 1e3:,.0f}",
            "predicted": f"{predicted / 1e3:,.0f}", "planning / shuffle": f"{planning / shuffled:.2f}",
            "peak MB": f"{peak / 1e6:.1f}", "CPU ms": f"{seconds * 1e3:.1f}", "Mflops": f"{flops / 1e6:.1f}",
        }  # fmt: skip
        print(json.dumps(figures))


@pytest.mark.parametrize("ranks", [4, 32])
@pytest.mark.parametrize("kind", KINDS)
def test_fixed_rows_a_rank(note, kind, ranks):
    note("the mean rank's costs", matrix=kind, ranks=ranks, **json.loads(on_ranks(ranks, measure, kind)))


@pytest.mark.parametrize("ranks", [720_720, 10**6, 2**20])
@pytest.mark.parametrize("kind", ["mesh", "R-MAT"])
def test_a_plan_for_a_million_ranks(note, kind, ranks):
    a = generate.stencil((1200, 1200)) if kind == "mesh" else generate.rmat(16)
    began = time.perf_counter()
    grid = mrmul.plan(a, a, ranks=ranks).grid
    note("planning", matrix=kind, ranks=ranks, grid=grid, seconds=f"{time.perf_counter() - began:.1f}")
