"""Times sp_matmul_rs in a process of its own, since its wheels are for older Pythons than mrmul's.

python rust_peer.py rows.npz K THRESHOLD|None QUERIES
python rust_peer.py ratings.csv pairs.csv
"""

import sys
import time

import numpy as np
import pandas as pd
import scipy.sparse as sp

try:
    from sp_matmul_rs import sp_matmul_topn
except ImportError:
    from sparse_dot_topn import sp_matmul_topn


def top_k(path, k, threshold, queries):
    rows = sp.csr_matrix(sp.load_npz(path))
    began = time.perf_counter()
    sp_matmul_topn(
        rows[: int(queries)], rows.T, int(k), None if threshold == "None" else float(threshold), n_threads=2
    )
    return time.perf_counter() - began


def similar_items(source, target):
    """What a user of pandas would write for `mrmul nearest --labels`."""
    began = time.perf_counter()
    table = pd.read_csv(source)
    (items, names), (users, _) = pd.factorize(table.iloc[:, 0]), pd.factorize(table.iloc[:, 1])
    rows = sp.csr_matrix((table.iloc[:, 2].to_numpy(float), (items, users)))
    rows = sp.diags(1 / np.sqrt(rows.multiply(rows).sum(axis=1).A1)) @ rows
    found = sp_matmul_topn(rows, rows.T, 11, sort=True, n_threads=2).tocoo()
    pairs = pd.DataFrame({"row": names[found.row], "column": names[found.col], "value": found.data})
    pairs[found.row != found.col].to_csv(target, index=False)
    return time.perf_counter() - began


if __name__ == "__main__":
    print((top_k if sys.argv[1].endswith(".npz") else similar_items)(*sys.argv[1:]))
