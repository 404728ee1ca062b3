"""The shuffle: typed buffers between ranks, by Alltoallv in bounded rounds.

A rank works only for the peers that it has messages for or from. To any other it sends a few numbers.
"""

import os
import pickle
from bisect import bisect_right
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from mrmul.runtime.alltoallv import Meanwhile, Round, run_rounds
from mrmul.runtime.comm import Group
from mrmul.runtime.memory import parse_size
from mrmul_kernels.memory import empty

Buffers = tuple[np.ndarray, ...]
"""One-dimensional arrays that travel together. The runtime never looks into them."""

# Counts and offsets are in units of this many bytes, which keeps every array aligned and lets 32-bit
# offsets reach 128 GiB.
_UNIT = 64
_ROUND_BYTES_A_PEER, _MOST_ROUND_BYTES, _MOST_PARTS_OF_A_ROUND = 2**20, 2**26, 16
_HAS_MORE, _LACKS_ROOM, _HAS_OTHER_WORK = 1, 2, 4
_UNITS, _FIRST_UNITS, _ROUNDS = range(3)
"""An offer: the size of the messages for one rank, that of the first, and the rounds that the sender needs."""


class Message(NamedTuple):
    """Buffers, with a small label that tells the receiver what they are."""

    label: tuple[int, ...]
    buffers: Buffers


Mail = dict[int, list[Message]]
"""Messages by the rank that they are for, or from."""


class _Frame(NamedTuple):
    """A message as it travels: a header with its label and the shapes of its arrays, and then those."""

    arrays: list[np.ndarray]
    units: int


def buffer_bytes(buffers: Buffers) -> int:
    """The size of the arrays' contents."""
    return sum([array.nbytes for array in buffers])


def shuffle(group: Group, outbox: Mapping[int, Sequence[Message]]) -> Mail:
    """Send the messages in `outbox[r]` to rank r, and return those from each rank, in rank order. Collective."""
    return shuffle_some(group, {rank: list(messages) for rank, messages in outbox.items()})[0]


def shuffle_some(
    group: Group,
    outbox: Mail,
    room: Callable[[int], float] | None = None,
    has_more: bool = False,
    meanwhile: Meanwhile | None = None,
) -> tuple[Mail, bool]:
    """Like `shuffle`, but each rank accepts only the bytes that it has `room` for, or else one message. Collective.

    `room` is given the bytes on offer. What was not accepted stays in `outbox`. It also returns whether any rank has
    messages left, or `has_more`. `meanwhile` is work to do if the messages are slow to travel.
    """
    inbox = {group.rank: own} if (own := outbox.pop(group.rank, None)) else {}  # these are not copied
    if group.size == 1:
        return inbox, has_more
    frames = {rank: list(map(_frame, messages)) for rank, messages in outbox.items() if messages}
    offers = _offer(group, frames)
    offered = int(offers[:, _UNITS].sum()) * _UNIT
    limit = offered if room is None else room(offered)
    own_flags = has_more * _HAS_MORE | (offered > limit) * _LACKS_ROOM | bool(meanwhile) * _HAS_OTHER_WORK
    with group.collective(own_flags) as flags:
        pass
    if flags & _LACKS_ROOM:
        grants = group.alltoall(_grant(offers, limit / _UNIT, group.rank))
        for rank, own_frames in frames.items():
            del own_frames[
                bisect_right(list(accumulate(frame.units for frame in own_frames)), grants[rank]) :
            ]
        offers = _offer(group, frames := {rank: granted for rank, granted in frames.items() if granted})
    for rank, sent in frames.items():
        padded = sum([frame.units for frame in sent]) * _UNIT
        group.control_bytes += padded - sum(
            [buffer_bytes(message.buffers) for message in outbox[rank][: len(sent)]]
        )
        outbox[rank] = outbox[rank][len(sent) :]

    senders = np.flatnonzero(offers[:, _UNITS])
    receiving = dict(zip(senders.tolist(), offers[senders, _UNITS].tolist(), strict=True))
    arrived, start = empty(sum(receiving.values()) * _UNIT, np.uint8), 0
    if rounds := int(offers[:, _ROUNDS].max()):
        steps = _rounds(frames, receiving, arrived, rounds)
        run_rounds(group, steps, _UNIT, bool(flags & _HAS_OTHER_WORK), meanwhile)
    for sender, units in receiving.items():
        inbox[sender] = list(_unpack(arrived, start, start := start + units * _UNIT))
    return dict(sorted(inbox.items())), bool(flags & (_HAS_MORE | _LACKS_ROOM))


