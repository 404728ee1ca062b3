"""Every value type and semiring, through every accumulator and on several threads."""

from functools import cache

import numpy as np
import pytest
import scipy.sparse as sp
from structures import STRUCTURES
from value_kinds import KINDS, OTHER_KINDS

import mrmul
from oracles import assert_entries, assert_same_bits, naive_product

pytestmark = pytest.mark.thorough

TERMS_CHECKED = 30_000


@cache
def pattern_and_sample(name):
    """A structure, and the rows to ask the oracle about: the first, the last and some others."""
    pattern = sp.csr_array(STRUCTURES[name]() != 0)
    work, height = pattern @ np.diff(pattern.indptr), pattern.shape[0]
    drawn = np.random.default_rng(0).permutation(height)
    return pattern, np.union1d([0, height - 1], drawn[work[drawn].cumsum() <= TERMS_CHECKED])


def assert_rows(product, a, b, rows, kind, mask=None):
    met = np.unique(a[rows].indices)
    mask = None if mask is None else mask[rows]
    assert product.dtype == kind.result
    assert_entries(product[rows], naive_product(a[rows][:, met], b[met], kind.semiring, mask))


@pytest.mark.parametrize(
    "kind", [*KINDS, *(pytest.param(kind, marks=pytest.mark.slow) for kind in OTHER_KINDS)], ids=str
)
def test_every_structure(kind):
    for name in STRUCTURES:
        print(name)  # shown on a failure
        pattern, rows = pattern_and_sample(name)
        a, b = kind.on(pattern, pattern, np.random.default_rng(1))
        options = {"semiring": kind.semiring, "threads": 3}
        product = mrmul.matmul(a, b, **options)
        assert_rows(product, a, b, rows, kind)
        assert_rows(mrmul.matmul(a, b, mask=pattern, **options), a, b, rows, kind, pattern)
        assert_same_bits(mrmul.matmul(a, b, semiring=kind.semiring, threads=1), product)
        assert_same_bits(mrmul.prepare(b, a, **options)(a, b), product)
