"""From a sum to a similarity: a cosine, or Jaccard's |x ∩ y| / |x ∪ y|.

Jaccard's semiring has int64 values: a size in the high half, and a count in the low. An operand's entry holds its
vector's size and 1, and a sum holds |x| + |y| and |x ∩ y|. So no reducer needs to be told the sizes. The
similarity is a float64 in the same bytes, and those of positive floats order as integers do.
"""

import numpy as np
from llvmlite import ir
from numba import types

from mrmul_kernels.compiler.intrinsics import FLOAT, GIVEN, I32, I64, INT, Builder, intrinsic
from mrmul_kernels.compiler.pointers import read
from mrmul_kernels.compiler.semiring import SIZE_SHIFT, semiring_of
from mrmul_kernels.compiler.simd import SimdType, last_type, repeated, to_mask

ULPS_FROM_ONE = 16
"""A cosine this close to 1 is 1, so that equal rows reach it however their sums round."""
_DOUBLE = ir.DoubleType()
# More than the rounding of a division and of two products.
_JUST_UNDER_ONE = 1 - 2.0**-48


def _overlap_and_union(builder: Builder, sums: ir.Value) -> list[ir.Value]:
    lanes = getattr(sums.type, "count", 1)
    half, double = (kind if lanes == 1 else ir.VectorType(kind, lanes) for kind in (I32, _DOUBLE))
    overlap = builder.trunc(sums, half)
    sizes = builder.trunc(builder.lshr(sums, repeated(builder, I64(SIZE_SHIFT), lanes)), half)
    return [builder.sitofp(count, double) for count in (overlap, builder.sub(sizes, overlap))]


@intrinsic(last_type, GIVEN, GIVEN)
def similarity(builder: Builder, semiring: ir.Value, total: ir.Value) -> ir.Value:
    """The similarity that one sum stands for: Jaccard's in its semiring, and otherwise a cosine."""
    if (typed := semiring_of(builder)).is_jaccard:
        return builder.bitcast(builder.fdiv(*_overlap_and_union(builder, total)), I64)
    if typed.dtype.kind != "f":
        return total
    near_one = total.type(1 - ULPS_FROM_ONE * float(np.finfo(typed.dtype).eps))
    total = builder.select(builder.fcmp_ordered(">=", total, near_one), total.type(1), total)
    return builder.select(builder.fcmp_ordered("<", total, total.type(-1)), total.type(-1), total)


@intrinsic(lambda kind, value: types.float32 if kind.semiring.is_jaccard else value, GIVEN, GIVEN)
def factor(builder: Builder, semiring: ir.Value, value: ir.Value) -> ir.Value:
    """An entry as a plain number. Jaccard's count as 1, in half the bytes."""
    return ir.FloatType()(1) if semiring_of(builder).is_jaccard else value


@intrinsic(lambda kind, sums, *_: SimdType(kind.dtype, sums.lanes), GIVEN, GIVEN, GIVEN, INT, GIVEN)
def as_sums(
    builder: Builder, semiring: ir.Value, totals: ir.Value, sizes: ir.Value, at: ir.Value, entry: ir.Value
) -> ir.Value:
    """Sums of `factor`s as the semiring's. Jaccard's take the columns' `sizes`, and the row's from an `entry`."""
    if not semiring_of(builder).is_jaccard:
        return totals
    lanes, wide = totals.type.count, builder.result_kind
    halves = ir.VectorType(I32, lanes)
    own = repeated(builder, builder.trunc(builder.lshr(entry, I64(SIZE_SHIFT)), I32), lanes)
    both = builder.zext(builder.add(read(builder, halves, sizes, at, lanes), own), wide)
    overlap = builder.zext(builder.fptosi(totals, halves), wide)
    return builder.or_(builder.shl(both, repeated(builder, I64(SIZE_SHIFT), lanes)), overlap)


@intrinsic(INT, GIVEN, GIVEN, GIVEN)
def may_exceed(builder: Builder, semiring: ir.Value, sums: ir.Value, bar: ir.Value) -> ir.Value:
    """The mask of the sums that are over `bar`. In Jaccard's semiring, of those whose similarity may be."""
    if (typed := semiring_of(builder)).is_jaccard:
        overlap, union = _overlap_and_union(builder, sums)
        share = builder.fmul(builder.bitcast(bar, _DOUBLE), _DOUBLE(_JUST_UNDER_ONE))
        least = builder.fmul(union, repeated(builder, share, sums.type.count))
        return to_mask(builder, builder.fcmp_ordered(">", overlap, least))
    compare = builder.fcmp_ordered if typed.dtype.kind == "f" else builder.icmp_signed
    return to_mask(builder, compare(">", sums, repeated(builder, bar, sums.type.count)))


@intrinsic(FLOAT, GIVEN, GIVEN)
def magnitude(builder: Builder, semiring: ir.Value, value: ir.Value) -> ir.Value:
    """An entry's absolute value. In Jaccard's semiring, that of a vector of ones that is scaled to length 1."""
    if semiring_of(builder).is_jaccard:
        size = builder.sitofp(builder.lshr(value, I64(SIZE_SHIFT)), _DOUBLE)
        return builder.fdiv(_DOUBLE(1), builder.call_named("llvm.sqrt.f64", _DOUBLE, size))
    double = builder.context.cast(builder.llvm, value, builder.arg_types[1], FLOAT)
    return builder.call_named("llvm.fabs.f64", _DOUBLE, double)


@intrinsic(FLOAT, GIVEN, GIVEN)
def dot_needed(builder: Builder, semiring: ir.Value, score: ir.Value) -> ir.Value:
    """The least dot product of `magnitude`s that can give a score. Jaccard's J needs a cosine of 2J / (1 + J)."""
    if not semiring_of(builder).is_jaccard:
        return builder.context.cast(builder.llvm, score, builder.arg_types[1], FLOAT)
    share = builder.bitcast(score, _DOUBLE)
    return builder.fdiv(builder.fadd(share, share), builder.fadd(share, _DOUBLE(1)))
