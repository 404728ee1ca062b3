"""Making a product find each row's best in one given way, and an independent answer."""

from contextlib import contextmanager

import numpy as np
import pytest
import scipy.sparse as sp

from mrmul.spgemm.local import choice, tiling, top_k
from mrmul.spgemm.local.multiply import GustavsonProduct

_ALWAYS = [(choice, "_FLOPS_WORTH_A_CHOICE", 0), (top_k, "_FILTERED_FLOP", 1e12)]
METHODS = {
    "filtered": [(top_k, "can_select", lambda *_: False)],
    "pruned": [*_ALWAYS, (top_k, "_INDEXED_ENTRY", 0), (top_k, "_TALLIED", np.zeros(4))],
    "tiled": [
        *_ALWAYS,
        (top_k, "_TALLIED", np.full(4, 1e30)),
        (top_k, "_MOST_WASTED", 0),
        (tiling, "_TILE_BYTES", 1024),
    ],
}


@contextmanager
def selecting_by(method):
    """Gives a list that gets the class name of each selecting accumulator that is set up."""
    used, use = [], GustavsonProduct.use_selecting

    def watched(product, make, rows):
        used.append(type(make(product.filters)).__name__)
        use(product, make, rows)

    with pytest.MonkeyPatch.context() as patch:
        for change in [*METHODS[method], (GustavsonProduct, "use_selecting", watched)]:
            patch.setattr(*change)
        yield used


def best_of(scores, is_stored, k=None, threshold=None):
    """Of dense scores, each row's top k that reach a threshold. Ties go to the lower column, and NaN comes last."""
    kept = is_stored & (True if threshold is None else scores >= threshold)
    order = np.lexsort((-scores, ~kept))
    np.put_along_axis(ranks := np.empty_like(order), order, np.arange(scores.shape[1]), 1)
    kept &= ranks < (k or scores.shape[1])
    return sp.csr_array((scores[kept], np.nonzero(kept)), scores.shape)


def short_texts(random, rows=500, columns=300, dtype=np.float64):
    """Rows of a few entries, whose columns are as uneven as words. Some are empty, and some are long."""
    lengths = np.minimum(random.geometric(0.1, rows) - 1, columns) + 90 * (random.random(rows) < 0.02)
    at = np.repeat(np.arange(rows), lengths), (columns * random.random(lengths.sum()) ** 3).astype(int)
    return sp.csr_array((0.1 + random.random(lengths.sum()), at), (rows, columns)).astype(dtype)
