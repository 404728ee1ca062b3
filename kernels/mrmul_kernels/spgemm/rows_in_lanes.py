"""Rows in lanes: a SPA for a group of 8 neighbouring rows of A, one to each lane of a vector.

For each k in the union of the group's columns, each entry of B's row k updates its column's 8 sums at once. The
group's pattern is found once, and a transposition turns the sums back into rows. It suits rows that overlap:
meshes, finite elements, blocks, and rows that are nearly full.
"""

from typing import NamedTuple

import numpy as np

from mrmul_kernels.compiler.bits import u8
from mrmul_kernels.compiler.jit import Compiled, helper, inlined
from mrmul_kernels.compiler.pointers import Pointer, keep_apart, length_of, opaque, prefetch_run
from mrmul_kernels.compiler.semiring import Scalar, TypedSemiring, add, has_values, identity, multiply
from mrmul_kernels.compiler.simd import Vector, append_where, load, select, splat, store, store_transposed
from mrmul_kernels.csr.matrix import Csr, find_column, spread
from mrmul_kernels.memory import Shapes
from mrmul_kernels.spgemm.hybrid import ROWS, Hybrid, multiply_rows
from mrmul_kernels.spgemm.spa_flags import FLAGS, find_flags, find_in_block
from mrmul_kernels.spgemm.symbolic import same_columns

GROUP = 8
_LEAST_WINDOW, _MOST_WINDOW = 2**17, 2**18


class RowsInLanes(NamedTuple):
    """Sums for a window of columns, which starts at the group's first. Each group leaves it as it found it.

    It serves twice for a group: to merge its rows of A, and then to sum its rows of the result.
    """

    hybrid: Hybrid
    """For a group that is wider than the window."""
    sums: np.ndarray
    flags: np.ndarray
    """For each column, the mask of the lanes that have it."""
    marks: np.ndarray
    """For each block of flags, whether any is set."""
    blocks: np.ndarray
    listed: np.ndarray
    """The columns that the group has, in order. `masks` and `taken` hold their flags and sums."""
    masks: np.ndarray
    taken: np.ndarray


