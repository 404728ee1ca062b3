"""Choosing a product's accumulators from its structure, and giving each thread their workspace."""

from collections.abc import Callable
from functools import lru_cache
from threading import get_ident
from typing import NamedTuple

import numpy as np

from mrmul.matrix.csr import by_row_blocks, no_entries
from mrmul_kernels.compiler.int128 import from_int
from mrmul_kernels.compiler.semiring import TypedSemiring
from mrmul_kernels.csr.matrix import Csr
from mrmul_kernels.memory import Shapes, empty, zeros
from mrmul_kernels.spgemm import compressed_spa, pattern_reuse
from mrmul_kernels.spgemm.compressed_spa import CompressedSpa
from mrmul_kernels.spgemm.driver import Accumulator
from mrmul_kernels.spgemm.esc import Esc, arrival_bits, esc_arrays
from mrmul_kernels.spgemm.expand import MOST_EXPANDED
from mrmul_kernels.spgemm.hybrid import Hybrid
from mrmul_kernels.spgemm.masked_spa import MaskedSpa, masked_spa_arrays
from mrmul_kernels.spgemm.numeric import NumericPhase, ProductMap
from mrmul_kernels.spgemm.numeric_groups import GroupPrograms
from mrmul_kernels.spgemm.pattern_reuse import PatternReuse
from mrmul_kernels.spgemm.spa import Spa, sample_regular, spa_arrays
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


class _CompressedColumns(NamedTuple):
    """B's pattern as a `CompressedSpa` reads it, and the mean number of columns in a cell."""

    pattern: np.ndarray
    extents: np.ndarray
    fill: float


_SAMPLES = 48
_FLOPS_WORTH_SAMPLING = 100_000
_LEAST_FILL = 2.8
_LEAST_REGULAR = 0.9
_LEAST_STENCIL = 0.3
_CHUNK_FLOPS = 2**15


def _allocate(semiring: TypedSemiring, shapes: Shapes) -> dict[str, np.ndarray]:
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
    """The accumulator for A·B: the hybrid, with compressed columns or pattern reuse where samples say they pay."""
    if flops < _FLOPS_WORTH_SAMPLING and semiring.is_builtin and b.columns <= MOST_EXPANDED:
        return Choice(lambda: _kept_hybrid(get_ident(), semiring, b.columns), _CHUNK_FLOPS)
    if flops < _FLOPS_WORTH_SAMPLING or not semiring.is_builtin:
        return Choice(_hybrid(semiring, b, flops, None), _CHUNK_FLOPS)
    compressed = _compress(semiring, a, b, flops, threads)
    is_stencil = pattern_reuse.sample_stencil(a, b, row_flops, _SAMPLES) >= _LEAST_STENCIL
    is_regular = compressed is None and sample_regular(a, b, _SAMPLES) >= _LEAST_REGULAR
    hybrid = _hybrid(semiring, b, flops, compressed, is_stencil, is_regular)
    if not is_stencil:
        fill = 1.0 if compressed is None else compressed.fill
        return Choice(hybrid, round(_CHUNK_FLOPS * fill), fill)

    def make() -> PatternReuse:
        arrays = _allocate(semiring, pattern_reuse.pattern_reuse_arrays(b.columns))
        program = arrays.pop("program")
        return PatternReuse(hybrid(), ProgramScratch(**arrays), program)

    return Choice(make, max(2 * _CHUNK_FLOPS, 256 * flops // a.rows), semiring.cell_width)


@lru_cache(maxsize=16)
def _kept_hybrid(_thread: int, semiring: TypedSemiring, columns: int) -> Hybrid:
    """A thread's small workspace, which kernels leave clean. Making it anew would rival a small product."""
    return _hybrid(semiring, no_entries(0, columns, semiring.dtype), MOST_EXPANDED, None)()


def _compress(semiring: TypedSemiring, a: Csr, b: Csr, flops: int, threads: int) -> _CompressedColumns | None:
    """B's compressed columns, if they are clustered and each is used often enough to repay compressing."""
    width = semiring.cell_width
    if width == 1 or b.columns > compressed_spa.MOST_CELLS * width or flops < max(8 * b.nnz, 64 * a.rows):
        return None
    fill = compressed_spa.sample_fill(a, b, width, _SAMPLES)
    if fill < _LEAST_FILL:
        return None
    pattern, extents = empty(b.nnz, np.int32), empty(2 * b.rows, b.indptr.dtype)
    by_row_blocks(
        b.indptr,
        threads,
        lambda *rows: compressed_spa.pack_cells(b.indptr, b.indices, width, pattern, extents, *rows),
    )
    return _CompressedColumns(pattern, extents, fill)


def _hybrid(
    semiring: TypedSemiring,
    b: Csr,
    flops: int,
    compressed: _CompressedColumns | None,
    keeps_zeros: bool = False,
    is_regular: bool = False,
) -> Callable[[], Hybrid]:
    width, rows = semiring.cell_width, compressed_spa.most_rows(b.columns, b.nnz)
    if compressed is None:
        spa_shapes = spa_arrays(semiring.dtype, b.columns)
    else:
        spa_shapes = compressed_spa.compressed_spa_arrays(semiring.dtype, b.columns, width, rows)
    shapes: Shapes = {**esc_arrays(semiring.dtype, flops), **spa_shapes, "recent": (2, np.float64)}
    # The wider the result, the more a SPA misses the cache, and the longer ESC wins.
    longest_sorted = max(64, b.columns // 16)

    def make() -> Hybrid:
        arrays = _allocate(semiring, shapes)
        sums, flags, listed, recent = map(arrays.pop, ("sums", "flags", "listed", "recent"))
        if compressed is None:
            spa: Spa | CompressedSpa = Spa(sums, flags, listed, keeps_zeros, is_regular)
        else:
            spa = CompressedSpa(sums, flags, listed, rows, compressed.pattern, compressed.extents)
        return Hybrid(Esc(**arrays, bits=arrival_bits(b.columns)), spa, recent, longest_sorted)

    return make


def under_mask(semiring: TypedSemiring, mask: Csr) -> Maker:
    """The accumulator for a masked product."""
    return lambda: MaskedSpa(
        **_allocate(semiring, masked_spa_arrays(semiring.dtype, mask.columns)), mask=mask
    )


def for_numeric_phase(semiring: TypedSemiring, symbolic: ProductMap | GroupPrograms) -> Choice:
    """The accumulator for a product whose symbolic phase is done."""
    if isinstance(symbolic, GroupPrograms):
        return Choice(lambda: symbolic, 4 * _CHUNK_FLOPS)
    return Choice(lambda: NumericPhase(np.empty(MOST_EXPANDED + 16, semiring.dtype), symbolic), _CHUNK_FLOPS)
