"""Where a run without a checkpoint writes its parts."""

import shutil
from collections.abc import Iterable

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


class PartsInDraft:
    """The sink that writes the last job's parts into the output's draft, and those of earlier jobs beside it."""

    def __init__(self, draft: Draft, settings: Settings, group: Group) -> None:
        self._draft, self._settings, self._group = draft, settings, group

    def begin_job(self, number: int, is_last: bool) -> None:
        """The next parts are those of this job of the chain. Collective."""
        self._is_last = is_last
        self._folder = self._draft.whole if is_last else self._draft.folder / f"pass-{number}"
        if self._group.rank == 0:
            shutil.rmtree(self._draft.folder / f"pass-{number - 2}", ignore_errors=True)
        self._group.on_first(lambda: self._folder.mkdir(exist_ok=True))
        nfs.refresh(self._folder)

    def __call__(self, task: Task, batches: Iterable[Batch]) -> None:
        write = self._settings.write if self._is_last else write_any_arrow
        write(part := self._folder / part_name(task.number), batches)
        if self._is_last and self._draft.is_durable and part.exists():
            sync(part)

    def as_input(self, basis: str) -> tuple[InputSplits, str]:
        """The parts, for the next job. Collective."""
        self._group.barrier()
        encoding, split_size = self._settings.encoding, self._settings.split_size
        return plan(self._group, Binary(trusted=True), [self._folder], encoding, split_size), basis
