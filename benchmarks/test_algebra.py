"""Each operation of a `DistMatrix` in one process, against SciPy on the same rows. The target is a ratio of 1 / 1.3."""

import numpy as np
import pytest
import scipy.sparse as sp

from mrmul import DistMatrix
from mrmul.matrix import generate

EXPRESSIONS = [
    "d + e", "d - e", "d * e", "d != e", "d.maximum(e)", "-d", "2 * d", "d / 2", "d ** 2", "abs(d)", "d > 0.5",
    "d.astype('float32')", "tril(d)", "d.diagonal()", "d.max(1)", "d.max(0)", "d.sum(1)", "d.sum(0)", "d * x[:, None]",
    "d * x", "d[chosen]", "d[::2]", "d[:, chosen]", "d[:, 1000:]",
]  # fmt: skip


@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_operation(race, expression):
    size, random = 200_000, np.random.default_rng(0)
    d, e = (generate.uniform(size, size, 10, seed) for seed in (0, 1))
    shared = {"x": random.random(size), "chosen": random.permutation(size)[: size // 2]}
    ours = {"d": DistMatrix.from_rows(d, None), "e": DistMatrix.from_rows(e, None), "tril": DistMatrix.tril}

    def afresh():
        ours["d"].stored.derived.clear()
        return eval(expression, shared | ours)

    race(
        "algebra",
        expression,
        afresh,
        {"SciPy": lambda: eval(expression, shared | {"d": d, "e": e, "tril": sp.tril})},
    )
