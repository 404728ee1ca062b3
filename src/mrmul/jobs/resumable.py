"""Jobs with a checkpoint. Map tasks leave their messages there, so any rank can run any task."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from mrmul.io.atomic import link_or_copy
from mrmul.io.commit import settle, sync
from mrmul.jobs.columns import to_objects
from mrmul.jobs.folder import check_free, part_name, staging
from mrmul.jobs.inputs import Binary
from mrmul.jobs.inputs.binary import check_plain
from mrmul.jobs.job import Job
from mrmul.jobs.outputs import OutputFormat, write_arrow
from mrmul.jobs.pairs import Batch, Pairs
from mrmul.jobs.passes import JobPass, Settings
from mrmul.jobs.planning import Tasks, plan
from mrmul.runtime import nfs
from mrmul.runtime.checkpoint.attempt import Attempt, Work
from mrmul.runtime.checkpoint.counts import counts_of, recall_counts
from mrmul.runtime.checkpoint.fingerprint import deep_fingerprint, files_fingerprint, fingerprint
from mrmul.runtime.checkpoint.store import Checkpoint, checkpointing, of_another_run
from mrmul.runtime.checkpoint.messages import messages_in, save_messages, saved_messages
from mrmul.runtime.checkpoint.phase import Phase
from mrmul.runtime.records import Record
from mrmul.runtime.ledger import Ledger
from mrmul.runtime.progress import Progress
from mrmul.runtime.shuffle import Buffers, buffer_bytes

_PART = "part"


def run_checkpointed(
    jobs: Sequence[Job], tasks: Tasks, settings: Settings, folder: Path, ledger: Ledger | None
) -> None:
    """Do what the checkpoint lacks of a chain, whose first job has these tasks. Collective."""
    group, output = settings.workspace.group, settings.output
    with checkpointing(group, folder, _identity(jobs, tasks, settings)) as checkpoint:
        # A run that was killed just after it had published has left its own parts in the output.
        overwrite = checkpoint.kept("publishing") == {"to": str(output)} or settings.overwrite
        if output is not None:
            group.on_first(lambda: _check_output(output, overwrite))
        checkpoint.keep("plan", chosen := checkpoint.kept("plan") or {"window": settings.window})
        settings = settings._replace(window=chosen["window"])
        basis, meters, recalled = fingerprint(chosen), [], 0
        for number, job in enumerate(jobs, 1):
            current, is_last = JobPass(job, tasks, settings), number == len(jobs)
            saved = _SavedPass(current, checkpoint, f"-{number}" * (len(jobs) > 1), basis)
            parts = saved.run(settings.write if is_last else write_arrow)
            meters.append(current.meter)
            recalled += saved.recalled
            if not is_last:
                tasks, basis = _next_tasks(parts, settings, basis)
        if output is not None:
            _publish(parts, checkpoint, output, overwrite)
        if ledger is not None:
            ledger.record(group, meters)
            ledger.tasks = checkpoint.count_tasks(recalled)


def _identity(jobs: Sequence[Job], tasks: Tasks, settings: Settings) -> Record:
    """All that the output depends on. Collective."""
    group, files = settings.workspace.group, list(dict.fromkeys(split.file for split in tasks.splits))
    places = {file: at for at, file in enumerate(files)}
    with group.together():
        code = [fingerprint(value) for value in (list(jobs), tasks.source, settings.write)]
        state = deep_fingerprint([list(jobs), tasks.source, settings.write])
    return {
        "kind": "job",
        "the input": files_fingerprint(group, [(file.path, file.size) for file in files]),
        "the job's code": code[0],
        "what the job's code reads": state,
        "input_format": f"{type(tasks.source).__name__} {code[1]}",
        "output_format": f"{getattr(settings.write, '__name__', '')} {code[2]}",
        "encoding": settings.encoding,
        "reduce_tasks": settings.reduce_tasks,
        "split_size": settings.split_size,
        "the splits": fingerprint([(places[s.file], s.file.source, s.start, s.end) for s in tasks.splits]),
    }


class _SavedPass:
    def __init__(self, work: JobPass, checkpoint: Checkpoint, suffix: str, basis: str) -> None:
        self._work, self._group, self._folder, self.recalled = work, checkpoint.group, checkpoint.folder, 0
        # The saved pairs are partitioned, whatever default a later release has.
        work.partitions = checkpoint.tasks_listed(f"reduce{suffix}", basis) or work.partitions
        self._maps = checkpoint.phase(f"map{suffix}", len(work.tasks.splits), basis)
        self._reduces = checkpoint.phase(f"reduce{suffix}", work.partitions, basis)

    def run(self, write: OutputFormat) -> Phase:
        """The phase that holds the parts. Collective."""
        if not self._maps.repeats_alike(self._map, self._has_same_pairs):
            raise of_another_run(
                self._folder,
                "a map task that it holds now gives other pairs, so something that the job reads has changed, or "
                "its output depends on more than its input, such as the time or random numbers",
            )
        # An output format may well write other bytes each time, such as a date, so this is no reason to refuse.
        if not self._reduces.repeats_alike(partial(self._reduce, write), self._reduces.has_same_files):
            self._reduces.start_afresh()
        self.recalled = sum(recall_counts(phase, self._work.meter) for phase in (self._maps, self._reduces))
        self._run_phase("map", self._maps, self._work.own_maps(self._maps.missing), self._map)
        own = self._reduces.missing[self._group.rank :: self._group.size]
        self._run_phase("reduce", self._reduces, own, partial(self._reduce, write))
        return self._reduces

    def _has_same_pairs(self, task: int, attempt: Attempt) -> bool:
        """In any order, since a function that goes through a set gives another order in each process."""

        def digest(files: Record) -> int:
            total = 0
            for partition, buffers in messages_in(files, attempt.folder, [np.uint8]):
                _check_plain(buffers)
                attempt.pulse()
                pairs = zip(*map(to_objects, Pairs.from_buffers(buffers).arrays[:2]), strict=True)
                total += sum(int(deep_fingerprint((partition, pair)), 16) for pair in pairs)
            return total

        saved = self._maps.receipts[task]["files"]
        return self._maps.has_same_files(task, attempt) or digest(saved) == digest(attempt.files())

    def _run_phase(self, name: str, phase: Phase, own: list[int], work: Work) -> None:
        with Progress(name, len(own)) as progress, self._work.meter.phase(name):
            phase.run(_counted(own, progress), work, self._work.meter)

    def _map(self, attempt: Attempt) -> Record:
        def messages() -> Iterator[tuple[int, Buffers]]:
            for partition, buffers in self._work.map(attempt.task, attempt.meter, attempt.pulse):
                _check_plain(buffers)
                if (owner := partition % self._group.size) != self._group.rank:
                    attempt.meter.sent[owner] += buffer_bytes(buffers)
                yield partition, buffers

        began = time.perf_counter()
        save_messages(attempt, messages())
        attempt.meter.longest_map = time.perf_counter() - began
        return counts_of(attempt.meter)

    def _reduce(self, write: OutputFormat, attempt: Attempt) -> Record:
        def checked(load: Callable[[], Buffers]) -> Buffers:
            attempt.pulse()
            _check_plain(buffers := load())
            return buffers

        def watched(batches: Iterable[Batch]) -> Iterator[Batch]:
            for batch in batches:
                attempt.pulse()
                yield batch

        began = time.perf_counter()
        saved = saved_messages(self._maps, range(self._maps.tasks), attempt.task, [np.uint8])
        deliveries = [delivery._replace(load=partial(checked, delivery.load)) for delivery in saved]
        write(attempt.file(_PART), watched(self._work.reduce(deliveries, attempt.meter, attempt.pulse)))
        attempt.meter.longest_reduce = time.perf_counter() - began
        return counts_of(attempt.meter)


def _check_plain(buffers: Buffers) -> None:
    """Whoever can write to a checkpoint must not thereby be able to run code."""
    for column in Pairs.from_buffers(buffers).arrays:
        check_plain(column)


def _counted(tasks: Iterable[int], progress: Progress) -> Iterator[int]:
    for task in tasks:
        yield task
        progress.advance(1)


def _next_tasks(parts: Phase, settings: Settings, basis: str) -> tuple[Tasks, str]:
    """A part that was made again may be cut into other splits, so the next pass rests on its checksum."""
    paths = [path for task in range(parts.tasks) if (path := parts.file(task, _PART))]
    tasks = plan(settings.workspace.group, Binary(), paths, settings.encoding, settings.split_size)
    checksums = [parts.receipts[task]["files"][_PART]["crc32"] for task in range(parts.tasks)]
    return tasks, fingerprint([basis, checksums])


def _check_output(output: Path, overwrite: bool) -> None:
    nfs.refresh(output)
    settle(output)
    check_free(output, overwrite)


def _publish(parts: Phase, checkpoint: Checkpoint, output: Path, overwrite: bool) -> None:
    group = checkpoint.group
    with staging(group, output, overwrite, checkpoint.token) as draft:
        for task in range(group.rank, parts.tasks, group.size):
            if part := parts.file(task, _PART):
                link_or_copy(part, draft.whole / part_name(task))
                sync(draft.whole / part_name(task))
        checkpoint.keep("publishing", {"to": str(output)})
