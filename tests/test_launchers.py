"""Telling ranks from lone processes: under the launchers at hand, and by the variables of the others."""

import os
import subprocess
import sys

import pytest

from mrmul.runtime.system import process_status, process_title
from ranks import BIN, launch, mpiexec, mrmul_command

IS_OPEN_MPI = (BIN / "ompi_info").exists()
# Each process writes its line at once, so that the lines of ranks do not mix.
ASK = """
import os, mrmul
from mrmul.runtime.launch import launched_rank, launched_ranks
rank, comm = launched_rank(), mrmul.world()
assert (rank, launched_ranks()) == ((comm.rank, comm.size) if comm else (0, 1))
os.write(1, f"{rank}/{comm.size}\\n".encode() if comm else b"alone\\n")
"""
STEP = "SLURM_STEP_NUM_TASKS=4 SLURM_PROCID=0"
SHELL = f"{STEP} SLURM_PTY_PORT=1"
SRUN_PMI2 = "PMI_JOBID=5.0 PMI_RANK=0 PMI_SIZE=4"
SRUN_PMIX = "PMIX_NAMESPACE=slurm.pmix.5.0 PMIX_RANK=0"
THIRD_RANKS = [
    "OMPI_COMM_WORLD_RANK=2 OMPI_COMM_WORLD_SIZE=3",
    "MV2_COMM_WORLD_RANK=2 MV2_COMM_WORLD_SIZE=3",
    "MPIRUN_RANK=2 MPIRUN_NPROCS=3",
    "PMI_RANK=2 PMI_SIZE=3 MPI_LOCALRANKID=0",
    "PMI_ID=2",
    "JSM_NAMESPACE_RANK=2 JSM_NAMESPACE_SIZE=3",
    "FLUX_TASK_RANK=2 FLUX_JOB_SIZE=3",
    "PALS_RANKID=2",
    "ALPS_APP_PE=2",
    "PMIX_RANK=2",
    "SLURM_PROCID=2 SLURM_STEP_NUM_TASKS=3",
]


def variables(text):
    return dict(word.split("=") for word in text.split())


def answers(*launcher, env=""):
    finished = launch([*launcher, sys.executable, "-c", ASK], env=variables(env), timeout=60)
    assert finished.returncode == 0, finished.stderr
    return sorted(finished.stdout.split())


def without_mpi(env):
    """What `is_launched` and `launched_rank` say, which must not load MPI."""
    program = (
        "import sys; from mrmul.runtime.launch import is_launched, launched_rank; "
        "print(is_launched(), launched_rank()); assert 'mpi4py' not in sys.modules"
    )
    finished = launch([sys.executable, "-c", program], env=variables(env))
    assert finished.returncode == 0, finished.stderr
    return finished.stdout.strip()


def naming_no_size(ranks):
    """A real launch that leaves the count to MPI: Hydra's -pmi-port, or Open MPI with only PMIx's variables."""
    if IS_OPEN_MPI:
        options = ["env", "-u", "OMPI_COMM_WORLD_SIZE", "-u", "OMPI_COMM_WORLD_RANK"]
    else:
        options = ["-hosts", "127.0.0.1", "-iface", "lo", "-pmi-port"]
    return [mpiexec(2)[0], "-n", ranks, *options]


@pytest.mark.parametrize("outer", ["", SHELL, f"{SHELL} {SRUN_PMI2} PMI_FD=99", f"{SHELL} {SRUN_PMIX}"])
def test_ranks_share_a_world_when_the_launcher_names_no_size(outer):
    assert answers(*naming_no_size(3), env=outer) == ["0/3", "1/3", "2/3"]


def test_a_launch_of_one_rank_runs_alone():
    assert answers(*naming_no_size(1)) == answers(mpiexec(2)[0], "-n", 1) == ["alone"]


def test_only_the_first_rank_prints():
    finished = launch([*naming_no_size(2), BIN / "mrmul", "info", "missing.npz"], timeout=60)
    assert finished.returncode and finished.stderr.count("mrmul: error: missing.npz") == 1


@pytest.mark.parametrize("shell", [SHELL, f"{SHELL} {SRUN_PMI2}", f"{SHELL} {SRUN_PMIX}"])
def test_a_slurm_shell_is_alone_but_its_mpiexec_gives_ranks(shell):
    assert answers(env=shell) == ["alone"]
    assert answers(*mpiexec(2), env=shell) == ["0/2", "1/2"]


@pytest.mark.parametrize("outer", ["", SHELL, f"{SHELL} {SRUN_PMIX}"])
@pytest.mark.parametrize("inner", THIRD_RANKS)
def test_the_innermost_launcher_gives_the_rank(outer, inner):
    namespace = "PMIX_NAMESPACE=inner" if "PMIX" in inner else ""
    assert without_mpi(f"{outer} {inner} {namespace}") == "True 2"


def test_a_step_overrides_the_pmi_variables_of_the_shell_that_started_it():
    assert without_mpi(f"{SHELL} {SRUN_PMI2} SLURM_PROCID=1") == "True 1"


@pytest.mark.parametrize("env", ["PMIX_RANK=0", "PALS_RANKID=0", "ALPS_APP_PE=0", "PMI_ID=0", STEP])
def test_a_first_rank_may_have_company(env):
    assert without_mpi(env) == "True 0"


@pytest.mark.parametrize(
    "env",
    [
        "",
        "PMIX_RANK= PMI_SIZE=many",
        "SLURM_PROCID=0 SLURM_NTASKS=4",
        f"{STEP} PMI_RANK=0 PMI_SIZE=1",
        f"SLURM_STEP_NUM_TASKS=1 SLURM_PROCID=0 {SRUN_PMIX}",
        f"{SHELL} {SRUN_PMI2} PALS_RANKID=0",
    ],
)
def test_a_lone_process(env):
    assert without_mpi(env) == "False 0"


@pytest.mark.parametrize(
    "env",
    [
        "PALS_RANKID=1",
        "ALPS_APP_PE=3",
        "PALS_RANKID=0 PALS_LOCAL_SIZE=2",
        "FLUX_TASK_RANK=0 FLUX_JOB_SIZE=2",
        "JSM_NAMESPACE_RANK=0 JSM_NAMESPACE_SIZE=2",
    ],
)
def test_a_rank_in_a_world_of_one_is_refused_aloud(env):
    finished = mrmul_command("info", "a.npz", env=variables(env), timeout=60)
    assert finished.returncode == 1
    assert finished.stderr.count("does not match the MPI library") == 1


def test_a_possible_rank_needs_an_mpi_library(tmp_path):
    env = {"PMIX_RANK": "0", "MPI4PY_LIBMPI": str(tmp_path / "libmpi.so")}
    finished = mrmul_command("info", "a.npz", env=env)
    assert finished.returncode == 1 and "no MPI library loads" in finished.stderr


@pytest.mark.skipif(sys.platform != "linux", reason="SLURM runs on Linux")
@pytest.mark.parametrize("trap", ["", "trap '' TSTP;"])
def test_what_tells_a_shell_from_a_task(trap):
    """The title ends as that of the daemon of a batch step does."""
    words = ["env", "--default-signal", "sh", "-c", f"{trap} echo; read line", "slurmstepd: [7.batch]"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(words, start_new_session=True, **pipes) as shell:
        shell.stdout.readline()
        status = process_status(shell.pid)
        assert (status.parent, status.process_group) == (os.getpid(), shell.pid)
        assert (status.has_terminal, status.ignores_suspend) == (False, bool(trap))
        assert process_title(shell.pid).endswith("[7.batch]")
    assert process_status(shell.pid) is None and process_title(shell.pid) == ""
