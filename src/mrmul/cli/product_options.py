"""What `multiply`, `plan` and `sweep` share: their options, and reading their operands."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from mrmul.cli.options import with_options
from mrmul.io.options import ReadOptions

if TYPE_CHECKING:
    from mrmul.runtime.workspace import Workspace

LeftFile = Annotated[Path, Argument(metavar="A", help="A matrix in any format.")]
RightFile = Annotated[Path, Argument(metavar="B", help="A matrix in any format.")]
TransposeA = Annotated[bool, Option("--transpose-a", help="Use the transpose of A.")]
TransposeB = Annotated[bool, Option("--transpose-b", help="Use the transpose of B.")]


@dataclass(frozen=True)
class ProductOptions:
    """What to compute, and how to plan it, as typed."""

    transpose_a: TransposeA = False
    transpose_b: TransposeB = False
    semiring: Annotated[
        str,
        Option(
            metavar="NAME",
            help="plus_times, min_plus, max_plus, max_times, max_min, or_and, plus_pair, or FILE.py:NAME.",
        ),
    ] = "plus_times"
    mask: Annotated[
        Path | None, Option(metavar="FILE", help="Keep the positions where this is not zero.")
    ] = None
    structural: Annotated[bool, Option("--structural", help="The mask's stored zeros count too.")] = False
    complement: Annotated[
        bool, Option("--complement", help="Keep the positions outside the mask instead.")
    ] = False
    threshold: Annotated[
        str | None,
        Option(metavar="NUMBER", help="Keep values at or above this; under min_plus, at or below."),
    ] = None
    top_k: Annotated[
        int | None, Option(help="Keep each row's k largest; under min_plus, its k smallest.")
    ] = None
    dtype: Annotated[
        str | None,
        Option("--dtype", metavar="TYPE", help="Convert both operands first, as in float32 or bool."),
    ] = None
    algorithm: Annotated[str, Option(metavar="NAME", help="auto, naive, banded, two-pass or blocked.")] = (
        "auto"
    )
    grid: Annotated[
        str | None, Option(metavar="G1xG2[xG3]", help="Bands of rows, columns and inner index.")
    ] = None
    mapping: Annotated[
        str | None,
        Option(
            metavar="NAME", help="aware or oblivious. Default: oblivious if an algorithm or grid is named."
        ),
    ] = None
    max_q: Annotated[int | None, Option(help="The most values that a reducer may receive.")] = None
    max_w: Annotated[int | None, Option(help="The most multiply-adds that a reducer may do.")] = None
    reproducible: Annotated[bool, Option(help="Whether the result's bits must not depend on the grid.")] = (
        True
    )

    def read(self, paths: tuple[Path, Path], workspace: "Workspace", reading: ReadOptions) -> dict[str, Any]:
        """The operands and options for the Python API. Mistyped options are caught before any file is read."""
        from mrmul.model.request import Request

        options = {name: getattr(self, name) for name in Request._fields}
        with workspace.group.together():
            Request.of(**options)
            options["semiring"] = load_semiring(self.semiring)
            options["threshold"] = _parse_number("--threshold", self.threshold)
        files = [*paths, *([] if self.mask is None else [self.mask])]
        transposes = self.transpose_a, self.transpose_b
        a, b, *masks = read_matrices(files, transposes, workspace, reading, self.dtype, self.structural)
        options["mask"] = masks[0] if masks else None
        return dict(
            options, a=a, b=b, structural=self.structural, complement=self.complement, top_k=self.top_k
        )


with_product_options = with_options("product", ProductOptions)


def read_matrices(
    paths: list[Path],
    transposes: tuple[bool, bool],
    workspace: "Workspace",
    options: ReadOptions,
    dtype: str | None = None,
    structural: bool = False,
) -> list[Any]:
    """Both operands, and a mask if there is a third path."""
    from mrmul.io.read import read_operands
    from mrmul.matrix.redistribute import converted

    a, b, *masks = read_operands(paths, workspace, options, transposes, structural)
    if dtype is not None:
        a, b = (converted(a, dtype),) * 2 if b is a else (converted(a, dtype), converted(b, dtype))
    return [a.T if transposes[0] else a, b.T if transposes[1] else b, *masks]


def load_semiring(name: str) -> Any:
    """A built-in semiring's name, or the `Semiring` that FILE.py:NAME stands for."""
    from mrmul.runtime.user_code import load_named, names_a_file
    from mrmul.spgemm.semirings import Semiring, checked_semiring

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
