"""A plot of a sweep: the trade-off between replication and reducer size or workload."""

from collections.abc import Callable, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from mrmul.spgemm.sweep import Point


def draw_tradeoff(points: Sequence[Point], title: str) -> Figure:
    """Plot r against q and against w_merge, on log axes, with the bounds as lines."""
    figure = Figure(figsize=(10, 4.3), dpi=110, layout="constrained")
    figure.suptitle(title, parse_math=False)
    left, right = figure.subplots(1, 2, sharey=True)
    _draw_panel(left, points, "q", "q·r", lambda q: points[0].qr_bound / q)
    _draw_panel(right, points, "w_merge", "w_merge·r²", lambda w: np.sqrt(points[0].wr2_bound / w))
    left.set(xlabel="reducer size q", ylabel="replication rate r (all passes)")
    right.set(xlabel="reducer workload w_merge")
    return figure


def _draw_panel(
    axes: Axes,
    points: Sequence[Point],
    measure: str,
    bounded: str,
    least_r: Callable[[np.ndarray], np.ndarray],
) -> None:
    for passes, name, colour in ((1, "one pass", "tab:blue"), (2, "two passes", "tab:orange")):
        for mapping, style in (("oblivious", "o-"), ("aware", "x:")):
            runs = [(getattr(p, measure), p.r) for p in points if (p.passes, p.mapping) == (passes, mapping)]
            if runs := sorted(run for run in runs if min(run) > 0):
                x, r = zip(*runs, strict=True)
                axes.loglog(x, r, style, color=colour, fillstyle="none", label=f"{name}, {mapping}")
    if axes.lines:
        ends = np.array(axes.get_xlim())
        axes.loglog(ends, least_r(ends), "k--", linewidth=1, label=f"bound on {bounded} (one oblivious pass)")
        axes.legend(fontsize="small")
    axes.grid(alpha=0.3)
