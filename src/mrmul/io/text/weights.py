"""Deciding what only the whole of an edge list shows: the type of its weights, and whether `3.000` is three."""

from collections.abc import Iterable

import numpy as np

from mrmul.io.sources import ValueFinding
from mrmul.io.text.fields import LineParser, ParsedLines
from mrmul.io.text.splits import TextFile
from mrmul_kernels.text.parse import GROUPED, GROUPED_WITH_ZERO, SMALL_INTEGER, UNGROUPED

# More kinds of finding, numbered after the kernel's forms of a number.
_FLOAT, _NEGATIVE, _OVER_INT64, _OVER_UINT64 = range(4, 8)
# Only a spreadsheet groups digits, and never with points if it puts commas between the fields.
# A semicolon is its sign of a decimal comma. Otherwise it takes a last zero, which a decimal would have dropped.
_DOUBTFUL = {";": (GROUPED, GROUPED_WITH_ZERO), "\t": (GROUPED_WITH_ZERO,), "|": (GROUPED_WITH_ZERO,)}


class Weights:
    """Notes the kinds of weight in each split, to judge them when every rank has finished."""

    def __init__(self, file: TextFile, parser: LineParser, position: int, delimiter: str) -> None:
        """`position` is the weights' field. With BLANKS as the `delimiter`, a point is never in doubt."""
        self._file, self._parser, self._position = file, parser, position
        self._delimiter, self._doubtful = delimiter, _DOUBTFUL.get(delimiter, ())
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
            kinds = self._parser.forms(lines, self._position) if self._doubtful else {}
            kinds[_FLOAT] = 0
        else:
            least = weights.min()
            if least < 0:
                kinds[_NEGATIVE] = 0
            if self._doubtful:
                kinds[SMALL_INTEGER if least > -1000 and weights.max() < 1000 else UNGROUPED] = 0
        self.findings.update(ValueFinding(kind, lines.offset_of(k)) for kind, k in kinds.items())

    def settle(self, findings: Iterable[ValueFinding]) -> np.dtype:
        """Choose the type that holds every weight as it is written, from the findings of all the ranks."""
        first = dict(sorted(findings, reverse=True))
        oversized = [first[kind] for kind in (_OVER_INT64, _OVER_UINT64) if kind in first]
        doubtful = [first[kind] for kind in self._doubtful if kind in first]
        # Three decimals throughout are usual, except where semicolons point to a decimal comma.
        suspect = SMALL_INTEGER in first or self._delimiter == ";"
        if doubtful and suspect and UNGROUPED not in first and not oversized:
            raise self._error(
                min(doubtful),
                "has a point that may group thousands, since every weight has three digits after one or is a "
                "whole number below 1000: give --thousands . if it does, or --thousands none",
            )
        if _FLOAT in first:
            return np.dtype(np.float64)
        if oversized and (_NEGATIVE in first or _OVER_UINT64 in first):
            raise self._error(
                min(oversized),
                "is beyond int64, and the weights do not all fit uint64: to round them to floats, "
                "write any one with a decimal mark or an exponent",
            )
        return np.dtype(np.uint64 if oversized else np.int64)

    def _error(self, offset: int, cause: str) -> ValueError:
        return self._file.error(offset, f"the weight in {next(self._file.lines(offset)).text[:80]!r} {cause}")
