"""Checkpoints that version 0.2.0 left must resume whole in every later one.

`version_0_2.zip` was made by commit ccb7a45 under Python 3.11, with `stop_all(folder)`. Its leases, which name a
machine, were left out. `version_0_2_python_3_15.zip` is its run "own" under Python 3.15, since code is compared as
bytecode. Never make them again: if this fails, users' checkpoints fail too.
"""

import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse as sp
from disturbing import assert_same_bits, contents, stopped_after

import mrmul
from mrmul import jobs

CELLS = np.arange(24 * 24).reshape(24, 24)
A = sp.csr_array((CELLS**2 % 7 == 1) * (CELLS % 5 + 0.5))
INPUTS = {
    "pages.txt": "".join(f"http://h{number % 7}.example/{number} {number}\n" for number in range(60)),
    "r.csv": "a,b\n" + "".join(f"a{number},b{number % 9}\n" for number in range(90)),
    "s.csv": "b,c\n" + "".join(f"b{number % 11},c{number}\n" for number in range(90)),
}
# Compiled from text, since a change to this file must not change the job's code.
OWN_CODE = """
import re
class Scale:
    factor = 3
WORD = re.compile(r"\\w+")
def lengths(offset, line):
    return [(word, (len(word) * Scale.factor, {offset})) for word in WORD.findall(line)]
"""
exec(OWN_CODE, own := {"__name__": "own"})
RUNS = {
    "wordcount": (2, jobs.wordcount(), ["pages.txt"]),
    "ngrams": (5, jobs.ngrams(2), ["pages.txt"]),
    "host-size": (2, jobs.host_size(), ["pages.txt"]),
    "join": (3, jobs.join(), ["r.csv", "s.csv"]),
    "own": (9, [mrmul.Job(own["lengths"]), mrmul.Job()], ["pages.txt"]),
}
PRODUCTS = {"masked": (3, {"mask": A, "grid": (2, 3)}), "top": (9, {"grid": (2, 2, 2), "top_k": 2})}


def run(folder, name, output, **options):
    _, job, inputs = RUNS[name]
    paths = [Path(folder, file) for file in inputs]
    mrmul.run(job, paths, Path(folder, output), split_size=400, reduce_tasks=3, **options)
    return contents(Path(folder, output))


def stop_all(folder):
    for name, text in INPUTS.items():
        Path(folder, name).write_text(text)
    for name, (done, *_) in RUNS.items():
        with stopped_after(done):
            run(folder, name, "out", checkpoint=Path(folder, name))
    for name, (done, options) in PRODUCTS.items():
        with stopped_after(done):
            mrmul.matmul(A, A, checkpoint=Path(folder, name), **options)


@pytest.fixture
def folder(tmp_path):
    shutil.unpack_archive(Path(__file__).with_name("version_0_2.zip"), tmp_path)
    return tmp_path


@pytest.mark.parametrize("name", RUNS)
def test_jobs_resume(folder, name):
    if name == "own":
        if sys.version_info[:2] != (3, 15):
            pytest.skip("a job's code is compared as bytecode")
        shutil.rmtree(folder / name)
        shutil.unpack_archive(Path(__file__).with_name("version_0_2_python_3_15.zip"), folder)
    ledger, plain = mrmul.Ledger(), mrmul.Ledger()
    resumed = run(folder, name, "out", checkpoint=folder / name, ledger=ledger)
    assert resumed == run(folder, name, "plain", ledger=plain)
    assert (ledger.tasks.resumed, ledger.tasks.uncounted) == (RUNS[name][0], 0)
    assert ledger.cost.communication == plain.cost.communication


def test_own_code_of_another_python_is_refused_and_nothing_is_lost(folder):
    saved = {path: path.read_bytes() for path in (folder / "own").rglob("*") if path.is_file()}
    with pytest.raises(ValueError, match="Python"):
        run(folder, "own", "out", checkpoint=folder / "own")
    assert saved and all(path.read_bytes() == data for path, data in saved.items())


@pytest.mark.parametrize("name", PRODUCTS)
def test_products_resume(folder, name):
    (done, options), ledger = PRODUCTS[name], mrmul.Ledger()
    mrmul.matmul(A, A, out=folder / "c.bands", checkpoint=folder / name, ledger=ledger, **options)
    assert_same_bits(mrmul.read(folder / "c.bands"), mrmul.matmul(A, A, **options))
    assert ledger.tasks.resumed == ledger.tasks.uncounted == done
