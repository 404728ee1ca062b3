"""Running test code on real MPI ranks."""

import inspect
import os
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

BIN = Path(sys.executable).parent
_FOLDERS = [str(Path(__file__).parents[1] / name) for name in ("tests", "benchmarks")]
ENVIRONMENT = {
    # The caller's path is kept, so that the ranks run the same copy of mrmul as the test.
    "PYTHONPATH": os.pathsep.join(filter(None, [*_FOLDERS, os.environ.get("PYTHONPATH")])),
    # Open MPI wants leave to run as root, and with more ranks than cores. MPICH ignores these.
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
    "OMPI_MCA_mpi_yield_when_idle": "1",
}


def mpiexec(ranks):
    """The words that start `ranks` ranks, or none for a lone process."""
    launcher = shutil.which("mpiexec", path=f"{BIN}{os.pathsep}{os.environ['PATH']}")
    return [launcher, "-n", str(ranks)] if ranks > 1 else []


def launch(command, ranks=1, env=None, timeout=600, cwd=None):
    """Run a command to its end and return the finished process. A hang fails the test."""
    words = [*mpiexec(ranks), *map(str, command)]
    environment = {**os.environ, **ENVIRONMENT, **(env or {})}
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(words, env=environment, cwd=cwd, text=True, start_new_session=True, **pipes) as run:
        try:
            output, errors = run.communicate(timeout=timeout)
        except BaseException:
            _end(run)
            raise
    return subprocess.CompletedProcess(words, run.returncode, output, errors)


def _end(run):
    """SIGTERM lets a launcher end its ranks. But a hung rank may never act on it, so SIGKILL follows."""
    with suppress(ProcessLookupError):
        os.killpg(run.pid, signal.SIGTERM)
        with suppress(subprocess.TimeoutExpired):
            run.wait(10)
        os.killpg(run.pid, signal.SIGKILL)


def mrmul_command(*arguments, **options):
    """Run `mrmul` with these arguments, through `launch`."""
    return launch([BIN / "mrmul", *arguments], **options)


def on_ranks(ranks, function, *arguments, **options):
    """Call `function(comm, *arguments)`, a top-level function, on each rank, and return what was printed.

    The arguments are literals or paths, which arrive as text. With one rank, `comm` is None.
    """
    source = Path(inspect.getfile(function))
    literals = [str(argument) if isinstance(argument, Path) else argument for argument in arguments]
    program = (
        f"import sys; sys.path.insert(0, {str(source.parent)!r}); import mrmul, {source.stem}; "
        f"{source.stem}.{function.__name__}(mrmul.world(), *{literals!r})"
    )
    finished = launch([sys.executable, "-c", program], ranks, **options)
    assert finished.returncode == 0, finished.stdout + finished.stderr
    return finished.stdout
