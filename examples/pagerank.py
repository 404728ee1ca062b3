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
    inward = (links * (DAMPING / np.where(weights > 0, weights, np.inf))[:, None]).T
    follow = mrmul.prepare(inward, ranks := np.full_like(weights, 1 / size, float))
    while True:
        for _ in range(5):  # a look at the change costs as much as a step
            before, ranks = ranks, follow(inward, ranks)
            ranks += (1 - ranks.sum()) / size
        if not abs(ranks - before).sum() > TOLERANCE:
            return ranks


if __name__ == "__main__":
    found = pagerank(mrmul.DistMatrix.read(sys.argv[1], mrmul.world(), square=True)).gather()
    if found is not None:
        np.savetxt(sys.stdout, found)
