"""Compiling the product's kernels ahead of a run."""

from __future__ import annotations

from typing import Any

import numpy as np

from mrmul.api.matmul import matmul
from mrmul.api.plan import plan
from mrmul.matrix import generate
from mrmul.runtime.ledger import Ledger
from mrmul.spgemm.dtypes import value_type_named


def warm(dtype: str = "float64", semiring: Any = "plus_times", filters: bool = False) -> None:
    """Multiply a small matrix of each structure, so that its kernels are in the disk cache."""
    kind = value_type_named(dtype)
    structures = [generate.uniform(600, 600, 4), generate.uniform(150, 150, 100)]
    structures += [generate.stencil((80, 80)), generate.stencil((20, 5, 40), 27), generate.dense(128, 128)]
    for matrix in structures:
        matrix.data = np.ones(matrix.nnz, kind)
        options: list[dict[str, Any]] = [{}]
        if filters:
            options += [
                {"mask": matrix},
                {"mask": matrix, "complement": True},
                *[{"top_k": 3}] * (kind.kind != "c"),
            ]
        for chosen in options:
            matmul(matrix, matrix, semiring=semiring, **chosen)
    small = structures[0]
    matmul(small.T, small.T, semiring=semiring, ledger=Ledger())  # with empty rows, which are counted apart
    for grid in ((2, 2), (2, 2, 2)):
        matmul(small, small.T, semiring=semiring, grid=grid, mapping="aware", ledger=Ledger())
    plan(small, small, semiring=semiring, ranks=4)
