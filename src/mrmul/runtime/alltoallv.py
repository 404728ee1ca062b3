"""Rounds of Alltoallv, and doing other work while they keep a rank waiting."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
lazy from mpi4py import MPI

from mrmul.runtime.comm import Group

if TYPE_CHECKING:
    from mpi4py.MPI import Datatype, Request

Meanwhile = Callable[[Callable[[], bool]], None]
"""Work that needs no message. It should often call its argument, which moves the messages on, until that is True."""
Runs = dict[int, tuple[int, int]]
"""For each peer, the first unit and the number of units."""
# A round through shared memory is over within the first of these, so that it is never put off.
_SECONDS_BEFORE_OTHER_WORK, _SECONDS_A_LOOK = 5e-4, 5e-5


class Round(NamedTuple):
    """One Alltoallv, between two contiguous arrays."""

    source: np.ndarray
    sent: Runs
    target: np.ndarray
    received: Runs


def run_rounds(
    group: Group,
    rounds: Iterable[Round],
    unit: int,
    overlaps: bool = False,
    meanwhile: Meanwhile | None = None,
) -> None:
    """Run as many rounds on every rank, in units of so many bytes. If any has other work, all say so. Collective."""
    comm, kind, failure = group.comm, _unit_type(unit), None
    assert comm is not None

    def described(array: np.ndarray, runs: Runs) -> Any:
        counts, starts = [0] * group.size, [0] * group.size
        for rank, run in runs.items():
            starts[rank], counts[rank] = run
        return array, (counts, starts), kind

    calls = ((described(one.source, one.sent), described(one.target, one.received)) for one in rounds)
    with group.collective():
        if overlaps:
            failure = _overlap((comm.Ialltoallv(*call) for call in calls), meanwhile)
        for call in calls:
            comm.Alltoallv(*call)
    if failure is not None:
        raise failure


def _overlap(requests: Iterator[Request], meanwhile: Meanwhile | None) -> BaseException | None:
    """Complete the requests in turn. An exception of the other work is returned, since the peers still wait."""
    request = next(requests, None)

    def advance(patience: float) -> bool:
        nonlocal request
        while request is not None:
            deadline = time.perf_counter() + patience
            while not request.Test():
                if time.perf_counter() > deadline:
                    return False
            request = next(requests, None)
        return True

    failure = None
    if meanwhile is not None and not advance(_SECONDS_BEFORE_OTHER_WORK):
        try:
            meanwhile(lambda: advance(_SECONDS_A_LOOK))
        except BaseException as error:
            failure = error
    advance(math.inf)
    return failure


@cache
def _unit_type(size: int) -> Datatype:
    return MPI.BYTE.Create_contiguous(size).Commit()
