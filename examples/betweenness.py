"""Print each vertex's betweenness, over the shortest paths from a batch of sources, by Brandes' method.

python betweenness.py graph.mtx [SOURCES]      # the first so many vertices. Edges are directed, and count as 1
"""

import sys

import numpy as np
from scipy.sparse import csr_array

import mrmul


def betweenness(graph: mrmul.DistMatrix, sources: np.ndarray) -> np.ndarray:
    """A level has a column for each source, and counts the shortest paths to the vertices at one distance."""
    starts = csr_array(
        (np.ones(sources.size), (sources, np.arange(sources.size))), (graph.shape[0], sources.size)
    )
    seen = level = mrmul.DistMatrix.scatter(starts, graph.comm).repartition(graph.row_starts)
    inward, levels = graph.T.repartition(graph.row_starts), []
    while (level := mrmul.matmul(inward, level, semiring="plus_second", mask=seen, complement=True)).nnz:
        levels.append(level)
        seen = seen + level
    centrality, shares = np.zeros(graph.shape[0]), level
    for level in reversed(levels):
        onward = mrmul.matmul(graph, shares, semiring="plus_second", mask=level)
        centrality += (level * onward).sum(axis=1)
        shares = level**-1 + onward
    return centrality


if __name__ == "__main__":
    graph = mrmul.DistMatrix.read(sys.argv[1], mrmul.world(), square=True, duplicates="one")
    found = betweenness(graph, np.arange(min(int(sys.argv[2]) if len(sys.argv) > 2 else 64, graph.shape[0])))
    if graph.rank == 0:
        np.savetxt(sys.stdout, found)
