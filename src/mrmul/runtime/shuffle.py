"""The shuffle: typed buffers between ranks, by Alltoallv in bounded rounds."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from itertools import islice
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from mrmul.runtime.comm import Group
from mrmul.runtime.memory import parse_size
from mrmul_kernels.memory import empty

if TYPE_CHECKING:
    from mpi4py.MPI import Datatype

Buffers = tuple[np.ndarray, ...]
"""One-dimensional arrays that travel together. The runtime never looks into them."""

# Counts and offsets are in units of this many bytes, which keeps every array aligned and lets 32-bit
# offsets reach 128 GiB.
_UNIT = 64


class Message(NamedTuple):
    """Buffers, with a small label that tells the receiver what they are."""

    label: tuple[int, ...]
    buffers: Buffers


Mail = list[list[Message]]
"""The messages for each rank, or from each."""


class _Offer(NamedTuple):
    """What a receiver learns of a message before it travels."""

    label: tuple[int, ...]
    shapes: list[tuple[str, int]]
    """The type and length of each array."""
    units: int


def buffer_bytes(buffers: Buffers) -> int:
    """The size of the arrays' contents."""
    return sum(array.nbytes for array in buffers)


def shuffle(group: Group, outbox: Sequence[Sequence[Message]]) -> Mail:
    """Send the messages in `outbox[r]` to rank r, and return those from each rank. Collective."""
    return shuffle_some(group, list(map(list, outbox)), lambda offered: offered, False, math.inf)[0]


def shuffle_some(
    group: Group, outbox: Mail, room: Callable[[int], int], has_more: bool, least_room: float = 0
) -> tuple[Mail, bool]:
    """Like `shuffle`, but each rank accepts only the bytes that it has `room` for, or else one message. Collective.

    `room` is given the bytes on offer. It is not asked if all the traffic is within every rank's `least_room`.
    What was not accepted stays in `outbox`. It also returns whether any rank has messages left, or `has_more`.
    """
    own, outbox[group.rank] = outbox[group.rank], []  # these are not copied
    if group.size == 1:
        return [own], has_more
    own_offers = [[_offer(message) for message in messages] for messages in outbox]
    sending = _units_in(own_offers)
    state = int(sending.sum()), int(sending.max()), np.count_nonzero(sending), has_more, least_room
    offers, totals, longest, peers, unfinished, rooms = zip(
        *group.alltoall([(made, *state) for made in own_offers]), strict=True
    )
    accepted, counts = list(offers), tuple(map(len, outbox))
    if sum(totals) * _UNIT > min(rooms):
        accepted = _accept(offers, room(int(_units_in(offers).sum()) * _UNIT) / _UNIT, group.rank)
        grant = int(_units_in(accepted).max()), has_more or accepted != list(offers)
        counts, longest, unfinished = zip(
            *group.alltoall([(len(taken), *grant) for taken in accepted]), strict=True
        )
    receiving = _units_in(accepted)

    streams = []
    for messages, count in zip(outbox, counts, strict=True):
        streams.append([array for message in messages[:count] for array in message.buffers])
        del messages[:count]
    arrived = empty(int(receiving.sum()) * _UNIT, np.uint8)
    _run_rounds(group, streams, arrived, receiving, max(longest), max(*peers, 1))
    arrays = _unpack(arrived, [shape for taken in accepted for offer in taken for shape in offer.shapes])
    inbox = [
        [Message(label, tuple(islice(arrays, len(shapes)))) for label, shapes, _ in taken]
        for taken in accepted
    ]
    inbox[group.rank] = own
    return inbox, any(unfinished)


def _offer(message: Message) -> _Offer:
    shapes = [(array.dtype.str, array.size) for array in message.buffers]
    return _Offer(message.label, shapes, sum(_units(array.nbytes) for array in message.buffers))


def _units_in(offers: Sequence[list[_Offer]]) -> np.ndarray:
    return np.array([sum(offer.units for offer in of_rank) for of_rank in offers])


def _accept(offers: Sequence[list[_Offer]], room: float, rank: int) -> list[list[_Offer]]:
    """The first messages of each sender, up to `room` units. Receivers start with different senders."""
    accepted: list[list[_Offer]] = [[] for _ in offers]
    taken = 0
    for sender in (*range(rank, len(offers)), *range(rank)):
        for offer in offers[sender]:
            if taken and taken + offer.units > room:
                break
            accepted[sender].append(offer)
            taken += offer.units
    return accepted


def _run_rounds(
    group: Group,
    streams: list[list[np.ndarray]],
    inbox: np.ndarray,
    receiving: np.ndarray,
    longest: int,
    peers: int,
) -> None:
    """Move the streams through a small staging area, which stays in the cache. No rank sends to over `peers`."""
    assert group.comm is not None
    round_bytes = parse_size(os.environ.get("MRMUL_ROUND_BYTES") or min(2**20 * peers, 2**26))
    step = max(1, min(longest, round_bytes // _UNIT // peers))
    staging = empty(step * _UNIT * peers, np.uint8)
    has_bytes = np.array([any(array.size for array in stream) for stream in streams])
    slots = (step * (has_bytes.cumsum() - 1) * has_bytes).tolist()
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
def _unit_type() -> Datatype:
    from mpi4py import MPI

    return MPI.BYTE.Create_contiguous(_UNIT).Commit()
