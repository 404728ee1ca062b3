"""Plain buffers in place of arrays.

An array in Numba is seven words, and each access tests for a negative index. A kernel turns its arguments
into buffers with `raw`, once. Under NUMBA_BOUNDSCHECK every access is still checked.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import config, types
from numba.core import cgutils
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import intrinsic, lower_builtin, models, overload, register_model

from mrmul_kernels.compiler.jit import OPTIONS

I8, I32, I64 = ir.IntType(8), ir.IntType(32), ir.IntType(64)


class Buffer(types.Type):
    """The Numba type of a pointer and a length."""

    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"Buffer({dtype})")


@register_model(Buffer)
class _BufferModel(models.StructModel):
    def __init__(self, manager: Any, kind: Buffer) -> None:
        super().__init__(manager, kind, [("data", types.CPointer(kind.dtype)), ("length", types.int64)])


def _raw_type(kind: Any) -> Any:
    if isinstance(kind, types.Array):
        if kind.layout != "C":
            raise TypeError("kernels take contiguous arrays")
        return Buffer(types.uint8 if kind.dtype == types.boolean else kind.dtype)
    if isinstance(kind, types.BaseNamedTuple):
        return types.BaseTuple.from_types([_raw_type(member) for member in kind], kind.instance_class)
    return kind


def _raw_value(context: Any, builder: Any, kind: Any, value: Any) -> Any:
    if isinstance(kind, types.Array):
        array = context.make_array(kind)(context, builder, value)
        return cgutils.make_anonymous_struct(builder, [array.data, array.nitems])
    if isinstance(kind, types.BaseNamedTuple):
        members = zip(kind, cgutils.unpack_tuple(builder, value), strict=True)
        return context.make_tuple(
            builder, _raw_type(kind), [_raw_value(context, builder, *m) for m in members]
        )
    return value


@intrinsic
def raw(_: Any, value: Any) -> Any:
    """An array as a buffer, or a named tuple with all its arrays as buffers."""
    return _raw_type(value)(value), lambda context, builder, _, args: _raw_value(
        context, builder, value, *args
    )


def address(context: Any, builder: Any, buffer: Any, start: Any, count: Any = None) -> Any:
    """Emit the address of `buffer[start]`, from which `count` items (by default one) will be touched."""
    if config.BOUNDSCHECK:
        count = I64(1) if count is None else count
        past = builder.icmp_signed(">", builder.add(start, count), builder.extract_value(buffer, 1))
        outside = builder.or_(past, builder.icmp_signed("<", start, I64(0)))
        with cgutils.if_unlikely(builder, builder.and_(outside, builder.icmp_signed(">", count, I64(0)))):
            context.call_conv.return_user_exc(builder, IndexError, ("index is out of bounds",))
    return builder.gep(builder.extract_value(buffer, 0), [start])


def call(builder: Any, name: str, result: Any, *args: Any) -> Any:
    """Emit a call to an LLVM intrinsic or a function of the C library."""
    kind = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), args)


def _item_type(buffer: Buffer) -> Any:
    """Indices widen as they are read. Loops on 32-bit counters would widen them at every step."""
    return types.int64 if buffer.dtype == types.int32 else buffer.dtype


@infer_global(operator.getitem)
class _GetItem(AbstractTemplate):
    def generic(self, args: Any, _: Any) -> Any:
        return _item_type(args[0])(args[0], types.int64) if isinstance(args[0], Buffer) else None


@infer_global(operator.setitem)
class _SetItem(AbstractTemplate):
    def generic(self, args: Any, _: Any) -> Any:
        return types.none(args[0], types.int64, args[0].dtype) if isinstance(args[0], Buffer) else None


@lower_builtin(operator.getitem, Buffer, types.int64)
def _get_item(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    item = builder.load(address(context, builder, *args))
    return context.cast(builder, item, signature.args[0].dtype, signature.return_type)


@lower_builtin(operator.setitem, Buffer, types.int64, types.Any)
def _set_item(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    builder.store(args[2], address(context, builder, *args[:2]))
    return context.get_dummy_value()


@intrinsic
def length_of(_: Any, buffer: Any) -> Any:
    """How many items a buffer has."""
    return types.int64(buffer), lambda context, builder, _, args: builder.extract_value(args[0], 1)


@intrinsic
def keep_apart(_: Any) -> Any:
    """Keep this helper from being inlined, so that its loop has the registers to itself."""
    return types.none(), lambda context, builder, *_: builder.function.attributes.add("noinline")


@intrinsic
def opaque(_: Any, index: Any) -> Any:
    """The index itself. It keeps LLVM from turning a loop into gathers, which are slower than plain loads."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return builder.asm(ir.FunctionType(I64, [I64]), "", "=r,0", args, side_effect=False)

    return types.int64(types.int64), emit


