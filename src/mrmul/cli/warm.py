"""`mrmul warm`: compile the kernels ahead of a run."""

import os
import sys
from typing import Annotated

from typer import Option, Typer

from mrmul.cli.options import workspace_of
from mrmul.cli.product_options import load_semiring

commands = Typer()


@commands.command()
def warm(
    dtype: Annotated[list[str] | None, Option(metavar="TYPE", help="Repeat it. Default: float64.")] = None,
    semiring: Annotated[
        list[str] | None, Option(metavar="NAME", help="Repeat it. Default: plus_times.")
    ] = None,
    filters: Annotated[bool, Option("--filters", help="Masks, threshold and top-k too.")] = False,
    jobs: Annotated[bool, Option("--jobs", help="The kernels of general jobs too.")] = False,
) -> None:
    """Compile the kernels for this CPU, so that later runs start at once.

    Example: mrmul warm --dtype float32 --semiring min_plus --filters
    """
    from mrmul.api.warm import warm as warm_product
    from mrmul.io.warm import warm as warm_formats
    from mrmul.jobs import warm as warm_jobs
    from mrmul_kernels.compiler.cache import cache_folder

    group, folder = workspace_of().group, cache_folder()
    if group.rank == 0:
        folder.mkdir(parents=True, exist_ok=True, mode=0o700)
        if not os.access(folder, os.W_OK):
            raise OSError(f"the cache folder {folder} is not writable: name another in MRMUL_CACHE_DIR")
        for name in semiring or ["plus_times"]:
            for kind in dtype or ["float64"]:
                warm_product(kind, load_semiring(name), filters)
        warm_formats()
        if jobs:
            warm_jobs()
        print(f"the kernels are in {folder}", file=sys.stderr)
