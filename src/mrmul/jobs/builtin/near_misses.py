"""Telling the user of a join that it matched nothing, or that some keys differ only by spaces or case."""

import sys
from collections.abc import Hashable
from itertools import islice

from mrmul.jobs.blame import brief
from mrmul.jobs.columns import to_objects
from mrmul.jobs.planning import InputSplits
from mrmul.runtime.ledger import Ledger

# The rows of each table to compare. An empty result is worth a longer search for its cause.
_ROWS, _ROWS_IF_EMPTY = 10**4, 10**6


def report_near_misses(tasks: InputSplits, ledger: Ledger) -> None:
    """Print at most one line on standard error, after a join. Call it on one rank."""
    is_empty = not (ledger.passes[0].reduce_output or ledger.tasks.uncounted)
    r, s = (_first_keys(tasks, side, _ROWS_IF_EMPTY if is_empty else _ROWS) for side in (0, 1))
    remarks = ["the join gave no rows"] * is_empty
    if pair := _near_miss(r, s) or _near_miss(s, r):
        one, other = map(brief, pair)
        remarks.append(
            f"keys that differ only by spaces or letter case do not match, such as {one} and {other}"
        )
    if remarks:
        print(f"mrmul: {': '.join(remarks)}", file=sys.stderr, flush=True)


def _first_keys(tasks: InputSplits, side: int, rows: int) -> dict[Hashable, Hashable]:
    """The keys of a table's first rows, each with its folded spelling."""
    splits = (split for split in tasks.splits if split.file.source == side)
    keys = (
        key for split in splits for batch, _ in tasks.format.read(split) for key in to_objects(batch[:rows])
    )
    return {key: _folded(key) for key in islice(keys, rows)}


def _near_miss(
    keys: dict[Hashable, Hashable], others: dict[Hashable, Hashable]
) -> tuple[Hashable, Hashable] | None:
    """Find a key that `others` has only in another spelling, and return both spellings."""
    spellings = dict(zip(others.values(), others, strict=True))
    return next(
        (
            (key, spellings[folded])
            for key, folded in keys.items()
            if folded in spellings and key not in others
        ),
        None,
    )


def _folded(key: Hashable) -> Hashable:
    if isinstance(key, tuple):
        return tuple(map(_folded, key))
    return "".join(key.split()).casefold() if isinstance(key, str) else key
