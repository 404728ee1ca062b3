"""Which type a product is computed in, and which it is returned in."""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable
from dataclasses import replace
from fractions import Fraction
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from mrmul.model.request import one_of
from mrmul.spgemm.semirings import OPERATIONS, Semiring, users_ring
from mrmul_kernels.compiler import int128
from mrmul_kernels.compiler.semiring import TypedSemiring
from mrmul_kernels.csr.matrix import Csr

BOOL, BYTE, INT64, UINT64 = map(np.dtype, (bool, np.uint8, np.int64, np.uint64))
_ON_BOOLEANS = {"plus": "max", "times": "min"}


class TypePromotion(NamedTuple):
    """A semiring on the types of two operands."""

    ring: TypedSemiring
    dtype: np.dtype
    """The result's."""

    @property
    def ignores_values(self) -> bool:
        """Whether only the positions of the operands' non-zeros count."""
        return self.ring.multiply == "one"

    @property
    def is_exact(self) -> bool:
        """Whether the order of a sum never matters, whatever the values."""
        return self.ring.is_builtin and (self.ring.add != "plus" or self.dtype.kind in "biu")

    @property
    def summing_ring(self) -> TypedSemiring:
        """Adds up the rows of B that A's pattern selects."""
        return self.ring if self.ring.add == "one" else _with_multiply(self.ring, "second")

    def operand(self, block: Csr) -> Csr:
        """A block with values of the ring's type."""
        ring = self.ring
        if ring.is_wide:
            return block._replace(values=int128.widen(block.values))
        return (
            block
            if block.values.dtype == ring.dtype
            else block._replace(values=block.values.astype(ring.dtype))
        )

    def result(self, values: np.ndarray) -> np.ndarray:
        """Values of the ring's type in the result's."""
        if self.ring.is_wide:
            return int128.narrow(values, self.dtype)
        if values.dtype == self.dtype:
            return values
        return values.view(self.dtype) if self.ring.is_builtin else values.astype(self.dtype)

    def threshold(self, threshold: object) -> Any:
        """A threshold as a value of the ring's type that keeps the same entries."""
        if not isinstance(threshold, numbers.Real | np.bool_) or math.isnan(threshold):
            raise ValueError(f"threshold must be a real number, not {threshold!r}")
        if self.ring.dtype.kind == "f":
            with np.errstate(over="ignore"):
                return self.ring.dtype.type(threshold)
        number: Any = threshold.item() if isinstance(threshold, np.generic) else threshold
        limits = np.iinfo(self.ring.dtype if not self.ring.is_wide else np.int64)
        least, most = int128.LIMITS if self.ring.is_wide else (limits.min, limits.max)
        if self.ring.dtype == BYTE and number < 0 and self.ring.prefers_small:
            raise ValueError(f"a threshold of {threshold} would keep nothing of a boolean result")
        bar = (math.floor if self.ring.prefers_small else math.ceil)(Fraction(min(max(number, least), most)))
        return int128.from_int(bar) if self.ring.is_wide else self.ring.dtype.type(bar)


@cache
def _with_multiply(ring: TypedSemiring, multiply: str) -> TypedSemiring:
    return TypedSemiring(ring.add, multiply, ring.dtype, ring.drops_zeros, ring.prefers_small, ring.is_wide)


@cache
def promoted(left: np.dtype, right: np.dtype) -> np.dtype:
    """As in NumPy, except that integers are always 64 bits wide and stay integers."""
    for dtype in (left, right):
        if dtype.kind not in "biufc" or dtype.itemsize > (16 if dtype.kind == "c" else 8):
            raise ValueError(
                f"values of type {dtype} are not supported: use bool, integers, float32, float64, complex64 "
                "or complex128"
            )
    kinds = {left.kind, right.kind}
    if kinds & {"f", "c"}:
        return np.result_type(np.result_type(left, right), np.float32)
    if kinds == {"b"}:
        return BOOL
    return UINT64 if "i" not in kinds and 8 in (left.itemsize, right.itemsize) else INT64


def value_type_named(name: str) -> np.dtype:
    """A value type that products take."""
    sized = [f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)]
    return np.dtype(
        one_of("value type", name, ["bool", *sized, "float32", "float64", "complex64", "complex128"])
    )


def choose_algebra(
    semiring: str | Semiring, left: np.dtype, right: np.dtype, bounds: Callable[[], tuple[int, int, int]]
) -> TypePromotion:
    """`bounds` gives the largest magnitude in each operand and the most terms of a sum. Only integers ask."""
    dtype = promoted(left, right)
    if isinstance(semiring, Semiring):
        ring = users_ring(semiring, INT64 if dtype == BOOL else dtype)
        return TypePromotion(ring, BOOL if dtype == BOOL and ring.dtype == INT64 else ring.dtype)
    algebra = _builtin(semiring, dtype)
    if dtype.kind not in "iu" or algebra.ignores_values:
        return algebra
    x, y, terms = bounds()
    add, multiply = OPERATIONS[semiring]
    largest = {"times": x * y, "plus": x + y, "min": 0}[multiply] * (terms if add == "plus" else 1)
    # The ends of the range stay free, to stand for "no term yet" and for a threshold that nothing reaches.
    if max(largest, x, y) < 2**63 - 1:
        return algebra
    return TypePromotion(replace(algebra.ring, dtype=int128.DTYPE, is_wide=True), dtype)


@cache
def _builtin(name: str, dtype: np.dtype) -> TypePromotion:
    add, multiply = OPERATIONS[name]
    if name == "plus_pair":
        return TypePromotion(TypedSemiring(add, multiply, INT64), INT64)
    if name == "or_and" or (name == "plus_times" and dtype == BOOL):
        return TypePromotion(TypedSemiring("one", "one", BYTE), BOOL)
    if dtype.kind == "c" and add != "plus":
        raise ValueError(f"{name} needs values with an order, and complex numbers have none")
    if dtype == BOOL:
        multiply = _ON_BOOLEANS.get(multiply, multiply)
    computed = {"b": BYTE, "u": INT64}.get(dtype.kind, dtype)
    return TypePromotion(
        TypedSemiring(add, multiply, computed, drops_zeros=add == "plus", prefers_small=add == "min"), dtype
    )
