"""The numeric phase of a prepared product whose rows come in groups: each group runs its stored program.

It suits finite elements, whose rows repeat, and stencils, whose rows shift. There is no workspace.
"""

from typing import NamedTuple

import numpy as np

from mrmul_kernels.compiler.jit import kernel
from mrmul_kernels.compiler.pointers import Pointer, copy, length_of, prefetch_run, raw
from mrmul_kernels.compiler.semiring import TypedSemiring
from mrmul_kernels.csr.matrix import Csr, find_column
from mrmul_kernels.spgemm.hybrid import ROWS
from mrmul_kernels.spgemm.pattern_reuse import run_length
from mrmul_kernels.spgemm.symbolic import (
    STEP,
    ProgramScratch,
    most_steps,
    repeat_columns,
    run_on_equal_rows,
    run_on_shifted_rows,
    same_columns,
    write_program,
)


class GroupPrograms(NamedTuple):
    """What the symbolic phase found: the groups of rows, and a program (see `symbolic`) for each."""

    models: np.ndarray
    """The first row of each group, and the end of the last."""
    shifts: np.ndarray
    """For each group: 0 if its rows have one pattern, and 1 if each is the one before moved right."""
    starts: np.ndarray
    """Where each group starts in `text`."""
    text: np.ndarray
    """For each group: the length of its rows, its model's columns, and its program."""


@kernel
def find_groups(a: Csr, b: Csr, models: np.ndarray, shifts: np.ndarray) -> int:
    """Fill in the `models` and `shifts` of a `GroupPrograms`, and return the number of groups."""
    left, rows = raw(a), a.indptr.size - 1
    row = groups = 0
    while row < rows:
        size = 1
        while row + size < rows and same_columns(left.indptr, left.indices, row, row + size):
            size += 1
        run = run_length(left, raw(b), row, rows - row) if size == 1 else 0
        models[groups], shifts[groups] = row, run > 0
        row, groups = row + max(size, run), groups + 1
    models[groups] = rows
    return groups


@kernel
def write_programs(
    a: Csr, b: Csr, product: Csr, width: int, scratch: ProgramScratch, programs: GroupPrograms
) -> int:
    """Fill in `starts` and `text` from the pattern of A·B. Returns the text's length, or 0 if it does not fit."""
    text, columns, end = raw(programs.text), raw(product.indices), 0
    for group in range(programs.starts.size):
        model = programs.models[group] + 0
        start, length = product.indptr[model] + 0, product.indptr[model + 1] - product.indptr[model]
        steps = most_steps(raw(a), model, length, width)
        if steps > scratch.counts.size or end + 1 + 2 * length + STEP * steps > programs.text.size:
            return 0
        programs.starts[group], text[end] = end, length
        copy(text, end + 1, columns, start, length)
        shift, end = programs.shifts[group] + 0, end + 1 + length
        end = write_program(
            raw(scratch), width, raw(a), raw(b), model, shift, columns, start, length, text, end
        )
    return end


@ROWS.of(GroupPrograms)
def _rows(programs: GroupPrograms, semiring: TypedSemiring, a: Csr, b: Csr, row_flops: Pointer, first: int,
          stop: int, out: Csr, end: int) -> int:  # fmt: skip
    group = find_column(programs.models, 0, length_of(programs.models), first + 1) - 1
    while first < stop:
        model, after, start = programs.models[group], programs.models[group + 1], programs.starts[group]
        low, high, length = first - model, min(after, stop) - model, programs.text[start]
        repeat_columns(programs.text, start + 1, length, programs.shifts[group], low, high, out, model, end)
        start += 1 + length
        if programs.shifts[group]:
            run_on_shifted_rows(
                programs.text, start, semiring, a, b, model, low, high, out.values, end, length
            )
        else:
            for entry in range(a.indptr[after], a.indptr[after + (after < length_of(a.indptr) - 1)]):
                prefetch_run(b.values, b.indptr[a.indices[entry]], 32)
            run_on_equal_rows(programs.text, start, semiring, a, b, model, low, high, out.values, end, length)
        first, end, group = after, end + (high - low) * length, group + 1
    return end
