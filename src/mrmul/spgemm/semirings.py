"""The built-in semirings, and users' own."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

import numpy as np

from mrmul.model.request import one_of
from mrmul.runtime.checkpoint.fingerprint import deep_fingerprint
from mrmul_kernels.compiler.jit import Compiled, compile_operation
from mrmul_kernels.compiler.semiring import TypedSemiring

Operation = Callable[[Any, Any], Any]
_ADDS, _MULTIPLIES = ("plus", "min", "max"), ("times", "plus", "min", "max", "first", "second", "pair")
OPERATIONS = {
    **{
        f"{add}_{multiply}": (add, multiply.replace("pair", "one"))
        for add in _ADDS
        for multiply in _MULTIPLIES
    },
    "or_and": ("one", "one"),
}
"""Each built-in semiring's ⊕ and ⊗, as the kernels name them. "one" gives 1 whatever the values."""


class Metric(StrEnum):
    """Stands for the semiring in a search for nearest rows, whose operands `neighbours.scaled` has made."""

    COSINE, DOT, JACCARD = "cosine", "dot", "jaccard"


@dataclass(frozen=True)
class Semiring:
    """A semiring from two functions of two numbers, which Numba must be able to compile.

    C[i, j] adds up multiply(A[i, k], B[k, j]) over the k where both are stored, in rising order, starting
    from the first term. With `prefers_small`, `threshold` and `top_k` keep the small values.
    """

    add: Operation
    multiply: Operation
    prefers_small: bool = False


def checked_semiring(semiring: object) -> str | Semiring:
    """A built-in name, or a `Semiring`. A pair of functions stands for one."""
    if isinstance(semiring, Metric) or (isinstance(semiring, str) and semiring in OPERATIONS):
        return semiring
    if isinstance(semiring, tuple | list) and len(semiring) == 2:
        semiring = Semiring(*semiring)
    if not isinstance(semiring, Semiring):
        return one_of("semiring", semiring, list(OPERATIONS))
    if not (callable(semiring.add) and callable(semiring.multiply)):
        raise ValueError("a semiring's add and multiply must both be functions of two numbers")
    return semiring


_compiled_semirings: dict[tuple[str, np.dtype], TypedSemiring] = {}


def users_semiring(semiring: Semiring, dtype: np.dtype) -> TypedSemiring:
    """The compiled semiring, on a type wide enough for what the functions return."""
    # Numba freezes what a function reads, so new values need new code.
    key = deep_fingerprint(semiring), dtype
    while key not in _compiled_semirings:
        (add, of_add), (multiply, of_multiply) = (
            _compiled(semiring.add, dtype),
            _compiled(semiring.multiply, dtype),
        )
        if (widest := np.result_type(of_add, of_multiply)) == dtype:
            _compiled_semirings[key] = TypedSemiring(
                add, multiply, dtype, prefers_small=semiring.prefers_small
            )
        dtype = widest
    return _compiled_semirings[key]


def _compiled(function: Operation, dtype: np.dtype) -> tuple[Compiled, np.dtype]:
    """A function on a type, and the type that it needs for its results."""
    try:
        compiled, returned = compile_operation(function, dtype)
    except TypeError as error:
        raise ValueError(
            f"the semiring's function {getattr(function, '__name__', function)} must take two {dtype} numbers and "
            f"return one, in code that Numba compiles: {error}"
        ) from None
    return compiled, dtype if np.can_cast(returned, dtype, "same_kind") else np.result_type(returned, dtype)
