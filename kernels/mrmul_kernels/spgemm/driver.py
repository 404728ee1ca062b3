"""The loop that every thread of a product runs: take a span of rows, multiply it, put it in its place.

A span's place in the result is known once the sizes of all earlier spans are. A thread that knows it writes
there directly. Otherwise it writes to a small staging area, and copies from there when it can. So one pass
is enough, and the result is never held twice.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from mrmul_kernels.compiler.jit import inlined, kernel
from mrmul_kernels.compiler.pointers import atomic_add, atomic_load, copy, raw, touch, yield_core
from mrmul_kernels.compiler.semiring import TypedSemiring, drops_zeros
from mrmul_kernels.csr.matrix import Csr
from mrmul_kernels.spgemm.hybrid import SLACK, multiply_rows
from mrmul_kernels.spgemm.select import Best, Excluded, drop_excluded, drop_zeros, keep_best

NEXT_SPAN, ABANDONED, FIRST_SPAN = range(3)
_YIELDS_BEFORE_SLEEP = 300
_ENTRIES_PER_TOUCH = 2**13


class Schedule(NamedTuple):
    """What the threads of one batch share."""

    work: np.ndarray
    cuts: np.ndarray
    room: np.ndarray
    board: np.ndarray
    """Zeros at first: NEXT_SPAN, ABANDONED, and from FIRST_SPAN each span's size + 1 and its thread + 1.

    An accumulator that writes nothing past its end may promise all sizes ahead, so that no span is staged.
    A broken promise abandons the batch.
    """


@kernel
def multiply_spans(semiring: TypedSemiring, a: Csr, b: Csr, accumulator: Any, excluded: Excluded | None, best: Best | None,
                   schedule: Schedule, thread: int, staging: Csr, result: Csr) -> None:  # fmt: skip
    """Fill `result` with a batch of AB, together with the other threads. `staging` shares its `indptr`."""
    shared, stage, out = raw(schedule), raw(staging), raw(result)
    spans, capacity = schedule.cuts.size - 1, staging.indices.size - SLACK
    placed = position = 0  # the spans before `placed` end at `position`
    copied = staged = waiting = touched = 0
    while True:
        span = min(atomic_add(shared.board, NEXT_SPAN, 1), spans)
        room = shared.room[span + 1] - shared.room[span] if span < spans else capacity + 1
        yields = 0
        while True:
            while placed < span and atomic_load(shared.board, FIRST_SPAN + 2 * placed):
                size = shared.board[FIRST_SPAN + 2 * placed] - 1
                if shared.board[FIRST_SPAN + 2 * placed + 1] == thread + 1:
                    _unstage(stage, copied, out, position, size, shared.cuts[placed], shared.cuts[placed + 1])
                    copied, waiting = copied + size, waiting - 1
                placed, position = placed + 1, position + size
            if not waiting:
                copied = staged = 0
            if (span == spans and not waiting) or atomic_load(shared.board, ABANDONED):
                return
            if placed == span or staged + room <= capacity:
                break
            yields += 1
            yield_core(yields > _YIELDS_BEFORE_SLEEP)

        # The calling thread fetches fresh pages ahead of the others. Two threads at one page would both clear
        # it, and the system keeps freed pages near the core that freed them, which is the caller's.
        while thread == 0 and touched < min(position + capacity // 2, result.indices.size):
            touch(out.indices, touched)
            touch(out.values, touched)
            touched += _ENTRIES_PER_TOUCH

        target, start = (out, position) if placed == span else (stage, staged)
        first, stop = shared.cuts[span], shared.cuts[span + 1]
        end = multiply_rows(
            raw(accumulator), semiring, raw(a), raw(b), shared.work, first, stop, target, start
        )
        if drops_zeros(semiring):
            end = drop_zeros(semiring, target, first, stop, start)
        if excluded is not None:
            end = drop_excluded(raw(excluded), semiring, target, first, stop, start)
        if best is not None:
            end = keep_best(raw(best), semiring, target, first, stop, start)
        if placed < span:
            shared.board[FIRST_SPAN + 2 * span + 1] = thread + 1
            staged, waiting = end, waiting + 1
        promised = shared.board[FIRST_SPAN + 2 * span]
        if not promised:
            atomic_add(shared.board, FIRST_SPAN + 2 * span, end - start + 1)
        elif promised != end - start + 1:
            atomic_add(shared.board, ABANDONED, 1)


@inlined
def _unstage(stage: Any, start: int, out: Any, position: int, size: int, first: int, stop: int) -> None:
    copy(out.indices, position, stage.indices, start, size)
    copy(out.values, position, stage.values, start, size)
    for row in range(first, stop):
        out.indptr[row + 1] += position - start
