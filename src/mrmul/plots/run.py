"""Plots of ledgers: what one run did, and how a series of runs scales."""

from collections.abc import Sequence
from itertools import cycle

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import EngFormatter, MaxNLocator, NullLocator, SymmetricalLogLocator

from mrmul.plots.style import DARK, DPI, LIGHT, MEDIUM, plain_log_ticks, plain_number, wrapped
from mrmul.runtime.ledger import Ledger
from mrmul.runtime.measures import overall
from mrmul.runtime.summary import what_ran

_PHASE_COLOURS = {"map": MEDIUM, "shuffle": DARK, "reduce": LIGHT}
_MARKS = ((DARK, "o"), (MEDIUM, "s"), ("#009e73", "^"), ("#cc79a7", "D"), ("black", "v"))
_MOST_RANKS_WITH_FIGURES = 5  # more would not fit the cells of the traffic


def draw_run(ledger: Ledger) -> Figure:
    """Plot each rank's phases in time, the load on the reducers, and who sent how much to whom."""
    figure = Figure(figsize=(12.5, 4.5), dpi=DPI, layout="constrained")
    whole, scope = overall(ledger.passes), " over all passes" * (len(ledger.passes) > 1)
    title = f"{what_ran(ledger, '×')}: r = {whole.r:,.2f}, q = {whole.q:,} and w = {whole.w:,}{scope}"
    figure.suptitle(wrapped(title, figure, 12), parse_math=False)
    phases, load, traffic = figure.subplots(1, 3, width_ratios=(4, 3.6, 3))
    _draw_phases(phases, ledger)
    _draw_load(load, ledger)
    _draw_traffic(figure, traffic, ledger)
    return figure


def _legend_below(axes: Axes, handles: Sequence[Artist], columns: int) -> None:
    axes.legend(
        handles=handles,
        ncols=columns,
        loc="upper center",
        bbox_to_anchor=(0.5, -0.18),
        frameon=False,
        fontsize=9,
    )


def _draw_phases(axes: Axes, ledger: Ledger) -> None:
    for record in ledger.passes:
        for rank, part in enumerate(record.by_rank):
            bars = [(start, end - start) for _, start, end in part.timeline]
            colours = [_PHASE_COLOURS[phase] for phase, _, _ in part.timeline]
            axes.broken_barh(bars, (rank - 0.4, 0.8), facecolors=colours)
    _legend_below(axes, [Patch(color=colour, label=name) for name, colour in _PHASE_COLOURS.items()], 3)
    axes.set(
        title="Phases (blank: waiting or compiling)",
        xlabel="Seconds from the start of the run",
        ylabel="Rank",
        xlim=(0, None),
    )
    axes.set_ylim(ledger.ranks - 0.5, -0.5)
    axes.set_yticks(range(0, ledger.ranks, -(-ledger.ranks // 8)))
    axes.xaxis.set_major_locator(MaxNLocator(5))


def _draw_load(axes: Axes, ledger: Ledger) -> None:
    for number, (record, (colour, marker)) in enumerate(zip(ledger.passes, cycle(_MARKS)), 1):
        if record.load:
            workloads, counts = zip(*record.load, strict=True)
            unit = "multiply-adds" if ledger.grid and number == 1 else "values"
            axes.vlines(workloads, 0.5, counts, colour, linewidth=0.8)
            label = f"pass {number}: at most {record.w:,} {unit}"
            axes.plot(workloads, counts, marker, color=colour, fillstyle="none", markersize=5, label=label)
    if axes.lines:
        _legend_below(axes, list(axes.lines), 1)
    bins = np.array([each for record in ledger.passes for each in record.load] or [[0, 1]], dtype=float)
    axes.set(title="Load on the reducers", xlabel="Workload of a reducer", ylabel="Number of reducers")
    axes.set_xscale("symlog", linthresh=1)  # an idle reducer has a workload of 0
    axes.set_xlim(bins[:, 0].min() / 10 - 0.5, bins[:, 0].max() * 4 + 3)
    axes.set(yscale="log", ylim=(0.7, 2.5 * bins[:, 1].max()))
    (ticks := SymmetricalLogLocator(linthresh=1, base=10)).set_params(numticks=6)
    axes.xaxis.set(major_locator=ticks, major_formatter=plain_number)
    plain_log_ticks(axes.yaxis)


def _draw_traffic(figure: Figure, axes: Axes, ledger: Ledger) -> None:
    sent = np.zeros((ledger.ranks, ledger.ranks))
    for record in ledger.passes:
        for sender, part in enumerate(record.by_rank):
            for receiver, size in part.sent:
                sent[sender, receiver] += size
    image = axes.imshow(
        sent, cmap="Blues", vmin=0, vmax=max(sent.max(), 1), aspect="auto", interpolation="none"
    )
    figure.colorbar(image, format=EngFormatter("B"), ticks=MaxNLocator(6, integer=True))
    axes.set(title="Bytes on the wire", xlabel="Receiving rank", ylabel="Sending rank")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    if ledger.ranks <= _MOST_RANKS_WITH_FIGURES:
        for (sender, receiver), total in np.ndenumerate(sent):
            colour = "white" if total > 0.6 * sent.max() else "black"
            text = EngFormatter("B")(float(f"{total:.2g}"))
            axes.text(receiver, sender, text, ha="center", va="center", fontsize=7.5, color=colour)


def draw_scaling(series: Sequence[str], ledgers: Sequence[Ledger]) -> Figure:
    """Plot the time in the passes against the ranks, with a line for each series."""
    figure = Figure(figsize=(6, 4.5), dpi=DPI, layout="constrained")
    axes, names = figure.subplots(), list(dict.fromkeys(series))
    for name, (colour, marker) in zip(names, cycle(_MARKS)):
        runs = [ledger for ledger, its_series in zip(ledgers, series, strict=True) if its_series == name]
        times = sorted((run.ranks, sum(sum(p.seconds.values()) for p in run.passes)) for run in runs)
        axes.loglog(*zip(*times, strict=True), color=colour, marker=marker, fillstyle="none")
    low, high = axes.get_ylim()
    axes.set(title="Scaling", xlabel="Ranks", ylabel="Seconds in all passes", ylim=(low / 1.6, high * 1.6))
    axes.set_xticks(sorted({run.ranks for run in ledgers}))
    axes.xaxis.set(major_formatter="{x:.0f}", minor_locator=NullLocator())
    plain_log_ticks(axes.yaxis)
    axes.grid(color="0.92")
    legend = figure.legend(axes.lines, names, loc="outside lower center", ncols=2, frameon=False)
    for text in legend.get_texts():
        text.set_parse_math(False)
    return figure
