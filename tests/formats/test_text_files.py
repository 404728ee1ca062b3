"""Matrix Market files and edge lists as people save them, alone and on several ranks."""

import gzip
from pathlib import Path

import numpy as np
import pytest
from file_checks import banner, whole

from mrmul.io.options import ReadOptions
from mrmul.io.read import read_bands, read_operands
from mrmul.io.text import splits
from mrmul.runtime.comm import Group
from mrmul.runtime.workspace import Workspace
from ranks import on_ranks

REAL, SYMMETRIC = banner(), banner("coordinate real symmetric")
WEIGHTED, PLAIN = [[0, 2.5], [4, 0]], [[0, 1], [1, 0]]
MANY = "".join(f"{k} 1 1\n" for k in range(1, 41))

# Each case is a file's text, its matrix or the error that it must raise, and any options.
MATRIX_MARKET = [
    ("\ufeff" + REAL + "2 2 2\r\n1 2 +2.5\r\n\r\n% note\r\n  2\t1   4 % why\r\n", WEIGHTED),
    ("\n %matrixmarket MATRIX Coordinate Double General\r%\r\r2 2 2\r2 1 4\r1 2 25D-1", WEIGHTED),
    (REAL + "1 1 2\n1 1 1\n1 1 2\n", [[3]]),
    (REAL + "1 1 2\n1 1 1\n1 1 2\n", [[2]], {"duplicates": "max"}),
    (REAL + "2 1 0\n", [[0], [0]]),
    (banner("coordinate pattern general") + "1 1 2\n1 1\n1 1\n", [[1]]),
    (banner("coordinate pattern symmetric") + "2 2 2\n1 2\n2 1\n", PLAIN),
    (SYMMETRIC + "3 3 3\n2 1 3\n1 3 4\n2 2 5\n", [[0, 3, 4], [3, 5, 0], [4, 0, 0]]),
    (SYMMETRIC + "2 2 2\n1 2 3\n2 1 5\n", [[0, 3], [3, 0]], {"duplicates": "one"}),
    (banner("coordinate integer skew-symmetric") + "2 2 1\n2 1 3\n", [[0, -3], [3, 0]]),
    (banner("coordinate complex hermitian") + "2 2 2\n1 1 1 0\n2 1 2 3\n", [[1, 2 - 3j], [2 + 3j, 0]]),
    (banner("array real general") + "2 3\n1\n2\n0\n4\n5\n6\n", [[1, 0, 5], [2, 4, 6]]),
    (banner("array integer symmetric") + "3 3\n1\n2\n3\n4\n5\n6\n", [[1, 2, 3], [2, 4, 5], [3, 5, 6]]),
    (banner("array real skew-symmetric") + "3 3\n1\n2\n3\n", [[0, -1, -2], [1, 0, -3], [2, 3, 0]]),
    (banner("array complex hermitian") + "2 2\n1 0\n2 3\n4 0\n", [[1, 2 - 3j], [2 + 3j, 4]]),
    ("%%MatrixMarket vector coordinate real general\n3 1\n2 7\n", [[0], [7], [0]]),
    ("%%MatrixMarket vector array real general\n2\n7\n8\n", [[7], [8]]),
    ("2 2 1\n1 1 1\n", "line 1: .* must start with %%MatrixMarket"),
    (banner("coordinate reel general"), "line 1: the field 'reel'"),
    (REAL + "% only this\n", "ends before its line of sizes"),
    (REAL + "2 -2 1\n", "line 2: expected the numbers of rows"),
    (REAL + "2 2 1\n1 1 2,5\n", "line 3: .*comma"),
    (REAL + "2 2 1\n1 1 2.5abc\n", "line 3: the value '2.5abc' is not a number"),
    (REAL + "2 2 1\n1 1 2.5 3.5\n", "line 3: '3.5' is more than expected"),
    (REAL + "2 2 1\n1 1\n", "line 3: the value is missing"),
    (REAL + "2 2 1\n1.5 1 1\n", "line 3: the row index '1.5' is not a whole number"),
    (REAL + "2 2 1\n0 1 1\n", "line 3: .*indices start at 1"),
    (REAL + "2 2 1\r\n\r\n1 3 1\n", "line 4: the column index 3 is out of range"),
    (banner("coordinate integer general") + "2 2 1\n1 1 2.5\n", "line 3: .*not a whole number"),
    (banner("coordinate integer general") + f"2 2 1\n1 1 {2**63}\n", "line 3: .*does not fit"),
    (
        banner("coordinate integer general") + f"1 1 2\n1 1 {2**62}\n1 1 {2**62}\n",
        "add up to more than int64",
    ),
    (banner("coordinate pattern general") + "2 2 1\n1 1 5\n", "line 3: '5' is more than expected"),
    (SYMMETRIC + "2 2 2\n1 2 3\n2 1 3\n", "line 4: both triangles .* line 3"),
    (SYMMETRIC + "2 3 0\n", "line 2: .*must be square"),
    (REAL + "50 1 82\n" + MANY + "1 1 x\n" + MANY + "1 1 y\n", "line 43: the value 'x'"),
    (REAL + "50 1 30\n" + MANY, "line 33: more entries than the 30 declared"),
    (REAL + "50 1 41\n" + MANY, "line 42: .*ends after 40 of 41"),
    (REAL + f"2 2 {10**15}\n1 1 1\n", "line 3: .*ends after 1 of"),
    (REAL + f"{10**15} 2 1\n1 1 1\n", "line 2: .*outside the limits"),
    (REAL + f"{10**12} 2 1\n1 1 1\n", "for only 1 entries"),
]
EDGE_LISTS = [
    ("# Nodes: 2\r\n# From\tTo\r\n0\t1\r\n1\t0\r\n", PLAIN),
    ("\ufeff0 1\n1\t 0 # back\n", PLAIN),
    ("Roads in 2024\n\nFrom;To;Km\n0;1;2,5\n;;\n1;0;4\n", WEIGHTED),
    ('"source","target","weight"\n"0","1","2.5"\n"1","0","4"', WEIGHTED),
    ('a,b,c\n0,1,"2,5"\n1,0,4\n', WEIGHTED),
    ("Weight, Target, Source\n2.5, 1, 0\n4, 0, 1\n", WEIGHTED),
    (",x,y,z\n0,0,1,2.5\n1,1,0,4\n", WEIGHTED),
    ('Source,Target,Label,Weight\n0,1,"a, b",2.5\n1,0,,4\n', WEIGHTED),
    ("from node\tto node\tw\n0\t1\t2.5\t\n1\t0\t4\t\n", WEIGHTED),
    ("a,b,c\n,id,km\n0,1,2.5\n1,0,4\n", WEIGHTED),
    ("My three words\ntarget source weight\n1 0 2.5\n0 1 4\n", WEIGHTED),
    ("#DIV/0!,1\n1,0\n", "line 1: the row id '#DIV/0!' is not a number"),
    ("0,1\n#N/A,0\n", "line 2: the row id '#N/A' is not a number"),
    ("0|1|2.5\n1|0|4\n", WEIGHTED),
    ("0.000e+00 1.000e+00 2.5\n1.0 0.0 4\n", WEIGHTED),
    ("0,1,TRUE\n1,0,true\n", PLAIN),
    ("1,2,2.5,99\n2,1,4,98\n", WEIGHTED, {"base": 1, "columns": [1, 2, 3]}),
    ("u,v,time\n0,1,99\n1,0,98\n", PLAIN, {"columns": ["U", "v"]}),
    ("0;0;1,250\n", [[1.25]], {"decimal_comma": True}),
    ("0;0;3.000\n0;1;2.500\n", "line 1: .*thousands="),
    ("0\t0\t3.000\n0\t1\t2.500\n", [[3, 2.5]]),
    ("0,0,3.000\n0,1,250\n", [[3, 250]]),
    ("0\t0\t3.125\n0\t1\t250\n", [[3.125, 250]]),
    *((f"0;0;3.000\n0;1;7\n0;2;{w}\n", [[3, 7, float(w)]]) for w in ("2.5", "0.125", "1500", "1.250e1")),
    ("0;0;3.125\n0;1;250\n", "line 1: the weight in '0;0;3.125' .*thousands='.' if it does"),
    ('0\t0\t-250\n0\t1\t"-3.000"\n', "line 2: .*may group thousands"),
    ("".join(f"{k};0;7\n" for k in range(150)) + "0;1;3.000\n", "line 151: .*may group thousands"),
    ("".join(f"{k};0;1.{k:03}\n" for k in range(150)) + "0;1;999\n", "line 1: .*may group thousands"),
    ("0;0;3.000\n0;1;250\n", [[3, 250]], {"thousands": "none"}),
    ("0;0;3.000\n0;1;250\n0;2;1.234.567,5\n", [[3000, 250, 1234567.5]], {"thousands": "."}),
    ('0,0,"3,000"\n0,1,"1,234.5"\n', [[3000, 1234.5]], {"thousands": ","}),
    ("0\t0\t3 000\n0\t1\t2,5\n0\t2\t4\xa0000\n", [[3000, 2.5, 4000]], {"thousands": " "}),
    ("0;0;2.5\n", "line 1: .*decimal mark is a comma", {"thousands": "."}),
    ("0;0;1.234.567\n", r"line 1: .*thousands='\.'"),
    ("0;0;2,5\n0;1;3.000\n", r"line 2: .*thousands='\.'"),
    ('0,0,"3,000"\n', "line 1: .*decimal_comma=True.*thousands=','"),
    ("0;0;1\n2.000;0;1\n", "line 2: the id '2.000' .*thousands="),
    ("0;0;1\n0;1.000;1\n", [[1] + [0] * 999 + [1]], {"thousands": "."}),
    ("0.000 1.000 2.500\n1.000 0.000 4.000\n", WEIGHTED),
    ("source,target,weight\n1,2,3,000\n2,1,2,500\n", "cannot tell which of the 4 columns"),
    ("source,target,weight\n0,1,2,5\n1,0,4,0\n", "cannot tell which of the 4 columns"),
    ("source,target,weight\n1,0,1,2.5\n2,1,0,4\n", WEIGHTED),
    ('"source" "target" "weight"\n"7" 0 1 2.5\n"3" 1 0 4\n', WEIGHTED),
    (",0,1,2\n0,0,1,2.5\n1,1,0,4.0\n", WEIGHTED),
    (",0,1,2\n0,0,1,2.5\n1,1,0,4.0\n", WEIGHTED, {"columns": [2, 3, 4]}),
    (",0,1\n0,0,1\n1,1,0\n", PLAIN),
    ("0,1,2\n0,1,2.5\n1,0,4.0\n", WEIGHTED, {"header": True}),
    ("a,b,c\n0,1,2.5\n1,0,4.0\n", WEIGHTED, {"header": True}),
    ("0,1,2\n1,0,4.0\n", "line 1: '0,1,2' may be a header .*header=False .*header=True"),
    ("0,1,2\n1,0,4.0\n", [[0, 2], [4, 0]], {"header": False}),
    ("0,1,2\n1,0,4\n", [[0, 2], [4, 0]]),
    ("0,1\n1,0\n", PLAIN),
    ("0 1 2\n1 0 0.5\n", [[0, 2], [0.5, 0]]),
    ("0,1\n0,0\n1,1\n", "line 1: .*may be a header"),
    ("0 1 2\n" + MANY, "line 1: .*may be a header"),
    ("0,1\n" + "".join(f"{k * 7 % 20 + 2},5\n" for k in range(20)), "line 1: .*may be a header"),
    ("0,1,2,3\n1,0,4,9\n", "line 1: .*may be a header", {"columns": [1, 2, 3]}),
    ("0,1\n0,1\n1,0\n", "line 2: .*repeats .*give header=True"),
    ("2 2 2\n1 2 2.5\n2 1 4\n", "line 1: '2 2 2' may be a line of sizes.*header=True"),
    ("% sizes\n40 1 40\n" + MANY, "line 2: .*line of sizes", {"base": 1}),
    ("2 2 2\n1 2\n2 1\n", "line 1: .*line of sizes"),
    ("3 3\n0 1\n1 2\n2 0\n", "line 1: .*line of sizes"),
    ("2 2 2\n1 2 2.5\n2 1 4\n", WEIGHTED, {"header": True, "base": 1}),
    ("2 2 2\n1 2\n2 1\n", PLAIN, {"header": True, "base": 1}),
    ("2 2 2\n1 2 3\n2 1 4\n", [[0, 3], [4, 2]], {"header": False, "base": 1}),
    ("2 2 5\n1 2 3\n2 1 4\n", [[0, 3], [4, 5]], {"base": 1}),
    (f"0 0 {2**64 - 1}\n0 1 {2**53 + 1}\n0 2 {2**63}\n", [[2**64 - 1, 2**53 + 1, 2**63]]),
    (f"0 0 {-(2**63)}\n", [[-(2**63)]]),
    (MANY + f"0 0 {2**64}\n", "line 41: the weight in .* is beyond int64"),
    (f"0 0 {-(2**63) - 1}\n", "line 1: .*beyond int64"),
    (f"0 0 {2**63}\n" + MANY + "0 1 -1\n", "line 1: .*beyond int64"),
    (f"0 0 {10**20}\n0 1 {2**63}\n0 2 0.5\n", [[1e20, 2.0**63, 0.5]]),
    (f"0 0 {2**53 + 1}\n", [[2**53 + 1]]),
    ("1 2\n", [[0, 0, 0], [0, 0, 1]]),
    ("0 0\n", [[1, 0], [0, 0]], {"shape": (2, 2)}),
    ("source,target\n", [[0]], {"shape": (1, 1)}),
    ("0 1 3\n0 0 2\n", [[2, 3], [3, 0]], {"undirected": True}),
    ("0 1 5\n1 0 3\n", [[0, 5], [5, 0]], {"undirected": True, "duplicates": "one"}),
    *(
        ("0 0 4\n0 0 3\n0 0 5\n", [[value]], {"duplicates": rule})
        for rule, value in {"sum": 12, "min": 3, "max": 5, "one": 4}.items()
    ),
    (MANY + "0 1 0.5\n", [[0, 0.5]] + [[0, 1]] * 40),
    (REAL + "1 1 1\n1 1 7\n", [[7]]),
    (MANY + "39 1 2\n2 1 2\n", r"line 41: the edge \(39, 1\) repeats the one on line 39.*duplicates="),
    ("0 1\n1 0\n", r"line 2: the edge \(1, 0\) repeats", {"undirected": True}),
    ("0;0;1,250\n", "line 1: .*decimal_comma=True"),
    ("0;0;2,5\n0;1;1.250\n", "line 2: .*decimal mark is a comma"),
    ("0,1,2,99\n", "cannot tell which of the 4 columns"),
    ("src,dst,timestamp\n0,1,99\n", "columns='ROW,COL' for no weights"),
    ("x,y,1\n0,1,2\n", "line 1: the row id 'x' is not a number"),
    ("0,1,2\n1,,3\n", "line 2: the column id is missing"),
    ("0 1\n1 0 4\n", "line 2: '4' is more than expected"),
    ("ann bob\nbob cy\n", "line 2: found no edges"),
    ("", "found no edges"),
    ("0 1\n-1 0\n", "line 2: the row id -1 is out of range"),
    ("0 1\n", "line 1: .*ids start at 1", {"base": 1}),
    ("0 1\n0 2\n", "line 2: .*the shape has 2 columns", {"shape": (2, 2)}),
    (f"{10**15} 1\n", "line 1: .*the limit is"),
    ("Saved today\n" + REAL + "1 1 1\n1 1 7\n", "line 2: .*banner must be the first line"),
    ("0 1\n".encode("utf-16").decode("latin-1"), "not UTF-8"),
]
CASES = [("a.mtx", *case) for case in MATRIX_MARKET] + [("a.txt", *case) for case in EDGE_LISTS]


