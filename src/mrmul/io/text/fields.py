"""Parsing lines of numbers. A kernel parses the plain fields, and leaves the doubtful ones to this module."""

import math
import re
from collections.abc import Iterable, Sequence
from decimal import Decimal
from typing import NamedTuple

import numpy as np

from mrmul.io.options import ReadOptions
from mrmul.io.text.dialect import BLANKS
from mrmul.io.text.splits import TextFile, TextSplit
from mrmul.runtime.options import spelt
from mrmul_kernels.text import parse
from mrmul_kernels.text.parse import FLOAT, IGNORED, INTEGER, NATURAL

_DECIMAL = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d{1,9})?", re.ASCII)
_NOT_FINITE = re.compile(r"[+-]?(inf|infinity|nan)")
_TRUTHS = {"true": "1", "false": "0"}
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}(?P<mark>[.,' ])(\d{2,3}(?P=mark))*\d{3}((?!(?P=mark))[.,]\d*)?")
# 1,234 could be a thousand and more, so it is no evidence of a decimal comma.
_DECIMAL_COMMA = re.compile(r"[+-]?(?![1-9]\d{0,2},\d{3}$)\d*,\d+([eE][+-]?\d+)?")
_LOOK_ALIKES = str.maketrans("−’\xa0\u202f", "-'  ")
_DOUBTS_AT_ONCE = 1024
_NOT_IN_TEXT = 0xFF


class Field(NamedTuple):
    """One field of a line: its name in errors, and the kind of number that it must hold."""

    name: str
    kind: int
    """NATURAL, WHOLE, INTEGER, FLOAT or IGNORED. An INTEGER field is parsed as floats if it holds any."""
    is_index: bool = False


class Notation(NamedTuple):
    """How a file writes its numbers."""

    delimiter: str = BLANKS
    decimal_mark: str = "."
    thousands: str = ""
    optional: bool = False
    """Whether options can change the marks, so that an error should name them."""

    @staticmethod
    def of_weights(weights: Iterable[str], options: ReadOptions, may_have_commas: bool = True) -> Notation:
        """The marks of a list, from the options or else from its first weights."""
        thousands = "" if options.thousands == "none" else options.thousands or ""
        comma_is_shown = options.decimal_comma or any(map(_DECIMAL_COMMA.fullmatch, weights))
        comma = thousands == "." or (thousands != "," and may_have_commas and comma_is_shown)
        return Notation(BLANKS, "," if comma else ".", thousands, optional=True)

    def advice(self, token: str) -> str:
        """Say why the marks in a text make it no number, and which option would make it one."""
        comma, advice = self.decimal_mark == ",", ""
        if comma and "." in token:
            advice = ": this file's decimal mark is a comma"
        elif not comma and "," in token:
            advice = ": it has a comma, but the decimal mark is a point"
            if self.optional and normal_form(token, ",", ""):
                advice += f"; if the comma is the decimal mark, give {spelt('decimal_comma', True)}"
        if self.optional and (grouped := _GROUPED.fullmatch(token.translate(_LOOK_ALIKES))):
            advice += f"; if its digits are grouped, give {spelt('thousands', grouped['mark'])}"
        return advice


_PLAIN = Notation()


class ParsedLines(NamedTuple):
    """The parsed lines of a split."""

    fields: list[np.ndarray]
    """For each field, an array with an item for each line."""
    starts: np.ndarray
    """Where each line starts in the split."""
    offset: int
    text: np.ndarray
    oversized: int | None
    """The first entry beyond int64 in an INTEGER field that holds only integers.

    The field is then uint64 if that holds them all, and otherwise float64.
    """

    def offset_of(self, line: int) -> int:
        """Find where a line starts in the file."""
        return self.offset + int(self.starts[line])


class _HoldsFloatsError(Exception):
    """An INTEGER field holds a float, so the split must be parsed again."""


def normal_form(token: str, decimal_mark: str, thousands: str) -> str | None:
    """Spell a number as Python does, or return None if the text is not a number."""
    token = token.lower().translate(_LOOK_ALIKES)
    if (grouped := _GROUPED.fullmatch(token)) and grouped["mark"] == thousands:
        token = token.replace(thousands, "")
    if _NOT_FINITE.fullmatch(token):
        return token
    if decimal_mark != "." and "." in token:
        return None
    token = token.replace(decimal_mark, ".").replace("d", "e")
    return token if _DECIMAL.fullmatch(token) else None


def is_number(field: str) -> bool:
    """Say whether a field is a number, with either a point or a comma as its decimal mark."""
    return bool(normal_form(field.strip(), ".", ",") or normal_form(field.strip(), ",", "."))


def advice_on_grouping(mark: str) -> str:
    """What to do about a mark that may group thousands."""
    return f"give {spelt('thousands', mark)} if it does, or {spelt('thousands', 'none')}"


class LineParser:
    """Parses the lines of entries in one file. `expectation` tells in an error what a line should hold."""

    def __init__(
        self, file: TextFile, fields: Sequence[Field], expectation: str, notation: Notation = _PLAIN
    ) -> None:
        self._file, self._fields, self._expectation, self._notation = file, fields, expectation, notation
        delimiter, decimal_mark = notation.delimiter, notation.decimal_mark
        classes = np.zeros(256, np.uint8)
        classes[list(b" \t\v\f")] = parse.BLANK
        classes[list(b"\r\n")] = parse.LINE_END
        classes[list(b"#%")] = parse.COMMENT
        if delimiter:
            classes[ord(delimiter)] = parse.SEPARATOR
        kinds = np.array([field.kind for field in fields], np.uint8)
        # A mark that is also the delimiter is only ever in quotes, which the kernel may leave to us.
        mark = _NOT_IN_TEXT if decimal_mark == delimiter else ord(decimal_mark)
        self._grammar = parse.Grammar(classes, kinds, bool(delimiter), mark)

    def parse_split(self, split: TextSplit) -> ParsedLines:
        """Parse every line of a split, or raise an error for the first that is wrong."""
        text = np.concatenate([np.frombuffer(part, np.uint8) for part in (split.text, parse.PADDING)])
        try:
            return self._parse(text, split.offset, self._grammar)
        except _HoldsFloatsError:
            return self._parse_as_floats(text, split.offset)

    def _parse_as_floats(self, text: np.ndarray, offset: int) -> ParsedLines:
        kinds = self._grammar.kinds.copy()
        kinds[kinds == INTEGER] = FLOAT
        return self._parse(text, offset, self._grammar._replace(kinds=kinds))

    def _parse(self, text: np.ndarray, offset: int, grammar: parse.Grammar) -> ParsedLines:
        kinds = grammar.kinds.tolist()
        words = np.empty((len(kinds) + 1, parse.count_lines(text)), np.uint64)
        out = parse.Parsed(words, np.empty((_DOUBTS_AT_ONCE + len(kinds), 4), np.int64))
        oversized: dict[int, int] = {}
        at = count = 0
        while at < text.size - len(parse.PADDING):
            at, count, doubts = parse.parse_lines(text, at, count, grammar, out)
            for entry, field, start, stop in out.doubts[:doubts].tolist():
                token = text[start:stop].tobytes().decode(errors="replace").strip().strip('"').strip()
                try:
                    word = self._judge(token, field, kinds)
                except ValueError as error:
                    raise self._file.error(offset + start, str(error)) from None
                if kinds[field] == INTEGER and not -(2**63) <= word < 2**63:
                    oversized[entry] = word
                words[field, entry] = word % 2**64
        arrays = [
            words[k, :count].view(np.float64 if kind == FLOAT else np.int64) for k, kind in enumerate(kinds)
        ]
        lines = ParsedLines(arrays, words[-1, :count], offset, text, min(oversized, default=None))
        return self._widened(lines, kinds.index(INTEGER), oversized) if oversized else lines

    def _widened(self, lines: ParsedLines, position: int, oversized: dict[int, int]) -> ParsedLines:
        others = np.delete(lines.fields[position], list(oversized))
        if (others < 0).any() or not all(0 <= value < 2**64 for value in oversized.values()):
            return self._parse_as_floats(lines.text, lines.offset)._replace(oversized=lines.oversized)
        lines.fields[position] = lines.fields[position].view(np.uint64)
        return lines

    def forms(self, lines: ParsedLines, position: int) -> dict[int, int]:
        """Find the first line with each form of number (GROUPED and so on) in a field, up to an UNGROUPED one."""
        first = np.full(parse.FORMS, -1)
        parse.find_forms(lines.text, lines.starts, position, self._grammar, first)
        return {form: entry for form, entry in enumerate(first.tolist()) if entry >= 0}

    def _judge(self, token: str, position: int, kinds: list[int]) -> int:
        """Parse a field that the kernel was not sure of, into an integer or the bits of a float."""
        if position == len(kinds):
            raise ValueError(f"{token[:40]!r} is more than expected: {self._expectation}")
        field, kind = self._fields[position], kinds[position]
        assert kind != IGNORED
        if not token:
            raise ValueError(f"the {field.name} is missing: {self._expectation}")
        spelt = token if field.is_index else _TRUTHS.get(token.lower(), token)
        number = normal_form(spelt, self._notation.decimal_mark, self._notation.thousands)
        subject = f"the {field.name} {token[:40]!r}"
        if number is None:
            raise ValueError(f"{subject} is not a number{self._notation.advice(token)}")
        if kind == FLOAT:
            return _float_bits(subject, number)
        if kind != INTEGER:
            return _whole(subject, Decimal(number), unsigned=kind == NATURAL and not field.is_index)
        if not number.lstrip("+-").isdigit():
            raise _HoldsFloatsError
        return int(Decimal(number))


def _float_bits(subject: str, number: str) -> int:
    value = float(number)
    if math.isinf(value) and "inf" not in number:
        raise ValueError(f"{subject} is too large for a 64-bit float")
    return int(np.float64(value).view(np.uint64))


def _whole(subject: str, value: Decimal, unsigned: bool) -> int:
    if not value.is_finite() or value != value.to_integral_value():
        raise ValueError(f"{subject} is not a whole number")
    least = 0 if unsigned else -(2**63)
    if not least <= value < least + 2**64:
        raise ValueError(f"{subject} does not fit {'an unsigned' if unsigned else 'a'} 64-bit integer")
    return int(value)


def values_of(parts: Sequence[np.ndarray], count: int) -> np.ndarray:
    """Make `count` values from their fields: none for a pattern, one for a real and two for a complex number."""
    if len(parts) == 2:
        return np.stack(parts, axis=1, dtype=np.float64).view(np.complex128).ravel()
    return parts[0].copy() if parts else np.ones(count)
