"""The features that the benchmark of doors times: the input of each, its calls, and what it is held against."""

import gzip
import io
import shutil
import tarfile
import zipfile
from contextlib import contextmanager
from dataclasses import dataclass, field
from math import isqrt

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
import pytest
import scipy.io
import scipy.sparse as sp

import jobs_data
import jobs_peers
import mrmul
from mrmul import jobs
from mrmul.jobs.builtin import BUILT_IN_JOBS
from mrmul.matrix import generate
from mrmul.runtime.comm import Group
from mrmul.runtime.workspace import Workspace
from mrmul.spgemm.local.multiply import GustavsonProduct
from mrmul.spgemm.options import Options
from mrmul.spgemm.problem import validate

CORES = 2
ROWS = {"tiny": 100, "large": 200_000}
ENTRIES_A_ROW = 13
TEXT_BYTES = {"tiny": 20_000, "large": 30 * 10**6}


def _threads(comm):
    return CORES // (comm.size if comm else 1)


def _flags(options):
    for name, value in options.items():
        yield from (f"--{name.replace('_', '-')}", *([] if value is True else [value]))


@dataclass
class Product:
    """A·A, against the bare kernel on operands that are already checked and converted."""

    dtype: str = "float64"
    options: dict = field(default_factory=dict)
    masked: bool = False
    rows: dict = field(default_factory=ROWS.copy)
    rival, output = "kernel", "c.bands"

    def prepare(self, folder, size):
        a = generate.uniform(self.rows[size], self.rows[size], ENTRIES_A_ROW, seed=7)
        a.data = np.ceil(a.data * 9).astype(self.dtype)
        mrmul.write(folder / "a.bands", a)

    def _options(self, a):
        return self.options | ({"mask": a} if self.masked else {})

    @contextmanager
    def rival_call(self, folder):
        a = mrmul.read(folder / "a.bands")
        problem = validate(a, a, Options(**self._options(a)), Workspace(Group.of(None)))
        blocks, mask = (problem.a.whole(), problem.b.whole()), problem.mask and problem.mask.whole()
        filters = problem.filters._replace(mask=mask)
        yield lambda: GustavsonProduct(problem.types.semiring, *blocks, filters, CORES).run()

    def python_call(self, folder, comm):
        a = mrmul.read(folder / "a.bands", comm)
        return lambda: mrmul.matmul(a, a, **self._options(a), threads=_threads(comm))

    def command(self, folder, comm):
        a = folder / "a.bands"
        words = ["multiply", a, a, "-o", folder / self.output, "--threads", _threads(comm)]
        return [*words, *_flags(self._options(a))]

    def count(self, folder, result):
        return (mrmul.read(folder / self.output) if result is None else result).nnz


@dataclass
class Search(Product):
    """Each row's ten nearest, against the call in one process, whose own speed is in test_search.py."""

    labels: bool = False
    rival = "nearest"

    @property
    def output(self):
        return "c.parquet" if self.labels else "c.bands"

    def _input(self, folder):
        return folder / ("a.parquet" if self.labels else "a.bands")

    def prepare(self, folder, size):
        super().prepare(folder, size)
        a = mrmul.read(folder / "a.bands")
        if self.labels:
            names = [f"id{number}" for number in range(a.shape[0])]
            mrmul.write(self._input(folder), mrmul.Labelled(a, rows=names, columns=names))

    @contextmanager
    def rival_call(self, folder):
        a = mrmul.read(folder / "a.bands")
        yield lambda: mrmul.nearest(a, **self.options, threads=CORES)

    def python_call(self, folder, comm):
        a = mrmul.read(self._input(folder), comm, labels=self.labels)
        return lambda: mrmul.nearest(a, **self.options, threads=_threads(comm))

    def command(self, folder, comm):
        words = ["nearest", self._input(folder), "-o", folder / self.output, "--threads", _threads(comm)]
        return [*words, *_flags(self.options | ({"labels": True} if self.labels else {}))]

    def count(self, folder, result):
        found = mrmul.read(folder / self.output, labels=self.labels) if result is None else result
        return getattr(found, "matrix", found).nnz


