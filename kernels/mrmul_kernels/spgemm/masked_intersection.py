"""A row of a masked product whose mask is short, on a CPU with AVX-512.

The mask's columns and their sums stay in registers while the rows of B go by, so there is no workspace.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from mrmul_kernels.compiler.cpu import AVX512, INTERSECT
from mrmul_kernels.compiler.jit import Compiled, inlined
from mrmul_kernels.compiler.pointers import I32, I64, call, opaque, prefetch, prefetch_run
from mrmul_kernels.compiler.semiring import add, identity, lanes_of, multiply, ring_flag
from mrmul_kernels.compiler.simd import (
    LANES,
    Vector,
    append_where,
    emit_compress,
    first_lanes,
    load_where,
    popcount,
    select,
    shuffled,
    splat,
    to_mask,
)
from mrmul_kernels.spgemm.expand import look_ahead

LONGEST_MASK = 128 if INTERSECT else 32
_STEPS_PER_SEARCH = 256
_COLUMNS, _FLAGS = ir.VectorType(I32, LANES), ir.VectorType(ir.IntType(1), LANES)

can_match = ring_flag(lambda semiring: AVX512 and semiring.is_vector)


def _intersected(builder: Any, wanted: Any, columns: Any) -> tuple[Any, Any]:
    kind = ir.LiteralStructType([_FLAGS] * 2)
    both = call(builder, "llvm.x86.avx512.vp2intersect.d.512", kind, wanted, columns)
    found, used = (builder.extract_value(both, side) for side in (0, 1))
    lanes = emit_compress(builder, _COLUMNS(list(range(LANES))), to_mask(builder, used))
    return found, call(builder, "llvm.x86.avx512.mask.expand.v16i32", _COLUMNS, lanes, lanes, found)


def _searched(builder: Any, wanted: Any, columns: Any) -> tuple[Any, Any]:
    """A binary search in every lane at once."""
    lanes = _COLUMNS(0)
    for step in (8, 4, 2, 1):
        probes = _picked(builder, columns, builder.add(lanes, _COLUMNS(step - 1)))
        lanes = builder.select(
            builder.icmp_unsigned("<", probes, wanted), builder.add(lanes, _COLUMNS(step)), lanes
        )
    return builder.icmp_unsigned("==", _picked(builder, columns, lanes), wanted), lanes


def _picked(builder: Any, words: Any, order: Any) -> Any:
    return call(builder, "llvm.x86.avx512.permvar.si.512", _COLUMNS, words, order)


@intrinsic
def _look_up(_: Any, wanted: Any, columns: Any) -> Any:
    """The mask of the wanted columns that are among 16 others, and each one's lane there. Both lots are sorted."""
    result = types.Tuple([types.int64, wanted])

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        if not AVX512:  # never run
            return context.get_value_type(result)(None)
        find = _intersected if INTERSECT else _searched
        flags, orders = zip(
            *(find(builder, some, args[1]) for some in _parts(builder, args[0], LANES)), strict=True
        )
        found = to_mask(builder, _joined(builder, flags))
        return context.make_tuple(builder, result, [found, _joined(builder, orders)])

    return result(wanted, columns), emit


@intrinsic
def _permuted(_: Any, values: Any, order: Any) -> Any:
    """values[order], for 16 values."""
    result, bits = Vector(values.dtype, order.lanes if values.lanes > 1 else 1), values.dtype.bitwidth

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        kind = context.get_value_type(result)
        if not AVX512 or values.lanes == 1:  # never run
            return kind(None)
        if bits == 64:
            half = ir.VectorType(I64, 8)
            low, high = (builder.bitcast(part, half) for part in _parts(builder, args[0], 8))
            orders = (builder.zext(part, half) for part in _parts(builder, args[1], 8))
            parts = [call(builder, "llvm.x86.avx512.vpermi2var.q.512", half, low, o, high) for o in orders]
        else:
            words = (builder.bitcast if bits == 32 else builder.zext)(args[0], _COLUMNS)
            parts = [_picked(builder, words, order) for order in _parts(builder, args[1], LANES)]
        return (builder.bitcast if bits >= 32 else builder.trunc)(_joined(builder, parts), kind)

    return result(values, order), emit


def _parts(builder: Any, vector: Any, lanes: int) -> Iterator[Any]:
    return (
        shuffled(builder, vector, vector, range(at, at + lanes)) for at in range(0, vector.type.count, lanes)
    )


def _joined(builder: Any, parts: Sequence[Any]) -> Any:
    if len(parts) == 1:
        return parts[0]
    low, high = _joined(builder, parts[: len(parts) // 2]), _joined(builder, parts[len(parts) // 2 :])
    return shuffled(builder, low, high, range(2 * low.type.count))


def _matcher(width: int) -> Compiled:
    @inlined
    def match(
        semiring: Any, a: Any, b: Any, mask: Any, row: int, start: int, stop: int, out: Any, end: int
    ) -> Any:
        inside, lanes = first_lanes(stop - start, width), lanes_of(semiring, LANES)
        wanted = select(inside, load_where(mask.indices, start, inside, width), splat(np.int32(-1), width))
        totals, seen, hits = splat(identity(semiring), lanes_of(semiring, width)), 0, 0
        distance = look_ahead(a, a.indptr[row + 1], 12)
        for entry in range(a.indptr[row], a.indptr[row + 1]):
            prefetch(b.indptr, a.indices[entry + 2 * distance])
            prefetch_run(b.indices, b.indptr[a.indices[entry + distance]], LANES)
            at, last = b.indptr[a.indices[entry]], b.indptr[a.indices[entry] + 1]
            while True:
                inside = first_lanes(last - at, LANES)
                columns = select(inside, load_where(b.indices, at, inside, LANES), splat(np.int32(-2), LANES))
                found, order = _look_up(wanted, columns)
                is_met = opaque(found != 0)  # values that miss the mask need not be fetched
                values = _permuted(load_where(b.values, at * is_met, inside * is_met, lanes), order)
                totals = select(
                    found, add(semiring, totals, multiply(semiring, a.values[entry], values)), totals
                )
                seen, hits, at = seen | found, hits + popcount(found), at + LANES
                if at >= last:
                    break
                if last - at > _STEPS_PER_SEARCH * (mask.indptr[row + 1] - mask.indptr[row]):
                    return end, -1
        append_where(out.indices, end, wanted, seen)
        return append_where(out.values, end, totals, seen), hits

    return match


_match_16, _match_32 = _matcher(16), _matcher(32)


@inlined
def match_row(semiring: Any, a: Any, b: Any, mask: Any, row: int, out: Any, end: int) -> Any:
    """Append a row of ⟨mask⟩AB, and return the new end and how many terms landed in the mask.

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
