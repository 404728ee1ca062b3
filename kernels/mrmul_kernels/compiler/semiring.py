"""A semiring on one value type, as a Numba type: passing a `TypedSemiring` to a kernel specialises its loops."""

import operator
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field, fields
from functools import cached_property

import numpy as np
from llvmlite import ir
from numba import from_dtype, types
from numba.core import cgutils
from numba.extending import NativeValue, models, register_model, unbox

from mrmul_kernels.compiler import int128
from mrmul_kernels.compiler.bits import I128
from mrmul_kernels.compiler.cache import UNCACHEABLE
from mrmul_kernels.compiler.cpu import AVX2, AVX512
from mrmul_kernels.compiler.intrinsics import CONSTANT, GIVEN, I64, INT, Builder, intrinsic
from mrmul_kernels.compiler.jit import Compiled
from mrmul_kernels.compiler.simd import last_type, repeated, to_mask

type Scalar = np.generic
"""One value of a semiring's type."""
Operation = str | Compiled
"""plus, times, min, max, one (always 1), first or second (that operand), or a compiled function of two values.

Jaccard's semiring adds by `overlap` and multiplies by `sizes`, on the values that `similarity` describes.
"""
SIZE_SHIFT = 32


@dataclass(frozen=True)
class TypedSemiring:
    """The operations ⊕ and ⊗ of a semiring, on values of one type."""

    add: Operation
    multiply: Operation
    dtype: np.dtype
    drops_zeros: bool = False
    """Whether sums that come to zero are left out of a product."""
    prefers_small: bool = False
    """Whether a threshold and top-k keep the small values."""
    is_int128: bool = False
    """Whether the values are int128, in the bytes of complex numbers."""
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

    @property
    def commutes(self) -> bool:
        """Whether ⊗ is known to."""
        return self.is_builtin and self.multiply not in ("first", "second")

    @property
    def is_jaccard(self) -> bool:
        """Whether sums hold an overlap and two sizes."""
        return self.add == "overlap"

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
    def identity(self) -> float:
        """What a sum starts from. A user's semiring names none, and its sums start from their first product."""
        if self.add not in ("min", "max"):
            return 0
        if self.dtype.kind == "f":
            return np.inf if self.add == "min" else -np.inf
        least, most = (
            int128.LIMITS if self.is_int128 else (np.iinfo(self.dtype).min, np.iinfo(self.dtype).max)
        )
        return most if self.add == "min" else least

    @cached_property
    def _numba_type_(self) -> SemiringType:
        return SemiringType(self)


class SemiringType(types.Type):
    """All that a kernel knows of a semiring is this type. It has no value at run time."""

    def __init__(self, semiring: TypedSemiring) -> None:
        self.semiring, self.dtype = semiring, from_dtype(semiring.dtype)
        super().__init__(
            repr(semiring) if semiring.is_builtin else f"{UNCACHEABLE}TypedSemiring({semiring._token})"
        )

    def __reduce__(self) -> tuple[object, ...]:
        return _semiring_type, (
            {f.name: getattr(self.semiring, f.name) for f in fields(self.semiring) if f.compare},
        )


def _semiring_type(named: dict) -> SemiringType:
    return TypedSemiring(**named)._numba_type_


register_model(SemiringType)(models.OpaqueModel)
unbox(SemiringType)(lambda kind, _, unboxer: NativeValue(unboxer.context.get_dummy_value()))


def semiring_of(builder: Builder) -> TypedSemiring:
    """The semiring that every intrinsic here takes first."""
    return builder.arg_types[0].semiring


def _constant(builder: Builder, number: float) -> ir.Value:
    dtype = semiring_of(builder).dtype
    if semiring_of(builder).is_int128:
        return int128.constant(builder, int(number))
    return builder.context.get_constant_generic(builder.llvm, from_dtype(dtype), dtype.type(number).item())


def _compare(builder: Builder, sign: str, left: ir.Value, right: ir.Value) -> ir.Value:
    if semiring_of(builder).is_int128:
        return builder.icmp_signed(sign, int128.unpack(builder, left), int128.unpack(builder, right))
    compare = {"f": builder.fcmp_ordered, "i": builder.icmp_signed, "u": builder.icmp_unsigned}
    return compare[semiring_of(builder).dtype.kind](sign, left, right)


def _operate(builder: Builder, operation: Operation, left: ir.Value, right: ir.Value) -> ir.Value:
    kind = semiring_of(builder).dtype.kind
    if not isinstance(operation, str):
        return _call(builder, types.Dispatcher(operation), left, right)
    if operation in ("first", "second"):
        return left if operation == "first" else right
    if operation == "one":
        return repeated(builder, _constant(builder, 1), getattr(left.type, "count", 1))
    if operation in ("overlap", "sizes"):
        return _jaccard_operation(builder, operation, left, right)
    if operation in ("min", "max"):
        takes_right = _compare(builder, "<" if operation == "min" else ">", right, left)
        if kind == "f":  # NaN spreads, as in numpy.minimum
            takes_right = builder.or_(takes_right, builder.fcmp_unordered("uno", right, right))
        return builder.select(takes_right, right, left)
    if semiring_of(builder).is_int128:
        return int128.operate(builder, operation, left, right)
    if kind == "c":
        return _call(builder, {"plus": operator.add, "times": operator.mul}[operation], left, right)
    return getattr(builder, "f" * (kind == "f") + {"plus": "add", "times": "mul"}[operation])(left, right)


