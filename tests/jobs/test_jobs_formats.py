"""Input and output formats, on files as people save them."""

import bz2
import csv
import gzip
import io
import lzma
import pickle
import random
import re
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jobs_oracle import Listed, collect, rows
from pyarrow import feather, parquet

import mrmul
from mrmul import Job, jobs
from mrmul.jobs.builtin import words
from mrmul.jobs.columns import PICKLED
from mrmul.jobs.loading import load_job
from ranks import mrmul_command


def read(content, job=None, **options):
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "input")).write_bytes(content.encode() if isinstance(content, str) else content)
        return collect(job or Job(), path, **options)


def table(content, source="csv", **options):
    return [row for _, row in read(content, input_format=source, **options)]


@given(st.text("aя \n\r", max_size=40), st.integers(1, 9), st.booleans())
def test_each_line_is_read_once_with_its_offset(text, split_size, marked):
    stored = text.encode("utf-8-sig" if marked else "utf-8")
    found = re.compile(rb"([^\r\n]*)(\r\n?|\n|$)").finditer(stored, 3 * marked)
    assert read(stored, split_size=split_size) == [
        (line.start(), line[1].decode()) for line in found if line[0]
    ]


@settings(max_examples=60)
@given(
    st.lists(st.tuples(*[st.text('aя,"\n\r;\t', max_size=5)] * 2), max_size=8),
    st.integers(1, 30),
    st.sampled_from(",;\t"),
)
def test_csv_reads_what_python_writes(written, split_size, delimiter):
    csv.writer(text := io.StringIO(), delimiter=delimiter).writerows([("x", "y"), *written])
    assert table(text.getvalue(), split_size=split_size) == [{"x": x, "y": y} for x, y in written if x or y]


@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("letters", ["aя\v ", "aaaя,\r\n", 'aaaaaaя,"\n'])
def test_long_tables_read_as_python_wrote_them_with_their_offsets(quoting, ending, letters):
    chance, text, expected = random.Random(3), io.StringIO(), []
    writer = csv.writer(text, quoting=quoting, lineterminator=ending)
    writer.writerow("xyz")
    for _ in range(300):
        row = ["".join(chance.choices(letters, k=chance.choice([0, 1, 3, 20, 70]))) for _ in range(3)]
        expected += [(len(text.getvalue().encode()), dict(zip("xyz", row, strict=True)))] * any(row)
        writer.writerow(row)
    assert read(text.getvalue(), input_format=jobs.Csv(","), split_size=700) == expected


@pytest.mark.parametrize(
    "content",
    [
        "\ufeffname,size\r\nä b,1\r\nc,2",
        "name;size\rä b;1\rc;2\r",
        "sep=|\nname|size\nä b|1\nc|2\n",
        "Pages\n\nname\tsize\n\nä b\t1\n \n\t\nc\t2\n\n",
        "Pages, by size, 2020\n\nname,size\nä b,1\nc,2\n",
        "Pages,\n,\nname,size\nä b,1\nc,2\n",
        "# made today\nname, size\nä b, 1\nc, 2\n",
        'name,size,,\n"ä b","1",,\nc,2\n',
        *(
            pytest.param(kind.compress("name,size\nä b,1\nc,2\n".encode("utf-8-sig")), id=kind.__name__)
            for kind in (gzip, bz2, lzma)
        ),
    ],
)
def test_untidy_tables_read_like_tidy_ones(content):
    assert table(content, split_size=7) == [{"name": "ä b", "size": "1"}, {"name": "c", "size": "2"}]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a,b\n1,2\n3,4,5\n6,7\n", "line 3, byte 8: the row has 3 fields"),
        ("a,b\n1,2\n3\n", "line 3, byte 8: the row has 1 field"),
        ("a,b\n1,2,3\n4,5,6\n", "line 2, byte 4: the row has 3 fields"),
        ('a,b\n1,"2\n3,4\n', "line 2, byte 4: a quote never closes"),
        ('a\tb\n"x\t1\n"y\t2\n', "line 2, byte 4: a quote closes before.*quotes=False"),
        ("a,a\n1,2\n", "two columns called 'a'"),
        (b"a,b\n1,\xe4\n", "input, line 2, byte 6: 0xe4 is not utf-8.*encoding="),
        (gzip.compress(b"a,b\n1,2\n", mtime=0)[:-5], "input is a damaged gzip file"),
        (lzma.compress(b"a,b\n1,2\n")[:-5], "input is a damaged xz file"),
    ],
)
def test_a_faulty_table_is_refused_with_the_place(content, message):
    with pytest.raises(ValueError, match=message):
        table(content)


