"""Parsing lines of numeric fields, as in edge lists and Matrix Market files, into 64-bit words."""

from typing import NamedTuple

import numpy as np

from mrmul_kernels.compiler.bits import i64, popcount, trailing_zeros, u64
from mrmul_kernels.compiler.jit import helper, inlined, kernel
from mrmul_kernels.compiler.pointers import load_word
from mrmul_kernels.compiler.simd import bytes_between
from mrmul_kernels.text.numbers import read_float, read_integer, read_unsigned, skip_zero_fraction

# What a field holds. A WHOLE number may be written 2.0, and an INTEGER may not.
IGNORED, NATURAL, WHOLE, INTEGER, FLOAT = range(5)
# How a number is written: 25, 2.125, 2.500, or any other way.
FORMS = 4
SMALL_INTEGER, GROUPED, GROUPED_WITH_ZERO, UNGROUPED = range(FORMS)
# What a byte is, as bits.
BLANK, SEPARATOR, LINE_END, COMMENT = 1, 2, 4, 8
_PADDING_BYTES = 128
PADDING = b"\n" * _PADDING_BYTES
"""Must follow the text, which is read many bytes at a time."""
SPREADSHEET_ERRORS = ("#N/A", "#DIV/0!", "#NAME?", "#NULL!", "#NUM!", "#REF!", "#VALUE!")
"""Cells that look like comments. Skipping their lines would lose entries unseen."""
_ERROR_WORDS = np.array(
    [(int.from_bytes(cell.encode(), "little"), 256 ** len(cell) - 1) for cell in SPREADSHEET_ERRORS],
    np.uint64,
)
_QUOTE, _POINT, _NEWLINE, _RETURN = b'".\n\r'


class Grammar(NamedTuple):
    """How lines divide into fields."""

    classes: np.ndarray
    """What each of the 256 bytes is."""
    kinds: np.ndarray
    """What each field holds."""
    delimited: bool
    """Whether a separator ends a field. If not, blanks do."""
    decimal_mark: int


class Parsed(NamedTuple):
    """Where the parser puts its results."""

    words: np.ndarray
    """[field, entry]. The last row is the offset of each entry's line."""
    doubts: np.ndarray
    """Rows of (entry, field, start, stop): text that is no plain number, for the caller to judge."""


@inlined
def _line_ends(text: np.ndarray, at: int) -> int:
    """A bit for each of the next 64 bytes that ends a line."""
    return bytes_between(text, at, _NEWLINE, _NEWLINE) | bytes_between(text, at, _RETURN, _RETURN)


@kernel
def count_lines(text: np.ndarray) -> int:
    """An upper bound on the lines that are not empty, in a text that ends in PADDING."""
    count = 1
    for at in range(0, text.size - 64, 64):
        ends = _line_ends(text, at)
        count += popcount(ends & ~(ends << u64(1)))
    return count


@inlined
def _next_line(text: np.ndarray, at: int) -> int:
    ends = _line_ends(text, at)
    while ends == u64(0):
        at += 64
        ends = _line_ends(text, at)
    return at + trailing_zeros(~ends & (ends << u64(1)))


@inlined
def _is(text: np.ndarray, at: int, classes: np.ndarray, wanted: int) -> bool:
    return classes[text[u64(at)]] & wanted != 0


@inlined
def _skip(text: np.ndarray, at: int, classes: np.ndarray, skipped: int) -> int:
    while _is(text, at, classes, skipped):
        at += 1
    return at


@helper
def _find(text: np.ndarray, at: int, classes: np.ndarray, wanted: int) -> int:
    """The next byte of a wanted class outside quotes, or the end of the line."""
    quoted = False
    while not _is(text, at, classes, LINE_END if quoted else wanted | LINE_END):
        quoted ^= text[at] == _QUOTE
        at += 1
    return at


@inlined
def _is_spreadsheet_error(text: np.ndarray, at: int) -> bool:
    found = False
    for k in range(len(_ERROR_WORDS)):
        found |= load_word(text, at) & _ERROR_WORDS[k, 1] == _ERROR_WORDS[k, 0]
    return found


@inlined
def _read_number(text: np.ndarray, at: int, kind: int, decimal_mark: int) -> tuple[int, int, bool]:
    if kind == FLOAT:
        return read_float(text, at, decimal_mark)
    word, at, sure = read_unsigned(text, at) if kind == NATURAL else read_integer(text, at)
    return word, at if kind == INTEGER else skip_zero_fraction(text, at, decimal_mark), sure


@inlined
def _read_field(text: np.ndarray, start: int, kind: int, grammar: Grammar) -> tuple[int, int, bool]:
    """A field's word, its end, and whether it was a plain number."""
    classes, at = grammar.classes, start
    quoted = text[u64(at)] == _QUOTE
    if quoted:
        at += 1
    word, at, sure = _read_number(text, at, kind, grammar.decimal_mark)
    if quoted:
        sure &= text[u64(at)] == _QUOTE
        at += sure
    ending = SEPARATOR if grammar.delimited else BLANK
    if sure and _is(text, at, classes, ending | LINE_END):
        return word, at, True
    after = _skip(text, at, classes, BLANK)
    if sure and after > at and _is(text, after, classes, SEPARATOR | LINE_END | COMMENT):
        return word, after, True
    return word, _find(text, start, classes, ending), kind == IGNORED


