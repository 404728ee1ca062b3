"""What would hold many cores back: the CPU time that only one thread can spend at once, and copying from staging."""

import time

import pytest

import mrmul
from mrmul.matrix import csr
from mrmul.spgemm.local import multiply
from mrmul_kernels.spgemm import driver
from mrmul_kernels.threads import on_threads
from suite import LARGE, operands


def cpu_seconds(work):
    began = time.thread_time()
    result = work()
    return time.thread_time() - began, result


@pytest.mark.parametrize("name", list(LARGE)[::3])
def test_serial_share(note, monkeypatch, name):
    (a, b), shared, boards, multiply_chunks = operands(name), [], [], driver.multiply_chunks
    whole = min(cpu_seconds(lambda: mrmul.matmul(a, b, threads=1))[0] for _ in range(2))

    def timed(count, task):
        def run(thread):
            seconds, result = cpu_seconds(lambda: task(thread))
            shared.append(seconds * (thread == 0 and count > 1))
            return result

        return on_threads(count, run)

    def watched(*arguments):
        multiply_chunks(*arguments)
        *_, schedule, thread, _, _ = arguments
        boards.extend([schedule.board[driver.FIRST_CHUNK :]] * (thread == 0))

    for module in (csr, multiply):
        monkeypatch.setattr(module, "on_threads", timed)
    monkeypatch.setattr(driver, "multiply_chunks", watched)

    def serial_seconds(threads):
        shared.clear(), boards.clear()
        return cpu_seconds(lambda: mrmul.matmul(a, b, threads=threads))[0] - sum(shared)

    figures = {}
    for threads in (16, 64):
        figures[f"serial, {threads}"] = f"{min(serial_seconds(threads) for _ in range(2)) / whole:.1%}"
        staged = sum(board[::2][board[1::2] > 0].sum() for board in boards)
        figures[f"staged, {threads}"] = f"{staged / sum(board[::2].sum() for board in boards):.0%}"
    note("shares of one thread's CPU time, and of the result, by threads", matrix=name, **figures)
