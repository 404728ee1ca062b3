"""The accumulator for a prepared product whose rows come in groups: each group runs its recorded program.

It suits finite elements, whose rows repeat, and stencils, whose rows shift. There is no workspace.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from mrmul_kernels.compiler.jit import kernel
from mrmul_kernels.compiler.pointers import copy, length_of, prefetch_run, raw
from mrmul_kernels.csr.matrix import Csr, find_column
from mrmul_kernels.spgemm.compressed_spa import same_columns
from mrmul_kernels.spgemm.hybrid import ROWS
from mrmul_kernels.spgemm.pattern_reuse import run_length
from mrmul_kernels.spgemm.symbolic import (
    STEP,
    Draft,
    most_steps,
    repeat_columns,
    run_on_equal_rows,
    run_on_shifted_rows,
    write_program,
)


class Script(NamedTuple):
    models: np.ndarray
    """The first row of each group, and the end of the last."""
    shifts: np.ndarray
    starts: np.ndarray
    """Where each group starts in `text`."""
    text: np.ndarray
    """For each group: the length of its rows, its model's columns, and its program."""


@kernel
def find_groups(a: Csr, b: Csr, models: Any, shifts: Any) -> int:
    """Fill in a script's `models` and `shifts`, and return the number of groups."""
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
def write_script(a: Csr, b: Csr, product: Csr, width: int, draft: Draft, script: Script) -> int:
    """Fill in `starts` and `text` from the pattern of AB. Returns the text's length, or 0 if it does not fit."""
    text, columns, end = raw(script.text), raw(product.indices), 0
    for group in range(script.starts.size):
        model = script.models[group] + 0
        start, length = product.indptr[model] + 0, product.indptr[model + 1] - product.indptr[model]
        steps = most_steps(raw(a), model, length, width)
        if steps > draft.counts.size or end + 1 + 2 * length + STEP * steps > script.text.size:
            return 0
        script.starts[group], text[end] = end, length
        copy(text, end + 1, columns, start, length)
        shift, end = script.shifts[group] + 0, end + 1 + length
        end = write_program(
            raw(draft), width, raw(a), raw(b), model, shift, columns, start, length, text, end
        )
    return end


@ROWS.of(Script)
def _rows(
    script: Any, semiring: Any, a: Any, b: Any, work: Any, first: int, stop: int, out: Any, end: int
) -> int:
    group = find_column(script.models, 0, length_of(script.models), first + 1) - 1
    while first < stop:
        model, after, start = script.models[group], script.models[group + 1], script.starts[group]
        low, high, length = first - model, min(after, stop) - model, script.text[start]
        repeat_columns(script.text, start + 1, length, script.shifts[group], low, high, out, model, end)
        start += 1 + length
        if script.shifts[group]:
            run_on_shifted_rows(script.text, start, semiring, a, b, model, low, high, out.values, end, length)
        else:
            for entry in range(a.indptr[after], a.indptr[after + (after < length_of(a.indptr) - 1)]):
                prefetch_run(b.values, b.indptr[a.indices[entry]], 32)
            run_on_equal_rows(script.text, start, semiring, a, b, model, low, high, out.values, end, length)
        first, end, group = after, end + (high - low) * length, group + 1
    return end
