"""Cluster an undirected graph by Markov clustering, and print each vertex's cluster.

python markov.py graph.mtx      # an edge may be listed in one direction or in both
"""

import sys

import numpy as np
from scipy.sparse import csr_array, eye_array

import mrmul

INFLATION, PRUNING, MOST_ROUNDS, SETTLED = 2, 1e-4, 100, 1e-6


def stochastic(rows: csr_array, power: int = 1) -> csr_array:
    """Each value to a power, and then each row scaled to sum to 1."""
    rows = csr_array((rows.data**power, rows.indices, rows.indptr), rows.shape)
    rows.data = rows.data / np.repeat(rows @ np.ones(rows.shape[1]), np.diff(rows.indptr))
    return rows


def undirected(graph: mrmul.DistMatrix) -> mrmul.DistMatrix:
    """Each edge in both directions, with the greater weight where both are listed."""
    return graph.map_rows(lambda out, back: out.maximum(back), graph.T)


def cluster(graph: mrmul.DistMatrix) -> np.ndarray:
    """For each vertex, the vertex that most of its flow ends at. The flow stays distributed throughout."""
    first_row = graph.row_range[0]
    flow = graph.map_rows(lambda rows: stochastic(rows + eye_array(*rows.shape, k=first_row)))
    spread = np.inf
    for _ in range(MOST_ROUNDS):
        flow = mrmul.matmul(flow, flow, threshold=PRUNING).map_rows(lambda rows: stochastic(rows, INFLATION))
        before, spread = spread, flow.map_rows(lambda rows: rows.power(2)).sum()
        if abs(spread - before) < SETTLED:
            break
    attractors = mrmul.matmul(flow, eye_array(flow.shape[1]), top_k=1).map_rows(lambda rows: rows != 0)
    return attractors @ np.arange(flow.shape[1])


if __name__ == "__main__":
    graph = mrmul.DistMatrix.read(sys.argv[1], mrmul.world(), square=True, duplicates="max")
    clusters = cluster(undirected(graph))
    if graph.rank == 0:
        print(*clusters, sep="\n")
