"""Print each vertex's connected component, and its distance from a source, by products in two semirings.

python paths.py graph.mtx [SOURCE]      # vertices count from 0, and weights are not negative

Distances follow the edges' directions, unless the file says that it is symmetric or undirected.
"""

import sys

import numpy as np
from scipy.sparse import csr_array

import mrmul


def components(graph: mrmul.DistMatrix) -> np.ndarray:
    """The lowest vertex of each vertex's component, with edges taken both ways. The method is FastSV's."""
    parents, edges, idle = np.arange(graph.shape[0]), graph, 0
    while idle < 2:
        met = mrmul.matmul(edges, parents, semiring="min_second").gather(everywhere=True)
        own, lowest, hooked = parents[np.diff(met.indptr) > 0], met.data.astype(int), parents.copy()
        if np.array_equal(own, lowest):  # nothing is lower along the edges, so look against them
            edges, idle = edges.T, idle + 1
            continue
        np.minimum.at(hooked, np.maximum(own, lowest), np.minimum(own, lowest))  # the higher root hooks on
        while not np.array_equal(hooked, grandparents := hooked[hooked]):
            hooked = grandparents
        parents, idle = hooked, 0
    return parents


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
