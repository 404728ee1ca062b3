"""Round trips, what other programs make of our files, and outputs that must not be lost."""

import errno
import json
import os
import zipfile

import numpy as np
import pytest
import scipy.io
import scipy.sparse as sp
from file_checks import SUFFIXES, VALUE_TYPES, assert_same, random_matrix
from hypothesis import given, settings
from hypothesis import strategies as st

import mrmul
from mrmul.io.atomic import replacing
from mrmul.io.write import bytes_per_entry, check_output, writing
from mrmul.runtime.comm import ALONE
from mrmul.runtime.workspace import Workspace
from ranks import mrmul_command


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_every_value_type_survives(tmp_path, suffix):
    for dtype in VALUE_TYPES:
        matrix = random_matrix((9, 7), dtype)
        mrmul.write(tmp_path / f"a.{suffix}", matrix)
        found = mrmul.read(tmp_path / f"a.{suffix}")
        assert found.dtype == dtype or suffix not in ("npz", "bands", "npy", "parquet")
        assert found.data.tolist() == matrix.data.tolist()
        assert_same(found, matrix)


@settings(max_examples=150)
@given(
    st.sampled_from(SUFFIXES), st.tuples(st.integers(0, 9), st.integers(0, 9)), st.sampled_from([0, 0.1, 1])
)
def test_every_shape_survives(tmp_path, suffix, shape, density):
    matrix = random_matrix(shape, density=density) if all(shape) else sp.csr_array(shape)
    mrmul.write(tmp_path / f"a.{suffix}", matrix)
    assert_same(mrmul.read(tmp_path / f"a.{suffix}"), matrix)


@pytest.mark.parametrize("suffix", ["mtx", "npz", "bands", "csv", "parquet"])
@pytest.mark.parametrize("columns", [10**9, 10**15])
def test_wide_matrices_and_stored_zeros_survive(tmp_path, suffix, columns):
    matrix = sp.csr_array(([0.0, 2.0], [5, columns - 1], [0, 1, 2]), shape=(2, columns))
    mrmul.write(tmp_path / f"a.{suffix}", matrix)
    found = mrmul.read(tmp_path / f"a.{suffix}", memory="1M")
    assert_same(found, matrix)
    assert found.indices.dtype == (np.int32 if columns < 2**31 else np.int64)


def test_other_programs_read_our_files(tmp_path):
    matrix = random_matrix((40, 30))
    for suffix in SUFFIXES:
        mrmul.write(tmp_path / f"a.{suffix}", matrix)
    assert zipfile.ZipFile(tmp_path / "a.npz").testzip() is None
    assert_same(sp.load_npz(tmp_path / "a.npz"), matrix)
    assert_same(sp.csr_array(np.load(tmp_path / "a.npy")), matrix)
    for name in ("a.mtx", "a.mtx.gz", "a.mtx.bz2"):
        assert_same(sp.csr_array(scipy.io.mmread(tmp_path / name, spmatrix=False)), matrix)
    rows, columns, values = np.loadtxt(tmp_path / "a.txt").T
    assert_same(sp.csr_array((values, (rows.astype(int), columns.astype(int))), shape=matrix.shape), matrix)
    (band,) = json.loads((tmp_path / "a.bands/manifest.json").read_text())["bands"]
    arrays = tuple(np.load(tmp_path / "a.bands" / band[name]) for name in ("data", "indices", "indptr"))
    assert_same(sp.csr_array(arrays, shape=matrix.shape), matrix)
    assert (tmp_path / "a.mtx").stat().st_size < matrix.nnz * bytes_per_entry("a.mtx", float)


def test_any_matrix_can_be_written_and_is_left_unchanged(tmp_path):
    unsorted = sp.csr_matrix(([1.0, 2.0, 3.0], [1, 0, 1], [0, 3]), shape=(1, 2))
    for matrix in (
        unsorted,
        unsorted.tocoo(),
        unsorted.tocsc(),
        sp.lil_array([[2.0, 4.0]]),
        np.array([[2, 4]]),
    ):
        mrmul.write(tmp_path / "A.MTX", matrix)
        assert_same(mrmul.read(tmp_path / "A.MTX"), [[2, 4]])
    assert unsorted.indices.tolist() == [1, 0, 1]
    unsorted.indices[0] = 2
    with pytest.raises(ValueError, match="column index 2 is out of range"):
        mrmul.write(tmp_path / "A.MTX", unsorted)


@pytest.mark.parametrize("suffix", ["mtx", "npz", "bands", "npy", "csv"])
def test_a_full_disk_leaves_the_earlier_file(tmp_path, monkeypatch, suffix):
    path, earlier = tmp_path / f"a.{suffix}", random_matrix((5, 5))
    mrmul.write(path, earlier)

    def full(*_):
        raise OSError(errno.ENOSPC, "full")

    monkeypatch.setattr(os, "pwrite", full)
    with pytest.raises(OSError, match=f"No space left.*{path.name}'"):
        mrmul.write(path, random_matrix((6, 6)))
    assert list(tmp_path.iterdir()) == [path]
    assert_same(mrmul.read(path), earlier)


