"""What a job means: order, types, combiners, partitions, spilling and the ledger."""

import random
import sys
from collections import defaultdict
from itertools import accumulate, groupby

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jobs_oracle import Listed, collect, natural_join, parts, rows

import mrmul
from mrmul import Job, jobs
from mrmul.io.text.arrow_strings import BYTES
from mrmul.jobs import strings
from mrmul.jobs.codes import encode
from mrmul.jobs.columns import to_column
from mrmul.runtime.spill import SpillFile

texts = st.text("ab\0я", max_size=10)
numbers = st.integers(-3, 3) | st.integers() | st.floats(allow_nan=False) | st.integers(2**53 - 2, 2**53 + 2)
scalars = texts | st.binary(max_size=3) | numbers
keys = st.recursive(scalars, lambda inner: st.lists(inner, max_size=2).map(tuple), max_leaves=4)
key_lists = st.one_of(
    *(st.lists(kind, max_size=12) for kind in (texts, numbers, st.tuples(texts, numbers), keys))
)


def natural(key):
    if isinstance(key, tuple):
        return 3, tuple(map(natural, key))
    return (0 if isinstance(key, str) else 1 if isinstance(key, bytes) else 2), key


def as_list(key, values):
    yield key, list(values)


def unchanged(key, values):
    return ((key, value) for value in values)


@pytest.fixture
def spills(monkeypatch):
    stored, put = [], SpillFile.put
    monkeypatch.setattr(SpillFile, "put", lambda file, buffers: stored.append(file) or put(file, buffers))
    return stored


@settings(max_examples=120)
@given(st.lists(key_lists, max_size=3), st.booleans())
def test_keys_are_sorted_and_values_keep_their_input_order(batches, combined):
    source = Listed(*((batch, [(at, row) for row in range(len(batch))]) for at, batch in enumerate(batches)))
    expected = defaultdict(list)
    for batch in source.batches:
        for key, value in zip(*batch, strict=True):
            expected[key].append(value)
    found = collect(Job(reduce=as_list, combine=unchanged if combined else None), input_format=source)
    assert repr(found) == repr(sorted(expected.items(), key=lambda pair: natural(pair[0])))


@given(key_lists)
def test_a_code_does_not_depend_on_its_neighbours(listed):
    assert encode(to_column(listed)).to_pylist() == encode(to_column([*listed, b"", ""])).to_pylist()[:-2]


@pytest.mark.parametrize("shared", [b"", b"k", b"\0\0", b"https://www.example/"])
def test_the_sort_kernel_is_stable_on_long_shared_prefixes(shared):
    chance = random.Random(1)
    items = [
        shared
        + b"p" * chance.choice([0, 6, 7, 8, 40])
        + bytes(chance.choices(b"\0\1\xff", k=chance.randrange(9)))
        for _ in range(20_000)
    ]
    order = strings.order_by_bytes(pa.array(items, BYTES))
    assert order.tolist() == sorted(range(len(items)), key=items.__getitem__)
    runs = [len(list(run)) for _, run in groupby(sorted(items))]
    assert strings.run_bounds(pa.array(sorted(items), BYTES)).tolist() == [0, *accumulate(runs)]


def test_words_split_at_exactly_pythons_white_space():
    lines = [f"a{chr(code)}b{chr(code)}" for code in range(0x3100)] + ["", "x"]
    assert jobs.split_words(pa.array(lines)).to_pylist() == " ".join(lines).split()


def test_values_keep_their_types_through_a_shuffle_and_an_arrow_file(tmp_path):
    values = [1, 1.0, True, None, "\ud800", b"x", 2**70, (1, ("a", [2])), {"a": {3}}, np.float32(2), ()]
    source = Listed(*(([at], [value]) for at, value in enumerate(values)))
    mrmul.run(Job(), __file__, tmp_path, input_format=source, output_format="arrow")
    assert repr(collect(Job(), tmp_path)) == repr(list(enumerate(values)))


