"""The accumulator for a product whose pattern is known: each term goes straight to its recorded entry.

The record takes a small integer for each multiply-add, and there is no other workspace to speak of.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from mrmul_kernels.compiler.jit import inlined, kernel
from mrmul_kernels.compiler.pointers import copy, raw
from mrmul_kernels.compiler.semiring import add, identity, multiply
from mrmul_kernels.csr.matrix import Csr
from mrmul_kernels.spgemm.expand import (
    BATCH,
    expand_terms_8,
    expand_terms_16,
    look_ahead,
    prefetch_row,
    suits_8,
)
from mrmul_kernels.spgemm.hybrid import ROWS

LONGEST_ROW = 2**16


class Record(NamedTuple):
    indptr: np.ndarray
    indices: np.ndarray
    terms_before: np.ndarray
    """For each row, how many terms the earlier rows have."""
    entries: np.ndarray
    """For each term, the low 16 bits of its entry's position. The row tells the rest."""


class Recorded(NamedTuple):
    terms: np.ndarray
    record: Record


@kernel
def record_entries(a: Csr, b: Csr, record: Record, by_column: Any) -> None:
    """Fill `record.entries`."""
    left, right, pattern, position = raw(a), raw(b), raw(record), raw(by_column)
    term = 0
    for row in range(a.indptr.size - 1):
        for at in range(pattern.indptr[row], pattern.indptr[row + 1]):
            position[pattern.indices[at]] = at
        for entry in range(left.indptr[row], left.indptr[row + 1]):
            for at in range(right.indptr[left.indices[entry]], right.indptr[left.indices[entry] + 1]):
                pattern.entries[term] = position[right.indices[at]]
                term += 1


@ROWS.of(Recorded)
def _rows(
    recorded: Any, semiring: Any, a: Any, b: Any, work: Any, first: int, stop: int, out: Any, end: int
) -> int:
    record = recorded.record
    shift = end - record.indptr[first]
    copy(out.indices, end, record.indices, record.indptr[first], record.indptr[stop] - record.indptr[first])
    for row in range(first, stop):
        out.indptr[row + 1] = record.indptr[row + 1] + shift
    row = first
    while row < stop:
        after = row + 1
        while after < stop and record.terms_before[after + 1] - record.terms_before[row] <= BATCH:
            after += 1
        for at in range(record.indptr[row] + shift, record.indptr[after] + shift):
            out.values[at] = identity(semiring)
        _sum_batch(recorded, semiring, a, b, row, after, out.values, record.indptr[row] + shift)
        row = after
    return record.indptr[stop] + shift


@inlined
def _sum_batch(
    recorded: Any, semiring: Any, a: Any, b: Any, row: int, after: int, values: Any, start: int
) -> None:
    record, terms = recorded.record, recorded.terms
    first, stop, base = a.indptr[row], a.indptr[after], record.indptr[row]
    done, count = record.terms_before[row], record.terms_before[after] - record.terms_before[row]
    if count <= BATCH and count < 48 * (stop - first):
        if suits_8(count, stop - first):
            expand_terms_8(semiring, a, b, first, stop, b.indices, terms)
        else:
            expand_terms_16(semiring, a, b, first, stop, b.indices, terms)
        for term in range(count):
            to = start + np.uint16(record.entries[done + term] - base)
            values[to] = add(semiring, values[to], terms[term])
        return
    distance = look_ahead(a, stop, 3)
    for entry in range(first, stop):
        prefetch_row(semiring, a, b, entry, distance, 32, False)
        scale, inner = a.values[entry], a.indices[entry]
        for at in range(b.indptr[inner], b.indptr[inner + 1]):
            to = start + np.uint16(record.entries[done] - base)
            values[to] = add(semiring, values[to], multiply(semiring, scale, b.values[at]))
            done += 1
