"""Progress of long work: one line that is redrawn in a terminal or a notebook, and now and then a new one in a log."""

import sys
import time
from datetime import timedelta
from typing import ClassVar, Self

from mrmul.runtime.stopping import stop_if_asked

_BAR_WIDTH = 20
_SECONDS_BETWEEN_REDRAWS = 0.2


class Progress:
    """Use as a context manager, and call `advance`. Work that ends quickly shows nothing."""

    by_default: ClassVar[bool] = False
    """Whether calls that do not say show their progress. The command line sets it."""
    seconds_before_bar: ClassVar[float] = 1.0
    seconds_between_lines: ClassVar[float] = 30.0

    def __init__(self, activity: str, total: float, is_shown: bool) -> None:
        self._activity, self._total, self._is_shown = activity, total, is_shown
        self._done, self._drawn = 0.0, 0
        self._began = self._last_shown = time.monotonic()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._drawn:
            print(f"\r{' ' * self._drawn}\r", end="", file=sys.stderr, flush=True)

    def advance(self, amount: float) -> None:
        """Note that `amount` more of the total is done, and stop here if the run is to stop."""
        self._done += amount
        stop_if_asked()
        if not (self._is_shown and 0 < self._done < self._total):
            return
        redraws = sys.stderr.isatty() or "ipykernel" in sys.modules
        pause = _SECONDS_BETWEEN_REDRAWS if self._drawn else self.seconds_before_bar
        if (now := time.monotonic()) - self._last_shown < (pause if redraws else self.seconds_between_lines):
            return
        self._last_shown, share = now, self._done / self._total
        state = f"{share:.0%}, {timedelta(seconds=round((now - self._began) * (1 - share) / share))} left"
        if redraws:
            line = f"{self._activity} [{'#' * round(share * _BAR_WIDTH):{_BAR_WIDTH}}] {state}".ljust(
                self._drawn
            )
            self._drawn = len(line)
            print(f"\r{line}", end="", file=sys.stderr, flush=True)
        else:
            print(f"mrmul: {self._activity}: {state}", file=sys.stderr, flush=True)
