"""Views of a matrix's rows through which they cannot be changed."""

from typing import Any

import numpy as np
from scipy.sparse import csr_array

from mrmul.matrix.scipy_csr import csr_of


class _ReadOnlyArray(np.ndarray):
    """Guards against `ufunc.at`, as in `numpy.add.at`, which ignores the read-only flag."""

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if method == "at" and not inputs[0].flags.writeable:
            raise ValueError("assignment destination is read-only")
        options = {name: _unguarded(option) for name, option in options.items()}
        return getattr(ufunc, method)(*_unguarded(inputs), **options)


def _unguarded(value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(map(_unguarded, value))
    return np.asarray(value) if isinstance(value, _ReadOnlyArray) else value


def read_only(rows: csr_array) -> csr_array:
    """A new `csr_array` on the memory of canonical rows. Nothing is copied."""
    view = csr_of(rows.data, rows.indices, rows.indptr, rows.shape)
    # Over a read-only buffer, the `writeable` flag cannot be set again.
    view.data, view.indices, view.indptr = (
        np.frombuffer(np.ascontiguousarray(array).data.toreadonly(), array.dtype).view(_ReadOnlyArray)
        for array in (view.data, view.indices, view.indptr)
    )
    view.has_canonical_format = True
    return view
