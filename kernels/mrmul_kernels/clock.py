"""The time that this process has spent compiling kernels and loading them, so that a ledger can book it apart."""

from __future__ import annotations

import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import TypeVar

T = TypeVar("T")
_seconds = 0.0


def seconds_compiling() -> float:
    """The seconds spent on compiling and loading kernels so far."""
    return _seconds


def working_time() -> float:
    """A clock in seconds that stands still while kernels compile."""
    return time.perf_counter() - _seconds


def timed(
    compile_kernel: Callable[[object], T], lock: AbstractContextManager[object]
) -> Callable[[object], T]:
    """Count a function's time as compiling. Under the compiler's `lock`, threads that wait are not counted too."""

    def call(signature: object) -> T:
        global _seconds
        with lock:
            began = working_time()
            try:
                return compile_kernel(signature)
            finally:
                _seconds += working_time() - began

    return call
