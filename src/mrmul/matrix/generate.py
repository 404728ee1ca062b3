"""Seeded test matrices. Random values lie in (0, 1], so no sum of them cancels."""

import math
from collections.abc import Sequence
from functools import reduce

import numpy as np
from scipy.sparse import coo_array, csr_array, diags_array, eye_array, kron

from mrmul.matrix.csr import distinct
from mrmul.matrix.scipy_csr import csr_of
from mrmul.runtime.memory import default_budget, format_size

_PEAK_BYTES_PER_ENTRY = 40  # the matrix, and the arrays from which it is drawn


def _check_size(entries: float, **sizes: int) -> None:
    """Refuse negative sizes, and more entries than the free memory holds."""
    for name, size in sizes.items():
        if size < 0:
            raise ValueError(f"{name.replace('_', ' ')} cannot be negative, and is {size}")
    if (needed := entries * _PEAK_BYTES_PER_ENTRY) > (free := default_budget(1)):
        raise MemoryError(
            f"generating this would take about {format_size(needed)}, and {format_size(free)} is free"
        )


def _with_values(
    indices: np.ndarray, indptr: np.ndarray, columns: int, random: np.random.Generator
) -> csr_array:
    return csr_of(1 - random.random(indices.size), indices, indptr, (indptr.size - 1, columns))


def uniform(rows: int, columns: int, per_row: int, seed: int = 0) -> csr_array:
    """A matrix with exactly `per_row` entries in each row, at uniformly random columns."""
    if per_row > columns:
        raise ValueError(f"a row of {columns:,} columns cannot have {per_row:,} entries")
    _check_size(rows * (per_row + 1), rows=rows, columns=columns, entries_a_row=per_row, seed=seed)
    random = np.random.default_rng(seed)
    if 4 * per_row > columns:  # redrawing the repeats would take many rounds
        picked = random.permuted(np.tile(np.arange(columns), (rows, 1)), axis=1)[:, :per_row]
    else:
        picked = random.integers(0, max(columns, 1), (rows, per_row))
    picked = np.sort(picked, axis=1)
    while (repeated := picked[:, 1:] == picked[:, :-1]).any():
        picked[:, 1:][repeated] = random.integers(0, columns, int(repeated.sum()))
        picked.sort(axis=1)
    return _with_values(picked.ravel(), np.arange(rows + 1) * per_row, columns, random)


def dense(rows: int, columns: int, seed: int = 0) -> csr_array:
    """A sparse matrix in which every entry is stored."""
    return uniform(rows, columns, columns, seed)


def rmat(scale: int, per_row: int = 16, seed: int = 0) -> csr_array:
    """An R-MAT power-law graph on 2^scale vertices: `per_row` edges drawn a vertex, with Graph500's odds."""
    if scale > 30:
        raise ValueError(f"the scale is the base-2 logarithm of the rows, at most 30, not {scale}")
    _check_size(2.0**scale * (per_row + 1), scale=scale, entries_a_row=per_row, seed=seed)
    random, size = np.random.default_rng(seed), 2**scale
    positions = np.zeros(size * per_row, np.int64)
    for bit in range(scale):
        quadrants = np.searchsorted([0.57, 0.76, 0.95], random.random(positions.size))
        positions |= (quadrants >> 1 << scale | quadrants & 1) << bit
    positions = distinct(positions)
    return _with_values(positions % size, positions.searchsorted(np.arange(size + 1) * size), size, random)


def stencil(sides: Sequence[int], points: int | None = None) -> csr_array:
    """The Laplacian of a mesh with these sides, by a star stencil or a box stencil.

    That is 5 or 9 points in two dimensions, and 7 or 27 in three.
    """
    star, box = 2 * len(sides) + 1, 3 ** len(sides)
    points = star if points is None else points
    if points not in (star, box):
        raise ValueError(f"a stencil in {len(sides)} dimensions has {star} or {box} points, not {points}")
    if min(sides) < 1:
        raise ValueError(f"a mesh's sides must be at least 1, not {min(sides)}")
    _check_size(math.prod(sides) * points)

    def product(factors: list[coo_array]) -> csr_array:
        return csr_array(reduce(lambda left, right: kron(left, right, "csr"), factors))

    same = [eye_array(side) for side in sides]
    near = [diags_array([1.0, 1.0, 1.0], offsets=[-1, 0, 1], shape=(side, side)) for side in sides]
    if points == box:
        neighbours = product(near) - product(same)
    else:
        axes = [product([*same[:at], near[at] - same[at], *same[at + 1 :]]) for at in range(len(sides))]
        neighbours = sum(axes[1:], axes[0])
    return csr_array((points - 1) * product(same) - neighbours)
