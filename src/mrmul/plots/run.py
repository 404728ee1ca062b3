"""Plots of ledgers: what one run did, and how a series of runs scales."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import EngFormatter, MaxNLocator, NullFormatter, ScalarFormatter

from mrmul.runtime.ledger import Ledger

_COLOURS = {"map": "tab:blue", "shuffle": "tab:orange", "reduce": "tab:green"}


def draw_run(ledger: Ledger) -> Figure:
    """Plot each rank's phases in time, the load on the reducers, and who sent how much to whom."""
    figure = Figure(figsize=(13, 4), dpi=100, layout="constrained")
    grid = ledger.grid and " × ".join(map(str, ledger.grid))
    parts = (ledger.algorithm, grid, ledger.mapping, f"{ledger.ranks} ranks", f"r = {ledger.passes[0].r:.3g}")
    figure.suptitle(", ".join(part for part in parts if part), parse_math=False)
    phases, load, traffic = figure.subplots(1, 3, width_ratios=(4, 3, 3))
    _draw_phases(phases, ledger)
    _draw_load(load, ledger)
    _draw_traffic(figure, traffic, ledger)
    return figure


def _draw_phases(axes: Axes, ledger: Ledger) -> None:
    for record in ledger.passes:
        for rank, part in enumerate(record.by_rank):
            bars = [(start, end - start) for _, start, end in part.timeline]
            colours = [_COLOURS[phase] for phase, _, _ in part.timeline]
            axes.broken_barh(bars, (rank - 0.4, 0.8), facecolors=colours)
    handles = [Patch(color=colour, label=name) for name, colour in _COLOURS.items()]
    axes.legend(handles=handles, ncols=3, fontsize="small", loc="upper right")
    axes.set(title="Phases", xlabel="seconds", ylabel="rank")
    axes.set_ylim(ledger.ranks - 0.5, -0.5 - 0.15 * ledger.ranks)  # with room for the legend on top
    axes.set_yticks(range(0, ledger.ranks, -(-ledger.ranks // 8)))


def _draw_load(axes: Axes, ledger: Ledger) -> None:
    for number, record in enumerate(ledger.passes, 1):
        if record.load:
            workloads, counts = zip(*record.load, strict=True)
            colour = f"C{number - 1}"
            axes.vlines(workloads, 0, counts, colour, linewidth=4, label=f"pass {number}: w = {record.w:,}")
            axes.legend(fontsize="small")
    axes.set_xscale("symlog", linthresh=1)
    axes.set(title="Load on the reducers", xlabel="workload", ylabel="reducers", ylim=(0, None))
    axes.set_xlim(left=0, right=2 * max(record.w for record in ledger.passes) + 2)
    if len(ledger.passes) > 1:  # a second pass has far more reducers
        axes.set_yscale("symlog", linthresh=1)
    else:
        axes.yaxis.set_major_locator(MaxNLocator(integer=True))


def _draw_traffic(figure: Figure, axes: Axes, ledger: Ledger) -> None:
    sent = np.zeros((ledger.ranks, ledger.ranks))
    for record in ledger.passes:
        for sender, part in enumerate(record.by_rank):
            for receiver, size in part.sent:
                sent[sender, receiver] += size
    image = axes.imshow(sent, cmap="Blues", vmin=0, vmax=max(sent.max(), 1))
    figure.colorbar(image, format=EngFormatter("B"))
    axes.set(title="Bytes on the wire", xlabel="to rank", ylabel="from rank")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))


def draw_scaling(series: Sequence[str], ledgers: Sequence[Ledger]) -> Figure:
    """Plot the time in the passes against the ranks, with a line for each series."""
    figure = Figure(figsize=(6, 4), dpi=110, layout="constrained")
    axes = figure.subplots()
    for name in dict.fromkeys(series):
        runs = [ledger for ledger, its_series in zip(ledgers, series, strict=True) if its_series == name]
        times = sorted((run.ranks, sum(sum(p.seconds.values()) for p in run.passes)) for run in runs)
        axes.loglog(*zip(*times, strict=True), "o-", label=name.replace("$", r"\$"))
    axes.set(title="Scaling", xlabel="ranks", ylabel="seconds", xticks=sorted({run.ranks for run in ledgers}))
    axes.xaxis.set(major_formatter=ScalarFormatter(), minor_formatter=NullFormatter())
    axes.grid(alpha=0.3)
    axes.legend()
    return figure