def test_an_arrow_file_may_not_name_code_to_run(tmp_path):
    path = tmp_path / "objects.arrow"
    table = pa.table({"key": [1], "value": to_column([print])})
    with pa.ipc.new_file(path, table.schema) as writer:
        writer.write(table)
    with pytest.raises(ValueError, match="only plain data"):
        collect(Job(), path)


@pytest.mark.parametrize("values", [[1, 2**62, 2**62, 2**62], [1, 2, 0.5, 3], [-(2**63), -1], [True, True]])
def test_sums_never_wrap(values):
    class Batched(Listed):
        def read(self, split):
            return ((["k", f"k{at}"], [value, value]) for at, value in enumerate(values))

    for combine in (None, jobs.add_up):
        found = collect(Job(reduce=jobs.add_up, combine=combine), input_format=Batched(None))
        assert found == [("k", sum(values)), *((f"k{at}", value) for at, value in enumerate(values))]


@pytest.mark.parametrize("sort_values", [False, True])
def test_a_shuffle_beyond_the_budget_with_a_huge_key_merges_from_disk(spills, sort_values):
    chance = np.random.default_rng(2)
    numbers, values = chance.integers(0, 3000, 60_000).clip(1500), chance.permutation(60_000)
    source = Listed(*zip(np.split(numbers.astype(str), 40), np.split(values, 40), strict=True))
    ledger, job = mrmul.Ledger(), Job(reduce=as_list, sort_values=sort_values)
    found = collect(job, input_format=source, memory="1M", ledger=ledger)
    arrange = sorted if sort_values else list
    assert found == [(str(key), arrange(values[numbers == key])) for key in np.unique(numbers)]
    assert len(set(spills)) == 3  # the mailbox, the runs, and runs of merged runs
    assert (ledger.passes[0].q, ledger.passes[0].w) == ((huge := (numbers == 1500).sum()), huge + 1)