def _jaccard_operation(builder: Builder, operation: str, left: ir.Value, right: ir.Value) -> ir.Value:
    """Zero is the identity of ⊕, and ⊗ by it gives zero."""
    lanes, both, total = getattr(left.type, "count", 1), builder.and_(left, right), builder.add(left, right)
    if operation == "overlap":  # the terms of one sum have the same sizes, which count once
        return builder.sub(total, builder.and_(both, repeated(builder, I64(-1 << SIZE_SHIFT), lanes)))
    one = repeated(builder, I64(1), lanes)
    return builder.and_(builder.sub(total, one), builder.sub(left.type(None), builder.and_(both, one)))


def _call(builder: Builder, function: object, left: ir.Value, right: ir.Value) -> ir.Value:
    context, dtype = builder.context, from_dtype(semiring_of(builder).dtype)
    signature = context.typing_context.resolve_function_type(function, (dtype, dtype), {})
    result = context.get_function(function, signature)(builder.llvm, (left, right))
    return context.cast(builder.llvm, result, signature.return_type, dtype)


@intrinsic(last_type, GIVEN, GIVEN, GIVEN)
def add(builder: Builder, semiring: ir.Value, total: ir.Value, product: ir.Value) -> ir.Value:
    """total ⊕ product, for scalars or vectors."""
    return _operate(builder, semiring_of(builder).add, total, product)


@intrinsic(last_type, GIVEN, GIVEN, GIVEN)
def multiply(builder: Builder, semiring: ir.Value, scale: ir.Value, values: ir.Value) -> ir.Value:
    """scale ⊗ values, for scalars or vectors. A scalar scale serves every lane."""
    scales = scale if scale.type == values.type else repeated(builder, scale, values.type.count)
    return _operate(builder, semiring_of(builder).multiply, scales, values)


@intrinsic(lambda semiring: semiring.dtype, GIVEN)
def identity(builder: Builder, semiring: ir.Value) -> ir.Value:
    """The identity of ⊕, from which a sum starts."""
    return _constant(builder, semiring_of(builder).identity)


@intrinsic(INT, GIVEN, GIVEN)
def nonzero(builder: Builder, semiring: ir.Value, values: ir.Value) -> ir.Value:
    """The mask of the values that are not zero."""
    dtype = semiring_of(builder).dtype
    if semiring_of(builder).is_int128:
        flags = builder.icmp_signed("!=", int128.unpack(builder, values), I128(0))
    elif dtype.kind == "c":
        flags = builder.context.is_true(builder.llvm, from_dtype(dtype), values)
    else:
        differs = builder.fcmp_unordered if dtype.kind == "f" else builder.icmp_unsigned
        flags = differs("!=", values, values.type(None))
    return to_mask(builder, flags)


@intrinsic(INT, GIVEN, GIVEN, GIVEN)
def beats(builder: Builder, semiring: ir.Value, left: ir.Value, right: ir.Value) -> ir.Value:
    """The mask of the lanes where top-k ranks `left` before `right`. NaN comes after every number."""
    sign = "<" if semiring_of(builder).prefers_small else ">"
    if semiring_of(builder).dtype.kind != "f":
        return to_mask(builder, _compare(builder, sign, left, right))
    is_number = builder.fcmp_ordered("ord", left, left)
    return to_mask(builder, builder.and_(builder.fcmp_unordered(sign, left, right), is_number))


@intrinsic(INT, GIVEN, GIVEN, GIVEN)
def is_small(builder: Builder, semiring: ir.Value, values: ir.Value, tolerance: ir.Value) -> ir.Value:
    """The mask of the values whose magnitude is under a tolerance, which has their type. NaN is not small."""
    typed = semiring_of(builder)
    if typed.is_int128:
        value, most = (int128.unpack(builder, side) for side in (values, tolerance))
        return to_mask(
            builder,
            builder.and_(
                builder.icmp_signed("<", value, most), builder.icmp_signed(">", value, builder.neg(most))
            ),
        )
    if typed.dtype.kind == "c":
        signature = builder.context.typing_context.resolve_function_type(abs, (from_dtype(typed.dtype),), {})
        size = builder.context.get_function(abs, signature)(builder.llvm, [values])
        return to_mask(builder, builder.fcmp_ordered("<", size, builder.extract_value(tolerance, 0)))
    flags = _compare(builder, "<", values, most := repeated(builder, tolerance, values.type.count))
    if typed.dtype.kind != "u":
        least = builder.fneg(most) if typed.dtype.kind == "f" else builder.sub(most.type(None), most)
        flags = builder.and_(flags, _compare(builder, ">", values, least))
    return to_mask(builder, flags)


def semiring_flag(test: Callable[[TypedSemiring], bool]) -> Compiled:
    """A property of the semiring as a constant in kernels, so that a branch on it disappears."""
    return intrinsic(types.boolean, GIVEN)(lambda builder, _: cgutils.bool_t(test(semiring_of(builder))))


drops_zeros = semiring_flag(lambda semiring: semiring.drops_zeros)
zero_is_absent = semiring_flag(
    lambda semiring: (
        semiring.is_vector
        and (
            semiring.drops_zeros
            or semiring.is_jaccard
            or (semiring.add, semiring.multiply) == ("plus", "one")
        )
    )
)
has_identity = semiring_flag(lambda semiring: isinstance(semiring.add, str))
has_values = semiring_flag(lambda semiring: semiring.add != "one")


@intrinsic(
    lambda kind, wanted: types.literal(wanted.literal_value if kind.semiring.is_vector else 1),
    GIVEN,
    CONSTANT,
)
def lanes_of(builder: Builder, semiring: ir.Value, wanted: ir.Value) -> ir.Value:
    """`wanted` where the semiring has a vector form, and otherwise 1, as a constant."""
    return I64(builder.return_type.literal_value)


@intrinsic(lambda kind: types.literal(kind.semiring.cell_width), GIVEN)
def cell_width(builder: Builder, semiring: ir.Value) -> ir.Value:
    """`TypedSemiring.cell_width`, as a constant."""
    return I64(builder.return_type.literal_value)