def _copy_arrays(source, target):
    target.mkdir()
    for path in source.rglob("*.npy"):
        np.save(target / "-".join(path.relative_to(source).parts), np.load(path))


def _copy_npz(source, target):
    sp.save_npz(target, sp.load_npz(source), compressed=False)


def _copy_matrix_market(source, target):
    matrix = scipy.io.mmread(source, spmatrix=False).tocsr()
    with gzip.open(target, "wb", 1) if target.suffix == ".gz" else target.open("wb") as file:
        scipy.io.mmwrite(file, matrix)


def _through_csr(table):
    rows, columns, values = (column.to_numpy() for column in table.columns)
    matrix = sp.csr_array((values, (rows, columns))).tocoo()
    return pa.table([*matrix.coords, matrix.data], table.column_names)


def _copy_edge_list(delimiter):
    def copy(source, target):
        names = pa.csv.ReadOptions(skip_rows=2, column_names=["row", "col", "value"])
        table = pa.csv.read_csv(source, names, pa.csv.ParseOptions(delimiter=delimiter))
        pa.csv.write_csv(_through_csr(table), target, pa.csv.WriteOptions(delimiter=delimiter))

    return copy


def _copy_parquet(source, target):
    pa.parquet.write_table(_through_csr(pa.parquet.read_table(source)), target)


def _copy_dense(source, target):
    np.save(target, sp.csr_array(np.load(source)).toarray())


@dataclass
class Format:
    """A file read to CSR and written again, against the library that users would call."""

    suffix: str
    rival: str
    copy: object

    @property
    def output(self):
        return f"copy.{self.suffix}"

    def _paths(self, folder):
        return folder / f"a.{self.suffix}", folder / self.output

    def prepare(self, folder, size):
        rows, side = ROWS[size], isqrt(ROWS[size] * ENTRIES_A_ROW)
        shape = (side, side, side) if self.suffix == "npy" else (rows, rows, ENTRIES_A_ROW)
        mrmul.write(self._paths(folder)[0], generate.uniform(*shape, seed=7))

    @contextmanager
    def rival_call(self, folder):
        yield lambda: self.copy(*self._paths(folder))

    def python_call(self, folder, comm):
        (source, target), threads = self._paths(folder), _threads(comm)
        return lambda: mrmul.write(target, mrmul.read(source, comm, threads=threads), threads=threads)

    def command(self, folder, comm):
        return ["convert", *self._paths(folder), "--threads", _threads(comm)]

    def count(self, folder, result):
        return mrmul.read(folder / self.output).nnz


def _save_archive(path, a):
    mrmul.write(inner := path.with_name("a.mtx"), a)
    kind = "zip" if path.suffix == ".zip" else "gztar"
    shutil.make_archive(path.with_name("a"), kind, path.parent, inner.name)


def _load_zip(path):
    with zipfile.ZipFile(path) as archive:
        return scipy.io.mmread(archive.open("a.mtx"), spmatrix=False)


def _load_tar(path):
    with tarfile.open(path) as archive:
        return scipy.io.mmread(io.BytesIO(archive.extractfile(archive.next()).read()), spmatrix=False)


