"""The accumulator for stencils: runs of rows that repeat the one before, moved a column to the right.

Such rows send their terms to the same places in the row, so only the first of a run needs its pattern
found. Beside a general accumulator, the workspace is an index for each column and a short program.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from mrmul_kernels.jit import helper, inlined, kernel
from mrmul_kernels.product.buffers import keep_apart, length_of, opaque, prefetch, raw
from mrmul_kernels.product.csr import Csr, spread
from mrmul_kernels.product.general import ROWS, General, multiply_rows
from mrmul_kernels.product.ring import add, cell_width, has_values, identity, multiply
from mrmul_kernels.product.simd import (
    LANES,
    first_lanes,
    load_spread,
    load_where,
    lowest_bit,
    popcount,
    select,
    splat,
    store,
)

_SHORTEST_RUN, _LONGEST_RUN = 6, 256
_AHEAD = 24
_MOST_TERMS, _MOST_STEPS = 2**14, 2**14


class Program(NamedTuple):
    counts: np.ndarray
    """How many steps each vector of the row has."""
    steps: np.ndarray
    """For each: the mask of its lanes, its entry of A, its first entry of B, and the length of that row of B."""


class Shifted(NamedTuple):
    general: General
    places: np.ndarray
    program: Program


def shifted_arrays(columns: int) -> list[tuple[int, Any]]:
    """The length and type of `places`, and of each array of the program."""
    return [(columns, np.int32), (_MOST_STEPS, np.int32), (4 * _MOST_STEPS, np.int32)]


@helper
def _repeats(indptr: Any, indices: Any, row: int, limit: int) -> int:
    """How many rows from `row` on, up to `limit`, are each the one before moved right."""
    start, length = indptr[row], indptr[row + 1] - indptr[row]
    for run in range(1, limit, LANES):
        inside = first_lanes(limit - run, LANES)
        ends = load_where(indptr, row + run + 1, inside, LANES)
        differ = (load_where(indptr, row + run, inside, LANES) + length != ends) & inside
        if differ:
            limit = run + lowest_bit(differ)
            break
    stop = start + (limit - 1) * length
    for at in range(start, stop, LANES):
        inside = first_lanes(stop - at, LANES)
        below = load_where(indices, at + length, inside, LANES)
        differ = (load_where(indices, at, inside, LANES) + 1 != below) & inside
        if differ:
            return (at + lowest_bit(differ) - start) // length + 1
    return limit


@inlined
def _run_length(a: Any, b: Any, row: int, limit: int) -> int:
    """How many rows of AB from `row` on are shifted copies, if enough to be worth it."""
    run = _repeats(a.indptr, a.indices, row, min(limit, _LONGEST_RUN))
    for entry in range(a.indptr[row], a.indptr[row + 1]):
        if run < _SHORTEST_RUN:
            break
        inner = a.indices[entry]
        if entry > a.indptr[row] and a.indices[entry - 1] == inner - 1:  # all but its last row are known
            run += _repeats(b.indptr, b.indices, inner + run - 2, 2) - 2
        else:
            run = _repeats(b.indptr, b.indices, inner, run)
    return run if run >= _SHORTEST_RUN else 0


@kernel
def sample_shifted(a: Csr, b: Csr, work: Any, samples: int) -> float:
    """The share of some evenly spread rows that start a run."""
    found = 0
    for sample in range(samples):
        row = spread(sample, work.size)
        if 0 < work[row] <= _MOST_TERMS:
            found += _run_length(raw(a), raw(b), row, min(work.size - row, _SHORTEST_RUN)) > 0
    return found / samples


@ROWS.of(Shifted)
def _rows(
    shifted: Any, ring: Any, a: Any, b: Any, work: Any, first: int, stop: int, out: Any, end: int
) -> int:
    span, began, plain = first, end, first  # rows before `plain` are in a run that cannot be replayed
    while first < stop:
        row, run = max(first, plain) - 1, 0
        while row < stop - 1 and not run:
            row += 1
            if 0 < work[row] <= _MOST_TERMS:
                run = _run_length(a, b, row, stop - row)
        end = multiply_rows(shifted.general, ring, a, b, work, first, row + 1, out, end)
        start = out.indptr[row] if row > span else began
        fits = ((end - start) // cell_width(ring) + 1) * (a.indptr[row + 1] - a.indptr[row]) <= _MOST_STEPS
        first = row + 1
        if run and fits and length_of(b.indices) < 2**31:
            first, end = row + run, _replay(shifted, ring, a, b, row, run, out, start, end)
        elif run:
            plain = row + run
    return end


@helper
def _write_program(program: Any, places: Any, width: int, a: Any, b: Any, model: int, vectors: int) -> None:
    """List the steps of each vector of the model row, in rising k. A step is a stretch of one row of B."""
    keep_apart()
    shift = popcount(width - 1)
    for vector in range(vectors):
        program.counts[vector] = 0
    for entry in range(a.indptr[model], a.indptr[model + 1]):
        start, stop = b.indptr[a.indices[entry]], b.indptr[a.indices[entry] + 1]
        previous, mask, first = -1, 0, start
        for at in range(start, stop):
            place = places[b.indices[at]]
            vector = place >> shift
            is_new = vector != previous
            first, mask = (at, 0) if is_new else (first, mask)
            mask |= 1 << (place & (width - 1))
            program.counts[vector] += is_new
            step = (vector * (a.indptr[model + 1] - a.indptr[model]) + program.counts[vector] - 1) * 4
            program.steps[step], program.steps[step + 1] = mask, entry - a.indptr[model]
            program.steps[step + 2], program.steps[step + 3] = first, stop - start
            previous = vector


@inlined
def _step(ring: Any, totals: Any, mask: int, scale: Any, values: Any, start: int) -> Any:
    terms = multiply(ring, scale, load_spread(values, start, mask, splat(scale, cell_width(ring))))
    return select(mask, add(ring, totals, terms), totals)


@inlined
def _prefetch_rows(ring: Any, matrix: Any, row: int, run: int) -> None:
    """The values of four rows, and the columns that the search for the next run will read."""
    row = min(row, length_of(matrix.indptr) - 5)
    start, stop = matrix.indptr[row], matrix.indptr[row + 4]
    for at in range(start, stop, 16):
        if has_values(ring):
            prefetch(matrix.values, at)
            prefetch(matrix.values, at + 8)
        prefetch(matrix.indices, opaque(at) + (stop - start) * run // 4)


@helper
def _run_program(
    program: Any, ring: Any, a: Any, b: Any, model: int, run: int, values: Any, start: int, length: int
) -> None:
    """Fill in the values of the rows after the model, whose own are at `start`. Four rows go at a time."""
    keep_apart()
    width, entries = cell_width(ring), a.indptr[model + 1] - a.indptr[model]
    for row in range(1, run, 4):
        row = min(row, run - 4)
        _prefetch_rows(ring, a, model + row + _AHEAD, run)
        for entry in range(a.indptr[model], a.indptr[model + 1]):
            if entry + 1 == a.indptr[model + 1] or a.indices[entry + 1] != a.indices[entry] + 1:
                _prefetch_rows(ring, b, a.indices[entry] + row + _AHEAD, run)
        # The last vector spills into the next row, so it goes first.
        for vector in range((length - 1) // width, -1, -1):
            first = second = third = fourth = splat(identity(ring), width)
            for step in range(4 * vector * entries, 4 * (vector * entries + program.counts[vector]), 4):
                mask, entry = program.steps[step], a.indptr[model] + program.steps[step + 1] + row * entries
                stride = program.steps[step + 3]
                at = program.steps[step + 2] + row * stride
                first = _step(ring, first, mask, a.values[entry], b.values, at)
                second = _step(ring, second, mask, a.values[entry + entries], b.values, at + stride)
                third = _step(ring, third, mask, a.values[entry + 2 * entries], b.values, at + 2 * stride)
                fourth = _step(ring, fourth, mask, a.values[entry + 3 * entries], b.values, at + 3 * stride)
            to = start + row * length + vector * width
            store(values, to, first)
            store(values, to + length, second)
            store(values, to + 2 * length, third)
            store(values, to + 3 * length, fourth)


@inlined
def _replay(
    shifted: Any, ring: Any, a: Any, b: Any, model: int, run: int, out: Any, start: int, end: int
) -> int:
    """Append the rest of a run whose first row, `model`, is at out[start:end]."""
    width, length = cell_width(ring), end - start
    for at in range(start, end):
        shifted.places[out.indices[at]] = at - start
    for at in range((length - 1) // LANES * LANES, -1, -LANES):
        columns = load_where(out.indices, start + at, first_lanes(length - at, LANES), LANES)
        for shift in range(1, run):
            store(out.indices, start + shift * length + at, columns + shift)
    for shift in range(1, run):
        out.indptr[model + shift + 1] = end + shift * length
    _write_program(shifted.program, shifted.places, width, a, b, model, -(-length // width))
    _run_program(shifted.program, ring, a, b, model, run, out.values, start, length)
    return start + run * length
