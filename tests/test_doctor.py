"""`mrmul doctor`, on healthy set-ups and on broken ones."""

import os
import re
import sys

import pytest

from ranks import BIN, launch, mrmul_command

HEALTHY = {"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}", "MRMUL_THREADS": "1"}


def doctor(*arguments, ranks=1, **env):
    """The exit status, and each topic's text."""
    finished = mrmul_command("doctor", *arguments, ranks=ranks, env=HEALTHY | env)
    assert "Traceback" not in finished.stderr
    entries = re.findall(r"^(\w+) +(\w+) +(.*(?:\n +fix: .*)?)", finished.stdout, re.MULTILINE)
    topics = {topic: f"{verdict}: {text}" for verdict, topic, text in entries}
    assert len(topics) == len(entries) > 0, finished.stdout + finished.stderr
    return finished.returncode, topics


def test_alone():
    status, topics = doctor("--memory", "3G")
    assert status == 0
    assert list(topics) == ["MPI", "launcher", "CPU", "cache", "nodes", "memory", "Alltoallv"]
    assert re.match(r"ok: (MPICH|Open MPI) \d.*libmpi", topics["MPI"])
    assert "matches" in topics["launcher"]
    assert "3.0 GiB" in topics["memory"]


def test_under_a_launcher():
    _, topics = doctor(ranks=2)
    assert topics["launcher"] == "ok: its 2 ranks share one world"
    assert "2 ranks, 2 threads" in topics["nodes"]
    assert re.match(r"ok: [\d.,]+ \w+/s", topics["Alltoallv"])


@pytest.mark.parametrize("ranks", [1, 2])
def test_more_threads_than_cores(ranks):
    status, topics = doctor("--threads", os.cpu_count() + 1, ranks=ranks)
    assert status == 1
    assert re.match(r"wrong: .*fix: start fewer ranks", topics["nodes"], re.DOTALL)


def test_a_cache_folder_that_cannot_be_made(tmp_path):
    (tmp_path / "file").touch()
    status, topics = doctor(MRMUL_CACHE_DIR=str(tmp_path / "file" / "cache"))
    assert status == 1
    assert re.match(r"wrong: .*fix: .*MRMUL_CACHE_DIR", topics["cache"], re.DOTALL)


def test_what_only_costs_speed_is_a_note(tmp_path):
    cache = tmp_path / "new"
    status, topics = doctor("--memory", "10M", MRMUL_CACHE_DIR=str(cache), NUMBA_CPU_NAME="generic")
    assert status == 0
    assert all(topics[topic].startswith("note") for topic in ("cache", "memory", "CPU"))
    assert not cache.exists()


def test_no_mpi_library(tmp_path):
    status, topics = doctor(MPI4PY_LIBMPI=str(tmp_path / "libmpi.so"))
    assert status == 0
    assert topics["MPI"].startswith("note: no library loads")


def test_an_mpiexec_of_the_other_library(tmp_path):
    is_open_mpi = "Open MPI" in doctor()[1]["MPI"]
    other = tmp_path / "mpiexec"
    other.write_text(f"#!/bin/sh\necho '{'HYDRA build details:' if is_open_mpi else 'mpiexec (Open MPI)'}'\n")
    other.chmod(0o755)
    status, topics = doctor(PATH=str(tmp_path))
    assert status == 1
    assert re.match(r"wrong: .*does not match.*fix: .*srun --mpi=pmi", topics["launcher"], re.DOTALL)


@pytest.mark.parametrize(
    ("vendor", "banner", "advice"),
    [
        ("Intel MPI", "Intel(R) MPI Library", "--mpi=pmi2` with the path of SLURM's libpmi2.so in I_MPI_PMI"),
        ("MPICH", "MPI VERSION : CRAY MPICH version 8", "--mpi=cray_shasta"),
        ("Open MPI", "Open MPI v5", "--mpi=pmix"),
    ],
)
def test_each_library_is_told_its_srun(vendor, banner, advice):
    program = (
        "import mpi4py; mpi4py.rc.initialize = False; from mpi4py import MPI; "
        f"MPI.get_vendor = lambda: ({vendor!r}, (1, 0)); MPI.Get_library_version = lambda: {banner!r}; "
        "from mrmul.cli import main; main()"
    )
    assert advice in launch([sys.executable, "-c", program, "doctor"], env=HEALTHY).stdout
