"""Choosing a product's accumulators from its structure, and giving each thread their workspace."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache
from threading import get_ident
from typing import Any, NamedTuple

import numpy as np

from mrmul.matrix.csr import by_pieces, no_entries
from mrmul_kernels.compiler.int128 import from_int
from mrmul_kernels.compiler.semiring import TypedSemiring
from mrmul_kernels.csr.matrix import Csr
from mrmul_kernels.memory import empty, zeros
from mrmul_kernels.spgemm import compressed_spa, pattern_reuse
from mrmul_kernels.spgemm.compressed_spa import Cells
from mrmul_kernels.spgemm.esc import Sorter, arrival_bits, sorter_arrays
from mrmul_kernels.spgemm.expand import BATCH
from mrmul_kernels.spgemm.hybrid import General
from mrmul_kernels.spgemm.masked_spa import Masked, masked_arrays
from mrmul_kernels.spgemm.numeric import Record, Recorded
from mrmul_kernels.spgemm.numeric_groups import Script
from mrmul_kernels.spgemm.pattern_reuse import Shifted
from mrmul_kernels.spgemm.spa import Columns, columns_arrays, sample_regular
from mrmul_kernels.spgemm.symbolic import Draft

Maker = Callable[[], Any]
"""Makes one thread's accumulator."""


class Choice(NamedTuple):
    make: Maker
    span_work: int
    """The work that a span should have, for its entries to stay in the cache."""
    fill: float = 1.0
    """The multiply-adds that one update does."""


_SAMPLES = 48
_WORK_WORTH_A_LOOK = 100_000
_LEAST_FILL = 2.8
_LEAST_REGULAR = 0.9
_LEAST_SHIFTED = 0.3
_SPAN_WORK = 2**15


def carve(shapes: list[tuple[int, Any]]) -> list[np.ndarray]:
    """Zeroed arrays. Large ones are cut from one allocation, each at the start of a cache line."""
    if max([count for count, _ in shapes]) <= 2 * BATCH:
        return [np.zeros(*shape) for shape in shapes]
    sizes = [-(-count * np.dtype(dtype).itemsize // 64) * 64 for count, dtype in shapes]
    arena = zeros(sum(sizes) + 64, np.uint8)
    offset = -arena.ctypes.data % 64
    arrays = []
    for (count, dtype), size in zip(shapes, sizes, strict=True):
        arrays.append(np.frombuffer(arena.data, dtype, count, offset))
        offset += size
    return arrays


def _start_sums(semiring: TypedSemiring, sums: np.ndarray) -> None:
    if semiring.identity:
        sums[:] = from_int(semiring.identity) if semiring.is_wide else semiring.identity


def choose(semiring: TypedSemiring, a: Csr, b: Csr, work: np.ndarray, total: int, threads: int) -> Choice:
    """The accumulators for AB."""
    if total < _WORK_WORTH_A_LOOK and semiring.is_builtin and b.columns <= BATCH:
        return Choice(lambda: _kept_general(get_ident(), semiring, b.columns), _SPAN_WORK)
    if total < _WORK_WORTH_A_LOOK or not semiring.is_builtin:
        return Choice(_general(semiring, b, total, None), _SPAN_WORK)
    packed = _pack(semiring, a, b, total, threads)
    is_shifted = pattern_reuse.sample_shifted(a, b, work, _SAMPLES) >= _LEAST_SHIFTED
    is_regular = packed is None and sample_regular(a, b, _SAMPLES) >= _LEAST_REGULAR
    general = _general(semiring, b, total, packed, is_shifted, is_regular)
    if not is_shifted:
        fill = 1.0 if packed is None else packed[-1]
        return Choice(general, round(_SPAN_WORK * fill), fill)

    def make() -> Shifted:
        *draft, program = carve(pattern_reuse.shifted_arrays(b.columns))
        return Shifted(general(), Draft(*draft), program)

    return Choice(make, max(2 * _SPAN_WORK, 256 * total // a.rows), semiring.cell_width)


@lru_cache(maxsize=16)
def _kept_general(_thread: int, semiring: TypedSemiring, columns: int) -> General:
    """Kernels leave a workspace clean, so a thread can use a small one again. Making it would rival the product."""
    return _general(semiring, no_entries(0, columns, semiring.dtype), BATCH, None)()


def _pack(
    semiring: TypedSemiring, a: Csr, b: Csr, total: int, threads: int
) -> tuple[np.ndarray, np.ndarray, float] | None:
    """B's pattern in cells, if its columns are clustered and each is used often enough to repay packing."""
    width = semiring.cell_width
    if width == 1 or b.columns > compressed_spa.MOST_CELLS * width or total < max(8 * b.nnz, 64 * a.rows):
        return None
    fill = compressed_spa.sample_fill(a, b, width, _SAMPLES)
    if fill < _LEAST_FILL:
        return None
    pattern, extents = empty(b.nnz, np.int32), empty(2 * b.rows, b.indptr.dtype)
    by_pieces(
        b.indptr,
        threads,
        lambda *rows: compressed_spa.pack_cells(b.indptr, b.indices, width, pattern, extents, *rows),
    )
    return pattern, extents, fill


def _general(
    semiring: TypedSemiring,
    b: Csr,
    total: int,
    packed: tuple[np.ndarray, np.ndarray, float] | None,
    keeps_zeros: bool = False,
    is_regular: bool = False,
) -> Maker:
    width, rows = semiring.cell_width, compressed_spa.most_rows(b.columns, b.nnz)
    dense_arrays = (
        columns_arrays(semiring.dtype, b.columns)
        if packed is None
        else compressed_spa.cells_arrays(semiring.dtype, b.columns, width, rows)
    )
    shapes = [*sorter_arrays(semiring.dtype, total), *dense_arrays, (2, np.float64)]
    # The wider the result, the more a dense accumulator misses the cache, and the longer sorting wins.
    longest_sorted = max(64, b.columns // 16)

    def make() -> General:
        *sorting, sums, seen, listed, recent = carve(shapes)
        _start_sums(semiring, sums)
        if packed is None:
            dense: Columns | Cells = Columns(sums, seen, listed, keeps_zeros, is_regular)
        else:
            dense = Cells(sums, seen, listed, rows, *packed[:2])
        return General(Sorter._make([*sorting, arrival_bits(b.columns)]), dense, recent, longest_sorted)

    return make


def under_mask(semiring: TypedSemiring, mask: Csr) -> Maker:
    """The accumulator for a product under a mask."""

    def make() -> Masked:
        arrays = carve(masked_arrays(semiring.dtype, mask.columns))
        _start_sums(semiring, arrays[1])
        return Masked._make([*arrays, mask])

    return make


def from_record(semiring: TypedSemiring, record: Record | Script) -> Choice:
    """Like `choose`, for a product whose pattern is known."""
    if isinstance(record, Script):
        return Choice(lambda: record, 4 * _SPAN_WORK)
    return Choice(lambda: Recorded(np.empty(BATCH + 16, semiring.dtype), record), _SPAN_WORK)
