"""Two ranks, distributed operands to distributed result, against PETSc and the row split that users write."""

import json
import os
import subprocess
import sys
from contextlib import suppress
from functools import partial

import numpy as np
import pytest
import scipy.sparse as sp

import mrmul
from mrmul.runtime.cuts import equal_part
from racing import best_times
from ranks import ENVIRONMENT, mpiexec, on_ranks
from suite import EVERY_THIRD, SUITE, operands


def own_rows(matrix, comm):
    cuts = matrix.indptr.searchsorted(np.linspace(0, matrix.nnz, comm.size + 1))
    cuts[-1] = matrix.shape[0]
    return matrix[cuts[comm.rank] : cuts[comm.rank + 1]]


def all_gathered(rows, comm):
    def gathered(array):
        counts = comm.allgather(array.size)
        whole = np.empty(sum(counts), array.dtype)
        comm.Allgatherv(array, (whole, counts))
        return whole

    lengths = gathered(np.diff(rows.indptr))
    indptr = np.zeros(lengths.size + 1, np.int32)
    np.cumsum(lengths, out=indptr[1:])
    return sp.csr_matrix((gathered(rows.data), gathered(rows.indices), indptr), (lengths.size, rows.shape[1]))


def petsc_matrix(rows, own_columns, comm):
    from petsc4py import PETSc

    sizes = (rows.shape[0], None), (own_columns, rows.shape[1])
    return PETSc.Mat().createAIJ(sizes, csr=(rows.indptr, rows.indices, rows.data), comm=comm)


def race_and_print(comm, contenders):
    seconds = best_times(contenders, slowest_of=lambda seconds: max(comm.allgather(seconds)))
    if comm.rank == 0:
        print(json.dumps(seconds))


def race_on_ranks(comm, name):
    import peers

    peers.use_threads(1)
    whole = operands(name)
    a, b = (own_rows(matrix, comm) for matrix in whole)
    placed, (for_mkl,) = [mrmul.DistMatrix.from_rows(rows, comm) for rows in (a, b)], peers.own_copies(a)
    contenders = {
        "mrmul": lambda: mrmul.matmul(*placed),
        "SciPy": lambda: a @ all_gathered(b, comm),
        "MKL": lambda: peers.sparse_dot_mkl.dot_product_mkl(for_mkl, all_gathered(b, comm)),
    }
    with suppress(ImportError):
        left, right = petsc_matrix(a, b.shape[0], comm), petsc_matrix(b, None, comm)
        contenders["PETSc"] = lambda: left.matMult(right).destroy()
    race_and_print(comm, contenders)


def race_on_threads(_, name):
    a, b = operands(name)
    print(json.dumps(best_times({"(two threads)": lambda: mrmul.matmul(a, b, threads=2)})))


@pytest.mark.parametrize("name", SUITE)
def test_two_ranks(record, name):
    def measure():
        return json.loads(on_ranks(2, race_on_ranks, name)) | json.loads(on_ranks(1, race_on_threads, name))

    record("two ranks", name, measure)


# A namespace has a loopback of its own, which both ranks' traffic shares. MPICH is kept off shared memory.
SLOW_LINK = """
ip link set lo up; tc qdisc add dev lo root tbf rate 2gbit burst 256kb latency 100ms
MPIR_CVAR_NOLOCAL=1 MPIR_CVAR_CH4_NETMOD=ofi FI_PROVIDER=tcp FI_TCP_IFACE=lo \\
    exec "$0" -hosts 127.0.0.1 -launcher fork -iface lo -n 2 "$@"
"""
MESHES = [name for name in ("wave", "bcsstk17", "s3rmt3m3", "stencil-5", "stencil-27") if name in SUITE]
GRAPHS = [name for name in SUITE if name.startswith(("email-", "cit-", "wiki-", "soc-", "rmat-"))]


@pytest.mark.skipif(os.geteuid() != 0, reason="a network namespace needs root")
@pytest.mark.parametrize("name", MESHES + GRAPHS)
def test_slow_link(record, name):
    program = f"import mrmul, test_ranks; test_ranks.race_on_ranks(mrmul.world(), {name!r})"
    words = ["unshare", "-n", "bash", "-ec", SLOW_LINK, mpiexec(2)[0], sys.executable, "-c", program]
    title = f"two ranks over 2 Gbit/s, {'meshes' if name in MESHES else 'graphs'}"
    record(
        title,
        name,
        lambda: json.loads(subprocess.check_output(words, env=os.environ | ENVIRONMENT, timeout=600)),
    )


def race_on_arrays(comm, name, columns):
    from petsc4py import PETSc

    whole, _ = operands(name)
    a, sizes = own_rows(whole, comm), whole.shape
    # The array is split as the rows of a square matrix are.
    height = a.shape[0] if sizes[0] == sizes[1] else len(equal_part(sizes[1], comm.rank, comm.size))
    x = np.random.default_rng(comm.rank).random((height, columns) if columns > 1 else height)
    d, spread = mrmul.DistMatrix.from_rows(a, comm), mrmul.DistArray.from_rows(x, comm)
    step, theirs = mrmul.prepare(d, spread), petsc_matrix(a, height, comm)
    if columns == 1:
        given, result = theirs.createVecs()
        given.array[:] = x
        multiply = partial(theirs.mult, given, result)
    else:
        given = PETSc.Mat().createDense(
            ((height, None), (None, columns)), array=np.asfortranarray(x), comm=comm
        )
        result = theirs.matMult(given)
        multiply = partial(theirs.matMult, given, result)
    multiply()
    np.testing.assert_allclose(
        step(d, spread).local,
        result.array if columns == 1 else result.getDenseArray(),
        atol=1e-6 * abs(whole.data).max(),
    )
    race_and_print(comm, {"mrmul": lambda: step(d, spread), "PETSc": multiply})


@pytest.mark.parametrize("name", EVERY_THIRD)
@pytest.mark.parametrize("columns", [1, 32])
def test_prepared_dense(record, name, columns):
    pytest.importorskip("petsc4py")
    title = f"prepared, {columns} dense columns, two ranks"
    record(title, name, lambda: json.loads(on_ranks(2, race_on_arrays, name, columns)))
