"""Running a chain of jobs as passes of the runtime."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from types import EllipsisType
from typing import TYPE_CHECKING, Any, TypeVar

import pyarrow as pa

from mrmul.jobs.builtin.near_misses import report_near_misses
from mrmul.jobs.builtin.relations import Relations
from mrmul.jobs.folder import staging
from mrmul.jobs.inputs import INPUT_FORMATS, Binary, InputFormat
from mrmul.jobs.inputs.files import canonical_encoding
from mrmul.jobs.job import MOST_REDUCE_TASKS, Job, check_count
from mrmul.jobs.outputs import OUTPUT_FORMATS, OutputFormat, write_any_arrow
from mrmul.jobs.passes import SHARES_OF_BUDGET, JobPass, Settings
from mrmul.jobs.planning import Tasks, plan
from mrmul.jobs.resumable import run_checkpointed
from mrmul.runtime.memory import parse_size
from mrmul.runtime.checkpoint.store import check_folder
from mrmul.runtime.comm import Group
from mrmul.runtime.launch import launched_rank
from mrmul.runtime.ledger import Ledger
from mrmul.runtime.workspace import FilePath, Size, Workspace

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm

T = TypeVar("T")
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
        source = input_format_of(jobs, input_format)
        write = _named("output format", output_format, OUTPUT_FORMATS)
        _check_options(output, output_format, reduce_tasks)
        encoding, size = canonical_encoding(encoding), None if split_size is None else parse_size(split_size)
        workspace = Workspace(group, memory=memory, scratch=scratch)
        folder = None if output is None else Path(output).absolute()
        count = None if reduce_tasks is None else int(reduce_tasks)
        settings = Settings(workspace, folder, overwrite, write, encoding, count, size, _window(memory))
        saved = None if checkpoint is None else check_folder(checkpoint, output)
        ledger = Ledger() if ledger is None else ledger
        tasks = plan(group, source, paths, encoding, size, folder)
        with _thrift(workspace):
            if saved is None:
                _run_chain(jobs, tasks, settings, ledger)
            else:
                run_checkpointed(jobs, tasks, settings, saved, ledger)
        if isinstance(tasks.source, Relations):
            group.on_first(lambda: report_near_misses(tasks, ledger))


def _run_chain(jobs: list[Job], tasks: Tasks, settings: Settings, ledger: Ledger | None) -> None:
    group, passes = settings.workspace.group, list[JobPass]()
    with staging(group, settings.output, settings.overwrite) as draft:
        for number, current in enumerate(jobs, 1):
            passes.append(JobPass(current, tasks, settings))
            if number == len(jobs):
                passes[-1].run(draft.whole, settings.write, draft.is_durable)
            else:
                passes[-1].run(between := draft.folder / f"pass-{number}", write_any_arrow)
                tasks = plan(group, Binary(trusted=True), [between], settings.encoding, settings.split_size)
            if group.rank == 0 and number > 1:
                shutil.rmtree(draft.folder / f"pass-{number - 1}", ignore_errors=True)
    if ledger is not None:
        ledger.record(group, [done.meter for done in passes])
        ledger.tasks.total = sum(len(done.tasks.splits) + done.partitions for done in passes)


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


def _window(memory: Size | None) -> int:
    """A combiner's windows can show in the output, so they ignore the default budget, which varies."""
    if memory is None:
        return _LARGEST_WINDOW
    return min(max(parse_size(memory) // SHARES_OF_BUDGET, _SMALLEST_WINDOW), _LARGEST_WINDOW)


@contextmanager
def _thrift(workspace: Workspace) -> Iterator[None]:
    """In a tight budget, leave Arrow's own allocator, which is faster but keeps much that was freed."""
    usual = pa.default_memory_pool()
    pa.set_memory_pool(usual if workspace.fits(_ROOMY_BUDGET) else pa.system_memory_pool())
    try:
        yield
    finally:
        pa.set_memory_pool(usual)


def _chain(job: Job | Sequence[Job]) -> list[Job]:
    jobs: list[Any] = list(job) if isinstance(job, list | tuple) else [job]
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


def _named(kind: str, given: T | str, known: Mapping[str, T]) -> T:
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
