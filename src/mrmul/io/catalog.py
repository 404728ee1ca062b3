"""Which module reads or writes a path. Each loads on first use, to spare Numba and PyArrow where possible."""

from __future__ import annotations

import errno
import os
from pathlib import Path
from pkgutil import resolve_name

from mrmul.io.compression import BY_SUFFIX, Compression
from mrmul.io.options import ReadOptions
from mrmul.io.sinks import Sink
from mrmul.io.sources import Source
from mrmul.io.text.splits import TextFile
from mrmul.runtime import nfs

_READERS_BY_MAGIC = {
    b"PK\3\4": "npz:open_npz",
    b"\x93NUMPY": "npy:open_npy",
    b"PAR1": "parquet:ParquetSource",
}
_MATRIX_MARKET = (".mtx", ".mm")
_TEXT_SINKS = {
    **dict.fromkeys(_MATRIX_MARKET, "matrix_market:MatrixMarketSink"),
    ".csv": "edge_list:CsvSink",
    ".tsv": "edge_list:TsvSink",
    **dict.fromkeys((".txt", ".edges"), "edge_list:EdgeListSink"),
}
_BINARY_SINKS = {
    ".npz": "npz_sink:NpzSink",
    ".bands": "bands:BandsSink",
    ".npy": "npy:NpySink",
    ".parquet": "parquet:ParquetSink",
}


def _suffixes(path: Path) -> tuple[str, Compression | None]:
    compression = BY_SUFFIX.get(path.suffix.lower())
    return Path(path.stem if compression else path).suffix.lower(), compression


def open_source(path: Path, options: ReadOptions) -> Source:
    """Open a matrix file. Its content tells the format, whatever its name."""
    nfs.refresh(path)
    if path.is_dir():
        from mrmul.io.formats.bands import BandsSource

        return BandsSource(path)
    if not path.exists():
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(path))
    if not path.is_file():
        raise ValueError(f"{path}: mrmul reads files, not pipes or devices: save the data to a file first")
    with path.open("rb") as file:
        start = file.read(8)
    for magic, reader in _READERS_BY_MAGIC.items():
        if start.startswith(magic):
            return resolve_name(f"{__package__}.formats.{reader}")(path, options)
    if (suffix := _suffixes(path)[0]) in _BINARY_SINKS:
        raise ValueError(
            f"{path}: it does not start as a {suffix} file does: it is damaged, or has the wrong name"
        )
    return _open_text(TextFile(path), suffix, options)


def _open_text(file: TextFile, suffix: str, options: ReadOptions) -> Source:
    from mrmul.io.formats.edge_list import EdgeListSource
    from mrmul.io.formats.matrix_market import BANNER, MatrixMarketSource

    first = next(file.lines(), None)
    is_matrix_market = suffix in _MATRIX_MARKET or (first and BANNER.match(first.text))
    return MatrixMarketSource(file, options) if is_matrix_market else EdgeListSource(file, options)


def sink_for(path: Path) -> tuple[type[Sink], Compression | None]:
    """The writer that a path's suffix asks for, and any compression."""
    suffix, compression = _suffixes(path)
    if name := (_TEXT_SINKS if compression else _TEXT_SINKS | _BINARY_SINKS).get(suffix):
        return resolve_name(f"{__package__}.formats.{name}"), compression
    raise ValueError(
        f"{path}: cannot tell the format from the name: end it in {', '.join(_BINARY_SINKS)}, or in "
        f"{', '.join(_TEXT_SINKS)} with an optional {', '.join(BY_SUFFIX)}"
    )
