"""The executor of every product and job: map, shuffle by Alltoallv, reduce.

Mappers address messages to *partitions*. A partition is a run of reducer keys that lives on one rank, so what several
of its keys need travels once. It is reduced by one or more *tasks*, whose output goes to a *sink*. Between the steps
of a task the executor reports progress and honours a stop. A `Phase` from the task store decides which tasks are left.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from operator import attrgetter

from mrmul.runtime.alltoallv import Meanwhile
from mrmul.runtime.budget import Share
from mrmul.runtime.meter import Meter
from mrmul.runtime.progress import Progress
from mrmul.runtime.records import Record
from mrmul.runtime.shuffle import Buffers, Mail, Message, buffer_bytes, shuffle_some
from mrmul.runtime.task import Task, Work
from mrmul.runtime.task_store import Mapper, Phase, StoredMessage
from mrmul.runtime.workspace import Workspace
from mrmul_kernels.clock import working_time

type Sink[Output] = Callable[[Task, Iterable[Output]], Record | None]
"""Takes a task's output. Without a checkpoint, each rank's tasks come in order."""


def as_they_are(_partition: int, messages: list[StoredMessage]) -> list[StoredMessage]:
    """The `receive` of a pass whose reducer reads its messages itself."""
    return messages


@dataclass(frozen=True)
class Pass[Input, Output]:
    """What the executor needs to know of one MapReduce pass. No function may call MPI."""

    activity: str
    """What its progress is called."""
    mapper: Mapper
    owners: Sequence[int]
    """The rank of each partition."""
    receive: Callable[[int, list[StoredMessage]], Input]
    """Opens a partition's messages. They are in order of map task, and then as emitted, whatever the rank count."""
    reducer: Callable[[Input, Task], Iterable[Output]]
    tasks: Sequence[Sequence[int]] | None = None
    """The reduce tasks of each partition. By default it has one, with its own number."""
    lend: Callable[[Input], dict[int, Buffers]] | None = None
    """Turns a partition's input back into messages, by map task, for a backup task on another rank."""
    mailbox: Sequence[Share] = (Share.MESSAGES, Share.OPERANDS)
    """The shares in which messages may wait, before they wait on disk."""
    head_start: Meanwhile | None = None
    """Reducers' work that needs no message. It may be called whenever the shuffle keeps this rank waiting."""


def execute[Input, Output](plan: Pass[Input, Output], sink: Sink[Output], phase: Phase, meter: Meter) -> None:
    """Run the reduce tasks that `phase` lacks, and the map and the shuffle that feed them. Collective."""
    workspace = phase.workspace
    planned = plan.tasks or [[partition] for partition in range(len(plan.owners))]
    tasks = [[task for task in own if task not in phase.receipts] for own in planned]
    own = [at for at, owner in enumerate(plan.owners) if owner == workspace.group.rank and tasks[at]]
    _recall(phase, meter)
    if not any(tasks):
        return

    def reduce(received: Input, task: Task) -> Record | None:
        began = working_time()
        facts = sink(task, plan.reducer(received, task))
        task.meter.longest_reduce = max(task.meter.longest_reduce, working_time() - began)
        return facts

    inbox = _map_and_shuffle(plan, tasks, workspace, meter)
    with (
        meter.phase("reduce"),
        workspace.progress(plan.activity, sum(len(tasks[at]) for at in own)) as progress,
    ):
        for partition in own:
            received = plan.receive(partition, sorted(inbox.pop(partition, []), key=attrgetter("map_task")))
            with phase.offering(partition, partial(plan.lend, received)) if plan.lend else nullcontext():
                for task in tasks[partition]:
                    phase.do(task, partial(reduce, received), meter, progress)
            del received
        _back_up(plan, tasks, reduce, phase, meter)
    phase.finish()


