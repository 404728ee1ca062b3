"""Pattern reuse, for stencils: runs of rows that repeat the one before, moved a column to the right.

Such rows send their intermediate products to the same places in the row. So the first of a run goes through the
symbolic phase, and the others need only the numeric one.
"""

from typing import NamedTuple

import numpy as np

from mrmul_kernels.compiler.bits import trailing_zeros
from mrmul_kernels.compiler.jit import helper, inlined
from mrmul_kernels.compiler.pointers import Pointer, length_of
from mrmul_kernels.compiler.semiring import TypedSemiring, cell_width
from mrmul_kernels.compiler.simd import LANES, first_lanes, load_first
from mrmul_kernels.csr.matrix import Csr, spread
from mrmul_kernels.memory import Shapes
from mrmul_kernels.spgemm.hybrid import ROWS, Hybrid, multiply_rows
from mrmul_kernels.spgemm.symbolic import (
    STEP,
    ProgramScratch,
    most_steps,
    repeat_columns,
    run_on_shifted_rows,
    scratch_arrays,
    write_program,
)

_SHORTEST_RUN, _LONGEST_RUN = 6, 256
_MOST_FLOPS, _MOST_STEPS = 2**14, 2**14


class PatternReuse(NamedTuple):
    """A hybrid accumulator for the first row of each run, and the program that the others follow."""

    hybrid: Hybrid
    scratch: ProgramScratch
    program: np.ndarray


def pattern_reuse_arrays(columns: int) -> Shapes:
    """The arrays of a `PatternReuse`'s scratch, and its program."""
    return {**scratch_arrays(columns, _MOST_STEPS), "program": ((STEP + 1) * _MOST_STEPS, np.int32)}


@helper
def _repeats(indptr: Pointer, indices: Pointer, row: int, limit: int) -> int:
    """How many rows from `row` on, up to `limit`, are each the one before moved right."""
    start, length = indptr[row], indptr[row + 1] - indptr[row]
    for run in range(1, limit, LANES):
        inside = first_lanes(limit - run, LANES)
        ends = load_first(indptr, row + run + 1, limit - run, LANES)
        differ = (load_first(indptr, row + run, limit - run, LANES) + length != ends) & inside
        if differ:
            limit = run + trailing_zeros(differ)
            break
    stop = start + (limit - 1) * length
    for at in range(start, stop, LANES):
        inside = first_lanes(stop - at, LANES)
        below = load_first(indices, at + length, stop - at, LANES)
        differ = (load_first(indices, at, stop - at, LANES) + 1 != below) & inside
        if differ:
            return (at + trailing_zeros(differ) - start) // length + 1
    return limit


@inlined
def run_length(a: Csr, b: Csr, row: int, limit: int) -> int:
    """How many rows of A·B from `row` on are shifted copies, if enough to be worth it."""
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


@inlined
def sample_stencil(a: Csr, b: Csr, row_flops: Pointer, rows: int, samples: int) -> float:
    """The share of some evenly spread rows that start a run."""
    found = 0
    for sample in range(samples):
        row = spread(sample, rows)
        if 0 < row_flops[row] <= _MOST_FLOPS:
            found += run_length(a, b, row, min(rows - row, _SHORTEST_RUN)) > 0
    return found / samples


@ROWS.of(PatternReuse)
def _rows(reuse: PatternReuse, semiring: TypedSemiring, a: Csr, b: Csr, row_flops: Pointer, first: int,
          stop: int, out: Csr, end: int) -> int:  # fmt: skip
    chunk, began, plain = first, end, first  # rows before `plain` are in a run that cannot be replayed
    while first < stop:
        row, run = max(first, plain) - 1, 0
        while row < stop - 1 and not run:
            row += 1
            if 0 < row_flops[row] <= _MOST_FLOPS:
                run = run_length(a, b, row, stop - row)
        end = multiply_rows(reuse.hybrid, semiring, a, b, row_flops, first, row + 1, out, end)
        start = out.indptr[row] if row > chunk else began
        first, length, width = row + 1, end - start, cell_width(semiring)
        if run and most_steps(a, row, length, width) <= _MOST_STEPS and length_of(b.indices) < 2**31:
            write_program(reuse.scratch, width, a, b, row, 1, out.indices, start, length, reuse.program, 0)
            repeat_columns(out.indices, start, length, 1, 1, run, out, row, end)
            run_on_shifted_rows(reuse.program, 0, semiring, a, b, row, 1, run, out.values, end, length)
            first, end = row + run, start + run * length
        elif run:
            plain = row + run
    return end
