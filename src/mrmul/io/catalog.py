"""Choosing the format that reads or writes a path.

The text formats load Numba and Parquet loads PyArrow, which is slow, so they are imported only when needed.
"""

import errno
import os
from pathlib import Path

from mrmul.io.compression import BY_SUFFIX, Compression
from mrmul.io.formats.bands import BandsSink, BandsSource
from mrmul.io.formats.npy import NpySink, open_npy
from mrmul.io.formats.npz import NpzSink, open_npz
from mrmul.io.options import ReadOptions
from mrmul.io.sinks import FileSink
from mrmul.io.sources import Source
from mrmul.io.text.containers import (
    in_plain_spelling,
    is_tar,
    is_zip_of_text,
    only_matrix,
    refuse_other_formats,
)
from mrmul.io.text.splits import TextFile
from mrmul.runtime import nfs
lazy from mrmul.io.formats.edge_list import CsvSink, EdgeListSink, EdgeListSource, TsvSink
lazy from mrmul.io.formats.labelled import ParquetTable, Table
lazy from mrmul.io.formats.labelled_list import LabelledCsvSink, LabelledList, LabelledListSink
lazy from mrmul.io.formats.matlab import MatlabSource
lazy from mrmul.io.formats.matrix_market import BANNER, MatrixMarketSink, MatrixMarketSource
lazy from mrmul.io.formats.parquet import ParquetSink, ParquetSource

_ZIP = b"PK\3\4"
_MATRIX_MARKET = (".mtx", ".mm")
_TEXT = (*_MATRIX_MARKET, ".csv", ".tsv", ".txt", ".edges")
_BINARY = (".npz", ".bands", ".npy", ".parquet")


def _suffixes(path: Path) -> tuple[str, Compression | None]:
    compression = BY_SUFFIX.get(path.suffix.lower())
    return Path(path.stem if compression else path).suffix.lower(), compression


def _located(path: Path) -> TextFile | None:
    """The file that holds a matrix: the one named, or that of a 10x folder. None for any other folder."""
    nfs.refresh(path)
    if path.is_dir():
        found = [path / name for name in ("matrix.mtx.gz", "matrix.mtx") if (path / name).is_file()]
        return TextFile.at(found[0]) if found and not (path / "manifest.json").exists() else None
    if not path.exists():
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(path))
    if not path.is_file():
        raise ValueError(f"{path}: mrmul reads files, not pipes or devices: save the data to a file first")
    file = TextFile.at(path)
    if _suffixes(path)[0] in _BINARY:
        return file
    is_zip = file.magic.startswith(_ZIP) and is_zip_of_text(file)
    return only_matrix(file, is_zip) if is_zip or is_tar(file) else file


def may_be_table(path: Path) -> bool:
    """Whether, going by its name, a file may be a list or a Parquet table."""
    suffix = _suffixes(path)[0]
    return suffix == ".parquet" or suffix not in (*_BINARY, *_MATRIX_MARKET, ".mat")


def _is_parquet(path: Path, file: TextFile | None) -> bool:
    return file.magic.startswith(b"PAR1") if file else any(path.glob("*.parquet"))


def open_table(path: Path, options: ReadOptions) -> Table:
    """Open a file whose ids are labels."""
    if _is_parquet(path, file := _located(path)):
        return ParquetTable(path)
    if file is None or not may_be_table(path) or _has_banner(file):
        raise ValueError(f"{path} has no labels: only lists and Parquet tables do")
    return LabelledList(_as_list(file), options)


def open_source(path: Path, options: ReadOptions) -> Source:
    """Open a matrix file. Its content tells the format, whatever its name."""
    if _is_parquet(path, file := _located(path)):
        return ParquetSource(path, options)
    if file is None:
        return BandsSource(path)
    if file.magic.startswith(_ZIP):
        return open_npz(path, options)
    if file.magic.startswith(b"\x93NUMPY"):
        return open_npy(path, options)
    if file.magic.startswith((b"MATLAB 5", b"MATLAB 7")):
        return MatlabSource(path, options)
    if (suffix := _suffixes(file.path)[0]) in _BINARY:
        raise ValueError(
            f"{path}: it does not start as a {suffix} file does: it is damaged, or has the wrong name"
        )
    if suffix in _MATRIX_MARKET or _has_banner(file):
        return MatrixMarketSource(file, options)
    return EdgeListSource(_as_list(file), options)


def _as_list(file: TextFile) -> TextFile:
    refuse_other_formats(file)
    return in_plain_spelling(file)


def _has_banner(file: TextFile) -> bool:
    return bool((first := next(file.lines(), None)) and BANNER.match(first.text))


def sink_for(path: Path, has_labels: bool = False) -> tuple[type[FileSink], Compression | None]:
    """Choose the writer, and any compression, by the suffixes of an output's name."""
    suffix, compression = _suffixes(path)
    if has_labels and suffix in (*_MATRIX_MARKET, *_BINARY) and suffix != ".parquet":
        raise ValueError(
            f"{path}: a {suffix} file cannot hold labels: end the name in .csv, .tsv or .parquet"
        )
    if has_labels and suffix in _TEXT:
        return LabelledCsvSink if suffix == ".csv" else LabelledListSink, compression
    if suffix in _TEXT:
        edge_list = {".csv": CsvSink, ".tsv": TsvSink}.get(suffix, EdgeListSink)
        return MatrixMarketSink if suffix in _MATRIX_MARKET else edge_list, compression
    if compression or suffix not in _BINARY:
        raise ValueError(
            f"{path}: cannot tell the format from the name: end it in {', '.join(_BINARY)}, or in "
            f"{', '.join(_TEXT)} with an optional {', '.join(BY_SUFFIX)}"
        )
    if suffix == ".parquet":
        return ParquetSink, None
    sinks: dict[str, type[FileSink]] = {".npz": NpzSink, ".bands": BandsSink, ".npy": NpySink}
    return sinks[suffix], None
