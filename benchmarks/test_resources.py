"""Memory, compile time and other CPUs, each measured in processes of its own."""

import json
import os
import re
import shutil
import sys
import time
from pathlib import Path

import pytest

import mrmul
from mrmul.api.matmul import matmul
from mrmul.matrix import generate
from mrmul.runtime.comm import Group
from racing import best_times
from ranks import launch, mrmul_command, on_ranks
from suite import EVERY_THIRD, FILES, SUITE, operands

AVX2 = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx,+avx2,+bmi,+bmi2,+lzcnt,+popcnt,+fma"}
MB = 10**6


def status(field):
    return 1024 * int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def size_of(*matrices):
    return sum(array.nbytes for matrix in matrices for array in (matrix.data, matrix.indices, matrix.indptr))


def peak_of_product(_, name):
    a, b = operands(name)
    matmul(a, b)
    del sys.modules["mrmul_kernels.memory"]._freed[:]
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = status("VmRSS") - size_of(a, b)
    c = matmul(a, b)
    print(json.dumps([status("VmHWM") - before, size_of(a, b, c)]))


@pytest.mark.parametrize("name", EVERY_THIRD)
def test_peak_memory(note, name):
    peak, data = json.loads(on_ranks(1, peak_of_product, name))
    note("peak memory over operands plus result", matrix=name, MB=peak // MB, ratio=f"{peak / data:.2f}")


def race_scipy(_, names):
    races = {}
    for name in names:
        a, b = operands(name)
        races[name] = best_times(
            {"mrmul": lambda a=a, b=b: matmul(a, b, threads=1), "SciPy": lambda a=a, b=b: a @ b}
        )
    print(json.dumps(races))


def test_avx2(benchmark, tables):
    races = benchmark.pedantic(on_ranks, (1, race_scipy, EVERY_THIRD), {"env": AVX2})
    tables["compiled for AVX2, one thread"].update(json.loads(races))


def first_product(_):
    a = generate.rmat(12)
    began = time.perf_counter()
    matmul(a, a)
    print(time.perf_counter() - began)


def test_compile_time(note, tmp_path):
    seconds = float(on_ranks(1, first_product, env={"MRMUL_CACHE_DIR": str(tmp_path)}))
    note("the first product on an empty cache", seconds=f"{seconds:.1f}")


def file_to_file(comm, source, target, memory):
    group = Group.of(comm)
    began = time.perf_counter()
    a = mrmul.DistMatrix.read(source, comm, memory=memory)
    matmul(a, a, out=target, memory=memory, ledger=mrmul.Ledger())
    figures = [time.perf_counter() - began, max(group.allgather(status("VmHWM")))]
    if group.rank == 0:
        print(json.dumps(figures))


BUDGETS = {
    "result of 10 budgets": (lambda: generate.uniform(22_500, 22_500, 64), 100 * MB),
    "result of 100 budgets": (lambda: generate.uniform(210_000, 210_000, 64), 100 * MB),
    "result of 10 budgets, operands on disk": (lambda: generate.uniform(85_000, 85_000, 32), 100 * MB),
    "operands of 3 budgets, mesh": (lambda: generate.stencil((2200, 2200)), 100 * MB),
    "operands of 3 budgets, random": (lambda: generate.uniform(7_500_000, 7_500_000, 3), 100 * MB),
}


@pytest.mark.parametrize("ranks", [1, 2])
@pytest.mark.parametrize("case", BUDGETS)
def test_budget(note, tmp_path, case, ranks):
    make, budget = BUDGETS[case]
    mrmul.write(tmp_path / "a.bands", make())

    def run(memory):
        runs = []
        for _ in range(1 if "100" in case else 2):
            runs.append(
                json.loads(on_ranks(ranks, file_to_file, tmp_path / "a.bands", tmp_path / "c.bands", memory))
            )
            shutil.rmtree(tmp_path / "c.bands")
        return min(runs)

    (seconds, peak), (unlimited, _) = run(budget), run(None)
    shutil.rmtree(tmp_path / "a.bands")
    figures = {
        "seconds": f"{seconds:.2f}",
        "over no limit": f"{seconds / unlimited:.2f}",
        "peak MB a rank": peak // MB,
    }
    note(f"a budget of {budget // MB} MB", case=case, ranks=ranks, **figures)
    assert peak <= budget + 300 * MB


SCIPY_SCRIPT = """
import sys, scipy.io, scipy.sparse as sp
a = scipy.io.mmread(sys.argv[1], spmatrix=False).tocsr()
c = a @ a
c.sort_indices()
sp.save_npz(sys.argv[2], c, compressed=False)
"""


@pytest.mark.parametrize("name", [name for name in SUITE if "Slashdot" in name] or ["rmat-17"])
def test_file_to_file(race, tmp_path, name):
    source, target = FILES.get(name, tmp_path / "a.mtx"), tmp_path / "c.npz"
    if name not in FILES:
        mrmul.write(source, operands(name)[0])

    def ran(finished):
        assert finished.returncode == 0, finished.stderr
        os.remove(target)  # noqa: PTH107

    theirs = {"SciPy": lambda: ran(launch([sys.executable, "-c", SCIPY_SCRIPT, source, target]))}
    race("file to file", name, lambda: ran(mrmul_command("multiply", source, source, "-o", target)), theirs)


@pytest.mark.parametrize("rows", [22_500, 225_000])
def test_ten_times_the_input(note, tmp_path, rows):
    mrmul.write(tmp_path / "a.bands", generate.uniform(rows, rows, 20))
    runs = [on_ranks(1, file_to_file, tmp_path / "a.bands", tmp_path / "c.bands", None) for _ in range(3)]
    seconds, peak = min(map(json.loads, runs))
    shutil.rmtree(tmp_path / "c.bands")
    note("rows of 20, file to file", rows=rows, seconds=f"{seconds:.2f}", MB=peak // MB)
