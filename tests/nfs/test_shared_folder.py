"""Two ranks in one folder. `make test-nfs` gives each a real NFS client of its own; `make test` a local disk."""

import os
import signal
import sys
import time
from collections import Counter
from pathlib import Path

import pytest
import scipy.sparse as sp

import mrmul
from oracles import assert_same_bits
from ranks import launch

SUFFIXES = ["mtx", "mtx.gz", "npz", "bands", "npy", "csv", "tsv", "txt", "parquet"]
WORDS = [f"w{number**2 % 97}" for number in range(3000)]


def on_server(name):
    """The file as the server has it, past both caches."""
    return Path(os.environ.get("NFS_SERVER_VIEW", "."), name)


def halves(matrix, comm):
    rows = matrix.shape[0]
    return mrmul.DistMatrix.from_rows(matrix[rows * comm.rank // 2 : rows * (comm.rank + 1) // 2], comm)


def matrix(seed, size=301, density=0.1):
    return sp.random_array((size, size), density=density, format="csr", rng=seed)


def assert_everyone_reads(name, expected, comm):
    assert_same_bits(mrmul.read(on_server(name)), expected)
    assert_same_bits(mrmul.read(name), expected)
    assert_same_bits(mrmul.read(name, comm).gather(everywhere=True), expected)


def check_every_format_new_and_replaced(comm):
    for suffix in SUFFIXES:
        name = f"a.{suffix}"
        assert not Path(name).exists()  # which the client remembers
        comm.Barrier()
        for seed, density in enumerate([0.1, 0.001, 0.3]):
            halves(expected := matrix(seed, density=density), comm).write(name)
            assert Path(name).exists()
            assert_everyone_reads(name, expected, comm)


def check_a_file_that_one_node_saves(comm):
    for size in (40, 90):
        if comm.rank == 1:
            Path("edges.csv").write_text("row,col\n" + "".join(f"{i},{i}\n" for i in range(size)))
        else:
            Path("edges.csv").exists()
        comm.Barrier()
        assert mrmul.read("edges.csv", comm).nnz == size


def check_checkpointed_products(comm):
    a = matrix(5)
    for name, options in [("c.bands", {}), ("c.bands", {"grid": (2, 2, 2)}), ("c.npz", {"grid": (1, 2)})]:
        mrmul.matmul(halves(a, comm), a, out=name, checkpoint="deep/saved", **options)
        assert_everyone_reads(name, mrmul.matmul(a, a, **options), comm)
        assert not on_server("deep").exists()


def count(offset, word):
    rank = mrmul.world().rank
    if rank == 1 and os.environ.get("CRAWL"):
        time.sleep(0.05)
    if rank == 0 and offset >= int(os.environ.get("STOP_AT", 10**9)):
        signal.raise_signal(signal.SIGUSR1)
    yield word, 1


def run_job(comm, job=None, **options):
    ledger, job = mrmul.Ledger(), job or mrmul.Job(count, mrmul.jobs.add_up)
    mrmul.run(job, "words", "counts", comm=comm, split_size=1000, overwrite=True, ledger=ledger, **options)
    for folder in (on_server("counts"), Path("counts")):
        pairs = [line.split() for part in folder.glob("part-*") for line in part.read_text().splitlines()]
        assert sorted((word, int(times)) for word, times in pairs) == sorted(Counter(WORDS).items())
        assert [path.name for path in folder.iterdir() if not path.name.startswith("part-")] == ["_SUCCESS"]
    comm.Barrier()
    return ledger


def check_jobs(comm):
    if comm.rank == 0:
        Path("words").write_text("\n".join(WORDS))
    run_job(comm, reduce_tasks=5)
    run_job(comm, [mrmul.Job(count), mrmul.Job(reduce=mrmul.jobs.add_up)], reduce_tasks=3)
    run_job(comm, reduce_tasks=2, checkpoint="saved")


def check_a_stop_and_a_resume(comm):
    os.environ.update(STOP_AT="3000", MRMUL_BACKUPS="0")
    with pytest.raises(InterruptedError):
        run_job(comm, checkpoint="saved")
    del os.environ["STOP_AT"], os.environ["MRMUL_BACKUPS"]
    assert run_job(comm, checkpoint="saved").tasks.resumed >= 3


def check_a_backup_task(comm):
    os.environ["CRAWL"] = "1"
    assert run_job(comm, checkpoint="saved").tasks.backups >= 1
    del os.environ["CRAWL"]


def check_a_backup_of_a_products_task(comm):
    """Rank 1 is slow to write. Rank 0 borrows its blocks, and finishes its tasks."""
    a, ledger, write = matrix(6), mrmul.Ledger(), os.pwrite

    def slowly(*arguments):
        time.sleep(0.5 * comm.rank)
        return write(*arguments)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "pwrite", slowly)
        result = mrmul.matmul(halves(a, comm), a, checkpoint="saved", ledger=ledger)
    assert_same_bits(result.gather(everywhere=True), a @ a)
    assert ledger.tasks.backups >= 1


def check_nothing_is_left(comm):
    assert not list(on_server(".").glob("**/.*")) and not on_server("saved").exists()


@pytest.mark.thorough
def test_on_a_local_disk(tmp_path):
    finished = launch([sys.executable, __file__], ranks=2, cwd=tmp_path)
    assert finished.returncode == 0 and "check_nothing_is_left" in finished.stdout, finished.stderr


@pytest.mark.nfs
def test_on_nfs(tmp_path):
    test_on_a_local_disk(tmp_path)  # which compiles the kernels
    words = [sys.executable, Path(__file__).with_name("two_nodes.py"), sys.executable, __file__]
    finished = launch(words, timeout=800)
    print(finished.stdout)
    assert finished.returncode == 0 and "check_nothing_is_left" in finished.stdout, finished.stderr


if __name__ == "__main__":
    for name, check in list(globals().items()):
        if name.startswith("check_"):
            began = time.monotonic()
            check(mrmul.world())
            mrmul.world().Barrier()
            print(f"{name}: {time.monotonic() - began:.1f} s", flush=True)
