"""`mrmul doctor`: check the machine and the MPI set-up."""

from typer import Exit, Typer

from mrmul.cli.options import options_of, with_options, workspace_of
from mrmul.spgemm.options import Options
lazy from mrmul.runtime.diagnosis import diagnose

commands = Typer()


@commands.command()
@with_options("options", options_of(Options, "threads", "memory"))
def doctor(options: Options) -> None:
    """Check MPI, the launcher, cores, memory, the cache and the network.

    It gives the fix for whatever is wrong, and then exits with status 1.

    \b
    Examples:
      mrmul doctor
      srun --mpi=pmi2 --nodes=2 mrmul doctor
    """

    workspace = workspace_of(options)
    checks = diagnose(workspace)
    if workspace.group.rank == 0:
        for check in checks:
            fix = check.fix and f"\n{'':<18}fix: {check.fix}"
            print(f"{check.verdict:<6} {check.topic:<10} {check.seen}{fix}", flush=True)
    if any(check.verdict == "wrong" for check in checks):
        raise Exit(1)
