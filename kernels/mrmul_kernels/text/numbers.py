"""Reading one number from text. Each reader gives the number's 64 bits, its end, and whether it is sure."""

import numpy as np

from mrmul_kernels.compiler.bits import i64, trailing_zeros, u64
from mrmul_kernels.compiler.jit import helper, inlined
from mrmul_kernels.compiler.pointers import load_word
from mrmul_kernels.compiler.simd import bytes_between
from mrmul_kernels.text.floats import INFINITY, SIGN, TENS, nearest_float

_ZEROS, _PAST_NINE, _TOP_BITS = (u64(int.from_bytes(byte * 8)) for byte in (b"0", b"\x76", b"\x80"))
_ZERO, _PLUS, _MINUS, _LETTER_D, _LETTER_E = b"0+-de"
_LOWER_CASE = 0x20
_DIGITS_IN_A_WORD = 19


@inlined
def _append_word(value: int, word: int, count: int) -> int:
    """`value` followed by the first `count` digits of a word, from none to eight."""
    half_shift = u64(32 - 4 * count)
    word = ((word ^ _ZEROS) << half_shift) << half_shift
    word = (word * u64(10 << 8 | 1) >> u64(8)) & u64(0x00FF00FF00FF00FF)
    word = (word * u64(100 << 16 | 1) >> u64(16)) & u64(0x0000FFFF0000FFFF)
    return value * TENS[u64(count)] + (word * u64(10000 << 32 | 1) >> u64(32))


@inlined
def _count_digits(text: np.ndarray, at: int) -> int:
    """The length of a run of digits, up to 64."""
    return trailing_zeros(~bytes_between(text, at, _ZERO, _ZERO + 9))


@inlined
def _append_digits(text: np.ndarray, at: int, value: int) -> tuple[int, int]:
    """`value` followed by a run of up to 24 digits, and the run's end. The only branch is at 8 digits."""
    count = _count_digits(text, at)
    value = _append_word(value, load_word(text, at), min(count, 8))
    if count > 8:
        value = _append_word(value, load_word(text, at + 8), min(max(count - 8, 0), 8))
        value = _append_word(value, load_word(text, at + 16), min(max(count - 16, 0), 8))
    return value, at + count


@inlined
def _digit(text: np.ndarray, at: int) -> int:
    """The value of the digit at text[at], or more than 9 if it is none."""
    return u64(text[u64(at)] - _ZERO)


@inlined
def _sign(text: np.ndarray, at: int) -> tuple[bool, int]:
    negative = text[u64(at)] == _MINUS
    return negative, at + (negative | (text[u64(at)] == _PLUS))


@helper
def _leading_digits(text: np.ndarray, start: int, stop: int) -> tuple[int, int, bool]:
    """The first 19 significant digits as a number, how many more follow, and whether those are all zeros."""
    digits, left_over, exact = u64(0), 0, True
    for at in range(start, stop):
        digit = _digit(text, at)
        if digit > u64(9):
            continue
        if digits < TENS[_DIGITS_IN_A_WORD - 1]:
            digits = digits * u64(10) + digit
        else:
            left_over += 1
            exact &= digit == u64(0)
    return digits, left_over, exact


@inlined
def read_unsigned(text: np.ndarray, at: int) -> tuple[int, int, bool]:
    """Read digits with no sign, within the range of an int64."""
    word = load_word(text, at)
    count = trailing_zeros(u64((word ^ _ZEROS) + _PAST_NINE | word) & _TOP_BITS) >> 3
    if count < 8:
        return _append_word(u64(0), word, count), at + count, count > 0
    value, stop = _append_digits(text, at, u64(0))
    return value, stop, (stop - at <= _DIGITS_IN_A_WORD) & (value < SIGN)


@inlined
def read_integer(text: np.ndarray, at: int) -> tuple[int, int, bool]:
    """Read an int64."""
    negative, at = _sign(text, at)
    value, at, sure = read_unsigned(text, at)
    return u64(0) - value if negative else value, at, sure


@inlined
def _read_exponent(text: np.ndarray, at: int) -> tuple[int, int, bool]:
    negative, start = _sign(text, at)
    value, at = 0, start
    while _digit(text, at) <= u64(9):
        value, at = 10 * value + i64(_digit(text, at)), at + 1
    return -value if negative else value, at, 0 < at - start < 10


@inlined
def read_float(text: np.ndarray, at: int, decimal_mark: int) -> tuple[int, int, bool]:
    """Read a float64, correctly rounded. The exponent may be Fortran's D."""
    negative, start = _sign(text, at)
    digits, at = _digit(text, start), start + 1
    if digits > u64(9) or text[u64(at)] != decimal_mark:  # Most numbers have one digit before the mark.
        digits, at = _append_digits(text, start, u64(0))
    count, power, exact = at - start, 0, True
    if text[u64(at)] == decimal_mark:
        digits, stop = _append_digits(text, at + 1, digits)
        power, at = at + 1 - stop, stop
        count -= power
    if count > _DIGITS_IN_A_WORD:
        digits, left_over, exact = _leading_digits(text, start, at)
        power += left_over
    sure = count > 0
    if _LETTER_D <= text[u64(at)] | _LOWER_CASE <= _LETTER_E:
        exponent, at, whole = _read_exponent(text, at + 1)
        sure &= whole
        power += exponent
    bits = nearest_float(digits, power)
    if not exact:
        sure &= bits == nearest_float(digits + u64(1), power)
    return bits | (u64(negative) << u64(63)), at, sure & (bits != INFINITY)


@inlined
def skip_zero_fraction(text: np.ndarray, at: int, decimal_mark: int) -> int:
    """Pass the `.0` of a whole number that was saved as a float."""
    if text[u64(at)] == decimal_mark:
        at += 1
        while text[u64(at)] == _ZERO:
            at += 1
    return at
