"""Reading what SciPy, NumPy and PyArrow write, whole and broken."""

import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.sparse as sp
from file_checks import assert_same, random_matrix

import mrmul


@pytest.mark.parametrize("compressed", [False, True])
@pytest.mark.parametrize("layout", ["csr", "csc", "coo", "bsr", "dia"])
def test_every_npz_layout(tmp_path, layout, compressed):
    matrix = random_matrix((12, 18), "c8")
    saved = matrix.tobsr((2, 3)) if layout == "bsr" else matrix.asformat(layout)
    sp.save_npz(tmp_path / "a.npz", saved, compressed)
    found = mrmul.read(tmp_path / "a.npz")
    assert found.dtype == matrix.dtype
    assert_same(found, saved.tocsr().sorted_indices())


@pytest.mark.parametrize("kind", [sp.csr_array, sp.coo_array])
def test_a_sparse_vector_is_a_column(tmp_path, kind):
    sp.save_npz(tmp_path / "a.npz", kind(np.array([0, 2.0, 3.0])))
    assert_same(mrmul.read(tmp_path / "a.npz"), [[0], [2], [3]])


def save_csr(path, **changes):
    arrays = {"data": [1.0, 2.0, 0.0, 4.0], "indices": [2, 0, 1, 2], "indptr": [0, 4, 4], "shape": (2, 3)}
    np.savez(path, **{"format": b"csr", **arrays, **changes})


def test_unsorted_and_repeated_entries_are_merged_and_zeros_stay(tmp_path):
    save_csr(tmp_path / "a.npz", indices=np.array([2, 0, 1, 2], ">u8"))
    found = mrmul.read(tmp_path / "a.npz")
    assert (found.data.tolist(), found.indices.tolist(), found.indices.dtype) == ([2, 0, 5], [0, 1, 2], "i4")


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"indices": [2, 0, 1, 3]}, "column index 3 is out of range"),
        ({"indices": [2, 0, 1, -(2**32)]}, "column index -4294967296 is out of range"),
        ({"indices": [2.0, 0, 1, 1]}, "indices must be 4 whole numbers"),
        ({"indptr": [0, 4, 3]}, "indptr must rise"),
        ({"indptr": [0, 4, 5]}, "indptr must rise"),
        ({"indptr": [1, 4, 4]}, "indptr does not start at 0"),
        ({"shape": (10**11, 3)}, "indptr must be"),
        ({"shape": (10**15, 3)}, "outside the limits"),
        ({"data": np.array([1, 2, 3, None])}, "pickled"),
        ({"data": list("abcd")}, "not supported"),
        ({"data": np.full(4, 100, np.int8)}, "more than int8 holds"),
        ({"format": "lil"}, "'lil' is not one of"),
        ({"format": "csc", "shape": (2, 2)}, "row index 2 is out of range"),
        ({"format": "coo"}, "no array 'row'"),
    ],
)
def test_a_corrupt_structure_is_refused(tmp_path, changes, cause):
    save_csr(tmp_path / "a.npz", **changes)
    with pytest.raises((ValueError, OverflowError), match=f"a.npz.*{cause}"):
        mrmul.read(tmp_path / "a.npz")


@pytest.mark.parametrize("compressed", [False, True])
def test_a_changed_byte_never_changes_the_matrix(tmp_path, compressed):
    path, matrix, refused = tmp_path / "a.npz", random_matrix((6, 6)), 0
    sp.save_npz(path, matrix, compressed)
    sound = path.read_bytes()
    for at in range(0, len(sound), 3):
        path.write_bytes(sound[:at] + bytes([sound[at] ^ 0x55]) + sound[at + 1 :])
        try:
            assert_same(mrmul.read(path), matrix)
        except ValueError as error:
            assert "a.npz" in str(error)
            refused += 1
    assert refused > 100


@pytest.mark.parametrize("suffix", ["npz", "npy", "parquet", "mtx.gz", "mtx.bz2", "mtx.xz"])
@pytest.mark.parametrize("kept", [0, 0.02, 0.5, 0.99])
def test_a_truncated_file_is_refused(tmp_path, suffix, kept):
    path = tmp_path / f"a.{suffix}"
    mrmul.write(path, random_matrix((30, 30)))
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    with pytest.raises(ValueError, match=path.name):
        mrmul.read(path)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", ["f2", ">f8", "i2", "?"])
def test_dense_arrays(tmp_path, order, dtype):
    dense = np.array([[0, 1, 2], [3, 0, 5]], dtype, order=order)
    np.save(tmp_path / "a.npy", dense)
    assert_same(mrmul.read(tmp_path / "a.npy"), dense.astype(float))
    assert mrmul.read(tmp_path / "a.npy", dense_zeros=True).data.tolist() == dense.ravel().tolist()


def test_parquet_tables(tmp_path):
    def read(table, **options):
        pq.write_table(pa.table(table), tmp_path / "a.parquet", row_group_size=2)
        return mrmul.read(tmp_path / "a.parquet", **options)

    table = {"note": ["a", "b", "c"], "dst": [1, 2, 2], "src": [2.0, 1.0, 2.0], "weight": np.int8([3, 4, 5])}
    assert_same(read(table, base=1), [[0, 4], [3, 5]])
    assert_same(read({"a": [0], "b": [1]}, undirected=True), [[0, 1], [1, 0]])
    for column, values, cause in [
        ("src", [2, 1, 1], r"row 3: the edge \(1, 2\) repeats the one on row 2"),
        ("src", [2, 1, 1.5], "row 3: the id 1.5 is not a whole number"),
        ("src", [2, 1, -1], "row 3: the row id -1 is out of range"),
        ("weight", [2, 1, None], "row 3: 'weight' has no value"),
        ("dst", ["x", "y", "z"], "'dst' holds string"),
    ]:
        with pytest.raises(ValueError, match=cause):
            read(table | {column: values})


@pytest.mark.parametrize(
    ("changes", "cause"),
    [({"version": 2}, "has version 2"), ({"shape": [9, 5]}, "do not add up"), ({"bands": [{}]}, "damaged")],
)
def test_a_wrong_manifest_is_refused(tmp_path, changes, cause):
    mrmul.write(tmp_path / "a.bands", random_matrix((5, 5)))
    manifest = tmp_path / "a.bands/manifest.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | changes))
    with pytest.raises(ValueError, match=cause):
        mrmul.read(tmp_path / "a.bands")


def test_a_released_version_1_bands_folder_opens_whole():
    """Two ranks of the first release wrote this folder. Never write it again."""
    found = mrmul.read(Path(__file__).with_name("version_1.bands"))
    assert found.dtype == np.float64
    assert_same(
        found, sp.csr_array(([1.5, -2, 0, 0.1, 1e300], [0, 8, 3, 1, 7], [0, 2, 2, 3, 5]), shape=(4, 9))
    )
