"""`mrmul multiply` and `mrmul plan`."""

import json
from pathlib import Path
from typing import Annotated

from typer import Option, Typer

from mrmul.cli.file_options import with_read_options
from mrmul.cli.options import CheckpointFolder, LedgerFile, Memory, Scratch, Threads, workspace_of
from mrmul.cli.product_options import LeftFile, ProductOptions, RightFile, with_product_options
from mrmul.cli.side_outputs import refuse_overwriting, reporting
from mrmul.io.options import ReadOptions

commands = Typer()


@commands.command()
@with_product_options
@with_read_options
def multiply(
    a: LeftFile,
    b: RightFile,
    *,
    output: Annotated[Path, Option("--output", "-o", metavar="FILE", help="Its suffix chooses the format.")],
    product: ProductOptions,
    threads: Threads = None,
    memory: Memory = None,
    scratch: Scratch = None,
    checkpoint: CheckpointFolder = None,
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
    from mrmul.api.matmul import matmul
    from mrmul.io.write import check_output

    workspace = workspace_of(threads, memory, scratch)
    refuse_overwriting("--ledger", ledger_file, [a, b, product.mask, output])
    check_output(output, workspace)
    with reporting(workspace.group, ledger_file) as ledger:
        given = product.read((a, b), workspace, reading)
        matmul(
            **given,
            threads=threads,
            memory=memory,
            scratch=scratch,
            out=output,
            checkpoint=checkpoint,
            ledger=ledger,
        )


@commands.command()
@with_product_options
@with_read_options
def plan(
    a: LeftFile,
    b: RightFile,
    *,
    ranks: Annotated[int | None, Option(help="The ranks to plan for. Default: those of this run.")] = None,
    as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False,
    product: ProductOptions,
    threads: Threads = None,
    memory: Memory = None,
    scratch: Scratch = None,
    reading: ReadOptions,
) -> None:
    """Print what `multiply` would run and cost, without running it.

    \b
    Examples:
      mrmul plan a.mtx b.mtx --ranks 1024 --memory 4G
      mrmul plan a.mtx b.mtx --max-q 100000 --mapping oblivious --json
    """
    from mrmul.api.plan import plan as make_plan

    workspace = workspace_of(threads, None, scratch)  # the budget is that of the ranks planned for
    chosen = make_plan(
        **product.read((a, b), workspace, reading), ranks=ranks, threads=threads, memory=memory
    )
    if workspace.group.rank == 0:
        print(json.dumps(chosen.to_dict()) if as_json else chosen)
