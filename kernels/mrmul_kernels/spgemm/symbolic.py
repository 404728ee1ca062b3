"""The symbolic phase writes a row's program, and the numeric phase runs it to sum the row in registers.

A program is written for a model row of A·B, and serves the rows after it that have the same pattern (a shift of
0) or have it moved a column further each (a shift of 1). It takes the row one vector of entries at a time, last
first. For each it holds the number of steps, and then the steps in rising k.

A step adds consecutive entries of one row of B to some lanes. Its three words are: its entry of A · 256 + the
mask of its lanes, its first entry of B, and how far that moves from row to row.
"""

from typing import NamedTuple

import numpy as np

from mrmul_kernels.compiler.bits import popcount
from mrmul_kernels.compiler.jit import Compiled, helper, inlined
from mrmul_kernels.compiler.pointers import Pointer, copy, keep_apart, length_of, opaque, prefetch
from mrmul_kernels.compiler.semiring import (
    Scalar,
    TypedSemiring,
    add,
    cell_width,
    has_values,
    identity,
    multiply,
)
from mrmul_kernels.compiler.simd import (
    LANES,
    Vector,
    first_lanes,
    load_first,
    load_spread,
    select,
    splat,
    store,
)
from mrmul_kernels.csr.matrix import Csr
from mrmul_kernels.memory import Shapes

STEP = 3
_AHEAD = 24


class ProgramScratch(NamedTuple):
    """Where a program is put together. It holds a step from each entry of A to each vector."""

    places: np.ndarray
    counts: np.ndarray
    steps: np.ndarray


def scratch_arrays(columns: int, steps: int) -> Shapes:
    """The arrays of a `ProgramScratch`."""
    return {"places": (columns, np.int32), "counts": (steps, np.int32), "steps": (STEP * steps, np.int32)}


@inlined
def same_columns(indptr: Pointer, indices: Pointer, row: int, other: int) -> bool:
    """Whether two rows have one pattern."""
    start, length, distance = indptr[row], indptr[row + 1] - indptr[row], indptr[other] - indptr[row]
    if indptr[other + 1] - indptr[other] != length:
        return False
    for at in range(start, start + length, LANES):
        left = start + length - at
        differ = load_first(indices, at, left, LANES) != load_first(indices, at + distance, left, LANES)
        if differ & first_lanes(left, LANES):
            return False
    return True


