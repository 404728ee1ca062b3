"""Options that several commands share."""

from collections.abc import Callable
from dataclasses import fields
from functools import wraps
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from mrmul.runtime.launch import world
from mrmul.spgemm.options import Options, PlanOptions

if TYPE_CHECKING:
    from mrmul.runtime.workspace import Workspace

_FIELDS = {option.name: option for option in fields(PlanOptions)}


def _annotation(name: str) -> Any:
    """One of the product's options, as Typer wants it."""
    option = _FIELDS[name]
    kind, meaning, metavar = (option.metadata[key] for key in ("typed_as", "meaning", "metavar"))
    flag = [f"--{name}"] if option.default is False else []  # with no --no-… beside it
    return Annotated[
        kind | None if option.default is None else kind, Option(*flag, help=meaning, metavar=metavar)
    ]


def options_of(kind: type[Options], *names: str) -> Callable[..., Options]:
    """A function with these options for parameters, or all that can be typed, which makes a `kind` of them."""

    def gather(**given: Any) -> Options:
        return kind(**given)

    chosen = names or [option.name for option in fields(kind) if option.metadata["typed_as"]]
    vars(gather)["__signature__"] = Signature(
        [
            Parameter(
                name, Parameter.KEYWORD_ONLY, default=_FIELDS[name].default, annotation=_annotation(name)
            )
            for name in chosen
        ]
    )
    return gather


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


with_resources = with_options("options", options_of(Options, "threads", "memory", "scratch"))


def workspace_of(options: Options | None = None) -> "Workspace":
    """The launched ranks, and this one's resources."""
    from mrmul.runtime.comm import Group
    from mrmul.runtime.workspace import Workspace

    options = options or Options()
    return Workspace(Group.of(world()), options.threads, options.memory, options.scratch)