def check_case(workspace, folder, name, text, expected, options=None, pack=bytes):
    path = Path(folder, name)
    workspace.group.allgather("every rank is done with the last file")
    if workspace.group.rank == 0:
        path.write_bytes(pack(text.encode()))
    workspace.group.allgather("it is written")
    if isinstance(expected, str):
        with pytest.raises((ValueError, OverflowError, MemoryError), match=f"{name}.*{expected}"):
            read_bands(path, workspace, ReadOptions(**options or {}))
    else:
        assert whole(read_bands(path, workspace, ReadOptions(**options or {}))).toarray().tolist() == expected


@pytest.mark.parametrize("case", CASES, ids=lambda case: case[1][-30:].encode("unicode_escape").decode())
def test_alone(tmp_path, case):
    check_case(Workspace(Group.of(None)), tmp_path, *case)


def check_all_in_tiny_splits(comm, folder):
    splits.SPLIT_BYTES = 13
    workspace = Workspace(Group.of(comm), threads=2)
    for case in CASES:
        for pack in (bytes, gzip.compress):
            check_case(workspace, folder, *case, pack=pack)
    check_case(
        workspace,
        folder,
        "a.txt",
        MANY,
        r"line \d+: .*cut short",
        pack=lambda b: gzip.compress(b, mtime=0)[:-9],
    )


