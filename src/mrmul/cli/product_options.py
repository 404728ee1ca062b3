"""What `multiply`, `plan` and `sweep` share: naming their operands, and reading them."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, cast

from typer import Argument, Option

from mrmul.cli.options import with_options
from mrmul.io.options import ReadOptions
from mrmul.spgemm.options import Options
lazy from mrmul.io.read import read_operands
lazy from mrmul.matrix.elementwise import converted
lazy from mrmul.matrix.row_bands import RowBands
lazy from mrmul.runtime.user_code import load_named, names_a_file
lazy from mrmul.runtime.workspace import Workspace
lazy from mrmul.spgemm.dtypes import value_type_named
lazy from mrmul.spgemm.problem import request_of
lazy from mrmul.spgemm.semirings import Semiring, checked_semiring


@dataclass(frozen=True)
class OperandFiles:
    """The files of A and B, and what to make of them."""

    a: Annotated[Path, Argument(metavar="A", help="A matrix in any format.")]
    b: Annotated[Path, Argument(metavar="B", help="A matrix in any format.")]
    transpose_a: Annotated[bool, Option("--transpose-a", help="Use the transpose of A.")] = False
    transpose_b: Annotated[bool, Option("--transpose-b", help="Use the transpose of B.")] = False
    dtype: Annotated[
        str | None,
        Option("--dtype", metavar="TYPE", help="Convert both operands first, as in float32 or bool."),
    ] = None

    def read(self, options: Options, workspace: Workspace, reading: ReadOptions) -> tuple[RowBands, RowBands]:
        """A and B. The `options` as typed become those of the Python API, and are checked before any file is read."""

        request_of(options)
        options.semiring = load_semiring(str(options.semiring))
        options.threshold = _parse_number("--threshold", cast(str | None, options.threshold))
        dtype = None if self.dtype is None else value_type_named(self.dtype)
        paths = [self.a, self.b, *([] if options.mask is None else [cast(Path, options.mask)])]
        a, b, *masks = read_operands(
            paths, workspace, reading, (self.transpose_a, self.transpose_b), options.structural
        )
        options.mask = masks[0] if masks else None
        if dtype is not None:
            a, b = (converted(a, dtype),) * 2 if b is a else (converted(a, dtype), converted(b, dtype))
        return a.T if self.transpose_a else a, b.T if self.transpose_b else b


with_operand_files = with_options("files", OperandFiles)


def load_semiring(name: str) -> object:
    """A built-in semiring's name, or the `Semiring` that FILE.py:NAME stands for."""

    if not names_a_file(name):
        return checked_semiring(name)
    return checked_semiring(load_named(name, "semiring", lambda value: isinstance(value, Semiring)))


def _parse_number(option: str, text: str | None) -> int | float | None:
    """An integer keeps all its digits, which a float would not."""
    if text is None:
        return None
    for kind in (int, float):
        try:
            return kind(text)
        except ValueError:
            continue
    raise ValueError(f"{option} must be a number, such as 3 or 0.5, not {text!r}")
