"""Vector instructions under plain names, as LLVM's portable IR.

A mask is an ordinary integer with a bit for each lane. A vector of one lane is a scalar of any type, so
the same loop serves types that have no vector form. Integer lanes shift and compare as unsigned.
"""

import operator
from collections.abc import Iterable

import numpy as np
from llvmlite import ir
from numba import config, types
from numba.core import cgutils
from numba.core.datamodel import DataModelManager
from numba.core.typing.templates import Signature
from numba.extending import models, register_model

from mrmul_kernels.compiler.cpu import AVX2, AVX512
from mrmul_kernels.compiler.intrinsics import (
    CONSTANT,
    GIVEN,
    I8,
    I32,
    I64,
    INT,
    VOID,
    WORD,
    Builder,
    Emit,
    define_operator,
    intrinsic,
)
from mrmul_kernels.compiler.pointers import PointerType, address, read, write

LANES = 16
"""The lanes of a vector of column indices."""
type Vector = np.ndarray
"""A few numbers in a register."""


class SimdType(types.Type):
    """The Numba type of a `Vector`."""

    def __init__(self, dtype: types.Type, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(f"Vector({dtype}, {lanes})")


@register_model(SimdType)
class _SimdModel(models.PrimitiveModel):
    def __init__(self, manager: DataModelManager, kind: SimdType) -> None:
        item = manager.lookup(kind.dtype).get_value_type()
        super().__init__(manager, kind, item if kind.lanes == 1 else ir.VectorType(item, kind.lanes))


def last_type(*given: types.Type) -> types.Type:
    """The result type of an intrinsic that returns what its last argument is."""
    return given[-1]


def _loaded_type(pointer: PointerType, *others: types.Type) -> SimdType:
    return SimdType(pointer.dtype, last_type(*others).literal_value)


def suffix(kind: ir.VectorType) -> str:
    """A vector type as the names of LLVM's intrinsics spell it."""
    return f"v{kind.count}{kind.element.intrinsic_name}"


def shuffled(builder: Builder, lanes: Iterable[int], first: ir.Value, second: ir.Value = None) -> ir.Value:
    """Emit the given lanes of a vector, or of two laid end to end."""
    lanes = list(lanes)
    return builder.shuffle_vector(first, second or first, ir.VectorType(I32, len(lanes))(lanes))


def repeated(builder: Builder, scalar: ir.Value, lanes: int) -> ir.Value:
    """Emit a vector with the scalar in every lane."""
    if lanes == 1:
        return scalar
    single = builder.insert_element(ir.VectorType(scalar.type, 1)(ir.Undefined), scalar, I32(0))
    return shuffled(builder, [0] * lanes, single)


def to_mask(builder: Builder, flags: ir.Value) -> ir.Value:
    """Emit the integer mask of a comparison's result."""
    if isinstance(flags.type, ir.VectorType):
        flags = builder.bitcast(flags, ir.IntType(flags.type.count))
    return builder.zext(flags, I64)


def _to_flags(builder: Builder, mask: ir.Value, lanes: int) -> ir.Value:
    if lanes == 1:
        return builder.trunc(mask, ir.IntType(1))
    if AVX512 or lanes > 32:
        return builder.bitcast(builder.trunc(mask, ir.IntType(lanes)), ir.VectorType(ir.IntType(1), lanes))
    # With no mask registers, LLVM would move the bits into a vector one at a time.
    width = I64 if lanes <= 4 else I32
    bits = ir.VectorType(width, lanes)([1 << lane for lane in range(lanes)])
    return builder.icmp_unsigned(
        "==", builder.and_(repeated(builder, builder.trunc(mask, width), lanes), bits), bits
    )


def _masked_address(builder: Builder, pointer: ir.Value, start: ir.Value, mask: ir.Value) -> ir.Value:
    return address(builder, pointer, start, builder.sub(I64(64), builder.ctlz(mask, cgutils.false_bit)))


def low_bits(builder: Builder, count: ir.Value) -> ir.Value:
    """Emit 2^count - 1."""
    return builder.sub(builder.shl(I64(1), count), I64(1))


def read_where(
    builder: Builder, pointer: ir.Value, start: ir.Value, mask: ir.Value, fill: ir.Value
) -> ir.Value:
    """Emit a load of the lanes in `mask`. The others take `fill`, and their memory is not touched."""
    item, kind = _masked_address(builder, pointer, start, mask), fill.type
    if not isinstance(kind, ir.VectorType):
        spare = cgutils.alloca_once_value(builder, fill)
        return builder.load(builder.select(_to_flags(builder, mask, 1), item, spare))
    item, flags = builder.bitcast(item, kind.as_pointer()), _to_flags(builder, mask, kind.count)
    return builder.call_named(f"llvm.masked.load.{suffix(kind)}.p0", kind, item, I32(1), flags, fill)


def write_where(
    builder: Builder, pointer: ir.Value, start: ir.Value, vector: ir.Value, mask: ir.Value
) -> None:
    """Emit a store of the lanes in `mask`. The memory of the others is not touched."""
    item, kind = _masked_address(builder, pointer, start, mask), vector.type
    if isinstance(kind, ir.VectorType):
        item, flags = builder.bitcast(item, kind.as_pointer()), _to_flags(builder, mask, kind.count)
        builder.call_named(f"llvm.masked.store.{suffix(kind)}.p0", ir.VoidType(), vector, item, I32(1), flags)
    else:
        with builder.if_then(_to_flags(builder, mask, 1)):
            builder.store(vector, item)


@intrinsic(_loaded_type, GIVEN, INT, CONSTANT)
def load(builder: Builder, pointer: ir.Value, start: ir.Value, lanes: ir.Value) -> ir.Value:
    """pointer[start : start + lanes]"""
    return read(builder, builder.result_kind, pointer, start, builder.return_type.lanes)


@intrinsic(_loaded_type, GIVEN, INT, INT, CONSTANT)
def load_where(
    builder: Builder, pointer: ir.Value, start: ir.Value, mask: ir.Value, lanes: ir.Value
) -> ir.Value:
    """Like `load`, with zeros outside the mask."""
    return read_where(builder, pointer, start, mask, builder.result_kind(None))


def _read_first(
    builder: Builder, pointer: ir.Value, start: ir.Value, count: ir.Value, kind: ir.VectorType
) -> ir.Value:
    def masked() -> ir.Value:
        mask = low_bits(builder, builder.call_named("llvm.umin.i64", I64, count, I64(kind.count)))
        return read_where(builder, pointer, start, mask, kind(None))

    if AVX512:
        return masked()
    items = cgutils.alloca_once(builder, kind)
    fits = builder.icmp_signed("<=", builder.add(start, I64(kind.count)), builder.extract_value(pointer, 1))
    with builder.if_else(fits, likely=True) as (inside, at_the_end):
        with inside:
            builder.store(read(builder, kind, pointer, start, kind.count), items)
        with at_the_end:
            builder.store(masked(), items)
    return builder.load(items)


@intrinsic(_loaded_type, GIVEN, INT, INT, CONSTANT)
def load_first(
    builder: Builder, pointer: ir.Value, start: ir.Value, count: ir.Value, lanes: ir.Value
) -> ir.Value:
    """Like `load`, but lanes from `count` on hold anything. Without AVX-512, that is cheaper than `load_where`."""
    return _read_first(builder, pointer, start, count, builder.result_kind)


@intrinsic(VOID, GIVEN, INT, GIVEN)
def store(builder: Builder, pointer: ir.Value, start: ir.Value, vector: ir.Value) -> None:
    """pointer[start : start + lanes] = vector"""
    target, _, source = builder.arg_types
    assert target.dtype.bitwidth == source.dtype.bitwidth
    write(builder, pointer, start, vector)


store_where = intrinsic(VOID, GIVEN, INT, GIVEN, INT)(write_where)


def _permuted_by_table(builder: Builder, vector: ir.Value, mask: ir.Value, spread: bool) -> ir.Value:
    """AVX2 cannot compress or expand, so a table gives the permutation for each mask of one register."""
    lanes = vector.type.count
    if vector.type.element == I8:
        widened = builder.zext(vector, ir.VectorType(I32, lanes))
        return builder.trunc(_permuted_by_table(builder, widened, mask, spread), vector.type)
    words = 8 // lanes
    rows = bytearray()
    for bits in range(2**lanes):
        chosen = [lane for lane in range(lanes) if bits >> lane & 1]
        sources = [sum(c < lane for c in chosen) for lane in range(lanes)] if spread else chosen
        rows += bytes(source * words + word for source in sources for word in range(words)).ljust(8, b"\0")
    name, module = f"permutations.{lanes}.{spread}", builder.module
    table = module.globals.get(name) or cgutils.global_constant(module, name, cgutils.make_bytearray(rows))
    row = builder.gep(builder.bitcast(table, ir.VectorType(I8, 8).as_pointer()), [mask])
    register = ir.VectorType(I32, 8)
    order = builder.zext(builder.load(row, align=1), register)
    permuted = builder.call_named("llvm.x86.avx2.permd", register, builder.bitcast(vector, register), order)
    return builder.bitcast(permuted, vector.type)


def compressed(builder: Builder, vector: ir.Value, mask: ir.Value) -> ir.Value:
    """Emit a vector whose first lanes are those in the mask."""
    kind = vector.type
    if kind.element == I8 and kind.count < 16:  # which LLVM cannot compile for AVX-512
        return builder.trunc(
            compressed(builder, builder.zext(vector, ir.VectorType(I32, kind.count)), mask), kind
        )
    flags = _to_flags(builder, mask, kind.count)
    # With zeros in the other lanes, AMD cores would wait for whatever the target register last held.
    return builder.call_named(
        f"llvm.experimental.vector.compress.{suffix(kind)}", kind, vector, flags, vector
    )


@intrinsic(INT, GIVEN, INT, GIVEN, INT)
def append_where(
    builder: Builder, pointer: ir.Value, end: ir.Value, vector: ir.Value, mask: ir.Value
) -> ir.Value:
    """Store the lanes in the mask side by side, and return where they end. It may write a whole vector."""
    _, _, kind, _ = builder.arg_types
    bits = kind.dtype.bitwidth
    by_table = AVX2 and not AVX512 and bits in (32, 64) and kind.lanes * bits >= 256
    step = min(kind.lanes, max(1, (256 if by_table else 512) // bits))
    for first in range(0, kind.lanes, step):
        part, chosen = vector, builder.and_(builder.lshr(mask, I64(first)), I64(2**step - 1))
        if step > 1:
            part = shuffled(builder, range(first, first + step), vector)
            if by_table:
                part = _permuted_by_table(builder, part, chosen, spread=False)
            else:
                part = compressed(builder, part, chosen)
        write(builder, pointer, end, part)
        end = builder.add(end, builder.ctpop(chosen))
    return end


@intrinsic(last_type, GIVEN, INT, INT, GIVEN)
def load_spread(
    builder: Builder, pointer: ir.Value, start: ir.Value, mask: ir.Value, spare: ir.Value
) -> ir.Value:
    """Consecutive items, one to each lane of a mask that is not empty. Other lanes hold anything.

    The result may overwrite a copy of `spare`, which avoids the same wait as in `compressed`.
    """
    kind, count = spare.type, builder.ctpop(mask)
    if builder.return_type.lanes == 1:
        return builder.load(address(builder, pointer, start))
    if not AVX512:
        items = _read_first(builder, pointer, start, count, kind)
        return _permuted_by_table(builder, items, mask, spread=True)
    item, flags = address(builder, pointer, start, count), _to_flags(builder, mask, kind.count)
    return builder.call_named(f"llvm.masked.expandload.{suffix(kind)}", kind, item, flags, spare)


def _greatest(builder: Builder, vector: ir.Value) -> ir.Value:
    """The greatest lane of a 32-bit vector."""
    if isinstance(vector.type, ir.VectorType):
        vector = builder.call_named(f"llvm.vector.reduce.umax.{suffix(vector.type)}", I32, vector)
    return builder.zext(vector, I64)


greatest = intrinsic(INT, GIVEN)(_greatest)


def _gather(builder: Builder, pointer: ir.Value, indices: ir.Value) -> ir.Value:
    """pointer[indices]"""
    kind, lanes = builder.result_kind, builder.return_type.lanes
    if lanes == 1:
        return builder.load(address(builder, pointer, builder.sext(indices, I64)))
    if config.BOUNDSCHECK:
        address(builder, pointer, _greatest(builder, indices))
    base = builder.extract_value(pointer, 0)
    items = builder.gep(base, [indices], source_etype=kind.element)
    items.type = ir.VectorType(base.type, lanes)
    flags = _to_flags(builder, I64(-1), lanes)
    return builder.call_named(
        f"llvm.masked.gather.{suffix(kind)}.v{lanes}p0", kind, items, I32(1), flags, kind(None)
    )


gather = intrinsic(lambda pointer, indices: SimdType(pointer.dtype, indices.lanes), GIVEN, GIVEN)(_gather)


@intrinsic(_loaded_type, GIVEN, GIVEN, INT, INT, CONSTANT)
def gather_first(
    builder: Builder, table: ir.Value, indices: ir.Value, start: ir.Value, count: ir.Value, lanes: ir.Value
) -> ir.Value:
    """table[indices[start : start + count]], and anything in further lanes. `count` is at least 1."""
    kind, lanes = builder.result_kind, builder.return_type.lanes
    if lanes == 1:
        return _gather(builder, table, builder.load(address(builder, indices, start)))
    if AVX512:
        return _gather(builder, table, _read_first(builder, indices, start, count, ir.VectorType(I32, lanes)))
    # Elsewhere a gather takes each index out of its vector again.
    items, last = kind(None), builder.sub(builder.add(start, count), I64(1))
    for lane in range(lanes):
        at = builder.call_named("llvm.smin.i64", I64, builder.add(start, I64(lane)), last)
        index = builder.sext(builder.load(address(builder, indices, at)), I64)
        items = builder.insert_element(items, builder.load(address(builder, table, index)), I32(lane))
    return items


@intrinsic(lambda scalar, lanes: SimdType(types.unliteral(scalar), lanes.literal_value), GIVEN, CONSTANT)
def splat(builder: Builder, scalar: ir.Value, lanes: ir.Value) -> ir.Value:
    """A vector with the scalar in every lane."""
    return repeated(builder, scalar, builder.return_type.lanes)


@intrinsic(lambda lanes: SimdType(types.int32, lanes.literal_value), CONSTANT)
def iota(builder: Builder, lanes: ir.Value) -> ir.Value:
    """The 32-bit vector 0, 1, 2, …"""
    count = builder.return_type.lanes
    return builder.result_kind(list(range(count)) if count > 1 else 0)


@intrinsic(last_type, GIVEN, GIVEN)
def slide(builder: Builder, before: ir.Value, vector: ir.Value) -> ir.Value:
    """Each lane's predecessor, in two vectors laid end to end."""
    return shuffled(builder, range(vector.type.count - 1, 2 * vector.type.count - 1), before, vector)


@intrinsic(VOID, GIVEN, INT, GIVEN)
def store_transposed(builder: Builder, pointer: ir.Value, start: ir.Value, square: ir.Value) -> None:
    """Store lane 0 of each of n vectors of n lanes, then lane 1 of each, and so on."""
    vectors = cgutils.unpack_tuple(builder, square)
    side = len(vectors)
    for bit in (1 << step for step in range(side.bit_length() - 1)):
        lows = [side + lane - bit if lane & bit else lane for lane in range(side)]
        for low in (index for index in range(side) if not index & bit):
            pair = vectors[low], vectors[low + bit]
            vectors[low] = shuffled(builder, lows, *pair)
            vectors[low + bit] = shuffled(builder, [lane + bit for lane in lows], *pair)
    for index, vector in enumerate(vectors):
        write(builder, pointer, builder.add(start, I64(index * side)), vector)


@intrinsic(last_type, INT, GIVEN, GIVEN)
def select(builder: Builder, mask: ir.Value, inside: ir.Value, outside: ir.Value) -> ir.Value:
    """Lanes of one vector inside the mask, and of another outside it."""
    return builder.select(_to_flags(builder, mask, builder.return_type.lanes), inside, outside)


@intrinsic(lambda total, *_: total, GIVEN, GIVEN, types.int32, types.int32)
def add_where_set(
    builder: Builder, totals: ir.Value, words: ir.Value, bit: ir.Value, amount: ir.Value
) -> ir.Value:
    """totals + amount in the lanes whose word has a bit set, and totals in the others."""
    bits, amounts = (repeated(builder, scalar, totals.type.count) for scalar in (bit, amount))
    is_set = builder.icmp_unsigned("!=", builder.and_(words, bits), words.type(None))
    return builder.select(is_set, builder.add(totals, amounts), totals)


@intrinsic(lambda vector: SimdType(types.float32, vector.lanes), GIVEN)
def to_floats(builder: Builder, vector: ir.Value) -> ir.Value:
    """A vector of signed 32-bit integers as float32."""
    return builder.sitofp(vector, builder.result_kind)


@intrinsic(INT, INT, INT)
def first_lanes(builder: Builder, count: ir.Value, lanes: ir.Value) -> ir.Value:
    """The mask of the first `count` of `lanes` lanes. `count` is not negative, and `lanes` is under 64."""
    return low_bits(builder, builder.call_named("llvm.umin.i64", I64, count, lanes))


@intrinsic(INT, INT, INT)
def lowest_bits(builder: Builder, mask: ir.Value, count: ir.Value) -> ir.Value:
    """The `count` lowest of a vector mask's set bits."""
    count = builder.call_named("llvm.umin.i64", I64, count, I64(LANES))
    if AVX512:  # some older cores have this instruction, but are very slow at it
        return builder.call_named("llvm.x86.bmi.pdep.64", I64, low_bits(builder, count), mask)
    rest = cgutils.alloca_once_value(builder, mask)
    with cgutils.for_range(builder, builder.call_named("llvm.umin.i64", I64, count, builder.ctpop(mask))):
        builder.store(builder.and_(builder.load(rest), builder.sub(builder.load(rest), I64(1))), rest)
    return builder.xor(mask, builder.load(rest))


@intrinsic(VOID, GIVEN, INT, INT, types.int32)
def store_bit_positions(
    builder: Builder, pointer: ir.Value, start: ir.Value, word: ir.Value, base: ir.Value
) -> None:
    """Store `base` plus the position of each set bit, and up to 16 items more. Needs BYTE_COMPRESS."""
    positions = compressed(builder, ir.VectorType(I8, 64)(list(range(64))), word)
    bases = repeated(builder, base, 16)

    def store_quarter(first: int) -> None:
        quarter = builder.zext(shuffled(builder, range(first, first + 16), positions), bases.type)
        write(builder, pointer, builder.add(start, I64(first)), builder.add(quarter, bases))

    store_quarter(0)
    with builder.if_then(builder.icmp_signed(">", builder.ctpop(word), I64(16))):
        for first in (16, 32, 48):
            store_quarter(first)


@intrinsic(WORD, GIVEN, INT, types.uint8, types.uint8)
def bytes_between(
    builder: Builder, text: ir.Value, at: ir.Value, least: ir.Value, most: ir.Value
) -> ir.Value:
    """A word whose bit k says whether least <= text[at + k] <= most."""
    block, low = read(builder, ir.VectorType(I8, 64), text, at, 64), repeated(builder, least, 64)
    width = builder.sub(repeated(builder, most, 64), low)
    return to_mask(builder, builder.icmp_unsigned("<=", builder.sub(block, low), width))


def _define_lanewise(
    symbol: object, operate: Emit, of_floats: Emit | None = None, compares: bool = False
) -> None:
    """Let a vector meet another, or a scalar, through a Python operator. A comparison gives a mask."""

    def signature(left: SimdType, right: types.Type) -> Signature:
        return (INT if compares else left)(left, right if isinstance(right, SimdType) else left.dtype)

    def emit(builder: Builder, left: ir.Value, right: ir.Value) -> ir.Value:
        right = right if left.type == right.type else repeated(builder, right, left.type.count)
        is_float = isinstance(builder.arg_types[0].dtype, types.Float)
        return (of_floats if of_floats and is_float else operate)(builder.llvm, left, right)

    define_operator(symbol, SimdType, signature, emit)


_define_lanewise(operator.add, ir.IRBuilder.add, ir.IRBuilder.fadd)
_define_lanewise(operator.mul, ir.IRBuilder.mul, ir.IRBuilder.fmul)
_define_lanewise(operator.and_, ir.IRBuilder.and_)
_define_lanewise(operator.xor, ir.IRBuilder.xor)
_define_lanewise(operator.lshift, ir.IRBuilder.shl)
_define_lanewise(operator.rshift, ir.IRBuilder.lshr)
_define_lanewise(
    operator.ne,
    lambda b, x, y: to_mask(b, b.icmp_unsigned("!=", x, y)),
    lambda b, x, y: to_mask(b, b.fcmp_unordered("!=", x, y)),
    compares=True,
)
_define_lanewise(
    operator.ge,
    lambda b, x, y: to_mask(b, b.icmp_unsigned(">=", x, y)),
    lambda b, x, y: to_mask(b, b.fcmp_ordered(">=", x, y)),
    compares=True,
)