@pytest.mark.thorough
@pytest.mark.parametrize("ranks", [1, 3])
def test_in_tiny_splits_plain_and_compressed(tmp_path, ranks):
    on_ranks(ranks, check_all_in_tiny_splits, tmp_path)


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_an_endless_line_is_refused(tmp_path, pack):
    text = MANY * 3 + "7" * 2**22
    check_case(Workspace(Group.of(None)), tmp_path, "a.txt", text, "line 121: .*longer than", pack=pack)


def test_edge_lists_get_a_common_inner_size(tmp_path):
    a, b, fixed = (tmp_path / name for name in ("a.txt", "b.txt", "fixed.mtx"))
    a.write_text("1 2\n0 0\n")
    b.write_text("4 0\n")
    fixed.write_text(REAL + "2 7 0\n")
    workspace = Workspace(Group.of(None))

    def read(*paths, transposes=(False, False)):
        return read_operands(paths, workspace, ReadOptions(), transposes, structural=False)

    def shapes(*paths, **options):
        return [whole(matrix).shape for matrix in read(*paths, **options)]

    assert shapes(a, b) == [(2, 5), (5, 1)]
    assert shapes(a, b, transposes=(True, True)) == [(2, 3), (5, 2)]
    assert shapes(a, a) == [(3, 3), (3, 3)]
    assert shapes(a, a, transposes=(False, True)) == [(2, 3), (2, 3)]
    assert shapes(fixed, b) == [(2, 7), (7, 1)]
    assert shapes(a, fixed) == [(2, 3), (2, 7)]
    left, right = read(a, tmp_path / ".." / tmp_path.name / "a.txt")
    assert left is right
    mask = whole(read(a, fixed, a)[2])
    assert (mask.shape, np.argwhere(mask.toarray()).tolist()) == ((2, 7), [[0, 0], [1, 2]])
    with pytest.raises(ValueError, match=r"mask .* has shape \(2, 7\)"):
        read(a, b, fixed)
