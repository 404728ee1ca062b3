"""Compiling the product's kernels ahead of a run, in steps that separate processes can take."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from scipy.sparse import csr_array, eye_array

from mrmul.api.distarray import DistArray
from mrmul.api.distmatrix import DistMatrix
from mrmul.api.matmul import matmul
from mrmul.api.nearest import Index, nearest
from mrmul.api.plan import plan
from mrmul.api.prepare import prepare
from mrmul.matrix import generate
from mrmul.matrix.numbering import Numbering
from mrmul.runtime.ledger import Ledger
from mrmul.spgemm.dtypes import value_type_named
from mrmul.spgemm.semirings import Metric

# Each takes another accumulator: the hybrid alone, with rows in lanes, or with pattern reuse.
_STRUCTURES: dict[str, Callable[[], csr_array]] = {
    "scattered": lambda: generate.uniform(600, 600, 4),
    "clustered": lambda: generate.uniform(150, 150, 100),
    "stencil": lambda: generate.stencil((80, 80)),
}


def steps(dtype: str, semiring: str, filters: bool) -> Iterator[Callable[[], None]]:
    """Small products that, between them, put every kernel for a type and a built-in semiring in the disk cache."""
    kind = value_type_named(dtype)
    yield partial(_other_methods, kind, semiring)
    yield _numbering
    # A threshold shares the code of top-k.
    for top_k in (None, 3) if filters and kind.kind != "c" else (None,):
        square = partial(_square, kind, semiring, top_k)
        yield from (partial(square, structure) for structure in _STRUCTURES)
        if top_k and semiring == "plus_times":
            yield partial(_searches, kind)
        if filters:
            yield from (partial(square, structure, masked=True, complement=True) for structure in _STRUCTURES)
            yield partial(square, "scattered", masked=True)


def _ones(pattern: csr_array, kind: np.dtype) -> csr_array:
    return csr_array((np.ones(pattern.nnz, kind), pattern.indices, pattern.indptr), pattern.shape)


def _square(
    kind: np.dtype,
    semiring: Any,
    top_k: int | None,
    structure: str,
    masked: bool = False,
    complement: bool = False,
) -> None:
    a = _ones(_STRUCTURES[structure](), kind)
    options: dict[str, Any] = {"mask": a if masked else None, "complement": complement, "top_k": top_k}
    matmul(a, a, semiring=semiring, **options)
    if structure == "scattered":
        matmul(
            a.T, a.T, semiring=semiring, ledger=Ledger(), **options
        )  # with empty rows, which are counted apart
        for grid in ((2, 2), (2, 2, 2)):
            matmul(a, a.T, semiring=semiring, grid=grid, mapping="aware", ledger=Ledger(), **options)
        plan(a, a, semiring=semiring, ranks=4, **options)


def _other_methods(kind: np.dtype, semiring: Any) -> None:
    """SpMM, SpMV, SYRK, the two numeric phases of `prepare`, and operands that are not sorted CSR."""
    full, wide = _ones(generate.dense(128, 128), kind), _ones(generate.uniform(100, 40_000, 4000), kind)
    vector, row, unsorted = np.ones(128, kind), wide[:1, :9], full[:, ::-1]
    row.resize(1, wide.shape[1])
    dense = [(side, other) for side in (full, full.T) for other in (vector, full.toarray())]
    forms = [
        (unsorted, full),
        (csr_array((full.data, full.indices.astype(np.int64), full.indptr.astype(np.int64))), full),
        (full.tobsr((2, 2)), full),
        (eye_array(128, dtype=kind), full),
        (wide, np.ones(wide.shape[1], kind)),
        (row, wide.T),
        (row, wide.T.tocsr()),
    ]
    for a, b in ((full, full), (wide, wide.T), *dense, *forms):
        matmul(a, b, semiring=semiring)
    for pattern in (_STRUCTURES["scattered"](), generate.stencil((20, 5, 40), 27)):
        a = _ones(pattern, kind)
        prepare(a, a, semiring=semiring)(a, a)
    matmul(DistMatrix.from_rows(full, None), DistArray.from_rows(vector, None), semiring=semiring)


def _searches(kind: np.dtype) -> None:
    """The accumulators that select as they go, and what `nearest` adds to them."""
    thin, full = _ones(generate.uniform(20_000, 4_000, 5), kind), _ones(generate.uniform(400, 100, 50), kind)
    for metric in Metric:
        Index(thin, metric).nearest(thin[:1], threshold=0.9)
        for rows in (full, *(_ones(make(), kind) for make in _STRUCTURES.values())):
            nearest(rows, metric=metric)


def _numbering() -> None:
    """The kernels with which ranks number the rows that they need."""
    indices = np.arange(0, 300, 3, dtype=np.int32)
    used = Numbering.of(indices)
    used.restored(used.local(indices), np.int32)
