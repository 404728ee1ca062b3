"""Choosing a product's accumulators from its structure, and giving each thread their workspace."""

from collections.abc import Callable
from functools import lru_cache
from threading import get_ident
from typing import NamedTuple

import numpy as np

from mrmul.matrix.csr import no_entries
from mrmul_kernels.compiler.int128 import from_int
from mrmul_kernels.compiler.semiring import TypedSemiring
from mrmul_kernels.csr.matrix import Csr
from mrmul_kernels.memory import Shapes, zeros
from mrmul_kernels.spgemm import pattern_reuse, rows_in_lanes
from mrmul_kernels.spgemm.bitmap_rank import LEAST_RANKED, BitmapRank, bitmap_rank_arrays
from mrmul_kernels.spgemm.driver import Accumulator
from mrmul_kernels.spgemm.esc import Esc, arrival_bits, esc_arrays
from mrmul_kernels.spgemm.expand import MOST_EXPANDED
from mrmul_kernels.spgemm.hybrid import Hybrid
from mrmul_kernels.spgemm.masked_spa import MaskedSpa, masked_spa_arrays
from mrmul_kernels.spgemm.numeric import NumericPhase, ProductMap
from mrmul_kernels.spgemm.numeric_groups import GroupPrograms
from mrmul_kernels.spgemm.pattern_reuse import PatternReuse
from mrmul_kernels.spgemm.rows_in_lanes import RowsInLanes
from mrmul_kernels.spgemm.spa import Spa, spa_arrays
from mrmul_kernels.spgemm.structure import sample_structure
from mrmul_kernels.spgemm.symbolic import ProgramScratch

Maker = Callable[[], Accumulator]
"""Makes one thread's accumulator."""


class Choice(NamedTuple):
    """An accumulator, and the chunks that suit it."""

    make: Maker
    chunk_flops: int
    """The flops that a chunk should have, for its entries to stay in the cache."""
    fill: float = 1.0
    """The flops that one update of the accumulator does."""


_SAMPLES = 48
_FLOPS_WORTH_SAMPLING = 100_000
_LEAST_FILL = 2.3
_LEAST_REGULAR = 0.9
_LEAST_STENCIL = 0.3
_CHUNK_FLOPS = 2**15
_COLUMNS_WORTH_RANKING = 2**16


def allocate(semiring: TypedSemiring, shapes: Shapes) -> dict[str, np.ndarray]:
    """A workspace's arrays: zeros, but for `sums`, which start at the semiring's identity."""
    if max([count for count, _ in shapes.values()]) <= 2 * MOST_EXPANDED:
        arrays = {name: np.zeros(*shape) for name, shape in shapes.items()}
    else:  # one allocation, with each array at the start of a cache line
        sizes = [-(-count * np.dtype(dtype).itemsize // 64) * 64 for count, dtype in shapes.values()]
        arena = zeros(sum(sizes) + 64, np.uint8)
        arrays, offset = {}, -arena.ctypes.data % 64
        for (name, (count, dtype)), size in zip(shapes.items(), sizes, strict=True):
            arrays[name] = np.frombuffer(arena.data, dtype, count, offset)
            offset += size
    if semiring.identity and "sums" in arrays:
        arrays["sums"][:] = from_int(int(semiring.identity)) if semiring.is_int128 else semiring.identity
    return arrays


def choose(
    semiring: TypedSemiring, a: Csr, b: Csr, row_flops: np.ndarray, flops: int, threads: int
) -> Choice:
    """The accumulator for A·B: the hybrid, with rows in lanes or pattern reuse where samples say they pay."""
    if flops < _FLOPS_WORTH_SAMPLING and semiring.is_builtin and b.columns <= MOST_EXPANDED:
        return Choice(lambda: _kept_hybrid(get_ident(), semiring, b.columns), _CHUNK_FLOPS)
    if flops < _FLOPS_WORTH_SAMPLING or not semiring.is_builtin:
        return Choice(_hybrid(semiring, b, flops), _CHUNK_FLOPS)
    stencil, regular, fill = sample_structure(a, b, row_flops, _SAMPLES)
    hybrid = _hybrid(semiring, b, flops, stencil >= _LEAST_STENCIL, regular >= _LEAST_REGULAR)
    if stencil < _LEAST_STENCIL:
        suits_lanes = semiring.is_vector and fill >= _LEAST_FILL
        return _in_lanes(semiring, b, hybrid, fill) if suits_lanes else Choice(hybrid, _CHUNK_FLOPS)

    def make() -> PatternReuse:
        arrays = allocate(semiring, pattern_reuse.pattern_reuse_arrays(b.columns))
        program = arrays.pop("program")
        return PatternReuse(hybrid(), ProgramScratch(**arrays), program)

    return Choice(make, max(2 * _CHUNK_FLOPS, 256 * flops // a.rows), semiring.cell_width)


@lru_cache(maxsize=16)
def _kept_hybrid(_thread: int, semiring: TypedSemiring, columns: int) -> Hybrid:
    """A thread's small workspace, which kernels leave clean. Making it anew would rival a small product."""
    return _hybrid(semiring, no_entries(0, columns, semiring.dtype), MOST_EXPANDED)()


def _in_lanes(semiring: TypedSemiring, b: Csr, hybrid: Callable[[], Hybrid], fill: float) -> Choice:
    shapes = rows_in_lanes.rows_in_lanes_arrays(semiring.dtype, b)
    return Choice(
        lambda: RowsInLanes(hybrid(), **allocate(semiring, shapes)), round(_CHUNK_FLOPS * fill), fill
    )


def _hybrid(
    semiring: TypedSemiring, b: Csr, flops: int, keeps_zeros: bool = False, is_regular: bool = False
) -> Callable[[], Hybrid]:
    esc, spa = esc_arrays(semiring.dtype, flops), spa_arrays(semiring.dtype, b.columns)
    rank = bitmap_rank_arrays(semiring.dtype, flops, b.columns)
    # The wider the result, the more a SPA misses the cache, and the longer ESC wins, until a bitmap beats both.
    longest_sorted = max(64, b.columns // 16) if b.columns < _COLUMNS_WORTH_RANKING else LEAST_RANKED

    def make() -> Hybrid:
        arrays = allocate(semiring, esc | spa)
        return Hybrid(
            Esc(**{name: arrays[name] for name in esc}, bits=arrival_bits(b.columns)),
            Spa(**{name: arrays[name] for name in spa}, keeps_zeros=keeps_zeros, is_regular=is_regular),
            BitmapRank(**allocate(semiring, rank)),
            np.zeros(2),
            longest_sorted,
        )

    return make


def under_mask(semiring: TypedSemiring, mask: Csr) -> Maker:
    """The accumulator for a masked product."""
    return lambda: MaskedSpa(**allocate(semiring, masked_spa_arrays(semiring.dtype, mask.columns)), mask=mask)


def for_numeric_phase(semiring: TypedSemiring, symbolic: ProductMap | GroupPrograms) -> Choice:
    """The accumulator for a product whose symbolic phase is done."""
    if isinstance(symbolic, GroupPrograms):
        return Choice(lambda: symbolic, 4 * _CHUNK_FLOPS)
    return Choice(lambda: NumericPhase(np.empty(MOST_EXPANDED + 16, semiring.dtype), symbolic), _CHUNK_FLOPS)
