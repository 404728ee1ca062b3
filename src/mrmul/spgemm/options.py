"""The options of a product, declared once for `matmul`, `prepare`, `plan` and the command line.

It imports nothing heavy, so that `mrmul --help` stays quick.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from mrmul.runtime.ledger import Ledger


def _option(default: object, meaning: str, typed_as: type | None = None, metavar: str | None = None) -> Any:
    """A field that the command line has too, if it says what type the text is read as."""
    return field(default=default, metadata={"meaning": meaning, "typed_as": typed_as, "metavar": metavar})


@dataclass(slots=True, kw_only=True)
class Options:
    """As the caller gave them: what the result is, how to plan it, what a rank may use, and where things go."""

    semiring: object = _option(
        "plus_times",
        "plus_times, min_plus, max_plus, max_times, max_min, or_and, plus_pair, or your own Semiring, which the "
        "command line takes as FILE.py:NAME.",
        str,
        "NAME",
    )
    mask: object = _option(None, "Keep only the positions where this matrix is not zero.", Path, "FILE")
    structural: bool = _option(False, "The mask's stored zeros count too.", bool)
    complement: bool = _option(False, "Keep the positions outside the mask instead.", bool)
    threshold: float | None = _option(
        None, "Keep values at or above this; under min_plus, at or below.", str, "NUMBER"
    )
    top_k: int | None = _option(None, "Keep each row's k largest; under min_plus, its k smallest.", int)

    algorithm: str = _option("auto", "auto, naive, banded, two-pass or blocked.", str, "NAME")
    grid: str | Sequence[int] | None = _option(
        None, "Bands of rows, columns and inner index.", str, "G1xG2[xG3]"
    )
    mapping: str | None = _option(
        None, "aware or oblivious. Default: oblivious if an algorithm or grid is named.", str, "NAME"
    )
    max_q: int | None = _option(None, "The most values that a reducer may receive.", int)
    max_w: int | None = _option(None, "The most multiply-adds that a reducer may do.", int)
    reproducible: bool = _option(True, "Whether the result's bits must not depend on the grid.", bool)

    threads: int | None = _option(None, "Threads a rank. Default: its share of the node's cores.", int)
    memory: int | float | str | None = _option(
        None, "Memory a rank, such as 2G. Default: its share of what is free.", str, "SIZE"
    )
    scratch: str | PathLike[str] | None = _option(
        None, "Where to spill what does not fit. Default: TMPDIR.", Path, "DIR"
    )

    out: str | PathLike[str] | None = _option(
        None, "Write the result to this file in bounded memory, and return None."
    )
    checkpoint: str | PathLike[str] | None = _option(
        None, "Keep finished tasks in this folder, so that running it again does only the rest.", Path, "DIR"
    )
    ledger: Ledger | None = _option(None, "A Ledger to fill with r, q, w and the other costs.")
    progress: bool | None = _option(
        None, "Show the progress of long work, in a terminal, a notebook or a log."
    )

    @property
    def is_filtered(self) -> bool:
        """Whether some entries of the product may be left out."""
        return not (self.mask is None and self.threshold is None and self.top_k is None)


@dataclass(slots=True, kw_only=True)
class PlanOptions(Options):
    """The options of `plan`."""

    ranks: int | None = _option(None, "The ranks to plan for. Default: those of this run.", int)
