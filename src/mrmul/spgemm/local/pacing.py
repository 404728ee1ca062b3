"""How a local product runs: in batches of rows, between which its caller can stop it or take the rows."""

from collections.abc import Callable
from typing import NamedTuple

MOST_RESERVED = 2**25


class Pacing(NamedTuple):
    """What the caller of a local product asks of its batches."""

    block_entries: int | None = None
    """Give the result in row blocks of up to about this many entries, and not in one."""
    reserved_entries: int = MOST_RESERVED
    """The most entries for which a batch may reserve memory, unless one row needs more."""
    advance: Callable[[float, int], None] = lambda _share, _entries: None
    """Between batches, hears the last one's share of the flops and the row block's entries. It may raise."""
    spare: tuple[int, int] = (0, 0)
    """Room to leave in a row block's arrays, for entries before and after its own."""
    is_hurried: Callable[[], bool] = bool
    """Asked before each batch. While it says so, batches are very short."""


AT_ONCE = Pacing()
