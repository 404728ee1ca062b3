"""Stopping a checkpointed run at a known point, from outside: it only watches the files that the run makes."""

import signal
import sys
from contextlib import contextmanager
from fnmatch import fnmatch

import pytest

_awaited = []


def _watch(event, arguments):
    is_file_event = _awaited and event in ("open", "os.link", "os.rename")
    if is_file_event and any(fnmatch(str(path), _awaited[0]) for path in arguments[:2]):
        _awaited.clear()
        signal.raise_signal(signal.SIGUSR1)


sys.addaudithook(_watch)


@contextmanager
def stopped_in(phase):
    """The call in the block gets a real SIGUSR1 as this process finishes its first task of a phase."""
    _awaited.append(f"*/{phase}/*.done")
    try:
        with pytest.raises(InterruptedError):
            yield
    finally:
        _awaited.clear()
