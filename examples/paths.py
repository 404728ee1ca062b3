"""Print each vertex's connected component, by boolean products, and its distance from a source, by min-plus.

python paths.py graph.mtx [SOURCE]      # vertices count from 0, and weights are not negative

Distances follow the edges' directions, unless the file says that it is symmetric or undirected.
"""

import sys

import numpy as np
from scipy.sparse import csr_array, eye_array

import mrmul


def reach(a: mrmul.DistMatrix, b: object, **options: int) -> mrmul.DistMatrix:
    return mrmul.matmul(a, b, semiring="or_and", **options)


def components(graph: mrmul.DistMatrix) -> np.ndarray:
    """The lowest vertex of each vertex's component, with edges taken both ways.

    Each round points every vertex at its lowest neighbour, follows the pointers to their ends, and merges
    the vertices that end together.
    """
    size = graph.shape[0]
    same, numbers = eye_array(size, dtype=bool, format="csr"), np.arange(size)
    labels = numbers
    graph = graph.map_rows(
        lambda rows: csr_array((np.ones(rows.nnz, bool), rows.indices, rows.indptr), rows.shape)
    )
    graph = graph.map_rows(lambda out, back: out + back, graph.T)
    while True:
        own = same[slice(*graph.row_range)]
        pointers = reach(graph.map_rows(own.__add__), same, top_k=1)  # ties go to the lower column
        targets = pointers @ numbers
        if (targets == numbers).all():
            return labels
        while (targets[targets] != targets).any():
            pointers, targets = reach(pointers, pointers), targets[targets]
        graph, labels = reach(pointers.T, reach(graph, pointers)), targets[labels]


def distances(graph: mrmul.DistMatrix, source: int) -> np.ndarray:
    """Bellman-Ford, extending only the paths that got shorter."""
    size = graph.shape[0]
    best = np.full(size, np.inf)
    vertices, lengths = np.array([source]), np.zeros(1)
    while vertices.size:
        best[vertices] = lengths
        frontier = csr_array((lengths, vertices, [0, vertices.size]), (1, size))
        reached = mrmul.matmul(frontier, graph, semiring="min_plus").gather(everywhere=True)
        shorter = reached.data < best[reached.indices]
        vertices, lengths = reached.indices[shorter], reached.data[shorter]
    return best


if __name__ == "__main__":
    graph = mrmul.DistMatrix.read(sys.argv[1], mrmul.world(), square=True)
    if any(graph.map_rows(lambda rows: rows < 0).sum(axis=1)):
        sys.exit("paths.py: the graph has a negative weight")
    table = zip(
        components(graph), distances(graph, int(sys.argv[2]) if len(sys.argv) > 2 else 0), strict=True
    )
    if graph.rank == 0:
        print(*(f"{component}\t{distance}" for component, distance in table), sep="\n")
