"""A semiring on one value type, as a Numba type: passing a `TypedSemiring` to a kernel specialises its loops."""

from __future__ import annotations

import operator
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from llvmlite import ir
from numba import from_dtype, types
from numba.core import cgutils
from numba.extending import NativeValue, intrinsic, models, register_model, unbox

from mrmul_kernels.compiler import int128
from mrmul_kernels.compiler.cache import UNCACHEABLE
from mrmul_kernels.compiler.cpu import AVX2, AVX512
from mrmul_kernels.compiler.pointers import I64
from mrmul_kernels.compiler.simd import Vector, repeated, to_mask

Operation = Any
"""plus, times, min, max, one (always 1), second (its right operand), or a compiled function of two values."""


@dataclass(frozen=True)
class TypedSemiring:
    """How to add and multiply values of one type."""

    add: Operation
    multiply: Operation
    dtype: np.dtype
    drops_zeros: bool = False
    prefers_small: bool = False
    """Whether a threshold and top-k keep the small values."""
    is_wide: bool = False
    """Whether the values are 128-bit integers, in the bytes of complex numbers (see `wide`)."""
    _token: str = field(default_factory=lambda: uuid.uuid4().hex, compare=False, repr=False)

    def __hash__(self) -> int:
        return self._hash

    @cached_property
    def _hash(self) -> int:
        return hash((self.add, self.multiply, self.dtype))

    @cached_property
    def is_builtin(self) -> bool:
        """Whether both operations are our own."""
        return isinstance(self.add, str) and isinstance(self.multiply, str)

    @cached_property
    def is_vector(self) -> bool:
        """Whether the operations have a vector form."""
        return self.is_builtin and self.dtype.kind != "c"

    @cached_property
    def cell_width(self) -> int:
        """How many neighbouring columns one instruction can update under a mask."""
        if not (self.is_vector and AVX2):
            return 1
        if self.dtype.itemsize == 1:
            return 8 if self.add == "one" else 1
        return 8 if AVX512 else 32 // self.dtype.itemsize

    @cached_property
    def identity(self) -> Any:
        """What a sum starts from. A user's semiring names none, and its sums start from their first term."""
        if self.add not in ("min", "max"):
            return 0
        if self.dtype.kind == "f":
            return np.inf if self.add == "min" else -np.inf
        least, most = int128.LIMITS if self.is_wide else (np.iinfo(self.dtype).min, np.iinfo(self.dtype).max)
        return most if self.add == "min" else least

    @cached_property
    def _numba_type_(self) -> RingType:
        return RingType(self)


class RingType(types.Type):
    """All that a kernel knows of a semiring is this type. It has no value at run time."""

    def __init__(self, semiring: TypedSemiring) -> None:
        self.semiring, self.dtype = semiring, from_dtype(semiring.dtype)
        super().__init__(
            repr(semiring) if semiring.is_builtin else f"{UNCACHEABLE}TypedSemiring({semiring._token})"
        )

    def __reduce__(self) -> Any:
        semiring = self.semiring
        fields = (
            semiring.add,
            semiring.multiply,
            semiring.dtype,
            semiring.drops_zeros,
            semiring.prefers_small,
            semiring.is_wide,
        )
        return _ring_type, fields


def _ring_type(*fields: Any) -> RingType:
    return TypedSemiring(*fields)._numba_type_


register_model(RingType)(models.OpaqueModel)
unbox(RingType)(lambda kind, _, unboxer: NativeValue(unboxer.context.get_dummy_value()))


def _constant(context: Any, builder: Any, semiring: RingType, number: Any) -> Any:
    if semiring.semiring.is_wide:
        return int128.constant(builder, number)
    return context.get_constant_generic(builder, semiring.dtype, semiring.semiring.dtype.type(number).item())


def _compare(builder: Any, semiring: RingType, sign: str, left: Any, right: Any) -> Any:
    if semiring.semiring.is_wide:
        return builder.icmp_signed(sign, int128.unpack(builder, left), int128.unpack(builder, right))
    compare = {"f": builder.fcmp_ordered, "i": builder.icmp_signed, "u": builder.icmp_unsigned}
    return compare[semiring.semiring.dtype.kind](sign, left, right)


