"""Pointers in place of arrays, and the intrinsics that touch memory through them.

An array in Numba is seven words, and each access tests for a negative index. A kernel turns its arguments
into pointers with `raw`, once. Under NUMBA_BOUNDSCHECK every access is still checked.
"""

import operator

import numpy as np
from llvmlite import ir
from numba import config, types
from numba.core import cgutils
from numba.core.datamodel import DataModelManager
from numba.extending import models, register_model

from mrmul_kernels.compiler.intrinsics import (
    GIVEN,
    I8,
    I32,
    I64,
    INT,
    VOID,
    WORD,
    Builder,
    define_operator,
    intrinsic,
)

type Pointer = np.ndarray
"""What `raw` makes of an array. It can be indexed, but has no slices or attributes."""


class PointerType(types.Type):
    """The Numba type of a `Pointer`: an address and a length."""

    def __init__(self, dtype: types.Type) -> None:
        self.dtype = dtype
        super().__init__(f"Pointer({dtype})")


@register_model(PointerType)
class _PointerModel(models.StructModel):
    def __init__(self, manager: DataModelManager, kind: PointerType) -> None:
        super().__init__(manager, kind, [("data", types.CPointer(kind.dtype)), ("length", INT)])


def _raw_type(kind: types.Type) -> types.Type:
    if isinstance(kind, types.Array):
        if kind.layout != "C":
            raise TypeError("kernels take contiguous arrays")
        return PointerType(types.uint8 if kind.dtype == types.boolean else kind.dtype)
    if isinstance(kind, types.BaseNamedTuple):
        return types.BaseTuple.from_types([_raw_type(member) for member in kind], kind.instance_class)
    return kind


def _raw_members(builder: Builder, kind: types.Type, value: ir.Value) -> ir.Value:
    if not isinstance(kind, types.BaseNamedTuple):
        return value
    members = zip(kind, cgutils.unpack_tuple(builder, value), strict=True)
    pointers = [_raw_members(builder, member, builder.as_pointer(member, item)) for member, item in members]
    return builder.context.make_tuple(builder.llvm, _raw_type(kind), pointers)


@intrinsic(_raw_type, GIVEN)
def raw(builder: Builder, value: ir.Value) -> ir.Value:
    """An array as a pointer, or a named tuple with all its arrays as pointers."""
    return _raw_members(builder, builder.arg_types[0], value)


def address(builder: Builder, pointer: ir.Value, start: ir.Value, count: ir.Value = None) -> ir.Value:
    """Emit the address of `pointer[start]`, from which `count` items (by default one) will be touched."""
    if config.BOUNDSCHECK:
        count = I64(1) if count is None else count
        past = builder.icmp_signed(">", builder.add(start, count), builder.extract_value(pointer, 1))
        outside = builder.or_(past, builder.icmp_signed("<", start, I64(0)))
        with cgutils.if_unlikely(builder, builder.and_(outside, builder.icmp_signed(">", count, I64(0)))):
            builder.context.call_conv.return_user_exc(builder.llvm, IndexError, ("index is out of bounds",))
    return builder.gep(builder.extract_value(pointer, 0), [start])


def read(builder: Builder, kind: ir.Type, pointer: ir.Value, start: ir.Value, count: int) -> ir.Value:
    """Emit an unaligned load of `count` items as one value."""
    return builder.load(
        builder.bitcast(address(builder, pointer, start, I64(count)), kind.as_pointer()), align=1
    )


def write(builder: Builder, pointer: ir.Value, start: ir.Value, value: ir.Value, count: int = 0) -> None:
    """Emit an unaligned store of one value over `count` items, by default one for each of its lanes."""
    item = address(builder, pointer, start, I64(count or getattr(value.type, "count", 1)))
    builder.store(value, builder.bitcast(item, value.type.as_pointer()), align=1)


def _get_item(builder: Builder, pointer: ir.Value, index: ir.Value) -> ir.Value:
    item = builder.load(address(builder, pointer, index))
    return builder.context.cast(builder.llvm, item, builder.arg_types[0].dtype, builder.return_type)


def _set_item(builder: Builder, pointer: ir.Value, index: ir.Value, item: ir.Value) -> ir.Value:
    builder.store(item, address(builder, pointer, index))
    return builder.context.get_dummy_value()


def _item_type(pointer: PointerType) -> types.Type:
    """Indices widen as they are read. Loops on 32-bit counters would widen them at every step."""
    return INT if pointer.dtype == types.int32 else pointer.dtype


define_operator(
    operator.getitem, PointerType, lambda pointer, _: _item_type(pointer)(pointer, INT), _get_item
)
define_operator(
    operator.setitem, PointerType, lambda pointer, *_: VOID(pointer, INT, pointer.dtype), _set_item
)


