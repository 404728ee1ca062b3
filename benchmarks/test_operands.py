"""Operands as users have them, against the same expression in SciPy, with default options."""

import numpy as np
import pytest
import scipy.sparse as sp

import mrmul
from mrmul.matrix import generate
from suite import operands


def shuffled(matrix):
    """With each row's entries in random order, as SciPy's own products leave them."""
    rows = np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr))
    order = np.argsort(rows + np.random.default_rng(0).random(matrix.nnz))
    return sp.csr_array((matrix.data[order], matrix.indices[order], matrix.indptr), matrix.shape)


EXPRESSIONS = {
    "CSR x vector": lambda a, x: (a, x),
    "vector x CSR": lambda a, x: (x, a),
    "CSC x vector": lambda a, x: (a.tocsc(), x),
    "vector x CSC": lambda a, x: (x, a.tocsc()),
    "CSC x CSC": lambda a, x: (a.tocsc(), a.tocsc()),
    "unsorted x unsorted": lambda a, x: (shuffled(a), shuffled(a)),
    "10 rows x unsorted": lambda a, x: (a[1000:1010], shuffled(a)),
    "row x CSR": lambda a, x: (a[[1000]], a),
    "row x CSR.T": lambda a, x: (a[[1000]], a.T),
    "CSC x column": lambda a, x: (a.tocsc(), a[:, [1000]].tocsc()),
}
PAIRS = {
    "BSR, 3 x 3": lambda: [side.tobsr((3, 3)) for side in operands("mesh-3")],
    "BSR, 6 x 6": lambda: [side.tobsr((6, 6)) for side in operands("block-6")],
    "DIA, 5 points": lambda: [generate.stencil((1000, 1000)).todia() for _ in "AB"],
    "DIA, 27 points": lambda: [generate.stencil((50, 50, 50), 27).todia() for _ in "AB"],
}


def race_scipy(race, case, left, right):
    race("any operand", case, lambda: mrmul.matmul(left, right), {"SciPy": lambda: left @ right})


@pytest.mark.parametrize("expression", EXPRESSIONS)
@pytest.mark.parametrize("name", ["random-8", "stencil-5", "mesh-3"])
def test_expression(race, name, expression):
    a, _ = operands(name)
    x = np.random.default_rng(0).random(a.shape[0])
    race_scipy(race, f"{expression}, {name}", *EXPRESSIONS[expression](a, x))


@pytest.mark.parametrize("name", PAIRS)
def test_format(race, name):
    race_scipy(race, name, *PAIRS[name]())
