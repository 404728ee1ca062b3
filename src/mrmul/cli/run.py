"""`mrmul run`: general MapReduce jobs."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Annotated, Any
lazy from dataclasses import replace

import typer
from typer import Argument, Option

from mrmul.cli.options import LedgerFile, options_of, with_options
from mrmul.cli.side_outputs import Result, refuse_overwriting, reporting
from mrmul.runtime.launch import has_lost_ranks, world
from mrmul.runtime.user_code import REPORT
from mrmul.spgemm.options import Options
lazy from mrmul import jobs
lazy from mrmul.jobs import Csv
lazy from mrmul.jobs.builtin import BUILT_IN_JOBS
lazy from mrmul.jobs.folder import is_empty
lazy from mrmul.jobs.loading import load_job
lazy from mrmul.jobs.runner import input_format_of
lazy from mrmul.runtime.comm import Group

commands = typer.Typer()


@commands.command()
@with_options("options", options_of(Options, "memory", "scratch", "checkpoint"))
def run(
    job: Annotated[str, Argument(metavar="JOB", help="wordcount, ngrams, host-size, join, or FILE.py:NAME.")],
    inputs: Annotated[
        list[str], Argument(metavar="INPUT...", help="Files, folders or globs; compressed too.")
    ],
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="DIR", help="The folder for the parts.")
    ] = None,
    overwrite: Annotated[
        bool, Option("--overwrite", help="Replace the parts that the folder holds.")
    ] = False,
    input_format: Annotated[
        str | None,
        Option(metavar="NAME", help="text, key-value, csv, tsv, arrow or parquet. Default: the job's."),
    ] = None,
    output_format: Annotated[str, Option(metavar="NAME", help="text, parquet, arrow or none.")] = "text",
    encoding: Annotated[str, Option(metavar="NAME", help="The encoding of the input text.")] = "utf-8",
    reduce_tasks: Annotated[int | None, Option(help="How many parts. Default: by the input's size.")] = None,
    split_size: Annotated[
        str | None,
        Option(metavar="SIZE", help="Input a map task, at most 64M. Default: by the input's size."),
    ] = None,
    n: Annotated[int | None, Option("--n", "-n", help="ngrams: the words in each. Default: 5.")] = None,
    on: Annotated[
        list[str] | None, Option(metavar="COLUMN", help="join: a column to match. Default: all shared ones.")
    ] = None,
    delimiter: Annotated[
        str | None, Option(help="CSV: one character, or tab. Default: found from the file.")
    ] = None,
    no_header: Annotated[bool, Option("--no-header", help="CSV: the first row is data.")] = False,
    no_quotes: Annotated[bool, Option("--no-quotes", help="CSV: quotes are plain text.")] = False,
    *,
    options: Options,
    ledger_file: LedgerFile = None,
) -> None:
    """Run a MapReduce job: a built-in one, or your own.

    \b
    Examples:
      mrmul run wordcount books/ -o counts
      mpiexec -n 4 mrmul run join r.csv s.parquet -o joined --memory 2G
      mrmul run my_job.py:job 'logs/*.gz' -o result --checkpoint saved/
    """

    refuse_overwriting("--ledger", ledger_file, [*map(Path, inputs), Path(job.rpartition(":")[0]), output])
    if output is None and output_format.lower() != "none":
        raise ValueError("name an output folder (-o DIR), or choose the output format none")
    comm = world()
    group = Group.of(comm)
    table = _given(delimiter="\t" if delimiter in ("tab", "\\t") else delimiter)
    table |= _given(header=False if no_header else None, quotes=False if no_quotes else None)
    result = Result(None if output_format.lower() == "none" else output)
    with _plain_errors_if_built_in(job), reporting(group, ledger_file, result) as ledger:
        chosen, source = _configure(job, input_format, _given(n=n, on=on or None), table)
        counters = jobs.run(
            chosen,
            inputs,
            output,
            comm=comm,
            input_format=source,
            output_format=output_format,
            encoding=encoding,
            reduce_tasks=reduce_tasks,
            split_size=split_size,
            overwrite=overwrite or _is_ours(output),
            memory=options.memory,
            scratch=options.scratch,
            checkpoint=options.checkpoint,
            ledger=ledger,
        ).counters
    if counters and group.rank == 0:
        print(json.dumps(counters))


def _is_ours(output: Path | None) -> bool:
    """Whether the output can only be this run's own, from before it lost a rank and began again."""
    return output is not None and _was_empty(output) and has_lost_ranks()


@cache
def _was_empty(output: Path) -> bool:
    return is_empty(output)


def _given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def _configure(
    name: str, input_format: str | None, options: dict[str, Any], table: dict[str, Any]
) -> tuple[Any, Any]:
    """The job with its `options`, and the input format with the `table` options. None may go unused."""

    for option, owner in (("n", "ngrams"), ("on", "join")):
        if option in options and name != owner:
            raise ValueError(f"--{option} is an option of {owner}, not of {name}")
    if name == "join":
        options, table = {**options, "csv": Csv(**table)}, {}
    job = BUILT_IN_JOBS[name](**options) if name in BUILT_IN_JOBS else load_job(name)
    source = input_format_of(job, input_format)
    if table and not isinstance(source, Csv):
        raise ValueError(
            "--delimiter, --no-header and --no-quotes are for join, and for the formats csv and tsv"
        )
    return job, replace(source, **table) if isinstance(source, Csv) else source


@contextmanager
def _plain_errors_if_built_in(name: str) -> Iterator[None]:
    """A built-in job has no code of the user's to show, so its errors are plain messages."""

    try:
        yield
    except Exception as error:
        if name in BUILT_IN_JOBS:
            vars(error).pop(REPORT, None)
        raise
