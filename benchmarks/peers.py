"""The other libraries, each on its own copy of the operands and allowed to leave its output unsorted."""

import os
import sys
from pathlib import Path

from scipy.sparse import csr_matrix

# Idle OpenMP threads must not spin through the next contender's turn.
os.environ.setdefault("KMP_BLOCKTIME", "1")
for library in Path(sys.prefix, "lib").glob("libmkl_rt.so*"):
    os.environ.setdefault("MKL_RT", str(library))

import sparse_dot_mkl  # noqa: E402
import sparse_dot_topn  # noqa: E402

import graphblas_products  # noqa: E402


def own_copies(*matrices):
    return [csr_matrix(matrix, copy=True) for matrix in matrices]


def use_threads(threads):
    sparse_dot_mkl.mkl_set_num_threads(threads)
    graphblas_products.use_threads(threads)


def to_graphblas(matrix):
    """Conversion is never timed."""
    return graphblas_products.Matrix.of(matrix)


def graphblas_product(a, b, semiring="plus_times", mask=None, transposed=False):
    return lambda: a.times(b, semiring, mask, transposed)


def plain_products(a, b, threads):
    use_threads(threads)
    for_mkl, for_topn = own_copies(a, b), own_copies(a, b)
    return {
        "MKL": lambda: sparse_dot_mkl.dot_product_mkl(*for_mkl),
        "SciPy": lambda: a @ b,
        "GraphBLAS": graphblas_product(to_graphblas(a), to_graphblas(b)),
        "topn": lambda: sparse_dot_topn.sp_matmul(*for_topn, n_threads=threads),
    }
