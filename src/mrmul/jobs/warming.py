"""Compiling the kernels ahead of a run."""

import tempfile
from pathlib import Path

from mrmul.jobs.builtin import join, ngrams
from mrmul.jobs.runner import run


def warm() -> None:
    """Compile every kernel that jobs use, and cache it, by running small jobs that use them all."""
    with tempfile.TemporaryDirectory() as folder:
        sample = Path(folder, "sample.txt")
        sample.write_text("être ou,ne pas\nêtre,là\n", "utf-8")
        run(ngrams(2), sample, Path(folder, "counts"), comm=None)
        run(join(), [sample, sample], comm=None)
