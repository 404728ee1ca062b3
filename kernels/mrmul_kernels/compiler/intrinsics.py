"""How an intrinsic is declared: a function that kernels call, and that is replaced by the LLVM IR it emits."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.typing.templates import AbstractTemplate, Signature, infer_global

from mrmul_kernels.compiler.jit import Compiled

I8, I32, I64 = ir.IntType(8), ir.IntType(32), ir.IntType(64)
VOID, INT, WORD, FLOAT = types.none, types.int64, types.uint64, types.float64
GIVEN, CONSTANT = "an argument of any type, as it is given", "an integer that is known while compiling"
Emit = Callable[..., ir.Value | None]
"""Takes a `Builder` and the arguments' values, and returns the result's."""


class Builder:
    """LLVM's IR builder, with Numba's context and the types of the call that is being compiled."""

    def __init__(self, context: BaseContext, llvm: ir.IRBuilder, signature: Signature) -> None:
        self.context, self.llvm = context, llvm
        self.arg_types, self.return_type = signature.args, signature.return_type
        self.result_kind = context.get_value_type(self.return_type)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.llvm, name)

    def call_named(self, name: str, result: ir.Type, *args: ir.Value) -> ir.Value:
        """Emit a call to an LLVM intrinsic or a function of the C library."""
        kind = ir.FunctionType(result, [arg.type for arg in args])
        return self.llvm.call(cgutils.get_or_insert_function(self.module, kind, name), args)

    def as_pointer(self, kind: types.Type, value: ir.Value) -> ir.Value:
        """Emit an array as the pair (data, length). Any other value stays as it is."""
        if isinstance(kind, types.Array):
            array = self.context.make_array(kind)(self.context, self.llvm, value)
            return cgutils.make_anonymous_struct(self.llvm, [array.data, array.nitems])
        return value


def _lowering(emit: Emit) -> Emit:
    def lower(
        context: BaseContext, llvm: ir.IRBuilder, signature: Signature, args: list[ir.Value]
    ) -> ir.Value:
        builder = Builder(context, llvm, signature)
        return emit(builder, *map(builder.as_pointer, signature.args, args, strict=True))

    return lower


def intrinsic(
    result: types.Type | Callable[..., types.Type], *wanted: types.Type | str
) -> Callable[[Emit], Compiled]:
    """Declare an intrinsic by its result's type, or a function of the arguments' types that gives it.

    Each argument is cast to its `wanted` type, or is GIVEN or CONSTANT. An array arrives as a pointer.
    """

    def declare(emit: Emit) -> Compiled:
        @wraps(emit)
        def typing(_: object, *given: types.Type) -> tuple[Signature, Emit]:
            args = (kind if isinstance(cast, str) else cast for kind, cast in zip(given, wanted, strict=True))
            return (result if isinstance(result, types.Type) else result(*given))(*args), _lowering(emit)

        return extending.intrinsic(prefer_literal=CONSTANT in wanted)(typing)

    return declare


def define_operator(symbol: object, owner: type, signature: Callable[..., Signature], emit: Emit) -> None:
    """Give a Python operator a meaning where its first operand has our type `owner`, and nowhere else."""

    @infer_global(symbol)
    class Typing(AbstractTemplate):
        def generic(self, args: tuple[types.Type, ...], _: object) -> Signature | None:
            return signature(*args) if isinstance(args[0], owner) else None

    others = [types.Any] * (len(inspect.signature(emit).parameters) - 2)
    extending.lower_builtin(symbol, owner, *others)(_lowering(emit))
