"""The time that this process spends on compiling kernels: a ledger books it apart, and a long wait is announced."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from threading import Timer

_seconds = 0.0


def seconds_compiling() -> float:
    """The seconds spent on compiling and loading kernels so far."""
    return _seconds


def working_time() -> float:
    """A clock in seconds that stands still while kernels compile."""
    return time.perf_counter() - _seconds


class _Notice:
    """Says once, on standard error, that compiling has taken over a second. Loading from the cache does not count."""

    def __init__(self) -> None:
        self.is_wanted: Callable[[], bool] = lambda: True
        """Whether this process is the one that speaks for its run."""
        self.seconds_left = 1.0
        self._timer: Timer | None = None
        self._began, self._is_said = 0.0, False

    def begin(self) -> None:
        """A kernel is not in the cache. It may compile for many seconds, so a timer speaks meanwhile."""
        if self._timer is None and not self._is_said and self.is_wanted():
            self._timer, self._began = Timer(self.seconds_left, self._say), time.perf_counter()
            with suppress(RuntimeError):  # the system allows no more threads
                self._timer.start()

    @contextmanager
    def watching(self) -> Iterator[None]:
        """End any wait that begins in the block."""
        outer = self._timer
        try:
            yield
        finally:
            if outer is None and (timer := self._timer) is not None:
                self._timer = None
                timer.cancel()
                if timer.is_alive():
                    timer.join()
                self.seconds_left -= time.perf_counter() - self._began
                if self.seconds_left <= 0:
                    self._say()

    def _say(self) -> None:
        was_said, self._is_said = self._is_said, True
        if not was_said and sys.stderr is not None:
            with suppress(OSError, ValueError):  # it is closed
                sys.stderr.write("mrmul: compiling kernels; `mrmul warm` does that ahead of a run\n")
                sys.stderr.flush()


NOTICE = _Notice()


def timed[T](
    compile_kernel: Callable[[object], T], lock: AbstractContextManager[object]
) -> Callable[[object], T]:
    """Count a function's time as compiling. Under the compiler's `lock`, threads that wait are not counted too."""

    def call(signature: object) -> T:
        global _seconds
        with lock, NOTICE.watching():
            began = working_time()
            try:
                return compile_kernel(signature)
            finally:
                _seconds += working_time() - began

    return call
