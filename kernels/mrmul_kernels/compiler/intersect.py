"""Intersecting two sorted vectors of columns in registers. Without AVX-512 these compile, but must not run."""

from collections.abc import Iterator, Sequence

from llvmlite import ir
from numba import types

from mrmul_kernels.compiler.cpu import AVX512, INTERSECT
from mrmul_kernels.compiler.intrinsics import GIVEN, I32, I64, INT, Builder, intrinsic
from mrmul_kernels.compiler.simd import LANES, SimdType, compressed, shuffled, to_mask

_COLUMNS, _FLAGS = ir.VectorType(I32, LANES), ir.VectorType(ir.IntType(1), LANES)


def _parts(builder: Builder, vector: ir.Value, lanes: int) -> Iterator[ir.Value]:
    return (shuffled(builder, range(at, at + lanes), vector) for at in range(0, vector.type.count, lanes))


def _joined(builder: Builder, parts: Sequence[ir.Value]) -> ir.Value:
    if len(parts) == 1:
        return parts[0]
    low, high = _joined(builder, parts[: len(parts) // 2]), _joined(builder, parts[len(parts) // 2 :])
    return shuffled(builder, range(2 * low.type.count), low, high)


def _picked(builder: Builder, words: ir.Value, order: ir.Value) -> ir.Value:
    return builder.call_named("llvm.x86.avx512.permvar.si.512", _COLUMNS, words, order)


def _intersected(builder: Builder, wanted: ir.Value, columns: ir.Value) -> tuple[ir.Value, ir.Value]:
    kind = ir.LiteralStructType([_FLAGS] * 2)
    both = builder.call_named("llvm.x86.avx512.vp2intersect.d.512", kind, wanted, columns)
    found, used = (builder.extract_value(both, side) for side in (0, 1))
    lanes = compressed(builder, _COLUMNS(list(range(LANES))), to_mask(builder, used))
    return found, builder.call_named("llvm.x86.avx512.mask.expand.v16i32", _COLUMNS, lanes, lanes, found)


def _searched(builder: Builder, wanted: ir.Value, columns: ir.Value) -> tuple[ir.Value, ir.Value]:
    """Emit a binary search in every lane at once."""
    lanes = _COLUMNS(0)
    for step in (8, 4, 2, 1):
        probes = _picked(builder, columns, builder.add(lanes, _COLUMNS(step - 1)))
        is_before = builder.icmp_unsigned("<", probes, wanted)
        lanes = builder.select(is_before, builder.add(lanes, _COLUMNS(step)), lanes)
    return builder.icmp_unsigned("==", _picked(builder, columns, lanes), wanted), lanes


@intrinsic(lambda wanted, _: types.Tuple([INT, wanted]), GIVEN, GIVEN)
def look_up(builder: Builder, wanted: ir.Value, columns: ir.Value) -> ir.Value:
    """The mask of the `wanted` lanes that occur among 16 `columns`, and the lane in which each occurs."""
    if not AVX512:
        return builder.result_kind(None)
    find = _intersected if INTERSECT else _searched
    flags, orders = zip(
        *(find(builder, some, columns) for some in _parts(builder, wanted, LANES)), strict=True
    )
    found = to_mask(builder, _joined(builder, flags))
    return builder.context.make_tuple(builder.llvm, builder.return_type, [found, _joined(builder, orders)])


@intrinsic(lambda values, order: SimdType(values.dtype, order.lanes if values.lanes > 1 else 1), GIVEN, GIVEN)
def permute(builder: Builder, values: ir.Value, order: ir.Value) -> ir.Value:
    """values[order], for 16 values."""
    kind, bits = builder.result_kind, builder.return_type.dtype.bitwidth
    if not AVX512 or builder.return_type.lanes == 1:
        return kind(None)
    if bits == 64:
        half = ir.VectorType(I64, 8)
        low, high = (builder.bitcast(part, half) for part in _parts(builder, values, 8))
        orders = (builder.zext(part, half) for part in _parts(builder, order, 8))
        parts = [
            builder.call_named("llvm.x86.avx512.vpermi2var.q.512", half, low, some, high) for some in orders
        ]
    else:
        words = (builder.bitcast if bits == 32 else builder.zext)(values, _COLUMNS)
        parts = [_picked(builder, words, some) for some in _parts(builder, order, LANES)]
    return (builder.bitcast if bits >= 32 else builder.trunc)(_joined(builder, parts), kind)
