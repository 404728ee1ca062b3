"""Where a run without a checkpoint writes its parts."""

import shutil
from collections.abc import Iterable
from pathlib import Path

import pyarrow as pa

from mrmul.io.atomic import Draft
from mrmul.io.commit import sync
from mrmul.jobs.folder import part_name
from mrmul.jobs.inputs import Binary
from mrmul.jobs.outputs import write_any_arrow
from mrmul.jobs.pairs import Batch
from mrmul.jobs.planning import InputSplits, Settings, plan
from mrmul.runtime import nfs
from mrmul.runtime.comm import Group
from mrmul.runtime.task import Task


class Parts:
    """The sink of a chain's reduce tasks. The last job's parts go into the output's draft, or the returned table.

    Those of earlier jobs wait beside the output. A lone job with no output folder has no draft.
    """

    def __init__(self, draft: Draft | None, settings: Settings, group: Group) -> None:
        self._draft, self._settings, self._group = draft, settings, group
        self._folder = Path()
        self.tables: dict[int, pa.Table] = {}
        """This rank's parts of the returned table."""

    def begin_job(self, number: int, is_last: bool) -> None:
        """The next parts are those of this job of the chain. Collective."""
        self._is_last = is_last
        if self._draft is None:
            return
        self._folder = self._draft.whole if is_last else self._draft.folder / f"pass-{number}"
        if self._group.rank == 0:
            shutil.rmtree(self._draft.folder / f"pass-{number - 2}", ignore_errors=True)
        self._group.on_first(lambda: self._folder.mkdir(exist_ok=True))
        nfs.refresh(self._folder)

    def __call__(self, task: Task, batches: Iterable[Batch]) -> None:
        if self._is_last and self._settings.returned is not None:
            self.tables[task.number] = self._settings.returned.table(batches)
            return
        write = self._settings.write if self._is_last else write_any_arrow
        write(part := self._folder / part_name(task.number, write), batches)
        if self._is_last and self._draft and self._draft.is_durable and part.exists():
            sync(part)

    def as_input(self, basis: str) -> tuple[InputSplits, str]:
        """The parts, for the next job. Collective."""
        self._group.barrier()
        encoding, split_size = self._settings.encoding, self._settings.split_size
        return plan(self._group, Binary(trusted=True), [self._folder], encoding, split_size), basis
