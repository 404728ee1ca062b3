"""Moving a distributed matrix's rows: onto the ranks, between them, and off them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
from scipy.sparse import csr_array, issparse

from mrmul.api.distmatrix import Band, DistMatrix, group_of
from mrmul.io.options import ReadOptions
from mrmul.io.read import MatrixFile
from mrmul.matrix.band_store import BandStore
from mrmul.matrix.row_block import RowBlock, join
from mrmul.matrix.scipy_csr import csr_of
from mrmul.matrix.validate import MOST_ROWS, as_block, as_csr_array
from mrmul.model.grid import equal_cuts
from mrmul.runtime.comm import ALONE, Group
from mrmul.runtime.meter import Meter
from mrmul.runtime.shuffle import Message, shuffle
from mrmul.runtime.workspace import FilePath, Size, Workspace
from mrmul.spgemm.analysis.statistics import EDGES_PER_RANK
from mrmul.spgemm.dtypes import value_type_named
from mrmul.spgemm.mapreduce.assembly import Assembly, joining
from mrmul.spgemm.operand import Operand
from mrmul.spgemm.problem import as_matrix
from mrmul.spgemm.same_arguments import check_same_arguments
from mrmul_kernels.csr.matrix import Csr


def from_rows(rows: Any, group: Group) -> DistMatrix:
    with group.together():
        matrix = as_matrix("rows", rows, vector_axis=1)
        matrix = matrix if issparse(matrix) else csr_array(matrix)
        block = Operand.of(f"rank {group.rank}'s band of rows", matrix, ALONE, 1).whole()
    heights, widths, dtypes = zip(
        *group.allgather((block.rows, block.columns, block.values.dtype)), strict=True
    )
    if len(set(widths)) > 1:
        raise ValueError(
            f"the ranks' bands must have the same number of columns, but have {sorted(set(widths))}"
        )
    dtype = np.result_type(
        *([kind for kind, height in zip(dtypes, heights, strict=True) if height] or dtypes)
    )
    band = as_csr_array(block._replace(values=block.values.astype(dtype, copy=False)))
    return DistMatrix(group, block.columns, dtype, [Band.holding(sum(heights[: group.rank]), band.copy())])


def read(
    path: FilePath,
    group: Group,
    square: bool,
    memory: Size | None = None,
    scratch: FilePath | None = None,
    threads: int | None = None,
    **options: Any,
) -> DistMatrix:
    with group.together():
        workspace, reading = Workspace(group, threads, memory, scratch), ReadOptions(**options)
    file = MatrixFile(path, workspace, reading)
    if square:
        for axis in (0, 1):
            file.widen(axis, max(file.shape))
        if file.shape[0] != file.shape[1]:
            raise ValueError(f"{path} must be square, but is {file.shape[0]} x {file.shape[1]}")
    return file.read()


def total(matrix: DistMatrix) -> Any:
    """The sum of all values. Integers are summed in halves, which cannot wrap, into a Python integer."""

    def band_total(values: np.ndarray) -> Any:
        if values.dtype.kind in "fc" or values.itemsize < 8:
            return values.sum(dtype=None if values.dtype.kind in "fc" else np.int64).item()
        return (int((values >> 32).sum()) << 32) + int((values & 2**32 - 1).sum(dtype=np.uint64))

    with matrix.group.together():
        own = sum(band_total(band.load().data) for band in matrix.bands)
    return sum(matrix.group.allgather(own))


def in_row_bands(matrix: DistMatrix) -> DistMatrix:
    """A transpose with rows of its own."""
    (rows, columns), group = matrix.shape, matrix.group
    if rows > MOST_ROWS:
        raise ValueError(f"the transpose would have {rows:,} rows, and the limit is {MOST_ROWS:,}")
    workspace, operand = Workspace(group), Operand.of("the matrix", matrix, group, 1)
    pieces = Assembly(workspace, equal_cuts(rows, max(1, min(rows, EDGES_PER_RANK * group.size))), columns)
    with group.together():
        for stored, tile in zip(operand.stored, operand.tiles(), strict=True):
            pieces.add(stored.first_row, RowBlock(0, None, tile.load()))
    store, bands = BandStore(workspace, matrix.shape, matrix.dtype), []

    def keep(first_row: int, block: Csr) -> None:
        bands.append((Band.holding if operand.in_memory else store.spilled)(first_row, as_csr_array(block)))

    pieces.run(joining(columns, matrix.dtype), keep, Meter())
    return DistMatrix(group, columns, matrix.dtype, bands)


def _fetch(matrix: DistMatrix, wanted: Sequence[tuple[int, int]]) -> csr_array:
    """Give each rank the run of rows that it wants."""
    group, columns = matrix.group, matrix.shape[1]
    outbox: list[list[Message]] = [[] for _ in wanted]
    bands = matrix.bands
    with group.together():
        for band in bands:
            piece = RowBlock(band.first_row, None, as_block(band.load(), columns))
            for messages, run in zip(outbox, wanted, strict=True):
                part = piece.run(*piece.rows_before(np.array(run)).tolist())
                messages += [Message(None, part.pack())] if part.csr.nnz else []
    pieces = [
        RowBlock.unpack(message.buffers, columns)
        for messages in shuffle(group, outbox)
        for message in messages
    ]
    return as_csr_array(join(pieces, *wanted[group.rank], columns, matrix.dtype))


def gather(matrix: DistMatrix, everywhere: bool) -> Any:
    """The whole matrix on rank 0 or on every rank, and None on the others."""
    group = matrix.group
    check_same_arguments(group, matrix=matrix, everywhere=everywhere)
    ranks = range(group.size if everywhere else 1)
    whole = _fetch(matrix, [(0, matrix.shape[0] * (rank in ranks)) for rank in range(group.size)])
    if group.rank not in ranks:
        return None
    # It must not share memory with the matrix, as it does if one band held every entry.
    return whole.copy() if any(band.nnz == matrix.nnz for band in matrix.bands) else whole


def map_rows(matrix: DistMatrix, change: Callable[..., Any], others: Sequence[DistMatrix]) -> DistMatrix:
    group = group_of(matrix, *others)
    check_same_arguments(group, **{f"matrix {at}": given for at, given in enumerate([matrix, *others], 1)})
    if not all(isinstance(other, DistMatrix) for other in others):
        raise TypeError("map_rows takes only DistMatrix arguments: slice any other matrix by row_range")
    starts = matrix.row_starts.tolist()
    if any(other.shape[0] != matrix.shape[0] for other in others):
        raise ValueError(f"map_rows needs matrices with the same number of rows, {matrix.shape[0]:,}")
    aligned = [_fetch(other, list(pairwise(starts))).copy() for other in others]
    with group.together():
        height = starts[group.rank + 1] - starts[group.rank]
        changed = change(matrix.own_rows().copy(), *aligned)
        if getattr(changed, "shape", ())[:-1] != (height,):
            raise ValueError(f"the function given to map_rows must return a matrix of {height:,} rows")
    del aligned  # `from_rows` needs the room for its copy
    return from_rows(changed, group)


def converted(matrix: DistMatrix, name: str) -> DistMatrix:
    """The matrix with values of another type. Floats may round, and nothing else may change."""
    dtype = value_type_named(name)

    def convert(load: Callable[[], csr_array]) -> csr_array:
        rows = load()
        with np.errstate(all="ignore"):
            values = (rows.data if dtype.kind in "bc" else rows.data.real).astype(dtype)
        rounds = dtype.kind == "c" or (dtype.kind == "f" and matrix.dtype.kind != "c")
        kept = np.isfinite(values) == np.isfinite(rows.data) if rounds else values == rows.data
        if dtype.kind != "b" and not kept.all():
            raise ValueError(f"the value {rows.data[~kept][0]} cannot be converted to {dtype}")
        return csr_of(values, rows.indices, rows.indptr, rows.shape)

    with matrix.group.together():
        bands = []
        for band in matrix.bands:
            rows = convert(band.load)
            lazy = band._replace(load=partial(convert, band.load))
            bands.append(Band.holding(band.first_row, rows) if matrix.in_memory else lazy)
    result = DistMatrix(matrix.group, matrix.shape[1], dtype, bands)
    result.is_dense = matrix.is_dense
    return result
