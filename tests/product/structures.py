"""Patterns whose squares, between them, reach every accumulator."""

import numpy as np
import scipy.sparse as sp

from mrmul.matrix import generate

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
    "5 points": lambda: generate.stencil((150, 131)),
    "27 points": lambda: generate.stencil((9, 11, 60), 27),
    "band": lambda: sp.diags_array(
        [1.0] * 7, offsets=[-40, -3, -1, 0, 1, 2, 9], shape=(9000, 9000), format="csr"
    ),
}
