import numpy as np
import pytest

from mrmul.runtime.budget import Budget, Share
from mrmul.runtime.comm import Group
from mrmul.runtime.executor import Pass, as_they_are, execute
from mrmul.runtime.meter import Meter
from mrmul.runtime.shuffle import Message, buffer_bytes, shuffle_some
from mrmul.runtime.task_store import Mapper, Phase
from mrmul.runtime.workspace import Workspace
from ranks import on_ranks


def buffers_for(task, partition):
    random = np.random.default_rng([task, partition])
    size = int(random.choice([0, 1, 7, 30_000]))
    return random.random(size), random.integers(0, 99, size // 2, np.int8)


def check_delivery(comm, memory):
    group = Group.of(comm)
    tasks, partitions = 9, 5
    owners = [partition * 2 % group.size for partition in range(partitions)]
    seen = []

    def mapper(task):
        return ((partition, buffers_for(task.number, partition)) for partition in range(partitions))

    def reducer(messages, task):
        assert [message.map_task for message in messages] == list(range(tasks))
        for message in messages:
            for got, sent in zip(message.load(), buffers_for(message.map_task, task.number), strict=True):
                np.testing.assert_array_equal(got, sent, strict=True)
        yield task.number

    mine, meter = range(group.rank, tasks, group.size), Meter()
    plan = Pass("testing", Mapper(mine, mapper), owners, as_they_are, reducer)
    execute(
        plan, lambda _, output: seen.extend(output), Phase(Workspace(group, memory=memory), partitions), meter
    )
    assert seen == [partition for partition in range(partitions) if owners[partition] == group.rank]
    remote = [partition for partition in range(partitions) if owners[partition] != group.rank]
    assert meter.sent.total() == sum(a.nbytes for t in mine for p in remote for a in buffers_for(t, p))


@pytest.mark.parametrize(("ranks", "memory"), [(1, "1M"), (2, None), (3, "1M"), (7, None)])
def test_messages_arrive_whole_and_in_order_through_many_rounds(ranks, memory):
    on_ranks(ranks, check_delivery, memory, env={"MRMUL_ROUND_BYTES": "64K"})


def check_room(comm):
    """Every rank has ten messages for rank 0, which has room for three."""
    group, size, labels, goes_on = Group.of(comm), 64_000, [], True
    outbox = {}
    if group.rank:
        outbox[0] = [Message((group.rank, number), (np.zeros(size, np.uint8),)) for number in range(10)]
    while goes_on:
        inbox, goes_on = shuffle_some(group, outbox, lambda _: 3.5 * size, has_more=False)
        arrived = [message for messages in inbox.values() for message in messages]
        assert sum(buffer_bytes(message.buffers) for message in arrived) <= 3 * size
        labels += [message.label for message in arrived]
    expected = [(rank, number) for rank in range(1, group.size) for number in range(10)]
    assert sorted(labels, key=lambda label: label[0]) == expected * (group.rank == 0)


def test_a_rank_is_sent_no_more_than_it_has_room_for():
    on_ranks(5, check_room)


def test_the_shares_add_up_to_the_budget():
    assert sum(share.fraction for share in Share) == pytest.approx(1)


def test_a_budget_counts_what_is_held_for_as_long_as_it_lives():
    budget, array = Budget("10M"), np.zeros(2**20, np.uint8)
    budget.hold(array.nbytes, Share.MESSAGES, array)
    assert budget.fits(2**20, Share.MESSAGES) and not budget.fits(2**20 + 1, Share.MESSAGES)
    assert budget.room() == 9 * 2**20
    del array
    assert budget.room() == 10 * 2**20


def check_shared_failure(comm):
    group = Group.of(comm)

    def reducer(messages, task):
        if task.number == 1:
            raise OverflowError("only here")
        return []

    plan = Pass("testing", Mapper([], list), range(group.size), as_they_are, reducer)
    with pytest.raises(OverflowError, match="only here"), group.together():
        execute(plan, lambda *_: None, Phase(Workspace(group), group.size), Meter())


def test_an_exception_on_one_rank_is_raised_on_all():
    on_ranks(3, check_shared_failure)
