"""What a file says of itself is obeyed or refused, never ignored."""

import gzip
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.sparse as sp
from file_checks import assert_same, banner, random_matrix

import mrmul
from mrmul.io.text import splits
from ranks import mrmul_command, on_ranks

EDGE, BOTH, WEIGHTED = [[0, 1], [0, 0]], [[0, 1], [1, 0]], [[0, 5, 7]]
PATH = [[0, 1, 0], [1, 0, 1], [0, 1, 0]]
SNAP = "# Undirected graph: toy.txt\n# Nodes: 3 Edges: {}\n# FromNodeId\tToNodeId\n"
GEPHI = "Source,Target,Type,Id,Label,Weight\n0,1,{},0,,2\n1,2,{},1,,3\n"
COLUMNS = "cannot tell which .*columns="

# Each case is a file's text, its matrix or the error that it must raise, and any options.
CASES = [
    ("% sym unweighted\n% 2 3 3\n1 2\n2 3\n", PATH),
    ("%SYM Unweighted\r\n1\t2\r\n3\t2\r\n", PATH),
    ("% sym positive\n% 1 3 3\n1 2 4\t1000000000\n", [[0, 4, 0], [4, 0, 0], [0, 0, 0]]),
    ("% sym positive\n1 2 1\n1 2 1\n2 1 1\n", [[0, 3], [3, 0]], {"duplicates": "sum"}),
    ("% sym unweighted\n1 2\n", EDGE, {"undirected": False}),
    ("% asym unweighted\n1 2 1 1000000000\n", EDGE),
    ("% asym unweighted\n1 2\n", BOTH, {"undirected": True}),
    ("% asym unweighted\n% 1 2 2\n1 2\n", [[0, 0, 0], [0, 0, 1], [0, 0, 0]], {"base": 0}),
    ("% asym unweighted\n1 2 1000000000\n", "unweighted.*columns="),
    ("% asym unweighted\n0 1\n", "ids start at 1 .base=1"),
    ("% asym unweighted\n% 1 2 2\n1 3\n", "the shape has 2 columns"),
    ("% asym unweighted\n% 3 2 2\n1 2\n", "declares 3 edges, but the file lists 1"),
    ("% bip unweighted\n% 2 1 3\n1 1\n1 2\n", [[1, 1, 0]]),
    ("% bip unweighted\n1 1\n", "drop undirected=True", {"undirected": True}),
    (SNAP.format(2) + "0\t1\n2\t1\n", PATH),
    *((SNAP.format(edges) + "0 1\n1 0\n1 2\n2 1\n", PATH) for edges in (2, 4)),
    (SNAP.format(2) + "0 1\n1 0\n1 2\n", "declares 2 edges, but the file lists 3"),
    (SNAP.format(3) + "0 1\n1 2\n", "declares 3 edges.*cut short"),
    (SNAP.format(3), "declares 3 edges|no edges"),
    ("# UNDIRECTED\n0 1 2\n1 0 2.0\n1 1 0.5\n", [[0, 2], [2, 0.5]]),
    ("# undirected network\n0 1 2\n1 0 3\n", "line 3: .*repeats.*duplicates=.*undirected=False"),
    ("# Directed graph (each unordered pair of nodes is saved once)\n# undirected edges\n0 1\n", EDGE),
    ("# Nodes: 2 Edges: 1\n0 2\n", [[0, 0, 1], [0, 0, 0], [0, 0, 0]]),
    ("# nodes: 3, edges: 1\n0 1\n", [[0, 1, 0], [0, 0, 0], [0, 0, 0]]),
    ("# This graph is undirected\n0 1\n", "undirected=True.*undirected=False"),
    ("# This graph is undirected\n0 1\n", BOTH, {"undirected": True}),
    ("# A symmetric matrix\n0 1\n1 0\n", BOTH),
    ("# ids are 1-based\n1 2\n", "base=1.*base=0"),
    ("# ids are 1-based\n1 2\n", [[0, 1]], {"base": 1}),
    (GEPHI.format("Undirected", '"undirected"'), [[0, 2, 0], [2, 0, 3], [0, 3, 0]]),
    (GEPHI.format("Directed", "Directed"), [[0, 2, 0], [0, 0, 3], [0, 0, 0]]),
    (GEPHI.format("Directed", "Undirected"), "line 3: .*undirected=True.*undirected=False"),
    (GEPHI.format("Undirected", ""), "line 3: .*undirected=True.*undirected=False"),
    (GEPHI.format("Undirected", "Directed"), [[0, 2, 0], [0, 0, 3], [0, 0, 0]], {"undirected": False}),
    ("source target type\n0 1 undirected\n", BOTH),
    ("source,target,type,weight\n0,1,friend,1\n", [[0, 1]]),
    *(
        (f"{header}\n1 0 5\n2 0 7\n", WEIGHTED)
        for header in ("# target source weight", "%To\tFrom\tkm\n% saved today", "# Columns: dst, src, value")
    ),
    *((f"# {prose}\n0 1 5\n0 2 7\n", WEIGHTED) for prose in ("weight in km", "data from Bob", "my own list")),
    ("# a b c\n# user item rating\n0 1 5\n0 2 7\n", WEIGHTED, {"columns": "user,item,rating"}),
    *(
        (f"{mark}{header}\n0,5,6\n1,6,7\n", COLUMNS)
        for mark in ("", "# ", "% ")
        for header in (
            "source,target,timestamp",
            "source,target,id",
            "ID,user,item",
            "id,a,b",
            "rating,userId,movieId",
            "user,Score,item",
            "target,node,km",
        )
    ),
    ("# weight unit km\n0 1 5\n", COLUMNS),
    ("id,parent,weight\n0,1,5\n0,2,7\n", WEIGHTED),
    ("j,k,v\n0,1,5\n0,2,7\n", WEIGHTED),
    ("userId,movieId,rating,timestamp\n0,1,5,99\n0,2,7,98\n", WEIGHTED, {"columns": "userId,movieId,rating"}),
    ("0,1,2\n3,1,5\n1,2,1\n2,3,4\n", "line 1: .*header=True"),
    ("0\t1\n2\t0\n1\t2\n2\t1\n0\t2\n", "line 1: .*header=True"),
    ("0,1\n1,0\n1,2\n2,1\n", PATH),
    ("from;to;w\n0;1;3.000\n0;2;12.500\n", "line 2: .*thousands="),
]


