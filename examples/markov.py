"""Cluster an undirected graph by Markov clustering, as mcl does by default, and print each vertex's cluster.

python markov.py graph.mtx      # an edge may be listed in one direction or in both
"""

import sys

import numpy as np

import mrmul

INFLATION, PRUNING, SELECTION, MOST_ROUNDS, SETTLED = 2, 1e-4, 1100, 100, 1e-4


def stochastic(flow: mrmul.DistMatrix) -> mrmul.DistMatrix:
    return flow / flow.sum(axis=1, distributed=True)[:, None]


def cluster(graph: mrmul.DistMatrix) -> np.ndarray:
    """For each vertex of a symmetric graph, the lowest vertex that its flow ends at."""
    size, heaviest = graph.shape[0], graph.max(axis=1, distributed=True)
    loops = mrmul.DistMatrix.eye(size, graph.comm) * np.where(heaviest > 0, heaviest, 1)[:, None]
    flow = stochastic(graph.maximum(loops).astype(np.float32))
    for _ in range(MOST_ROUNDS):
        flow = stochastic(mrmul.matmul(flow, flow, threshold=PRUNING, top_k=SELECTION) ** INFLATION)
        if (flow.max(axis=1, distributed=True) - (flow**2).sum(axis=1, distributed=True)).max() < SETTLED:
            break
    return mrmul.matmul(flow > PRUNING, np.arange(size), semiring="min_second").toarray().ravel()


if __name__ == "__main__":
    graph = mrmul.DistMatrix.read(sys.argv[1], mrmul.world(), square=True, duplicates="max")
    clusters = cluster(graph.maximum(graph.T))
    if graph.rank == 0:
        print(*clusters, sep="\n")
