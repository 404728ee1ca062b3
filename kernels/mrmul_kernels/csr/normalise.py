"""Scaling rows to length 1."""

import math

import numpy as np

from mrmul_kernels.compiler.jit import kernel
from mrmul_kernels.compiler.pointers import raw


@kernel
def normalise_rows(indptr: np.ndarray, values: np.ndarray, scaled: np.ndarray, first: int, stop: int) -> int:
    """scaled = rows first..stop over their norms. Returns the first row with a value that is not finite, or -1."""
    pointers, given, out = raw(indptr), raw(values), raw(scaled)
    for row in range(first, stop):
        start, end = pointers[row], pointers[row + 1]
        greatest = squares = 0.0
        for at in range(start, end):
            greatest = max(greatest, abs(given[at]))
        # Squares of the values themselves could overflow or vanish.
        unit = greatest if greatest else 1.0
        for at in range(start, end):
            squares += (given[at] / unit) * (given[at] / unit)
        if not squares < math.inf:
            return row
        inverse = 1 / math.sqrt(squares) if squares else 0.0
        for at in range(start, end):
            out[at] = given[at] / unit * inverse
    return -1