def _frame(message: Message) -> _Frame:
    header = pickle.dumps((message.label, [(array.dtype.str, array.size) for array in message.buffers]))
    arrays = [
        np.frombuffer(len(header).to_bytes(4) + header, np.uint8),
        *map(np.ascontiguousarray, message.buffers),
    ]
    return _Frame(arrays, sum([_units(array.nbytes) for array in arrays]))


def _round_units(peers: int) -> int:
    """The most that a rank with so many peers sends in a round."""
    chosen = os.environ.get("MRMUL_ROUND_BYTES")
    return _units(parse_size(chosen) if chosen else min(_ROUND_BYTES_A_PEER * peers, _MOST_ROUND_BYTES))


def _offer(group: Group, frames: dict[int, list[_Frame]]) -> np.ndarray:
    """Tell each rank what this one has for it, and return each one's offer."""
    offers, total = np.zeros((group.size, 3), np.int32), 0
    for rank, own in frames.items():
        offers[rank, _UNITS], offers[rank, _FIRST_UNITS] = (
            (units := sum([one.units for one in own])),
            own[0].units,
        )
        total += units
    if total:
        offers[:, _ROUNDS] = -(-total // _round_units(len(frames)))
    return group.alltoall(offers)


def _grant(offers: np.ndarray, room: float, rank: int) -> np.ndarray:
    """The units that each rank may send, up to `room` in all. Receivers start with different senders."""
    grants, taken = np.zeros(len(offers), np.int32), 0
    senders = np.flatnonzero(offers[:, _UNITS])
    for sender in np.roll(senders, -int(senders.searchsorted(rank))).tolist():
        units, first, _ = offers[sender].tolist()
        if not taken or taken + first <= room:
            grants[sender] = granted = max(first, min(units, int(room - taken)))
            taken += granted
    return grants


def _rounds(
    frames: dict[int, list[_Frame]], receiving: dict[int, int], arrived: np.ndarray, rounds: int
) -> Iterator[Round]:
    """Move an equal part of each stream in each round, through a small staging area that stays in the cache."""
    least = _round_units(1) // _MOST_PARTS_OF_A_ROUND

    def step(units: int) -> int:
        return min(units, max(least, -(-units // rounds)))

    steps = [step(sum([frame.units for frame in own])) for own in frames.values()]
    staging, slots = empty(sum(steps) * _UNIT, np.uint8), list(accumulate(steps, initial=0))
    packers = [
        (rank, slot, _pack(own, staging[slot * _UNIT : end * _UNIT]))
        for (rank, own), slot, end in zip(frames.items(), slots, slots[1:], strict=False)
    ]
    starts = list(accumulate(receiving.values(), initial=0))

    def make(number: int) -> Round:
        sent, expected = {rank: (slot, next(packer, 0)) for rank, slot, packer in packers}, {}
        for (rank, units), start in zip(receiving.items(), starts, strict=False):
            done = min(units, number * step(units))
            expected[rank] = start + done, min(units - done, step(units))
        return Round(staging, sent, arrived, expected)

    # Not a generator, which would allocate once the peers are waiting, and could then not tell them of a failure.
    return map(make, range(rounds))


def _pack(frames: list[_Frame], slot: np.ndarray) -> Iterator[int]:
    """Copy the frames through `slot`, yielding the units that it holds each time it must be sent."""
    filled = 0
    for array in (array for frame in frames for array in frame.arrays):
        rest = array.view(np.uint8)
        while rest.size:
            piece, rest = rest[: slot.size - filled], rest[slot.size - filled :]
            slot[filled : filled + piece.size] = piece
            filled += _units(piece.size) * _UNIT
            if filled == slot.size:
                yield filled // _UNIT
                filled = 0
    yield filled // _UNIT


def _unpack(arrived: np.ndarray, offset: int, end: int) -> Iterator[Message]:
    data = arrived.data
    while offset < end:
        length = 4 + int.from_bytes(data[offset : offset + 4])
        (label, shapes), arrays = pickle.loads(data[offset + 4 : offset + length]), []
        offset += _units(length) * _UNIT
        for dtype, size in shapes:
            arrays.append(array := np.frombuffer(data, dtype, size, offset))
            offset += _units(array.nbytes) * _UNIT
        yield Message(label, tuple(arrays))


def _units(size: int) -> int:
    return -(-size // _UNIT)
