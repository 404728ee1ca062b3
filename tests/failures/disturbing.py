"""Runs that are stopped or killed on purpose, and the work that they do."""

import os
import signal
import subprocess
import time
from collections import Counter
from contextlib import contextmanager, suppress
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import scipy.sparse as sp

from ranks import BIN, ENVIRONMENT, mpiexec

PATIENCE = 120
# Each rank notes its own process id, and then becomes the command.
_NOTING_PID = 'echo $$ > "$0/${OMPI_COMM_WORLD_RANK:-${PMI_RANK:-0}}"; exec "$@"'


class Running:
    """A launched `mrmul`, whose ranks can be sent signals."""

    def __init__(self, process, notes):
        self.process, self._notes = process, notes

    def wait_until(self, condition):
        """False if the run ends first."""
        deadline = time.monotonic() + PATIENCE
        while not condition():
            if self.process.poll() is not None:
                return False
            assert time.monotonic() < deadline, "the run hangs"
            time.sleep(0.001)
        return True

    def signal(self, rank, number):
        pid = int((self._notes / str(rank)).read_text())
        with suppress(ProcessLookupError):
            if self.process.poll() is None:
                os.kill(pid, number)

    def finish(self):
        """The exit code and standard error."""
        errors = self.process.communicate(timeout=PATIENCE)[1]
        return self.process.returncode, errors


@contextmanager
def running(folder, ranks, *arguments, launcher_options=(), env=None):
    notes = folder / "pids"
    notes.mkdir(exist_ok=True)
    words = [*mpiexec(ranks), *launcher_options, "sh", "-c", _NOTING_PID, notes, BIN / "mrmul", *arguments]
    with subprocess.Popen(
        list(map(str, words)),
        env={**os.environ, **ENVIRONMENT, **(env or {})},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as process:
        try:
            yield Running(process, notes)
        finally:
            if process.poll() is None:
                process.terminate()
                with suppress(subprocess.TimeoutExpired):
                    process.wait(5)
                process.kill()


def receipts(checkpoint):
    try:
        return sorted(Path(checkpoint).glob("_mrmul/*/*.done"))
    except FileNotFoundError:  # the run is removing it
        return []


@contextmanager
def stopped_after(tasks):
    """The call in the block gets a real SIGUSR1 once this process has finished so many tasks."""
    link, done = os.link, []

    def counted(source, target):
        link(source, target)
        if str(target).endswith(".done"):
            done.append(None)
            if len(done) == tasks:
                signal.raise_signal(signal.SIGUSR1)

    with mock.patch.object(os, "link", counted), pytest.raises(InterruptedError, match="SIGUSR1"):
        yield


def matrix(size=200, density=0.05, seed=1):
    return sp.random_array((size, size), density=density, rng=seed, format="csr")


def assert_same_bits(result, expected):
    expected = sp.csr_array(expected)
    expected.sort_indices()
    assert result.shape == expected.shape and result.dtype == expected.dtype
    assert np.array_equal(result.indptr, expected.indptr) and np.array_equal(result.indices, expected.indices)
    assert result.data.tobytes() == expected.data.tobytes()


def write_words(path, lines, seed=0):
    """Write a text, and return how often each word occurs."""
    words = np.random.default_rng(seed).integers(5000, size=(lines, 8)).astype(str)
    path.write_text("".join(" ".join(line) + "\n" for line in words.tolist()))
    return Counter(words.ravel().tolist())


def counts_in(folder):
    pairs = [
        line.split("\t") for part in Path(folder).glob("part-*") for line in part.read_text().splitlines()
    ]
    assert len(dict(pairs)) == len(pairs)
    return {word: int(count) for word, count in pairs}


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


def names_in(folder):
    return sorted(path.name for path in folder.iterdir())
