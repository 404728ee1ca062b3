"""Every operation of a `DistMatrix` against SciPy: on any ranks, split unevenly, transposed, and on disk."""

import operator
from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse as sp

import mrmul
from mrmul import DistArray, DistMatrix
from mrmul.matrix.row_bands import Band, RowBands
from oracles import assert_canonical, everywhere, random_matrix, spread
from ranks import on_ranks
from tiers import thorough


def on_disk(matrix):
    """The same matrix in bands of up to three rows, which are loaded at each use."""
    rows, (first, stop) = matrix.local.copy(), matrix.row_range
    parts = [(start, rows[start - first :][:3]) for start in range(first, stop, 3)]
    bands = [Band(start, part.shape[0], part.nnz, part.copy) for start, part in parts]
    return DistMatrix(
        replace(RowBands.of(matrix.group, matrix.shape[1], matrix.dtype, bands), in_memory=False)
    )


def placed(matrix, comm, random):
    is_turned, waits = random.random(2) < 0.4
    rows = spread(matrix.T if is_turned else matrix, comm, random)
    rows = on_disk(rows) if waits else rows
    return rows.T if is_turned else rows


def spread_array(array, comm, random):
    rank, size = (comm.rank, comm.size) if comm else (0, 1)
    cuts = [0, *sorted(random.integers(0, len(array) + 1, size - 1)), len(array)]
    return DistArray.from_rows(array[cuts[rank] : cuts[rank + 1]], comm)


def assert_same(found, expected):
    if isinstance(found, DistMatrix):
        assert_canonical(whole := everywhere(found))
        assert (found.shape, found.dtype, found.nnz) == (expected.shape, whole.dtype, whole.nnz)
        assert sp.issparse(expected) and found.nnz <= expected.nnz
        found = whole
    found = found.gather(everywhere=True) if isinstance(found, DistArray) else found
    found, expected = (side.toarray() if sp.issparse(side) else side for side in (found, expected))
    assert np.shape(found) == np.shape(expected) and found.dtype == expected.dtype
    np.testing.assert_allclose(found.astype(complex), expected.astype(complex), rtol=1e-6)


def expressions(shape, random):
    """Each takes two matrices, a factor for each row and one for each column."""
    height, width = shape
    rows, columns, k = (
        random.integers(-height, height, 9),
        random.integers(-width, width, 5),
        int(random.integers(-4, 5)),
    )
    kept, dense = random.random(height) < 0.5, 1 + random.random(shape)
    yield from (
        (lambda d, e, *_, name=name: getattr(operator, name)(d, e))
        for name in ("add", "sub", "mul", "ne", "lt", "gt")
    )
    yield from (
        lambda d, e, *_: d.maximum(e), lambda d, e, *_: d.minimum(e), lambda d, *_: d.maximum(0),
        lambda d, *_: d.minimum(1), lambda d, *_: -d, lambda d, *_: abs(d), lambda d, *_: 2 * d,
        lambda d, *_: d * np.float32(0.5), lambda d, *_: d**2, lambda d, *_: d / 2,
        lambda d, *_: d > 0.5, lambda d, *_: d != 0, lambda d, *_: d <= -1, lambda d, *_: d == 2,
        lambda d, *_: d.astype(np.float32), lambda d, *_: d.copy(), lambda d, *_: sum([d, d]),
        lambda d, _, y, x: d * y[:, None], lambda d, _, y, x: y[:, None] * d, lambda d, _, y, x: d / y[:, None],
        lambda d, _, y, x: d * x, lambda d, *_: d * dense, lambda d, *_: d * dense[0], lambda d, *_: dense[:, :1] * d,
        lambda d, *_: d[rows], lambda d, *_: d[np.sort(rows % height)], lambda d, *_: d[kept], lambda d, *_: d[1:-1:2],
        lambda d, *_: d[::-1], lambda d, *_: d[:0], lambda d, *_: d[:, columns], lambda d, *_: d[:, ::-2],
        lambda d, *_: d[2:, 1:], lambda d, *_: d[rows.tolist(), :3], lambda d, *_: d[-1], lambda d, *_: d[0, -1],
        lambda d, *_: d.diagonal(), lambda d, *_: d.diagonal(k), lambda d, *_: d.max(), lambda d, *_: d.min(),
        lambda d, *_: sp.tril(d, k) if sp.issparse(d) else d.tril(k),
        lambda d, *_: sp.triu(d, k) if sp.issparse(d) else d.triu(k),
    )  # fmt: skip


