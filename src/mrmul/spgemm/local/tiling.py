"""Cutting B into tiles of columns, for the top k of rows that are rather full."""

import numpy as np

from mrmul.matrix.csr import column_positions, stored_columns, take_rows
from mrmul.matrix.scipy_csr import as_csr_array
from mrmul.spgemm.local.select import Filters
from mrmul_kernels.compiler.semiring import SIZE_SHIFT, TypedSemiring
from mrmul_kernels.compiler.simd import LANES
from mrmul_kernels.compiler.similarity import ULPS_FROM_ONE
from mrmul_kernels.csr.matrix import Csr
from mrmul_kernels.spgemm.tiled_spa import STRIDE, TiledSpa, Tiles
from mrmul_kernels.threads import on_threads

ROWS_A_GROUP, LONGEST_ROW = 64, 2**24
MOST_COPIES_OF_B = 3
"""The dense rows and the table of cuts take less than this many times B's bytes."""
_TILE_BYTES = 2**14
_MOST_CANDIDATES = 2**18
_BYTES_PER_DENSE_ENTRY = 96
"""A row is held dense if that takes no more for each of its entries. Paragraphs take 1.4 times as long with 24."""


def sum_type(semiring: TypedSemiring) -> np.dtype:
    """The type of a tile's sums. Float32 counts exactly up to `LONGEST_ROW`."""
    return np.dtype(np.float32) if semiring.is_jaccard else semiring.dtype


def tile_width(semiring: TypedSemiring, b: Csr) -> int:
    """The columns of a tile. The table of their starts must be small beside B."""
    count = min(-(-b.columns * sum_type(semiring).itemsize // _TILE_BYTES), max(1, b.nnz // b.rows))
    return -(-b.columns // (count * STRIDE)) * STRIDE


def dense_rows(semiring: TypedSemiring, b: Csr) -> np.ndarray:
    """The rows of B that are quicker to add as vectors, as far as twice B's bytes hold them."""
    lengths, size = np.diff(b.indptr), sum_type(semiring).itemsize
    full = np.flatnonzero(lengths >= b.columns * size / _BYTES_PER_DENSE_ENTRY)
    return full[np.argsort(-lengths[full])[: 2 * b.nnz * (size + 4) // ((b.columns + STRIDE) * size)]]


def _aligned_zeros(count: int, dtype: np.dtype) -> np.ndarray:
    spare = np.zeros(count + 64, dtype)
    return spare[-spare.ctypes.data % 64 // dtype.itemsize :][:count]


def tiles_of(semiring: TypedSemiring, b: Csr, threads: int) -> Tiles:
    """B's tiles."""
    width, chosen = tile_width(semiring, b), dense_rows(semiring, b)
    cuts = np.empty((-(-b.columns // width) + 1, b.rows), b.indptr.dtype)
    threads = min(threads, len(cuts) // 3 + 1)

    def cut(thread: int) -> None:
        for tile in range(thread, len(cuts), threads):
            cuts[tile] = column_positions(b, tile * width)

    on_threads(threads, cut)
    padded = -(-b.columns // STRIDE) * STRIDE
    dense, starts = _aligned_zeros(chosen.size * padded, sum_type(semiring)), np.full(b.rows, -1, np.int64)
    full, sizes = (
        take_rows(b, chosen)._replace(columns=padded),
        np.zeros(padded * semiring.is_jaccard, np.int32),
    )
    if semiring.is_jaccard:
        full = full._replace(values=np.ones(full.nnz, dense.dtype))
        sizes[stored_columns(b)] = b.trimmed().values >> SIZE_SHIFT
    as_csr_array(full).toarray(out=dense.reshape(-1, padded))
    starts[chosen] = np.arange(chosen.size) * padded
    return Tiles(width, cuts.ravel(), starts, dense, sizes)


def tiled_spa(semiring: TypedSemiring, tiles: Tiles, columns: int, filters: Filters) -> TiledSpa:
    """One thread's accumulator."""
    dtype, places = semiring.dtype, min(2 * (filters.top_k or columns), columns) + STRIDE + 3 * LANES
    rows = max(1, min(ROWS_A_GROUP, _MOST_CANDIDATES // places))
    candidates = Csr(
        np.empty(0, np.int32), np.empty(rows * places, np.int32), np.empty(rows * places, dtype), places
    )
    by_row = (np.empty(rows, kind) for kind in (np.int64, np.int64, dtype, np.uint8))
    selection = filters.selection(semiring, columns, places)
    sums = _aligned_zeros(tiles.width, sum_type(semiring))
    return TiledSpa(tiles, selection, _limits(semiring, filters), sums, candidates, *by_row)


def _limits(semiring: TypedSemiring, filters: Filters) -> np.ndarray:
    dtype, threshold = semiring.dtype, filters.threshold or 0
    if dtype.kind != "f":
        return np.array([max(0 if semiring.is_jaccard else -(2**63), int(threshold) - 1), 2**63 - 1], dtype)
    # A cosine just under 1 becomes 1, and so may beat a bar that its sum does not.
    highest = 1 - (ULPS_FROM_ONE + 1) * np.finfo(dtype).eps if filters.is_similarity else np.inf
    return np.array([min(np.nextafter(dtype.type(threshold), -np.inf), highest), highest], dtype)
