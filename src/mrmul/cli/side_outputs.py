"""What rank 0 alone writes: ledgers, tables and pictures."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

lazy from mrmul.io.atomic import check_replaceable, drafting, replacing
lazy from mrmul.runtime.comm import ALONE, Group
lazy from mrmul.runtime.ledger import Ledger


@contextmanager
def reporting(group: Group, path: Path | None) -> Iterator[Ledger]:
    """A ledger for a run to fill. Rank 0 then prints it, and saves it if there is a path."""

    ledger = Ledger()
    if path is not None and not (path.is_char_device() or path.is_fifo()):
        group.on_first(lambda: _check_writable(path))
    yield ledger
    with writing_on_first_rank(group, path) as draft:
        if group.rank == 0:
            print(ledger, file=sys.stderr)
        if draft is not None:
            draft.write_text(ledger.to_json())


def _check_writable(path: Path) -> None:
    """No draft waits through the run, where a kill would leave it behind."""

    with drafting(ALONE, path, check_replaceable):
        pass


@contextmanager
def writing_on_first_rank(group: Group, path: Path | None) -> Iterator[Path | None]:
    """On rank 0, a draft that becomes `path` if all goes well. An unwritable path is refused at once."""

    with ExitStack() as drafts:
        draft = drafts.enter_context(replacing(path)) if path is not None and group.rank == 0 else None
        group.barrier()  # where the others learn of a refusal
        yield draft
        group.barrier()  # and rank 0 of a failure elsewhere


def refuse_overwriting(option: str, path: Path | None, others: Iterable[Path | None]) -> None:
    """A side output must not take the place of an input or of the result."""
    if path is not None and any(other is not None and other.resolve() == path.resolve() for other in others):
        raise ValueError(
            f"{option} would overwrite {path}, which this command also uses: choose another name"
        )
