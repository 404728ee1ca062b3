"""Finding the lines of a text, or the rows of a delimited one."""

import numpy as np

from mrmul_kernels.compiler.bits import trailing_zeros, u8, u64
from mrmul_kernels.compiler.jit import inlined, kernel
from mrmul_kernels.compiler.pointers import load_word, raw
from mrmul_kernels.compiler.simd import bytes_between

_LF, _CR, _QUOTE = b'\n\r"'
_EACH_BYTE = u64(0x0101010101010101)


@inlined
def _has_byte_below(word: np.uint64, limit: int) -> bool:
    """Whether any of a word's eight bytes is under `limit`, which is at most 128."""
    return (word - _EACH_BYTE * u64(limit)) & ~word & (_EACH_BYTE << u64(7)) != 0


@inlined
def _closing_quote(data: np.ndarray, opening: int) -> int:
    at = opening + 1
    while at < data.size:
        if data[u64(at)] == _QUOTE:
            if at + 1 == data.size or data[at + 1] != _QUOTE:
                break
            at += 1
        at += 1
    return at


@kernel
def find_lines(data: np.ndarray, delimiter: int, edges: np.ndarray) -> tuple[int, int]:
    """Put the start and end of each line in `edges`. LF, CRLF, CR and the end of the data all end one.

    With a delimiter other than -1, a field that opens with a quote may hold line breaks. Return how many
    edges there are, and where a field opens that has more after its closing quote, or -1. A last line whose
    quote never closes ends beyond the data.
    """
    count = start = at = 0
    while at < data.size:
        if at + 8 <= data.size:
            word = load_word(data, at)
            quoted = delimiter >= 0 and _has_byte_below(word ^ (_EACH_BYTE * u64(_QUOTE)), 1)
            if not (quoted or _has_byte_below(word, _CR + 1)):
                at += 8
                continue
        byte = data[u64(at)]
        if byte in (_LF, _CR):
            edges[count], edges[count + 1] = start, at
            count += 2
            at += byte == _CR and at + 1 < data.size and data[at + 1] == _LF
            start = at + 1
        elif byte == _QUOTE and delimiter >= 0 and (at == start or data[at - 1] == delimiter):
            opening, at = at, _closing_quote(data, at)
            if at + 1 < data.size and data[at + 1] != delimiter and data[at + 1] not in (_LF, _CR):
                return count, opening
        at += 1
    if start < data.size:
        edges[count], edges[count + 1] = start, at
        count += 2
    return count, -1


@inlined
def _marks(data: np.ndarray, base: int, delimiter: int) -> np.uint64:
    """A bit for each of the 64 bytes from `base` that may be a delimiter, a quote or a line break."""
    if base + 64 > data.size:
        return (u64(1) << u64(data.size - base)) - u64(1)
    text, sign, quote = raw(data), u8(delimiter), u8(_QUOTE)
    breaks = bytes_between(text, base, u8(_LF), u8(_CR))
    return breaks | bytes_between(text, base, sign, sign) | bytes_between(text, base, quote, quote)


@kernel
def find_fields(
    data: np.ndarray, delimiter: int, quotes: bool, width: int, starts: np.ndarray, edges: np.ndarray
) -> int:
    """Put each row's start in `starts`, and each field's start and end in `edges`, inside any quotes.

    Return the number of rows, or -1 unless each has `width` fields and a line break, and no quote is escaped.
    """
    rows = count = field = start = 0
    closing, is_quoted, starts[0] = -2, False, 0
    for base in range(0, data.size, 64):
        marks = _marks(data, base, delimiter)
        while marks:
            at, marks = base + trailing_zeros(marks), marks & (marks - u64(1))
            byte = raw(data)[at]
            if is_quoted:
                is_quoted, closing = byte != _QUOTE, at
            elif byte == _QUOTE:
                is_quoted = quotes and at == start
                start += is_quoted
            elif (byte == delimiter or byte == _LF or byte == _CR) and at >= start:  # noqa: SIM109
                field += 1
                if (byte == delimiter) == (field == width) or start <= closing < at - 1:
                    return -1
                raw(edges)[count], raw(edges)[count + 1] = start, at - (closing == at - 1)
                count, start = count + 2, at + 1
                if field == width:
                    start += byte == _CR and start < data.size and raw(data)[start] == _LF
                    rows, field = rows + 1, 0
                    raw(starts)[rows] = start
    return rows if starts[rows] == data.size else -1
