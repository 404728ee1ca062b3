"""Files as collections publish them, made by the libraries that write them."""

import gzip
import io
import tarfile
import zipfile
from pathlib import Path

import networkx as nx
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.io
import scipy.sparse as sp

import mrmul
from ranks import on_ranks

DENSE = [[0, 1, 0], [0, 0, 0], [4, 0, 2.5]]
MATRIX = sp.csr_array(DENSE)
MTX = b"%%MatrixMarket matrix coordinate real general\n3 3 3\n1 2 1\n3 1 4\n3 3 2.5\n"
OTHER = b"%%MatrixMarket matrix array real general\n1 1\n7\n"


def pack(path, members):
    if path.suffix == ".zip":
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, content in members.items():
                archive.writestr(name, content)
        return path
    with tarfile.open(path, f"w:{path.suffix[1:].replace('tar', '')}") as archive:
        for name, content in members.items():
            (member := tarfile.TarInfo(name)).size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return path


def check_all(comm, folder):
    paths = sorted(Path(folder).iterdir())
    assert len(paths) == 11
    for path in paths:
        assert mrmul.DistMatrix.read(path, comm).toarray().tolist() == DENSE, path


@pytest.mark.parametrize("ranks", [1, 3])
def test_each_download(ranks, tmp_path):
    pack(
        tmp_path / "west.tar.gz", {"west/west_b.mtx": OTHER, "west/west.mtx": MTX, "west/west_name.txt": b"a"}
    )
    pack(
        tmp_path / "konect.tar.bz2",
        {"k/README.k": b"words", "k/meta.k": b"x: y", "k/out.k": b"0 1 1\n2 0 4\n2 2 2.5\n"},
    )
    pack(tmp_path / "cells.tar", {"a/matrix.mtx.gz": gzip.compress(MTX), "a/barcodes.tsv.gz": b""})
    pack(tmp_path / "one.zip", {"readme.html": b"<p>", "one.mtx": MTX, "__MACOSX/._one.mtx": b"\0"})
    (tmp_path / "tenx").mkdir(), (tmp_path / "spark").mkdir()
    (tmp_path / "tenx" / "matrix.mtx.gz").write_bytes(gzip.compress(MTX))
    table = pa.table(dict(zip(("src", "dst", "weight"), (*MATRIX.nonzero(), MATRIX.data), strict=True)))
    for at, part in enumerate([table[:0], table[:2], table[2:]]):
        pq.write_table(part, tmp_path / "spark" / f"part-{at}.parquet", row_group_size=1)
    (tmp_path / "spark" / "_SUCCESS").touch()
    scipy.io.savemat(
        tmp_path / "problem.mat", {"Problem": {"A": MATRIX, "b": np.ones(3), "Zeros": sp.eye_array(3)}}
    )
    scipy.io.savemat(tmp_path / "dense.mat", {"X": np.array(DENSE), "title": "words"}, do_compression=True)
    graph = nx.DiGraph([(0, 1), (2, 0, {"colour": "red", "weight": 4}), (2, 2, {"weight": np.float64(2.5)})])
    nx.write_edgelist(graph, tmp_path / "nx.edgelist"), nx.write_edgelist(graph, tmp_path / "nx.edgelist.gz")
    (tmp_path / "ratings.dat").write_text("0::1::1\r\n2::0::4\r\n2::2::2.5")
    on_ranks(ranks, check_all, tmp_path)


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("line", ["{0} 0 {{'weight': {0}}}", "{0}::0::{0}"])
def test_a_list_in_another_spelling_is_read_whole(line, ending, tmp_path):
    count = 250_000  # several splits
    (path := tmp_path / "a.txt").write_text(ending.join(map(line.format, range(count))), newline="")
    np.testing.assert_array_equal(mrmul.read(path).toarray().ravel(), np.arange(count))


def test_labels_in_an_archive(tmp_path):
    named = mrmul.read(pack(tmp_path / "a.zip", {"r.dat": b"ada::tea::5\n"}), labels=True)
    assert named.to_table().to_pylist() == [{"row": "ada", "column": "tea", "value": 5}]


@pytest.mark.parametrize("name", ["a.zip", "a.tar.gz"])
def test_an_archive_is_whole_and_has_one_matrix(name, tmp_path):
    with pytest.raises(ValueError, match=r"several files.*x\.mtx, y\.mtx"):
        mrmul.read(pack(tmp_path / name, {"x.mtx": MTX, "y.mtx": MTX}))
    with pytest.raises(ValueError, match="line 4"):
        mrmul.read(pack(tmp_path / name, {"x.mtx": MTX.replace(b"3 1 4", b"3 1 x")}))
    packed = bytearray(pack(tmp_path / name, {"x.mtx": MTX}).read_bytes())
    packed[60] ^= 16
    (tmp_path / name).write_bytes(packed)
    with pytest.raises(ValueError, match="damaged"):
        mrmul.read(tmp_path / name)


@pytest.mark.parametrize("body", ["%3 3 2\n2 1\n3 2\n", "3 3 2\n2 1 1\n3 2 1.0\n"])
def test_loose_patterns(body, tmp_path):
    (path := tmp_path / "a.mtx").write_text(f"%%MatrixMarket matrix coordinate pattern symmetric\n{body}")
    assert mrmul.read(path).toarray().tolist() == [[0, 1, 0], [1, 0, 1], [0, 1, 0]]


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.graph", "% a ring\n4 4\n2 4\n1 3\n2 4\n1 3\n", "METIS"),
        ("uneven.txt", "4 4\n2 3 4\n1 3\n1 2\n1\n", "METIS"),
        ("regular.txt", "4 6\n2 3 4\n1 3 4\n1 2 4\n1 2 3\n", "METIS"),
        ("a.gr", "c toy\np sp 2 1\na 1 2 5\n", "DIMACS"),
        ("a.rua", "Title\n 3 1 1 1\nRUA 2 2 3 0\n(40I2)\n 1 3 4\n", "Harwell-Boeing"),
        (
            "a.mtx",
            "%%MatrixMarket matrix coordinate pattern general\n2 2 2\n1 1 1\n2 2 3\n",
            "line 4.*value 3",
        ),
        ("a.csv", "source,target\nann,bob\nbob,cy\n", "labels=True"),
    ],
)
def test_what_is_not_read_is_named(name, text, cause, tmp_path):
    (tmp_path / name).write_text(text)
    with pytest.raises(ValueError, match=cause):
        mrmul.read(tmp_path / name)
