"""SuiteSparse:GraphBLAS through its C interface, as an oracle and as a peer."""

import numpy as np
import scipy.sparse as sp
import suitesparse_graphblas
from suitesparse_graphblas import ffi, lib

# Non-blocking, so that a product computes every value but need not sort its rows.
suitesparse_graphblas.initialize(blocking=False)
_TYPES = {"float64": "FP64", "float32": "FP32", "int64": "INT64", "bool": "BOOL"}
_C_TYPES = {"float64": "double", "float32": "float", "int64": "int64_t", "uint64": "uint64_t", "bool": "bool"}
_SEMIRINGS = {
    "plus_times": "GrB_PLUS_TIMES_SEMIRING_{}",
    "min_plus": "GrB_MIN_PLUS_SEMIRING_{}",
    "plus_pair": "GxB_PLUS_PAIR_{}",
    "any_pair": "GxB_ANY_PAIR_{}",
    "or_and": "GrB_LOR_LAND_SEMIRING_{}",
}
_RESULTS = {"plus_pair": "int64", "or_and": "bool"}


def _call(name, *arguments):
    status = getattr(lib, name)(*arguments)
    assert status == lib.GrB_SUCCESS, f"{name} gave {status}"


def _pointer(array):
    return ffi.from_buffer(f"{_C_TYPES[array.dtype.name]} *", array)


def use_threads(threads):
    _call("GrB_Global_set_INT32", lib.GrB_GLOBAL, threads, lib.GxB_NTHREADS)


class Matrix:
    def __init__(self, shape, dtype):
        self.shape, self.dtype = shape, np.dtype(dtype)
        self.suffix, self._handle = (
            _TYPES[self.dtype.name],
            ffi.gc(ffi.new("GrB_Matrix *"), lib.GrB_Matrix_free),
        )
        _call("GrB_Matrix_new", self._handle, getattr(lib, f"GrB_{self.suffix}"), *shape)

    @staticmethod
    def of(matrix):
        triplets = sp.coo_array(matrix)
        made = Matrix(triplets.shape, triplets.dtype)
        arrays = *(axis.astype(np.uint64) for axis in triplets.coords), triplets.data
        _call(
            f"GrB_Matrix_build_{made.suffix}", made._handle[0], *map(_pointer, arrays), triplets.nnz, ffi.NULL
        )
        _call("GrB_Matrix_wait", made._handle[0], lib.GrB_MATERIALIZE)
        return made

    def times(self, other, semiring="plus_times", mask=None, transposed=False):
        """The product, under the structure of any mask. `other` may be `transposed`, which gives dot products."""
        result = Matrix((self.shape[0], other.shape[not transposed]), _RESULTS.get(semiring, self.dtype))
        flags = "S" * (mask is not None) + "T1" * transposed
        _call(
            "GrB_mxm", result._handle[0], ffi.NULL if mask is None else mask._handle[0], ffi.NULL,
            getattr(lib, _SEMIRINGS[semiring].format(result.suffix)), self._handle[0], other._handle[0],
            getattr(lib, f"GrB_DESC_{flags}") if flags else ffi.NULL,
        )  # fmt: skip
        return result

    def sum(self):
        total = np.zeros(1, self.dtype)
        monoid = getattr(lib, f"GrB_PLUS_MONOID_{self.suffix}")
        _call(
            f"GrB_Matrix_reduce_{self.suffix}", _pointer(total), ffi.NULL, monoid, self._handle[0], ffi.NULL
        )
        return total.item()

    def to_scipy(self):
        _call("GrB_Matrix_nvals", count := ffi.new("uint64_t *"), self._handle[0])
        rows, columns, values = (np.empty(count[0], kind) for kind in (np.uint64, np.uint64, self.dtype))
        _call(
            f"GrB_Matrix_extractTuples_{self.suffix}",
            *map(_pointer, (rows, columns, values)),
            count,
            self._handle[0],
        )
        return sp.csr_array((values, (rows.astype(np.int64), columns.astype(np.int64))), self.shape)