@settings(max_examples=60)
@given(st.text("abя𝄞 \t\n\x1f\x85\xa0\u2003\u200b\u3000", max_size=60), st.integers(1, 9), st.integers(1, 90))
def test_words_are_counted_whole_when_long_lines_are_cut(text, part_bytes, split_size):
    found = text.split()
    triples = map(" ".join, zip(found, found[1:], found[2:], strict=False))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(words, "_PART_BYTES", part_bytes)
        assert dict(read(text, jobs.wordcount(), split_size=split_size)) == Counter(found)
        assert dict(read(text, jobs.ngrams(3), split_size=split_size)) == Counter(triples)


def test_a_long_line_is_mapped_in_bounded_parts():
    line = "straddle\u3000слово\xa0ab\u2003" * 300_000
    batches = [
        keys
        for keys, _ in jobs.wordcount().map_batches(None, pa.array([line, None, "ab"], pa.large_string()))
    ]
    assert max(map(len, batches)) < 300_000
    assert Counter(pa.concat_arrays(batches).to_pylist()) == Counter([*line.split(), "ab"])
    assert dict(read(line, jobs.wordcount())) == Counter(line.split())


def test_csv_options():
    source = jobs.Csv(" ", header=False, quotes=False)
    assert table('"x 1,2\n', source) == [{"column_1": '"x', "column_2": "1,2"}]


@pytest.mark.parametrize(("encoding", "offset"), [("cp1251", 5), ("UTF-16", 8), ("utf-8-sig", 11)])
def test_other_encodings(encoding, offset):
    assert read("Все\r\nсемьи".encode(encoding), encoding=encoding, split_size=3)[1] == (offset, "семьи")


fields = st.text('a\t\n\r\\"n\ufeff', max_size=6) | st.sampled_from(['"\\n"', '"a"', '"\\""'])


@settings(max_examples=60)
@given(st.lists(st.tuples(fields, fields), min_size=1, max_size=8))
def test_text_output_reads_back_as_it_was(pairs):
    with tempfile.TemporaryDirectory() as folder:
        mrmul.run(Job(), __file__, folder, input_format=Listed(tuple(map(list, zip(*pairs, strict=True)))))
        assert sorted(collect(Job(), folder, input_format="key-value", split_size=5)) == sorted(pairs)


def test_key_value_lines_of_other_programs():
    assert read('C:\\new\t"a"\tb\n\n  \n', input_format="key-value") == [("C:\\new", '"a"\tb')]
    with pytest.raises(ValueError, match="line 2, byte 4: expected a key, a tab and a value, not 'b;2'"):
        read("a\t1\nb;2\n", input_format="key-value")


def test_text_output_of_other_types(tmp_path):
    source = Listed(([1, 2, 3, 4], [(1, "a\tb"), None, {"k": {2, 1}}, 0.1]))
    mrmul.run(Job(), __file__, tmp_path, input_format=source)
    assert rows(tmp_path) == [("1", "1", "a\tb"), ("2", ""), ("3", '{"k": [1, 2]}'), ("4", "0.1")]


def test_arrow_and_parquet_rows_are_read_once_and_list_their_columns(tmp_path):
    stored = pa.table({"name": [f"n{at}" for at in range(50)], "size": range(50)})
    parquet.write_table(stored, tmp_path / "table.parquet", row_group_size=7)
    feather.write_feather(stored, tmp_path / "table.arrow", chunksize=7)
    for path in tmp_path.iterdir():
        assert collect(Job(), path, split_size=200) == list(enumerate(stored.to_pylist()))
        with pytest.raises(KeyError, match="no column 'sise': the columns are name, size"):
            collect(Job(lambda _, row: [(row["sise"], 1)]), path)


