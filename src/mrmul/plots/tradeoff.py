"""A plot of a sweep: the trade-off between replication and reducer size or workload."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from mrmul.plots.labels import Label, place_labels
from mrmul.plots.style import DARK, DPI, MEDIUM, plain_log_ticks, wrapped
from mrmul.spgemm.sweep import Point

type _Style = dict[str, Any]
MEASURES = {
    "q": "Reducer size q\n(values sent to the fullest reducer)",
    "w": "Reducer workload w\n(multiply-adds of the busiest reducer)",
    "w_merge": "Merge workload w_merge\n(steps to merge a row and a column per cell)",
}
# Hollow markers of different shapes, and dashes over a thin line, stay visible where series coincide.
_SERIES: dict[tuple[int, str], tuple[str, _Style]] = {
    (1, "oblivious"): ("one pass, oblivious", {"marker": "o", "markersize": 8, "linewidth": 0.8}),
    (1, "aware"): ("one pass, aware", {"marker": "x", "markersize": 5, "linewidth": 1.7, "dashes": (3, 3)}),
    (2, "oblivious"): ("two passes, oblivious", {"marker": "s", "markersize": 9, "linewidth": 0.8}),
    (2, "aware"): ("two passes, aware", {"marker": "+", "markersize": 7, "linewidth": 1.9, "dashes": (1, 2)}),
}
_COLOURS = {1: DARK, 2: MEDIUM}
_BOUND, _THEORY = "lower bound, one oblivious pass", "theory, two passes on dense input"
_LINE_STYLES: dict[str, _Style] = {
    _BOUND: {"color": "0.78"},
    _THEORY: {"color": "#f3c9a0", "dashes": (2, 0.7)},
}
_TITLE_SIZE, _LEGEND_SIZE, _NOTE_SIZE = 12, 9, 8.5
# In inches. The layout is fixed, because labels are placed for axes of a known size.
_PANEL_WIDTH, _PANEL_HEIGHT, _BETWEEN_PANELS, _LEFT, _RIGHT, _UNDER_PANELS = 3.7, 3.7, 0.2, 0.95, 0.25, 0.8


class _PowerLaw(NamedTuple):
    """The line r = factor / x^exponent, for x up to `end`."""

    name: str
    factor: float
    exponent: float
    end: float = math.inf


def draw_tradeoff(points: Sequence[Point], title: str, measures: Sequence[str] = tuple(MEASURES)) -> Figure:
    """Plot r against each of some measures, on log axes, with each point's grid and the lines of the theory."""
    count = len(measures)
    width = _LEFT + count * _PANEL_WIDTH + (count - 1) * _BETWEEN_PANELS + _RIGHT
    figure = Figure(figsize=(width, 1), dpi=DPI)
    panels = figure.subplots(1, count, sharey=True, squeeze=False)[0]
    # A product of nothing has no place on a log axis.
    shown = {measure: [p for p in points if p.r > 0 and getattr(p, measure) > 0] for measure in measures}
    panels[0].set(yscale="log", ylim=_limits(p.r for p in points if p.r > 0))
    panels[0].set_ylabel("Replication rate r\n(pairs emitted in all passes, per input entry)")
    plain_log_ticks(panels[0].yaxis)
    for axes, measure in zip(panels, measures, strict=True):
        _draw_panel(axes, shown[measure], measure)
    _lay_out(figure, title, _notes(points, measures))
    for axes, measure in zip(panels, measures, strict=True):
        if runs := shown[measure]:
            place_labels(axes, [Label(_grid(p), getattr(p, measure), p.r, _COLOURS[p.passes]) for p in runs])
    return figure


def _grid(point: Point) -> str:
    return "×".join(map(str, (point.g1, point.g2, point.g3)[: point.passes + 1]))


def _limits(values: Iterable[float]) -> tuple[float, float]:
    """The ends of a log axis, with room for labels and for at least two ticks."""
    logs = np.log10(list(values) or [1])
    margin = max(0.13 * np.ptp(logs), 0.4 - np.ptp(logs) / 2)
    return 10 ** (logs.min() - margin), 10 ** (logs.max() + margin)


