"""The options for reading a matrix file. The command line's help imports this, so it must not import NumPy."""

import numbers
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from mrmul.runtime.options import option, spelt

DUPLICATES = ("sum", "min", "max", "one")
THOUSANDS = (".", ",", "'", " ", "none")


@dataclass(frozen=True)
class ReadOptions:
    """How to read a file. All but `duplicates` and `dense_zeros` apply only to edge lists and Parquet."""

    labels: bool = option(False, "Edge lists: ids are names or any integers, and not positions.", bool)
    base: int | None = option(
        None, "Edge lists: the id of the first row and column. Default: the file's, or 0.", int
    )
    shape: tuple[int, int] | None = option(
        None, "Edge lists: the shape. Default: up to the greatest ids.", str, "RxC"
    )
    undirected: bool | None = option(
        None,
        "Edge lists: whether to add the reverse of each edge. Default: as the file says.",
        bool,
        flags="--undirected/--directed",
    )
    duplicates: str | None = option(
        None,
        "What repeated entries mean; one keeps the first. Without it, edge lists may have none.",
        str,
        "|".join(DUPLICATES),
    )
    columns: Sequence[str | int] | None = option(
        None, "Edge lists: which columns to use, by name or counting from 1.", str, "ROW,COL[,WEIGHT]"
    )
    decimal_comma: bool = option(False, "Edge lists: weights are written as 2,5.", bool)
    dense_zeros: bool = option(False, "Whether the zeros of a dense file are stored as entries.")
    header: bool | None = option(None, "Edge lists: whether a first line of bare numbers is a header.", bool)
    thousands: str | None = option(
        None, "Edge lists: the mark that groups digits, as in 3.000.", str, "MARK|none"
    )

    def __post_init__(self) -> None:
        as_typed: dict[str, Callable[[str], object]] = {
            "columns": partial(str.split, sep=","),
            "shape": _parse_shape,
            "duplicates": str.lower,
            "thousands": str.lower,
        }
        for name, parse in as_typed.items():
            if isinstance(text := getattr(self, name), str):
                object.__setattr__(self, name, parse(text))
        if self.labels and not (self.base is None and self.shape is None):
            raise ValueError(f"{spelt('base')} and {spelt('shape')} describe positions, and labels have none")
        if self.base is not None and not _is_natural(self.base):
            raise ValueError(f"{spelt('base')} must be a whole number, usually 0 or 1, not {self.base!r}")
        if self.shape is not None and not (len(self.shape) == 2 and all(map(_is_natural, self.shape))):
            raise ValueError(
                f"{spelt('shape')} must be two whole numbers, rows and columns, not {self.shape!r}"
            )
        if self.duplicates not in (None, *DUPLICATES):
            raise ValueError(
                f"{spelt('duplicates')} must be one of {', '.join(DUPLICATES)}, not {self.duplicates!r}"
            )
        # In pandas, header=0 means that there is one.
        if self.header not in (None, True, False) or type(self.header) is int:
            raise ValueError(f"header must be True, False or None, not {self.header!r}")
        if self.thousands not in (None, *THOUSANDS):
            raise ValueError(
                f"{spelt('thousands')} must be one of {', '.join(map(repr, THOUSANDS))}, not {self.thousands!r}"
            )
        if self.thousands == "," and self.decimal_comma:
            raise ValueError("a comma cannot both group thousands and be the decimal mark")
        if self.columns is not None and not 2 <= len(self.columns) <= 4:
            raise ValueError(
                f"{spelt('columns')} must list the row id, the column id and any weight, not {self.columns!r}"
            )


def _is_natural(number: object) -> bool:
    return isinstance(number, numbers.Integral) and 0 <= int(number) < 2**63


def _parse_shape(text: str) -> tuple[int, int]:
    """Parse a shape such as `300x400`. One number means a square."""
    match = re.fullmatch(r"\(?\s*(\d+)\s*(?:[x×,* ]\s*(\d+))?\s*\)?", text.strip().lower())
    if not match:
        raise ValueError(f"{text!r} is not a shape: give rows and columns, as in 300x400")
    return int(match[1]), int(match[2] or match[1])
