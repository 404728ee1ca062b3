"""Products, files, checkpoints and jobs without Linux's own calls and files, as on macOS."""

import ctypes
import errno
import fcntl
import mmap
import os
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import scipy.io
import scipy.sparse as sp

import mrmul
from failures.disturbing import counts_in, stopped_after
from mrmul.io import output_file
from mrmul.jobs.builtin.words import wordcount
from mrmul.runtime import system
from mrmul.runtime.checkpoint.lease import Lease
from mrmul.runtime.process import Process
from mrmul.runtime.records import create_record
from mrmul_kernels.memory import Growable
from oracles import assert_same_bits, everywhere, random_matrix
from ranks import ENVIRONMENT, mrmul_command, on_ranks

WITHOUT_LINUX = {
    "PYTHONPATH": f"{Path(__file__).with_name('without_linux')}{os.pathsep}{ENVIRONMENT['PYTHONPATH']}"
}


def operand():
    """Its sums are exact, and its square is large enough for mapped pages and for reserving a file's space."""
    return random_matrix(np.random.default_rng(0), (3000, 3000), 0.008, whole=True)


def check_linux_is_gone():
    assert not hasattr(os, "sched_getaffinity") and not hasattr(mmap.mmap, "resize")
    assert not hasattr(ctypes.CDLL(None), "fallocate")
    with pytest.raises(FileNotFoundError):
        Path("/proc/self/stat").read_text()


def check_work(comm, folder):
    check_linux_is_gone()
    a, folder, ledger = operand(), Path(folder), mrmul.Ledger()
    square, shared = a @ a, mrmul.DistMatrix.read(folder / "a.mtx", comm=comm)
    assert_same_bits(mrmul.matmul(a, a, threads=2), square)
    assert_same_bits(everywhere(mrmul.matmul(shared, shared)), square)
    for name in "c.npz", "c.mtx", "c.bands", "c.bands":  # Replacing an output syncs it.
        mrmul.matmul(shared, shared, out=folder / name)
    with stopped_after(1):
        mrmul.matmul(shared, shared, grid=(4, 4), checkpoint=folder / "saved")
    resumed = mrmul.matmul(shared, shared, grid=(4, 4), checkpoint=folder / "saved", ledger=ledger)
    assert_same_bits(everywhere(resumed), square)
    assert 0 < ledger.tasks.resumed < ledger.tasks.total
    mrmul.run(wordcount(), folder / "a.mtx", folder / "counts", comm=comm, split_size="100K")


@pytest.mark.parametrize("ranks", [1, 2])
def test_products_files_checkpoints_and_jobs(tmp_path, ranks):
    scipy.io.mmwrite(tmp_path / "a.mtx", a := operand())
    on_ranks(ranks, check_work, tmp_path, env=WITHOUT_LINUX)
    assert_same_bits(sp.load_npz(tmp_path / "c.npz"), a @ a)
    assert_same_bits(scipy.io.mmread(tmp_path / "c.mtx", spmatrix=False).tocsr(), a @ a)
    assert_same_bits(mrmul.read(tmp_path / "c.bands"), a @ a)
    assert counts_in(tmp_path / "counts") == Counter((tmp_path / "a.mtx").read_text().split())


def test_doctor():
    finished = mrmul_command("doctor", ranks=2, env=WITHOUT_LINUX | {"MRMUL_THREADS": "1"})
    assert re.search(r"ok +MPI .*libmpi", finished.stdout), finished.stdout + finished.stderr
    assert f"2 ranks, 2 threads in all, {os.cpu_count()} core" in finished.stdout
    assert re.search(r"ok +memory +a budget of [\d.,]+ [MGT]iB", finished.stdout)


def check_growing(_):
    check_linux_is_gone()
    growing, filled = Growable(np.int64), 0
    for count in 10, 200_000, 300_000, 250_000, 1_000_000, 6_000_000:
        growing.resize(count)
        growing.array[filled:] = np.arange(filled, count)
        filled = count
    np.testing.assert_array_equal(growing.finish(2_000_001), np.arange(2_000_001))


def test_an_array_keeps_its_items_as_it_grows_and_shrinks():
    on_ranks(1, check_growing, env=WITHOUT_LINUX)


HOLD = """
import pathlib, sys
from mrmul.runtime.checkpoint.lease import Lease
print(Lease(pathlib.Path(sys.argv[1])).number, flush=True)
sys.stdin.read()
"""


def check_leases(_, folder):
    check_linux_is_gone()
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", HOLD, folder], **pipes) as holder:
        assert holder.stdout.readline() == b"0\n"
        with pytest.raises(BlockingIOError, match=f"process {holder.pid} "):
            Lease(Path(folder))
        holder.kill()
    with mock.patch("time.sleep", side_effect=AssertionError("it waits for the lease to lapse")):
        assert Lease(Path(folder)).number == 1
    assert Process.current()._replace(began="earlier").is_alive() is False


def test_a_lease_is_held_until_its_process_dies(tmp_path):
    on_ranks(1, check_leases, tmp_path, env=WITHOUT_LINUX)


@pytest.mark.skipif(sys.platform != "linux", reason="those releases ran only on Linux")
def test_a_process_is_known_by_what_earlier_releases_stored(tmp_path):
    boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    stored = {
        "machine": f"{boot} {Path('/proc/self/ns/pid').readlink()} {os.getuid()}",
        "pid": os.getpid(),
        "began": Path("/proc/self/stat").read_text().rpartition(")")[2].split()[19],
    }
    assert Process(**stored).is_alive() is True
    create_record(tmp_path / "lease-0", {"host": "here", **stored})
    with pytest.raises(BlockingIOError, match="on here"):
        Lease(tmp_path)


def test_no_write_is_longer_than_the_system_allows(tmp_path, monkeypatch):
    monkeypatch.setattr(output_file, "MOST_BYTES_A_CALL", 100)
    with mock.patch.object(os, "pwrite", wraps=os.pwrite) as pwrite, (tmp_path / "file").open("wb") as file:
        output_file.write_at(file.fileno(), bytes(range(250)), 0)
    assert [len(call.args[1]) for call in pwrite.call_args_list] == [100, 100, 50]
    assert (tmp_path / "file").read_bytes() == bytes(range(250))


@pytest.mark.parametrize("refusal", [None, OSError(errno.ENOTSUP, "not supported")])
def test_a_full_flush_is_preferred_where_there_is_one(monkeypatch, refusal):
    monkeypatch.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)
    with (
        mock.patch.object(fcntl, "fcntl", side_effect=refusal) as full,
        mock.patch.object(os, "fsync") as plain,
    ):
        system.flush_to_disk(7)
    full.assert_called_once_with(7, 51)
    assert plain.called == (refusal is not None)
