"""A task's counts in its receipt, so that a resumed run can report the whole computation's."""

from __future__ import annotations

from collections import Counter

from mrmul.runtime.checkpoint.phase import Phase
from mrmul.runtime.checkpoint.records import Record
from mrmul.runtime.meter import Meter

# The others describe a run's ranks, and not its tasks.
_OF_A_TASK = (
    *("map_input", "map_output", "combined", "largest_map", "longest_map"),
    *("reducers", "reduce_output", "q", "w", "w_merge", "largest_reduce", "longest_reduce"),
)


def counts_of(meter: Meter) -> Record:
    """An attempt's meter, as facts for its receipt."""
    counts = {name: count for name in _OF_A_TASK if (count := getattr(meter, name))}
    return {"counts": counts, "load": sorted(meter.load.items())}


def recall_counts(phase: Phase, meter: Meter) -> int:
    """Add the resumed tasks to rank 0's meter, and say how many had counts. The first release saved none."""
    saved = [facts for task in phase.resumed if (facts := phase.receipts[task]["facts"])]
    if phase.rank == 0:
        for facts in saved:
            meter.absorb(Meter(**facts["counts"], load=Counter(dict(facts["load"]))))
    return len(saved)
