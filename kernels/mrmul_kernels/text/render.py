"""Writing entries as lines of text. Each writer takes an offset into the output, and returns the next."""

from typing import NamedTuple

import numpy as np

from mrmul_kernels.compiler.bits import i64, leading_zeros, u64
from mrmul_kernels.compiler.jit import helper, inlined, kernel
from mrmul_kernels.text.floats import INFINITY, SIGN, TENS, shortest_decimal

UNSIGNED, SIGNED, FLOAT = range(3)
LONGEST_FIELD = 26
"""The most bytes that a number and its separator take."""
_ZERO, _POINT, _MINUS, _LETTER_E, _NEWLINE = b"0.-e\n"
_PAIRS = np.array(list(b"".join(b"%02d" % pair for pair in range(100))), np.uint8)
_INF_NAN = np.array(list(b"infnan"), np.uint8)


class Style(NamedTuple):
    """How entries are written."""

    base: int
    separator: int
    kind: int
    """Whether a value's 64 bits are UNSIGNED, SIGNED or a FLOAT."""


@inlined
def _digit_count(value: int) -> int:
    value |= u64(1)
    estimate = ((64 - i64(leading_zeros(value))) * 1233) >> 12
    return estimate + (value >= TENS[u64(estimate)])


@inlined
def _put_byte(out: np.ndarray, at: int, byte: int) -> int:
    out[u64(at)] = byte
    return at + 1


@inlined
def _put_digits(out: np.ndarray, at: int, value: int, count: int) -> int:
    """Write exactly `count` digits, with leading zeros if need be."""
    place = at + count
    while place - at >= 2:
        place -= 2
        pair = value % u64(100) * u64(2)
        value //= u64(100)
        out[u64(place)], out[u64(place + 1)] = _PAIRS[pair], _PAIRS[pair + u64(1)]
    if place > at:
        out[u64(at)] = _ZERO + value
    return at + count


@helper
def _put_unsigned(out: np.ndarray, at: int, value: int) -> int:
    return _put_digits(out, at, value, _digit_count(value))


@helper
def _put_with_point(out: np.ndarray, at: int, digits: int, count: int, whole: int) -> int:
    """Write `count` digits, with a point after the first `whole` of them."""
    stop = _put_digits(out, at + 1, digits, count)
    for place in range(at, at + whole):
        out[u64(place)] = out[u64(place + 1)]
    out[u64(at + whole)] = _POINT
    return stop


@inlined
def _put_decimal(out: np.ndarray, at: int, digits: int, power: int) -> int:
    """Write digits × 10^power, always with a point or an exponent, so that a reader sees a float."""
    while digits % u64(10000) == u64(0):
        digits, power = digits // u64(10000), power + 4
    while digits % u64(10) == u64(0):
        digits, power = digits // u64(10), power + 1
    count = _digit_count(digits)
    whole = count + power
    if -4 < whole <= 16:
        if power >= 0:
            return _put_with_point(out, at, digits * TENS[power + 1], whole + 1, whole)
        return _put_with_point(out, at, digits, max(count, 1 - power), max(whole, 1))
    at = _put_with_point(out, at, digits, count, 1) - (count == 1)
    at = _put_byte(out, at, _LETTER_E)
    if whole < 1:
        at = _put_byte(out, at, _MINUS)
    return _put_unsigned(out, at, u64(abs(whole - 1)))


@inlined
def _put_value(out: np.ndarray, at: int, word: int, kind: int) -> int:
    negative = (kind != UNSIGNED) & (word >= SIGN)
    out[u64(at)] = _MINUS
    at += negative
    if kind != FLOAT:
        return _put_unsigned(out, at, u64(0) - word if negative else word)
    word &= ~SIGN
    if word == u64(0):
        return _put_with_point(out, at, word, 2, 1)
    if word >= INFINITY:
        for letter in range(3):
            at = _put_byte(out, at, _INF_NAN[letter + 3 * (word > INFINITY)])
        return at
    digits, power = shortest_decimal(word)
    return _put_decimal(out, at, digits, power)


@kernel
def render_lines(
    rows: np.ndarray, columns: np.ndarray, words: np.ndarray, style: Style, out: np.ndarray
) -> int:
    """One line for each entry k: rows[k], columns[k] and words[k, :]. Floats are shortest and exact."""
    at = 0
    for k in range(rows.size):
        at = _put_byte(out, _put_unsigned(out, at, u64(rows[k] + style.base)), style.separator)
        at = _put_unsigned(out, at, u64(columns[k] + style.base))
        for part in range(words.shape[1]):
            at = _put_value(out, _put_byte(out, at, style.separator), words[k, part], style.kind)
        at = _put_byte(out, at, _NEWLINE)
    return at