def _operate(
    context: Any, builder: Any, semiring: RingType, operation: Operation, left: Any, right: Any
) -> Any:
    kind = semiring.semiring.dtype.kind
    if not isinstance(operation, str):
        return _call(context, builder, semiring, types.Dispatcher(operation), left, right)
    if operation == "second":
        return right
    if operation == "one":
        return repeated(builder, _constant(context, builder, semiring, 1), getattr(left.type, "count", 1))
    if operation in ("min", "max"):
        takes_right = _compare(builder, semiring, "<" if operation == "min" else ">", right, left)
        if kind == "f":  # NaN spreads, as in numpy.minimum
            takes_right = builder.or_(takes_right, builder.fcmp_unordered("uno", right, right))
        return builder.select(takes_right, right, left)
    if semiring.semiring.is_wide:
        return int128.operate(builder, operation, left, right)
    if kind == "c":
        return _call(
            context, builder, semiring, {"plus": operator.add, "times": operator.mul}[operation], left, right
        )
    return getattr(builder, "f" * (kind == "f") + {"plus": "add", "times": "mul"}[operation])(left, right)


def _call(context: Any, builder: Any, semiring: RingType, function: Any, left: Any, right: Any) -> Any:
    signature = context.typing_context.resolve_function_type(function, (semiring.dtype, semiring.dtype), {})
    result = context.get_function(function, signature)(builder, (left, right))
    return context.cast(builder, result, signature.return_type, semiring.dtype)


def _lanes(kind: Any) -> int:
    return kind.lanes if isinstance(kind, Vector) else 1


@intrinsic
def add(_: Any, semiring: Any, total: Any, term: Any) -> Any:
    """total ⊕ term, for scalars or vectors."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return _operate(context, builder, semiring, semiring.semiring.add, *args[1:])

    return term(semiring, total, term), emit


@intrinsic
def multiply(_: Any, semiring: Any, scale: Any, values: Any) -> Any:
    """scale ⊗ values, for a scalar and a scalar or vector."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        scales = repeated(builder, args[1], _lanes(values))
        return _operate(context, builder, semiring, semiring.semiring.multiply, scales, args[2])

    return values(semiring, scale, values), emit


@intrinsic
def identity(_: Any, semiring: Any) -> Any:
    """What a sum starts from."""
    return semiring.dtype(semiring), lambda context, builder, *_: _constant(
        context, builder, semiring, semiring.semiring.identity
    )


@intrinsic
def nonzero(_: Any, semiring: Any, values: Any) -> Any:
    """The mask of the values that are not zero."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        if semiring.semiring.is_wide:
            flags = builder.icmp_signed("!=", int128.unpack(builder, args[1]), int128.I128(0))
        elif semiring.semiring.dtype.kind == "c":
            flags = context.is_true(builder, semiring.dtype, args[1])
        else:
            differs = builder.fcmp_unordered if semiring.semiring.dtype.kind == "f" else builder.icmp_unsigned
            flags = differs("!=", args[1], args[1].type(None))
        return to_mask(builder, flags)

    return types.int64(semiring, values), emit


@intrinsic
def beats(_: Any, semiring: Any, left: Any, right: Any) -> Any:
    """The mask of the lanes where a filter would rather keep `left`. NaN comes after every number."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        sign = "<" if semiring.semiring.prefers_small else ">"
        if semiring.semiring.dtype.kind != "f":
            return to_mask(builder, _compare(builder, semiring, sign, *args[1:]))
        is_number = builder.fcmp_ordered("ord", args[1], args[1])
        return to_mask(builder, builder.and_(builder.fcmp_unordered(sign, *args[1:]), is_number))

    return types.int64(semiring, left, right), emit


def ring_flag(test: Callable[[TypedSemiring], bool]) -> Any:
    """A property of the semiring that is a constant in a kernel, so that the branch on it disappears."""

    @intrinsic
    def flag(_: Any, semiring: Any) -> Any:
        return types.boolean(semiring), lambda *_: ir.Constant(cgutils.bool_t, test(semiring.semiring))

    return flag


drops_zeros = ring_flag(lambda semiring: semiring.drops_zeros)
zero_is_absent = ring_flag(lambda semiring: semiring.is_vector and semiring.add == "plus")
has_identity = ring_flag(lambda semiring: isinstance(semiring.add, str))
has_values = ring_flag(lambda semiring: semiring.add != "one")


@intrinsic(prefer_literal=True)
def lanes_of(_: Any, semiring: Any, wanted: Any) -> Any:
    """`wanted` where the semiring has a vector form, and otherwise 1, as a constant."""
    lanes = wanted.literal_value if semiring.semiring.is_vector else 1
    return types.literal(lanes)(semiring, wanted), lambda *_: I64(lanes)


@intrinsic
def cell_width(_: Any, semiring: Any) -> Any:
    """`TypedSemiring.cell_width`, as a constant."""
    return types.literal(semiring.semiring.cell_width)(semiring), lambda *_: I64(semiring.semiring.cell_width)
