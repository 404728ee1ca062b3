"""Masked SpGEMM by intersection, for a mask's short rows on a CPU with AVX-512.

The mask's columns and their sums stay in registers while the rows of B go by, so there is no workspace.
"""

import numpy as np

from mrmul_kernels.compiler.bits import popcount
from mrmul_kernels.compiler.cpu import AVX512, INTERSECT
from mrmul_kernels.compiler.intersect import look_up, permute
from mrmul_kernels.compiler.jit import Compiled, inlined
from mrmul_kernels.compiler.pointers import opaque, prefetch, prefetch_run
from mrmul_kernels.compiler.semiring import TypedSemiring, add, identity, lanes_of, multiply, semiring_flag
from mrmul_kernels.compiler.simd import LANES, append_where, first_lanes, load_where, select, splat
from mrmul_kernels.csr.matrix import Csr
from mrmul_kernels.spgemm.expand import look_ahead

LONGEST_MASK = 128 if INTERSECT else 32
_STEPS_PER_SEARCH = 256

can_match = semiring_flag(lambda semiring: AVX512 and semiring.is_vector)


def _matcher(width: int) -> Compiled:
    @inlined
    def match(semiring: TypedSemiring, a: Csr, b: Csr, mask: Csr, row: int, start: int, stop: int, out: Csr,
              end: int) -> tuple[int, int]:  # fmt: skip
        """`match_row` for up to `width` entries of the mask, from `start` on."""
        inside, lanes = first_lanes(stop - start, width), lanes_of(semiring, LANES)
        wanted = select(inside, load_where(mask.indices, start, inside, width), splat(np.int32(-1), width))
        totals, met, hits = splat(identity(semiring), lanes_of(semiring, width)), 0, 0
        distance = look_ahead(a, a.indptr[row + 1], 12)
        for entry in range(a.indptr[row], a.indptr[row + 1]):
            prefetch(b.indptr, a.indices[entry + 2 * distance])
            prefetch_run(b.indices, b.indptr[a.indices[entry + distance]], LANES)
            at, last = b.indptr[a.indices[entry]], b.indptr[a.indices[entry] + 1]
            while True:
                inside = first_lanes(last - at, LANES)
                columns = select(inside, load_where(b.indices, at, inside, LANES), splat(np.int32(-2), LANES))
                found, order = look_up(wanted, columns)
                is_met = opaque(found != 0)  # values that miss the mask need not be fetched
                values = permute(load_where(b.values, at * is_met, inside * is_met, lanes), order)
                totals = select(
                    found, add(semiring, totals, multiply(semiring, a.values[entry], values)), totals
                )
                met, hits, at = met | found, hits + popcount(found), at + LANES
                if at >= last:
                    break
                if last - at > _STEPS_PER_SEARCH * (mask.indptr[row + 1] - mask.indptr[row]):
                    return end, -1
        append_where(out.indices, end, wanted, met)
        return append_where(out.values, end, totals, met), hits

    return match


_match_16, _match_32 = _matcher(16), _matcher(32)


@inlined
def match_row(
    semiring: TypedSemiring, a: Csr, b: Csr, mask: Csr, row: int, out: Csr, end: int
) -> tuple[int, int]:
    """Append mask[row] ∘ (A[row]·B), and return the new end and the flops that landed in the mask.

    It gives up, with a negative count, at a row of B so long that it is better searched.
    """
    start, stop, hits = mask.indptr[row], mask.indptr[row + 1], 0
    while stop - start > LANES:
        end, more = _match_32(semiring, a, b, mask, row, start, stop, out, end)
        if more < 0:
            return end, more
        start, hits = start + 2 * LANES, hits + more
    if start < stop:
        end, more = _match_16(semiring, a, b, mask, row, start, stop, out, end)
        hits = more if more < 0 else hits + more
    return end, hits
