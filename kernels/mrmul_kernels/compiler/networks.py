"""Bitonic sorting networks in vector registers, generated while a kernel compiles.

A network is a list of stages, each of which pairs every element with one other. The generator tracks which
element sits in which lane, and shuffles only as much as it takes to line the pairs up across two registers.
A stage whose pairs already face each other is then just a minimum and a maximum.
"""

from collections import defaultdict
from typing import NamedTuple

from llvmlite import ir
from numba import types

from mrmul_kernels.compiler.cpu import AVX512
from mrmul_kernels.compiler.intrinsics import GIVEN, I32, I64, INT, VOID, Builder, intrinsic
from mrmul_kernels.compiler.jit import Compiled
from mrmul_kernels.compiler.pointers import read, write
from mrmul_kernels.compiler.simd import low_bits, read_where, repeated, shuffled, suffix, write_where


class _Register(NamedTuple):
    """A vector, and which element of the network each of its lanes holds."""

    value: ir.Value
    elements: list[int]


def _min_and_max(builder: Builder, left: ir.Value, right: ir.Value) -> list[ir.Value]:
    return [
        builder.call_named(f"llvm.{name}.{suffix(left.type)}", left.type, left, right)
        for name in ("umin", "umax")
    ]


def _picked(builder: Builder, first: _Register, second: _Register, elements: list[int]) -> _Register:
    held = first.elements + second.elements
    return _Register(shuffled(builder, map(held.index, elements), first.value, second.value), elements)


def _facing_pairs(
    builder: Builder, registers: list[_Register], bit: int
) -> list[tuple[_Register, _Register]]:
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


def _exchange(builder: Builder, registers: list[_Register], run: int, bit: int) -> list[_Register]:
    """One stage of the merge that leaves runs of length `run` rising and falling in turn."""
    exchanged = []
    for left, right in _facing_pairs(builder, registers, bit):
        lows = [element | bit if element & run else element & ~bit for element in left.elements]
        smaller, larger = _min_and_max(builder, left.value, right.value)
        exchanged += [_Register(smaller, lows), _Register(larger, [element ^ bit for element in lows])]
    return exchanged


def _in_order(builder: Builder, registers: list[_Register]) -> list[ir.Value]:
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


class _Window(NamedTuple):
    """The lanes of a vector, numbered from `first`, that are under `length`.

    Only AVX-512 masks memory cheaply. Elsewhere whole vectors are read, blended and written.
    """

    builder: Builder
    length: ir.Value
    first: int
    lanes: int

    def _mask(self) -> ir.Value:
        builder = self.builder
        left = builder.call_named("llvm.smax.i64", I64, builder.sub(self.length, I64(self.first)), I64(0))
        return low_bits(builder, builder.call_named("llvm.smin.i64", I64, left, I64(self.lanes)))

    def _blend(self, inside: ir.Value, keys: ir.Value, at: ir.Value, outside: ir.Value) -> ir.Value:
        builder, kind = self.builder, ir.VectorType(I32, self.lanes)
        held, numbers = (
            read(builder, kind, keys, at, self.lanes),
            kind(list(range(self.first, self.first + self.lanes))),
        )
        flags = builder.icmp_signed(
            "<", numbers, repeated(builder, builder.trunc(self.length, I32), self.lanes)
        )
        # The fence keeps LLVM from seeing a masked store here, which is very slow on AMD's cores.
        floats = ir.VectorType(ir.FloatType(), self.lanes)
        fenced = builder.call_named(
            f"llvm.arithmetic.fence.{suffix(floats)}", floats, builder.bitcast(held, floats)
        )
        held = builder.bitcast(fenced, kind)
        return builder.select(flags, inside or held, outside or held)

    def read(self, keys: ir.Value, at: ir.Value) -> ir.Value:
        """Emit a load, with infinite keys in the other lanes."""
        infinite = ir.VectorType(I32, self.lanes)([-1] * self.lanes)
        return (
            read_where(self.builder, keys, at, self._mask(), infinite)
            if AVX512
            else self._blend(None, keys, at, infinite)
        )

    def write(self, keys: ir.Value, at: ir.Value, vector: ir.Value) -> None:
        """Emit a store that leaves the keys in the other lanes as they are."""
        if AVX512:
            write_where(self.builder, keys, at, vector, self._mask())
        else:
            write(self.builder, keys, at, self._blend(vector, keys, at, None))


def _network(size: int, merges_only: bool) -> Compiled:
    lanes = min(size // 2, 16 if AVX512 else 8)
    count = size // lanes

    @intrinsic(VOID, GIVEN, INT, GIVEN, INT, INT)
    def network(
        builder: Builder, target: ir.Value, to: ir.Value, source: ir.Value, start: ir.Value, length: ir.Value
    ) -> None:
        windows = [_Window(builder, length, index * lanes, lanes) for index in range(count)]
        registers = []
        for index, window in enumerate(windows):
            value = window.read(source, builder.add(start, I64(window.first)))
            # Unsorted input may be numbered at will. Numbered across the registers, the most frequent
            # stages need no shuffle.
            elements = range(index * lanes, (index + 1) * lanes) if merges_only else range(index, size, count)
            registers.append(_Register(value, list(elements)))
        depth = size.bit_length() - 1
        for level in [depth] if merges_only else range(1, depth + 1):
            for step in reversed(range(level)):
                registers = _exchange(builder, registers, 1 << level, 1 << step)
        for vector, window in zip(_in_order(builder, registers), windows, strict=True):
            window.write(target, builder.add(to, I64(window.first)), vector)

    return network


# Each takes (target, to, source, start, length), and sorts up to its size of 32-bit keys, as unsigned.
# Both arrays must have room for that size.
sort_8, sort_16, sort_32, sort_64, sort_128 = (_network(8 << step, merges_only=False) for step in range(5))
merge_128 = _network(128, merges_only=True)
"""Sorts keys that, filled up with infinite ones, rise and then fall, or are a rotation of such."""


@intrinsic(VOID, GIVEN, INT, INT, INT, types.boolean)
def exchange_16(
    builder: Builder, keys: ir.Value, low: ir.Value, high: ir.Value, stop: ir.Value, mirrored: ir.Value
) -> None:
    """Order 16 keys at `low` against 16 at `high`, lane by lane or, if `mirrored`, first against last.

    Keys from `stop` on count as infinite.
    """
    kind = ir.VectorType(I32, 16)

    def turned(vector: ir.Value) -> ir.Value:
        return builder.select(mirrored, shuffled(builder, range(15, -1, -1), vector), vector)

    inside = _Window(builder, builder.sub(stop, high), 0, 16)
    left = read(builder, kind, keys, low, 16)
    right = turned(inside.read(keys, high))
    smaller, larger = _min_and_max(builder, left, right)
    write(builder, keys, low, smaller)
    inside.write(keys, high, turned(larger))
