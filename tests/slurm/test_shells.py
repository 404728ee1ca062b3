"""Commands typed in the shells of a real `srun --pty` and `salloc`. `make test-slurm` starts the cluster."""

import os
import shlex
import sys
from pathlib import Path

import pytest

from ranks import launch, mpiexec

pytestmark = pytest.mark.slurm

MPI = f"--mpi={os.environ.get('MRMUL_SRUN_MPI')}"
ASK = [sys.executable, "ask.py"]
ASKING = """
import mrmul
from mrmul.runtime.launch import launched_rank
comm = mrmul.world()
with open("answers", "a") as answers:
    print(launched_rank(), comm.size if comm else "alone", file=answers)
"""
ON_A_TERMINAL = [sys.executable, "-c", "import pty, sys; pty.spawn(sys.argv[1:])"]
ENVIRONMENT = {
    "SLURM_OVERLAP": "1",
    "HISTFILE": os.devnull,
    # Open MPI's daemons do not start on this cluster, so its mpiexec keeps to the shell's node.
    "PRTE_MCA_ras": "^slurm",
    "PRTE_MCA_plm": "^slurm",
}
TWO_RANKS = ["0 2", "1 2"]
SHELLS = {
    "srun": ["srun", "-n2", "--pty"],
    "srun with MPI": ["srun", "-n2", MPI, "--pty"],
    "salloc": ["salloc", "-n2", "srun", "--interactive", "--preserve-env", "--pty"],
}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    assert "MRMUL_TEST_CLUSTER" in os.environ, "these tests start jobs: run them with `make test-slurm`"
    monkeypatch.chdir(tmp_path)
    Path("ask.py").write_text(ASKING)


def answers(*command, typed=""):
    """What each process answers when the command runs on a terminal, and these lines are typed there."""
    Path("typed").write_text(typed)
    words = ["sh", "-c", 'exec "$@" <typed', "sh", *ON_A_TERMINAL, *command]
    finished = launch(words, env=ENVIRONMENT, timeout=90)
    assert Path("answers").exists(), finished.stdout + finished.stderr
    return sorted(Path("answers").read_text().splitlines())


@pytest.mark.parametrize("shell", SHELLS)
@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("{ask}", ["0 alone"]),
        ("echo $({ask} </dev/null)", ["0 alone"]),
        ("sbatch --wait --wrap='{ask}'", ["0 alone"]),
        (f"srun {MPI} -n2 {{ask}}", TWO_RANKS),
        (f"{shlex.join(mpiexec(2))} {{ask}}", TWO_RANKS),
    ],
    ids=["command", "substitution", "sbatch", "srun", "mpiexec"],
)
def test_a_command_in_a_shell(shell, line, expected):
    typed = f"{line.format(ask=shlex.join(ASK))}; exit\n"
    assert answers(*SHELLS[shell], "bash", "--norc", typed=typed) == expected


@pytest.mark.parametrize("wrapper", [[], ["bash", "-c", '"$@"; true', "bash"]], ids=["direct", "wrapped"])
def test_a_program_on_a_terminal_is_still_ranks(wrapper):
    assert answers(*SHELLS["srun with MPI"], *wrapper, *ASK) == TWO_RANKS
