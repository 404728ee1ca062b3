"""Products that do not fit in memory."""

import re
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse as sp

import mrmul
from mrmul.matrix import generate
from mrmul.runtime.spill import SpillFile
from mrmul.spgemm import product
from mrmul.spgemm.mapreduce import count_keys
from oracles import assert_same_bits
from ranks import launch, mrmul_command, on_ranks

CASES = {
    "large result": (lambda: generate.rmat(11), {}),
    "large mesh": (lambda: generate.stencil((200, 200)), {}),
    "large random": (lambda: generate.uniform(30_000, 30_000, 6), {"top_k": 10**6}),
    "named grid": (lambda: generate.uniform(20_000, 20_000, 6), {"grid": (14, 14)}),
    "one row meets all of B": (
        lambda: sp.vstack([generate.dense(1, 30_000), generate.uniform(29_999, 30_000, 4)], "csr"),
        {},
    ),
}


def check_within_budget(comm, folder):
    folder = Path(folder)
    for name, (make, options) in CASES.items():
        a = make()
        if comm is None or comm.rank == 0:
            mrmul.write(folder / "a.npz", a)
        if comm is not None:
            comm.Barrier()
        budget = {"memory": "1M", "scratch": folder / "scratch"}
        placed = mrmul.read(folder / "a.npz", comm=comm, **budget) if comm else a
        for other, expected in ((placed, a @ a), (placed.T, a @ a.T.tocsr())):
            if name == "one row meets all of B" and other is not placed:
                continue
            ledger = mrmul.Ledger()
            assert (
                mrmul.matmul(placed, other, out=folder / "c.bands", ledger=ledger, **budget, **options)
                is None
            )
            assert ledger.tasks.total > 4
            assert_same_bits(mrmul.read(folder / "c.bands"), expected)
    assert not list((folder / "scratch").iterdir())


@pytest.mark.thorough
@pytest.mark.parametrize("ranks", [1, 2])
def test_a_small_budget_changes_no_bit(ranks, tmp_path):
    (tmp_path / "scratch").mkdir()
    on_ranks(ranks, check_within_budget, tmp_path)


def test_operands_on_disk_in_one_process(tmp_path):
    a = generate.uniform(30_000, 30_000, 6)
    mrmul.write(tmp_path / "a.mtx", a)
    finished = mrmul_command("multiply", "a.mtx", "a.mtx", "-o", "c.npz", "--memory", "1M", cwd=tmp_path)
    assert finished.returncode == 0, finished.stderr
    assert_same_bits(sp.load_npz(tmp_path / "c.npz"), a @ a)


def test_operands_in_memory_are_not_spilled(tmp_path, monkeypatch):
    monkeypatch.delattr(SpillFile, "put")
    a = generate.uniform(30_000, 30_000, 6)
    mrmul.matmul(a, a, out=tmp_path / "c.bands", memory="1M")
    assert_same_bits(mrmul.read(tmp_path / "c.bands"), a @ a)


def test_operands_on_disk_that_fit_the_budget_go_to_one_reducer(tmp_path):
    a, ledger = generate.uniform(5000, 5000, 50), mrmul.Ledger()
    mrmul.write(tmp_path / "a.bands", a)
    stored = mrmul.DistMatrix.read(tmp_path / "a.bands", None, memory="10M")
    assert not stored.in_memory
    mrmul.matmul(stored, stored, out=tmp_path / "c.bands", memory="10M", threads=1, ledger=ledger)
    assert ledger.grid == [1, 1, 1]
    assert_same_bits(mrmul.read(tmp_path / "c.bands"), a @ a)


def test_a_large_mask_is_cut_to_fit(tmp_path):
    a, mask, ledger = generate.uniform(2000, 2000, 2), generate.uniform(2000, 2000, 300), mrmul.Ledger()
    mrmul.write(tmp_path / "mask.bands", mask)
    stored = mrmul.DistMatrix.read(tmp_path / "mask.bands", None, memory="1M")
    mrmul.matmul(a, a, mask=stored, out=tmp_path / "c.bands", memory="1M", ledger=ledger)
    assert ledger.passes[0].reducers >= 4
    assert_same_bits(mrmul.read(tmp_path / "c.bands"), (a @ a).multiply(mask != 0).tocsr())


