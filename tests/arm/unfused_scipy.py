"""A pytest plugin that has SciPy round each term of a sparse product before adding it, as it does on x86.

SciPy's builds for ARM fuse the multiply and the add. mrmul never does, so that its bits are the same on every CPU,
and the tests compare them with SciPy's.
"""

import numpy as np
import scipy.sparse as sp
from scipy.sparse import _compressed

_matmat = _compressed.csr_matmat


def unfused_matmat(rows, columns, a_indptr, a_indices, a_values, b_indptr, b_indices, b_values, *result):
    """NumPy makes the terms, in a row for each entry of A. SciPy adds them up, multiplying only by ones."""
    if a_values.dtype.kind != "f":
        a, b = (a_indptr, a_indices, a_values), (b_indptr, b_indices, b_values)
        return _matmat(rows, columns, *a, *b, *result)
    terms = sp.csr_array((b_values, b_indices, b_indptr), (b_indptr.size - 1, columns))[a_indices]
    with np.errstate(all="ignore"):
        terms.data *= np.repeat(a_values, np.diff(terms.indptr))
    ids = a_indptr.dtype
    ones = a_indptr, np.arange(a_indices.size, dtype=ids), np.ones_like(a_values)
    return _matmat(
        rows, columns, *ones, terms.indptr.astype(ids), terms.indices.astype(ids), terms.data, *result
    )


def pytest_configure():
    _compressed.csr_matmat = unfused_matmat
    # The second term is 1 − 2⁻⁶⁰, which rounds to 1.
    assert (sp.csr_array([[-1, 1 + 2**-30]]) @ sp.csr_array([[1], [1 - 2**-30]])).nnz == 0
