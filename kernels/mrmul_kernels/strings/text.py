"""Finding the lines of a text, or the rows of a delimited one."""

import numpy as np

from mrmul_kernels.compiler.bits import u64
from mrmul_kernels.compiler.jit import inlined, kernel
from mrmul_kernels.compiler.pointers import load_word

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
