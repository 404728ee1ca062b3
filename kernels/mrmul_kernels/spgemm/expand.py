"""Writing out the terms a(i,k)·b(k,j) of short rows of B, so that what follows is one long loop."""

from __future__ import annotations

from typing import Any

from mrmul_kernels.compiler.jit import Compiled, helper, inlined
from mrmul_kernels.compiler.pointers import keep_apart, length_of, opaque, prefetch, prefetch_run
from mrmul_kernels.compiler.semiring import has_values, lanes_of, multiply
from mrmul_kernels.compiler.simd import load, store

BATCH = 2048
"""The most terms that are written out at a time."""


@inlined
def suits_8(terms: int, entries: int) -> bool:
    """Whether rows of B of this mean length are better taken 8 at a time than 16."""
    return terms < 7 * entries + (entries >> 3) or terms == 8 * entries


@inlined
def look_ahead(a: Any, stop: int, distance: int) -> int:
    """`distance`, unless a loop up to entry `stop` would then look past the end of A."""
    return distance * (stop + 2 * distance <= length_of(a.indices))


@inlined
def prefetch_row(
    semiring: Any, a: Any, b: Any, entry: int, distance: int, length: int, columns_too: bool
) -> None:
    """Start to fetch `length` entries of the row of B that A meets `distance` entries from now."""
    prefetch(b.indptr, a.indices[entry + 2 * distance])
    start = b.indptr[a.indices[entry + distance]]
    if has_values(semiring):
        prefetch_run(b.values, start, length)
    if columns_too:
        prefetch_run(b.indices, start, length)


def _expander(width: int, with_columns: bool = True) -> Compiled:
    @helper
    def expand(semiring: Any, a: Any, b: Any, entry: int, stop: int, columns: Any, terms: Any) -> Any:
        keep_apart()
        lanes = lanes_of(semiring, width)
        count, distance = 0, look_ahead(a, stop, 16)
        while entry < stop:
            prefetch_row(semiring, a, b, entry, distance, width, with_columns)
            at, end, scale = b.indptr[a.indices[entry]], b.indptr[a.indices[entry] + 1], a.values[entry]
            after = count + end - at
            if after > BATCH:
                break
            # Whole vectors overshoot a row, even an empty one, and the next row overwrites the excess.
            in_vectors = lanes > 1 and end + lanes <= length_of(b.indices)
            while in_vectors:
                if with_columns:
                    store(columns, count, load(b.indices, at, lanes))
                if has_values(semiring):
                    store(terms, count, multiply(semiring, scale, load(b.values, at, lanes)))
                count, at = count + lanes, at + lanes
                in_vectors = at < end
            while at < end:
                if with_columns:
                    columns[count] = b.indices[at]
                terms[count] = multiply(semiring, scale, b.values[at])
                count, at = count + 1, opaque(at + 1)
            entry, count = entry + 1, after
        return entry, count

    return expand


# Each writes up to BATCH terms of A's entries from `entry` on, in rising k, and returns the next entry and
# the number of terms.
expand_4, expand_8, expand_16 = _expander(4), _expander(8), _expander(16)
expand_terms_8, expand_terms_16 = _expander(8, with_columns=False), _expander(16, with_columns=False)
