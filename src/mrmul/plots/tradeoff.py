"""The measured trade-off between replication and reducer size or workload."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from mrmul.spgemm.sweep import Point


def draw_tradeoff(points: Sequence[Point], title: str) -> Figure:
    """r against q and against w_merge, on log axes, with the bounds as lines."""
    figure = Figure(figsize=(10, 4.3), dpi=110, layout="constrained")
    figure.suptitle(title, parse_math=False)
    panels = (
        ("q", "reducer size q", "q·r", lambda q: points[0].qr_bound / q),
        ("w_merge", "reducer workload w_merge", "w_merge·r²", lambda w: np.sqrt(points[0].wr2_bound / w)),
    )
    for axes, (measure, label, bounded, bound) in zip(
        figure.subplots(1, 2, sharey=True), panels, strict=True
    ):
        for passes, colour in ((1, "tab:blue"), (2, "tab:orange")):
            for mapping, marker, line in (("oblivious", "o", "-"), ("aware", "x", ":")):
                runs = sorted(
                    (getattr(p, measure), p.r) for p in points if (p.passes, p.mapping) == (passes, mapping)
                )
                if runs := [run for run in runs if min(run) > 0]:
                    name = f"{'one pass' if passes == 1 else 'two passes'}, {mapping}"
                    axes.loglog(
                        *zip(*runs, strict=True), marker + line, color=colour, fillstyle="none", label=name
                    )
        if axes.lines:
            ends = np.array(axes.get_xlim())
            axes.loglog(
                ends, bound(ends), "k--", linewidth=1, label=f"bound on {bounded} (one oblivious pass)"
            )
            axes.legend(fontsize="small")
        axes.set_xlabel(label)
        axes.grid(alpha=0.3)
    figure.axes[0].set_ylabel("replication rate r (all passes)")
    return figure