@inlined
def most_steps(a: Csr, model: int, length: int, width: int) -> int:
    """An upper bound on the steps of the program for a model row with `length` entries."""
    return (length // width + 1) * (a.indptr[model + 1] - a.indptr[model])


@helper
def write_program(scratch: ProgramScratch, width: int, a: Csr, b: Csr, model: int, shift: int,
                  columns: Pointer, start: int, length: int, program: Pointer, end: int) -> int:  # fmt: skip
    """Append the program of a row whose columns are at `start`, and return the new end."""
    keep_apart()
    entries, vectors = a.indptr[model + 1] - a.indptr[model], -(-length // width)
    for at in range(length):
        scratch.places[columns[opaque(start + at)]] = at
    for vector in range(vectors):
        scratch.counts[vector] = 0
    for entry in range(entries):
        inner = a.indices[a.indptr[model] + entry]
        previous, mask, first = -1, 0, 0
        for at in range(b.indptr[inner], b.indptr[inner + 1]):
            place = scratch.places[b.indices[at]]
            vector = place >> popcount(width - 1)
            is_new = vector != previous
            first, mask = (at, 0) if is_new else (first, mask)
            mask |= 1 << (place & (width - 1))
            scratch.counts[vector] += is_new
            step = (vector * entries + scratch.counts[vector] - 1) * STEP
            scratch.steps[step], scratch.steps[step + 1] = entry << 8 | mask, first
            scratch.steps[step + 2] = shift * (b.indptr[inner + 1] - b.indptr[inner])
            previous = vector
    for vector in range(vectors - 1, -1, -1):
        program[end] = count = scratch.counts[vector]
        copy(program, end + 1, scratch.steps, STEP * vector * entries, STEP * count)
        end += 1 + STEP * count
    return end


@inlined
def repeat_columns(columns: Pointer, start: int, length: int, shift: int, first: int, stop: int, out: Csr,
                   model: int, end: int) -> None:  # fmt: skip
    """Append the patterns of the rows `first`..`stop` after a model, whose own columns are at `start`."""
    for at in range((length - 1) // LANES * LANES, -1, -LANES):  # the last vector spills into the next row
        some = load_first(columns, start + at, length - at, LANES)
        for row in range(first, stop):
            store(out.indices, end + (row - first) * length + at, some + row * shift)
    for row in range(first, stop):
        out.indptr[model + row + 1] = end + (row + 1 - first) * length


@inlined
def _prefetch_rows(semiring: TypedSemiring, matrix: Csr, row: int, run: int) -> None:
    """Prefetch the values of four rows, and the columns that a search for the next run would read."""
    row = min(row, length_of(matrix.indptr) - 5)
    start, stop = matrix.indptr[row], matrix.indptr[row + 4]
    for at in range(start, stop, 16):
        if has_values(semiring):
            prefetch(matrix.values, at)
            prefetch(matrix.values, at + 8)
        prefetch(matrix.indices, opaque(at) + (stop - start) * run // 4)


def _runner(shifts: bool) -> Compiled:
    # Unknowns of a node come in threes.
    at_once = 4 if shifts else 3

    @inlined
    def step(semiring: TypedSemiring, totals: Vector, mask: int, scale: Scalar, values: Vector) -> Vector:
        return select(mask, add(semiring, totals, multiply(semiring, scale, values)), totals)

    @helper
    def run(program: Pointer, start: int, semiring: TypedSemiring, a: Csr, b: Csr, model: int, first: int,
            stop: int, values: Pointer, end: int, length: int) -> None:  # fmt: skip
        keep_apart()
        width, entries = cell_width(semiring), a.indptr[model + 1] - a.indptr[model]
        for row in range(first, stop, at_once):
            if shifts:
                _prefetch_rows(semiring, a, model + row + _AHEAD, stop)
                for entry in range(a.indptr[model], a.indptr[model + 1]):
                    if entry + 1 == a.indptr[model + 1] or a.indices[entry + 1] != a.indices[entry] + 1:
                        _prefetch_rows(semiring, b, a.indices[entry] + row + _AHEAD, stop)
            # Where too few rows are left, the last is done more than once.
            rows = row, min(row + 1, stop - 1), min(row + 2, stop - 1), min(row + 3, stop - 1)
            at = start
            for vector in range((length - 1) // width, -1, -1):  # the last spills into the next row
                one = two = three = four = splat(identity(semiring), width)
                after = at + 1 + STEP * program[at]
                for each in range(at + 1, after, STEP):
                    mask, entry = program[each] & 255, a.indptr[model] + (program[each] >> 8)
                    source, stride = program[each + 1], program[each + 2] * shifts
                    spare = splat(a.values[entry + rows[0] * entries], width)
                    some = load_spread(b.values, source + rows[0] * stride, mask, spare)
                    one = step(semiring, one, mask, a.values[entry + rows[0] * entries], some)
                    some = load_spread(b.values, source + rows[1] * stride, mask, some) if shifts else some
                    two = step(semiring, two, mask, a.values[entry + rows[1] * entries], some)
                    some = load_spread(b.values, source + rows[2] * stride, mask, some) if shifts else some
                    three = step(semiring, three, mask, a.values[entry + rows[2] * entries], some)
                    if shifts:
                        some = load_spread(b.values, source + rows[3] * stride, mask, some)
                        four = step(semiring, four, mask, a.values[entry + rows[3] * entries], some)
                at, to = after, end - first * length + vector * width
                store(values, to + rows[0] * length, one)
                store(values, to + rows[1] * length, two)
                store(values, to + rows[2] * length, three)
                if shifts:
                    store(values, to + rows[3] * length, four)

    return run


# Each runs the program at `start` for the rows `first`..`stop` after its model, and puts their values at `end`.
run_on_equal_rows, run_on_shifted_rows = _runner(shifts=False), _runner(shifts=True)
