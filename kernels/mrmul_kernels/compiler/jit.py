"""The one place that sets Numba's options.

Kernels never allocate: callers pass every array in. That spares reference counting in the loops, and lets
large arrays come from huge pages. Fast-math stays off, so sums keep their order and their bits.
"""

from __future__ import annotations

import itertools
import secrets
from collections.abc import Callable
from typing import Any

from numba import njit, types
from numba.core.bytecode import FunctionIdentity
from numba.core.compiler_lock import global_compiler_lock

from mrmul_kernels.clock import timed
from mrmul_kernels.compiler.cache import KernelCache

Compiled = Callable[..., Any]
OPTIONS = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}

# Numba tells closures of one name apart only by a number that each process counts from 1. Kernels that two
# processes cached could then share a symbol, and the one loaded second would call the other's helper.
FunctionIdentity._unique_ids = itertools.count(secrets.randbits(60))


def kernel(function: Callable[..., Any]) -> Compiled:
    """Compile a function that Python calls. It releases the GIL, and is cached on disk per signature."""
    dispatcher = njit(nogil=True, **OPTIONS)(function)
    dispatcher._cache = KernelCache(function)
    dispatcher.compile = timed(dispatcher.compile, global_compiler_lock)
    return dispatcher


def helper(function: Callable[..., Any], inline: bool = False) -> Compiled:
    """Compile a function that only kernels call."""
    dispatcher = njit(no_cpython_wrapper=True, forceinline=inline, **OPTIONS)(function)
    # Otherwise Numba compiles it again for each constant that it is called with.
    resolve = dispatcher.get_call_template
    dispatcher.get_call_template = lambda args, named: resolve(tuple(map(types.unliteral, args)), named)
    return dispatcher


def inlined(function: Callable[..., Any]) -> Compiled:
    """Like `helper`, for a function in an inner loop: its body replaces each call."""
    return helper(function, inline=True)