@pytest.mark.parametrize(
    "content",
    [
        "URL, size, date\nhttp://A.org/x,7, 10, May 1\nhttps://me@a.org:8080, 5\nb.org/?q=http://c.org, 1\n",
        "A crawl\n\nurl;size\nhttp://a.org/1,2;15;\n;;\nhttp://b.org;1;\n",
        'url,size\n"http://a.org/1,2",15,2020-01-01 10\nhttp://b.org,"1",x\n',
        "http://a.org/a 1\t15\nhttp://b.org\t1",
        "http://a.org/1,2,3 15\nhttp://b.org   1 x",
    ],
)
def test_host_size_reads_any_separator(content):
    assert read(content, jobs.host_size(), split_size=9) == [("a.org", 15), ("b.org", 1)]


@pytest.mark.parametrize(
    "line",
    ['http://b.org,"1,234"', "http://b.org,-5", "http://b.org", "b.org,1.5", "Total,2", "01.02.2020,5"],
)
def test_host_size_names_a_line_that_is_not_a_page(line):
    with pytest.raises(ValueError, match="line 3"):
        read(f"http://a.org,1\n10.0.0.1,1.0\n{line}\n", jobs.host_size())


@pytest.mark.parametrize("separator", ["\t", ", ", "; ", "|", ";", ",", " "])
def test_host_size_adds_up_plain_and_unusual_lines_alike(separator):
    pages = [
        ("http://A.org", "1"),
        ("https://a.org/ü@b.org:1/", "020", "5"),
        ("http://me@a.org:80/", "300", "x"),
        ("http://a.org?x", "4000.0"),
        ("http://b.org/", str(10**18 - 1)),
        ("http://b.org/", str(10**19)),
    ]
    content = "\n".join(map(separator.join, pages))
    assert read(content, jobs.host_size()) == [("a.org", 4321), ("b.org", 11 * 10**18 - 1)]


def test_host_size_does_not_take_a_faulty_first_page_for_a_header():
    with pytest.raises(ValueError, match="line 1"):
        read("a.org/x,n/a\nb.org/y,5\n", jobs.host_size())
    assert read("page.url,page.size\nb.org/y,5\n", jobs.host_size()) == [("b.org", 5)]


@pytest.mark.parametrize("given", [".", "*"])
def test_a_second_run_does_not_read_the_parts_that_it_replaces(tmp_path, given):
    (tmp_path / "book.txt").write_text("word")
    for _ in range(2):
        mrmul.run(jobs.wordcount(), tmp_path / given, tmp_path / "counts", overwrite=True)
        assert rows(tmp_path / "counts") == [("word", "1")]
    mrmul.run(jobs.wordcount(), tmp_path / "counts", tmp_path / "counts", overwrite=True)
    assert rows(tmp_path / "counts") == [("1", "1"), ("word", "1")]


@pytest.mark.parametrize("protocol", [4, 5])
def test_an_array_is_plain_data_in_any_pickle_protocol(tmp_path, protocol):
    values = pa.array([(pickle.dumps(np.arange(3), protocol),)], PICKLED)
    feather.write_feather(pa.table({"key": ["k"], "value": values}), tmp_path / "pairs.arrow")
    assert collect(Job(lambda key, array: [(key, array.tolist())]), tmp_path) == [("k", [0, 1, 2])]


def test_join_options_and_mistakes(tmp_path):
    (r := tmp_path / "r.csv").write_text("a,B,x\n1,2,left\n3,4,left\n")
    parquet.write_table(pa.table({"b": [2, None], "x": ["right", "left"]}), s := tmp_path / "s.parquet")
    assert collect(jobs.join(), [r, s]) == []
    assert collect(jobs.join("B"), [r, s]) == [("1", ("2", "left", "right"))]
    with pytest.raises(ValueError, match="column 'c': R has a, b, x, and S has b, x"):
        collect(jobs.join("c"), [r, s])
    r.write_text("1,2\n5,2\n")
    s.write_text("2,3\n")
    with pytest.raises(ValueError, match="header=False"):
        collect(jobs.join(), [r, s])
    assert collect(jobs.join(csv=jobs.Csv(header=False)), [r, s]) == [("1", ("2", "3")), ("5", ("2", "3"))]
    s.write_text("")
    assert collect(jobs.join(), [r, s]) == []