@intrinsic(INT, GIVEN)
def length_of(builder: Builder, pointer: ir.Value) -> ir.Value:
    """How many items a pointer's array has."""
    return builder.extract_value(pointer, 1)


@intrinsic(WORD, GIVEN, INT)
def load_word(builder: Builder, data: ir.Value, at: ir.Value) -> ir.Value:
    """The bytes data[at : at + 8] as a word, with the first byte lowest."""
    return read(builder, I64, data, at, 8)


@intrinsic(VOID, GIVEN, INT, WORD)
def store_word(builder: Builder, data: ir.Value, at: ir.Value, word: ir.Value) -> None:
    """data[at : at + 8] = the bytes of a word, lowest first."""
    write(builder, data, at, word, 8)


@intrinsic(VOID, GIVEN, INT, GIVEN, INT, INT)
def copy(
    builder: Builder, target: ir.Value, to: ir.Value, source: ir.Value, start: ir.Value, count: ir.Value
) -> None:
    """target[to : to + count] = source[start : start + count]. They have one type, and may overlap."""
    ends = address(builder, target, to, count), address(builder, source, start, count)
    cgutils.raw_memmove(builder, *ends, count, builder.arg_types[0].dtype.bitwidth // 8)


def _prefetch(builder: Builder, pointer: ir.Value, index: ir.Value) -> None:
    """Start to fetch an item's cache line. The index may lie outside the array."""
    item = builder.bitcast(builder.gep(builder.extract_value(pointer, 0), [index]), I8.as_pointer())
    builder.call_named("llvm.prefetch.p0", ir.VoidType(), item, I32(0), I32(3), I32(1))


prefetch = intrinsic(VOID, GIVEN, INT)(_prefetch)


@intrinsic(VOID, GIVEN, INT, INT)
def prefetch_run(builder: Builder, pointer: ir.Value, start: ir.Value, length: ir.Value) -> None:
    """Like `prefetch`, for up to 32 items. With a constant length, no loop or branch is left."""
    for offset in range(0, 32, 512 // builder.arg_types[0].dtype.bitwidth):
        with builder.if_then(builder.icmp_signed("<", I64(offset), length)):
            _prefetch(builder, pointer, builder.add(start, I64(offset)))
    with builder.if_then(builder.icmp_signed(">=", length, I64(8))):
        _prefetch(builder, pointer, builder.add(start, builder.sub(length, I64(1))))


@intrinsic(VOID)
def keep_apart(builder: Builder) -> None:
    """Keep the calling helper from being inlined, so that its loop has the registers to itself."""
    builder.function.attributes.add("noinline")


@intrinsic(types.boolean, types.boolean)
def likely(builder: Builder, condition: ir.Value) -> ir.Value:
    """The condition itself. LLVM then favours the branch on which it holds."""
    return builder.call_named("llvm.expect.i1", condition.type, condition, cgutils.true_bit)


@intrinsic(INT, INT)
def opaque(builder: Builder, index: ir.Value) -> ir.Value:
    """The index itself. It keeps LLVM from turning a loop into gathers, which are slower than plain loads."""
    return builder.asm(ir.FunctionType(I64, [I64]), "", "=r,0", [index], side_effect=False)


@intrinsic(INT, GIVEN, INT, INT)
def atomic_add(builder: Builder, pointer: ir.Value, index: ir.Value, amount: ir.Value) -> ir.Value:
    """Add to a 64-bit item that threads share, with acquire and release order, and return what it held."""
    return builder.atomic_rmw("add", address(builder, pointer, index), amount, "acq_rel")


@intrinsic(INT, GIVEN, INT)
def atomic_load(builder: Builder, pointer: ir.Value, index: ir.Value) -> ir.Value:
    """Read a 64-bit item that threads share, with acquire order."""
    return builder.load_atomic(address(builder, pointer, index), "acquire", 8)


@intrinsic(VOID, GIVEN, INT)
def touch(builder: Builder, pointer: ir.Value, index: ir.Value) -> None:
    """Make the system supply an item's page, without changing what another thread may be writing there."""
    builder.cmpxchg(
        builder.bitcast(address(builder, pointer, index), I8.as_pointer()), I8(0), I8(0), "monotonic"
    )


@intrinsic(VOID, types.boolean)
def yield_core(builder: Builder, sleeps: ir.Value) -> None:
    """Let another thread have this core. Only a sleep is sure to, and lets this one wake on an idle core."""
    builder.call_named("sched_yield", I32)
    with builder.if_then(sleeps):
        builder.call_named("usleep", I32, I32(1))