def check_case(comm, path, text, expected, options=None, pack=bytes):
    if comm:
        comm.barrier()
    if not comm or comm.rank == 0:
        path.write_bytes(pack(text.encode()))
    if comm:
        comm.barrier()
    if isinstance(expected, str):
        with pytest.raises(ValueError, match=f"{path.name}.*({expected})"):
            mrmul.read(path, comm, **options or {})
    else:
        assert mrmul.read(path, comm, **options or {}).toarray().tolist() == expected


@pytest.mark.parametrize("case", CASES, ids=lambda case: case[0][:40].encode("unicode_escape").decode())
def test_alone(tmp_path, case):
    check_case(None, tmp_path / "a.txt", *case)


def check_all_in_tiny_splits(comm, folder):
    splits.SPLIT_BYTES = 7
    for case in CASES:
        for pack in (bytes, gzip.compress):
            check_case(comm, Path(folder, "a.txt"), *case, pack=pack)
    matrix = random_matrix((30, 30))
    mrmul.write(
        path := Path(folder, "a.parquet"), mrmul.DistMatrix.from_rows(matrix[10 * comm.rank :][:10], comm)
    )
    assert b"mrmul.checksum" in pq.read_metadata(path).metadata
    assert_same(mrmul.read(path, comm).gather(everywhere=True), matrix)


@pytest.mark.thorough
def test_on_ranks(tmp_path):
    on_ranks(3, check_all_in_tiny_splits, tmp_path)


def test_the_names_and_the_type_column_of_parquet(tmp_path):
    def read(**table):
        pq.write_table(pa.table(table), tmp_path / "a.parquet", row_group_size=1)
        return mrmul.read(tmp_path / "a.parquet").toarray().tolist()

    assert read(Source=[0, 1], Target=[1, 2], Type=["Undirected"] * 2) == PATH
    assert read(src=[0], dst=[1], weight=[1], type=[7]) == [[0, 1]]
    with pytest.raises(ValueError, match=r"row 2: .*undirected=False"):
        read(Source=[0, 1], Target=[1, 2], Type=["Directed", "Undirected"])
    with pytest.raises(ValueError, match=COLUMNS):
        read(rating=[4], userId=[1], movieId=[2])


