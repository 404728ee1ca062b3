"""Sparse matrix multiplication as MapReduce, on Numba kernels and MPI."""

# Names load on first use, so that `mrmul --help` does not wait for NumPy, SciPy and Numba.
lazy import mrmul.jobs as jobs
lazy from mrmul.api.distarray import DistArray
lazy from mrmul.api.distmatrix import DistMatrix
lazy from mrmul.api.files import read, write
lazy from mrmul.api.labelled import Labelled
lazy from mrmul.api.matmul import matmul
lazy from mrmul.api.nearest import Index, nearest
lazy from mrmul.api.plan import Plan, plan
lazy from mrmul.api.prepare import prepare
lazy from mrmul.api.sweep import sweep
lazy from mrmul.jobs import Job, run
lazy from mrmul.runtime.launch import world
lazy from mrmul.runtime.ledger import Ledger
lazy from mrmul.spgemm.semirings import Semiring

__all__ = [
    "DistArray", "DistMatrix", "Index", "Job", "Labelled", "Ledger", "Plan", "Semiring", "jobs", "matmul", "nearest",
    "plan", "prepare", "read", "run", "sweep", "world", "write",
]  # fmt: skip


def __dir__() -> list[str]:
    return __all__
