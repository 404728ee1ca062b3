"""Value types paired with semirings, for tests that share the kernels which each pair compiles."""

from typing import NamedTuple

import numpy as np

USERS = (lambda x, y: x + y + 1, lambda x, y: x - 2 * y)


class Kind(NamedTuple):
    dtype: str
    semiring: object
    result: str
    scale: int = 1
    """Makes some values of each operand so large that sums are kept in 128 bits. Two such values never meet."""

    def __str__(self):
        semiring = "users" if self.semiring is USERS else self.semiring
        return f"{'large-' * (self.scale > 1)}{self.dtype}-{semiring}"

    def on(self, a, b, random):
        """Operands with the patterns of two CSR matrices, and small whole values, so that sums are exact."""
        inner_indices = a.indices, np.repeat(np.arange(b.shape[0]), np.diff(b.indptr))
        letter, operands = np.dtype(self.dtype).kind, []
        for parity, (matrix, inner) in enumerate(zip((a, b), inner_indices, strict=True)):
            real, imaginary = random.integers(0 if letter in "bu" else -2, 4, (2, matrix.nnz))
            operands.append(matrix.copy())
            operands[-1].data = (real + 1j * imaginary if letter == "c" else real).astype(self.dtype)
            if self.scale > 1:
                operands[-1].data[inner % 2 == parity] *= self.scale
        return operands


# Each way that a value is held, and each semiring, at least once.
KINDS = [
    Kind("int8", "plus_times", "int64"),
    Kind("uint64", "plus_times", "uint64"),
    Kind("int64", "plus_times", "int64", 2**40),
    Kind("complex64", "plus_times", "complex64"),
    Kind("complex128", "plus_times", "complex128"),
    Kind("bool", "plus_times", "bool"),
    Kind("uint8", "or_and", "bool"),
    Kind("int32", "plus_pair", "int64"),
    Kind("float64", "min_plus", "float64"),
    Kind("uint16", "max_plus", "int64"),
    Kind("float32", "max_times", "float32"),
    Kind("bool", "max_min", "bool"),
    Kind("float64", USERS, "float64"),
    Kind("float64", "plus_first", "float64"),
]
_NAMED = {
    "plus_plus": "float64",
    "plus_second": "float64",
    "min_second": "float64",
    "plus_min": "float64",
    "min_pair": "int64",
}
_SCALES = {"min_plus": 2**61, "max_plus": 2**61, "max_times": 2**40, "max_min": 2**62}
# With those, every pair that compiles to code of its own.
OTHER_KINDS = [
    kind
    for semiring, scale in _SCALES.items()
    for kind in (
        *(Kind(dtype, semiring, dtype) for dtype in ("bool", "int64", "float32", "float64")),
        Kind("uint64", semiring, "uint64", scale),
    )
    if kind not in KINDS
] + [Kind(dtype, USERS, dtype) for dtype in ("int64", "float32", "complex128")]
OTHER_KINDS += [Kind("float64", semiring, result) for semiring, result in _NAMED.items()]
