"""One MapReduce pass: map, shuffle, reduce.

Mappers address messages to *partitions*. A partition is a run of reducer keys that lives on one rank, so
what several of its keys need travels once.
"""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from mrmul.runtime.meter import Meter
from mrmul.runtime.shuffle import Buffers, Message, buffer_bytes, shuffle
from mrmul.runtime.spill import Store
from mrmul.runtime.workspace import Workspace

# The budget holds this many outboxes. The rest is for the mailbox, mappers and reducers.
_OUTBOXES = 16


class StoredMessage(NamedTuple):
    """A buffers that has reached its partition, and waits in memory or on disk."""

    map_task: int
    size: int
    load: Callable[[], Buffers]


@dataclass(frozen=True)
class Pass:
    """What the runtime needs to know of a pass. No function may call MPI."""

    map_tasks: Sequence[int]
    """The ids of the map tasks that run on this rank."""
    mapper: Callable[[int], Iterable[tuple[int, Buffers]]]
    """Yields (partition, buffers) for a map task. It must not change a buffers afterwards."""
    owners: Sequence[int]
    """The rank of each partition."""
    reducer: Callable[[int, list[StoredMessage]], None]
    """Takes a partition and its messages, ordered by map task and then as emitted, whatever the rank count."""
    when_idle: Callable[[], None] | None = None
    """What a rank does after its last partition, while others may still be at work."""
    mailbox_share: float = 1 / 3
    """The share of the budget in which messages may wait, before they wait on disk."""
    lenders: Container[int] = ()
    """Map tasks whose messages to their own rank are parts of an input in memory, and so take no room."""


def run_pass(workspace: Workspace, work: Pass, meter: Meter) -> None:
    """Run a pass within the memory budget. Collective; an exception on one rank is raised on all."""
    group = workspace.group
    mailbox = _map_and_shuffle(workspace, work, meter)
    with group.together(), meter.phase("reduce"):
        for partition, owner in enumerate(work.owners):
            if owner == group.rank:
                began = time.perf_counter()
                work.reducer(partition, mailbox.take(partition))
                meter.longest_reduce = max(meter.longest_reduce, time.perf_counter() - began)
        if work.when_idle is not None:
            work.when_idle()


def _map_and_shuffle(workspace: Workspace, work: Pass, meter: Meter) -> _Mailbox:
    group = workspace.group
    mailbox = _Mailbox(workspace, work.mailbox_share)

    def must_travel(message: Message) -> bool:
        partition, task = message.label
        stays = task in work.lenders and work.owners[partition] == group.rank
        if stays:
            mailbox.deliver(message, partial(tuple, message.buffers))
        return not stays

    emitted = filter(must_travel, _emit(work, meter))
    inbox: list[list[Message]] = []
    while True:
        outbox: list[list[Message]] = [[] for _ in range(group.size)]
        with group.together(), meter.phase("map"):
            mailbox.store(inbox)
            more = _fill(outbox, emitted, work.owners, workspace)
        with meter.phase("shuffle"):
            inbox = shuffle(group, outbox)
            meter.count_sent(outbox, group.rank)
            if not any(group.allgather(more)):
                break
    with group.together():
        mailbox.store(inbox)
    return mailbox


def _emit(work: Pass, meter: Meter) -> Iterator[Message]:
    for task in work.map_tasks:
        spent, began = 0.0, time.perf_counter()
        for partition, buffers in work.mapper(task):
            spent += time.perf_counter() - began
            yield Message((int(partition), task), buffers)
            began = time.perf_counter()
        meter.longest_map = max(meter.longest_map, spent + time.perf_counter() - began)


def _fill(
    outbox: list[list[Message]], emitted: Iterator[Message], owners: Sequence[int], workspace: Workspace
) -> bool:
    """Map until the outbox is full, and say whether there may be more."""
    held = 0
    for message in emitted:
        outbox[owners[message.label[0]]].append(message)
        held += buffer_bytes(message.buffers)
        if not workspace.fits(held * _OUTBOXES):
            return True
    return False


class _Mailbox:
    """The messages of this rank's partitions: in memory while they fit, and then on disk."""

    def __init__(self, workspace: Workspace, share: float) -> None:
        self._store = Store(lambda size: workspace.fits(size / share), workspace.scratch)
        self._deliveries: defaultdict[int, list[StoredMessage]] = defaultdict(list)

    def store(self, inbox: list[list[Message]]) -> None:
        """Take the messages out of `inbox`."""
        messages = [message for sent in inbox for message in sent]
        inbox.clear()
        loads = self._store.put([message.buffers for message in messages])
        for message, load in zip(messages, loads, strict=True):
            self.deliver(message, load)

    def deliver(self, message: Message, load: Callable[[], Buffers]) -> None:
        partition, task = message.label
        self._deliveries[partition].append(StoredMessage(task, buffer_bytes(message.buffers), load))

    def take(self, partition: int) -> list[StoredMessage]:
        return sorted(self._deliveries.pop(partition, []), key=lambda delivery: delivery.map_task)
