"""Bitonic sorting networks in vector registers, generated while a kernel compiles.

A network is a list of stages, each of which pairs every element with one other. The generator tracks which
element sits in which lane, and shuffles only as much as it takes to line the pairs up across two registers.
A stage whose pairs already face each other is then just a minimum and a maximum.
"""

from __future__ import annotations

from collections import defaultdict
from typing import Any, NamedTuple

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from mrmul_kernels.compiler.cpu import AVX512
from mrmul_kernels.compiler.pointers import I32, I64, call
from mrmul_kernels.compiler.simd import emit_load, emit_store, emit_store_where, shuffled


class _Register(NamedTuple):
    value: Any
    elements: list[int]


def _picked(builder: Any, first: _Register, second: _Register, elements: list[int]) -> _Register:
    held = first.elements + second.elements
    return _Register(shuffled(builder, first.value, second.value, map(held.index, elements)), elements)


def _facing_pairs(builder: Any, registers: list[_Register], bit: int) -> list[tuple[_Register, _Register]]:
    """The registers in pairs, with elements that differ in `bit` in the same lane."""
    home = {element: register for register in registers for element in register.elements}
    if home[0] is home[bit]:
        ordered = sorted(registers, key=lambda register: min(register.elements))
        couples = list(zip(ordered[::2], ordered[1::2], strict=True))
        lefts = [sorted(e for e in one.elements + other.elements if not e & bit) for one, other in couples]
    else:
        partnered = ((register, home[register.elements[0] ^ bit]) for register in registers)
        couples = [(one, other) for one, other in partnered if min(one.elements) < min(other.elements)]
        lefts = [one.elements for one, _ in couples]
    return [
        (_picked(builder, *couple, left), _picked(builder, *couple, [element ^ bit for element in left]))
        for couple, left in zip(couples, lefts, strict=True)
    ]


def _exchange(builder: Any, registers: list[_Register], run: int, bit: int) -> list[_Register]:
    """One stage of the merge that leaves runs of length `run` rising and falling in turn."""
    exchanged = []
    for left, right in _facing_pairs(builder, registers, bit):
        kind = left.value.type
        lows = [element | bit if element & run else element & ~bit for element in left.elements]
        for name, elements in (("umin", lows), ("umax", [element ^ bit for element in lows])):
            value = call(builder, f"llvm.{name}.v{kind.count}i32", kind, left.value, right.value)
            exchanged.append(_Register(value, elements))
    return exchanged


def _in_order(builder: Any, registers: list[_Register]) -> list[Any]:
    """The vectors of elements 0, 1, 2, …, by halving the registers on each high bit in turn."""
    if len(registers) == 1:
        return [_picked(builder, registers[0], registers[0], sorted(registers[0].elements)).value]
    half = len(registers) * len(registers[0].elements) // 2
    if len({element & half for element in registers[0].elements}) > 1:
        ordered = sorted(registers, key=lambda register: min(register.elements))
        registers = [
            _picked(builder, one, other, [e for e in one.elements + other.elements if e & half == side])
            for one, other in zip(ordered[::2], ordered[1::2], strict=True)
            for side in (0, half)
        ]
    sides = defaultdict(list)
    for register in registers:
        sides[register.elements[0] & half].append(register)
    return _in_order(builder, sides[0]) + _in_order(builder, sides[half])


def _inside(builder: Any, length: Any, first: int, lanes: int) -> Any:
    """The mask of the lanes, numbered from `first`, that are under `length`."""
    left = call(builder, "llvm.smax.i64", I64, builder.sub(length, I64(first)), I64(0))
    return builder.sub(builder.shl(I64(1), call(builder, "llvm.smin.i64", I64, left, I64(lanes))), I64(1))


def _network(size: int, merges_only: bool) -> Any:
    lanes = min(size // 2, 16 if AVX512 else 8)
    count = size // lanes
    kind = ir.VectorType(I32, lanes)

    def emit(context: Any, builder: Any, _: Any, args: Any) -> None:
        target, to, source, start, length = args
        masks = [_inside(builder, length, index * lanes, lanes) for index in range(count)]
        registers = []
        for index, mask in enumerate(masks):
            at = builder.add(start, I64(index * lanes))
            value = emit_load(context, builder, kind, source, at, mask, kind([-1] * lanes))
            # Unsorted input may be numbered at will. Numbered across the registers, the most frequent
            # stages need no shuffle.
            elements = range(index * lanes, (index + 1) * lanes) if merges_only else range(index, size, count)
            registers.append(_Register(value, list(elements)))
        depth = size.bit_length() - 1
        for level in [depth] if merges_only else range(1, depth + 1):
            for step in reversed(range(level)):
                registers = _exchange(builder, registers, 1 << level, 1 << step)
        for index, (vector, mask) in enumerate(zip(_in_order(builder, registers), masks, strict=True)):
            emit_store_where(context, builder, target, builder.add(to, I64(index * lanes)), vector, mask)

    @intrinsic
    def network(_: Any, target: Any, to: Any, source: Any, start: Any, length: Any) -> Any:
        return types.none(target, types.int64, source, types.int64, types.int64), emit

    return network


# Each takes (target, to, source, start, length), and sorts up to its size of 32-bit keys, as unsigned.
sort_8, sort_16, sort_32, sort_64, sort_128 = (_network(8 << step, merges_only=False) for step in range(5))
merge_128 = _network(128, merges_only=True)
"""Sorts keys that, filled up with infinite ones, rise and then fall, or are a rotation of such."""


@intrinsic
def exchange_16(_: Any, keys: Any, low: Any, high: Any, stop: Any, mirrored: Any) -> Any:
    """Order 16 keys at `low` against 16 at `high`, lane by lane or, if `mirrored`, first against last.

    Keys from `stop` on count as infinite.
    """
    kind = ir.VectorType(I32, 16)

    def emit(context: Any, builder: Any, _: Any, args: Any) -> None:
        def turned(vector: Any) -> Any:
            return builder.select(args[4], shuffled(builder, vector, vector, range(15, -1, -1)), vector)

        inside = _inside(builder, builder.sub(args[3], args[2]), 0, 16)
        left = emit_load(context, builder, kind, args[0], args[1], I64(0xFFFF), kind(None))
        right = turned(emit_load(context, builder, kind, args[0], args[2], inside, kind([-1] * 16)))
        smaller, larger = (
            call(builder, f"llvm.{name}.v16i32", kind, left, right) for name in ("umin", "umax")
        )
        emit_store(context, builder, args[0], args[1], smaller)
        emit_store_where(context, builder, args[0], args[2], turned(larger), inside)

    return types.none(keys, types.int64, types.int64, types.int64, types.boolean), emit
