"""The products that the benchmarks time: generated ones, and those of a folder that the user names.

The folder holds Matrix Market files. Unless a pair is given, a square matrix is multiplied by itself, and any other
by its transpose.
"""

import os
from functools import lru_cache
from pathlib import Path

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import reverse_cuthill_mckee
from scipy.spatial import KDTree

import mrmul
from mrmul.matrix import generate

FOLDER = os.environ.get("MRMUL_BENCH_MATRICES")


def random_values(matrix, seed=0):
    matrix = sp.csr_array(matrix)
    matrix.sum_duplicates()
    matrix.data = 1 - np.random.default_rng(seed).random(matrix.nnz)
    return matrix


def blocks(count, per_row, side):
    return random_values(sp.kron(generate.uniform(count, count, per_row), np.ones((side, side))))


def documents(count, terms, length):
    """Documents by terms, with words drawn by Zipf's law and numbered at random."""
    random = np.random.default_rng(0)
    odds = 1 / np.arange(20, terms + 20)
    words = random.permutation(terms)[random.choice(terms, count * length, p=odds / odds.sum())]
    rows = np.repeat(np.arange(count), length)
    return random_values(sp.coo_array((np.ones(words.size), (rows, words)), shape=(count, terms)))


def with_dense(size, row, column):
    matrix = generate.uniform(size, size, 4).tolil()
    if row:
        matrix[0] = 1
    if column:
        matrix[:, 0] = 1
    return random_values(matrix)


def permuted(matrix):
    order = np.random.default_rng(0).permutation(matrix.shape[0])
    return random_values(matrix[order][:, order])


def with_holes(side):
    """A 27-point stencil on a porous cube, which lacks a tenth of its cells."""
    kept = np.flatnonzero(np.random.default_rng(0).random(side**3) > 0.1)
    return random_values(generate.stencil((side,) * 3, 27)[kept][:, kept])


def mesh(nodes, unknowns, sides=(1, 1, 1), neighbours=14):
    """Random points in a box, joined to their nearest neighbours and numbered by reverse Cuthill-McKee."""
    points = np.random.default_rng(0).random((nodes, len(sides))) * sides
    nearest = KDTree(points).query(points, neighbours)[1].ravel()
    graph = sp.csr_array((np.ones(nearest.size), nearest, neighbours * np.arange(nodes + 1)))
    graph = graph + graph.T
    order = reverse_cuthill_mckee(graph, symmetric_mode=True)
    return random_values(sp.kron(graph[order][:, order], np.ones((unknowns, unknowns))))


def circuit(nodes, rails, taps):
    """Nodes that are wired to a few near ones, and supply rails that each reach `taps` of them."""
    random = np.random.default_rng(0)
    near = np.repeat(np.arange(nodes), 2)
    starts = np.concatenate([near, np.repeat(random.choice(nodes, rails), taps)])
    ends = np.concatenate(
        [(near + random.geometric(0.05, near.size)) % nodes, random.choice(nodes, rails * taps)]
    )
    wires = sp.coo_array((np.ones(starts.size), (starts, ends)), shape=(nodes, nodes))
    return random_values(wires + wires.T + sp.eye_array(nodes))


def linear_program(constraints, variables):
    """Each variable is in three constraints of nearby stages, and in one of a few that link all stages."""
    random = np.random.default_rng(0)
    stages = np.arange(variables) * constraints // variables
    local = (stages + random.integers(0, 200, (3, variables))) % constraints
    rows = np.append(local, random.integers(0, 20, variables))
    return random_values(sp.coo_array((np.ones(rows.size), (rows, np.tile(np.arange(variables), 4)))))


