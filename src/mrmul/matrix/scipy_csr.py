"""Building canonical SciPy CSR arrays from triplets, dense arrays and unchecked rows."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np
from scipy.sparse import csr_array

from mrmul.matrix.coo import Entries, Shape, first_outside, index_type, is_stored, narrowed
from mrmul.matrix.csr import no_entries, owners, stack_in_turn
from mrmul_kernels.csr.counting_sort import assign_slots, bucket_cursors
from mrmul_kernels.csr.matrix import Csr
from mrmul_kernels.memory import empty
from mrmul_kernels.threads import run_all

_BLANK = vars(csr_array((0, 0)))
_MERGES = {"sum": np.add, "min": np.minimum, "max": np.maximum}


def csr_of(data: np.ndarray, indices: np.ndarray, indptr: np.ndarray, shape: Shape) -> csr_array:
    """A `csr_array` on arrays that are known to be valid, with 32-bit indices where they fit."""
    nnz = indptr.item(-1)
    data, indices = data[:nnz], indices[:nnz]
    greatest = max(*shape, data.size)
    # The one use of SciPy's private names. Its constructor would rival a 50 × 50 product, and would copy any
    # array that is a small view of a larger one.
    rows = csr_array.__new__(csr_array)
    vars(rows).update(_BLANK)
    rows._shape = int(shape[0]), int(shape[1])
    rows.data, rows.indices, rows.indptr = data, narrowed(indices, greatest), narrowed(indptr, greatest)
    return rows


def _as_block(matrix: csr_array) -> Csr:
    return Csr(matrix.indptr, matrix.indices, matrix.data, matrix.shape[1])


def as_csr_array(block: Csr) -> csr_array:
    """A block as SciPy's type, without a copy."""
    block = block.trimmed()
    return csr_of(block.values, block.indices, block.indptr, (block.rows, block.columns))


def row_run(matrix: csr_array, first: int, stop: int) -> csr_array:
    """matrix[first:stop], sharing the matrix's entries."""
    return as_csr_array(_as_block(matrix).view_rows(first, stop))


def stacked(runs: Iterator[csr_array], shape: Shape, nnz: int, dtype: np.dtype) -> csr_array:
    """Row blocks, with at most `nnz` entries in all, as one matrix. Only one is loaded at a time."""
    like = no_entries(0, shape[1], dtype)._replace(indices=np.empty(0, index_type(max(*shape, nnz))))
    return as_csr_array(stack_in_turn(map(_as_block, runs), shape[0], nnz, like))


def identity_rows(rows: range, size: int, dtype: np.dtype) -> csr_array:
    """Some rows of the identity matrix."""
    return csr_of(
        np.ones(len(rows), dtype),
        np.arange(rows.start, rows.stop),
        np.arange(len(rows) + 1),
        (len(rows), size),
    )


