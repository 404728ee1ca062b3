"""Find a graph's k-truss: the most edges of which each lies in k - 2 triangles of the others.

python truss.py graph.mtx truss.mtx [K]      # K is at least 3. Each edge gets its number of triangles
"""

import sys

import mrmul


def truss(edges: mrmul.DistMatrix, k: int) -> mrmul.DistMatrix:
    """Of a symmetric graph with no loops. Each triangle count is made once, below the diagonal, and mirrored."""
    lower = edges.tril(-1)
    while True:
        kept = mrmul.matmul(edges, edges, mask=lower, semiring="plus_pair", threshold=k - 2)
        edges = kept + kept.T
        if kept.nnz == lower.nnz:
            return edges
        lower = kept


if __name__ == "__main__":
    edges = mrmul.DistMatrix.read(sys.argv[1], mrmul.world(), square=True, duplicates="one") != 0
    lower = (edges + edges.T).tril(-1)
    if (k := int(sys.argv[3]) if len(sys.argv) > 3 else 4) < 3:
        sys.exit("truss.py: K must be at least 3")
    truss(lower + lower.T, k).write(sys.argv[2])
