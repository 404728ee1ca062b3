"""A clean stop: a signal only raises a flag, and the work ends at its next step."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from mrmul.runtime.agreement import heed_alarm

RUN_ME_AGAIN = 75
"""The exit code of a stopped run: EX_TEMPFAIL."""
_SIGNALS = (signal.SIGTERM, signal.SIGUSR1, signal.SIGINT)
_received: list[int] = []


def _note(number: int, _frame: object) -> None:
    _received.append(number)
    if number == signal.SIGINT:  # a second Ctrl-C does not wait
        signal.signal(number, signal.SIG_DFL)


def is_asked() -> bool:
    """Whether a signal has asked this process to stop."""
    return bool(_received)


def stop_if_asked() -> None:
    """Call this between the steps of long work. It raises after a signal, or if another rank has failed."""
    if _received:
        raise InterruptedError(
            f"stopped by {signal.Signals(_received[0]).name}. The finished tasks are in the checkpoint: "
            "run the same again to carry on"
        )
    heed_alarm()


def listen() -> None:
    """From now on, a signal stops the work at its next step."""
    for number in _SIGNALS:
        signal.signal(number, _note)


@contextmanager
def listening() -> Iterator[None]:
    """Listen for a while, and then give the signals back, with any that came too late to stop the work."""
    earlier = {number: signal.getsignal(number) for number in _SIGNALS}
    # Only the main thread can have the signals.
    if _note in earlier.values() or threading.current_thread() is not threading.main_thread():
        yield
        return
    listen()
    was_stopped = False
    try:
        yield
    except InterruptedError:
        was_stopped = True
        raise
    finally:
        for number, handler in earlier.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
        unanswered, _received[:] = [] if was_stopped else _received[:], []
        for received in unanswered:
            signal.raise_signal(received)
