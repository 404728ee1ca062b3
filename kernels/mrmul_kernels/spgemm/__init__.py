"""Gustavson's row-by-row SpGEMM: the loop over rows, and its accumulators."""
