"""Seeded trials that SIGKILL a random rank at a random moment."""

import json
import random
import signal
import subprocess
import time

import pytest
from disturbing import assert_same_bits, contents, counts_in, matrix, names_in, receipts, running, write_words

import mrmul
from mrmul.jobs.builtin.words import wordcount
from ranks import mpiexec, mrmul_command

KINDS = ("bands", "job", "two passes", "npz")


def seeds(count, quick):
    return [pytest.param(seed, marks=[pytest.mark.slow] * (seed >= quick)) for seed in range(count)]


@pytest.fixture(scope="module")
def trials(tmp_path_factory):
    """For each kind: its arguments, its output's name, and a check against an undisturbed run."""
    folder = tmp_path_factory.mktemp("inputs")
    mrmul.write(path := folder / "a.npz", a := matrix(6000, 0.004))
    counts = write_words(text := folder / "text", 150_000)
    mrmul.run(wordcount(), text, folder / "counts", reduce_tasks=8)
    assert counts_in(folder / "counts") == counts
    one_pass, two_passes = (a @ a).sorted_indices(), mrmul.matmul(a, a, grid="2x2x3")

    def same_parts(out):
        assert contents(out) == contents(folder / "counts")

    def same_as(expected):
        return lambda out: assert_same_bits(mrmul.read(out), expected)

    return {
        "bands": (["multiply", path, path], "c.bands", same_as(one_pass)),
        "npz": (["multiply", path, path, "--grid", "3x4"], "c.npz", same_as(one_pass)),
        "two passes": (["multiply", path, path, "--grid", "2x2x3"], "c.bands", same_as(two_passes)),
        "job": (["run", "wordcount", text, "--reduce-tasks", "8"], "counts", same_parts),
    }


def command(trial, folder):
    arguments, name, _ = trial
    return [
        *arguments,
        "-o",
        folder / name,
        "--checkpoint",
        folder / "saved",
        "--ledger",
        folder / "run.json",
    ]


def kill_a_rank(run, ranks, folder, chance, most_tasks):
    """Tasks take milliseconds, so the kill falls anywhere in one, or in the writing that follows the last."""
    tasks, saved = chance.randrange(most_tasks), folder / "saved"
    if run.wait_until(lambda: saved.exists() and len(receipts(saved)) >= tasks):
        time.sleep(chance.uniform(0, 0.01))
        run.signal(chance.randrange(ranks), signal.SIGKILL)


def check_end(trial, folder):
    _, name, check = trial
    check(folder / name)
    assert {entry for entry in names_in(folder) if "run.json" not in entry} <= {name, "pids", "saved"}
    assert not receipts(folder / "saved")


@pytest.mark.thorough
@pytest.mark.parametrize("seed", seeds(100, quick=3))
def test_a_killed_run_resumes_on_another_rank_count(tmp_path, trials, seed):
    chance, trial = random.Random(seed), trials[KINDS[seed % len(KINDS)]]
    first, second = chance.sample([1, 2, 3, 4], 2)
    with running(tmp_path, first, *command(trial, tmp_path)) as run:
        kill_a_rank(run, first, tmp_path, chance, most_tasks=min(8 * first, 24) + 1)
        run.finish()
    is_open = (tmp_path / "saved/_mrmul/checkpoint.json").exists()
    kept = len(receipts(tmp_path / "saved")) if is_open else 0
    too_late = not is_open and (tmp_path / "counts").exists()
    again = mrmul_command(*command(trial, tmp_path), *["--overwrite"] * too_late, ranks=second)
    assert again.returncode == 0, again.stderr
    assert json.loads((tmp_path / "run.json").read_text())["tasks"]["resumed"] == kept
    check_end(trial, tmp_path)


@pytest.fixture(scope="module")
def ulfm():
    """The launcher's options."""
    version = subprocess.run([mpiexec(2)[0], "--version"], capture_output=True, text=True).stdout
    if "Open MPI" not in version:
        pytest.skip("only Open MPI carries on after a rank dies")
    return ["--with-ft", "ulfm"]


@pytest.mark.parametrize("seed", seeds(20, quick=2))
def test_the_survivors_finish_the_same_run(tmp_path, ulfm, trials, seed):
    chance, trial = random.Random(seed), trials[KINDS[seed % len(KINDS)]]
    ranks = chance.choice([2, 3, 4])
    with running(tmp_path, ranks, *command(trial, tmp_path), launcher_options=ulfm) as run:
        kill_a_rank(run, ranks, tmp_path, chance, most_tasks=8)
        code, errors = run.finish()
    assert code == 0 and f"lost 1 of {ranks} ranks" in errors, errors
    assert json.loads((tmp_path / "run.json").read_text())["ranks"] == ranks - 1
    check_end(trial, tmp_path)


def test_a_mistake_under_ulfm_is_still_one_message(tmp_path, ulfm):
    arguments = ["multiply", tmp_path / "no.mtx", tmp_path / "no.mtx", "-o", tmp_path / "c.npz"]
    with running(tmp_path, 3, *arguments, "--checkpoint", tmp_path / "saved", launcher_options=ulfm) as run:
        code, errors = run.finish()
    assert code == 1 and errors.count("No such file") == 1, errors
