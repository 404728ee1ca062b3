"""Running a chain of jobs as passes of the runtime."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from types import EllipsisType
from typing import TYPE_CHECKING

import pyarrow as pa

from mrmul.jobs.builtin.near_misses import report_near_misses
from mrmul.jobs.builtin.relations import Relations
from mrmul.jobs.checkpoint import PartsInCheckpoint, identity
from mrmul.jobs.folder import staging
from mrmul.jobs.inputs import INPUT_FORMATS, InputFormat
from mrmul.jobs.inputs.files import canonical_encoding
from mrmul.jobs.job import MOST_REDUCE_TASKS, Job, check_count
from mrmul.jobs.outputs import OUTPUT_FORMATS, OutputFormat
from mrmul.jobs.parts import PartsInDraft
from mrmul.jobs.passes import JobPass
from mrmul.jobs.planning import InputSplits, Settings, plan
from mrmul.runtime.budget import Budget, Share, Size
from mrmul.runtime.checkpoint.fingerprint import fingerprint
from mrmul.runtime.checkpoint.store import Checkpoint, open_store
from mrmul.runtime.comm import Group
from mrmul.runtime.launch import launched_rank
from mrmul.runtime.ledger import Ledger
from mrmul.runtime.memory import parse_size
from mrmul.runtime.task_store import TaskStore
from mrmul.runtime.workspace import FilePath, Workspace

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm

_SMALLEST_WINDOW, _LARGEST_WINDOW = 2**22, 2**26
_ROOMY_BUDGET = 2**31


def run(
    job: Job | Sequence[Job],
    inputs: FilePath | Sequence[FilePath],
    output: FilePath | None,
    *,
    comm: Intracomm | EllipsisType | None = ...,
    input_format: InputFormat | str | None = None,
    output_format: OutputFormat | str = "text",
    encoding: str = "utf-8",
    reduce_tasks: int | None = None,
    split_size: Size | None = None,
    overwrite: bool = False,
    memory: Size | None = None,
    scratch: FilePath | None = None,
    checkpoint: FilePath | None = None,
    ledger: Ledger | None = None,
    progress: bool | None = None,
) -> None:
    """Run a job, or a list of them as a chain, on files, folders or globs. Collective over `comm`.

    The folder `output` gets a part for each reduce task, and then `_SUCCESS`. It may be None if the format
    is "none". One that holds anything is refused, unless `overwrite` allows its parts to be replaced.
    `input_format` and `reduce_tasks` override the jobs' own. What exceeds `memory`, a rank's budget, spills
    to the folder `scratch`. The folder `checkpoint` keeps finished tasks, so that the same call, on any ranks,
    does only the rest; SIGTERM, SIGUSR1 and Ctrl-C then raise `InterruptedError`.

    Under a launcher, say who runs the job: all ranks with `comm=mrmul.world()`, or this one alone with `comm=None`.
    """
    if comm is ... and launched_rank() > 0:
        raise ValueError(
            f"rank {launched_rank()} called mrmul.run without comm, so each rank would do the whole job and write "
            "the same folder. Pass comm=mrmul.world() to share the job, or comm=None for a job of this rank's own"
        )
    group = Group.of(None if comm is ... else comm)
    with group.together():
        jobs, paths = _chain(job), _paths(inputs)
        reader = input_format_of(jobs, input_format)
        write = _named("output format", output_format, OUTPUT_FORMATS)
        _check_options(output, output_format, reduce_tasks)
        encoding, size = canonical_encoding(encoding), None if split_size is None else parse_size(split_size)
        workspace = Workspace(group, None, memory, scratch, progress)
        folder = None if output is None else Path(output).absolute()
        count = None if reduce_tasks is None else int(reduce_tasks)
        settings = Settings(folder, overwrite, write, encoding, count, size, _window(workspace.budget))
        source, ledger = plan(group, reader, paths, encoding, size, folder), ledger or Ledger()
        with (
            _thrift(workspace.budget),
            open_store(
                workspace, checkpoint, output, partial(identity, jobs, source, settings, group)
            ) as store,
        ):
            _run_chain(jobs, source, settings, store, ledger)
        if isinstance(source.format, Relations):
            group.on_first(lambda: report_near_misses(source, ledger))


def _run_chain(
    jobs: list[Job], source: InputSplits, settings: Settings, store: TaskStore, ledger: Ledger
) -> None:
    """Each job's parts are the next one's input, and the last one's are the output. Collective."""
    chosen = store.saved("plan").get("plan", {"window": settings.window})
    store.workspace.group.on_first(lambda: store.save("plan", chosen))
    settings, basis, passes = settings._replace(window=chosen["window"]), fingerprint(chosen), []
    with _open_parts(store, settings) as parts:
        for number, job in enumerate(jobs, 1):
            if number > 1:
                source, basis = parts.as_input(basis)
            parts.begin_job(number, is_last=number == len(jobs))
            passes.append(JobPass(job, source, settings, store, f"-{number}" * (len(jobs) > 1)))
            passes[-1].run(parts, basis)
    ledger.record(store.workspace, [done.meter for done in passes])
    ledger.tasks = store.count_tasks(sum(done.tasks for done in passes))


