"""Version 0.2.0 cut columns to 32 bits wherever it saved pieces of rows. Those tasks must be done again.

`cut_columns.zip` was made by that version, with `stop_all(folder)`. Its leases, which name a machine, were
left out. Never make it again.
"""

import shutil
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse as sp

import mrmul
from interrupting import stopped_in
from oracles import assert_entries, naive_product

CELLS = np.arange(24 * 24).reshape(24, 24)
A = sp.csr_array((CELLS**2 % 7 == 1) * (CELLS % 5 + 0.5))
B = sp.csr_array((A.data, A.indices * np.int64(2**28 + 1) + 2**31, A.indptr), (24, 2**34))
# The grid, and the phase in which the run was stopped.
RUNS = {
    "pieces": ((2, 2, 2), "multiply"),
    "bands": ((2, 2, 2), "assemble"),
    "whole-rows": ((2, 1), "multiply"),
}


def multiply(folder, name, **more):
    return mrmul.matmul(A, B, grid=RUNS[name][0], checkpoint=Path(folder, name), **more)


def stop_all(folder):
    for name, (_, phase) in RUNS.items():
        with stopped_in(phase):
            multiply(folder, name)


@pytest.mark.parametrize("is_old", [True, False])
def test_only_tasks_with_cut_columns_are_done_again(tmp_path, is_old):
    if is_old:
        shutil.unpack_archive(Path(__file__).with_name("cut_columns.zip"), tmp_path)
    else:
        stop_all(tmp_path)
    for name in RUNS:
        assert list((tmp_path / name).glob("*/*/*.done"))
        ledger = mrmul.Ledger()
        assert_entries(multiply(tmp_path, name, ledger=ledger), naive_product(A, B))
        assert (ledger.tasks.resumed == 0) == (is_old and name != "whole-rows")
