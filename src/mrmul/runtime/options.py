"""Declaring an option once, as a dataclass field, and naming it in a message as the caller would type it."""

import re
from dataclasses import field
from typing import Any, ClassVar, NamedTuple

_IRREGULAR_FLAGS = {"--no-undirected": "--directed", "--out": "--output", "--k": "-k"}


class Caller:
    """Who gave this process its options."""

    is_command: ClassVar[bool] = False
    """The `mrmul` command sets this on every rank, so an error reads the same whichever rank words it."""


class Declared(NamedTuple):
    """What is said of an option. The command line has it only if it has a type for its text."""

    meaning: str
    typed_as: type | None = None
    metavar: str | None = None
    flags: str | None = None
    """Such as "--undirected/--directed", where they do not follow from the name."""


def option(default: object, *declared: Any, flags: str | None = None) -> Any:
    """A field with a default, and the rest of the arguments as its `Declared`."""
    return field(default=default, metadata={"declared": Declared(*declared)._replace(flags=flags)})


def spelt(name: str, value: object = None) -> str:
    """An option, with any value, for a message: `top_k=3` in Python, and `--top-k 3` in the `mrmul` command."""
    if not Caller.is_command:
        return name if value is None else f"{name}={value!r}"
    flag = f"--{'no-' * (value is False)}{name.replace('_', '-')}"
    flag = _IRREGULAR_FLAGS.get(flag, flag)
    if value is None or isinstance(value, bool):
        return flag
    text = "x".join(map(str, value)) if isinstance(value, tuple) else str(value)
    return f"{flag} {text if re.fullmatch(r'[\w.,]+', text) else repr(text)}"
