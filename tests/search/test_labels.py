"""Labelled matrices, against pandas' joins and Python's csv."""

import csv
import gzip
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse as sp

import mrmul
from mrmul import Labelled
from mrmul.io.formats import labelled_list
from ranks import mrmul_command, on_ranks
from tiers import thorough

AWKWARD = [
    "a,b", 'say "hi"', '"', "two\nlines", "cr\r\nlf", "007", "7", "7.0", "NA", "nan", "null", "#tag", "# note", "%",
    "@home", "=1+1", "+44", "-x", "-5", "'=quoted", "'plain", " lead", "trail ", "\ttab",
    "semi;colon", "Москва", "東京", "🙂", "\ufeffmark", "row",
]  # fmt: skip


def triplets(labelled):
    return {
        (row, column): value
        for row, column, value in zip(*labelled.to_table().to_pydict().values(), strict=True)
    }


def random_table(random, rows, columns, count=150):
    table = pd.DataFrame(
        {"row": random.choice(rows, count), "column": random.choice(columns, count)}
    ).drop_duplicates()
    return table.assign(value=random.integers(1, 6, len(table)))


def of_frame(table):
    return {(row, column): value for row, column, value in table.itertuples(index=False)}


def joined(a, b):
    pairs = a.merge(b, left_on="column", right_on="row")
    return (pairs.value_x * pairs.value_y).groupby([pairs.row_x, pairs.column_y]).sum().to_dict()


@pytest.mark.parametrize(
    "kind",
    [pd.DataFrame, pl.DataFrame, pa.table, lambda given: pd.DataFrame(given).astype({"user": "category"})],
)
def test_from_each_kind_of_table(kind):
    table = kind({"user": ["bob", "ada", "bob"], "item": [10**15, -3, -3], "rating": [1.5, 2.0, 3.0]})
    ratings = Labelled.from_table(table, row="user", column="item", value="rating")
    assert (ratings.rows.to_pylist(), ratings.columns.to_pylist()) == (["ada", "bob"], [-3, 10**15])
    assert ratings.matrix.toarray().tolist() == [[2, 0], [3, 1.5]]
    assert triplets(ratings.T) == {(-3, "ada"): 2, (-3, "bob"): 3, (10**15, "bob"): 1.5}


def test_labels_are_sorted_with_their_rows():
    named = Labelled(np.array([[1, 0], [2, 3]]), ["z", "a"], ["y", "b"])
    assert triplets(named) == {("z", "y"): 1, ("a", "y"): 2, ("a", "b"): 3}
    with pytest.raises(ValueError, match="two rows have the label 'z'"):
        Labelled(np.eye(2), ["z", "z"])


def check_products(comm, folder):
    random, (rank, ranks) = np.random.default_rng(0), (comm.rank, comm.size) if comm else (0, 1)
    tables = [
        random_table(random, *labels)
        for labels in [
            (AWKWARD[:20], AWKWARD[5:]),
            (AWKWARD[:22], range(0, 90, 7)),
            (AWKWARD[9:], range(0, 60, 3)),
        ]
    ]
    a, b, mask = (Labelled.from_table(table[rank::ranks], comm=comm) for table in tables)
    wanted, masked = joined(*tables[:2]), of_frame(tables[2])
    assert triplets(a @ b) == wanted
    assert triplets((b.T @ a.T).T) == wanted
    for complement in False, True:
        kept = {at: value for at, value in wanted.items() if (at in masked) != complement}
        assert triplets(mrmul.matmul(a, b, mask=mask, complement=complement)) == kept
    for name in "c.csv", "c.tsv.gz", "c.txt", "c.parquet":
        mrmul.matmul(
            a,
            a.T,
            out=(path := Path(folder, name)),
            checkpoint=Path(folder, "saved") if name == "c.csv" else None,
        )
        assert triplets(mrmul.read(path, comm, labels=True)) == triplets(a @ a.T)
    # A query's norm counts the columns that the other side lacks.
    rows = Labelled.from_table(
        pd.DataFrame({"row": ["x", "y"], "column": ["p", "q"]})[rank::ranks], comm=comm
    )
    query = pd.DataFrame({"row": "q", "column": ["p", "q", "z"], "value": [1, 2, 2]})
    query = Labelled.from_table(query[rank::ranks], comm=comm)
    for found in mrmul.nearest(query, rows), mrmul.Index(rows).nearest(query):
        assert list(triplets(found).items()) == [
            (("q", "y"), pytest.approx(2 / 3)),
            (("q", "x"), pytest.approx(1 / 3)),
        ]


@pytest.mark.parametrize("ranks", [1, *thorough(3)])
def test_products_are_joins_and_survive_files(ranks, tmp_path):
    on_ranks(ranks, check_products, tmp_path)


def test_a_written_list_is_plain_csv_whose_formulas_stay_text(tmp_path, monkeypatch):
    monkeypatch.setattr(labelled_list, "SPLIT_BYTES", 16)
    named = Labelled(sp.eye_array(len(AWKWARD)) / 3, AWKWARD, AWKWARD[::-1])
    mrmul.write(path := tmp_path / "a.csv", named)
    header, *rows = csv.reader(path.open(newline=""))
    assert header == ["row", "column", "value"]
    formulas = {"@home", "=1+1", "+44", "-x", "\ttab", "'=quoted"}
    assert {row[0] for row in rows} == {"'" * (label in formulas) + label for label in AWKWARD}
    assert triplets(mrmul.read(path, labels=True)) == triplets(named)


