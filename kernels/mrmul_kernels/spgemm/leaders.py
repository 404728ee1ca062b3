"""A row's leaders: entries in any order that may be among its top k. Only they are ever sorted by column."""

from typing import NamedTuple

import numpy as np

from mrmul_kernels.compiler.jit import inlined
from mrmul_kernels.compiler.pointers import copy
from mrmul_kernels.compiler.semiring import TypedSemiring
from mrmul_kernels.compiler.simd import LANES
from mrmul_kernels.csr.bitonic import BLOCK, sort_keys
from mrmul_kernels.csr.matrix import Csr, find_column
from mrmul_kernels.spgemm.select import TopK, keep_best


class Leaders(NamedTuple):
    """Room for one row, twice."""

    found: Csr
    ordered: Csr


def make_leaders(dtype: np.dtype, columns: int) -> Leaders:
    """On ordinary pages, since little of it is touched."""
    size = columns + BLOCK
    return Leaders(
        *(Csr(np.zeros(2, np.int32), np.empty(size, np.int32), np.empty(size, dtype), 0) for _ in range(2))
    )


@inlined
def append_best(
    leaders: Leaders, top_k: TopK, semiring: TypedSemiring, count: int, out: Csr, end: int
) -> int:
    """Put the leaders in order of column, which decides ties, and append the top k to `out`."""
    found, ordered = leaders.found, leaders.ordered
    sort_keys(ordered.indices, found.indices, 0, count)
    for at in range(count):
        ordered.values[find_column(ordered.indices, 0, count, found.indices[at])] = found.values[at]
    if count > top_k.k:
        count = keep_best(top_k, semiring, ordered, 0, count, count + LANES, 0)
    copy(out.indices, end, ordered.indices, 0, count)
    copy(out.values, end, ordered.values, 0, count)
    return end + count