def _draw_panel(axes: Axes, points: Sequence[Point], measure: str) -> None:
    axes.set(xscale="log", xlim=_limits(getattr(p, measure) for p in points), xlabel=MEASURES[measure])
    plain_log_ticks(axes.xaxis)
    axes.grid(color="0.92")
    axes.set_axisbelow(True)
    for (passes, mapping), (name, style) in _SERIES.items():
        runs = sorted(
            (getattr(p, measure), p.r) for p in points if (p.passes, p.mapping) == (passes, mapping)
        )
        if runs:
            axes.plot(*zip(*runs, strict=True), color=_COLOURS[passes], fillstyle="none", label=name, **style)
    for law in _laws(points, measure):
        ends = np.minimum(axes.get_xlim(), law.end)
        r = law.factor / ends**law.exponent
        # Wide and underneath, so that a series that meets the theory does not hide it.
        axes.plot(ends, r, linewidth=5, zorder=1, label=law.name, **_LINE_STYLES[law.name])


def _laws(points: Sequence[Point], measure: str) -> Iterator[_PowerLaw]:
    """What the theory says of r against a measure. It says nothing if the points are of several products."""
    if len({(p.qr_bound, p.wr2_bound) for p in points}) != 1:
        return
    qr, wr2, dense = points[0].qr_bound, points[0].wr2_bound, max(p.dense_r_sqrt_q for p in points)
    share = (
        0.5 if measure == "w" else 1
    )  # on dense input w is half of w_merge; on other input it has no bound
    if measure == "q":
        yield _PowerLaw(_BOUND, qr, 1)
    elif dense or measure == "w_merge":
        yield _PowerLaw(_BOUND, math.sqrt(share * wr2), 1 / 2)
    if not dense:
        return
    last_q = (qr / dense) ** 2  # n², from where one pass is better
    if measure == "q":
        yield _PowerLaw(_THEORY, dense, 1 / 2, last_q)
    else:  # blocks of √q × √q/2 have w_merge = q^(3/2)
        yield _PowerLaw(_THEORY, dense * share ** (1 / 3), 1 / 3, share * last_q**1.5)


def _notes(points: Sequence[Point], measures: Sequence[str]) -> Iterator[str]:
    """What a reader needs who sees the picture alone."""
    yield "A label is a grid: bands of A's rows × bands of B's columns, and for two passes × bands of the inner index."
    if any(p.mapping == "aware" for p in points):
        yield (
            "An aware curve may lie under the bound: the proof assumes that reducers get whole rows and columns, "
            "but an aware mapper omits entries that meet no partner."
        )
    if any(p.dense_r_sqrt_q for p in points):
        yield "Two passes over blocks of √q × √q/2 emit 4mnp/√q pairs, where A is m × n and B is n × p."
    elif "w" in measures:
        yield "No bound is drawn for w, since it holds only for dense input."


def _lay_out(figure: Figure, title: str, notes: Iterable[str]) -> None:
    """Stack the title, the panels, the legend and the notes, and make the figure as tall as they need."""
    width, inches = figure.get_figwidth(), figure.dpi_scale_trans
    middle: _Style = {
        "x": width / 2,
        "transform": inches,
        "ha": "center",
        "va": "bottom",
        "parse_math": False,
    }
    note = "\n".join(wrapped(each, figure, _NOTE_SIZE) for each in notes)
    caption = figure.text(y=0.1, s=note, fontsize=_NOTE_SIZE, linespacing=1.35, **middle)
    top = caption.get_window_extent().y1 / figure.dpi
    if lines := {line.get_label(): line for axes in figure.axes for line in axes.lines}:
        legend = figure.legend(
            handles=list(lines.values()), ncols=3 if len(figure.axes) > 1 else 2, loc="lower center",
            bbox_to_anchor=(width / 2, top), bbox_transform=inches, fontsize=_LEGEND_SIZE, handlelength=3.2,
            columnspacing=1.2, frameon=False,
        )  # fmt: skip
        top = legend.get_window_extent().y1 / figure.dpi
    bottom = top + _UNDER_PANELS
    top = bottom + _PANEL_HEIGHT
    heading = figure.text(y=top + 0.1, s=wrapped(title, figure, _TITLE_SIZE), fontsize=_TITLE_SIZE, **middle)
    figure.set_figheight(height := top + 0.2 + heading.get_window_extent().height / figure.dpi)
    figure.subplots_adjust(
        _LEFT / width, bottom / height, 1 - _RIGHT / width, top / height, _BETWEEN_PANELS / _PANEL_WIDTH
    )
