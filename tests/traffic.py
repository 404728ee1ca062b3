"""Counting what a rank hands to MPI, apart from mrmul's own books, and operands of fixed rows a rank."""

import pickle
from collections import Counter

import numpy as np
import scipy.sparse as sp

import mrmul


def watched(comm):
    """A copy of a communicator, and its counts: "bytes" for other ranks, and "rounds" of Alltoallv."""
    from mpi4py import MPI

    counts, others = Counter(), comm.size - 1

    def count_round(sent):
        _, (units, _), kind = sent
        counts.update(bytes=sum(units) * kind.size, rounds=1)

    sizes = {
        "allgather": lambda value: len(pickle.dumps(value)) * others,
        "Alltoall": lambda sent: sent.nbytes // comm.size * others,
        "Allreduce": lambda sent: 2 * sent.nbytes * others // comm.size,
        "Iallreduce": lambda _: 16 * others.bit_length(),
    }

    def counting(name):
        def call(self, sent, *rest):
            if name in sizes:
                counts["bytes"] += sizes[name](sent)
            else:
                count_round(sent)
            return getattr(MPI.Intracomm, name)(self, sent, *rest)

        return call

    methods = {name: counting(name) for name in (*sizes, "Alltoallv", "Ialltoallv")}
    return type("Watched", (MPI.Intracomm,), methods)(comm.Dup()), counts


def mesh_rows(comm, side):
    """A rank's `side` × `side` points of a 5-point mesh that grows longer with the ranks."""
    size = side * side
    offsets = np.array([-side, -1, 0, 1, side])
    rows = np.arange(comm.rank * size, (comm.rank + 1) * size)[:, None]
    columns = rows + offsets
    inside = (
        (columns >= 0)
        & (columns < comm.size * size)
        & ((abs(offsets) == side) | (columns // side == rows // side))
    )
    values = np.random.default_rng(comm.rank).random(inside.sum())
    indptr = np.append(0, inside.sum(axis=1).cumsum())
    return sp.csr_array((values, columns[inside], indptr), (size, comm.size * size))


def traffic_of(a, b, **options):
    """A product's ledger, and the mean bytes of a rank's shuffle and of its planning."""
    mrmul.matmul(a, b, ledger=(ledger := mrmul.Ledger()), **options)
    shuffled = sum(record.wire_bytes for record in ledger.passes) + ledger.assembly_bytes
    return ledger, shuffled / ledger.ranks, ledger.planning_bytes / ledger.ranks