def rows_in_lanes_arrays(dtype: np.dtype, b: Csr) -> Shapes:
    """The arrays of a `RowsInLanes`."""
    window = min(max(b.rows, b.columns), max(b.nnz // 8, _LEAST_WINDOW), _MOST_WINDOW) + 2 * FLAGS
    return {
        "marks": (window // FLAGS + FLAGS, np.uint8),
        **dict.fromkeys(("flags", "masks"), (window, np.uint8)),
        "blocks": (window // FLAGS + FLAGS, np.int32),
        "listed": (window, np.int32),
        **dict.fromkeys(("sums", "taken"), (GROUP * window, dtype)),
    }


@inlined
def sample_fill(a: Csr, b: Csr, rows: int, samples: int) -> float:
    """The flops that one update would do, judged by some evenly spread entries of A."""
    flops = updates = 1e-9
    for sample in range(samples):
        entry = a.indptr[0] + spread(sample, a.indptr[rows] - a.indptr[0])
        inner, first = a.indices[entry], (find_column(a.indptr, 0, rows, entry + 1) - 1) & -GROUP
        sharing = 0
        for row in range(first, min(first + GROUP, rows)):
            at = find_column(a.indices, a.indptr[row], a.indptr[row + 1], inner)
            sharing += at < a.indptr[row + 1] and a.indices[at] == inner
        length = b.indptr[inner + 1] - b.indptr[inner]
        flops, updates = flops + length, updates + length / sharing
    return flops / updates


@ROWS.of(RowsInLanes)
def _rows(lanes: RowsInLanes, semiring: TypedSemiring, a: Csr, b: Csr, row_flops: Pointer, first: int,
          stop: int, out: Csr, end: int) -> int:  # fmt: skip
    while first < stop:
        after = _end_of_group(a, row_flops, first, stop)
        count, low, width = _merge_rows(lanes, semiring, a, b, first, after)
        if count and _fits(lanes, width):
            _scatter(lanes, semiring, b, count, low)
            end = _drain(lanes, semiring, _list_flagged(lanes, width), low, first, after, out, end)
        else:
            end = multiply_rows(lanes.hybrid, semiring, a, b, row_flops, first, after, out, end)
        first = after
    return end


@inlined
def _end_of_group(a: Csr, row_flops: Pointer, first: int, stop: int) -> int:
    """A group ends early rather than part rows of one pattern, as the unknowns of a node have."""
    cut = whole = min(first + GROUP, stop)
    while first + GROUP // 2 < cut < stop and row_flops[cut] and _look_alike(a, cut - 1, cut):
        cut -= 1
    return cut if cut > first + GROUP // 2 else whole


@inlined
def _look_alike(matrix: Csr, row: int, other: int) -> bool:
    """Whether two rows have one length and one first column. The second is not empty, nor before the first."""
    start, other_start = matrix.indptr[row], matrix.indptr[other]
    is_as_long = matrix.indptr[row + 1] - start == matrix.indptr[other + 1] - other_start
    return is_as_long & (matrix.indices[start] == matrix.indices[other_start])


@inlined
def _fits(lanes: RowsInLanes, width: int) -> bool:
    return width + 2 * FLAGS <= length_of(lanes.flags)


@inlined
def _flag(lanes: RowsInLanes, at: int, mask: int) -> None:
    lanes.flags[at] |= mask
    lanes.marks[at >> 6] = 1


@helper
def _list_flagged(lanes: RowsInLanes, width: int) -> int:
    """Move the flags that are set to `listed` and `masks`, and count them."""
    keep_apart()
    blocks, count = find_flags(lanes.marks, 0, (width >> 6) + 1, lanes.blocks, 0, True), 0
    for block in range(blocks):
        base = FLAGS * lanes.blocks[block]
        count = find_in_block(lanes.flags, base, lanes.listed, count, False)
    for at in range(count):
        place = lanes.listed[opaque(at)]
        lanes.masks[at], lanes.flags[place] = lanes.flags[place], 0
    return count


@inlined
def _take(lanes: RowsInLanes, semiring: TypedSemiring, listed: int) -> Vector:
    at = GROUP * lanes.listed[listed]
    totals = load(lanes.sums, at, GROUP)
    store(lanes.sums, at, splat(identity(semiring), GROUP))
    return totals


@helper
def _merge_rows(
    lanes: RowsInLanes, semiring: TypedSemiring, a: Csr, b: Csr, first: int, stop: int
) -> tuple[int, int, int]:
    """List the rows of B that a group meets, with a vector of A's values for each.

    Returns how many there are, or 0 if they do not fit, and the first and the width of their columns.
    """
    keep_apart()
    low, high = a.columns, 0
    for row in range(first, stop):
        if a.indptr[opaque(row)] < a.indptr[row + 1]:
            low, high = min(low, a.indices[a.indptr[row]]), max(high, a.indices[a.indptr[row + 1] - 1])
    if high < low or not _fits(lanes, high - low):
        return 0, 0, 0
    for row in range(first, stop):
        for entry in range(a.indptr[row], a.indptr[row + 1]):
            at = a.indices[opaque(entry)] - low
            lanes.sums[GROUP * at + row - first] = a.values[entry]
            _flag(lanes, at, 1 << (row - first))
    count, least, most = 0, b.columns, 0
    for at in range(_list_flagged(lanes, high - low)):
        store(lanes.taken, GROUP * count, _take(lanes, semiring, at))
        inner = lanes.listed[at] + low
        start, end = b.indptr[inner], b.indptr[inner + 1]
        if start < end:
            prefetch_run(b.values, start, 16)
            least, most = min(least, b.indices[start]), max(most, b.indices[end - 1])
            lanes.listed[count], lanes.masks[count] = inner, lanes.masks[at]
            count += 1
    return count, least, most - least


@inlined
def _add(semiring: TypedSemiring, totals: Vector, mask: int, scales: Vector, value: Scalar) -> Vector:
    # The other lanes cannot just have a scale of 0, since 0 × inf is NaN.
    products = multiply(semiring, scales, splat(value, GROUP))
    return add(semiring, totals, select(mask, products, splat(identity(semiring), GROUP)))


def _updater(depth: int) -> Compiled:
    @inlined
    def update(lanes: RowsInLanes, semiring: TypedSemiring, b: Csr, first: int, low: int) -> int:
        """Add `depth` listed rows of B that have one pattern, and return the next."""
        second, third = first + min(1, depth - 1), first + depth - 1
        at, end = b.indptr[lanes.listed[first]], b.indptr[lanes.listed[first] + 1]
        to_second, to_third = b.indptr[lanes.listed[second]] - at, b.indptr[lanes.listed[third]] - at
        masks = lanes.masks[first], lanes.masks[second], lanes.masks[third]
        scales = (
            load(lanes.taken, GROUP * first, GROUP),
            load(lanes.taken, GROUP * second, GROUP),
            load(lanes.taken, GROUP * third, GROUP),
        )
        while at < end:
            place = b.indices[at] - low
            if has_values(semiring):
                totals = load(lanes.sums, GROUP * place, GROUP)
                totals = _add(semiring, totals, masks[0], scales[0], b.values[at])
                if depth > 1:
                    totals = _add(semiring, totals, masks[1], scales[1], b.values[at + to_second])
                if depth > 2:
                    totals = _add(semiring, totals, masks[2], scales[2], b.values[at + to_third])
                store(lanes.sums, GROUP * place, totals)
            _flag(lanes, place, masks[0] | masks[1] | masks[2])
            at = opaque(at + 1)
        return first + depth

    return update


_update_1, _update_2, _update_3 = map(_updater, (1, 2, 3))


@helper
def _scatter(lanes: RowsInLanes, semiring: TypedSemiring, b: Csr, count: int, low: int) -> None:
    """Add the listed rows of B to the sums, in rising order."""
    keep_apart()
    at = 0
    while at < count:
        alike, inner = 1, lanes.listed[at]
        while (
            alike < min(3, count - at)
            and _look_alike(b, inner, lanes.listed[at + alike])
            and same_columns(b.indptr, b.indices, inner, lanes.listed[at + alike])
        ):
            alike += 1
        if alike == 1:
            at = _update_1(lanes, semiring, b, at, low)
        elif alike == 2:
            at = _update_2(lanes, semiring, b, at, low)
        else:
            at = _update_3(lanes, semiring, b, at, low)


@helper
def _drain(lanes: RowsInLanes, semiring: TypedSemiring, count: int, low: int, first: int, stop: int, out: Csr,
           end: int) -> int:  # fmt: skip
    """Move the listed sums to rows first..stop of `out`, from `end` on, and return the new end."""
    keep_apart()
    store(lanes.masks, count, splat(u8(0), GROUP))
    store(lanes.listed, count, splat(np.int32(0), GROUP))
    for at in range(0, count * has_values(semiring), GROUP):
        square = (
            _take(lanes, semiring, at), _take(lanes, semiring, at + 1),
            _take(lanes, semiring, at + 2), _take(lanes, semiring, at + 3),
            _take(lanes, semiring, at + 4), _take(lanes, semiring, at + 5),
            _take(lanes, semiring, at + 6), _take(lanes, semiring, at + 7),
        )  # fmt: skip
        store_transposed(lanes.taken, GROUP * at, square)
    for lane in range(stop - first):
        at = 0
        while at < count:
            mask = load(lanes.masks, at, GROUP) & (1 << lane) != 0
            totals = load(lanes.taken, GROUP * (at + lane), GROUP)
            append_where(
                out.values, end, totals if has_values(semiring) else add(semiring, totals, totals), mask
            )
            end = append_where(out.indices, end, load(lanes.listed, at, GROUP) + low, mask)
            at = opaque(at + GROUP)
        out.indptr[first + lane + 1] = end
    return end
