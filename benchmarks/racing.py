"""Timing contenders against each other."""

import math
import time

ROUNDS = 2
SECONDS_A_TURN = 0.05


def best_times(contenders, slowest_of=lambda seconds: seconds):
    """Each one's best time. The first is ours. On ranks, `slowest_of` gives every rank the slowest one's time.

    They take turns, so that noise hits all alike. A turn has at least two runs, because a virtual machine
    takes freed memory back, and the first run after a pause pays to touch it afresh.
    """

    def turn(run, hopeless=math.inf):
        times = []
        while not times or (times[0] < hopeless and (len(times) < 2 or sum(times[1:]) < SECONDS_A_TURN)):
            slowest_of(0.0)
            began = time.perf_counter()
            result = run()
            times.append(slowest_of(time.perf_counter() - began))
            del result
        return min(times)

    best = {}
    for name, run in contenders.items():  # one run is enough of a peer that is far behind another
        best[name] = turn(run, max(3 * min(list(best.values())[1:], default=math.inf), 0.5))
    for _ in range(ROUNDS - 1):
        fastest_peer = min(list(best.values())[1:], default=0)
        for index, (name, run) in enumerate(contenders.items()):
            if not index or best[name] < min(1, max(1.5 * fastest_peer, 0.1)):  # a slow peer has one turn
                best[name] = min(best[name], turn(run))
    return best
