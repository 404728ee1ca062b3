"""Finding lines and rows, and copying strings."""

from __future__ import annotations

import numpy as np

from mrmul_kernels.compiler.jit import inlined, kernel
from mrmul_kernels.strings.machine import LOOKAHEAD, U64, copy_bytes, load_word, prefetch, store_word

_LF, _CR, _QUOTE = b'\n\r"'
_EACH_BYTE = U64(0x0101010101010101)


@kernel
def copy_slices(data: np.ndarray, starts: np.ndarray, offsets: np.ndarray, copies: np.ndarray) -> None:
    """Fill string i of (offsets, copies) from `data[starts[i]:]`. `copies` has 16 bytes to spare."""
    for item in range(starts.size):
        prefetch(data, starts[min(item + LOOKAHEAD, starts.size - 1)])
        copy_bytes(data, starts[item], offsets[item + 1] - offsets[item], copies, offsets[item])


@kernel
def locate_strings(offsets: np.ndarray, chosen: np.ndarray, starts: np.ndarray, packed: np.ndarray) -> None:
    """Find where the chosen strings start, and the offsets that they have when packed together."""
    packed[0] = 0
    for item in range(chosen.size):
        prefetch(offsets, chosen[min(item + LOOKAHEAD, chosen.size - 1)])
        starts[item] = offsets[U64(chosen[item])]
        packed[item + 1] = packed[item] + offsets[U64(chosen[item] + 1)] - starts[item]


@kernel
def paste_column(
    offsets: np.ndarray, data: np.ndarray, ending: int, cursors: np.ndarray, text: np.ndarray
) -> None:
    """Write string i and the byte `ending` at `text[cursors[i]:]`, and move that cursor past them."""
    for item in range(cursors.size):
        start, at = offsets[item], cursors[item]
        length = offsets[item + 1] - start
        if length < 8:
            for byte in range(length):
                text[U64(at + byte)] = data[U64(start + byte)]
        else:
            for done in range(0, length - 8, 8):
                store_word(text, at + done, load_word(data, start + done))
            store_word(text, at + length - 8, load_word(data, start + length - 8))
        text[U64(at + length)] = ending
        cursors[item] = at + length + 1


@inlined
def _has_byte_below(word: np.uint64, limit: int) -> bool:
    return (word - _EACH_BYTE * U64(limit)) & ~word & (_EACH_BYTE << U64(7)) != 0


@inlined
def _closing_quote(data: np.ndarray, opening: int) -> int:
    at = opening + 1
    while at < data.size:
        if data[U64(at)] == _QUOTE:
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
            quoted = delimiter >= 0 and _has_byte_below(word ^ (_EACH_BYTE * U64(_QUOTE)), 1)
            if not (quoted or _has_byte_below(word, _CR + 1)):
                at += 8
                continue
        byte = data[U64(at)]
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
