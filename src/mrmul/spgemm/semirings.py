"""The built-in semirings, and users' own."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numba import from_dtype, njit
from numba.core.errors import NumbaError
from numba.np.numpy_support import as_dtype

from mrmul.model.request import one_of
from mrmul.runtime.checkpoint.fingerprint import deep_fingerprint
from mrmul_kernels.compiler.semiring import TypedSemiring

OPERATIONS = {
    "plus_times": ("plus", "times"),
    "min_plus": ("min", "plus"),
    "max_plus": ("max", "plus"),
    "max_times": ("max", "times"),
    "max_min": ("max", "min"),
    "or_and": ("one", "one"),
    "plus_pair": ("plus", "one"),
}
"""Each built-in semiring's ⊕ and ⊗, as the kernels name them. "one" gives 1 whatever the values."""


@dataclass(frozen=True)
class Semiring:
    """A semiring from two functions of two numbers, which Numba must be able to compile.

    C[i, j] adds up multiply(A[i, k], B[k, j]) over the k where both are stored, in rising order, starting
    from the first term. With `prefers_small`, `threshold` and `top_k` keep the small values.
    """

    add: Callable[[Any, Any], Any]
    multiply: Callable[[Any, Any], Any]
    prefers_small: bool = False


def checked_semiring(semiring: object) -> str | Semiring:
    """A built-in name, or a `Semiring`. A pair of functions stands for one."""
    if isinstance(semiring, tuple | list) and len(semiring) == 2:
        semiring = Semiring(*semiring)
    if not isinstance(semiring, Semiring):
        return one_of("semiring", semiring, list(OPERATIONS))
    if not (callable(semiring.add) and callable(semiring.multiply)):
        raise ValueError("a semiring's add and multiply must both be functions of two numbers")
    return semiring


_compiled_semirings: dict[Any, TypedSemiring] = {}


def users_semiring(semiring: Semiring, dtype: np.dtype) -> TypedSemiring:
    """The compiled semiring, on a type wide enough for what the functions return."""
    # Numba freezes what a function reads, so new values need new code.
    key = deep_fingerprint(semiring), dtype
    if key not in _compiled_semirings:
        functions = [_compiled(function) for function in (semiring.add, semiring.multiply)]
        while (widest := np.result_type(*(_returned(function, dtype) for function in functions))) != dtype:
            dtype = widest
        _compiled_semirings[key] = TypedSemiring(
            functions[0], functions[1], dtype, prefers_small=semiring.prefers_small
        )
    return _compiled_semirings[key]


def _compiled(function: Callable[..., Any]) -> Any:
    if inspect.isfunction(function):
        return njit(function, error_model="numpy")
    return njit(lambda left, right: function(left, right), error_model="numpy")


def _returned(function: Any, dtype: np.dtype) -> np.dtype:
    arguments = (from_dtype(dtype),) * 2
    try:
        function.compile(arguments)
        returned = as_dtype(function.overloads[arguments].signature.return_type)
    except (NumbaError, TypeError, NotImplementedError) as error:
        raise ValueError(
            f"the semiring's function {function.__name__} must take two {dtype} numbers and return one, in "
            f"code that Numba compiles: {error}"
        ) from None
    return dtype if np.can_cast(returned, dtype, "same_kind") else np.result_type(returned, dtype)
