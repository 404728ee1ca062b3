"""`mrmul doctor`: check the machine and the MPI set-up."""

from typer import Exit, Typer

from mrmul.cli.options import Memory, Threads, workspace_of

commands = Typer()


@commands.command()
def doctor(threads: Threads = None, memory: Memory = None) -> None:
    """Check MPI, the launcher, cores, memory, the cache and the network.

    It gives the fix for whatever is wrong, and then exits with status 1.

    \b
    Examples:
      mrmul doctor
      srun --mpi=pmi2 --nodes=2 mrmul doctor
    """
    from mrmul.runtime.diagnosis import diagnose

    workspace = workspace_of(threads, memory, None)
    checks = diagnose(workspace)
    if workspace.group.rank == 0:
        for check in checks:
            fix = check.fix and f"\n{'':<18}fix: {check.fix}"
            print(f"{check.verdict:<6} {check.topic:<10} {check.seen}{fix}", flush=True)
    if any(check.verdict == "wrong" for check in checks):
        raise Exit(1)
