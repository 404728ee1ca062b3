"""Matching the labels of matrices. Labels are sorted, so a change of them keeps rows and entries in order."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.sparse import csr_array
lazy import pyarrow as pa
lazy import pyarrow.compute as pc

from mrmul.matrix.csr import keep_entries, no_entries, take_runs
from mrmul.matrix.row_bands import Labels, Listing, RowBands, holding, with_bands
from mrmul.matrix.scipy_csr import as_csr_array
from mrmul.matrix.validate import as_block


def as_labels(values: pa.Array | pa.ChunkedArray) -> pa.Array:
    """A column in the one type of its kind, so that any two of that kind can be compared."""
    if pa.types.is_dictionary(values.type):
        values = values.cast(values.type.value_type)
    if (
        pa.types.is_string(values.type)
        or pa.types.is_string_view(values.type)
        or pa.types.is_null(values.type)
    ):
        values = values.cast(pa.large_string())
    elif pa.types.is_integer(values.type) and values.type != pa.uint64():
        values = values.cast(pa.int64())
    elif pa.types.is_nested(values.type):
        raise ValueError(f"labels must be texts or numbers, not {values.type}")
    return values.combine_chunks() if isinstance(values, pa.ChunkedArray) else values


def first_missing(labels: pa.Array) -> int | None:
    """The position of the first label that is null, NaN or an empty text."""
    missing = labels.is_null(nan_is_null=True)
    if pa.types.is_large_string(labels.type):
        missing = pc.or_kleene(missing, pc.equal(pc.binary_length(labels), 0))
    return missing.index(True).as_py() if missing.true_count else None


def _places(labels: pa.Array, among: pa.Array) -> np.ndarray | None:
    """Where each label stands among others, or -1. None if the two are the same."""
    if labels is among or labels.equals(among):
        return None
    if not (len(labels) and len(among)):
        return np.full(len(labels), -1)
    if pa.types.is_integer(labels.type) and pa.types.is_integer(among.type) and labels.type != among.type:
        labels, among = (side.cast(pa.decimal128(20)) for side in (labels, among))
    if labels.type != among.type:
        raise ValueError(
            f"labels such as {labels[0].as_py()!r} cannot be matched with labels such as {among[0].as_py()!r}: "
            "give both one type. Ids in a text file are text"
        )
    return pc.index_in(labels, among).fill_null(-1).to_numpy().astype(np.int64)


def relabelled(matrix: RowBands, labels: Labels) -> RowBands:
    """The matrix on other labels. Entries whose label is not among them are dropped. Collective."""
    if matrix.transposed:
        return relabelled(matrix.T, labels[::-1]).T
    assert matrix.listing.labels is not None
    row_places, column_places = map(_places, matrix.listing.labels, labels, strict=True)
    height, width = map(len, labels)
    if row_places is None and column_places is None:
        return matrix
    row_places = np.arange(height) if row_places is None else row_places
    # A band also takes the new rows that follow its own.
    cuts = np.minimum.accumulate(np.append(np.where(row_places < 0, height, row_places), height)[::-1])[::-1]
    cuts[0] = 0

    def changed(first: int, rows: csr_array) -> csr_array:
        block, own = as_block(rows, rows.shape[1]), row_places[first : first + rows.shape[0]]
        if column_places is not None:
            block = keep_entries(block, column_places >= 0, by_column=True)
            block = block._replace(indices=column_places[block.indices].astype(np.int32), columns=width)
        runs = np.zeros((2, cuts[first + block.rows] - cuts[first]), block.indptr.dtype)
        runs[:, own[own >= 0] - cuts[first]] = block.indptr[:-1][own >= 0], block.indptr[1:][own >= 0]
        return as_csr_array(take_runs(block, *runs))

    result = with_bands(matrix, changed, width, matrix.dtype)
    if not matrix.shape[0]:
        empty = holding(0, as_csr_array(no_entries(height, width, matrix.dtype)))
        result = RowBands.of(matrix.group, width, matrix.dtype, [empty] * (matrix.group.rank == 0))
    return replace(result, listing=Listing(labels))


def labels_of(matrix: object) -> Labels | None:
    """The labels of a matrix's rows and columns, if it has any."""
    return matrix.listing.labels if isinstance(matrix, RowBands) else None


def check_labels(a: object, b: object, mask: object) -> bool:
    """Whether a product's inputs have labels. All must, or none."""
    have = {labels_of(side) is not None for side in (a, b, mask) if side is not None}
    if len(have) > 1:
        raise TypeError(
            "the operands and any mask must all be Labelled, or none: a Labelled's `matrix` has no labels"
        )
    return have.pop()


def joined_by_labels(a: Any, b: Any, mask: Any) -> tuple[RowBands, RowBands | None, Labels]:
    """A on the labels of B's rows, any mask on the labels of the product, and those labels. Collective."""
    (rows, _), (inner, columns) = a.listing.labels, b.listing.labels
    return relabelled(a, (rows, inner)), mask and relabelled(mask, (rows, columns)), (rows, columns)
