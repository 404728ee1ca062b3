"""Every script in slurm/, through a real sbatch. `make test-slurm` starts the cluster."""

import csv
import json
import os
import shutil
import sys
import time
from pathlib import Path

import pytest
import scipy.sparse

import mrmul
from ranks import BIN, launch

pytestmark = pytest.mark.slurm

SCRIPTS = Path("job scripts")
AWKWARD = "it's $HOME; a b"
TWO_NODES = ("--nodes=2", "--ntasks=2")
GATED_COUNT = ("gated_job.py:job", "words.txt", "-o", AWKWARD, "--reduce-tasks=300", "--ledger=run.json")
WORDS = [f"word{number}" for number in range(3000)]


def slurm(*command, **env):
    finished = launch(command, env={"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}", **env}, timeout=120)
    assert finished.returncode == 0, finished.stderr
    return finished.stdout.strip()


def logs():
    return "".join(path.read_text() for path in sorted(Path().glob("slurm-*.out")))


def wait_for(condition):
    deadline = time.monotonic() + 420
    while not condition():
        assert time.monotonic() < deadline, slurm("squeue") + logs()
        time.sleep(0.2)


class Job:
    def __init__(self, script, *arguments, options=TWO_NODES, submit="sbatch", **env):
        self.id = slurm(submit, "--parsable", *options, SCRIPTS / f"{script}.sbatch", *arguments, **env)

    def field(self, name):
        """The field's distinct values over the job's array tasks."""
        return set(slurm("squeue", "-h", "--states=all", f"--jobs={self.id}", f"--Format={name}").split())

    def end(self):
        wait_for(lambda: not self.field("State") & {"PENDING", "CONFIGURING", "RUNNING", "COMPLETING"})
        return self.field("State")

    def succeed(self):
        assert self.end() == {"COMPLETED"}, logs()

    def warn(self):
        """The signal that --signal=B:USR1 sends ahead of the time limit."""
        slurm("scancel", "--batch", "--signal=USR1", self.id)

    def release_when_requeued(self):
        wait_for(lambda: self.field("State") - {"RUNNING", "COMPLETING"})
        assert self.field("State") == {"PENDING"}, logs()
        # SLURM would wait two minutes. Not at once: a node refuses a job in the second that it killed it.
        slurm("scontrol", "update", f"JobId={self.id}", "StartTime=now+5")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """A working folder, and a copy of the scripts, with spaces in their names."""
    assert "MRMUL_TEST_CLUSTER" in os.environ, "these tests cancel jobs: run them with `make test-slurm`"
    shutil.copytree(Path(__file__).parents[2] / "slurm", tmp_path / "my work" / SCRIPTS)
    monkeypatch.chdir(tmp_path / "my work")
    yield
    slurm("scancel", "--user=root")


@pytest.fixture
def matrix():
    a = scipy.sparse.random_array((300, 300), density=0.03, format="csr", rng=0)
    scipy.sparse.save_npz(f"{AWKWARD}.npz", a)
    return a


@pytest.fixture
def slow_job():
    """Submits a job, and returns once it is well into its reduce phase."""

    def submit(**env):
        shutil.copy(Path(__file__).with_name("gated_job.py"), ".")
        Path("words.txt").write_text("\n".join(WORDS * 2))
        job = Job("run", *GATED_COUNT, **env)
        wait_for(lambda: len(reduced(0)) > 60 or "FAILED" in job.field("State"))
        assert job.field("State") == {"RUNNING"}, logs()
        return job

    return submit


def reduced(restart):
    log = Path(f"reduced-{restart}")
    return log.read_text().split() if log.exists() else []


def counts_in(folder):
    lines = (line for part in Path(folder).glob("part-*") for line in part.read_text().splitlines())
    return sorted(tuple(line.split("\t")) for line in lines)


def ledger(path="run.json"):
    return json.loads(Path(path).read_text())


def is_png(path):
    return Path(path).read_bytes().startswith(b"\x89PNG")


def test_a_product(matrix):
    operand = f"{AWKWARD}.npz"
    Job("multiply", operand, operand, "-o", "my c.bands", "--ledger", "run.json").succeed()
    assert (mrmul.read("my c.bands") != matrix @ matrix).nnz == 0
    assert ledger()["ranks"] == 2
    assert not list(Path().glob("mrmul-checkpoint-*"))


def test_a_product_is_warned_requeued_and_resumed(matrix):
    Path("bin").mkdir()
    Path("bin/mrmul").write_text(
        f"#!{sys.executable}\n{Path(__file__).with_name('gated_mrmul.py').read_text()}"
    )
    Path("bin/mrmul").chmod(0o755)
    with (SCRIPTS / "site.sh").open("a") as site:
        site.write('PATH="$PWD/bin:$PATH"\n')
    operand = f"{AWKWARD}.npz"
    job = Job("multiply", operand, operand, "-o", "my c.bands", "--ledger", "run.json")
    wait_for(lambda: len(list(Path().glob("waiting-*"))) == 2 or "FAILED" in job.field("State"))
    kept = len(list(Path().glob("mrmul-checkpoint-*/_mrmul/*/*.done")))
    job.warn()
    job.release_when_requeued()
    job.succeed()
    assert job.field("RestartCnt") == {"1"} and logs().count("stopped by SIGUSR1") == 1
    assert (mrmul.read("my c.bands") != matrix @ matrix).nnz == 0
    assert 4 == kept == ledger()["tasks"]["resumed"] < ledger()["tasks"]["total"]
    assert not list(Path().glob("mrmul-checkpoint-*"))