def every_entry(block: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The data, indices and indptr that store all of a two-dimensional array. They may share its memory."""
    rows, length = block.shape[0], block.shape[1] if block.size else 0
    indices = np.tile(np.arange(length, dtype=index_type(block.shape[1])), rows)
    return block.ravel(), indices, np.arange(rows + 1, dtype=index_type(block.size)) * length


def from_dense(block: np.ndarray, keep_zeros: bool) -> csr_array:
    """A two-dimensional array as CSR."""
    shape = block.shape[0], block.shape[1]
    if keep_zeros or not block.size:
        return csr_of(*every_entry(block), shape)
    stored = is_stored(block)
    indptr = np.concatenate([[0], np.cumsum(np.count_nonzero(stored, axis=1))])
    columns = np.broadcast_to(np.arange(shape[1], dtype=index_type(shape[1])), shape)
    return csr_of(block[stored], columns[stored], indptr, shape)


def entries_between(rows: csr_array, first_row: int, start: int, stop: int) -> Entries:
    """The entries at positions start..stop as triplets, with rows numbered from `first_row`."""
    return Entries(
        owners(rows.indptr, start, stop) + first_row, rows.indices[start:stop], rows.data[start:stop]
    )


def best_first(rows: csr_array) -> csr_array:
    """Each row's entries from the greatest, with ties in their order and NaN last."""
    falling = -rows.data if rows.dtype.kind == "f" else ~rows.data
    order, lengths = np.arange(rows.nnz), np.diff(rows.indptr)
    by_length = np.argsort(lengths, kind="stable")
    # Rows of one length are sorted together, which is quicker than a sort by row and value.
    for alike in np.split(by_length, np.flatnonzero(np.diff(lengths[by_length])) + 1) if rows.nnz else ():
        starts = rows.indptr[alike, None]
        places = starts + np.arange(lengths[alike[0]])
        order[places] = starts + np.argsort(falling[places], kind="stable")
    return csr_of(rows.data[order], rows.indices[order], rows.indptr, rows.shape)


def check_indptr(where: object, indptr: np.ndarray, entries: int) -> None:
    """Raise a ValueError if offsets fall, or point outside the entries."""
    if indptr[0] < 0 or indptr[-1] > entries or (indptr[1:] < indptr[:-1]).any():
        raise ValueError(
            f"{where}: its indptr must rise from 0 to at most its {entries:,} entries, and does not"
        )


def check_indices(where: object, indices: np.ndarray, size: int, axis: str) -> None:
    """Refuse indices that are out of range."""
    if (position := first_outside(indices, 0, size)) is not None:
        raise ValueError(
            f"{where}: the {axis} index {indices[position]} is out of range for {size:,} {axis}s"
        )


def repeats(rows: csr_array) -> np.ndarray:
    """Which entries of sorted rows have the position of the entry before them."""
    same = np.zeros(rows.nnz + 1, bool)
    np.equal(rows.indices[1:], rows.indices[:-1], out=same[1:-1])
    same[rows.indptr] = False
    return same[:-1]


def canonical(where: object, rows: csr_array, duplicates: str | None) -> csr_array:
    """Sort rows in place, and merge repeated entries by a rule. With no rule they stay."""
    if rows.has_canonical_format:
        return rows
    values = rows.data
    if duplicates == "one":  # The sort is not stable, so it carries each entry's place in the file.
        rows.data = np.arange(values.size)
    rows.sort_indices()
    repeated = repeats(rows)
    if duplicates is None or not repeated.any():
        data = values[rows.data] if duplicates == "one" else rows.data
        return csr_of(data, rows.indices, rows.indptr, rows.shape)
    starts = np.flatnonzero(~repeated)
    if duplicates == "one":
        data = values[np.minimum.reduceat(rows.data, starts)]
    else:
        data = _merged(where, rows.data, starts, duplicates)
    return csr_of(data, rows.indices[starts], np.searchsorted(starts, rows.indptr), rows.shape)


def _merged(where: object, values: np.ndarray, starts: np.ndarray, duplicates: str) -> np.ndarray:
    if duplicates != "sum" and values.dtype.kind == "c":
        raise ValueError(f"{where}: complex values have no order, so repeated ones have no {duplicates}")
    with np.errstate(all="ignore"):
        merged = _MERGES[duplicates].reduceat(values, starts, dtype=values.dtype)
    if duplicates == "sum" and values.dtype.kind in "iu":
        # A sum that wrapped is off by a multiple of the type's range, far more than floats round by.
        error = np.abs(np.add.reduceat(values, starts, dtype=np.float64) - merged)
        if error.max() > 2.0 ** (8 * values.itemsize - 1):
            raise OverflowError(f"{where}: repeated entries add up to more than {values.dtype} holds")
    return merged


def bucket_sort(
    keys: Sequence[np.ndarray],
    first: int,
    count: int,
    parts: Sequence[Sequence[np.ndarray]],
    out: Sequence[np.ndarray],
    threads: int,
) -> np.ndarray:
    """Copy the parts' arrays to `out` by a stable counting sort on their keys, and return the `indptr`."""
    keys = [np.ascontiguousarray(some) for some in keys]
    starts = bucket_cursors(keys, first, count, index_type(out[0].size))

    def moves() -> Iterator[Callable[[], None]]:
        for part_keys, part in zip(keys, parts, strict=True):
            if size := part_keys.size:
                slots = np.empty(size, np.intp)
                consecutive = assign_slots(part_keys, first, starts, slots)
                yield partial(_move, part, out, slice(slots[0], slots[0] + size) if consecutive else slots)

    run_all(moves(), threads if len(parts) > 2 else 1)
    return starts


def _move(part: Sequence[np.ndarray], out: Sequence[np.ndarray], slots: np.ndarray | slice) -> None:
    for target, array in zip(out, part, strict=True):
        target[slots] = array


def from_entries(
    parts: Sequence[Entries], first_row: int, shape: Shape, dtype: np.dtype, threads: int = 1
) -> csr_array:
    """COO to CSR: the rows that hold these entries, each row in the order given."""
    nnz = sum(part.rows.size for part in parts)
    indices, data = empty(nnz, index_type(max(*shape, nnz))), empty(nnz, dtype)
    keys, rest = [part.rows for part in parts], [(part.columns, part.values) for part in parts]
    indptr = bucket_sort(keys, first_row, shape[0], rest, (indices, data), threads)
    return csr_of(data, indices, indptr, shape)


def mirror_image(entries: Entries, symmetry: str) -> tuple[Entries, np.ndarray]:
    """The entries that a symmetry implies, and which of the given ones each comes from."""
    origins = np.flatnonzero(entries.rows != entries.columns)
    rows, columns, values = entries if origins.size == entries.rows.size else entries.take(origins)
    if symmetry == "skew-symmetric":
        values = -values
    return Entries(columns, rows, values.conj() if symmetry == "hermitian" else values), origins
