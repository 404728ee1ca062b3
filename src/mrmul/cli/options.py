"""Options that several commands share."""

from collections.abc import Callable
from functools import wraps
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from mrmul.runtime.launch import world

if TYPE_CHECKING:
    from mrmul.runtime.workspace import Workspace

Threads = Annotated[int | None, Option(help="Threads a rank. Default: its share of the node's cores.")]
Memory = Annotated[
    str | None,
    Option(metavar="SIZE", help="Memory a rank, such as 2G. Default: its share of what is free."),
]
Scratch = Annotated[
    Path | None, Option(metavar="DIR", help="Where to spill what does not fit. Default: TMPDIR.")
]
CheckpointFolder = Annotated[
    Path | None,
    Option(metavar="DIR", help="Keep finished tasks here, so that the same command does only the rest."),
]
LedgerFile = Annotated[Path | None, Option("--ledger", metavar="FILE", help="Write the ledger as JSON.")]
_Command = Callable[..., None]


def with_options(keyword: str, gather: Callable[..., Any]) -> Callable[[_Command], _Command]:
    """Put the parameters of `gather` in place of a command's `keyword`, which gets what it makes of them."""
    added = signature(gather).parameters

    def decorate(command: _Command) -> _Command:
        @wraps(command)
        def run(**given: Any) -> None:
            given[keyword] = gather(**{name: given.pop(name) for name in added})
            command(**given)

        # Typer reads a command's options from its signature.
        parameters = [
            each.replace(kind=Parameter.KEYWORD_ONLY)
            for own in signature(command).parameters.values()
            for each in (added.values() if own.name == keyword else [own])
        ]
        vars(run)["__signature__"] = Signature(parameters)
        return run

    return decorate


def workspace_of(threads: int | None, memory: str | None, scratch: Path | None) -> "Workspace":
    """The launched ranks, and this one's resources."""
    from mrmul.runtime.comm import Group
    from mrmul.runtime.workspace import Workspace

    group = Group.of(world())
    with group.together():
        return Workspace(group, threads, memory, scratch)