@contextmanager
def _open_parts(store: TaskStore, settings: Settings) -> Iterator[PartsInDraft | PartsInCheckpoint]:
    """The sink of the reduce tasks. The output appears when the block ends well. Collective."""
    if isinstance(store, Checkpoint):
        yield (parts := PartsInCheckpoint(store, settings))
        parts.publish()
    else:
        with staging(store.workspace.group, settings.output, settings.overwrite) as draft:
            yield PartsInDraft(draft, settings, store.workspace.group)


def input_format_of(job: Job | Sequence[Job], chosen: InputFormat | str | None) -> InputFormat:
    """The format in which a job or a chain reads its input, if the run has `chosen` one."""
    own = _chain(job)[0].input_format
    if isinstance(own, InputFormat) and own.stands_for:
        if chosen not in (None, own, *own.stands_for):
            raise ValueError(f"this job cannot read the format {chosen!r}, only {', '.join(own.stands_for)}")
        return own
    source = _named("input format", chosen or own or "auto", INPUT_FORMATS)
    if not isinstance(source, InputFormat):
        raise TypeError(f"an input format is a name or an instance of InputFormat, not {source!r}")
    return source


def _window(budget: Budget) -> int:
    """A combiner's windows can show in the output, so they ignore the default budget, which varies."""
    if not budget.is_set:
        return _LARGEST_WINDOW
    return min(max(budget.size(Share.BATCH), _SMALLEST_WINDOW), _LARGEST_WINDOW)


@contextmanager
def _thrift(budget: Budget) -> Iterator[None]:
    """In a tight budget, leave Arrow's own allocator, which is faster but keeps much that was freed."""
    usual = pa.default_memory_pool()
    pa.set_memory_pool(usual if budget.fits(_ROOMY_BUDGET) else pa.system_memory_pool())
    try:
        yield
    finally:
        pa.set_memory_pool(usual)


def _chain(job: Job | Sequence[Job]) -> list[Job]:
    jobs: list[Job] = list(job) if isinstance(job, list | tuple) else [job]  # type: ignore[list-item]
    if not jobs or not all(isinstance(one, Job) for one in jobs):
        raise TypeError(f"a job is an mrmul.Job or a list of them, not {job!r}")
    if any(later.input_format is not None for later in jobs[1:]):
        raise ValueError("only the first job of a chain reads files, so no other can have an input format")
    return jobs


def _paths(inputs: FilePath | Sequence[FilePath]) -> list[FilePath]:
    paths = [inputs] if isinstance(inputs, str | os.PathLike) else list(inputs)
    if not paths or not all(map(os.fspath, paths)):
        raise ValueError("a job needs one or more inputs, each a file, a folder or a glob")
    return paths


def _named[T](kind: str, given: T | str, known: Mapping[str, T]) -> T:
    if not isinstance(given, str):
        return given
    if given.lower() not in known:
        raise ValueError(f"there is no {kind} {given!r}: choose from {', '.join(known)}")
    return known[given.lower()]


def _check_options(
    output: FilePath | None, output_format: OutputFormat | str, reduce_tasks: int | None
) -> None:
    if not output and str(output_format).lower() != "none":
        raise ValueError("name an output folder (-o DIR), or choose the output format none")
    if reduce_tasks is not None:
        check_count("reduce_tasks", reduce_tasks, MOST_REDUCE_TASKS)
