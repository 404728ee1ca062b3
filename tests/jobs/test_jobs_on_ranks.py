"""Jobs on real ranks, against plain Python. One launch for each rank count runs them all."""

import csv
import gzip
import json
import random
from collections import Counter
from pathlib import Path

import pytest
from jobs_oracle import count_ngrams, natural_join, parts, rows

import mrmul
from mrmul import jobs
from ranks import mrmul_command, on_ranks

RANK_COUNTS = (1, 2, 5)
WORDS = ["Größe", "Straße", "für", "Все", "счастливые", "a", "internationalisation", "C:\\new", "日本"]
SPACES = [" "] * 6 + ["\n", "\r\n", "\r\n\r\n", "\t", "\u00a0", "\u2003", "\r", "  "]
chance = random.Random(6)
R = [(f'a{at}, "b"\r\nc'[: chance.randint(1, 14)], chance.choice(WORDS)) for at in range(60)]
S = [(chance.choice([*WORDS[3:], "alone"]), f"c{at}\n" * (at % 3)) for at in range(50)]
PAGES = [(f"h{chance.randrange(9)}.example", chance.randrange(2**62)) for _ in range(90)]


def prose(words, spaces=SPACES):
    return "".join(chance.choice(WORDS) + chance.choice(spaces) for _ in range(words))


def write_inputs(folder):
    (texts := folder / "texts").mkdir()
    (texts / "marked.txt").write_bytes(prose(300).strip().encode("utf-8-sig"))
    (texts / "empty.txt").touch()
    (texts / "long.txt").write_bytes(f"one\n{prose(200, ' ')}\n\n\n\ntwo\nthree".encode())
    (texts / "packed.txt.gz").write_bytes(gzip.compress(prose(200).encode("utf-8-sig"), mtime=0))
    for name, table in (("r.csv", [("A", "B"), *R]), ("s.csv", [("b", "C"), *S])):
        with (folder / name).open("w", encoding="utf-8-sig", newline="") as file:
            csv.writer(file).writerows(table)
    (folder / "pages.txt").write_text(
        "\n".join(f"https://{host}:80/a,1, {size}, 2020" for host, size in PAGES)
    )


def initials(offset, line):
    return ((word[0], 0.1 * len(word)) for word in line.split())


def invert(key, total):
    yield round(total) % 3, key


def listing(key, values):
    yield key, " ".join(values)


