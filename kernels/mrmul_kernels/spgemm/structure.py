"""Sampling a product's structure, to choose its accumulator. One kernel compiles faster than three."""

import numpy as np

from mrmul_kernels.compiler.jit import kernel
from mrmul_kernels.compiler.pointers import raw
from mrmul_kernels.csr.matrix import Csr
from mrmul_kernels.spgemm.pattern_reuse import sample_stencil
from mrmul_kernels.spgemm.rows_in_lanes import sample_fill
from mrmul_kernels.spgemm.spa import sample_regular


@kernel
def sample_structure(a: Csr, b: Csr, row_flops: np.ndarray, samples: int) -> tuple[float, float, float]:
    """`sample_stencil`, `sample_regular` and `sample_fill`."""
    left, right, rows = raw(a), raw(b), row_flops.size
    return (
        sample_stencil(left, right, raw(row_flops), rows, samples),
        sample_regular(left, right, rows, samples),
        sample_fill(left, right, rows, 2 * samples),
    )
