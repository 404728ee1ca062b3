"""Print each vertex's connected component, and its distance from a source, by products in two semirings.

python paths.py graph.mtx [SOURCE]      # vertices count from 0, and weights are not negative

Distances follow the edges' directions, unless the file says that it is symmetric or undirected.
"""

import sys

import numpy as np
from scipy.sparse import csr_array

import mrmul


def components(graph: mrmul.DistMatrix) -> np.ndarray:
    """The lowest vertex of each vertex's component, with edges taken both ways, by FastSV (Zhang, Azad and Hu)."""
    parents = np.arange(graph.shape[0], dtype=float)
    while True:
        lowest = parents.copy()
        for edges in graph, graph.T.repartition(graph.row_starts):
            met = mrmul.matmul(edges, parents[:, None], semiring="min_second").gather(everywhere=True)
            vertices = np.flatnonzero(np.diff(met.indptr))
            np.minimum.at(
                lowest, parents[vertices].astype(int), met.data
            )  # each tree hooks onto the lowest that it meets
        while not np.array_equal(lowest, grandparents := lowest[lowest.astype(int)]):
            lowest = grandparents
        if np.array_equal(lowest, parents):
            return parents.astype(int)
        parents = lowest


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
    if (graph < 0).nnz:
        sys.exit("paths.py: the graph has a negative weight")
    table = zip(
        components(graph), distances(graph, int(sys.argv[2]) if len(sys.argv) > 2 else 0), strict=True
    )
    if graph.rank == 0:
        print(*(f"{component}\t{distance}" for component, distance in table), sep="\n")