@pytest.mark.parametrize(
    "suffix", ["csv", "tsv", "txt", "edges", "csv.gz", "txt.xz", "parquet", "mtx", "npz", "bands"]
)
def test_options_do_not_alter_what_mrmul_wrote(tmp_path, suffix):
    matrix = sp.csr_array([[0, 0, 0], [0, 0, 1.125], [0, 0, 3]])
    mrmul.write(tmp_path / f"a.{suffix}", matrix)
    for options in ({"base": 1}, {"thousands": "."}, {"header": True}):
        assert_same(mrmul.read(tmp_path / f"a.{suffix}", **options), matrix)


def test_undirected_is_meant_for_our_list_only_when_no_other_is_there(tmp_path):
    mrmul.write(tmp_path / "ours.csv", [[0, 2], [0, 0]])
    (tmp_path / "theirs.csv").write_text("0,1,3\n")
    for other, expected in [("theirs", [[6, 0], [0, 0]]), ("ours", [[4, 0], [0, 4]])]:
        mrmul_command("multiply", "ours.csv", f"{other}.csv", "--undirected", "-o", "c.npz", cwd=tmp_path)
        assert_same(mrmul.read(tmp_path / "c.npz"), expected)


def test_a_chain_of_products_from_base_1(tmp_path):
    (tmp_path / "g.csv").write_text("2,3,1\n3,4,1\n4,2,1\n")
    for line in ("multiply g.csv g.csv -o g2.csv", "multiply g2.csv g.csv -o g3.mtx"):
        assert mrmul_command(*line.split(), "--base", 1, cwd=tmp_path).returncode == 0
    assert_same(mrmul.read(tmp_path / "g3.mtx"), np.diag([0, 1, 1, 1]))


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("files", "ranks", "from_1"),
    [
        ("list.txt d.mtx", 1, [[0, 2, 0], [1, 0, 0]]),
        ("d.mtx list.txt", 2, [[0, 1], [2, 0], [0, 0]]),
        ("d.mtx d.mtx --mask list.txt --complement", 2, np.diag([1, 4, 9])),
    ],
)
def test_a_list_with_no_id_0_needs_a_base_beside_a_stated_shape(tmp_path, files, ranks, from_1):
    (tmp_path / "list.txt").write_text("1 2\n2 1\n")
    (tmp_path / "d.mtx").write_text(banner() + "3 3 3\n1 1 1\n2 2 2\n3 3 3\n")
    words = ["multiply", *files.split(), "-o", "c.npz"]
    refused = mrmul_command(*words, cwd=tmp_path, ranks=ranks)
    assert refused.returncode and refused.stderr.count("list.txt has no id 0") == 1
    assert "--base 0" in refused.stderr
    assert mrmul_command(*words, "--base", 0, "--directed", cwd=tmp_path).returncode == 0
    assert mrmul_command(*words, "--base", 1, cwd=tmp_path).returncode == 0
    assert_same(sp.load_npz(tmp_path / "c.npz"), from_1)


@pytest.mark.thorough
@pytest.mark.parametrize("dtype", ["f8", "c8", "i2", "?"])
def test_a_flipped_bit_anywhere_in_parquet_is_harmless_or_refused(tmp_path, dtype):
    matrix, path = random_matrix((6, 7), dtype), tmp_path / "a.parquet"
    mrmul.write(path, matrix)
    stored = path.read_bytes()
    for at, byte in enumerate(stored):
        path.write_bytes(stored[:at] + bytes([byte ^ 1 << at % 8]) + stored[at + 1 :])
        try:
            found = mrmul.read(path)
        except ValueError as error:
            assert path.name in str(error)
        else:
            assert_same(found, matrix)
            assert found.dtype == matrix.dtype


def test_our_parquet_may_be_edited_with_pyarrow(tmp_path):
    mrmul.write(path := tmp_path / "a.parquet", sp.csr_array([[1, 2], [0, 3]]))
    pq.write_table(pq.read_table(path)[:2], path)
    assert_same(mrmul.read(path), [[1, 2], [0, 0]])
