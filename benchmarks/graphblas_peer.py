"""Times the examples' methods in python-graphblas, in a process of its own, since it needs an older Python.

python graphblas_peer.py truss|betweenness graph.npz SIZE      # prints the best seconds, and a checksum
"""

import sys
import time

import graphblas as gb
import numpy as np
import scipy.sparse as sp
from graphblas import binary, select, semiring, unary


def truss(edges, k):
    lower = select.tril(edges, -1).new()

    def rounds(product):
        whole, mask = edges, lower
        while True:
            kept = select.valuege(product(whole).new("INT64", mask=mask.S), k - 2).new()
            whole = kept.ewise_add(kept.T).new()
            if kept.nvals == mask.nvals:
                return whole.nvals
            mask = kept

    # By rows, and by dot products.
    return [
        lambda turned=turned: rounds(lambda a: semiring.plus_pair(a @ (a.T if turned else a)))
        for turned in (0, 1)
    ]


def betweenness(graph, count):
    def run():
        seen = gb.Matrix.from_coo(range(count), range(count), 1.0, nrows=graph.nrows, ncols=count)
        level, inward, levels = seen.dup(), graph.T.new(), []
        while (level := semiring.plus_second(inward @ level).new(mask=~seen.S)).nvals:
            levels.append(level)
            seen(binary.plus) << level
        centrality, shares = gb.Vector(float, graph.nrows), level
        for level in reversed(levels):
            onward = semiring.plus_second(graph @ shares).new(mask=level.S)
            centrality(binary.plus) << level.ewise_mult(onward).reduce_rowwise()
            shares = unary.minv(level).ewise_add(onward).new()
        return centrality.to_dense(0).sum()

    return [run]


if __name__ == "__main__":
    gb.ss.config["nthreads"], times = 2, []
    matrix = gb.io.from_scipy_sparse(sp.csr_array(sp.load_npz(sys.argv[2]), dtype=np.float64))
    for method in 3 * {"truss": truss, "betweenness": betweenness}[sys.argv[1]](matrix, int(sys.argv[3])):
        began, checksum = time.perf_counter(), method()
        times.append(time.perf_counter() - began)
    print(min(times), checksum)
