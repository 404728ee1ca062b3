"""Tables in and out, Parquet, counters and the input's name: alone, on ranks and after a stop."""

import json
import math
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import mrmul
from failures.disturbing import stopped_after
from mrmul import Job, jobs
from ranks import mrmul_command, on_ranks

NUMBERS = np.arange(3000)
SALES = {"shop": [f"s{number**2 % 37}" for number in NUMBERS], "amount": (NUMBERS % 11).tolist()}
SMALL = {"split_size": 9000, "reduce_tasks": 3}


def by_shop(row_number, row):
    jobs.count("rows")
    jobs.count("thirds", row["amount"] / 3)
    yield row["shop"], row["amount"]


def total(shop, amounts):
    jobs.count("shops", np.int32(1))
    yield shop, sum(amounts)


def pairs(table):
    return dict(zip(*table.to_pydict().values(), strict=True))


def check_sales(result):
    assert pairs(result.table) == pd.DataFrame(SALES).groupby("shop").amount.sum().to_dict()
    assert result.counters == {
        "rows": 3000,
        "shops": len(set(SALES["shop"])),
        "thirds": pytest.approx(sum(SALES["amount"]) / 3),
    }
    assert type(result.counters["rows"]) is int and result.counters["unused"] == 0


def chunked(columns):
    return pa.Table.from_batches(pa.table(columns).to_batches(77))


def categories(columns):
    return pd.DataFrame(columns).astype({"shop": "category"})


def polars_categories(columns):
    return pl.DataFrame(columns).cast({"shop": pl.Categorical})


