"""What rank 0 alone writes: ledgers, tables and pictures."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

lazy from mrmul.io.atomic import check_replaceable, drafting, replacing
lazy from mrmul.runtime.comm import ALONE, Group
lazy from mrmul.runtime.ledger import Ledger
lazy from mrmul.runtime.summary import explain


@dataclass
class Result:
    """Where a run's result goes. A product gives its shape once it has read its operands."""

    path: Path | None = None
    shape: tuple[int, int] | None = None


@contextmanager
def reporting(group: Group, path: Path | None, result: Result | None = None) -> Iterator[Ledger]:
    """A ledger for a run to fill. Rank 0 then prints it, saves it if there is a path, and says what was written."""

    ledger = Ledger()
    if path is not None and not (path.is_char_device() or path.is_fifo()):
        group.on_first(lambda: _check_writable(path))
    yield ledger
    with writing_on_first_rank(group, path) as draft:
        if group.rank == 0:
            print(explain(ledger), file=sys.stderr)
        if draft is not None:
            draft.write_text(ledger.to_json())
    written = [_described(result, ledger)] if result and result.path else []
    written += [f"the ledger {path}"] if path else []
    if written and group.rank == 0:
        print(f"Wrote {' and '.join(written)}.", file=sys.stderr)


def _described(result: Result, ledger: Ledger) -> str:
    """Such as "c.npz (120 x 60, 2,004 entries)"."""
    facts = ["{:,} x {:,}".format(*result.shape)] if result.shape else []
    if (count := ledger.result_entries) is not None and not ledger.tasks.uncounted:
        one, several = ("entry", "entries") if ledger.grid else ("pair", "pairs")
        facts.append(f"{count:,} {one if count == 1 else several}")
    return f"{result.path} ({', '.join(facts)})" if facts else str(result.path)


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
