"""Cutting A's rows into bands that take about the same time to multiply."""

import numpy as np

from mrmul.model.statistics import RowCounts
from mrmul.runtime.cuts import balanced_cuts

# What it costs, in flops, to read an entry of A, to write one of C, and to start a row.
_ENTRY_OF_A, _ENTRY_OF_RESULT, _ROW = 4, 3, 10
# If any rows move, a reducer must copy, number and count all its entries of A again.
_MOVING_AN_ENTRY = 6
# The heaviest band over the mean: the most that new cuts may have in flops, and the most not worth mending.
_MOST_FLOP_IMBALANCE, _EVEN_ENOUGH = 1.12, 1.05


def likely_entries(edges: np.ndarray, flops: np.ndarray, columns: int) -> np.ndarray:
    """The running nnz(C), if a row's intermediate products fell at random on a quarter of the columns."""
    cells, before = (edges[1:] - edges[:-1]) * max(columns / 4, 1), np.zeros(edges.size, np.int64)
    before[1:] = (-np.expm1((flops[:-1] - flops[1:]) / cells) * cells).cumsum()
    return before


def _time_before(counts: RowCounts) -> np.ndarray:
    """The estimated time, in flops, of the rows before each of `counts.edges`."""
    entries = _ENTRY_OF_A * counts.entries + _ENTRY_OF_RESULT * counts.likely_entries
    return counts.flops + entries + _ROW * counts.edges


def _heaviest(edges: np.ndarray, before: np.ndarray, cuts: np.ndarray) -> float:
    at_cuts = np.interp(cuts, edges, before)
    return float((at_cuts[1:] - at_cuts[:-1]).max())


def rows_by_time(counts: RowCounts, bands: int) -> np.ndarray:
    """Cuts for row bands of about equal estimated time."""
    time = _time_before(counts)
    for trust in (1, 0.7, 0.4, 0.2, 0.001):  # the time is only an estimate, so the flops must be even too
        weight = trust * time / max(time[-1], 1) + (1 - trust) * counts.flops / max(counts.flops[-1], 1)
        cuts = balanced_cuts(counts.edges, weight, bands)
        if (
            _heaviest(counts.edges, counts.flops, cuts) * (cuts.size - 1)
            <= _MOST_FLOP_IMBALANCE * counts.flops[-1]
        ):
            break
    return cuts


def is_even(counts: RowCounts, cuts: np.ndarray) -> bool:
    """Whether row bands are so even, in flops and in time, that moving rows between them would not pay."""
    moving, bands = _MOVING_AN_ENTRY * counts.entries.item(-1), cuts.size - 1
    return bool((cuts[1:] > cuts[:-1]).all()) and all(
        _heaviest(counts.edges, before, cuts) * bands <= max(_EVEN_ENOUGH * before[-1], before[-1] + moving)
        for before in (counts.flops, _time_before(counts))
    )
