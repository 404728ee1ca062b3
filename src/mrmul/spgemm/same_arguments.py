"""Checking that every rank made a collective call with the same arguments."""

from __future__ import annotations

import os
from collections.abc import Hashable, Mapping
from pathlib import Path

import numpy as np
from isal.isal_zlib import crc32
from scipy.sparse import csr_array, issparse

from mrmul.api.distmatrix import DistMatrix
from mrmul.matrix.validate import from_sparse
from mrmul.model.request import Request
from mrmul.runtime.checkpoint.fingerprint import fingerprint
from mrmul.runtime.comm import Group
from mrmul.runtime.ledger import Ledger
from mrmul.runtime.workspace import Size
from mrmul.spgemm.dtypes import promoted
from mrmul.spgemm.problem import Meaning
from mrmul.spgemm.semirings import Semiring, checked_semiring


def check_same_arguments(group: Group, **arguments: object) -> None:
    """Raise on every rank if an argument differs between them. Matrices count by content. Collective."""
    if group.size == 1:
        return
    with group.together():
        own = _summaries(arguments)
    first, *others = group.allgather(own)
    for rank, theirs in enumerate(others, 1):
        for name in first | theirs:
            if first.get(name) != theirs.get(name):
                raise ValueError(
                    f"{name} must be the same on every rank, but is {first.get(name)} on rank 0 and "
                    f"{theirs.get(name)} on rank {rank}"
                )


def check_same_product(
    group: Group,
    a: object,
    b: object,
    meaning: Meaning,
    request: Request,
    memory: Size | None,
    **more: object,
) -> None:
    """Like `check_same_arguments`, for a product. Budgets may differ, if all the ranks set one or none does."""
    if group.size == 1:
        return
    with group.together():
        semiring = checked_semiring(meaning.semiring)
        mask = (
            meaning.mask
            if meaning.mask is None or hasattr(meaning.mask, "shape")
            else np.asarray(meaning.mask)
        )
    options = meaning._replace(semiring=semiring, mask=mask)._asdict() | request._asdict() | more
    options["whether memory is set"] = memory is not None
    check_same_arguments(group, A=a, B=b, **options)


def _summaries(arguments: Mapping[str, object]) -> dict[str, Hashable]:
    summaries: dict[str, Hashable] = {}
    first_names: dict[int, str] = {}
    for name, value in arguments.items():
        if not (issparse(value) or isinstance(value, np.ndarray | DistMatrix)):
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
        return str(Path(value))
    value = value.item() if isinstance(value, np.generic) else value
    # NaN differs from itself, and other objects may compare by identity.
    return value if isinstance(value, int | float) and value == value else repr(value)


def _matrix_summary(name: str, matrix: csr_array | np.ndarray | DistMatrix) -> str:
    size = f"{' x '.join(map(str, matrix.shape))}, {matrix.dtype}"
    if isinstance(matrix, DistMatrix):
        return (
            f"DistMatrix number {matrix.serial}{', transposed' * (matrix.transpose_of is not None)} ({size})"
        )
    promoted(matrix.dtype, matrix.dtype)  # which refuses types whose bytes are not their values
    if isinstance(matrix, np.ndarray):
        return f"a dense array ({size}, checksum {_checksum(matrix)})"
    block, transposed = from_sparse(name, matrix if matrix.ndim == 2 else matrix.reshape((1, -1)), 1)
    order = "columns" if transposed else "rows"
    return f"a sparse matrix ({size}, stored by {order}, checksum {''.join(map(_checksum, block[:3]))})"


def _checksum(array: np.ndarray) -> str:
    return f"{crc32(np.asarray(array).ravel().view(np.uint8).data):08x}"
