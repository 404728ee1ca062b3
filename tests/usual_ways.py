"""What the examples' users would run today: the tests' answers, and the benchmarks' peers."""

import numpy as np

from markov import INFLATION, MOST_ROUNDS, PRUNING


def markov_in_numpy(graph):
    """For graphs too small for mcl's selection to matter."""
    flow = graph.toarray()
    np.fill_diagonal(flow, np.where(flow.any(axis=1), flow.max(axis=1), 1))
    for _ in range(MOST_ROUNDS):
        flow /= flow.sum(axis=1)[:, None]
        flow = flow @ flow
        flow = np.where(flow < PRUNING, 0, flow) ** INFLATION
    return (flow > 0).argmax(axis=1)