@inlined
def _note(doubts: np.ndarray, row: int, entry: int, field: int, start: int, stop: int) -> int:
    doubts[row, 0], doubts[row, 1], doubts[row, 2], doubts[row, 3] = entry, field, start, stop
    return row + 1


@helper
def _read_any_line(
    text: np.ndarray, at: int, entry: int, doubts: int, grammar: Grammar, out: Parsed
) -> tuple[int, int]:
    """Parse a line with any quoting, blanks or comment. Returns the new numbers of entries and doubts."""
    classes, fields = grammar.classes, grammar.kinds.size
    first = _skip(text, at, classes, BLANK | SEPARATOR)
    if _is(text, first, classes, LINE_END | COMMENT) and not _is_spreadsheet_error(text, first):
        return entry, doubts
    for field in range(fields):
        start = _skip(text, at, classes, BLANK)
        word, at, sure = _read_field(text, start, grammar.kinds[field], grammar)
        out.words[u64(field), u64(entry)] = word
        if not sure:
            doubts = _note(out.doubts, doubts, entry, field, start, at)
        if not _is(text, at, classes, LINE_END | COMMENT):
            at += 1
    at = _skip(text, at, classes, BLANK | SEPARATOR)
    if not _is(text, at, classes, LINE_END | COMMENT):
        doubts = _note(out.doubts, doubts, entry, fields, at, _find(text, at, classes, LINE_END))
    return entry + 1, doubts


@inlined
def _read_plain_line(text: np.ndarray, at: int, entry: int, grammar: Grammar, words: np.ndarray) -> bool:
    """Parse the usual line: two ids and perhaps a value, one byte apart. Returns whether it was one."""
    classes, kinds, between = grammar.classes, grammar.kinds, SEPARATOR if grammar.delimited else BLANK
    row, at, sure = read_unsigned(text, at)
    if not (sure and _is(text, at, classes, between)):
        return False
    column, at, sure = read_unsigned(text, at + 1)
    words[0, u64(entry)], words[1, u64(entry)] = row, column
    if sure and kinds.size == 3:
        if not _is(text, at, classes, between):
            return False
        words[2, u64(entry)], at, sure = _read_number(text, at + 1, kinds[2], grammar.decimal_mark)
    return sure and _is(text, at, classes, LINE_END)


@kernel
def parse_lines(text: np.ndarray, at: int, entry: int, grammar: Grammar, out: Parsed) -> tuple[int, int, int]:
    """Parse from offset `at` to the padding, or until the doubts fill up, skipping empty rows and comments.

    Returns the next offset, the next entry and the number of doubts. Text after a line's last field is a
    doubt about one field more.
    """
    kinds, doubts = grammar.kinds, 0
    may_be_plain = 2 <= kinds.size <= 3 and kinds[0] == kinds[1] == NATURAL
    while at < text.size - _PADDING_BYTES and doubts + kinds.size < out.doubts.shape[0]:
        # Found apart from the fields, so that the processor can start on it before this line is done.
        following = _next_line(text, at)
        out.words[u64(kinds.size), u64(entry)] = at
        if may_be_plain and _read_plain_line(text, at, entry, grammar, out.words):
            entry += 1
        else:
            entry, doubts = _read_any_line(text, at, entry, doubts, grammar, out)
        at = following
    return at, entry, doubts


@inlined
def _form(text: np.ndarray, at: int, classes: np.ndarray) -> int:
    """Which of the FORMS the number at text[at] is written in."""
    whole, at, sure = read_integer(text, at + (text[u64(at)] == _QUOTE))
    form = SMALL_INTEGER
    if text[u64(at)] == _POINT:
        fraction, stop, _ = read_unsigned(text, at + 1)
        sure &= whole != u64(0) and stop - at == 4
        form, at = GROUPED if fraction % u64(10) else GROUPED_WITH_ZERO, stop
    ended = text[u64(at)] == _QUOTE or _is(text, at, classes, BLANK | SEPARATOR | LINE_END)
    return form if sure and ended and abs(i64(whole)) < 1000 else UNGROUPED


@kernel
def find_forms(text: np.ndarray, starts: np.ndarray, field: int, grammar: Grammar, first: np.ndarray) -> None:
    """first[form] = the first parsed line whose field has that form, if it was -1. Stops at an UNGROUPED one."""
    classes, ending = grammar.classes, SEPARATOR if grammar.delimited else BLANK
    for entry in range(starts.size):
        at = _skip(text, i64(starts[entry]), classes, BLANK)
        for _ in range(field):
            at = _skip(text, _find(text, at, classes, ending) + 1, classes, BLANK)
        form = _form(text, at, classes)
        if first[form] < 0:
            first[form] = entry
        if form == UNGROUPED:
            return
