"""Options that say how to read an edge list."""

from typing import Annotated

from typer import Option

from mrmul.cli.options import with_options
from mrmul.io.options import DUPLICATES, ReadOptions, parse_shape


def _read_options(
    base: Annotated[
        int | None, Option(help="Edge lists: the id of the first row and column. Default: the file's, or 0.")
    ] = None,
    shape: Annotated[
        str | None, Option(metavar="RxC", help="Edge lists: the shape. Default: up to the greatest ids.")
    ] = None,
    undirected: Annotated[
        bool | None,
        Option(
            "--undirected/--directed",
            help="Edge lists: whether to add the reverse of each edge. Default: as the file says.",
        ),
    ] = None,
    duplicates: Annotated[
        str | None,
        Option(
            metavar="|".join(DUPLICATES),
            help="What repeated entries mean. Without it, edge lists may have none.",
        ),
    ] = None,
    columns: Annotated[
        str | None,
        Option(
            metavar="ROW,COL[,WEIGHT]", help="Edge lists: which columns to use, by name or counting from 1."
        ),
    ] = None,
    header: Annotated[
        bool | None,
        Option("--header/--no-header", help="Edge lists: whether a first line of bare numbers is a header."),
    ] = None,
    decimal_comma: Annotated[
        bool, Option("--decimal-comma", help="Edge lists: weights are written as 2,5.")
    ] = False,
    thousands: Annotated[
        str | None, Option(metavar="MARK|none", help="Edge lists: the mark that groups digits, as in 3.000.")
    ] = None,
) -> ReadOptions:
    return ReadOptions(
        base=base,
        shape=None if shape is None else parse_shape(shape),
        undirected=undirected,
        duplicates=duplicates and duplicates.lower(),
        columns=columns,
        header=header,
        decimal_comma=decimal_comma,
        thousands=thousands and thousands.lower(),
    )


with_read_options = with_options("reading", _read_options)
