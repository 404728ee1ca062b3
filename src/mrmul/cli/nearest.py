"""`mrmul nearest`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from mrmul.cli.options import (
    LedgerFile,
    load_numba,
    options_of,
    with_options,
    with_read_options,
    workspace_of,
)
from mrmul.cli.side_outputs import Result, refuse_overwriting, reporting
from mrmul.io.options import ReadOptions
from mrmul.spgemm.options import Options
lazy from mrmul.io.read import read_operands
lazy from mrmul.io.write import check_output
lazy from mrmul.spgemm import neighbours

commands = Typer()


@commands.command()
@with_options("options", options_of(Options, "threads", "memory", "scratch", "checkpoint"))
@with_read_options
def nearest(
    queries: Annotated[
        Path, Argument(metavar="X", help="A matrix in any format, with a vector in each row.")
    ],
    against: Annotated[
        Path | None, Argument(metavar="[AGAINST]", help="The rows to search. Default: X's others.")
    ] = None,
    *,
    output: Annotated[Path, Option("--output", "-o", metavar="FILE", help="Its suffix chooses the format.")],
    k: Annotated[str, Option("-k", metavar="COUNT|all", help="How many neighbours each row keeps.")] = "10",
    metric: Annotated[str, Option(metavar="NAME", help="cosine, dot or jaccard.")] = "cosine",
    threshold: Annotated[
        float | None, Option(metavar="NUMBER", help="Keep similarities at or above this.")
    ] = None,
    options: Options,
    ledger_file: LedgerFile = None,
    reading: ReadOptions,
) -> None:
    """Find each row's most similar rows, exactly. In a list, the best comes first.

    \b
    Examples:
      mrmul nearest docs.npz -k 10 --threshold 0.8 -o pairs.csv
      mrmul nearest ratings.csv --labels --metric jaccard -o alike.csv
      mpiexec -n 4 mrmul nearest queries.npz docs.npz -k 5 -o matches.parquet
    """
    load_numba()

    count = None if k.lower() == "all" else int(k) if k.isdecimal() else k
    options, workspace = neighbours.search_options(metric, count, threshold, options), workspace_of(options)
    refuse_overwriting("--ledger", ledger_file, [queries, against, output])
    check_output(output, workspace, has_labels=reading.labels)
    with reporting(workspace.group, ledger_file, result := Result(output)) as ledger:
        options.out, options.ledger = output, ledger
        left, right = read_operands(
            [queries, against or queries], workspace, reading, (False, True), dense_zeros=False
        )
        result.shape = left.shape[0], right.shape[0]
        neighbours.find_nearest(left, None if against is None else right, options, workspace)
