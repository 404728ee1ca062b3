"""The product's commands, as a user types them."""

import csv
import json
import sys
from importlib.metadata import version

import numpy as np
import pytest
import scipy.io
import scipy.sparse as sp

import mrmul
from oracles import assert_entries, assert_same_bits, naive_product
from ranks import launch, mrmul_command


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("commands")
    succeed(folder, "generate uniform --rows 120 --columns 200 --per-row 4 -o a.mtx.gz")
    succeed(folder, "generate uniform --rows 200 --columns 60 --per-column 16 --seed 1 -o b.npz")
    return folder


def succeed(folder, line, ranks=1):
    finished = mrmul_command(*line.split(), cwd=folder, ranks=ranks)
    assert finished.returncode == 0, finished.stderr
    return finished


def operands(folder):
    return sp.csr_array(scipy.io.mmread(folder / "a.mtx.gz", spmatrix=False)), sp.load_npz(folder / "b.npz")


@pytest.mark.parametrize("ranks", [1, 2])
def test_the_main_job(folder, ranks):
    finished = succeed(folder, "multiply a.mtx.gz b.npz -o c.npz --grid 3x6 --ledger run.json", ranks)
    a, b = operands(folder)
    assert_same_bits(sp.load_npz(folder / "c.npz"), a @ b)
    assert finished.stderr.count("8,000") == 1
    stored = json.loads((folder / "run.json").read_text())
    assert (stored["format"], stored["ranks"], stored["grid"]) == (1, ranks, [3, 6, 1])
    assert [stored["passes"][0][name] for name in ("r", "q", "w_merge")] == [4, 320, 8000]
    assert mrmul.Ledger.load(folder / "run.json").to_dict() == stored
    succeed(folder, "report run.json -o run.png")
    assert (folder / "run.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("ranks", [1, 2])
def test_the_version_is_printed_once(tmp_path, ranks):
    assert succeed(tmp_path, "--version", ranks).stdout == f"mrmul {version('mrmul')}\n"


def test_transposes_filters_and_a_users_semiring(folder):
    a, b = operands(folder)
    mask = sp.random_array((60, 120), density=0.5, rng=0)
    mrmul.write(folder / "mask.mtx", mask)
    (folder / "mine.py").write_text("import mrmul\nwidest = mrmul.Semiring(max, min)\n")
    options = (
        "--transpose-a --transpose-b --mask mask.mtx --threshold 0.1 --top-k 3 --semiring mine.py:widest"
    )
    succeed(folder, f"multiply b.npz a.mtx.gz -o d.mtx {options}")
    expected = naive_product(b.T, a.T, "max_min", mask=mask, threshold=0.1, top_k=3)
    assert_entries(sp.csr_array(scipy.io.mmread(folder / "d.mtx", spmatrix=False)), expected)


def test_dense_files(folder):
    x = np.random.default_rng(0).random((150, 150))
    np.save(folder / "x.npy", x)
    succeed(folder, "multiply x.npy x.npy -o y.npy --dtype float32", ranks=2)
    np.testing.assert_allclose(np.load(folder / "y.npy"), (x @ x).astype(np.float32), rtol=1e-5, strict=True)


def test_plan_and_sweep(folder):
    planned = json.loads(succeed(folder, "plan a.mtx.gz b.npz --max-q 320 --algorithm banded --json").stdout)
    assert (planned["grid"], planned["passes"][0]["r"]) == ([3, 6, 1], 4)
    assert "~ marks an estimate" in succeed(folder, "plan a.mtx.gz b.npz --ranks 12").stdout
    succeed(folder, "sweep a.mtx.gz b.npz -o sweep.png --max-reducers 200")
    with (folder / "sweep.csv").open() as file:
        runs = list(csv.DictReader(file))
    assert len({(run["mapping"], run["passes"]) for run in runs}) == 4
    textbook = [run for run in runs if (run["mapping"], run["passes"]) == ("oblivious", "1")]
    assert all(float(run["r"]) * int(run["q"]) >= float(run["qr_bound"]) for run in textbook)


@pytest.mark.parametrize(
    ("line", "shape", "nnz"),
    [
        ("dense --rows 3 --cols 4", (3, 4), 12),
        ("stencil --sides 3x3", (9, 9), 33),
        ("rmat --scale 0", (1, 1), 1),
    ],
)
def test_generate(folder, line, shape, nnz):
    succeed(folder, f"generate {line} -o made.npz")
    made = sp.load_npz(folder / "made.npz")
    assert (made.shape, made.nnz) == (shape, nnz)


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("b.npz b.npz", "200 x 60"),
        ("a.mtx.gz missing.npz", "missing.npz: No such file"),
        ("a.mtx.gz b.npz --grid 500x1", "500 bands"),
        ("a.mtx.gz b.npz --top-k many", "--top-k"),
        ("a.mtx.gz b.npz --dtype int64", "cannot be converted"),
        ("a.mtx.gz b.npz --ledger b.npz", "would overwrite"),
        ("a.mtx.gz b.npz --ledger nowhere/run.json", "nowhere"),
    ],
)
def test_a_mistake_gets_one_line_and_loses_nothing(folder, line, cause):
    (folder / "kept.npz").write_text("earlier")
    before = sorted(folder.iterdir())
    finished = mrmul_command("multiply", *line.split(), "-o", "kept.npz", cwd=folder, ranks=2)
    assert finished.returncode
    assert finished.stderr.count("mrmul: error") == 1
    assert cause in finished.stderr
    assert "Traceback" not in finished.stderr
    assert (folder / "kept.npz").read_text() == "earlier"
    assert sorted(folder.iterdir()) == before


def test_a_launcher_that_does_not_match_is_explained(folder):
    finished = mrmul_command("info", "b.npz", cwd=folder, env={"SLURM_STEP_NUM_TASKS": "4"})
    assert finished.returncode
    assert "does not match the MPI library" in finished.stderr


def test_an_uncaught_exception_on_one_rank_ends_all():
    program = "import mrmul; comm = mrmul.world(); 1 / comm.rank; comm.Barrier()"
    finished = launch([sys.executable, "-c", program], ranks=2, timeout=60)
    assert finished.returncode
    assert "ZeroDivisionError" in finished.stderr


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("multiply a.mtx.gz b.npz --top-k 0", "--top-k must be"),
        ("multiply a.mtx.gz b.npz --complement", "--complement and --structural describe"),
        ("nearest a.mtx.gz -k 0", ": -k must be"),
    ],
)
def test_a_refusal_names_the_commands_own_option(folder, line, cause):
    assert cause in mrmul_command(*line.split(), "-o", "refused.npz", cwd=folder).stderr
