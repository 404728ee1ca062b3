"""Form the coarse operator R·A·P of multigrid for several time steps, in which only A's values change.

python multigrid.py matrix.mtx coarse.mtx [STEPS]      # writes the last step's
"""

import sys
from collections.abc import Callable

import numpy as np
from scipy.sparse import csr_array

import mrmul

AGGREGATE = 4


def interpolation(a: mrmul.DistMatrix) -> mrmul.DistMatrix:
    """P: runs of unknowns form aggregates, which are smoothed once along A's couplings."""
    size = a.shape[0]
    return abs(a) @ csr_array((np.ones(size), np.arange(size) // AGGREGATE, np.arange(size + 1)))


def coarsening(a: mrmul.DistMatrix, p: mrmul.DistMatrix) -> Callable[[mrmul.DistMatrix], mrmul.DistMatrix]:
    """R·A·P for any A with the pattern of this one. Sums that cancel are kept, so A·P keeps its pattern too."""
    times_p = mrmul.prepare(a, p, keep_zeros=True)
    r_times = mrmul.prepare(p.T, times_p(a, p))
    return lambda a: r_times(p.T, times_p(a, p))


def at_step(a: mrmul.DistMatrix, step: int) -> mrmul.DistMatrix:
    """A stand-in for a simulation's update: each column's coefficient drifts."""
    return a * (1 + step * np.linspace(0, 0.1, a.shape[1]))


if __name__ == "__main__":
    a = mrmul.DistMatrix.read(sys.argv[1], mrmul.world(), square=True)
    coarsen = coarsening(a, interpolation(a))
    for step in range(int(sys.argv[3]) if len(sys.argv) > 3 else 5):
        coarse = coarsen(at_step(a, step))
    coarse.write(sys.argv[2])