def _back_up[Input, Output](
    plan: Pass[Input, Output],
    tasks: list[list[int]],
    reduce: Callable[[Input, Task], Record | None],
    phase: Phase,
    meter: Meter,
) -> None:
    """Now that this rank is idle, try the tasks of slower ones. Only a phase in a checkpoint does."""
    if (
        saved_for := plan.mapper.saved_for
    ):  # Any rank can read the input. Such a pass has one task a partition.
        phase.help_with(
            phase.missing, lambda task: reduce(plan.receive(task.number, saved_for(task.number)), task), meter
        )
    elif plan.lend is not None:  # The input is in its owner's memory, and must be asked for.
        for partition, messages in phase.borrow(tasks):
            phase.help_with(tasks[partition], partial(reduce, plan.receive(partition, messages)), meter)


def run_map_tasks(activity: str, own: Sequence[int], work: Work, phase: Phase, meter: Meter) -> None:
    """Run this rank's share of the tasks that `phase` lacks, where they need no shuffle. Collective."""

    def timed(task: Task) -> Record | None:
        began = working_time()
        facts = work(task)
        task.meter.longest_map = max(task.meter.longest_map, working_time() - began)
        return facts

    _recall(phase, meter)
    with meter.phase("map"), phase.workspace.progress(activity, len(own)) as progress:
        for task in own:
            phase.do(task, timed, meter, progress)
        phase.help_with(phase.missing, timed, meter)
    phase.finish()


def _recall(phase: Phase, meter: Meter) -> None:
    """Count the tasks of earlier runs, once."""
    for saved in phase.saved_meters() if phase.workspace.group.rank == 0 else ():
        meter.absorb(saved)


def _map_and_shuffle[Input, Output](
    plan: Pass[Input, Output], tasks: list[list[int]], workspace: Workspace, meter: Meter
) -> dict[int, list[StoredMessage]]:
    """The messages of this rank's partitions that have tasks left. It maps and sends in turns, within the budget."""
    group, budget, store = workspace.group, workspace.budget, workspace.store(*plan.mailbox)
    inbox: dict[int, list[StoredMessage]] = defaultdict(list)
    outbox: Mail = defaultdict(list)

    def fill(emitted: Iterator[Message]) -> bool:
        """Map until the outbox is full, and say whether there may be more."""
        held = sum(buffer_bytes(message.buffers) for messages in outbox.values() for message in messages)
        while budget.fits(held, Share.SENDING):
            if (message := next(emitted, None)) is None:
                return False
            partition, size = message.label[0], buffer_bytes(message.buffers)
            if not tasks[partition]:
                continue
            owner = plan.owners[partition]
            outbox[owner].append(message)
            held += size
            if owner != group.rank:
                meter.sent[owner] += size
        return True

    def room(offered: int) -> int:
        """What the mailbox can keep in memory needs no room of its own on the way there."""
        return offered if budget.fits(offered, *plan.mailbox) else budget.size(Share.RECEIVING)

    def deliver(messages: list[Message]) -> None:
        for message, load in zip(messages, store.put([message.buffers for message in messages]), strict=True):
            partition, task = message.label
            inbox[partition].append(StoredMessage(task, buffer_bytes(message.buffers), load))

    with workspace.progress(f"{plan.activity}: map", len(plan.mapper.tasks)) as progress:
        emitted, goes_on = _emit(plan.mapper, meter, progress), True
        while goes_on:
            with meter.phase("map"):
                has_more = fill(emitted)
            with meter.phase("shuffle"):
                arrived, goes_on = shuffle_some(
                    group, outbox, room, has_more, None if has_more else plan.head_start
                )
                deliver([message for messages in arrived.values() for message in messages])
                del arrived
    return inbox


def _emit(mapper: Mapper, meter: Meter, progress: Progress) -> Iterator[Message]:
    """The map tasks' messages, each labelled (partition, map task). The clock stops while they are sent."""
    for number in mapper.tasks:
        task, spent, began = Task(number, meter, progress), 0.0, working_time()
        for partition, buffers in mapper.run(task):
            spent += working_time() - began
            yield Message((int(partition), number), buffers)
            task.heartbeat()
            began = working_time()
        meter.longest_map = max(meter.longest_map, spent + working_time() - began)
        task.advance(1 - task.share_done)
