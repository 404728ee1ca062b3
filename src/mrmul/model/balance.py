"""Cutting A's rows into bands that take about the same time."""

from __future__ import annotations

import numpy as np

from mrmul.model.grid import balanced_cuts
from mrmul.model.statistics import RowCounts

# Costs, in multiply-adds.
_ENTRY_OF_A, _ENTRY_OF_RESULT, _ROW = 4, 3, 10
_MOST_WORK_IMBALANCE, _EVEN_ENOUGH = 1.12, 1.05


def _time_before(counts: RowCounts, columns: int) -> np.ndarray:
    """The time up to each edge. Long rows merge more of their terms, so each term costs them less."""
    rows, reach = np.maximum(np.diff(counts.edges), 1), max(columns / 4, 1)
    made = -np.expm1(-np.diff(counts.flops) / rows / reach) * reach * rows
    result = np.concatenate([[0], np.cumsum(made)])
    return counts.flops + _ENTRY_OF_A * counts.entries + _ENTRY_OF_RESULT * result + _ROW * counts.edges


def _is_within(limit: float, counts: RowCounts, before: np.ndarray, cuts: np.ndarray) -> bool:
    return bool(np.diff(np.interp(cuts, counts.edges, before)).max() * (cuts.size - 1) <= limit * before[-1])


def rows_by_time(counts: RowCounts, columns: int, bands: int) -> np.ndarray:
    """The times are only estimates, so the cuts never stray far from equal multiply-adds."""
    time = _time_before(counts, columns)
    for trust in (1, 0.7, 0.4, 0.2, 0.001):
        weight = trust * time / max(time[-1], 1) + (1 - trust) * counts.flops / max(counts.flops[-1], 1)
        cuts = balanced_cuts(counts.edges, weight, bands)
        if _is_within(_MOST_WORK_IMBALANCE, counts, counts.flops, cuts):
            break
    return cuts


def is_even(counts: RowCounts, columns: int, cuts: np.ndarray) -> bool:
    """Whether bands are so even that moving rows between them would not pay."""
    measures = counts.flops, _time_before(counts, columns)
    return bool(np.diff(cuts).all()) and all(
        _is_within(_EVEN_ENOUGH, counts, before, cuts) for before in measures
    )
