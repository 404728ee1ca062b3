"""Declaring an option once, as a dataclass field, for Python's `help` and for the command line."""

from dataclasses import field
from typing import Any, NamedTuple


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