RATINGS = {("ada", "007"): 4.5, ("ada", "7"): 3, ("bob", "7"): 1}


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", "user,item,rating\nada,007,4.5\nada,7,3\nbob,7,1\n"),
        ("a.csv", "ada,007,4.5\nada,7,3\nbob,7,1"),
        (
            "a.csv",
            "\ufeffMy ratings;;\r\n\r\nUSER;ITEM;RATING\r\nada;007;4,5\r\n;;\r\nada;7;3\r\nbob;7;1\r\n",
        ),
        ("a.csv", "user, item, rating\nada, 007, 4.5\nada, 7, 3\nbob, 7, 1\n"),
        ("a.csv", ",user,item,rating\n0,ada,007,4.5\n1,ada,7,3\n2,bob,7,1\n"),
        ("a.csv", "0,1,2\nada,007,4.5\nada,7,3\nbob,7,1\n"),
        ("a.csv", "userId,movieId,rating,timestamp\nada,007,4.5,99\nada,7,3,99\nbob,7,1,99\n"),
        ("a.csv", '"weight","target","source"\n4.5,"007","ada"\n3,"7","ada"\n1,"7","bob"\n'),
        ("a.abc", "ada\t007\t4.5\nada\t7\t3\n# a remark\nbob\t7\t1\n"),
        (
            "a.txt",
            "# who rated what, and how\n# from to weight\n ada  007\t4.5\n\nada 7 3 \n# a b\nbob 7 1\n",
        ),
        ("a.csv.gz", "user|item|rating\nada|007|4.5\nada|7|3\nbob|7|1\n"),
    ],
)
def test_lists_as_people_save_them(name, text, tmp_path):
    (tmp_path / name).write_bytes(gzip.compress(text.encode()) if name.endswith("gz") else text.encode())
    assert triplets(mrmul.read(tmp_path / name, labels=True)) == RATINGS


def test_a_header_shows_that_spaces_are_padding(tmp_path):
    (path := tmp_path / "a.csv").write_text('user, item, rating\nada, tea, 2\nbob,"jam, red", 4\n')
    assert mrmul.read(path, labels=True).columns.to_pylist() == ["jam, red", "tea"]


def test_an_undirected_list_has_one_set_of_labels(tmp_path):
    (path := tmp_path / "a.txt").write_text("#tag bob\nbob ada\n")
    graph = mrmul.read(path, labels=True, undirected=True)
    assert graph.rows.to_pylist() == graph.columns.to_pylist() == ["#tag", "ada", "bob"]
    assert graph.matrix.toarray().tolist() == [[0, 0, 1], [0, 0, 1], [1, 1, 0]]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("user,item,rating\nada,x,1\n\nbob,,2\n", "line 4: the column label is missing"),
        ("user,item,rating\nada,x,1\nbob,y,good\n", "line 3: the weight 'good' is not a number"),
        ("user,item,rating\nada,x,1\nbob,y\nbob,z,1\n", "line 3: the row has 2 fields"),
        (
            'user,item,rating\n"a\nb",x,1\n"a\nb",x,2\n',
            r"line 4: the edge \('a\\nb', 'x'\) repeats the one on line 2",
        ),
        ("follower,followee\nada,bob\n", "may be a header"),
        ("user;item;count\nada;x;3.000\nbob;x;250\n", "may group thousands"),
        ("ada\nbob\n", "expected two labels"),
    ],
)
def test_faults_are_named(text, cause, tmp_path):
    (path := tmp_path / "a.csv").write_text(text)
    with pytest.raises(ValueError, match=cause):
        mrmul.read(path, labels=True)


def test_labels_are_never_dropped_or_confused(tmp_path):
    texts, numbers = Labelled(np.eye(2), ["0", "1"], ["0", "1"]), Labelled(np.eye(2))
    with pytest.raises(ValueError, match=r"row 1 .*row label is missing"):
        Labelled.from_table(pd.DataFrame({"row": [1, None], "column": [1, 2]}))
    with pytest.raises(ValueError, match="cannot be matched"):
        texts @ numbers
    with pytest.raises(ValueError, match="cannot hold labels"):
        mrmul.write(tmp_path / "a.npz", texts)
    for call in mrmul.matmul, mrmul.nearest, mrmul.prepare:
        with pytest.raises(TypeError, match="Labelled"):
            call(texts, np.eye(2))


@pytest.mark.thorough
@pytest.mark.parametrize("ranks", [1, 2])
def test_commands(ranks, tmp_path):
    (tmp_path / "r.csv").write_text("user,item,rating\nada,x,3\nada,y,4\nbob,y,1\ncy,x,2\n")
    (tmp_path / "tags.tsv").write_text("item\ttag\ny\tnew\nw\told\n")
    for words in ("nearest r.csv -o near.csv", "multiply r.csv tags.tsv --header -o c.csv"):
        finished = mrmul_command(*words.split(), "--labels", ranks=ranks, cwd=tmp_path)
        assert finished.returncode == 0, finished.stderr
    near = pd.read_csv(tmp_path / "near.csv").round(9).to_numpy().tolist()
    assert near == [["ada", "bob", 0.8], ["ada", "cy", 0.6], ["bob", "ada", 0.8], ["cy", "ada", 0.6]]
    assert (tmp_path / "c.csv").read_text() == "row,column,value\nada,new,4\nbob,new,1\n"
    assert "--labels" in mrmul_command("info", "r.csv", cwd=tmp_path).stderr
