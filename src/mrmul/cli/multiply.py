"""`mrmul multiply` and `mrmul plan`."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Annotated, cast

from typer import Option, Typer

from mrmul.cli.options import (
    LedgerFile,
    load_numba,
    options_of,
    with_options,
    with_read_options,
    workspace_of,
)
from mrmul.cli.product_options import OperandFiles, with_operand_files
from mrmul.cli.side_outputs import Result, refuse_overwriting, reporting
from mrmul.io.options import ReadOptions
from mrmul.spgemm.options import Options, PlanOptions
lazy from mrmul.api.plan import make_plan
lazy from mrmul.io.write import check_output
lazy from mrmul.spgemm import product

commands = Typer()


@commands.command()
@with_operand_files
@with_options("options", options_of(Options))
@with_read_options
def multiply(
    *,
    files: OperandFiles,
    output: Annotated[Path, Option("--output", "-o", metavar="FILE", help="Its suffix chooses the format.")],
    options: Options,
    ledger_file: LedgerFile = None,
    reading: ReadOptions,
) -> None:
    """Multiply two matrix files, and print r, q and w.

    \b
    Examples:
      mrmul multiply a.mtx b.mtx -o c.npz
      mrmul multiply docs.npz docs.npz --transpose-b --top-k 10 -o near.mtx
      mpiexec -n 4 mrmul multiply a.mtx b.mtx -o c.bands --grid 3x6 --ledger run.json
      srun mrmul multiply a.bands a.bands -o c.bands --checkpoint saved/
    """
    load_numba()

    workspace = workspace_of(options)
    refuse_overwriting("--ledger", ledger_file, [files.a, files.b, cast(Path | None, options.mask), output])
    check_output(output, workspace, has_labels=reading.labels)
    with reporting(workspace.group, ledger_file, result := Result(output)) as ledger:
        options.out, options.ledger = output, ledger
        a, b = files.read(options, workspace, reading)
        result.shape = a.shape[0], b.shape[1]
        product.multiply(a, b, options, workspace.group)


@commands.command()
@with_operand_files
@with_options("options", options_of(PlanOptions))
@with_read_options
def plan(
    *,
    files: OperandFiles,
    as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False,
    options: PlanOptions,
    reading: ReadOptions,
) -> None:
    """Print what `multiply` would run and cost, without running it.

    \b
    Examples:
      mrmul plan a.mtx b.mtx --ranks 1024 --memory 4G
      mrmul plan a.mtx b.mtx --max-q 100000 --mapping oblivious --json
    """

    workspace = workspace_of(replace(options, memory=None))  # the budget is that of the ranks planned for
    chosen = make_plan(*files.read(options, workspace, reading), options, workspace.group)
    if workspace.group.rank == 0:
        print(json.dumps(chosen.to_dict()) if as_json else chosen)
