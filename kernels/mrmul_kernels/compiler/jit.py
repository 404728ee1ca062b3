"""Compiling functions with Numba: the one place that sets its options.

Kernels never allocate: callers pass every array in. That spares reference counting in the loops, and lets large
arrays come from huge pages. Fast-math stays off, so sums keep their order and their bits.
"""

import inspect
import itertools
import secrets
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import from_dtype, njit, types
from numba.core.bytecode import FunctionIdentity
from numba.core.compiler_lock import global_compiler_lock
from numba.core.errors import NumbaError
from numba.extending import overload
from numba.np.numpy_support import as_dtype

from mrmul_kernels.clock import timed
from mrmul_kernels.compiler.cache import KernelCache
from mrmul_kernels.compiler.pipeline import HelperCompiler, KernelCompiler

Compiled = Callable[..., Any]
Function = Callable[..., object]
_OPTIONS = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True, "pipeline_class": KernelCompiler}
_HELPER_OPTIONS = {**_OPTIONS, "no_cpython_wrapper": True, "pipeline_class": HelperCompiler}
_SYMBOL_NUMBERS = itertools.count(secrets.randbits(60))


def _with_own_symbols(compile_kernel: Function) -> Function:
    """Number a kernel's functions from a random start. The caller holds the compiler's lock.

    Numba tells closures of one name apart only by a number that each process counts from 1. Kernels that two
    processes cached could then share a symbol, and the one loaded second would call the other's helper.
    """

    def call(signature: object) -> object:
        numbas, FunctionIdentity._unique_ids = FunctionIdentity._unique_ids, _SYMBOL_NUMBERS
        try:
            return compile_kernel(signature)
        finally:
            FunctionIdentity._unique_ids = numbas

    return call


def kernel(function: Function) -> Compiled:
    """Compile a function that Python calls. It releases the GIL, and is cached on disk per signature."""
    dispatcher = njit(nogil=True, **_OPTIONS)(function)
    dispatcher._cache = KernelCache(function)
    dispatcher.compile = timed(_with_own_symbols(dispatcher.compile), global_compiler_lock)
    return dispatcher


def helper(function: Function, inline: bool = False) -> Compiled:
    """Compile a function that only kernels call."""
    dispatcher = njit(forceinline=inline, **_HELPER_OPTIONS)(function)
    # Otherwise Numba compiles it again for each constant that it is called with.
    resolve = dispatcher.get_call_template
    dispatcher.get_call_template = lambda args, named: resolve(tuple(map(types.unliteral, args)), named)
    return dispatcher


def inlined(function: Function) -> Compiled:
    """Like `helper`, for a function in an inner loop: its body replaces each call."""
    return helper(function, inline=True)


class Method:
    """A function for kernels whose body is picked, while they compile, by the class of its first argument."""

    def __init__(self) -> None:
        self._by_class: dict[type, Function] = {}

        def call(*args: object) -> None:
            raise TypeError("only kernels can call this")

        self.call: Compiled = call
        options = {**_HELPER_OPTIONS, "forceinline": True}
        overload(call, jit_options=options, strict=False)(
            lambda *args: self._by_class[args[0].instance_class]
        )

    def of(self, owner: type) -> Callable[[Function], Function]:
        """Register the body for one class of named tuple."""
        return lambda function: self._by_class.setdefault(owner, function)


def compile_operation(function: Function, dtype: np.dtype) -> tuple[Compiled, np.dtype]:
    """A user's function compiled for two numbers of a type, and the type that it returns, or a TypeError."""
    plain = function if inspect.isfunction(function) else lambda left, right: function(left, right)
    operation = njit(plain, error_model="numpy")
    arguments = (from_dtype(dtype),) * 2
    try:
        operation.compile(arguments)
        return operation, as_dtype(operation.overloads[arguments].signature.return_type)
    except (NumbaError, NotImplementedError) as error:
        raise TypeError(error) from None
