"""`mrmul info` and `mrmul convert`: describe a matrix file, or change its format."""

import json
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from mrmul.cli.options import load_numba, with_read_options, with_resources, workspace_of
from mrmul.io.options import ReadOptions
from mrmul.runtime.memory import format_size
from mrmul.spgemm.options import Options
lazy from mrmul.io.facts import FileFacts, file_facts
lazy from mrmul.io.read import read_bands
lazy from mrmul.io.write import check_output, write_bands

commands = Typer()


@commands.command()
@with_resources
@with_read_options
def convert(
    source: Annotated[Path, Argument(metavar="IN", help="A matrix in any format.")],
    target: Annotated[Path, Argument(metavar="OUT", help="Its suffix chooses the format.")],
    *,
    options: Options,
    reading: ReadOptions,
) -> None:
    """Write a matrix in another format: .mtx, .npz, .bands, .npy, .csv, .tsv, .txt or .parquet.

    Example: mrmul convert edges.txt.gz graph.bands --undirected
    """
    load_numba()

    workspace = workspace_of(options)
    check_output(target, workspace, has_labels=reading.labels)
    write_bands(target, read_bands(source, workspace, reading), workspace)


@commands.command()
@with_resources
@with_read_options
def info(
    path: Annotated[Path, Argument(metavar="FILE", help="A matrix in any format.")],
    as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False,
    *,
    options: Options,
    reading: ReadOptions,
) -> None:
    """Check a matrix file, and print its format, shape, entries and value type.

    Example: mrmul info graph.mtx.gz
    """

    workspace = workspace_of(options)
    facts = file_facts(path, workspace, reading)
    if workspace.group.rank == 0:
        print(json.dumps(facts._asdict()) if as_json else _describe(facts))


def _describe(facts: FileFacts) -> str:
    rows, columns = facts.shape
    mean = facts.nnz / max(rows, 1)
    zeros = f" ({facts.stored_zeros} stored zeros)" if facts.stored_zeros else ""
    lines = {
        "format": facts.format,
        "shape": f"{rows} x {columns}",
        "entries": f"{facts.nnz}{zeros}",
        "values": facts.dtype,
        "a row": f"mean {mean:.4g}, most {facts.longest_row}, {facts.empty_rows} empty",
        "in memory": format_size(facts.bytes),
    }
    return "\n".join(f"{name:<11}{value}" for name, value in lines.items())
