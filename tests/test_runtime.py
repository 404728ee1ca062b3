import numpy as np
import pytest

from mrmul.runtime.comm import Group
from mrmul.runtime.executor import Pass, run_pass
from mrmul.runtime.meter import Meter
from mrmul.runtime.workspace import Workspace
from ranks import on_ranks


def parcel_for(task, partition):
    random = np.random.default_rng([task, partition])
    size = int(random.choice([0, 1, 7, 30_000]))
    return random.random(size), random.integers(0, 99, size // 2, np.int8)


def check_delivery(comm, memory):
    group = Group.of(comm)
    tasks, partitions = 9, 5
    owners = [partition * 2 % group.size for partition in range(partitions)]
    seen = []

    def mapper(task):
        return ((partition, parcel_for(task, partition)) for partition in range(partitions))

    def reducer(partition, deliveries):
        seen.append(partition)
        assert [delivery.map_task for delivery in deliveries] == list(range(tasks))
        for delivery in deliveries:
            for got, sent in zip(delivery.load(), parcel_for(delivery.map_task, partition), strict=True):
                np.testing.assert_array_equal(got, sent, strict=True)

    mine = range(group.rank, tasks, group.size)
    meter = Meter()
    run_pass(Workspace(group, memory=memory), Pass(mine, mapper, owners, reducer), meter)
    assert seen == [partition for partition in range(partitions) if owners[partition] == group.rank]
    remote = [partition for partition in range(partitions) if owners[partition] != group.rank]
    assert meter.sent.total() == sum(a.nbytes for t in mine for p in remote for a in parcel_for(t, p))


@pytest.mark.parametrize(("ranks", "memory"), [(1, "1M"), (2, None), (3, "1M"), (7, None)])
def test_parcels_arrive_whole_and_in_order_through_many_rounds(ranks, memory):
    on_ranks(ranks, check_delivery, memory, env={"MRMUL_ROUND_BYTES": "64K"})


def check_shared_failure(comm):
    group = Group.of(comm)

    def reducer(partition, deliveries):
        if partition == 1:
            raise OverflowError("only here")

    with pytest.raises(OverflowError, match="only here"):
        run_pass(Workspace(group), Pass([], list, range(group.size), reducer), Meter())


def test_an_exception_on_one_rank_is_raised_on_all():
    on_ranks(3, check_shared_failure)
