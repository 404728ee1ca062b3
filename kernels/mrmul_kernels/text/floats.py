"""Exact conversion between decimals, digits × 10^power, and the bits of a float64."""

import numpy as np

from mrmul_kernels.compiler.bits import high_product, i64, leading_zeros, u64
from mrmul_kernels.compiler.jit import helper, inlined

SIGN = u64(1 << 63)
INFINITY = u64(0x7FF << 52)
TENS = np.array([10**power for power in range(20)], np.uint64)
_LEAST_POWER, _GREATEST_POWER = -342, 324
_HIDDEN_BIT = u64(1 << 52)


def _leading_bits(power: int) -> tuple[int, int]:
    """The first 128 bits of 10^power, rounded up, as two words."""
    shift = 127 - ((power * 1741647) >> 19)
    numerator, denominator = 10 ** max(power, 0) << max(shift, 0), 10 ** max(-power, 0) << max(-shift, 0)
    return divmod(-(-numerator // denominator), 2**64)


_POWERS = np.array([_leading_bits(p) for p in range(_LEAST_POWER, _GREATEST_POWER + 1)], np.uint64).ravel()


@inlined
def _log2_of_ten_to(power: int) -> int:
    return (power * 1741647) >> 19


@inlined
def _times_ten_to(word: int, power: int) -> tuple[int, int]:
    """The top two words of word × the leading bits of 10^power. The lower is off by less than one."""
    index = 2 * (power - _LEAST_POWER)
    upper, lower = _POWERS[u64(index)], _POWERS[u64(index + 1)]
    carried = high_product(word, lower)
    low = word * upper + carried
    return high_product(word, upper) + u64(low < carried), low


@helper
def _is_halfway(high: int, top: int) -> bool:
    half = u64(1 << 9) << top
    return high & (half + half - u64(1)) == half


@inlined
def nearest_float(digits: int, power: int) -> int:
    """The bits of the float nearest to a decimal, after Eisel and Lemire.

    Gives INFINITY where 128 bits cannot decide, and outside the range of normal floats.
    """
    if digits == u64(0):
        return u64(0)
    if not _LEAST_POWER <= power <= _GREATEST_POWER:
        return INFINITY
    shift = leading_zeros(digits)
    high, low = _times_ten_to(digits << shift, power)
    top = high >> u64(63)
    exponent = _log2_of_ten_to(power) + i64(top) - i64(shift) + 1085
    if (low + u64(2) < u64(4) and _is_halfway(high + (low >> u64(63)), top)) or u64(exponent) > u64(2045):
        return INFINITY
    # The hidden bit, and any carry out of the rounding, add to the exponent.
    return (u64(exponent) << u64(52)) + (((high >> (u64(9) + top)) + u64(1)) >> u64(1))


@inlined
def _scaled_to_odd(word: int, power: int) -> int:
    high, low = _times_ten_to(word, power)
    return high | u64(low > u64(1))


@inlined
def shortest_decimal(bits: int) -> tuple[int, int]:
    """The shortest decimal that reads back as a positive finite float, after Giulietti's Schubfach.

    Its digits may end in zeros.
    """
    fraction, biased = bits & (_HIDDEN_BIT - u64(1)), i64(bits >> u64(52))
    quarters = (fraction | _HIDDEN_BIT if biased else fraction) << u64(2)
    exponent = max(biased, 1) - 1075
    narrow_below = fraction == u64(0) and biased > 1
    power = (exponent * 1262611 - 524031 * narrow_below) >> 22
    shift = u64(exponent + _log2_of_ten_to(-power) + 1)
    odd = fraction & u64(1)
    least = _scaled_to_odd((quarters - u64(2) + u64(narrow_below)) << shift, -power) + odd
    exact = _scaled_to_odd(quarters << shift, -power)
    greatest = _scaled_to_odd((quarters + u64(2)) << shift, -power) - odd

    fewer = exact // u64(40)
    down_fits, up_fits = least <= fewer * u64(40), (fewer + u64(1)) * u64(40) <= greatest
    if fewer != u64(0) and down_fits != up_fits:
        return fewer + u64(up_fits), power + 1
    digits = exact >> u64(2)
    down_fits, up_fits = least <= digits * u64(4), (digits + u64(1)) * u64(4) <= greatest
    nearer_up = (exact & u64(3)) + (digits & u64(1)) > u64(2)
    return digits + u64(up_fits if down_fits != up_fits else nearer_up), power
