"""Options that several commands share."""

import gc
from collections.abc import Callable
from dataclasses import Field, fields
from functools import wraps
from importlib import import_module
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from mrmul.io.options import ReadOptions
from mrmul.runtime.launch import world
from mrmul.spgemm.options import Options
lazy from mrmul.runtime.comm import Group
lazy from mrmul.runtime.workspace import Workspace

LedgerFile = Annotated[Path | None, Option("--ledger", metavar="FILE", help="Write the ledger as JSON.")]
_Command = Callable[..., None]


def options_of(kind: type, *names: str) -> Callable[..., object]:
    """A function that makes a dataclass of options from some of its fields, or from all that can be typed."""

    def gather(**given: object) -> object:
        return kind(**given)

    chosen = [option for option in fields(kind) if option.name in names or not names]
    vars(gather)["__signature__"] = Signature(
        [_parameter(one) for one in chosen if one.metadata["declared"].typed_as]
    )
    return gather


def _parameter(option: Field[object]) -> Parameter:
    meaning, kind, metavar, flags = option.metadata["declared"]
    if option.default is False:  # which needs no --no-… beside it
        flags = f"--{option.name.replace('_', '-')}"
    typed = Annotated[kind | None, Option(*filter(None, [flags]), help=meaning, metavar=metavar)]  # type: ignore[valid-type]
    return Parameter(option.name, Parameter.KEYWORD_ONLY, default=option.default, annotation=typed)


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


with_read_options = with_options("reading", options_of(ReadOptions))
with_resources = with_options("options", options_of(Options, "threads", "memory", "scratch"))


def load_numba() -> None:
    """Call this before the imports that lead to it.

    At some depths of nested imports, Numba's own loops cross a block of Python's stack, and take 0.13 s longer.
    """
    import_module("mrmul_kernels.compiler.jit")
    gc.freeze()  # or collecting its objects would slow the exit. The user's, which may hold files, come later


def workspace_of(options: Options | None = None) -> Workspace:
    """The launched ranks, and this one's resources."""

    options = options or Options()
    return Workspace(Group.of(world()), options.threads, options.memory, options.scratch)
