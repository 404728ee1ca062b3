"""`mrmul generate`: seeded test matrices."""

from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Annotated

from typer import Option, Typer

from mrmul.cli.options import workspace_of
lazy from mrmul.api.files import write
lazy from mrmul.io.write import check_output
lazy from mrmul.matrix import generate
lazy from mrmul.model.grid import parse_grid

commands = Typer()
kinds = Typer(no_args_is_help=True, rich_markup_mode=None)
commands.add_typer(
    kinds,
    name="generate",
    help="Write a seeded test matrix.\n\nExample: mrmul generate rmat --scale 14 -o graph.mtx",
)

Output = Annotated[Path, Option("--output", "-o", metavar="FILE", help="Its suffix chooses the format.")]
Rows = Annotated[int, Option(help="The number of rows.")]
Columns = Annotated[int | None, Option("--columns", "--cols", help="Default: as many as rows.")]
Seed = Annotated[int, Option(help="The same seed gives the same matrix.")]


def _write(output: Path, make: Callable[[ModuleType], object]) -> None:
    """On the first rank, write what `make` builds with the module `generate`, which is slow to import."""

    workspace = workspace_of()
    check_output(output, workspace)
    workspace.group.on_first(lambda: write(output, make(generate)))


@kinds.command()
def uniform(
    output: Output,
    rows: Rows,
    columns: Columns = None,
    per_row: Annotated[int | None, Option(help="Exactly this many entries in each row.")] = None,
    per_column: Annotated[int | None, Option(help="Or exactly this many in each column.")] = None,
    seed: Seed = 0,
) -> None:
    """Entries at uniformly random positions.

    Example: mrmul generate uniform --rows 120 --columns 200 --per-row 4 -o a.mtx
    """
    width = rows if columns is None else columns
    if (per_row is None) == (per_column is None):
        raise ValueError("give one of --per-row and --per-column")
    if per_row is not None:
        _write(output, lambda generate: generate.uniform(rows, width, per_row, seed))
    else:
        _write(output, lambda generate: generate.uniform(width, rows, per_column, seed).T)


@kinds.command()
def dense(output: Output, rows: Rows, columns: Columns = None, seed: Seed = 0) -> None:
    """Every entry is stored.

    Example: mrmul generate dense --rows 64 -o a.mtx
    """
    _write(output, lambda generate: generate.dense(rows, rows if columns is None else columns, seed))


@kinds.command()
def rmat(
    output: Output,
    scale: Annotated[int, Option(help="The graph has 2^scale vertices.")],
    per_row: Annotated[int, Option(help="Edges drawn for each vertex. Repeats count once.")] = 16,
    seed: Seed = 0,
) -> None:
    """A power-law graph.

    Example: mrmul generate rmat --scale 14 -o graph.mtx
    """
    _write(output, lambda generate: generate.rmat(scale, per_row, seed))


@kinds.command()
def stencil(
    output: Output,
    sides: Annotated[str, Option(metavar="XxY[xZ]", help="The sides of the mesh.")],
    points: Annotated[int | None, Option(help="5 or 9 in two dimensions, 7 or 27 in three.")] = None,
) -> None:
    """The Laplacian of a regular mesh.

    Example: mrmul generate stencil --sides 50x50x50 --points 27 -o mesh.npz
    """

    _write(output, lambda generate: generate.stencil(parse_grid(sides), points))
