"""The options for reading a matrix file. The command line's help imports this, so it must not import NumPy."""

from __future__ import annotations

import numbers
import re
from collections.abc import Sequence
from dataclasses import dataclass

DUPLICATES = ("sum", "min", "max", "one")
THOUSANDS = (".", ",", "'", " ", "none")


@dataclass(frozen=True)
class ReadOptions:
    """How to read a file. All but `duplicates` and `dense_zeros` apply only to edge lists and Parquet."""

    base: int | None = None
    """The id of the first row and column. None is what the file says, or else 0."""
    shape: tuple[int, int] | None = None
    undirected: bool | None = None
    """Whether to add the reverse of each edge. None is what the file says."""
    duplicates: str | None = None
    """What becomes of a repeated entry: `sum`, `min`, `max`, or `one`, which keeps the first."""
    columns: Sequence[str | int] | None = None
    """The table columns of the row id, the column id and any weight: by name, or counting from 1."""
    decimal_comma: bool = False
    dense_zeros: bool = False
    """Whether the zeros of a dense file are stored as entries."""
    header: bool | None = None
    """Whether a first line of bare numbers is a header. None refuses one that looks like it."""
    thousands: str | None = None
    """The mark that groups digits, or `none`. None refuses numbers that look grouped."""

    def __post_init__(self) -> None:
        if isinstance(self.columns, str):
            object.__setattr__(self, "columns", self.columns.split(","))
        if self.base is not None and not _is_natural(self.base):
            raise ValueError(f"base must be a whole number, usually 0 or 1, not {self.base!r}")
        if self.shape is not None and not (len(self.shape) == 2 and all(map(_is_natural, self.shape))):
            raise ValueError(f"shape must be two whole numbers, rows and columns, not {self.shape!r}")
        if self.duplicates not in (None, *DUPLICATES):
            raise ValueError(f"duplicates must be one of {', '.join(DUPLICATES)}, not {self.duplicates!r}")
        # In pandas, header=0 means that there is one.
        if self.header not in (None, True, False) or type(self.header) is int:
            raise ValueError(f"header must be True, False or None, not {self.header!r}")
        if self.thousands not in (None, *THOUSANDS):
            raise ValueError(
                f"thousands must be one of {', '.join(map(repr, THOUSANDS))}, not {self.thousands!r}"
            )
        if self.thousands == "," and self.decimal_comma:
            raise ValueError("a comma cannot both group thousands and be the decimal mark")
        if self.columns is not None and not 2 <= len(self.columns) <= 4:
            raise ValueError(
                f"columns must list the row id, the column id and any weight, not {self.columns!r}"
            )


def _is_natural(number: object) -> bool:
    return isinstance(number, numbers.Integral) and 0 <= int(number) < 2**63


def parse_shape(text: str) -> tuple[int, int]:
    """Parse a shape such as `300x400`. One number means a square."""
    match = re.fullmatch(r"\(?\s*(\d+)\s*(?:[x×,* ]\s*(\d+))?\s*\)?", text.strip().lower())
    if not match:
        raise ValueError(f"{text!r} is not a shape: give rows and columns, as in 300x400")
    return int(match[1]), int(match[2] or match[1])
