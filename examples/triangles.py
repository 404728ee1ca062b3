"""Count the triangles of a graph, whatever the direction and weight of its edges.

python triangles.py graph.mtx
"""

import sys

import mrmul


def count_triangles(lower: mrmul.DistMatrix) -> int:
    """Each path i > k > j whose ends are joined is one triangle."""
    return int(mrmul.matmul(lower, lower, mask=lower, semiring="plus_pair").sum())


if __name__ == "__main__":
    edges = mrmul.DistMatrix.read(sys.argv[1], mrmul.world(), square=True, duplicates="one") != 0
    triangles = count_triangles((edges + edges.T).tril(-1))
    if edges.rank == 0:
        print(triangles)
