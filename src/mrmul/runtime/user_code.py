"""Finding a user's own job or semiring by the name that the command line gives."""

import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from types import ModuleType

_MODULE_NAME = "mrmul_user_code"
REPORT = "mrmul_report"
"""The attribute in which an exception carries its traceback in the user's code, from rank to rank."""


def report_of(error: BaseException) -> str | None:
    """The traceback of the user's function that raised the exception, or None if none did."""
    return getattr(error, REPORT, None)


def load_named(
    name: str,
    kind: str,
    is_of_kind: Callable[[object], bool],
    running: Callable[[Path], AbstractContextManager[object]] = nullcontext,
) -> object:
    """Run the file of `FILE.py:NAME` inside `running`, and return NAME, which `is_of_kind` must accept."""
    file, _, wanted = name.rpartition(":") if not name.endswith(".py") else (name, "", "")
    path = Path(file)
    source = path.read_bytes()
    module = sys.modules[_MODULE_NAME] = ModuleType(_MODULE_NAME)
    module.__file__ = file
    sys.path.insert(0, str(path.absolute().parent))  # as for a script, so that it can import its neighbours
    with running(path):
        exec(compile(source, path, "exec", dont_inherit=True), vars(module))
    values = {found: value for found, value in vars(module).items() if is_of_kind(value)}
    if not wanted and len(values) == 1:  # the only one needs no name
        (wanted,) = values
    if wanted not in values:
        listed = f"its {kind}s are {', '.join(values)}" if values else f"it defines no mrmul.{kind.title()}"
        raise ValueError(
            f"{file} has no {kind} {wanted!r}: {listed}" if wanted else f"name a {kind} in {file}: {listed}"
        )
    return values[wanted]


def names_a_file(name: str) -> bool:
    """Whether a name has the form `FILE.py` or `FILE.py:NAME`."""
    return name.endswith(".py") or name.rpartition(":")[0].endswith(".py")
