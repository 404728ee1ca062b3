"""`mrmul warm`: compile the kernels ahead of a run."""

import operator
import os
import signal
import sys
from collections.abc import Callable
from typing import Annotated
lazy from concurrent.futures import ProcessPoolExecutor
lazy from multiprocessing import get_context

from typer import Option, Typer

from mrmul.cli.options import workspace_of
from mrmul.cli.product_options import load_semiring
from mrmul_kernels.clock import NOTICE
lazy from mrmul.api.warm import steps
lazy from mrmul.io.warm import warm as warm_formats
lazy from mrmul.jobs import warm as warm_jobs
lazy from mrmul_kernels.compiler.cache import cache_folder

commands = Typer()
_BYTES_A_PROCESS = 2**29


@commands.command()
def warm(
    dtype: Annotated[list[str] | None, Option(metavar="TYPE", help="Repeat it. Default: float64.")] = None,
    semiring: Annotated[
        list[str] | None, Option(metavar="NAME", help="Repeat it. Default: plus_times.")
    ] = None,
    filters: Annotated[bool, Option("--filters", help="Masks, threshold, top-k and nearest too.")] = False,
    jobs: Annotated[bool, Option("--jobs", help="The kernels of general jobs too.")] = False,
) -> None:
    """Compile the kernels for this CPU, so that later runs start at once.

    Example: mrmul warm --dtype float32 --semiring min_plus --filters
    """

    workspace, folder = workspace_of(), cache_folder()
    if workspace.group.rank > 0:
        return
    folder.mkdir(parents=True, exist_ok=True, mode=0o700)
    if not os.access(folder, os.W_OK):
        raise OSError(f"the cache folder {folder} is not writable: name another in MRMUL_CACHE_DIR")
    work: list[Callable[[], None]] = [warm_formats, *[warm_jobs] * jobs]
    for name in semiring or ["plus_times"]:
        # A user's own functions are never cached. The kernels around them are those of any semiring.
        known = name if isinstance(load_semiring(name), str) else "plus_times"
        work += [step for kind in dtype or ["float64"] for step in steps(kind, known, filters)]
    count = min(workspace.threads, len(work), workspace.budget.limit // _BYTES_A_PROCESS + 1)
    print(f"compiling in {count} process{'es' * (count > 1)}", file=sys.stderr)
    # Numba compiles on one thread at a time. MPI may be loaded, which rules out a fork.
    with ProcessPoolExecutor(count, get_context("spawn"), _work_quietly) as processes:
        list(processes.map(operator.call, work))
    print(f"the kernels are in {folder}", file=sys.stderr)


def _work_quietly() -> None:
    """Leave the talking to the command, and end at once on Ctrl-C."""
    NOTICE.is_wanted = lambda: False
    signal.signal(signal.SIGINT, signal.SIG_DFL)