def check_algebra(comm):
    random = np.random.default_rng(0)
    for shape, dtype in ((11, 7), np.float64), ((4, 13), np.int64), ((1, 1), np.float64):
        a, b = random_matrix(random, shape, 0.5, dtype, whole=True), random_matrix(random, shape, 0.4)
        factors = [1 + random.random(size) for size in shape]
        for number, expression in enumerate(expressions(shape, random)):
            d, e = placed(a, comm, random), placed(b, comm, random)
            try:
                assert_same(
                    expression(d, e, *(spread_array(one, comm, random) for one in factors)),
                    expression(a, b, *factors),
                )
            except Exception as error:
                error.add_note(f"expression {number} of shape {shape}")
                raise
        assert_same(d - b, a - b)
        for name, axis, distributed in np.ndindex(3, 2, 2):
            reduce = ("sum", "max", "min")[name]
            found = getattr(placed(a, comm, random), reduce)(axis, distributed=distributed)
            assert isinstance(found, DistArray if distributed else np.ndarray)
            assert_same(found, getattr(a.toarray(), reduce)(axis))
        assert_same(d.diagonal(-1, distributed=True), a.diagonal(-1))
        assert_same(d, a)  # nothing has changed it
        check_making(comm, a, random)


def check_making(comm, a, random):
    rank, size = (comm.rank, comm.size) if comm else (0, 1)
    assert_same(DistMatrix.scatter(a if rank == 0 else None, comm), a)
    assert_same(DistMatrix.eye(5, comm), sp.eye_array(5))
    twice = [np.tile(part, 2) for part in (*a.tocoo().coords, a.data)]
    is_own = random.integers(0, size, twice[0].size) == rank
    assert_same(
        DistMatrix.from_triplets(*(part[is_own].tolist() for part in twice), a.shape, comm),
        2 * a if a.nnz else a * 1.0,
    )
    starts = [0, *sorted(random.integers(0, a.shape[0] + 1, size - 1)), a.shape[0]]
    moved = placed(a, comm, random).repartition(starts)
    assert moved.row_starts.tolist() == starts and moved.row_range == tuple(starts[rank : rank + 2])
    assert_same(moved, a)
    if size > 1:
        with pytest.raises(ValueError, match="same on every rank"):
            moved * rank


@pytest.mark.parametrize("ranks", [2, *thorough(1, 3, 7)])
def test_every_operation(ranks):
    on_ranks(ranks, check_algebra)


@pytest.mark.parametrize(
    "expression",
    [
        "d + 1",
        "1 - d",
        "d == 0",
        "d >= 0",
        "d < 1",
        "d == d",
        "d <= d",
        "d / d",
        "1 / d",
        "d ** 0",
        "d.maximum(1)",
        "d + np.eye(3)",
    ],
)
def test_what_would_be_dense_is_refused(expression):
    with pytest.raises(ValueError, match="dense"):
        eval(expression, {"d": DistMatrix.eye(3, None), "np": np})


@pytest.mark.parametrize(
    ("expression", "error", "cause"),
    [
        ("d + d[:2]", ValueError, "shapes"),
        ("d * np.ones(2)", ValueError, "broadcast"),
        ("d[[3]]", IndexError, "out of range"),
        ("d[[0], [1]]", IndexError, "one after the other"),
        ("d * 'two'", TypeError, "str"),
        ("d.repartition([1, 3])", ValueError, "rise from 0"),
        ("mrmul.DistMatrix.from_triplets([3], [0], [1], (3, 3), None)", ValueError, "row index 3"),
    ],
)
def test_mistakes_are_named(expression, error, cause):
    with pytest.raises(error, match=cause):
        eval(expression, {"d": DistMatrix.eye(3, None), "np": np, "mrmul": mrmul})
