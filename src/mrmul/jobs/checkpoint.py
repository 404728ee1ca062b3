"""What is particular to a job's checkpoint: what identifies it, and how its saved parts become the output."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa

from mrmul.io.atomic import link_durably
from mrmul.io.commit import settle
from mrmul.jobs.columns import as_column, to_objects
from mrmul.jobs.folder import check_free, part_name, staging
from mrmul.jobs.inputs import Binary
from mrmul.jobs.inputs.binary import check_plain
from mrmul.jobs.inputs.tables import InputTable
from mrmul.jobs.job import Job, add_up
from mrmul.jobs.outputs import write_arrow
from mrmul.jobs.pairs import Batch, Pairs
from mrmul.jobs.planning import InputSplits, Settings, plan
from mrmul.runtime import nfs
from mrmul.runtime.checkpoint.fingerprint import deep_fingerprint, files_fingerprint, fingerprint
from mrmul.runtime.checkpoint.messages import saved_messages
from mrmul.runtime.checkpoint.store import Checkpoint
from mrmul.runtime.comm import Group
from mrmul.runtime.records import Record
from mrmul.runtime.shuffle import Buffers
from mrmul.runtime.stopping import stop_if_asked
from mrmul.runtime.task import Task

_PART = "part"


def identity(jobs: Sequence[Job], source: InputSplits, settings: Settings, group: Group) -> Record:
    """All that the output depends on. Collective."""
    places = {file: at for at, file in enumerate(dict.fromkeys(split.file for split in source.splits))}
    code = [fingerprint(value) for value in (list(jobs), source.format, settings.write)]
    files = [(file.path, file.size) for file in places if not isinstance(file, InputTable)]
    tables = (f", {file.path} ({file.checksum:08x})" for file in places if isinstance(file, InputTable))
    return {
        "kind": "job",
        "the input": files_fingerprint(group, files) + "".join(tables),
        "the job's code": code[0],
        "what the job's code reads": deep_fingerprint([list(jobs), source.format, settings.write]),
        "input_format": f"{type(source.format).__name__} {code[1]}",
        "output_format": f"{getattr(settings.write, '__name__', '')} {code[2]}",
        "encoding": settings.encoding,
        "reduce_tasks": settings.reduce_tasks,
        "split_size": settings.split_size,
        "the splits": fingerprint([(places[s.file], s.file.source, s.start, s.end) for s in source.splits]),
    }


def check_plain_pairs(buffers: Buffers) -> Buffers:
    """A message, if it holds only plain data. Write access to a checkpoint must not let anyone run code."""
    for column in Pairs.from_buffers(buffers).arrays:
        check_plain(column)
    return buffers


def pairs_digest(job: Job, partitions: int, file_of: Callable[[str], Path]) -> int:
    """A map task's saved pairs, in any order: a function that goes through a set gives another in each process."""
    total = 0
    for partition, _, load in saved_messages(file_of, [np.uint8], range(partitions)):
        stop_if_asked()
        pairs = zip(*map(to_objects, Pairs.from_buffers(check_plain_pairs(load())).arrays[:2]), strict=True)
        for key, value in pairs:
            # A count may come in any number of partial sums, so it weighs its key's hash.
            is_count = job.combine is add_up and isinstance(value, int)
            hashed, weight = (True, value) if is_count else (value, 1)
            total += int(deep_fingerprint((partition, key, hashed)), 16) * weight
    return total


class PartsInCheckpoint:
    """The sink that makes each reduce task's part one of its files. At the end they are linked into the output."""

    def __init__(self, checkpoint: Checkpoint, settings: Settings) -> None:
        """An output that is in the way is refused here, before the work. Collective."""
        self._checkpoint, self._settings, self._group = checkpoint, settings, checkpoint.workspace.group
        # A run that was killed just after it had published has left its own parts in the output.
        self._publishing = {"to": str(settings.output)}
        self._overwrite = self._publishing in checkpoint.saved("publishing").values() or settings.overwrite
        self._group.on_first(self._check_output)
        self.tables: dict[int, pa.Table] = {}

    def _check_output(self) -> None:
        if (output := self._settings.output) is not None:
            nfs.refresh(output)
            settle(output)
            check_free(output, self._overwrite)

    def begin_job(self, number: int, is_last: bool) -> None:
        """The next parts are those of this job of the chain."""
        self._write = self._settings.write if is_last else write_arrow

    def __call__(self, task: Task, batches: Iterable[Batch]) -> None:
        self._write(task.file(_PART), batches)

    def content(self, file_of: Callable[[str], Path]) -> object:
        """What two parts with different bytes must agree in, to be the same. Only Arrow's padding may differ."""
        return _read(file_of(_PART)) if self._write is write_arrow else object()

    def as_input(self, basis: str) -> tuple[InputSplits, str]:
        """The parts, for the next job. One made again may be cut differently, so their checksums join the basis."""
        parts, settings = self._checkpoint.phases[-1], self._settings
        paths = [path for task in range(parts.count) if (path := parts.file(task, _PART))]
        checksums = [parts.receipts[task]["files"][_PART]["crc32"] for task in range(parts.count)]
        source = plan(self._group, Binary(), paths, settings.encoding, settings.split_size)
        return source, fingerprint([basis, checksums])

    def publish(self) -> None:
        """Make the last job's parts the output, or this rank's `tables`. Collective."""
        parts, group, write = self._checkpoint.phases[-1], self._group, self._write
        own = {task: part for task in parts.own if (part := parts.file(task, _PART))}
        if (columns := self._settings.returned) is not None:
            self.tables = {task: columns.table(_batches(part)) for task, part in own.items()}
        if self._settings.output is None:
            return
        with staging(group, self._settings.output, self._overwrite, write, self._checkpoint.token) as draft:
            link_durably({draft.whole / part_name(task, write): part for task, part in own.items()})
            group.on_first(lambda: self._checkpoint.save("publishing", self._publishing))


def _read(part: Path) -> pa.Table:
    with pa.OSFile(str(part)) as file:
        return pa.ipc.open_file(file).read_all()


def _batches(part: Path) -> Iterator[Batch]:
    for batch in filter(len, _read(part).to_batches()):
        check_plain(as_column(batch))
        yield batch["key"], batch["value"]
