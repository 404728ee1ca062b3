"""Progress of long work: a bar on a terminal, and an occasional plain line in a batch log."""

from __future__ import annotations

import sys
import time
from datetime import timedelta
from typing import Any, ClassVar, Self

from mrmul.runtime.stopping import stop_if_asked


class Progress:
    """Use as a context manager, and call `advance`. Work that ends quickly shows nothing.

    Each rank measures its own share, and the command line lets only rank 0 speak.
    """

    enabled: ClassVar[bool] = False
    seconds_before_bar: ClassVar[float] = 1.0
    seconds_between_lines: ClassVar[float] = 30.0

    def __init__(self, activity: str, total: float) -> None:
        self._activity, self._total, self._done = activity, total, 0.0
        self._began = self._last_line = time.monotonic()
        self._bar: Any = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar is not None:
            self._bar.stop()

    def advance(self, amount: float) -> None:
        """Note that `amount` more of the total is done, and stop here if the run is to stop."""
        self._done += amount
        stop_if_asked()
        if not (self.enabled and 0 < self._done < self._total):
            return
        now = time.monotonic()
        share = self._done / self._total
        left = timedelta(seconds=round((now - self._began) * (1 - share) / share))
        if sys.stderr.isatty():
            if now - self._began >= self.seconds_before_bar:
                self._draw(share, left)
        elif now - self._last_line >= self.seconds_between_lines:
            self._last_line = now
            print(f"mrmul: {self._activity}: {share:.0%}, {left} left", file=sys.stderr, flush=True)

    def _draw(self, share: float, left: timedelta) -> None:
        if self._bar is None:
            from rich import console, progress

            self._bar = progress.Progress(
                progress.TextColumn("{task.description}", markup=False),
                progress.BarColumn(),
                progress.TaskProgressColumn(),
                progress.TextColumn("{task.fields[left]} left"),
                console=console.Console(stderr=True),
                transient=True,
                redirect_stdout=False,
            )
            self._bar.add_task(self._activity, total=1, left=left)
            self._bar.start()
        self._bar.update(self._bar.task_ids[0], completed=share, left=left)