def multigrid(side, restricts):
    """The factors of A·P, or of R·(AP), for smoothed aggregation of a 7-point stencil in cubes of 27 cells."""
    a = random_values(generate.stencil((side,) * 3))
    line = sp.csr_array((np.ones(side), (np.arange(side), np.arange(side) // 3)))
    p = random_values(a @ sp.kron(sp.kron(line, line), line))
    return (p.T.tocsr(), random_values(a @ p)) if restricts else (a, p)


def two_hops(scale, sources):
    """Some rows of an R-MAT graph, and the graph."""
    graph = generate.rmat(scale, 8)
    return graph[np.sort(np.random.default_rng(0).choice(2**scale, sources, replace=False))], graph


GENERATED = {
    "random-8": lambda: generate.uniform(200_000, 200_000, 8),
    "random-32": lambda: generate.uniform(30_000, 30_000, 32),
    "rmat-14": lambda: generate.rmat(14),
    "stencil-5": lambda: random_values(generate.stencil((1000, 1000))),
    "stencil-27": lambda: random_values(generate.stencil((50, 50, 50), 27)),
    "block-6": lambda: blocks(6000, 6, 6),
    "documents": lambda: documents(8000, 50_000, 60),
}
UNTUNED = {
    "dense-row": lambda: with_dense(100_000, row=True, column=False),
    "dense-column": lambda: with_dense(100_000, row=False, column=True),
    "arrowhead": lambda: with_dense(4000, row=True, column=True),
    "permuted-mesh": lambda: permuted(generate.stencil((60, 60, 60))),
    "wide": lambda: generate.uniform(1000, 1_000_000, 2000),
    "stencil-7": lambda: random_values(generate.stencil((70, 70, 70))),
    "rmat-17": lambda: generate.rmat(17, 2),
    "random-3": lambda: generate.uniform(3_000_000, 3_000_000, 3),
    "small": lambda: generate.uniform(2000, 2000, 10),
}
APPLIED = {
    "holes-27": lambda: with_holes(40),
    "mesh-1": lambda: mesh(100_000, 1),
    "mesh-3": lambda: mesh(12_000, 3),
    "narrow-fem": lambda: mesh(30_000, 2, sides=(300, 1), neighbours=9),
    "circuit": lambda: circuit(100_000, 8, 1000),
    "lp": lambda: linear_program(30_000, 400_000),
    "multigrid-ap": lambda: multigrid(75, restricts=False),
    "multigrid-rap": lambda: multigrid(75, restricts=True),
}
LARGE = {
    "large-holes-27": lambda: with_holes(80),
    "large-mesh-1": lambda: mesh(800_000, 1),
    "large-mesh-3": lambda: mesh(100_000, 3),
    "large-narrow-fem": lambda: mesh(500_000, 2, sides=(5000, 1), neighbours=9),
    "large-circuit": lambda: circuit(1_000_000, 12, 2000),
    "large-lp": lambda: linear_program(300_000, 4_000_000),
    "large-multigrid-ap": lambda: multigrid(150, restricts=False),
    "large-multigrid-rap": lambda: multigrid(150, restricts=True),
    "large-short-rows": lambda: generate.uniform(2_000_000, 2_000_000, 5),
    "large-long-rows": lambda: (
        generate.uniform(1500, 50_000, 200),
        generate.uniform(50_000, 4_000_000, 200),
    ),
    "large-two-hops": lambda: two_hops(21, 8000),
}
FILES = {path.name.split(".")[0]: path for path in sorted(Path(FOLDER).glob("*.mtx*"))} if FOLDER else {}
SUITE = [*FILES, *GENERATED, *APPLIED]
# For the secondary benchmarks, so that one run of them all takes under two hours on two cores.
EVERY_THIRD = SUITE[::3]


def _narrowed(matrix, dtype):
    indices, indptr = matrix.indices.astype(np.int32), matrix.indptr.astype(np.int32)
    return sp.csr_array((matrix.data.astype(dtype), indices, indptr), matrix.shape)


@lru_cache(maxsize=1)
def operands(name, dtype="float64"):
    """A and B as separate canonical CSR arrays with 32-bit indices."""
    made = mrmul.read(FILES[name]) if name in FILES else (GENERATED | UNTUNED | APPLIED | LARGE)[name]()
    if isinstance(made, tuple):
        return tuple(_narrowed(factor, dtype) for factor in made)
    a = _narrowed(made, dtype)
    return a, a.copy() if a.shape[0] == a.shape[1] else a.T.tocsr()
