"""The options that steer the planner, and their validation."""

import numbers
from collections.abc import Sequence
from typing import NamedTuple

from mrmul.model.grid import ALGORITHMS, MAPPINGS, parse_grid
from mrmul.runtime.options import spelt


class Request(NamedTuple):
    """The planning options of `matmul`. Checkpoints record them by these names."""

    algorithm: str = "auto"
    grid: tuple[int, ...] | None = None
    mapping: str = "aware"
    max_q: int | None = None
    max_w: int | None = None
    reproducible: bool = True

    @staticmethod
    def of(
        algorithm: str,
        grid: str | Sequence[int] | None,
        mapping: str | None,
        max_q: int | None,
        max_w: int | None,
        reproducible: bool,
    ) -> Request:
        """Check the options, and fill in what they imply."""
        algorithm = one_of("algorithm", algorithm, ALGORITHMS)
        counts = None if grid is None else parse_grid(grid)
        if algorithm == "auto" and counts is not None:
            algorithm = "banded" if len(counts) == 2 else "blocked"
        if mapping is None:
            mapping = "aware" if algorithm == "auto" else "oblivious"
        max_q, max_w = positive_count("max_q", max_q), positive_count("max_w", max_w)
        return Request(
            algorithm, counts, one_of("mapping", mapping, MAPPINGS), max_q, max_w, bool(reproducible)
        )

    @property
    def is_automatic(self) -> bool:
        """Whether every choice is left to the planner."""
        return self == Request(reproducible=self.reproducible)

    @property
    def limits(self) -> dict[str, int]:
        """The limits that were given, by measure: "q" or "w"."""
        return {name: limit for name, limit in (("q", self.max_q), ("w", self.max_w)) if limit is not None}


def one_of(kind: str, name: object, known: Sequence[str]) -> str:
    """The known name that was meant, whatever its letter case, hyphens and underscores."""
    for candidate in known:
        if isinstance(name, str) and name.lower().replace("-", "_") == candidate.replace("-", "_"):
            return candidate
    raise ValueError(f"unknown {kind} {name!r}: choose from {', '.join(known)}")


def positive_count(name: str, count: object) -> int | None:
    """Validate the option `name`, which is None or a whole number of at least 1."""
    if count is None:
        return None
    if isinstance(count, bool) or not isinstance(count, numbers.Integral) or int(count) < 1:
        raise ValueError(f"{spelt(name)} must be a whole number of at least 1, not {count!r}")
    return int(count)
