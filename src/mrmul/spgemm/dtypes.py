"""Which type a product is computed in, and which it is returned in."""

import math
import numbers
from collections.abc import Callable
from dataclasses import replace
from fractions import Fraction
from functools import cache
from typing import NamedTuple, cast

import numpy as np

from mrmul.matrix.validate import promoted
from mrmul.model.request import one_of
from mrmul.runtime.options import spelt
from mrmul.spgemm.semirings import OPERATIONS, Metric, Semiring, users_semiring
from mrmul_kernels.compiler import int128
from mrmul_kernels.compiler.semiring import TypedSemiring
from mrmul_kernels.csr.matrix import Csr

BOOL, BYTE, INT64 = map(np.dtype, (bool, np.uint8, np.int64))
_ON_BOOLEANS = {"plus": "max", "times": "min"}


class TypePromotion(NamedTuple):
    """A semiring on the type that two operands are computed in, and the conversions to and from it."""

    semiring: TypedSemiring
    dtype: np.dtype
    """The result's."""

    @property
    def ignores_values(self) -> bool:
        """Whether only the positions of the operands' non-zeros count."""
        return self.semiring.multiply == "one"

    @property
    def is_exact(self) -> bool:
        """Whether the order of a sum never matters, whatever the values."""
        return self.semiring.is_builtin and (self.semiring.add != "plus" or self.dtype.kind in "biu")

    @property
    def summing_semiring(self) -> TypedSemiring:
        """Adds up the rows of B that A's pattern selects."""
        return self.semiring if self.semiring.add == "one" else _with_multiply(self.semiring, "second")

    def operand(self, block: Csr) -> Csr:
        """A block with values of the semiring's type."""
        semiring = self.semiring
        if semiring.is_int128:
            return block._replace(values=int128.widen(block.values))
        return (
            block
            if block.values.dtype == semiring.dtype
            else block._replace(values=block.values.astype(semiring.dtype))
        )

    def result(self, values: np.ndarray) -> np.ndarray:
        """Values of the semiring's type in the result's."""
        if self.semiring.is_int128:
            return int128.narrow(values, self.dtype)
        if values.dtype == self.dtype:
            return values
        return values.view(self.dtype) if self.semiring.is_builtin else values.astype(self.dtype)

    def tolerance(self, tolerance: object) -> np.generic:
        """A drop tolerance as a value of the semiring's type that drops the same entries."""
        if not isinstance(tolerance, numbers.Real) or not float(tolerance) >= 0:
            raise ValueError(f"{spelt('drop_tolerance')} must be a number of at least 0, not {tolerance!r}")
        return self._replace(semiring=replace(self.semiring, prefers_small=False)).threshold(tolerance)

    def threshold(self, threshold: object) -> np.generic:
        """A threshold as a value of the semiring's type that keeps the same entries."""
        if not isinstance(threshold, numbers.Real | np.bool_) or math.isnan(threshold):
            raise ValueError(f"{spelt('threshold')} must be a real number, not {threshold!r}")
        if self.semiring.is_jaccard:
            return np.float64(max(0.0, float(threshold))).view(np.int64)
        if self.semiring.dtype.kind in "fc" and not self.semiring.is_int128:
            with np.errstate(over="ignore"):
                return self.semiring.dtype.type(threshold)
        number = cast(float, threshold.item() if isinstance(threshold, np.generic) else threshold)
        limits = np.iinfo(self.semiring.dtype if not self.semiring.is_int128 else np.int64)
        least, most = int128.LIMITS if self.semiring.is_int128 else (limits.min, limits.max)
        if self.semiring.dtype == BYTE and number < 0 and self.semiring.prefers_small:
            raise ValueError(f"a threshold of {threshold} would keep nothing of a boolean result")
        bar = (math.floor if self.semiring.prefers_small else math.ceil)(
            Fraction(min(max(number, least), most))
        )
        return int128.from_int(bar) if self.semiring.is_int128 else self.semiring.dtype.type(bar)


_JACCARD = TypePromotion(TypedSemiring("overlap", "sizes", INT64), np.dtype(np.float64))


@cache
def _with_multiply(semiring: TypedSemiring, multiply: str) -> TypedSemiring:
    return TypedSemiring(
        semiring.add,
        multiply,
        semiring.dtype,
        semiring.drops_zeros,
        semiring.prefers_small,
        semiring.is_int128,
    )


def value_type_named(name: str) -> np.dtype:
    """A value type that products take."""
    sized = [f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)]
    return np.dtype(
        one_of("value type", name, ["bool", *sized, "float32", "float64", "complex64", "complex128"])
    )


def promote(
    semiring: str | Semiring,
    left: np.dtype,
    right: np.dtype,
    bounds: Callable[[], tuple[int, int, int]],
    keeps_zeros: bool = False,
) -> TypePromotion:
    """The types of a product of these operands. Integers whose sums might pass 64 bits are computed in int128.

    `bounds` gives the largest magnitude in each operand and the most products in a sum. Only integers ask.
    """
    dtype = promoted(left, right)
    if isinstance(semiring, Semiring):
        own = users_semiring(semiring, INT64 if dtype == BOOL else dtype)
        return TypePromotion(own, BOOL if dtype == BOOL and own.dtype == INT64 else own.dtype)
    if semiring is Metric.JACCARD:
        return _JACCARD
    semiring = "plus_times" if isinstance(semiring, Metric) else semiring
    types = _builtin(semiring, dtype, keeps_zeros)
    if dtype.kind not in "iu" or types.ignores_values:
        return types
    x, y, summands = bounds()
    add, multiply = OPERATIONS[semiring]
    largest = {"times": x * y, "plus": x + y}.get(multiply, max(x, y)) * (summands if add == "plus" else 1)
    # The ends of the range stay free, to stand for "nothing yet" and for a threshold that nothing reaches.
    if max(largest, x, y) < 2**63 - 1:
        return types
    return TypePromotion(replace(types.semiring, dtype=int128.DTYPE, is_int128=True), dtype)


@cache
def _builtin(name: str, dtype: np.dtype, keeps_zeros: bool = False) -> TypePromotion:
    add, multiply = OPERATIONS[name]
    if add != "one" and multiply == "one":
        return TypePromotion(TypedSemiring(add, multiply, INT64, prefers_small=add == "min"), INT64)
    if add == "one" or ((add, multiply, dtype) == ("plus", "times", BOOL) and not keeps_zeros):
        return TypePromotion(TypedSemiring("one", "one", BYTE), BOOL)
    if dtype.kind == "c" and {add, multiply} & {"min", "max"}:
        raise ValueError(f"{name} needs values with an order, and complex numbers have none")
    if dtype == BOOL:
        add, multiply = _ON_BOOLEANS.get(add, add), _ON_BOOLEANS.get(multiply, multiply)
    computed = {"b": BYTE, "u": INT64}.get(dtype.kind, dtype)
    return TypePromotion(
        TypedSemiring(
            add, multiply, computed, drops_zeros=add == "plus" and not keeps_zeros, prefers_small=add == "min"
        ),
        dtype,
    )