@intrinsic
def copy(_: Any, target: Any, to: Any, source: Any, start: Any, count: Any) -> Any:
    """target[to : to + count] = source[start : start + count]. They may overlap."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> None:
        ends = [address(context, builder, args[at], args[at + 1], args[4]) for at in (0, 2)]
        cgutils.raw_memmove(builder, *ends, args[4], target.dtype.bitwidth // 8)

    return types.none(target, types.int64, target, types.int64, types.int64), emit


def _emit_prefetch(builder: Any, buffer: Any, index: Any) -> None:
    item = builder.bitcast(builder.gep(builder.extract_value(buffer, 0), [index]), I8.as_pointer())
    call(builder, "llvm.prefetch.p0", ir.VoidType(), item, I32(0), I32(3), I32(1))


@intrinsic
def prefetch(_: Any, buffer: Any, index: Any) -> Any:
    """Start to fetch an item's cache line. The index may lie outside the buffer."""
    return types.none(buffer, types.int64), lambda context, builder, _, args: _emit_prefetch(builder, *args)


@intrinsic
def prefetch_run(_: Any, buffer: Any, start: Any, length: Any) -> Any:
    """Like `prefetch`, for up to 32 items. With a constant length, no loop or branch is left."""
    per_line = 512 // buffer.dtype.bitwidth

    def emit(context: Any, builder: Any, _: Any, args: Any) -> None:
        for offset in range(0, 32, per_line):
            with builder.if_then(builder.icmp_signed("<", I64(offset), args[2])):
                _emit_prefetch(builder, args[0], builder.add(args[1], I64(offset)))
        with builder.if_then(builder.icmp_signed(">=", args[2], I64(8))):
            _emit_prefetch(builder, args[0], builder.add(args[1], builder.sub(args[2], I64(1))))

    return types.none(buffer, types.int64, types.int64), emit


@intrinsic
def atomic_add(_: Any, buffer: Any, index: Any, amount: Any) -> Any:
    """Add to a 64-bit item that threads share, and return what it held."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return builder.atomic_rmw("add", address(context, builder, *args[:2]), args[2], "acq_rel")

    return types.int64(buffer, types.int64, types.int64), emit


@intrinsic
def touch(_: Any, buffer: Any, index: Any) -> Any:
    """Make the system supply an item's page, without changing what another thread may be writing there."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> None:
        byte = builder.bitcast(address(context, builder, *args), I8.as_pointer())
        builder.cmpxchg(byte, I8(0), I8(0), "monotonic")

    return types.none(buffer, types.int64), emit


@intrinsic
def atomic_load(_: Any, buffer: Any, index: Any) -> Any:
    """Read a 64-bit item that threads share."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return builder.load_atomic(address(context, builder, *args), "acquire", 8)

    return types.int64(buffer, types.int64), emit


@intrinsic
def yield_core(_: Any, sleeps: Any) -> Any:
    """Let another thread have this core. Only a sleep is sure to, and lets this one wake on an idle core."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> None:
        call(builder, "sched_yield", I32)
        with builder.if_then(args[0]):
            call(builder, "usleep", I32, I32(1))

    return types.none(types.boolean), emit


class Method:
    """A step whose code is picked, when a kernel compiles, by the named tuple that is its first argument."""

    def __init__(self) -> None:
        self._by_class: dict[type, Callable[..., Any]] = {}

        def step(*args: Any) -> Any:
            raise TypeError("only kernels can call this")

        self.call = step
        options = {**OPTIONS, "forceinline": True, "no_cpython_wrapper": True}
        overload(step, jit_options=options, strict=False)(self._pick)

    def _pick(self, *args: Any) -> Callable[..., Any]:
        return self._by_class[args[0].instance_class]

    def of(self, owner: type) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
        """Register the step's code for one class."""
        return lambda function: self._by_class.setdefault(owner, function)
