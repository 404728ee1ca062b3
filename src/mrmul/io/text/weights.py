"""Deciding what only the whole of an edge list shows: the type of its weights, and whether `3.000` is three."""

from collections.abc import Iterable, Mapping

import numpy as np

from mrmul.io.sources import ValueFinding
from mrmul.io.text.fields import LineParser, ParsedLines, advice_on_grouping
from mrmul.io.text.splits import TextFile
from mrmul_kernels.text.parse import GROUPED, GROUPED_WITH_ZERO, SMALL_INTEGER, UNGROUPED

# More kinds of finding, numbered after the kernel's forms of a number.
_FLOAT, _NEGATIVE, _OVER_INT64, _OVER_UINT64 = range(4, 8)
# Only a spreadsheet groups digits, and never with points if it puts commas between the fields.
# A semicolon is its sign of a decimal comma. Otherwise it takes a last zero, which a decimal would have dropped.
_DOUBTFUL = {";": (GROUPED, GROUPED_WITH_ZERO), "\t": (GROUPED_WITH_ZERO,), "|": (GROUPED_WITH_ZERO,)}


def may_group(delimiter: str) -> bool:
    """Say whether a point can be in doubt among fields with this delimiter."""
    return delimiter in _DOUBTFUL


def form_of_integers(weights: np.ndarray) -> int:
    """The form of some whole weights: one of four digits shows that digits are not grouped."""
    return SMALL_INTEGER if weights.min() > -1000 and weights.max() < 1000 else UNGROUPED


def check_grouping(file: TextFile, delimiter: str, first: Mapping[int, int]) -> None:
    """Refuse weights like 3.000 that may be thousands. `first` has the offset of each form's first line."""
    doubtful = [first[form] for form in _DOUBTFUL.get(delimiter, ()) if form in first]
    # Three decimals throughout are usual, except where semicolons point to a decimal comma.
    if doubtful and (SMALL_INTEGER in first or delimiter == ";") and UNGROUPED not in first:
        raise _error(
            file,
            min(doubtful),
            "has a point that may group thousands, since every weight has three digits after one or is a "
            f"whole number below 1000: {advice_on_grouping('.')}",
        )


def _error(file: TextFile, offset: int, cause: str) -> ValueError:
    return file.error(offset, f"the weight in {next(file.lines(offset)).text[:80]!r} {cause}")


class Weights:
    """Notes the kinds of weight in each split, to judge them when every rank has finished."""

    def __init__(self, file: TextFile, parser: LineParser, position: int, delimiter: str) -> None:
        """`position` is the weights' field. With BLANKS as the `delimiter`, a point is never in doubt."""
        self._file, self._parser, self._position = file, parser, position
        self._delimiter, self._may_group = delimiter, may_group(delimiter)
        self.findings: set[ValueFinding] = set()

    def note(self, lines: ParsedLines) -> None:
        """Note the kinds of weight in one split. Any thread may call this."""
        weights = lines.fields[self._position]
        if not weights.size:
            return
        kinds = {}
        if lines.oversized is not None:
            kinds[_OVER_INT64 if weights.dtype.kind == "u" else _OVER_UINT64] = lines.oversized
        elif weights.dtype.kind == "f":
            kinds = self._parser.forms(lines, self._position) if self._may_group else {}
            kinds[_FLOAT] = 0
        else:
            if weights.min() < 0:
                kinds[_NEGATIVE] = 0
            if self._may_group:
                kinds[form_of_integers(weights)] = 0
        self.findings.update(ValueFinding(kind, lines.offset_of(k)) for kind, k in kinds.items())

    def settle(self, findings: Iterable[ValueFinding]) -> np.dtype:
        """Choose the type that holds every weight as it is written, from the findings of all the ranks."""
        first = dict(sorted(findings, reverse=True))
        oversized = [first[kind] for kind in (_OVER_INT64, _OVER_UINT64) if kind in first]
        if not oversized:
            check_grouping(self._file, self._delimiter, first)
        if _FLOAT in first:
            return np.dtype(np.float64)
        if oversized and (_NEGATIVE in first or _OVER_UINT64 in first):
            raise _error(
                self._file,
                min(oversized),
                "is beyond int64, and the weights do not all fit uint64: to round them to floats, "
                "write any one with a decimal mark or an exponent",
            )
        return np.dtype(np.uint64 if oversized else np.int64)
