"""Checking that every rank made a collective call with the same arguments."""

import os
from collections.abc import Hashable, Mapping
from dataclasses import fields
from functools import cache

import numpy as np
from isal.isal_zlib import crc32
from scipy.sparse import issparse

from mrmul.matrix.dense_bands import DenseBands
from mrmul.matrix.row_bands import RowBands
from mrmul.matrix.validate import Matrix, from_sparse, promoted
from mrmul.runtime.checkpoint.fingerprint import fingerprint
from mrmul.runtime.comm import Group
from mrmul.runtime.ledger import Ledger
from mrmul.spgemm.options import Options
from mrmul.spgemm.problem import request_of
from mrmul.spgemm.semirings import Semiring, checked_semiring

_MAY_DIFFER = ("threads", "memory", "scratch", "progress")
_SHARED = [option.name for option in fields(Options) if option.name not in _MAY_DIFFER]


def check_same_arguments(group: Group, **arguments: object) -> None:
    """Raise on every rank if an argument differs between them. Matrices count by content. Collective."""
    if group.size == 1:
        return
    if group.is_same(crc32(repr(own := _summaries(arguments)).encode())):
        return
    first, *others = group.allgather(own)
    for rank, theirs in enumerate(others, 1):
        for name in first | theirs:
            if first.get(name) != theirs.get(name):
                raise ValueError(
                    f"{name} must be the same on every rank, but is {first.get(name)} on rank 0 and "
                    f"{theirs.get(name)} on rank {rank}"
                )


def check_same_product(group: Group, a: object, b: object, options: Options, **more: object) -> None:
    """Like `check_same_arguments`, for a product. Budgets may differ, if all the ranks set one or none does."""
    if group.size > 1:
        given = {name: getattr(options, name) for name in _SHARED} | request_of(options)._asdict()
        given |= {
            "semiring": checked_semiring(options.semiring),
            "whether memory is set": options.memory is not None,
        }
        if isinstance(options.mask, list | tuple):
            given["mask"] = np.asarray(options.mask)
        check_same_arguments(group, A=a, B=b, **given, **more)


def _summaries(arguments: Mapping[str, object]) -> dict[str, Hashable]:
    summaries: dict[str, Hashable] = {}
    first_names: dict[int, str] = {}
    for name, value in arguments.items():
        if value is None or isinstance(value, int):
            summaries[name] = value
        elif not (issparse(value) or isinstance(value, np.ndarray | RowBands | DenseBands)):
            summaries[name] = _option_summary(value)
        elif first_names.setdefault(id(value), name) == name:
            summaries[name] = _matrix_summary(name, value)
        else:  # A matrix that is passed twice is worked on once, which saves collective calls.
            summaries[name] = f"the very object that {first_names[id(value)]} is"
    return summaries


def _option_summary(value: object) -> Hashable:
    if isinstance(value, Semiring):
        return f"a Semiring with fingerprint {fingerprint(value)}"
    if isinstance(value, Ledger):
        return "a Ledger"
    if isinstance(value, os.PathLike | str):
        return os.path.normpath(value)
    value = value.item() if isinstance(value, np.generic) else value
    # NaN differs from itself, and other objects may compare by identity.
    return value if isinstance(value, int | float) and value == value else repr(value)


def _matrix_summary(name: str, matrix: Matrix) -> str:
    size = f"{' x '.join(map(str, matrix.shape))}, {_name_of(matrix.dtype)}"
    if isinstance(matrix, RowBands):
        return f"DistMatrix number {matrix.serial}{', transposed' * matrix.transposed} ({size})"
    if isinstance(matrix, DenseBands):
        return f"a DistArray ({size}, with row ranges of checksum {_checksum(matrix.starts)})"
    promoted(matrix.dtype, matrix.dtype)  # which refuses types whose bytes are not their values
    if isinstance(matrix, np.ndarray):
        return f"a dense array ({size}, checksum {_checksum(matrix)})"
    csr, transposed = from_sparse(name, matrix if matrix.ndim == 2 else matrix.reshape((1, -1)), 1)
    order = "columns" if transposed else "rows"
    checksum = "".join(map(_checksum, (csr.indptr, csr.indices, csr.values)))
    return f"a sparse matrix ({size}, stored by {order}, checksum {checksum})"


@cache
def _name_of(dtype: np.dtype) -> str:
    """NumPy takes several microseconds over this."""
    return str(dtype)


def _checksum(array: np.ndarray) -> str:
    return f"{crc32(np.asarray(array).ravel().view(np.uint8).data):08x}"
