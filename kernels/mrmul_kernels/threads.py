"""Running kernels on several threads. They release the GIL, so plain threads serve.

`ThreadPoolExecutor` would not: it refuses work once the main thread has ended, as in an exit handler.
"""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, wait
from functools import partial
from queue import SimpleQueue
from threading import Lock, Thread

_Inbox = SimpleQueue[tuple[Future, Callable[[], object]]]
_idle: list[_Inbox] = []
os.register_at_fork(after_in_child=_idle.clear)


def _run(future: Future, task: Callable[[], object], inbox: _Inbox | None) -> None:
    try:
        finish = partial(future.set_result, task())
    except BaseException as error:
        finish = partial(future.set_exception, error)
    if inbox is not None:  # before the caller wakes, so that its next task finds this thread
        _idle.append(inbox)
    finish()


def _serve(inbox: _Inbox) -> None:
    while True:
        _run(*inbox.get(), inbox)


def _start[T](task: Callable[[], T]) -> Future[T]:
    """Run a task on an idle thread or a new one, or on this one if the system allows no more."""
    future: Future[T] = Future()
    try:
        inbox = _idle.pop()
    except IndexError:
        try:
            Thread(target=_serve, args=[inbox := SimpleQueue()], name="mrmul", daemon=True).start()
        except RuntimeError:
            _run(future, task, None)
            return future
    inbox.put((future, task))
    return future


def on_threads[T](count: int, task: Callable[[int], T]) -> list[T]:
    """[task(0), …, task(count - 1)], all at once. The first runs on this thread."""
    if count == 1:
        return [task(0)]
    others = [_start(partial(task, index)) for index in range(1, count)]
    try:
        return [task(0), *(other.result() for other in others)]
    except BaseException:
        wait(others)
        raise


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
            _run(future, task, None)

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
