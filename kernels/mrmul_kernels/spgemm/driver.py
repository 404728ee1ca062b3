"""The loop that every thread of an SpGEMM runs: take a chunk of rows, multiply it, put it in its place.

A chunk's place in the result is known once the sizes of all earlier chunks are. A thread that knows it writes
there directly. Otherwise it writes to a small staging area, and copies from there when it can. So there is no
symbolic pass, and the result is never held twice.
"""

from typing import NamedTuple

import numpy as np

from mrmul_kernels.compiler.jit import inlined, kernel
from mrmul_kernels.compiler.pointers import atomic_add, atomic_load, copy, raw, touch, yield_core
from mrmul_kernels.compiler.semiring import TypedSemiring, drops_zeros
from mrmul_kernels.csr.matrix import Csr
from mrmul_kernels.spgemm.hybrid import SLACK, Hybrid, multiply_rows
from mrmul_kernels.spgemm.masked_spa import MaskedSpa
from mrmul_kernels.spgemm.numeric import NumericPhase
from mrmul_kernels.spgemm.numeric_groups import GroupPrograms
from mrmul_kernels.spgemm.pattern_reuse import PatternReuse
from mrmul_kernels.spgemm.pruned_search import PrunedSearch
from mrmul_kernels.spgemm.rows_in_lanes import RowsInLanes
from mrmul_kernels.spgemm.select import (
    ComplementedMask,
    TopK,
    drop_masked,
    drop_small,
    drop_zeros,
    keep_top_k,
)
from mrmul_kernels.spgemm.tiled_spa import TiledSpa

Accumulator = (
    Hybrid | RowsInLanes | PatternReuse | MaskedSpa | NumericPhase | GroupPrograms | PrunedSearch | TiledSpa
)
# Each has a cache line to itself.
NEXT_CHUNK, TOUCHED, ABANDONED, FIRST_CHUNK = range(0, 32, 8)
_YIELDS_BEFORE_SLEEP = 100
_ENTRIES_PER_CLAIM, _ENTRIES_PER_TOUCH = 2**18, 2**15


class Schedule(NamedTuple):
    """What the threads of one batch share."""

    row_flops: np.ndarray
    cuts: np.ndarray
    """Chunk c is rows cuts[c]..cuts[c + 1]."""
    bounds: np.ndarray
    """Chunk c has at most bounds[c + 1] - bounds[c] entries."""
    board: np.ndarray
    """Zeros at first: NEXT_CHUNK, TOUCHED, ABANDONED, and from FIRST_CHUNK each chunk's size + 1 and its thread + 1.

    An accumulator that writes nothing past its end may promise all sizes ahead, so that no chunk is staged.
    A broken promise abandons the batch.
    """
    ahead: int
    """How many entries of the result to fetch pages for, before they are written."""


@kernel
def multiply_chunks(semiring: TypedSemiring, a: Csr, b: Csr, accumulator: Accumulator,
                    complement: ComplementedMask | None, tolerance: np.ndarray | None, top_k: TopK | None,
                    schedule: Schedule, thread: int, staging: Csr, result: Csr) -> None:  # fmt: skip
    """result = a batch of the rows of A·B, together with the other threads. `staging` shares its `indptr`.

    The loop is lock-free. Its invariant: the sizes of the chunks before `placed` are on the board and add up to
    `position`, and this thread's staging area holds its `waiting` later chunks in order, from `copied` to
    `staged`. The earliest unfinished chunk can always go straight to its place, so some thread always advances.
    """
    shared, stage, out = raw(schedule), raw(staging), raw(result)
    chunks, capacity = schedule.cuts.size - 1, staging.indices.size - SLACK
    placed = position = copied = staged = waiting = 0
    while True:
        chunk = min(atomic_add(shared.board, NEXT_CHUNK, 1), chunks)
        nnz_bound = shared.bounds[chunk + 1] - shared.bounds[chunk] if chunk < chunks else capacity + 1
        yields = 0
        while True:
            while placed < chunk and atomic_load(shared.board, FIRST_CHUNK + 2 * placed):
                size = shared.board[FIRST_CHUNK + 2 * placed] - 1
                if shared.board[FIRST_CHUNK + 2 * placed + 1] == thread + 1:
                    _unstage(stage, copied, out, position, size, shared.cuts[placed], shared.cuts[placed + 1])
                    copied, waiting = copied + size, waiting - 1
                placed, position = placed + 1, position + size
            if not waiting:
                copied = staged = 0
            if (chunk == chunks and not waiting) or atomic_load(shared.board, ABANDONED):
                return
            if placed == chunk or staged + nnz_bound <= capacity:
                break
            yields += 1
            yield_core(yields > _YIELDS_BEFORE_SLEEP)

        # Threads claim fresh pages ahead of the writing, since two that met at one page would both clear it.
        while atomic_load(shared.board, TOUCHED) < min(position + shared.ahead, result.indices.size):
            claimed = atomic_add(shared.board, TOUCHED, _ENTRIES_PER_CLAIM)
            for entry in range(
                claimed, min(claimed + _ENTRIES_PER_CLAIM, result.indices.size), _ENTRIES_PER_TOUCH
            ):
                touch(out.indices, entry)
                touch(out.values, entry)

        target, start = (out, position) if placed == chunk else (stage, staged)
        first, stop = shared.cuts[chunk], shared.cuts[chunk + 1]
        end = multiply_rows(
            raw(accumulator), semiring, raw(a), raw(b), shared.row_flops, first, stop, target, start
        )
        if drops_zeros(semiring):
            end = drop_zeros(semiring, target, first, stop, start)
        if complement is not None:
            end = drop_masked(raw(complement), semiring, target, first, stop, start)
        if tolerance is not None:
            end = drop_small(tolerance[0], semiring, target, first, stop, start)
        if top_k is not None:
            end = keep_top_k(raw(top_k), semiring, target, first, stop, start)
        if placed < chunk:
            shared.board[FIRST_CHUNK + 2 * chunk + 1] = thread + 1
            staged, waiting = end, waiting + 1
        promised = shared.board[FIRST_CHUNK + 2 * chunk]
        if not promised:
            atomic_add(shared.board, FIRST_CHUNK + 2 * chunk, end - start + 1)
        elif promised != end - start + 1:
            atomic_add(shared.board, ABANDONED, 1)


@inlined
def _unstage(stage: Csr, start: int, out: Csr, position: int, size: int, first: int, stop: int) -> None:
    """Copy the staged rows first..stop to their place in the result, and correct their offsets."""
    copy(out.indices, position, stage.indices, start, size)
    copy(out.values, position, stage.values, start, size)
    for row in range(first, stop):
        out.indptr[row + 1] += position - start