def test_missing_rows_are_not_published(tmp_path):
    output = writing(tmp_path / "a.mtx", Workspace(ALONE), (4, 3), float)
    with pytest.raises(ValueError, match="do not cover"), output as writer:
        writer.add(0, random_matrix((3, 3)))
    assert not list(tmp_path.iterdir())


def test_outputs_are_checked_before_the_work(tmp_path):
    mrmul.write(tmp_path / "mine.bands", np.eye(2))
    (tmp_path / "mine.bands/notes.txt").touch()
    (tmp_path / "folder.npz").mkdir()
    causes = {"a.xlsx": "cannot tell the format", "a.npz.gz": "cannot tell the format"}
    causes |= {
        "no/a.npz": "cannot write in its folder",
        "mine.bands": "notes.txt",
        "folder.npz": "is a folder",
    }
    for name, cause in causes.items():
        with pytest.raises((ValueError, OSError), match=cause):
            check_output(tmp_path / name, Workspace(ALONE))
    check_output(tmp_path / "a.npz", Workspace(ALONE))
    assert sorted(path.name for path in tmp_path.iterdir()) == ["folder.npz", "mine.bands"]


@pytest.mark.parametrize("layout", ["coo", "csr", "csc"])
def test_narrow_integers_keep_their_type_and_never_wrap(tmp_path, layout):
    def repeated(value):
        arrays = np.array([value, value], np.int8), [0, 0], [0, 2]
        return sp.csr_array(arrays).tocoo() if layout == "coo" else getattr(sp, f"{layout}_array")(arrays)

    mrmul.write(tmp_path / "a.npz", repeated(50))
    found = mrmul.read(tmp_path / "a.npz")
    assert (found.dtype, found.data.tolist()) == (np.int8, [100])
    with pytest.raises(OverflowError, match="more than int8 holds"):
        mrmul.write(tmp_path / "a.npz", repeated(100))


@pytest.mark.parametrize("kind", [sp.csr_array, sp.coo_array, sp.dok_array, np.array])
def test_a_vector_is_written_as_a_column(tmp_path, kind):
    mrmul.write(tmp_path / "a.npz", kind(np.array([0, 2.0, 3.0])))
    assert_same(mrmul.read(tmp_path / "a.npz"), [[0], [2], [3]])


def test_replacing_keeps_links_and_permissions_and_survives_a_failure(tmp_path):
    real, link = tmp_path / "real", tmp_path / "link"
    real.touch(0o600)
    link.symlink_to(real)
    with replacing(link) as draft:
        draft.write_text("new")
    with pytest.raises(KeyboardInterrupt), replacing(link) as draft:
        draft.write_text("half")
        raise KeyboardInterrupt
    assert (link.is_symlink(), real.read_text(), real.stat().st_mode & 0o777) == (True, "new", 0o600)
    assert sorted(tmp_path.iterdir()) == [link, real]


def test_convert_and_info(tmp_path):
    source, target = tmp_path / "roads.csv", tmp_path / "roads.npz"
    source.write_text("from,to,km\n1,2,3\n2,1,5\n")
    options = ["--base", "1", "--undirected", "--shape", "3x3"]
    refused = mrmul_command("convert", source, target, *options, ranks=2)
    assert refused.returncode and refused.stderr.count("line 3: the edge (2, 1) repeats") == 1
    assert mrmul_command("convert", source, target, *options, "--duplicates", "min", ranks=2).returncode == 0
    assert_same(sp.load_npz(target), [[0, 3, 0], [3, 0, 0], [0, 0, 0]])
    facts = json.loads(mrmul_command("info", target, "--json", ranks=2).stdout)
    assert [facts[key] for key in ("shape", "nnz", "dtype", "empty_rows")] == [[3, 3], 2, "int64", 1]
    assert "3 x 3" in mrmul_command("info", target).stdout


def test_the_options_that_settle_a_doubtful_list(tmp_path):
    source, target = tmp_path / "a.csv", tmp_path / "a.npz"
    source.write_text("0;1;2\n0;0;3.000\n0;1;250\n")
    assert mrmul_command("convert", source, target, "--header", "--thousands", ".").returncode == 0
    assert_same(sp.load_npz(target), [[3000, 250]])
    assert "thousands must be one of" in mrmul_command("info", source, "--thousands", "x").stderr


@pytest.mark.parametrize(
    ("options", "cause"),
    [({"header": 0}, "header must be"), ({"thousands": ",", "decimal_comma": True}, "cannot both")],
)
def test_senseless_options_are_refused(options, cause):
    with pytest.raises(ValueError, match=cause):
        mrmul.read("a.csv", **options)