def test_work_under_a_mask_is_counted_in_chunks(monkeypatch):
    monkeypatch.setattr(count_keys, "_CHUNK", 50)
    a, ledger = generate.uniform(200, 200, 20), mrmul.Ledger()
    mrmul.matmul(a, a, mask=a, grid=(2, 2), ledger=ledger)
    ones = (a != 0).toarray().astype(int)
    assert ledger.passes[0].w == (ones @ ones * ones).reshape(2, 100, 2, 100).sum(axis=(1, 3)).max()


@pytest.mark.parametrize("grid", [(200, 200), (7, 200), (200, 3, 4), (7, 5, 3)])
def test_masked_keys_are_counted_without_a_sum_for_each(grid, monkeypatch):
    monkeypatch.setattr(count_keys, "_CHUNK", 1500)
    settle, waiting = count_keys.settle, []
    monkeypatch.setattr(
        count_keys, "settle", lambda *given: (waiting.append(len(given[1].sums)), settle(*given))
    )
    a, ledger = generate.uniform(200, 200, 20), mrmul.Ledger()
    mrmul.matmul(a, a, mask=a, grid=grid, ledger=ledger)
    flops = np.einsum("ik,kj,ij->ijk", *[(a != 0).toarray().astype(np.int32)] * 3)
    for axis, bands in enumerate((*grid, 1)[:3]):
        flops = np.add.reduceat(flops, np.arange(bands) * 200 // bands, axis)
    first = ledger.passes[0]
    assert (first.reducers, first.w, first.by_rank[0].work) == (flops.size, flops.max(), flops.sum())
    assert dict(first.load).get(0, 0) == (flops == 0).sum() and waiting[0] < 500


@pytest.mark.thorough
def test_a_result_beyond_memory_or_disk_is_refused_with_its_size(tmp_path, monkeypatch):
    row = sp.csr_array(np.ones((1, 10**6)))
    with pytest.raises(MemoryError, match=r"about 1e\+12 entries.*a file.*top_k.*ranks"):
        mrmul.matmul(row.T, row)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: shutil._ntuple_diskusage(0, 0, 2**30))
    with pytest.raises(OSError, match=r"about 1e\+12 entries.*1.0 GiB free"):
        mrmul.matmul(row.T, row, out=tmp_path / "c.bands")
    assert not list(tmp_path.iterdir())


def test_a_filter_is_judged_by_what_it_keeps():
    a = generate.uniform(3000, 10, 5)
    with pytest.raises(MemoryError):
        mrmul.matmul(a, a.T, memory="8M")
    assert mrmul.matmul(a, a.T, memory="8M", threshold=3, top_k=10**9).nnz == ((a @ a.T).data >= 3).sum()


def test_hub_rows_that_a_sample_misses_stop_the_run_at_the_limit(monkeypatch):
    monkeypatch.setattr(product, "check_room", lambda *_: None)
    a = sp.csr_array((np.ones(2000), np.arange(2000) % 50 == 0, np.arange(2001)), shape=(2000, 2))
    b = sp.vstack([sp.eye_array(1, 10**5), generate.dense(1, 10**5)], "csr")
    for options in ({}, {"grid": (2, 2)}):
        with pytest.raises(MemoryError, match=r"over .* entries.*budget is 8.0 MiB.*a file") as refusal:
            mrmul.matmul(a, b, memory="8M", **options)
        assert float(re.search(r"over (\S+) entries", str(refusal.value))[1]) * 12 < 2 * 8 * 2**20


