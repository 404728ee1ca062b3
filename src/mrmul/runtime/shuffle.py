"""The shuffle: typed buffers between ranks, by Alltoallv in bounded rounds."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from mrmul.runtime.budget import parse_size
from mrmul.runtime.comm import Group
from mrmul_kernels.memory import empty

Buffers = tuple[np.ndarray, ...]
"""One-dimensional arrays that travel together. The runtime never looks into them."""

# Counts and offsets are in units of this many bytes, which keeps every array aligned and lets 32-bit
# offsets reach 128 GiB.
_UNIT = 64


class Message(NamedTuple):
    """A buffers, with a small label that tells the receiver what it is."""

    label: Any
    buffers: Buffers


def buffer_bytes(buffers: Buffers) -> int:
    """The size of a buffers's contents."""
    return sum(array.nbytes for array in buffers)


def shuffle(group: Group, outbox: Sequence[Sequence[Message]]) -> list[list[Message]]:
    """Send the messages in `outbox[r]` to rank r, and return those from each rank. Collective.

    A rank's messages to itself are not copied.
    """
    if group.size == 1:
        return [list(outbox[0])]
    remote = [() if rank == group.rank else messages for rank, messages in enumerate(outbox)]
    streams = [[array for message in messages for array in message.buffers] for messages in remote]
    sending = [sum(_units(array.nbytes) for array in stream) for stream in streams]
    longest = max(sending)
    manifests = group.alltoall(
        [
            (
                longest,
                units,
                [(label, [(a.dtype.str, a.size) for a in buffers]) for label, buffers in messages],
            )
            for units, messages in zip(sending, remote, strict=True)
        ]
    )
    receiving = np.array([units for _, units, _ in manifests])
    inbox = empty(int(receiving.sum()) * _UNIT, np.uint8)
    _run_rounds(group, streams, inbox, receiving, longest=max(units for units, _, _ in manifests))

    arrays = _unpack(inbox, [shape for *_, listed in manifests for _, shapes in listed for shape in shapes])
    received = [
        [Message(label, tuple(next(arrays) for _ in shapes)) for label, shapes in listed]
        for *_, listed in manifests
    ]
    received[group.rank] = list(outbox[group.rank])
    return received


def _run_rounds(
    group: Group, streams: list[list[np.ndarray]], inbox: np.ndarray, receiving: np.ndarray, longest: int
) -> None:
    assert group.comm is not None
    round_bytes = parse_size(os.environ.get("MRMUL_ROUND_BYTES") or min(2**20 * (group.size - 1), 2**26))
    step = max(1, min(longest, round_bytes // _UNIT // (group.size - 1)))
    staging = empty(step * _UNIT * (group.size - 1), np.uint8)
    slots = [step * (rank - (rank > group.rank)) if stream else 0 for rank, stream in enumerate(streams)]
    packers = [
        _pack(stream, staging[slot * _UNIT : (slot + step) * _UNIT])
        for stream, slot in zip(streams, slots, strict=True)
    ]
    starts = np.cumsum(receiving) - receiving
    with group.collective():
        for done in range(0, longest, step):
            packed = [next(packer, 0) for packer in packers]
            arrived = np.minimum(receiving, done)
            expected = np.minimum(receiving - arrived, step)
            group.comm.Alltoallv(
                (staging, (packed, slots), _unit_type()),
                (inbox, (expected.tolist(), (starts + arrived).tolist()), _unit_type()),
            )


def _pack(arrays: list[np.ndarray], slot: np.ndarray) -> Iterator[int]:
    """Copy the arrays through `slot`, yielding the units that it holds each time it must be sent."""
    filled = 0
    for array in arrays:
        rest = np.ascontiguousarray(array).view(np.uint8)
        while rest.size:
            piece, rest = rest[: slot.size - filled], rest[slot.size - filled :]
            slot[filled : filled + piece.size] = piece
            filled += _units(piece.size) * _UNIT
            if filled == slot.size:
                yield filled // _UNIT
                filled = 0
    yield filled // _UNIT


def _unpack(inbox: np.ndarray, shapes: list[tuple[str, int]]) -> Iterator[np.ndarray]:
    offset = 0
    for dtype, size in shapes:
        array = np.frombuffer(inbox.data, dtype, size, offset)
        offset += _units(array.nbytes) * _UNIT
        yield array


def _units(size: int) -> int:
    return -(-size // _UNIT)


@cache
def _unit_type() -> Any:
    from mpi4py import MPI

    return MPI.BYTE.Create_contiguous(_UNIT).Commit()
