"""The list of commands."""

from typing import Annotated
lazy from importlib.metadata import version

import typer

from mrmul.cli import doctor, files, generate, multiply, nearest, pictures, run, status, warm
from mrmul.runtime.launch import launched_rank

app = typer.Typer(
    help="Sparse products and other jobs as MapReduce, alone or under mpiexec or srun.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for module in (multiply, nearest, run, pictures, files, generate, status, doctor, warm):
    app.add_typer(module.commands)


def _print_version(asked: bool) -> None:
    if asked:
        if launched_rank() == 0:
            print(f"mrmul {version('mrmul')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version and exit."),
    ] = False,
) -> None:
    """The options that come before a command."""
