"""`mrmul status`: the tasks of a running or stopped job."""

import json
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from mrmul.runtime.launch import launched_rank
from mrmul.runtime.tables import table
lazy from mrmul.runtime.checkpoint.status import STATES, read_status

commands = Typer()


@commands.command()
def status(
    folder: Annotated[Path, Argument(metavar="DIR", help="The folder that --checkpoint named.")],
    as_json: Annotated[bool, Option("--json", help="Print JSON, with the state of each task.")] = False,
) -> None:
    """Show how many tasks of a running or stopped job are idle, in progress and completed.

    \b
    Examples:
      mrmul status saved/
      mrmul status saved/ --json
    """

    found = read_status(folder)
    if launched_rank() != 0:
        return
    if as_json:
        print(json.dumps({"kind": found.kind, "running": found.holder is not None, "phases": found.phases}))
        return
    state = "stopped: run the same command again to carry on"
    if found.holder:
        state = f"running: process {found.holder['pid']} on {found.holder['host']}"
    rows = [["phase", "tasks", *STATES]]
    for name, tasks in found.phases.items():
        rows.append([name, *(f"{count:,}" for count in (len(tasks), *map(tasks.count, STATES)))])
    print(f"{found.kind}, {state}\n{table(rows)}")