def test_a_mistake_fails_once_and_is_not_requeued():
    job = Job("multiply", "missing.mtx", "missing.mtx", "-o", "c.npz")
    assert (job.end(), job.field("RestartCnt")) == ({"FAILED"}, {"0"})
    assert logs().count("mrmul: error: missing.mtx") == 1


def test_the_sites_settings_and_the_jobs_threads_reach_the_ranks():
    with (SCRIPTS / "site.sh").open("a") as site:
        site.write('export SBATCH_PARTITION=other MRMUL_CACHE_DIR="$PWD/site cache"\n')
    job = Job("doctor", options=(*TWO_NODES, "--cpus-per-task=2"), submit=SCRIPTS / "submit")
    job.succeed()
    assert job.field("Partition") == {"other"}
    assert "n1, n2: 1 rank, 2 threads" in logs()
    assert "site cache" in logs()


def test_the_wrong_mpi_flavour_is_explained():
    assert Job("doctor", MRMUL_SRUN_MPI="none").end() == {"FAILED"}
    assert logs().count("does not match the MPI library") == 1


@pytest.mark.parametrize("script", ["doctor", "multiply", "run", "scaling", "sweep"])
def test_a_script_asks_for_the_users_nodes(script):
    job = Job(script, options=("--hold", "--nodes=8"))
    assert job.field("NumNodes") == job.field("NumTasks") == {"8"}


def test_nodes_alone_give_one_rank_each():
    job = Job("scaling", "study", 500, 2, options=["--nodes=2"])
    job.succeed()
    assert sorted(path.stem for path in Path(f"study/runs-{job.id}/weak").iterdir()) == ["1", "2"]


def test_every_node_lists_a_studys_folder_as_nfs_needs():
    Path("bin").mkdir()
    Path("bin/ls").write_text('#!/bin/sh\necho "$SLURMD_NODENAME $*" >>listed\n')
    Path("bin/ls").chmod(0o755)
    with (SCRIPTS / "site.sh").open("a") as site:
        site.write('PATH="$PWD/bin:$PATH"\n')
    job = Job("scaling", AWKWARD, 500, 2)
    job.succeed()
    runs = str(Path(AWKWARD, f"runs-{job.id}").resolve())
    listings = Path("listed").read_text().splitlines()
    assert {line.split()[0] for line in listings if line.endswith(runs)} == {"n1", "n2"}


def test_a_scaling_study_of_one_rank_is_refused():
    assert Job("scaling", "study", options=()).end() == {"FAILED"}
    assert "needs several ranks" in logs()


def test_a_sweep_as_a_job_array(matrix):
    operand = f"{AWKWARD}.npz"
    options = ("--array=1-2", "--ntasks=2")
    Job("sweep", "my study", "1x1,3x3,2x2x2", operand, operand, options=options).succeed()
    rows = list(csv.DictReader(Path("my study/tradeoff.csv").read_text().splitlines()))
    oblivious = {row["g1"] + row["g2"] + row["g3"]: row for row in rows if row["mapping"] == "oblivious"}
    assert list(oblivious) == ["111", "331", "222"]
    assert float(oblivious["331"]["r"]) == 3
    assert is_png("my study/tradeoff.png")


def test_a_scaling_study():
    job = Job("scaling", "my study", 2000, 4, options=("--nodes=2", "--ntasks=3"))
    job.succeed()
    for ranks in (1, 2, 3):
        for series, rows in (("strong", 2000), ("weak", 2000 * ranks)):
            run = ledger(f"my study/runs-{job.id}/{series}/{ranks}.json")
            assert (run["ranks"], run["passes"][0]["map_input"]) == (ranks, 2 * 4 * rows)
    assert is_png("my study/scaling.png")


def test_a_job_is_warned_requeued_and_resumed(slow_job):
    job = slow_job()
    job.warn()
    wait_for(lambda: job.field("State") != {"RUNNING"})
    Path("hurry").touch()
    job.release_when_requeued()
    job.succeed()
    assert job.field("RestartCnt") == {"1"}
    assert counts_in(AWKWARD) == sorted((word, "2") for word in WORDS)
    assert ledger()["tasks"]["resumed"] > 0
    assert 0 < len(set(reduced(1))) < len(WORDS)


def test_requeues_are_bounded_and_the_checkpoint_outlives_them(slow_job):
    job = slow_job(MRMUL_MAX_REQUEUES="0")
    job.warn()
    assert job.end() == {"FAILED"}
    assert "unfinished after 0 requeues" in logs()
    Path("hurry").touch()
    Job("run", *GATED_COUNT, "--checkpoint", f"mrmul-checkpoint-{job.id}", options=["--ntasks=3"]).succeed()
    assert counts_in(AWKWARD) == sorted((word, "2") for word in WORDS)
    assert ledger()["tasks"]["resumed"] > 0


def test_a_cancelled_job_stays_cancelled(slow_job):
    job = slow_job()
    slurm("scancel", job.id)
    wait_for(lambda: job.field("State") - {"RUNNING", "COMPLETING"})
    assert job.field("State") == {"CANCELLED"}