def fail_on_two(offset, line):
    return [(line, 1 // (line != "two"))]


def run_all(comm, folder, output):
    folder, output = Path(folder), Path(output)
    sums = mrmul.Job(initials, jobs.add_up, jobs.add_up)
    for name, job, inputs in [
        ("wordcount", jobs.wordcount(), ["texts"]),
        ("ngrams", jobs.ngrams(), ["texts/*"]),
        ("join", jobs.join(), ["r.csv", "s.csv"]),
        ("host-size", jobs.host_size(), ["pages.txt"]),
        ("chain", [sums, mrmul.Job(invert, listing, sort_values=True)], ["texts"]),
        ("sums", sums, ["texts"]),
    ]:
        ledger, paths = mrmul.Ledger(), [folder / given for given in inputs]
        mrmul.run(job, paths, output / name, comm=comm, split_size=61, reduce_tasks=3, ledger=ledger)
        if comm is None or comm.rank == 0:
            counts = [
                (p.map_input, p.map_output, p.q, p.w, p.reducers, p.combiner_saved) for p in ledger.passes
            ]
            (output / f"{name}.json").write_text(json.dumps([counts, ledger.cost.elapsed_communication]))
    with pytest.raises(ZeroDivisionError) as raised:
        mrmul.run(mrmul.Job(fail_on_two), folder / "texts", output / "failed", comm=comm, split_size=61)
    assert "long.txt, line 6" in raised.value.__notes__[0]
    with pytest.raises(FileExistsError):
        mrmul.run(sums, folder / "texts", output / "sums", comm=comm)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("jobs")
    write_inputs(folder)
    for ranks in RANK_COUNTS:
        on_ranks(ranks, run_all, folder, folder / str(ranks))
    return folder


@pytest.mark.parametrize(("name", "n"), [("wordcount", 1), ("ngrams", 5)])
def test_counts_match_plain_python(folder, name, n):
    assert sorted(rows(folder / "1" / name)) == count_ngrams((folder / "texts").iterdir(), n)


def test_join_matches_plain_python(folder):
    assert sorted(rows(folder / "1/join")) == natural_join(R, S)


def test_host_sizes_match_plain_python_beyond_64_bits(folder):
    totals = Counter()
    for host, size in PAGES:
        totals[host] += size
    assert max(totals.values()) > 2**64
    assert {host: int(size) for host, size in rows(folder / "1/host-size")} == totals


def test_a_chain_feeds_each_pass_to_the_next(folder):
    sums = sorted(rows(folder / "1/sums"))
    expected = {
        str(rest): " ".join(key for key, total in sums if round(float(total)) % 3 == rest)
        for rest in range(3)
    }
    assert dict(rows(folder / "1/chain")) == {rest: keys for rest, keys in expected.items() if keys}


@pytest.mark.parametrize("name", ["wordcount", "ngrams", "join", "host-size", "chain", "sums"])
def test_parts_and_ledgers_do_not_depend_on_the_rank_count(folder, name):
    alone, *others = (folder / str(ranks) for ranks in RANK_COUNTS)
    assert list(parts(alone / name)) == ["part-00000", "part-00001", "part-00002"]
    for other in others:
        assert parts(other / name) == parts(alone / name)
        assert (other / f"{name}.json").read_text() == (alone / f"{name}.json").read_text()
        assert {path.name for path in other.iterdir()} == {path.name for path in alone.iterdir()}
    assert not (alone / "failed").exists()


OWN_JOB = """
import mrmul

class Unusual(ValueError):
    def __init__(self, one, two):
        super().__init__(f"{one} and {two}")

def words(offset, line):
    return [(word, 1) for word in line.split()]

def choosy(word, counts):
    if word == "three":
        raise Unusual(1, 2)

job = mrmul.Job(words, choosy, reduce_tasks=4)
"""


def test_the_command_shows_a_functions_traceback_once(folder, tmp_path):
    (tmp_path / "own.py").write_text(OWN_JOB)
    finished = mrmul_command("run", "own.py:job", folder / "texts", "-o", "out", ranks=3, cwd=tmp_path)
    assert finished.returncode == 1
    assert finished.stderr.count("Traceback") == finished.stderr.count("Unusual: 1 and 2") == 1
    assert 'own.py", line 13, in choosy' in finished.stderr
    assert "reduce, at the key 'three'" in finished.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["own.py"]


def test_the_command_runs_a_built_in_job(folder, tmp_path):
    words = ["run", "ngrams", folder / "texts", "-n", 2, "-o", "out", "--ledger", "run.json"]
    finished = mrmul_command(*words, ranks=2, cwd=tmp_path)
    assert (finished.returncode, finished.stderr.count("the combiner saved")) == (0, 1)
    assert rows(tmp_path / "out") == count_ngrams((folder / "texts").iterdir(), 2)
    assert mrmul.Ledger.load(tmp_path / "run.json").passes[0].reducers == len(rows(tmp_path / "out"))


@pytest.mark.parametrize("victim", ["book.txt", "own.py"])
def test_the_ledger_does_not_overwrite_what_the_command_reads(tmp_path, victim):
    for name in ("book.txt", "own.py"):
        (tmp_path / name).write_text(OWN_JOB)
    finished = mrmul_command("run", "own.py:job", "book.txt", "-o", "out", "--ledger", victim, cwd=tmp_path)
    assert (finished.returncode, (tmp_path / victim).read_text()) == (1, OWN_JOB)
    assert f"--ledger would overwrite {victim}" in finished.stderr


def test_a_built_in_job_refuses_its_input_without_a_traceback(tmp_path):
    (tmp_path / "t.csv").write_text("a,b\n1,2\n")
    finished = mrmul_command("run", "wordcount", "t.csv", "--input-format", "csv", "-o", "out", cwd=tmp_path)
    assert finished.returncode == 1
    assert finished.stderr.startswith("mrmul: error: wordcount needs values that are text")
