"""`mrmul sweep` and `mrmul report`."""

import sys
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from mrmul.cli.options import with_read_options, with_resources, workspace_of
from mrmul.cli.product_options import OperandFiles, with_operand_files
from mrmul.cli.side_outputs import refuse_overwriting, writing_on_first_rank
from mrmul.io.options import ReadOptions
from mrmul.spgemm.options import Options
lazy from mrmul.model.request import one_of
lazy from mrmul.plots.points import format_points, read_points
lazy from mrmul.plots.run import draw_run, draw_scaling
lazy from mrmul.plots.style import save
lazy from mrmul.plots.tradeoff import MEASURES, draw_tradeoff
lazy from mrmul.runtime.ledger import Ledger
lazy from mrmul.spgemm.sweep import Point
lazy from mrmul.spgemm.sweep import sweep as run_sweep

commands = Typer()
_PICTURES = (".png", ".svg", ".pdf", ".jpg", ".jpeg")
Panels = Annotated[
    list[str] | None,
    Option(
        "--panel",
        metavar="q|w|w_merge",
        help="What a sweep's r is drawn against. Repeat it. Default: all three.",
    ),
]


def _check_picture(path: Path) -> None:
    if path.suffix.lower() not in _PICTURES:
        raise ValueError(f"{path}: a picture's name must end in one of {', '.join(_PICTURES)}")
    if find_spec("matplotlib") is None:
        raise OSError("pictures need Matplotlib: install mrmul with its `plot` extra")


def _measures(panels: list[str] | None, picture: Path | None) -> list[str]:
    """The measures that `--panel` names, each once."""
    if picture is None:
        if panels:
            raise ValueError("--panel needs a picture: give one to --output, such as tradeoff.png")
        return []
    return list(dict.fromkeys(one_of("panel", name, list(MEASURES)) for name in panels or MEASURES))


@commands.command()
@with_operand_files
@with_resources
@with_read_options
def sweep(
    *,
    files: OperandFiles,
    output: Annotated[Path, Option("--output", "-o", metavar="FILE", help="The picture, or a .csv alone.")],
    table: Annotated[
        Path | None, Option("--csv", metavar="FILE", help="Default: the picture's name.")
    ] = None,
    grids: Annotated[
        list[str] | None, Option("--grid", metavar="G1xG2[xG3]", help="Repeat it. Default: doubling grids.")
    ] = None,
    max_reducers: Annotated[int, Option(min=1, help="How far the doubling grids go.")] = 4096,
    panels: Panels = None,
    options: Options,
    reading: ReadOptions,
) -> None:
    """Run a range of grids, and draw the measured r against q, w and w_merge, beside the bounds.

    \b
    Examples:
      mrmul sweep a.mtx b.mtx -o tradeoff.png
      mrmul sweep a.mtx b.mtx -o figure.pdf --panel q
    """

    picture = None if output.suffix.lower() == ".csv" else output
    table = table or output.with_suffix(".csv")
    if picture is not None:
        _check_picture(picture)
    measures = _measures(panels, picture)
    refuse_overwriting("the CSV", table, [files.a, files.b, picture])
    workspace = workspace_of(options)
    group = workspace.group
    with writing_on_first_rank(group, picture) as drawn, writing_on_first_rank(group, table) as listed:
        points = list(
            run_sweep(*files.read(options, workspace, reading), options, group, grids or (), max_reducers)
        )
        title = f"{files.a.name}{'ᵀ' * files.transpose_a} × {files.b.name}{'ᵀ' * files.transpose_b}"
        _save_sweep(points, title, measures, listed, drawn)
    if group.rank == 0:
        print(f"{len(points)} runs: {table}", file=sys.stderr)


def _save_sweep(
    points: list[Point], title: str, measures: list[str], table: Path | None, picture: Path | None
) -> None:
    if table is not None:
        table.write_text(format_points(points))
    if picture is not None:
        save(draw_tradeoff(points, title, measures), picture)


@commands.command()
def report(
    paths: Annotated[
        list[Path], Argument(metavar="FILE...", help="Files that --ledger wrote, or the CSVs of sweeps.")
    ],
    output: Annotated[Path | None, Option("--output", "-o", metavar="FILE", help="The picture.")] = None,
    table: Annotated[Path | None, Option("--csv", metavar="FILE", help="Sweeps: the joined table.")] = None,
    panels: Panels = None,
) -> None:
    """Print a ledger, and draw its phases, its reducers' load and its traffic.

    Several ledgers are drawn as time against ranks, with a line for each folder that they lie in.
    The CSVs of sweeps are joined, and drawn as one sweep.

    \b
    Examples:
      mrmul report run.json -o run.png
      mrmul report coarse.csv fine.csv --csv all.csv -o tradeoff.png
    """
    are_sweeps = [path.suffix.lower() == ".csv" for path in paths]
    if any(are_sweeps) and not all(are_sweeps):
        raise ValueError("give either ledgers or the CSVs of sweeps, not both")
    if table is not None and not any(are_sweeps):
        raise ValueError("--csv joins the CSVs of sweeps, not ledgers")
    if panels and not any(are_sweeps):
        raise ValueError("--panel is for the CSVs of sweeps, not ledgers")
    if output is not None:
        _check_picture(output)
    measures = _measures(panels, output)
    refuse_overwriting("--csv", table, [*paths, output])
    group = workspace_of().group
    with (
        writing_on_first_rank(group, output) as drawn,
        writing_on_first_rank(group, table) as listed,
    ):
        if group.rank == 0 and all(are_sweeps):
            _report_sweeps(paths, measures, listed, drawn)
        elif group.rank == 0:
            _report_ledgers(paths, drawn)


def _report_sweeps(paths: list[Path], measures: list[str], table: Path | None, picture: Path | None) -> None:
    points = [point for path in paths for point in read_points(path)]
    if table is None:
        print(format_points(points), end="")
    _save_sweep(points, "Replication against the load on a reducer", measures, table, picture)


def _report_ledgers(paths: list[Path], picture: Path | None) -> None:
    runs = [Ledger.load(path) for path in paths]
    print(*runs, sep="\n\n")
    if picture is not None:
        series = [path.resolve().parent.name for path in paths]
        save(draw_run(runs[0]) if len(runs) == 1 else draw_scaling(series, runs), picture)