def test_misspelt_names_list_the_right_ones(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "own.py").write_text("import mrmul\none = mrmul.Job()\nboth = [one, one]\n")
    with pytest.raises(ValueError, match="wordcount, ngrams, host-size, join"):
        load_job("wordcont")
    with pytest.raises(ValueError, match="its jobs are one, both"):
        load_job(f"{tmp_path}/own.py:job")
    with pytest.raises(ValueError, match="text, key-value, csv"):
        collect(Job(), input_format="cvs")
    with pytest.raises(FileNotFoundError, match=r"\*\.log"):
        collect(Job(), tmp_path / "*.log")


@pytest.mark.parametrize(
    "content",
    [
        "url,status,size\nhttp://a.org/x,200,5000\nhttp://a.org/y,404,70\n",
        "Size,URL\n5000,http://a.org/x\n70,a.org/y\n",
        "# url status bytes\n# saved today\nhttp://a.org/x 200 5000\nhttp://a.org/y  404  70\n",
        "id\tContent-Length\tpage\n1\t5000\thttp://a.org/x\n\t70\thttp://a.org/y\n",
        'Sizes, by page\nurl;title;content_length;code\nhttp://a.org;"a;b";5000;200\nhttp://a.org;;"70";404\n',
        "referrer, url, length\nhttp://b.org, http://a.org/1,2, 5070\n",
        "url,size,year\nhttp://a.org,5070,2020\n",
        "url,bytes_in,size\nhttp://a.org,1,5070\n",
        "size of each page\nhttp://a.org 5070\n",
    ],
)
def test_host_size_obeys_a_header(content):
    assert read(content, jobs.host_size(), split_size=9) == [("a.org", 5070)]


@pytest.mark.parametrize(
    "content",
    [
        "http://a.org,200,5000\n",
        "url,a,b\nhttp://a.org,200,5000\n",
        "url,bytes_in,bytes_out\nhttp://a.org,200,5000\n",
        "url,status\nhttp://a.org,200\n",
    ],
)
def test_host_size_refuses_to_guess_the_column(content):
    with pytest.raises(ValueError, match="call the right one `size`"):
        read(content, jobs.host_size())


@pytest.mark.thorough
@pytest.mark.parametrize("ranks", [1, 2])
@pytest.mark.parametrize(
    ("people", "joined", "remark"),
    [
        (
            "Ada,London \nBob, Paris\n",
            0,
            "the join gave no rows: keys .* only by spaces .*'London ' and 'London'",
        ),
        ("Ada,LONDON\nBob,Paris\n", 1, "keys .* letter case .*'LONDON' and 'London'"),
        ("Ada,Oslo\n", 0, "the join gave no rows"),
        ("Ada,London\n", 1, None),
    ],
)
def test_join_says_once_why_rows_are_missing(tmp_path, ranks, people, joined, remark):
    (tmp_path / "r.csv").write_text("name,city\n" + people)
    (tmp_path / "s.csv").write_text("city,river\nLondon,Thames\nParis,Seine\n")
    finished = mrmul_command("run", "join", "r.csv", "s.csv", "-o", "out", cwd=tmp_path, ranks=ranks)
    assert (finished.returncode, len(rows(tmp_path / "out"))) == (0, joined)
    remarks = "".join(re.findall("^mrmul: .*\n", finished.stderr, re.MULTILINE))
    assert re.fullmatch(f"mrmul: {remark}\n" if remark else "", remarks)


def test_a_job_notices_damage_in_a_parquet_page(tmp_path):
    mrmul.write(path := tmp_path / "a.parquet", np.random.default_rng(0).random((40, 40)))
    stored = bytearray(path.read_bytes())
    stored[len(stored) * 2 // 3] ^= 4
    with pytest.raises(ValueError, match=r"input is not a readable .*checksum"):
        read(stored)