def test_sums_stay_right_when_the_combiner_fills_its_window_or_stands_aside():
    class Repeating(Listed):
        def read(self, split):
            for keys in np.split(np.arange(240_000) // split.start % 100_000, 24):
                yield keys, keys

        def splits(self, file, size):
            return [jobs.Split(file, repeats) for repeats in (1, 2)]

    ledger, job = mrmul.Ledger(), Job(reduce=jobs.add_up, combine=jobs.add_up)
    found = collect(job, input_format=Repeating(), memory="8M", ledger=ledger)
    keys = np.concatenate([np.arange(240_000) // repeats % 100_000 for repeats in (1, 2)])
    assert found == list(enumerate(np.bincount(keys, keys).tolist()))
    assert ledger.passes[0].combiner_saved == 120_000


def test_batch_functions_agree_with_functions_per_record(tmp_path):
    def lengths(offsets, lines):
        words = jobs.split_words(lines)
        return (pc.utf8_slice_codeunits(words, 0, 1), pc.utf8_length(words)), words

    def longest(keys, lists):
        yield keys, [max(words) for words in lists.to_pylist()]

    batched = Job(
        map_batches=lengths,
        combine_batches=longest,
        reduce_batches=longest,
        reduce_tasks=3,
        partition_batches=lambda keys, tasks: keys.field(1).to_numpy() % tasks,
    )
    plain = Job(
        lambda _, line: (((word[0], len(word)), word) for word in line.split()),
        lambda key, words: [(key, max(words))],
        partition=lambda key, tasks: key[1] % tasks,
        reduce_tasks=3,
    )
    mrmul.run(batched, __file__, tmp_path / "batched", split_size=999)
    mrmul.run(plain, __file__, tmp_path / "plain")
    assert parts(tmp_path / "batched") == parts(tmp_path / "plain")
    assert b'["d", 3]\tdef\n' in parts(tmp_path / "plain")["part-00000"]


def test_the_ledger_counts_what_happened():
    source = Listed(([0, 1], ["a b a", "a"]), ([2], ["a c"]))
    ledger = mrmul.Ledger()
    collect(jobs.wordcount(), input_format=source, ledger=ledger)
    (counted,) = ledger.passes
    assert (counted.map_input, counted.map_output, counted.combiner_saved) == (3, 4, 2)
    assert (counted.reducers, counted.r, counted.q, counted.w) == (3, 4 / 3, 2, 3)
    assert (ledger.cost.communication, ledger.cost.elapsed_communication) == (3 + 2 * 4 + 3, 4 + 7)
    collect(
        Job(lambda _, line: [(0, line)], lambda _, lines: [(0, next(lines))]),
        input_format=source,
        ledger=ledger,
    )
    assert (ledger.passes[0].q, ledger.passes[0].w) == (3, 2)


def write_tables(folder, r, s):
    for name, table in (("r.csv", [("a", "b"), *r]), ("s.csv", [("b", "c"), *s])):
        (folder / name).write_text("".join(f"{one},{other}\n" for one, other in table))
    return [folder / "r.csv", folder / "s.csv"]


@pytest.mark.parametrize(("size", "distinct"), [(100, 100), (400, 400), (400, 7)])
def test_the_joins_communication_is_linear(tmp_path, size, distinct):
    r, s = [(at, at % distinct) for at in range(size)], [(at % distinct, at) for at in range(size // 2)]
    ledger = mrmul.Ledger()
    collect(jobs.join(), write_tables(tmp_path, r, s), ledger=ledger, split_size=500)
    assert ledger.passes[0].r == 1
    assert ledger.cost.communication == 3 * (len(r) + len(s)) + len(natural_join(r, s))
    in_r, in_s = (sum(b == 0 for b in column) for column in ([b for _, b in r], [b for b, _ in s]))
    assert (ledger.passes[0].q, ledger.passes[0].w) == (in_r + in_s, in_r + in_s + in_r * in_s)


@pytest.mark.parametrize("sizes", [(9000, 3), (3, 9000)])
def test_a_join_on_a_huge_key_is_the_same_in_any_budget(tmp_path, spills, sizes):
    r, s = [(f"a{at}", "k") for at in range(sizes[0])], [("k", f"c{at}") for at in range(sizes[1])]
    paths = write_tables(tmp_path, r, s)
    mrmul.run(jobs.join(), paths, tmp_path / "roomy")
    mrmul.run(jobs.join(), paths, tmp_path / "tight", memory="1M")
    assert spills
    assert rows(tmp_path / "roomy") == rows(tmp_path / "tight")
    assert sorted(rows(tmp_path / "tight")) == natural_join(r, s)


@pytest.mark.parametrize(
    ("job", "kind", "message"),
    [
        (Job(lambda _, line: ("ab", "cd")), TypeError, "must yield"),
        (Job(lambda _, line: [([1], 1)]), TypeError, "text, bytes, numbers"),
        (Job(lambda _, line: [(None, 1)]), TypeError, "not None"),
        (Job(lambda _, line: sys.exit()), RuntimeError, "SystemExit"),
        (Job(reduce=lambda _, values: [(next(values), next(values))]), RuntimeError, "StopIteration"),
        (Job(partition=lambda key, tasks: tasks), ValueError, "gave 1 for the key 0"),
        (Job(map_batches=lambda keys, values: (keys, values[1:])), ValueError, "different lengths"),
    ],
)
def test_a_faulty_job_is_told_why(job, kind, message):
    with pytest.raises(kind, match=message):
        collect(job)


def test_an_output_is_replaced_only_when_asked_and_only_by_a_whole_one(tmp_path):
    mrmul.run(Job(), __file__, tmp_path, reduce_tasks=3)
    (tmp_path / "notes.txt").touch()
    before = parts(tmp_path)
    with pytest.raises(FileExistsError, match="overwrite=True"):
        mrmul.run(Job(), __file__, tmp_path)
    with pytest.raises(ZeroDivisionError):
        mrmul.run(Job(reduce=lambda key, _: [(1 / 0, 0)]), __file__, tmp_path, overwrite=True)
    assert parts(tmp_path) == before
    mrmul.run(Job(), __file__, tmp_path, overwrite=True)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["_SUCCESS", "notes.txt", "part-00000"]
    mrmul.run(Job(), __file__, tmp_path / "none", output_format="none")
    assert [path.name for path in (tmp_path / "none").iterdir()] == ["_SUCCESS"]
