"""Compiling the kernels ahead of a run."""

import tempfile
from pathlib import Path

from mrmul.jobs.builtin import ngrams
from mrmul.jobs.runner import run


def warm() -> None:
    """Compile every kernel that jobs use, and cache it, by running a small job that uses them all."""
    with tempfile.TemporaryDirectory() as folder:
        sample = Path(folder, "sample.txt")
        sample.write_text("être ou ne pas être\n", "utf-8")
        run(ngrams(2), sample, Path(folder, "counts"), comm=None)
