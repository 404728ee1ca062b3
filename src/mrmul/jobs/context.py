"""What a job's functions can ask of the task that runs them: its input file, and its counters."""

import math
import numbers
from collections import Counter
from collections.abc import Iterator, Sequence
from contextvars import ContextVar, copy_context
from dataclasses import dataclass, field
from fractions import Fraction
from pathlib import Path

from mrmul.runtime.comm import Group
from mrmul.runtime.meter import Meter

_MOST_COUNTERS = 1000


@dataclass
class TaskContext:
    """A running task, as its functions see it."""

    number: int
    """Map tasks count up from 0, and reduce tasks down from -1."""
    file: Path | None = None
    counters: dict[str, int | float] = field(default_factory=dict)

    def running[T](self, steps: Iterator[T], meter: Meter) -> Iterator[T]:
        """Run a task's steps in this context. The counters go on its meter, so a repeated task counts once."""
        context = copy_context()
        context.run(_current.set, self)
        while (step := context.run(next, steps, None)) is not None:
            yield step
        meter.sums.update({(name, self.number): total for name, total in self.counters.items()})


_current: ContextVar[TaskContext] = ContextVar("mrmul.jobs.context")


def input_file() -> str:
    """The path of the file that this map task reads, as the run's inputs name it."""
    if (task := _current.get(None)) is None or task.file is None:
        raise RuntimeError(
            "input_file() is for the map of a job that reads files, and in a chain for the first"
        )
    return str(task.file)


def count(name: str, amount: float = 1) -> None:
    """Add to a counter, from any of a job's functions. `run` returns the totals over all tasks."""
    if (task := _current.get(None)) is None:
        raise RuntimeError("count() is for the functions of a running job, in the thread that calls them")
    if type(amount) is not int and type(amount) is not float:
        if not isinstance(amount, numbers.Real):
            raise TypeError(f"a counter takes an integer or a float, not {amount!r}")
        amount = int(amount) if isinstance(amount, numbers.Integral) else float(amount)
    if name not in task.counters:
        if not isinstance(name, str):
            raise TypeError(f"a counter's name is text, not {name!r}")
        if len(task.counters) == _MOST_COUNTERS:
            raise ValueError(f"a task has at most {_MOST_COUNTERS:,} counters: yield pairs to count by key")
    task.counters[name] = task.counters.get(name, 0) + amount


def total_counters(group: Group, meters: Sequence[Meter]) -> Counter[str]:
    """Take the counters off the meters, and add them up. Collective.

    Tasks' floats are added exactly, so that a test of convergence ends alike on any number of ranks.
    """
    own: Counter[str] = Counter()
    for meter in meters:
        for (name, _), total in meter.sums.items():
            own.update(
                {name: Fraction(total) if isinstance(total, float) and math.isfinite(total) else total}
            )
        meter.sums.clear()
    totals: Counter[str] = Counter()
    for theirs in group.allgather(own):
        totals.update(theirs)
    return Counter(
        {name: total if type(total) is int else float(total) for name, total in sorted(totals.items())}
    )