def _save_parts(path, a):
    path.mkdir()
    entries = a.tocoo()
    table = pa.table([*entries.coords, entries.data], ["row", "col", "value"])
    for number, part in enumerate(table.to_batches(-(-a.nnz // 8))):
        pa.parquet.write_table(pa.table(part), path / f"part-{number:05}.parquet")


def _load_parts(path):
    rows, columns, values = (column.to_numpy() for column in pa.parquet.read_table(path).columns)
    return sp.coo_array((values, (rows, columns)))


@dataclass
class Download(Format):
    """A container that is only read, and converted to .npz. `copy` loads it."""

    save: object = _save_archive
    output = "copy.npz"

    def prepare(self, folder, size):
        self.save(self._paths(folder)[0], generate.uniform(ROWS[size], ROWS[size], ENTRIES_A_ROW, seed=7))

    @contextmanager
    def rival_call(self, folder):
        source, target = self._paths(folder)
        yield lambda: sp.save_npz(target, self.copy(source).tocsr(), compressed=False)


@dataclass
class BuiltInJob:
    """From files to files, against DuckDB on both cores."""

    name: str
    output_format: str = "text"
    rival, output = "DuckDB", "parts"

    def prepare(self, folder, size):
        pytest.importorskip("duckdb")
        size = TEXT_BYTES[size]
        if self.name == "join":
            for column in "ac":
                jobs_data.table(folder / f"input-{column}.csv", size // 2, column, ord(column))
        elif self.name == "host-size":
            jobs_data.pages(folder / "input.tsv", size)
        else:
            jobs_data.text(folder / "input.txt", size, 500 if self.name == "ngrams" else 12)

    def _inputs(self, folder):
        return sorted(folder.glob("input*"))

    @contextmanager
    def rival_call(self, folder):
        with jobs_peers.duckdb(folder / "scratch", self.output_format) as peer:
            yield lambda: peer[self.name](folder / self.output, *self._inputs(folder))

    def python_call(self, folder, comm):
        job, inputs = BUILT_IN_JOBS[self.name](), self._inputs(folder)
        return lambda: jobs.run(
            job, inputs, folder / self.output, comm=comm, output_format=self.output_format
        )

    def command(self, folder, comm):
        return [
            "run",
            self.name,
            *self._inputs(folder),
            "-o",
            folder / self.output,
            "--output-format",
            self.output_format,
        ]

    def count(self, folder, result):
        if self.output_format == "parquet":
            return len(pa.parquet.read_table(folder / self.output))
        return jobs_data.count_lines(folder / self.output)


_TYPES = ("float64", "float32", "int64", "int32", "bool", "complex128", "complex64")
_SEMIRINGS = ("min_plus", "max_min", "min_second", "or_and", "plus_pair")
CASES = {
    **{f"type-{name}": Product(name) for name in _TYPES},
    **{f"semiring-{name}": Product(options={"semiring": name}) for name in _SEMIRINGS},
    "filter-mask": Product(masked=True),
    "filter-structural": Product(options={"structural": True}, masked=True),
    "filter-complement": Product(options={"complement": True}, masked=True),
    "filter-threshold": Product(options={"threshold": 30}),
    "filter-top_k": Product(options={"top_k": 10}),
    "filter-drop_tolerance": Product(options={"drop_tolerance": 30}),
    "filter-keep_zeros": Product(options={"keep_zeros": True}),
    "nearest-cosine": Search(),
    "nearest-jaccard": Search(options={"metric": "jaccard"}),
    "nearest-labels": Search(labels=True),
    # It has a reducer for each position, so its work grows with the square of the rows.
    "algorithm-naive": Product(options={"algorithm": "naive"}, rows={"tiny": 100, "large": 3200}),
    "algorithm-banded": Product(options={"grid": "4x4"}),
    "algorithm-blocked": Product(options={"grid": "2x2x2"}),
    "algorithm-two-pass": Product(options={"algorithm": "two-pass"}),
    **{
        f"format-{suffix}": Format(suffix, rival, copy)
        for suffix, rival, copy in [
            ("bands", "NumPy", _copy_arrays),
            ("npz", "SciPy", _copy_npz),
            ("npy", "SciPy", _copy_dense),
            ("mtx", "SciPy", _copy_matrix_market),
            ("mtx.gz", "SciPy", _copy_matrix_market),
            ("csv", "PyArrow", _copy_edge_list(",")),
            ("tsv", "PyArrow", _copy_edge_list("\t")),
            ("parquet", "PyArrow", _copy_parquet),
        ]
    },
    "download-tar.gz": Download("tar.gz", "SciPy", _load_tar),
    "download-zip": Download("zip", "SciPy", _load_zip),
    "download-mat": Download(
        "mat",
        "SciPy",
        lambda path: scipy.io.loadmat(path, spmatrix=False)["A"],
        lambda path, a: scipy.io.savemat(path, {"A": a}, do_compression=True),
    ),
    "download-parts": Download("parquet", "PyArrow", _load_parts, _save_parts),
    "job-join-parquet": BuiltInJob("join", "parquet"),
    **{f"job-{name}": BuiltInJob(name) for name in BUILT_IN_JOBS},
}
