"""The options of a product, declared once for `matmul`, `prepare`, `plan` and the command line.

It imports nothing heavy, so that `mrmul --help` stays quick.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from mrmul.runtime.options import option

if TYPE_CHECKING:
    from mrmul.runtime.ledger import Ledger


@dataclass(slots=True, kw_only=True)
class Options:
    """As the caller gave them: what the result is, how to plan it, what a rank may use, and where things go."""

    semiring: object = option(
        "plus_times",
        "ADD_MULTIPLY, from plus, min or max and from times, plus, min, max, first, second or pair; or_and; or your "
        "own Semiring, which the command line takes as FILE.py:NAME.",
        str,
        "NAME",
    )
    mask: object = option(None, "Keep only the positions where this matrix is not zero.", Path, "FILE")
    structural: bool = option(False, "The mask's stored zeros count too.", bool)
    complement: bool = option(False, "Keep the positions outside the mask instead.", bool)
    drop_tolerance: float | None = option(None, "Drop values whose magnitude is under this.", float, "NUMBER")
    keep_zeros: bool = option(
        False, "Keep sums that cancel, so that the pattern depends only on the operands'.", bool
    )
    threshold: float | None = option(
        None, "Keep values at or above this; where ADD is min, at or below.", str, "NUMBER"
    )
    top_k: int | None = option(None, "Keep each row's k largest; where ADD is min, its k smallest.", int)

    algorithm: str = option("auto", "auto, naive, banded, two-pass or blocked.", str, "NAME")
    grid: str | Sequence[int] | None = option(
        None, "Bands of rows, columns and inner index.", str, "G1xG2[xG3]"
    )
    mapping: str | None = option(
        None, "aware or oblivious. Default: oblivious if an algorithm or grid is named.", str, "NAME"
    )
    max_q: int | None = option(None, "The most values that a reducer may receive.", int)
    max_w: int | None = option(None, "The most multiply-adds that a reducer may do.", int)
    reproducible: bool = option(True, "Whether the result's bits must not depend on the grid.", bool)

    threads: int | None = option(
        None, "Threads a rank. -1 is its share of the node's cores, as by default.", int
    )
    memory: int | float | str | None = option(
        None, "Memory a rank, such as 2G. Default: its share of what is free.", str, "SIZE"
    )
    scratch: str | PathLike[str] | None = option(
        None, "Where to spill what does not fit. Default: TMPDIR.", Path, "DIR"
    )

    out: str | PathLike[str] | None = option(
        None, "Write the result to this file in bounded memory, and return None."
    )
    checkpoint: str | PathLike[str] | None = option(
        None, "Keep finished tasks in this folder, so that running it again does only the rest.", Path, "DIR"
    )
    ledger: Ledger | None = option(None, "A Ledger to fill with r, q, w and the other costs.")
    progress: bool | None = option(
        None, "Show the progress of long work, in a terminal, a notebook or a log."
    )

    @property
    def is_filtered(self) -> bool:
        """Whether some entries of the product may be left out."""
        return not (
            self.mask is None
            and self.drop_tolerance is None
            and self.threshold is None
            and self.top_k is None
        )


@dataclass(slots=True, kw_only=True)
class PlanOptions(Options):
    """The options of `plan`."""

    ranks: int | None = option(None, "The ranks to plan for. Default: those of this run.", int)
