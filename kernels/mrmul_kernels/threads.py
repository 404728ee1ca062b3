"""Running kernels on several threads. They release the GIL, so plain threads serve.

`ThreadPoolExecutor` would not: it refuses work once the main thread has ended, as in an exit handler.
"""

import itertools
import os
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, wait
from functools import partial
from queue import SimpleQueue
from threading import Event, Lock, Thread
from typing import Any

_Inbox = SimpleQueue[tuple[Callable[[], object], Callable[[], object]]]
"""Takes a task, and what to call once the thread is idle again."""
_idle: list[_Inbox] = []
os.register_at_fork(after_in_child=_idle.clear)


def _serve(inbox: _Inbox) -> None:
    while True:
        task, finish = inbox.get()
        task()
        del task
        _idle.append(inbox)  # before the caller wakes, so that its next task finds this thread
        finish()
        del finish


def _start(task: Callable[[], object], finish: Callable[[], object] = bool) -> None:
    """Run a task that never raises, on an idle thread or a new one, or on this one if the system allows no more."""
    try:
        inbox = _idle.pop()
    except IndexError:
        try:
            Thread(target=_serve, args=[inbox := SimpleQueue()], name="mrmul", daemon=True).start()
        except RuntimeError:
            task()
            finish()
            return
    inbox.put((task, finish))


def _run_subtree(
    task: Callable[[int], object], outcomes: list[Any], finish: Callable[[], None], index: int
) -> None:
    """Start two more threads, and leave this one's result and error in `outcomes`."""
    for child in range(2 * index, min(2 * index + 2, len(outcomes))):
        _start(partial(_run_subtree, task, outcomes, finish, child), finish)
    try:
        outcomes[index] = task(index), None
    except BaseException as error:
        outcomes[index] = None, error


def on_threads[T](count: int, task: Callable[[int], T]) -> list[T]:
    """[task(0), …, task(count - 1)], all at once. The first runs on this thread.

    The others start each other in a binary tree, and the last to end wakes this one, so its work does not grow.
    """
    if count == 1:
        return [task(0)]
    outcomes: list[Any] = [None] * count
    ended, all_ended = itertools.count(1), Event()

    def finish() -> None:
        if next(ended) == count - 1:
            all_ended.set()

    _start(partial(_run_subtree, task, outcomes, finish, 1), finish)
    try:
        outcomes[0] = task(0), None
        all_ended.wait()
    finally:
        all_ended.wait()  # even after Ctrl-C, since they use the caller's arrays
    for _, error in outcomes:
        if error is not None:
            raise error
    return [result for result, _ in outcomes]


def in_order[T](tasks: Iterable[Callable[[], T]], threads: int) -> Generator[T]:
    """Run tasks on threads, only a few ahead of the consumer, and yield the results (or raise) in order."""
    if threads == 1:
        yield from (task() for task in tasks)
        return
    waiting, running = deque[tuple[Future, Callable[[], object]]](), deque[Future[T]]()
    lock, busy = Lock(), 0

    def work() -> None:
        """Go straight on to the next task: waking another thread for each would slow reading text by a third."""
        nonlocal busy
        while True:
            with lock:
                if not waiting:
                    busy -= 1
                    return
                future, task = waiting.popleft()
            try:
                future.set_result(task())
            except BaseException as error:
                future.set_exception(error)

    try:
        for task in tasks:
            running.append(future := Future[T]())
            with lock:
                waiting.append((future, task))
                busy += (has_room := busy < threads)
            if has_room:
                _start(work)
            if len(running) > 2 * threads:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
    finally:
        wait(running)


def run_all(tasks: Iterable[Callable[[], object]], threads: int) -> None:
    """Run tasks for their effects."""
    deque(in_order(tasks, threads), maxlen=0)
