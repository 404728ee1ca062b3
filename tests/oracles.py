"""Independent answers, and matrices to ask about."""

import math
import operator

import numpy as np
import scipy.sparse as sp

from mrmul import DistMatrix


def spreading(pick):
    """NaN spreads through a minimum or a maximum."""
    return lambda x, y: math.nan if x != x or y != y else pick(x, y)


ADDS = {"plus": operator.add, "min": spreading(min), "max": spreading(max)}
MULTIPLIES = {
    **ADDS,
    "times": operator.mul,
    "first": lambda x, _: x,
    "second": lambda _, y: y,
    "pair": lambda *_: 1,
}
OPERATIONS = {
    **{f"{add}_{multiply}": (ADDS[add], MULTIPLIES[multiply]) for add in ADDS for multiply in MULTIPLIES},
    "or_and": (operator.or_, lambda x, y: True),
}


def entries(matrix):
    """{(row, column): value} in Python numbers, stored zeros included."""
    matrix = sp.coo_array(matrix)
    return dict(
        zip(zip(*(axis.tolist() for axis in matrix.coords), strict=True), matrix.data.tolist(), strict=True)
    )


def naive_product(a, b, semiring="plus_times", mask=None, structural=False, complement=False, threshold=None,
                  top_k=None, drop_tolerance=0, keep_zeros=False):  # fmt: skip
    """The definition, with Python's unbounded integers."""
    add, multiply = OPERATIONS.get(semiring, semiring)
    name = semiring if isinstance(semiring, str) else ""
    if a.dtype == b.dtype == bool and not name.endswith("pair"):
        add, multiply = (lambda x, y, operate=operate: bool(operate(x, y)) for operate in (add, multiply))
    a, b = entries(a), entries(b)
    if name.endswith(("or_and", "pair")):
        a, b = ({at: value for at, value in side.items() if value != 0} for side in (a, b))
    rows_of_b, result = {}, {}
    for (k, j), value in b.items():
        rows_of_b.setdefault(k, []).append((j, value))
    for (i, k), x in sorted(a.items(), key=lambda item: item[0]):
        for j, y in rows_of_b.get(k, []):
            result[i, j] = add(result[i, j], multiply(x, y)) if (i, j) in result else multiply(x, y)
    result = {at: value for at, value in result.items() if not abs(value) < drop_tolerance}
    if name.startswith("plus") and not keep_zeros:
        result = {at: value for at, value in result.items() if value != 0}
    if mask is not None:
        marked = {at for at, value in entries(mask).items() if structural or value != 0}
        result = {at: value for at, value in result.items() if (at in marked) != complement}
    sign = -1 if name.startswith("min") else 1
    if threshold is not None:
        result = {at: value for at, value in result.items() if sign * value >= sign * threshold}
    if top_k is not None:
        by_row = {}
        for (i, j), value in result.items():
            by_row.setdefault(i, []).append((value != value, -sign * value if value == value else 0, j))
        result = {(i, j): result[i, j] for i, row in by_row.items() for *_, j in sorted(row)[:top_k]}
    return result


def assert_canonical(matrix):
    fresh = sp.csr_array((matrix.data, matrix.indices, matrix.indptr), matrix.shape)
    fresh.check_format(full_check=True)
    assert fresh.has_canonical_format
    assert (
        matrix.indices.dtype == matrix.indptr.dtype == (np.int32 if max(matrix.shape) < 2**31 else np.int64)
    )


def assert_entries(matrix, expected):
    assert_canonical(matrix)
    got = entries(matrix)
    assert got.keys() == expected.keys()
    assert all(got[at] == value or (value != value and got[at] != got[at]) for at, value in expected.items())


def assert_same_bits(matrix, expected):
    expected = sp.csr_array(expected).sorted_indices()
    assert (matrix.shape, matrix.dtype) == (expected.shape, expected.dtype)
    assert_canonical(matrix)
    np.testing.assert_array_equal(matrix.indptr, expected.indptr)
    np.testing.assert_array_equal(matrix.indices, expected.indices)
    np.testing.assert_array_equal(matrix.data, expected.data)


def random_matrix(random, shape, density, dtype=np.float64, whole=False):
    """`whole` gives small whole numbers: stored zeros, ties, cancellation, and exact sums in any order."""
    matrix = sp.random_array(shape, density=density, format="csr", rng=random)
    kind = np.dtype(dtype).kind

    def draw():
        if whole or kind in "biu":
            return random.integers(0 if kind in "bu" else -2, 4, matrix.nnz)
        return random.standard_normal(matrix.nnz)

    matrix.data = (draw() + 1j * draw() if kind == "c" else draw()).astype(dtype)
    return matrix


def spread(matrix, comm, random):
    """The matrix on the ranks, cut at random rows, so that some ranks may get none."""
    rank, size = (comm.rank, comm.size) if comm else (0, 1)
    cuts = [0, *sorted(random.integers(0, matrix.shape[0] + 1, size - 1)), matrix.shape[0]]
    return DistMatrix.from_rows(sp.csr_array(matrix)[cuts[rank] : cuts[rank + 1]], comm)


def everywhere(matrix):
    """A distributed matrix, whole, on every rank."""
    whole = matrix.gather()
    assert (whole is None) == (matrix.group.rank > 0)
    return matrix.comm.bcast(whole) if matrix.comm else whole
