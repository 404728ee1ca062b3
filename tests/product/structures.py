"""Patterns whose squares, between them, reach every accumulator."""

import numpy as np
import scipy.sparse as sp

from mrmul.matrix import generate


def without_some_rows(matrix):
    kept = np.flatnonzero(np.random.default_rng(0).random(matrix.shape[0]) > 0.1)
    return matrix[kept][:, kept]


def blocks_with_far_neighbours():
    blocks = sp.csr_array(sp.kron(generate.uniform(3000, 3000, 4), np.ones((4, 4))))
    blocks.resize(160_000, 160_000)
    far = np.arange(40) * 299, np.arange(40) + 150_000
    return blocks + sp.csr_array((np.ones(40), far), blocks.shape)


def long_rows():
    """Some rows meet 12 others, of 50 entries each or of 1,000."""
    rows = [generate.uniform(30, 300_000, length) for length in (50, 1000)]
    meeting = [sp.kron(sp.eye_array(2), generate.uniform(30, 30, 12)), sp.csr_array((60, 299_940))]
    return sp.vstack([*rows, sp.hstack(meeting), sp.csr_array((299_880, 300_000))], "csr").sorted_indices()


STRUCTURES = {
    "short rows": lambda: generate.uniform(30_000, 30_000, 3),
    "rows that need several sorted blocks": lambda: (
        generate.uniform(200_000, 200_000, 1)
        + sp.eye_array(200_000, 300) @ generate.uniform(300, 200_000, 700)
    ),
    "long scattered rows": lambda: generate.uniform(3000, 3000, 25),
    "power law": lambda: generate.rmat(12, 8),
    "nearly full": lambda: generate.uniform(300, 300, 200),
    "full": lambda: generate.dense(130, 130),
    "blocks": lambda: sp.kron(generate.uniform(9000, 9000, 2), np.ones((5, 5)), "csr"),
    "mesh": lambda: without_some_rows(generate.stencil((12, 13, 14), 27)),
    "groups wider than a window": blocks_with_far_neighbours,
    "long rows over many columns": long_rows,
    "5 points": lambda: generate.stencil((150, 131)),
    "27 points": lambda: generate.stencil((9, 11, 60), 27),
    "band": lambda: sp.diags_array(
        [1.0] * 7, offsets=[-40, -3, -1, 0, 1, 2, 9], shape=(9000, 9000), format="csr"
    ),
}