@pytest.mark.parametrize(
    "kind", [pa.table, pa.record_batch, chunked, pd.DataFrame, categories, pl.DataFrame, polars_categories]
)
def test_a_table_of_any_library_goes_in_and_nothing_is_written(kind, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tmp_path.rmdir()
    check_sales(mrmul.run(Job(by_shop, total), kind(SALES), **SMALL))


def follow_links(page, state):
    rank, links = state
    yield page, (0.0, rank, links)
    yield from ((target, (rank / len(links), 0.0, [])) for target in links)


def new_rank(page, messages):
    shares, old, links = zip(*messages, strict=True)
    rank = 0.15 / 4 + 0.85 * sum(shares)
    jobs.count("change", abs(rank - sum(old)))
    yield page, (rank, [target for some in links for target in some])


def test_pagerank_passes_its_table_on_until_a_counter_is_small():
    links = [[1, 2], [2], [0], [0, 2]]
    table = pa.table({"key": range(4), "value": [{"0": 0.25, "1": targets} for targets in links]})
    while (result := mrmul.run(Job(follow_links, new_rank), table)).counters["change"] > 1e-7:
        table = result.table
    steps = np.array([np.bincount(targets, minlength=4) / len(targets) for targets in links]).T
    expected = np.linalg.solve(np.eye(4) - 0.85 * steps, np.full(4, 0.15 / 4))
    assert [state["0"] for state in result.table["value"].to_pylist()] == pytest.approx(expected, abs=1e-6)


def widening(key, values):
    """Integers in some parts, nulls in others, and in one a float after integers."""
    yield key, {0: None, 1: 7}.get(key % 4, key if key < 2990 else key + 0.5)


def run_all(comm, folder):
    folder, ranks = Path(folder), comm.size if comm else 1
    table = chunked(SALES) if comm and comm.rank else pa.table(SALES)
    check_sales(result := mrmul.run(Job(by_shop, total), table, comm=comm, **SMALL))
    chain = mrmul.run([Job(by_shop), Job(reduce=total)], table, comm=comm, **SMALL)
    assert pairs(chain.table) == pairs(result.table) and chain.counters == result.counters
    job = Job(reduce=widening, partition=lambda key, count: key % 4, reduce_tasks=5)
    mrmul.run(job, table, folder / f"{ranks}", comm=comm, output_format="parquet")
    if comm and comm.size > 1:
        with pytest.raises(ValueError, match="different rows"):
            mrmul.run(Job(), pa.table({"rank": [comm.rank]}), comm=comm)
    if not comm or comm.rank == 0:
        (folder / f"{ranks}.json").write_text(json.dumps([result.counters, result.table.to_pydict()]))


def test_ranks_give_the_same_table_counters_and_parquet(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for ranks in (1, 3):
        on_ranks(ranks, run_all, tmp_path)
        parts = sorted((tmp_path / f"{ranks}").glob("*.parquet"))
        assert len(parts) == 5 and len({pq.read_schema(part) for part in parts}) == 1
        written = pl.read_parquet(parts).to_arrow()
        assert pairs(written) == dict(pair for key in range(3000) for pair in widening(key, ()))
    assert (tmp_path / "1.json").read_text() == (tmp_path / "3.json").read_text()


def test_a_part_is_widened_between_row_groups(tmp_path, monkeypatch):
    monkeypatch.setattr(jobs.tables, "_ROW_GROUP_BYTES", 1)
    job = Job(reduce=lambda key, rows: [(key, [None, 1, 2.5][key])])
    mrmul.run(job, pa.table({"x": [0] * 3}), tmp_path, output_format="parquet")
    assert pairs(pq.read_table(tmp_path)) == {0: None, 1: 1, 2: 2.5}
    assert pairs(mrmul.run(Job(), tmp_path).table) == {0: None, 1: 1, 2: 2.5}


@pytest.mark.parametrize("done", [2, 9])
def test_a_resumed_job_counts_each_task_once(tmp_path, done):
    job, options = (
        Job(by_shop, total),
        {"checkpoint": tmp_path / "saved", "split_size": 7000, "reduce_tasks": 6},
    )
    with stopped_after(done):
        mrmul.run(job, pa.table(SALES), **options)
    with pytest.raises(ValueError, match="the input"):
        mrmul.run(job, pa.table({**SALES, "amount": SALES["amount"][::-1]}), **options)
    check_sales(mrmul.run(job, pa.table(SALES), ledger=(ledger := mrmul.Ledger()), **options))
    assert ledger.tasks.resumed == done


@pytest.mark.parametrize("checkpoint", [False, True])
def test_a_join_keeps_its_columns_names_and_types(tmp_path, checkpoint):
    (tmp_path / "towns.csv").write_text("SHOP,Town,amount\ns1,Ely,big\ns4,Ayr,small\ns5,Rye,none\n")
    options = {"checkpoint": tmp_path / "saved" if checkpoint else None, **SMALL}
    inputs = [pd.DataFrame(SALES), tmp_path / "towns.csv"]
    towns = pd.read_csv(inputs[1]).rename(columns={"SHOP": "shop"})
    expected = inputs[0].merge(towns, on="shop", suffixes=("", "_right"))
    mrmul.run(jobs.join("shop"), inputs, tmp_path / "out", output_format="parquet", **options)
    for found in (mrmul.run(jobs.join("shop"), inputs, **options).table, pq.read_table(tmp_path / "out")):
        assert found.column_names == list(expected) and found["amount"].type == pa.int64()
        assert Counter(zip(*found.to_pydict().values(), strict=True)) == Counter(map(tuple, expected.values))


def test_empty_tables():
    empty = pa.table(SALES)[:0]
    assert mrmul.run(Job(by_shop, total), empty).table.to_pydict() == {"key": [], "value": []}
    assert mrmul.run(jobs.join(), [empty, pa.table(SALES)]).table.to_pydict() == {"shop": [], "amount": []}


def test_words_of_a_column():
    assert pairs(mrmul.run(jobs.wordcount(), pa.table({"line": ["a b", None, "a"]})).table) == {
        "a": 2,
        "b": 1,
    }


def test_a_counter_may_be_infinite():
    job = Job(lambda key, row: jobs.count("x", math.inf if key == 5 else 0.5))
    assert mrmul.run(job, pa.table(SALES), **SMALL).counters == {"x": math.inf}


@pytest.mark.parametrize(
    ("job", "options", "error", "words"),
    [
        (Job(lambda key, row: [(key, key or "none")]), {}, ValueError, "one Arrow type"),
        (Job(lambda key, row: [(jobs.input_file(), 1)]), {}, RuntimeError, "reads files"),
        (Job(lambda key, row: jobs.count(str(key))), {}, ValueError, "at most 1,000 counters"),
        (Job(lambda key, row: jobs.count("x", "1")), {}, TypeError, "integer or a float"),
        (jobs.ngrams(), {}, ValueError, "cannot take a table"),
        (Job(), {"output_format": "parquet"}, ValueError, "output folder"),
    ],
)
def test_refusals(job, options, error, words):
    with pytest.raises(error, match=words):
        mrmul.run(job, pa.table(SALES), **options)


def test_only_the_first_map_has_an_input_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("a.txt").write_text("x\n")
    named = Job(map_batches=lambda offsets, lines: ([jobs.input_file()] * len(lines), lines))
    assert pairs(mrmul.run([named, Job()], "*.txt").table) == {"a.txt": "x"}
    for job in ([Job(), named], Job(reduce=lambda key, values: jobs.input_file())):
        with pytest.raises(RuntimeError, match="input_file"):
            mrmul.run(job, "a.txt")
    with pytest.raises(RuntimeError, match="running job"):
        jobs.count("outside")


@pytest.mark.thorough
@pytest.mark.parametrize("ranks", [1, 2])
def test_the_inverted_index_from_the_command_line(tmp_path, ranks):
    (tmp_path / "books").mkdir()
    (tmp_path / "books/a.txt").write_text("To be or\nnot to be\n")
    (tmp_path / "books/b.txt").write_text("be quick\n")
    job = f"{Path(__file__).parents[2]}/examples/inverted_index.py:job"
    finished = mrmul_command("run", job, "books", "-o", "index", "--split-size", 8, ranks=ranks, cwd=tmp_path)
    assert json.loads(finished.stdout) == {"postings": 6}
    index = dict(line.split("\t") for line in (tmp_path / "index/part-00000").read_text().splitlines())
    assert json.loads(index["be"]) == {"books/a.txt": 2, "books/b.txt": 1}
    assert json.loads(index["quick"]) == {"books/b.txt": 1}
