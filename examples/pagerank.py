"""PageRank by the power method, with the matrix and the vectors spread over the ranks throughout.

python pagerank.py graph.mtx      # prints each vertex's rank
"""

import sys

import numpy as np

import mrmul

DAMPING, TOLERANCE = 0.85, 1e-10


def pagerank(links: mrmul.DistMatrix) -> mrmul.DistArray:
    """A surfer follows a link by its weight, or jumps anywhere: always, from a vertex with no link."""
    size, weights = links.shape[0], links.sum(axis=1, distributed=True)
    ranks, shares = np.full_like(weights, 1 / size, float), DAMPING / np.where(weights > 0, weights, np.inf)
    follow = mrmul.prepare(links.T, ranks)
    while True:
        arrived = follow(links.T, ranks * shares)
        ranks, before = arrived + (1 - arrived.sum()) / size, ranks
        if not abs(ranks - before).sum() > TOLERANCE:
            return ranks


if __name__ == "__main__":
    found = pagerank(mrmul.DistMatrix.read(sys.argv[1], mrmul.world(), square=True)).gather()
    if found is not None:
        np.savetxt(sys.stdout, found)
