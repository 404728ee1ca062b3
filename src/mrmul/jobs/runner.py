"""Running a chain of jobs as passes of the runtime."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from types import EllipsisType
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from mrmul.jobs.builtin.near_misses import report_near_misses
from mrmul.jobs.builtin.relations import Relations
from mrmul.jobs.checkpoint import PartsInCheckpoint, identity
from mrmul.jobs.context import total_counters
from mrmul.jobs.folder import staging
from mrmul.jobs.inputs import INPUT_FORMATS, InputFormat
from mrmul.jobs.inputs.files import canonical_encoding
from mrmul.jobs.inputs.tables import Table
from mrmul.jobs.job import MOST_REDUCE_TASKS, Job, check_count
from mrmul.jobs.outputs import OUTPUT_FORMATS, OutputFormat, write_arrow, write_nothing, write_text
from mrmul.jobs.parts import Parts
from mrmul.jobs.passes import JobPass
from mrmul.jobs.planning import InputSplits, Settings, is_path, plan
from mrmul.jobs.tables import Columns, Parquet, gather_table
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


@dataclass(frozen=True)
class Result:
    """What a run returns, the same on every rank."""

    counters: Counter[str]
    """The totals of `jobs.count`, over a whole chain. A counter that was never used is 0."""
    table: pa.Table | None
    """The output, if the run was given no folder for it."""


def run(
    job: Job | Sequence[Job],
    inputs: FilePath | Table | Sequence[FilePath | Table],
    output: FilePath | None = None,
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
) -> Result:
    """Run a job, or a list of them as a chain, on files, folders, globs or tables. Collective over `comm`.

    The folder `output` gets a part for each reduce task, and then `_SUCCESS`. Without one, the result has the
    pairs as an Arrow table. A folder that holds anything is refused, unless `overwrite` lets its parts be replaced.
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
        jobs, given = _chain(job), _inputs(inputs)
        reader = input_format_of(jobs, input_format)
        write = _named("output format", output_format, OUTPUT_FORMATS)
        _check_options(output, write, reduce_tasks)
        encoding, size = canonical_encoding(encoding), None if split_size is None else parse_size(split_size)
        workspace = Workspace(group, None, memory, scratch, progress)
        folder = None if output is None else Path(output).absolute()
        count = None if reduce_tasks is None else int(reduce_tasks)
        source, ledger = plan(group, reader, given, encoding, size, folder), ledger or Ledger()
        returned = None
        if folder is None and write is not write_nothing:
            write, returned = write_arrow, _columns(jobs, source)
        elif isinstance(write, Parquet):
            write = Parquet(_columns(jobs, source))
        window = _window(workspace.budget)
        settings = Settings(folder, overwrite, write, encoding, count, size, window, returned)
        with (
            _thrift(workspace.budget),
            open_store(
                workspace, checkpoint, output, partial(identity, jobs, source, settings, group)
            ) as store,
        ):
            result = _run_chain(jobs, source, settings, store, ledger)
        if isinstance(source.format, Relations):
            group.on_first(lambda: report_near_misses(source, ledger))
    return result


def _columns(jobs: list[Job], source: InputSplits) -> Columns:
    """A join's result has the names of its tables' columns."""
    if len(jobs) == 1 and isinstance(source.format, Relations):
        return Columns(source.format.result_names(source.splits), spreads_value=True)
    return Columns()


def _run_chain(
    jobs: list[Job], source: InputSplits, settings: Settings, store: TaskStore, ledger: Ledger
) -> Result:
    """Each job's parts are the next one's input, and the last one's are the output. Collective."""
    chosen = store.saved("plan").get("plan", {"window": settings.window})
    store.workspace.group.on_first(lambda: store.save("plan", chosen))
    settings, basis, passes = settings._replace(window=chosen["window"]), fingerprint(chosen), []
    with _open_parts(store, settings, len(jobs)) as parts:
        for number, job in enumerate(jobs, 1):
            if number > 1:
                source, basis = parts.as_input(basis)
            parts.begin_job(number, is_last=number == len(jobs))
            passes.append(JobPass(job, source, settings, store, f"-{number}" * (len(jobs) > 1)))
            passes[-1].run(parts, basis)
    group, meters = store.workspace.group, [done.meter for done in passes]
    counters = total_counters(group, meters)
    ledger.record(store.workspace, meters)
    ledger.tasks = store.count_tasks(sum(done.tasks for done in passes))
    return Result(counters, None if settings.returned is None else gather_table(group, parts.tables))


@contextmanager
def _open_parts(store: TaskStore, settings: Settings, jobs: int) -> Iterator[Parts | PartsInCheckpoint]:
    """The sink of the reduce tasks. The output appears when the block ends well. Collective."""
    group = store.workspace.group
    if isinstance(store, Checkpoint):
        yield (parts := PartsInCheckpoint(store, settings))
        parts.publish()
    elif settings.output is None and jobs == 1:
        yield Parts(None, settings, group)
    else:
        with staging(group, settings.output, settings.overwrite, settings.write) as draft:
            yield Parts(draft, settings, group)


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


def _inputs(inputs: Any) -> list[FilePath | Table]:
    def is_one(given: object) -> bool:
        return is_path(given) or hasattr(given, "__arrow_c_stream__")

    listed = list(inputs) if isinstance(inputs, Iterable) and not is_one(inputs) else [inputs]
    if not listed or not all(is_one(given) and (not is_path(given) or os.fspath(given)) for given in listed):
        raise ValueError("a job needs one or more inputs, each a file, a folder, a glob or a table")
    return listed


def _named[T](kind: str, given: T | str, known: Mapping[str, T]) -> T:
    if not isinstance(given, str):
        return given
    if given.lower() not in known:
        raise ValueError(f"there is no {kind} {given!r}: choose from {', '.join(known)}")
    return known[given.lower()]


def _check_options(output: FilePath | None, write: OutputFormat, reduce_tasks: int | None) -> None:
    if not output and (output is not None or write not in (write_text, write_arrow, write_nothing)):
        raise ValueError("name an output folder")
    if reduce_tasks is not None:
        check_count("reduce_tasks", reduce_tasks, MOST_REDUCE_TASKS)
