"""Vector instructions under plain names, as LLVM's portable IR.

A mask is an ordinary integer with a bit for each lane. A vector of one lane is a scalar of any type, so
the same loop serves types that have no vector form. Integer lanes shift and compare as unsigned.
"""

from __future__ import annotations

import operator
from typing import Any

from llvmlite import ir
from numba import config, types
from numba.core import cgutils
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import intrinsic, lower_builtin, models, register_model

from mrmul_kernels.compiler.cpu import AVX2, AVX512
from mrmul_kernels.compiler.pointers import I8, I32, I64, address, call

LANES = 16
"""The lanes of a vector of column indices."""
_INDEX = types.int64
_on_literals = intrinsic(prefer_literal=True)


class Vector(types.Type):
    """The Numba type of a vector."""

    def __init__(self, dtype: Any, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(f"Vector({dtype}, {lanes})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Vector) -> None:
        item = manager.lookup(kind.dtype).get_value_type()
        super().__init__(manager, kind, item if kind.lanes == 1 else ir.VectorType(item, kind.lanes))


def _suffix(kind: ir.VectorType) -> str:
    return f"v{kind.count}{kind.element.intrinsic_name}"


def shuffled(builder: Any, first: Any, second: Any, lanes: Any) -> Any:
    """Emit the vector of the given lanes of two vectors laid end to end."""
    lanes = list(lanes)
    return builder.shuffle_vector(first, second, ir.VectorType(I32, len(lanes))(lanes))


def repeated(builder: Any, scalar: Any, lanes: int) -> Any:
    """Emit a vector with the scalar in every lane."""
    if lanes == 1:
        return scalar
    single = builder.insert_element(ir.VectorType(scalar.type, 1)(ir.Undefined), scalar, I32(0))
    return shuffled(builder, single, single, [0] * lanes)


def to_mask(builder: Any, flags: Any) -> Any:
    """Emit the integer mask of a comparison's result."""
    if isinstance(flags.type, ir.VectorType):
        flags = builder.bitcast(flags, ir.IntType(flags.type.count))
    return builder.zext(flags, I64)


def to_flags(builder: Any, mask: Any, lanes: int) -> Any:
    """Emit LLVM's form of an integer mask."""
    bits = builder.trunc(mask, ir.IntType(lanes))
    return bits if lanes == 1 else builder.bitcast(bits, ir.VectorType(ir.IntType(1), lanes))


def _reach(builder: Any, mask: Any) -> Any:
    return builder.sub(I64(64), builder.ctlz(mask, cgutils.false_bit))


def _low_bits(builder: Any, count: Any) -> Any:
    return builder.sub(builder.shl(I64(1), count), I64(1))


def emit_load(context: Any, builder: Any, kind: Any, buffer: Any, start: Any, mask: Any, fill: Any) -> Any:
    """Emit a load of the lanes in `mask`. The others take `fill`, and their memory is not touched."""
    item = address(context, builder, buffer, start, _reach(builder, mask))
    if not isinstance(kind, ir.VectorType):
        spare = cgutils.alloca_once_value(builder, fill)
        return builder.load(builder.select(to_flags(builder, mask, 1), item, spare))
    pointer, flags = builder.bitcast(item, kind.as_pointer()), to_flags(builder, mask, kind.count)
    return call(builder, f"llvm.masked.load.{_suffix(kind)}.p0", kind, pointer, I32(1), flags, fill)


def emit_store(context: Any, builder: Any, buffer: Any, start: Any, vector: Any) -> None:
    """Emit a store of every lane."""
    item = address(context, builder, buffer, start, I64(getattr(vector.type, "count", 1)))
    builder.store(vector, builder.bitcast(item, vector.type.as_pointer()), align=1)


def emit_store_where(context: Any, builder: Any, buffer: Any, start: Any, vector: Any, mask: Any) -> None:
    """Emit a store of the lanes in `mask`."""
    item, kind = address(context, builder, buffer, start, _reach(builder, mask)), vector.type
    if isinstance(kind, ir.VectorType):
        pointer, flags = builder.bitcast(item, kind.as_pointer()), to_flags(builder, mask, kind.count)
        call(builder, f"llvm.masked.store.{_suffix(kind)}.p0", ir.VoidType(), vector, pointer, I32(1), flags)
    else:
        with builder.if_then(to_flags(builder, mask, 1)):
            builder.store(vector, item)


@_on_literals
def load(_: Any, buffer: Any, start: Any, lanes: Any) -> Any:
    """buffer[start : start + lanes]"""
    result = Vector(buffer.dtype, lanes.literal_value)

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        item = address(context, builder, args[0], args[1], I64(result.lanes))
        return builder.load(builder.bitcast(item, context.get_value_type(result).as_pointer()), align=1)

    return result(buffer, _INDEX, lanes), emit


@_on_literals
def load_where(_: Any, buffer: Any, start: Any, mask: Any, lanes: Any) -> Any:
    """Like `load`, with zeros outside the mask."""
    result = Vector(buffer.dtype, lanes.literal_value)

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        kind = context.get_value_type(result)
        return emit_load(context, builder, kind, args[0], args[1], args[2], kind(None))

    return result(buffer, _INDEX, _INDEX, lanes), emit


@intrinsic
def store(_: Any, buffer: Any, start: Any, vector: Any) -> Any:
    """buffer[start : start + lanes] = vector"""
    assert buffer.dtype.bitwidth == vector.dtype.bitwidth
    return types.none(buffer, _INDEX, vector), lambda context, builder, _, a: emit_store(context, builder, *a)


@intrinsic
def store_where(_: Any, buffer: Any, start: Any, vector: Any, mask: Any) -> Any:
    """Like `store`, but memory outside the mask is not touched."""
    signature = types.none(buffer, _INDEX, vector, _INDEX)
    return signature, lambda context, builder, _, args: emit_store_where(context, builder, *args)


def _permuted_by_table(builder: Any, vector: Any, mask: Any, spread: bool) -> Any:
    """AVX2 cannot compress or expand, so a table gives the permutation for each mask of one register."""
    lanes = vector.type.count
    words = 8 // lanes
    rows = bytearray()
    for bits in range(2**lanes):
        chosen = [lane for lane in range(lanes) if bits >> lane & 1]
        sources = [sum(c < lane for c in chosen) for lane in range(lanes)] if spread else chosen
        rows += bytes(source * words + word for source in sources for word in range(words)).ljust(8, b"\0")
    name = f"permutations.{lanes}.{spread}"
    table = builder.module.globals.get(name) or cgutils.global_constant(
        builder, name, cgutils.make_bytearray(rows)
    )
    row = builder.gep(builder.bitcast(table, ir.VectorType(I8, 8).as_pointer()), [mask])
    register = ir.VectorType(I32, 8)
    order = builder.zext(builder.load(row, align=1), register)
    permuted = call(builder, "llvm.x86.avx2.permd", register, builder.bitcast(vector, register), order)
    return builder.bitcast(permuted, vector.type)


def emit_compress(builder: Any, vector: Any, mask: Any) -> Any:
    """Emit a vector whose first lanes are those in the mask."""
    kind = vector.type
    flags = to_flags(builder, mask, kind.count)
    # With zeros in the other lanes, AMD cores would wait for whatever the target register last held.
    return call(builder, f"llvm.experimental.vector.compress.{_suffix(kind)}", kind, vector, flags, vector)


@intrinsic
def append_where(_: Any, buffer: Any, start: Any, vector: Any, mask: Any) -> Any:
    """Store the lanes in the mask side by side, and return where they end. It may write a whole vector."""
    bits = vector.dtype.bitwidth
    by_table = AVX2 and not AVX512 and bits in (32, 64) and vector.lanes * bits >= 256
    step = min(vector.lanes, max(1, (256 if by_table else 512) // bits))

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        target, end, whole, whole_mask = args
        for first in range(0, vector.lanes, step):
            piece, chosen = whole, builder.and_(builder.lshr(whole_mask, I64(first)), I64(2**step - 1))
            if step > 1:
                piece = shuffled(builder, whole, whole, range(first, first + step))
                if by_table:
                    piece = _permuted_by_table(builder, piece, chosen, spread=False)
                else:
                    piece = emit_compress(builder, piece, chosen)
            emit_store(context, builder, target, end, piece)
            end = builder.add(end, builder.ctpop(chosen))
        return end

    return _INDEX(buffer, _INDEX, vector, _INDEX), emit


@intrinsic
def load_spread(_: Any, buffer: Any, start: Any, mask: Any, spare: Any) -> Any:
    """Consecutive items, one to each lane of a mask that is not empty. Other lanes hold anything.

    The result may overwrite a copy of `spare`, which avoids the same wait as in `emit_compress`.
    """
    result = spare

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        kind, count = context.get_value_type(result), builder.ctpop(args[2])
        if result.lanes == 1:
            return builder.load(address(context, builder, *args[:2]))
        if not AVX512:
            items = emit_load(context, builder, kind, args[0], args[1], _low_bits(builder, count), kind(None))
            return _permuted_by_table(builder, items, args[2], spread=True)
        item, flags = (
            address(context, builder, args[0], args[1], count),
            to_flags(builder, args[2], result.lanes),
        )
        return call(builder, f"llvm.masked.expandload.{_suffix(kind)}", kind, item, flags, args[3])

    return result(buffer, _INDEX, _INDEX, spare), emit


@intrinsic
def gather(_: Any, buffer: Any, indices: Any) -> Any:
    """buffer[indices]"""
    result = Vector(buffer.dtype, indices.lanes)

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        kind = context.get_value_type(result)
        if result.lanes == 1:
            return builder.load(address(context, builder, args[0], builder.sext(args[1], I64)))
        if config.BOUNDSCHECK:
            largest = call(builder, f"llvm.vector.reduce.umax.{_suffix(args[1].type)}", I32, args[1])
            address(context, builder, args[0], builder.zext(largest, I64))
        base = builder.extract_value(args[0], 0)
        items = builder.gep(base, [args[1]], source_etype=kind.element)
        items.type = ir.VectorType(base.type, result.lanes)
        name, flags = (
            f"llvm.masked.gather.{_suffix(kind)}.v{kind.count}p0",
            to_flags(builder, I64(-1), kind.count),
        )
        return call(builder, name, kind, items, I32(1), flags, kind(None))

    return result(buffer, indices), emit


@_on_literals
def splat(_: Any, scalar: Any, lanes: Any) -> Any:
    """A vector with the scalar in every lane."""
    result = Vector(types.unliteral(scalar), lanes.literal_value)
    return result(result.dtype, lanes), lambda context, builder, _, a: repeated(builder, a[0], result.lanes)


@_on_literals
def iota(_: Any, lanes: Any) -> Any:
    """The 32-bit vector 0, 1, 2, …"""
    result = Vector(types.int32, lanes.literal_value)
    numbers = list(range(result.lanes)) if result.lanes > 1 else 0
    return result(lanes), lambda context, *_: context.get_value_type(result)(numbers)


@intrinsic
def slide(_: Any, before: Any, vector: Any) -> Any:
    """Each lane's predecessor, in two vectors laid end to end."""
    lanes = range(vector.lanes - 1, 2 * vector.lanes - 1)
    return vector(vector, vector), lambda context, builder, _, args: shuffled(
        builder, args[0], args[1], lanes
    )


@intrinsic
def select(_: Any, mask: Any, inside: Any, outside: Any) -> Any:
    """Lanes of one vector inside the mask, and of another outside it."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return builder.select(to_flags(builder, args[0], inside.lanes), *args[1:])

    return inside(_INDEX, inside, inside), emit


@intrinsic
def first_lanes(_: Any, count: Any, lanes: Any) -> Any:
    """The mask of the first `count` of `lanes` lanes. `count` is not negative, and `lanes` is under 64."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return _low_bits(builder, call(builder, "llvm.umin.i64", I64, *args))

    return _INDEX(_INDEX, _INDEX), emit


@intrinsic
def popcount(_: Any, mask: Any) -> Any:
    """How many bits are set."""
    return _INDEX(_INDEX), lambda context, builder, _, args: builder.ctpop(*args)


@intrinsic
def lowest_bit(_: Any, mask: Any) -> Any:
    """The position of the lowest set bit, or 64."""
    return _INDEX(_INDEX), lambda context, builder, _, args: builder.cttz(*args, cgutils.false_bit)


@intrinsic
def lowest_bits(_: Any, mask: Any, count: Any) -> Any:
    """The `count` lowest of a vector mask's set bits."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        count = call(builder, "llvm.umin.i64", I64, args[1], I64(LANES))
        if AVX512:  # some older cores have this instruction, but are very slow at it
            return call(builder, "llvm.x86.bmi.pdep.64", I64, _low_bits(builder, count), args[0])
        rest = cgutils.alloca_once_value(builder, args[0])
        with cgutils.for_range(builder, call(builder, "llvm.umin.i64", I64, count, builder.ctpop(args[0]))):
            builder.store(builder.and_(builder.load(rest), builder.sub(builder.load(rest), I64(1))), rest)
        return builder.xor(args[0], builder.load(rest))

    return _INDEX(_INDEX, _INDEX), emit


@intrinsic
def greatest(_: Any, vector: Any) -> Any:
    """The greatest lane of a 32-bit vector."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        (lanes,) = args
        if vector.lanes > 1:
            lanes = call(builder, f"llvm.vector.reduce.umax.{_suffix(lanes.type)}", I32, lanes)
        return builder.zext(lanes, I64)

    return _INDEX(vector), emit


@intrinsic
def store_bit_positions(_: Any, buffer: Any, start: Any, word: Any, base: Any) -> Any:
    """Store `base` plus the position of each set bit, and up to 16 items more. Needs BYTE_COMPRESS."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> None:
        positions = emit_compress(builder, ir.VectorType(I8, 64)(list(range(64))), args[2])
        bases = repeated(builder, args[3], 16)

        def store_quarter(first: int) -> None:
            quarter = builder.zext(
                shuffled(builder, positions, positions, range(first, first + 16)), bases.type
            )
            emit_store(
                context, builder, args[0], builder.add(args[1], I64(first)), builder.add(quarter, bases)
            )

        store_quarter(0)
        with builder.if_then(builder.icmp_signed(">", builder.ctpop(args[2]), I64(16))):
            for first in (16, 32, 48):
                store_quarter(first)

    return types.none(buffer, _INDEX, _INDEX, types.int32), emit


def _define_operator(symbol: Any, emit: Any, compares: bool = False) -> None:
    """Let an integer vector meet another, or a scalar, through a Python operator."""

    @infer_global(symbol)
    class Typing(AbstractTemplate):
        def generic(self, args: Any, _: Any) -> Any:
            if not isinstance(args[0], Vector):
                return None
            right = args[1] if isinstance(args[1], Vector) else args[0].dtype
            return (_INDEX if compares else args[0])(args[0], right)

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        left, right = args
        if left.type != right.type:
            right = repeated(builder, right, signature.args[0].lanes)
        return emit(builder, left, right)

    lower_builtin(symbol, Vector, Vector)(lower)
    lower_builtin(symbol, Vector, types.Integer)(lower)


for _symbol, _emit in (
    (operator.add, ir.IRBuilder.add),
    (operator.and_, ir.IRBuilder.and_),
    (operator.xor, ir.IRBuilder.xor),
    (operator.lshift, ir.IRBuilder.shl),
    (operator.rshift, ir.IRBuilder.lshr),
):
    _define_operator(_symbol, _emit)
_define_operator(operator.ne, lambda b, x, y: to_mask(b, b.icmp_unsigned("!=", x, y)), compares=True)
_define_operator(operator.ge, lambda b, x, y: to_mask(b, b.icmp_unsigned(">=", x, y)), compares=True)
