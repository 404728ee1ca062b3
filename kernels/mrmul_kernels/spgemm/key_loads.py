"""Counting what each reducer key of a grid receives and does."""

from __future__ import annotations

from typing import Any

from mrmul_kernels.compiler.jit import inlined, kernel
from mrmul_kernels.compiler.pointers import length_of, opaque, raw
from mrmul_kernels.csr.matrix import Csr, find_column

FROM_A, FROM_B, WORK, NEAR_A, NEAR_B = range(5)
MEASURES = 5


@kernel
def count_by_band(indptr: Any, indices: Any, cuts: Any, result: Csr) -> None:
    """result[k, y] = the entries of row k in columns cuts[y]..cuts[y + 1]."""
    rows, columns, out = raw(indptr), raw(indices), raw(result)
    end = out.indptr[0] = 0
    for row in range(indptr.size - 1):
        at, band = rows[row] + 0, 0
        while at < rows[row + 1]:
            band = find_column(raw(cuts), band + 1, cuts.size, columns[at] + 1) - 1
            after = find_column(columns, at, rows[row + 1], raw(cuts)[band + 1])
            out.indices[end], out.values[end] = band, after - at
            at, end = after, end + 1
        out.indptr[row + 1] = end


@inlined
def _count_inner(inner: Any, start: int, stop: int, times: Any) -> Any:
    """Count how often each inner index occurs. Returns whether to go through all, and else through these."""
    for at in range(start, stop):
        times[inner[at]] += 1
    is_dense = 2 * (stop - start) > length_of(times)
    return is_dense, length_of(times) if is_dense else stop - start


@kernel
def count_partners(inner: Any, starts: Any, b: Csr, inner_bands: Any, weights: Any, homes: Any, owners: Any,
                   zeros: Any, loads: Any) -> None:  # fmt: skip
    """loads[x, z, y, :] += the entries that meet a partner at key (x, y, z), and its multiply-adds.

    Row band x of A has the inner indices inner[starts[x] : starts[x + 1]], and `b` is from `count_by_band`.
    Inner index k counts weights[k] times. It is near the keys with owners[x, z, y] == homes[k].
    """
    bands, sums, times = raw(b), raw(loads), raw(zeros)
    _, depth, width, _ = loads.shape
    for x in range(starts.size - 1):
        is_dense, steps = _count_inner(raw(inner), starts[x], starts[x + 1], times)
        for step in range(steps):
            k = step if is_dense else raw(inner)[starts[x] + step]
            if not times[k]:
                continue
            once = 1.0 if weights is None else raw(weights)[k]
            each, times[k] = once * times[k], 0
            first_key = (x * depth + (0 if inner_bands is None else raw(inner_bands)[k])) * width
            for partner in range(bands.indptr[k], bands.indptr[k + 1]):
                key, count = first_key + bands.indices[partner], bands.values[partner]
                sums[key * MEASURES + FROM_A] += each
                sums[key * MEASURES + FROM_B] += once * count
                sums[key * MEASURES + WORK] += each * count
                if homes is not None and raw(owners)[key] == raw(homes)[k]:
                    sums[key * MEASURES + NEAR_A] += each
                    sums[key * MEASURES + NEAR_B] += once * count


@kernel
def count_row_bands(inner: Any, starts: Any, b_indptr: Any, zeros: Any, loads: Any) -> None:
    """`count_partners` for a grid of row bands alone, whose sums can stay in registers."""
    rows, times = raw(b_indptr), raw(zeros)
    for x in range(starts.size - 1):
        from_a = from_b = work = 0
        is_dense, steps = _count_inner(raw(inner), starts[x], starts[x + 1], times)
        for step in range(steps):
            k = opaque(step if is_dense else raw(inner)[starts[x] + step])
            length, each = rows[k + 1] - rows[k], times[k]
            from_a += each * (length > 0)
            from_b += length * (each > 0)
            work += each * length
            times[k] = 0
        loads[x, 0, 0, FROM_A], loads[x, 0, 0, FROM_B], loads[x, 0, 0, WORK] = from_a, from_b, work
