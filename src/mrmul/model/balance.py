"""Cutting A's rows into bands that take about the same time to multiply."""

from __future__ import annotations

import numpy as np

from mrmul.model.statistics import RowCounts
from mrmul.runtime.cuts import balanced_cuts

# What it costs, in flops, to read an entry of A, to write one of C, and to start a row.
_ENTRY_OF_A, _ENTRY_OF_RESULT, _ROW = 4, 3, 10
# The heaviest band over the mean: the most that new cuts may have in flops, and the most not worth mending.
_MOST_FLOP_IMBALANCE, _EVEN_ENOUGH = 1.12, 1.05


def _time_before(counts: RowCounts, columns: int) -> np.ndarray:
    """The estimated time, in flops, of the rows before each of `counts.edges`."""
    # nnz(C) is estimated as if a row's intermediate products fell at random on a quarter of the columns.
    rows, reach = np.maximum(np.diff(counts.edges), 1), max(columns / 4, 1)
    result = np.append(0, np.cumsum(-np.expm1(-np.diff(counts.flops) / rows / reach) * reach * rows))
    return counts.flops + _ENTRY_OF_A * counts.entries + _ENTRY_OF_RESULT * result + _ROW * counts.edges


def _is_within(imbalance: float, edges: np.ndarray, before: np.ndarray, cuts: np.ndarray) -> bool:
    return bool(np.diff(np.interp(cuts, edges, before)).max() * (cuts.size - 1) <= imbalance * before[-1])


def rows_by_time(counts: RowCounts, columns: int, bands: int) -> np.ndarray:
    """Cuts for row bands of about equal estimated time, where C has this many columns."""
    time = _time_before(counts, columns)
    for trust in (1, 0.7, 0.4, 0.2, 0.001):  # the time is only an estimate, so the flops must be even too
        weight = trust * time / max(time[-1], 1) + (1 - trust) * counts.flops / max(counts.flops[-1], 1)
        cuts = balanced_cuts(counts.edges, weight, bands)
        if _is_within(_MOST_FLOP_IMBALANCE, counts.edges, counts.flops, cuts):
            break
    return cuts


def is_even(counts: RowCounts, columns: int, cuts: np.ndarray) -> bool:
    """Whether row bands are so even, in flops and in time, that moving rows between them would not pay."""
    measures = counts.flops, _time_before(counts, columns)
    return bool(np.diff(cuts).all()) and all(
        _is_within(_EVEN_ENOUGH, counts.edges, m, cuts) for m in measures
    )
