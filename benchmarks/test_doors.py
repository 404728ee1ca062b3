"""Every feature through every door, at two sizes, and last the gaps, worst first.

    pytest -q benchmarks/test_doors.py      # -k large, filter, "format and tiny", start_up, ...

The doors are Python and the command line, each alone with two threads and on two ranks with one each. A door's
figure is its time over the rival's: the bare kernel for a product, and a peer for a format or a job. A lone job
has one thread. No figure includes a process's start-up, which has a table of its own. Nor does a product's
include the command's reading and writing, which have their own columns. Jobs need DuckDB (`bench-jobs`).
"""

import shutil

import pytest

import doors
import jobs_data
from doors_cases import CASES, ROWS, Product
from mrmul.runtime.tables import table
from ranks import mrmul_command

MOST_ADDED = 0.2
OUTPUT = Product.output
TINY_PRODUCT = ["multiply", "a.bands", "a.bands", "-o", OUTPUT]
# The command, its ranks, and the most seconds that it should take.
START_UPS = {
    "help": (["--help"], 1, 0.3),
    "multiply": (TINY_PRODUCT, 1, 1.0),
    "multiply-on-ranks": (TINY_PRODUCT, 2, None),
    "wordcount": (["run", "wordcount", "words.txt", "-o", OUTPUT], 1, None),
}


class Gaps:
    """Each feature's slowest door, if it adds too much. As a plugin, it prints after all the other tables."""

    def __init__(self):
        self._rows = {size: [] for size in ROWS}

    def add(self, size, name, seconds, rival):
        slow = sorted((door for door in seconds if seconds[door] > (1 + MOST_ADDED) * rival), key=seconds.get)
        if slow:
            *others, worst = slow
            self._rows[size].append((seconds[worst] / rival, seconds[worst] - rival, name, worst, others))

    @pytest.hookimpl(trylast=True)
    def pytest_terminal_summary(self, terminalreporter):
        heading = ["feature", "rival", "slowest door", "ratio", "added ms", "also over"]
        for size, gaps in self._rows.items():
            rows = [
                [name, CASES[name].rival, door, f"{ratio:.2f}", f"{1e3 * added:,.2f}", ", ".join(others)]
                for ratio, added, name, door, others in sorted(gaps, reverse=True)
            ]
            if rows:
                terminalreporter.section(f"gaps over {MOST_ADDED:.0%}, {size} input, worst first")
                terminalreporter.line(table([heading, *rows]))


@pytest.fixture(scope="module")
def gaps(request):
    request.config.pluginmanager.register(found := Gaps())
    return found


@pytest.fixture(scope="module")
def on_ranks():
    with doors.started_ranks() as through_doors:
        yield through_doors


@pytest.fixture
def folder(tmp_path):
    yield tmp_path
    shutil.rmtree(tmp_path)


@pytest.mark.parametrize("name", START_UPS)
def test_start_up(note, folder, name):
    words, ranks, target = START_UPS[name]
    Product().prepare(folder, "tiny")
    jobs_data.text(folder / "words.txt", 1000, 12)

    def run():
        finished = mrmul_command(*words, ranks=ranks, cwd=folder)
        assert finished.returncode == 0, finished.stderr

    seconds = doors.Stopwatch(folder / OUTPUT).best(run=run)["run"]
    verdict = "" if target is None else f"{target} s: {'met' if seconds <= target else 'MISSED'}"
    note("whole processes on tiny files", command=name, seconds=f"{seconds:.2f}", target=verdict)


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("size", ROWS)
def test_feature(note, gaps, on_ranks, folder, size, name):
    case = CASES[name]
    case.prepare(folder, size)
    seconds, in_files, counts = doors.through_doors(name, folder)
    for alone, shared in zip((seconds, in_files, counts), on_ranks(name, folder), strict=True):
        alone |= {f"MPI {label}": figure for label, figure in shared.items()}
    assert len(set(counts.values())) == 1, counts

    rival = seconds.pop("rival")
    gaps.add(size, name, seconds, rival)
    note(
        f"{'products' if in_files else 'formats and jobs'}, {size} input: time over the rival's",
        feature=name,
        rival=case.rival,
        ms=f"{1e3 * rival:,.2f}",
        **{door: f"{taken / rival:.2f}" for door, taken in seconds.items()},
        **{f"{kind} ms": f"{1e3 * taken:,.1f}" for kind, taken in in_files.items()},
    )
