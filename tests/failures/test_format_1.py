"""Checkpoints that the first release left must resume whole in every later one.

`format_1.zip` was made by commit f0c089e, with `on_ranks(2, stop_all, folder)` and `MRMUL_BACKUPS=0`. Its
leases, which name a machine, were left out. Never make it again: if this fails, users' checkpoints fail too.
"""

import shutil
from collections import Counter
from itertools import pairwise
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import scipy.sparse as sp
from disturbing import assert_same_bits, counts_in, receipts, stopped_after

import mrmul
from mrmul.jobs.builtin.words import ngrams, wordcount
from mrmul.model.planner import Planner
from ranks import on_ranks
from tiers import thorough

# By formula, since a random generator may change. The sums are exact in any order.
CELLS = np.arange(24 * 24).reshape(24, 24)
A = sp.csr_array((CELLS**2 % 7 == 1) * (CELLS % 5 + 0.5))
WORDS = [f"w{number**2 % 31}" for number in range(400)]
# The tasks that each rank had finished, and the options.
PRODUCTS = {"one-pass": (2, {}), "two-passes": (9, {"grid": (2, 2, 2)})}
JOBS = {
    "in-map": (1, wordcount(), Counter(WORDS)),
    "in-reduce": (3, ngrams(2), Counter(map(" ".join, pairwise(WORDS)))),
}


def multiply(comm, folder, name, **more):
    a = mrmul.DistMatrix.from_rows(A if comm is None or comm.rank == 0 else A[:0], comm)
    return mrmul.matmul(a, A, checkpoint=Path(folder, name), **PRODUCTS[name][1], **more).gather()


def count(comm, folder, name, **more):
    text, out, saved = (Path(folder, last) for last in ("words.txt", f"{name}.out", name))
    mrmul.run(JOBS[name][1], text, out, comm=comm, split_size=400, reduce_tasks=4, checkpoint=saved, **more)
    return counts_in(out)


def stop_all(comm, folder):
    if comm.rank == 0:
        Path(folder, "words.txt").write_text("".join(f"{word}\n" for word in WORDS))
    for run, cases in ((multiply, PRODUCTS), (count, JOBS)):
        for name, (done, *_) in cases.items():
            with stopped_after(done):
                run(comm, folder, name)


def resume_all(comm, folder, kept):
    ledger = mrmul.Ledger()
    for name in PRODUCTS:
        with mock.patch.object(Planner, "choose", side_effect=AssertionError("the saved plan must be used")):
            result = multiply(comm, folder, name, ledger=ledger, memory="100M")
        assert 0 < kept[name] == ledger.tasks.resumed < ledger.tasks.total
        if result is not None:
            assert_same_bits(result, A @ A)
    for name, (*_, expected) in JOBS.items():
        assert count(comm, folder, name, ledger=ledger) == expected
        assert 0 < kept[name] == ledger.tasks.resumed == ledger.tasks.uncounted < ledger.tasks.total


@pytest.mark.parametrize("ranks", [1, *thorough(3)])
def test_the_first_releases_checkpoints_resume_whole(tmp_path, ranks):
    shutil.unpack_archive(Path(__file__).with_name("format_1.zip"), tmp_path)
    on_ranks(ranks, resume_all, tmp_path, {name: len(receipts(tmp_path / name)) for name in PRODUCTS | JOBS})
