"""Sparse matrix multiplication as MapReduce, on Numba kernels and MPI."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from mrmul import jobs as jobs
    from mrmul.api.distmatrix import DistMatrix
    from mrmul.api.files import read, write
    from mrmul.api.matmul import matmul
    from mrmul.api.plan import Plan, plan
    from mrmul.api.prepare import prepare
    from mrmul.jobs import Job, run
    from mrmul.runtime.launch import world
    from mrmul.runtime.ledger import Ledger
    from mrmul.spgemm.semirings import Semiring

__all__ = [
    "DistMatrix", "Job", "Ledger", "Plan", "Semiring", "matmul", "plan", "prepare", "read", "run", "world", "write"
]  # fmt: skip

# Names load on first use, so that `mrmul --help` does not wait for NumPy, SciPy and Numba.
_NAMES_BY_MODULE = {
    "jobs": ("Job", "run"),
    "api.distmatrix": ("DistMatrix",),
    "api.matmul": ("matmul",),
    "api.plan": ("Plan", "plan"),
    "api.prepare": ("prepare",),
    "api.files": ("read", "write"),
    "spgemm.semirings": ("Semiring",),
    "runtime.launch": ("world",),
    "runtime.ledger": ("Ledger",),
}


def __getattr__(name: str) -> Any:
    if name == "jobs":
        return import_module("mrmul.jobs")
    for module, names in _NAMES_BY_MODULE.items():
        if name in names:
            globals()[name] = getattr(import_module(f"mrmul.{module}"), name)
            return globals()[name]
    raise AttributeError(f"module 'mrmul' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