def test_a_small_result_is_not_refused_on_a_doubtful_estimate():
    b = sp.csr_array(np.ones((1, 4000)))
    for seed in range(6):
        scales = np.full(5000, 0.001)
        scales[np.random.default_rng(seed).choice(5000, 30, replace=False)] = 1
        assert mrmul.matmul(sp.csr_array(scales[:, None]), b, threshold=0.5, memory="3M").nnz == 30 * 4000


def test_empty_rows_count_against_the_budget():
    rows = 10**8
    a = sp.csc_array(([1.0, 2.0, 3.0], [0, 7, rows - 1], [0, 2, 3]), shape=(rows, 2))
    with pytest.raises(MemoryError, match=r"even if they were empty.*budget is 200.0 MiB"):
        mrmul.matmul(a, sp.csc_array(np.ones((2, 1))), memory="200M")


def test_empty_rows_on_disk_are_reduced_some_at_a_time(tmp_path):
    rows, ledger = 3 * 10**6, mrmul.Ledger()
    a = sp.coo_array(([2.0, 3.0], ([5, rows - 1], [rows - 1, 5])), shape=(rows, rows))
    mrmul.write(tmp_path / "a.mtx", a)
    stored = mrmul.DistMatrix.read(tmp_path / "a.mtx", None, memory="30M")
    mrmul.matmul(stored, stored, out=tmp_path / "c.mtx", memory="30M", ledger=ledger)
    assert ledger.grid[0] > 2 and ledger.grid[1:] == [1, 1]
    assert_same_bits(mrmul.read(tmp_path / "c.mtx"), (a @ a).tocsr())
    with pytest.raises(MemoryError, match="a finer grid"):
        mrmul.matmul(stored, stored, out=tmp_path / "c.mtx", memory="30M", grid=(2, 2))


TOP_K_UNDER_A_LIMIT = """
import resource, scipy.sparse as sp, mrmul
A = sp.random_array((20000, 20000), density=0.0025, format="csr", rng=0)
mrmul.matmul(A[:2000], A, top_k=5, threads=2)
mapped = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (mapped + 200 * 2**20, resource.getrlimit(resource.RLIMIT_AS)[1]))
print(mrmul.matmul(A, A, top_k=5, threads=2).nnz)
"""


@pytest.mark.thorough
def test_top_k_reserves_only_what_it_keeps():
    finished = launch([sys.executable, "-c", TOP_K_UNDER_A_LIMIT])
    assert finished.stdout.split() == ["100000"], finished.stderr


@pytest.mark.slow
def test_a_result_of_over_2_to_the_31_entries(tmp_path):
    size = 46_400
    row = sp.csr_array(np.ones((1, size), bool))
    mrmul.matmul(row.T, row, out=tmp_path / "c.npz", memory="1G")
    with np.load(tmp_path / "c.npz") as stored:
        np.testing.assert_array_equal(stored["indptr"], np.arange(size + 1) * size)
        assert stored["indptr"][-1] > 2**31
        assert stored["data"].all()
        assert np.array_equal(stored["indices"][-size:], np.arange(size))
    (tmp_path / "c.npz").unlink()


def check_large_shuffle(comm):
    rows, width = 190_000, 1000
    a = sp.csr_array(np.ones((comm.rank, rows)))
    b = sp.csr_array((rows * (1 - comm.rank), width))
    if comm.rank == 0:
        indices = np.tile(np.arange(width, dtype=np.int32), rows)
        b = sp.csr_array((indices + 1.0, indices, np.arange(rows + 1, dtype=np.int32) * width))
    a, b, ledger = (
        mrmul.DistMatrix.from_rows(sp.vstack([a, a]), comm),
        mrmul.DistMatrix.from_rows(b, comm),
        mrmul.Ledger(),
    )
    product = mrmul.matmul(a, b, grid=(2, 1), memory="40G", ledger=ledger)
    assert ledger.passes[0].by_rank[0].sent[0][1] > 2**31
    np.testing.assert_array_equal(product.toarray(), [rows * np.arange(1, width + 1)] * 2)


@pytest.mark.slow
def test_a_shuffle_of_over_2_gib():
    on_ranks(2, check_large_shuffle)
