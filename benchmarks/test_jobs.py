"""General jobs on two ranks, against their peers on the same two cores. Start-up counts for none of them.

    pytest benchmarks/test_jobs.py          # -k wordcount, ngrams, join, records or memory

MRMUL_BENCH_MB sets the size of an input (300), and MRMUL_BENCH_TEXTS a folder of *.txt to make it from.
PySpark needs Java 17.
"""

import os
import shutil
from collections import defaultdict
from functools import cache

import pytest

import jobs_data
import jobs_peers
import jobs_ranks

SIZE = int(float(os.environ.get("MRMUL_BENCH_MB", 300)) * 1e6)
WARM_UP_SIZE = 10**6
ALLOWANCE = 300 * 10**6
# Spark is many times slower than DuckDB at the others. "records" is a word count in per-record Python.
PEERS = {"wordcount": ["duckdb"], "ngrams": ["duckdb"], "join": ["duckdb"], "records": ["pyspark", "counter"]}
SIZES = {"wordcount": SIZE, "ngrams": SIZE // 3, "join": SIZE, "records": SIZE // 3}


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("inputs")

    @cache
    def make(job, size):
        if job == "join":
            return [jobs_data.table(folder / f"{c}{size}.csv", size // 2, c, ord(c)) for c in "ac"]
        if job == "records":
            return make("wordcount", size)
        # With long lines, the peers miss few n-grams at the ends.
        return [jobs_data.text(folder / f"{job}{size}.txt", size, 500 if job == "ngrams" else 12)]

    yield make
    shutil.rmtree(folder)


@pytest.fixture(scope="module")
def results(request):
    """Seconds and output lines by job and contender, and lines about memory, to be printed at the end."""
    times, memory = defaultdict(dict), []
    yield times, memory
    lines = [
        f"\n\n{SIZES} bytes, {jobs_ranks.RANKS} cores",
        "job        contender  seconds  ÷ mrmul       lines",
    ]
    for job, by_contender in times.items():
        ours = by_contender.get("mrmul", [float("nan")])[0]
        for name, (seconds, count) in by_contender.items():
            lines.append(f"{job:10} {name:9} {seconds:8.2f} {seconds / ours:8.2f} {count:11,}")
    with request.config.pluginmanager.getplugin("capturemanager").global_and_fixture_disabled():
        print(*lines, *memory, sep="\n")


@pytest.mark.parametrize(
    ("job", "contender"), [(job, name) for job in PEERS for name in ["mrmul", *PEERS[job]]]
)
def test_speed(benchmark, inputs, results, tmp_path, job, contender):
    benchmark.group, output, paths = job, tmp_path / "output", inputs(job, SIZES[job])
    turns = {
        "rounds": 3 if SIZES[job] == SIZE else 1,
        "setup": lambda: shutil.rmtree(output, ignore_errors=True),
    }
    if contender == "mrmul":
        with jobs_ranks.started(job, paths, output) as run:
            benchmark.pedantic(run, **turns)
    else:
        with getattr(jobs_peers, contender)(tmp_path / "scratch") as peer:
            peer[job](tmp_path / "warm-up", *inputs(job, WARM_UP_SIZE))
            benchmark.pedantic(lambda: peer[job](output, *paths), **turns)
    found = results[0][job]
    found[contender] = benchmark.stats["min"], jobs_data.count_lines(output)
    shutil.rmtree(output)
    if "mrmul" in found:
        assert found[contender][1] == pytest.approx(found["mrmul"][1], rel=0.01 if job == "ngrams" else 0)


@pytest.mark.parametrize("job", ["wordcount", "ngrams", "join"])
def test_memory(benchmark, inputs, results, tmp_path, job):
    benchmark.group, budget = "input of ten budgets", max(SIZES[job] // 10, 2**20)
    with jobs_ranks.started(job, inputs(job, SIZES[job]), tmp_path / "output", str(budget)) as run:
        peak = benchmark.pedantic(run)
    shutil.rmtree(tmp_path / "output")
    results[1].append(
        f"{job} with a budget of {budget / 1e6:.0f} MB: {benchmark.stats['min']:.2f} s, and a peak of "
        f"{peak / 1e6:.0f} MB a rank (at most {(budget + ALLOWANCE) / 1e6:.0f})"
    )
    assert peak <= budget + ALLOWANCE
