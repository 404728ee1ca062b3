"""The .bands folder: a manifest, and three .npy files for each band of rows."""

import errno
import json
from bisect import bisect_right
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import lru_cache, partial
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike
from scipy.sparse import csr_array

from mrmul.io.atomic import link_durably
from mrmul.io.commit import HIDDEN, FolderFormat, settle
from mrmul.io.damage import Digest, refusing
from mrmul.io.formats.arrays import HEADER_BYTES, OpenFile, StoredArray, npy_header
from mrmul.io.formats.checksums import BlockSums, VerifiedFile
from mrmul.io.formats.stored_csr import StoredCsr, read_rows
from mrmul.io.output_file import BLOCK_BYTES, OutputFile, share_out
from mrmul.io.sinks import FileSink, Target
from mrmul.io.sources import RowSource
from mrmul.matrix.coo import Shape, checked_shape, index_type, value_type
from mrmul.runtime.records import Record, record_checksum

KIND, VERSION, MANIFEST = "mrmul.bands", 1, "manifest.json"
_ARRAYS = ("indptr", "indices", "data")
_OPEN_BANDS = 64


def _refusing_damage(folder: Path) -> AbstractContextManager[None]:
    errors = KeyError, TypeError, ValueError, OverflowError, AttributeError
    return refusing(f"{folder}: its {MANIFEST} is damaged", *errors)


def _read_manifest(folder: Path) -> Record:
    if not (folder / MANIFEST).exists():
        raise ValueError(f"{folder}: it has no {MANIFEST}, so it is not a .bands folder")
    with _refusing_damage(folder):
        manifest = json.loads((folder / MANIFEST).read_bytes())
    if not isinstance(manifest, dict) or manifest.get("format") != KIND:
        raise ValueError(f"{folder}: its {MANIFEST} is not that of a .bands folder")
    return manifest


def _listed_files(folder: Path) -> list[str]:
    """Name the files in a folder that belong to the matrix: the manifest, and those that it lists."""
    if not (folder / MANIFEST).exists():
        return []
    manifest = _read_manifest(folder)
    with _refusing_damage(folder):
        listed = {band[array] for band in manifest["bands"] for array in _ARRAYS}
    return [MANIFEST, *(path.name for path in folder.iterdir() if path.name in listed)]


class _ListedFile(NamedTuple):
    name: str
    checksums: tuple[int, ...] | None

    def open(self, folder: Path) -> StoredArray:
        path = folder / self.name
        return StoredArray(
            path, OpenFile(path) if self.checksums is None else VerifiedFile(path, self.checksums)
        )


class _ListedBand(NamedTuple):
    rows: int
    nnz: int
    files: tuple[_ListedFile, ...]


def _listed_band(band: Record) -> _ListedBand:
    files = []
    for array in _ARRAYS:
        sums = band.get("crc32", {}).get(array)
        files.append(_ListedFile(Path(band[array]).name, None if sums is None else tuple(map(int, sums))))
    return _ListedBand(int(band["rows"]), int(band["nnz"]), tuple(files))


def _open_band(folder: Path, columns: int, dtype: np.dtype, band: _ListedBand) -> StoredCsr:
    indptr, indices, data = (file.open(folder) for file in band.files)
    where = folder / band.files[0].name
    stored = StoredCsr(where, (band.rows, columns), indptr, indices, data)
    if stored.dtype != dtype or stored.offsets(band.rows, band.rows)[0] != band.nnz:
        raise ValueError(
            f"{where}: the band does not hold the {band.nnz:,} entries of {dtype} that the manifest says"
        )
    return stored


class BandsSource(RowSource):
    """Reads any row block of a .bands folder, whatever the bands that it was written in."""

    description = f".bands, version {VERSION}"

    def __init__(self, path: Path) -> None:
        settle(path)
        self.path, manifest = path, _read_manifest(path)
        if (version := manifest.get("version")) != VERSION:
            raise ValueError(
                f"{path}: it has version {version}, and this mrmul reads .bands version {VERSION}"
            )
        with _refusing_damage(path):
            self.shape = checked_shape("shape", manifest["shape"])
            self.dtype = value_type("dtype", np.dtype(manifest["dtype"]))
            self._bands = [_listed_band(band) for band in manifest["bands"]]
        self._row_starts = [0, *accumulate(band.rows for band in self._bands)]
        self._entry_starts = [0, *accumulate(band.nnz for band in self._bands)]
        if self._row_starts[-1] != self.shape[0] or self._row_starts != sorted(self._row_starts):
            raise ValueError(f"{path}: its bands do not add up to its {self.shape[0]:,} rows")
        if (checksum := manifest.pop("checksum", None)) not in (None, record_checksum(manifest)):
            raise ValueError(f"{path}: its {MANIFEST} is damaged: it does not have its checksum, {checksum}")
        self._open = lru_cache(_OPEN_BANDS)(partial(_open_band, path.absolute(), self.shape[1], self.dtype))

    def entries_before(self, row: int) -> int:
        number = bisect_right(self._row_starts, row) - 1
        within = row - self._row_starts[number]
        inside = int(self._open(self._bands[number]).offsets(within, within)[0]) if within else 0
        return self._entry_starts[number] + inside

    def rows(self, first: int, stop: int, threads: int) -> csr_array:
        numbers = range(bisect_right(self._row_starts, first) - 1, bisect_right(self._row_starts, stop - 1))
        parts = (self._part(number, first, stop) for number in numbers)
        shape, nnz = (stop - first, self.shape[1]), self.entries_before(stop) - self.entries_before(first)
        return read_rows(self.path, parts, shape, nnz, self.dtype, "sum", threads)

    def _part(self, number: int, first: int, stop: int) -> tuple[StoredCsr, np.ndarray]:
        band, start = self._open(self._bands[number]), self._row_starts[number]
        return band, band.offsets(max(first - start, 0), min(stop - start, band.shape[0]))


class BandWriter:
    """Appends row blocks to the three files of one band."""

    def __init__(self, path_of: Callable[[str], Path], shape: Shape, dtype: np.dtype, threads: int) -> None:
        """`path_of` gives a file's path from its suffix, such as `data.npy`."""
        self._paths = {array: path_of(f"{array}.npy") for array in _ARRAYS}
        self._types: dict[str, DTypeLike] = {
            "indptr": np.int64,
            "indices": index_type(max(shape)),
            "data": dtype,
        }
        self._threads = threads
        self._counts, self._sums = dict.fromkeys(_ARRAYS, 0), {array: BlockSums() for array in _ARRAYS}
        self._files: dict[str, OutputFile] = {}

    def add(self, rows: csr_array) -> None:
        """Append a row block in canonical form."""
        for array in _ARRAYS[len(self._files) :]:
            self._files[array] = OutputFile(self._paths[array])
        ends = np.add(rows.indptr[bool(self._counts["indptr"]) :], self._counts["data"], dtype=np.int64)
        given = {"data": rows.data, "indices": rows.indices, "indptr": ends}
        arrays = {array: np.ascontiguousarray(items, self._types[array]) for array, items in given.items()}
        writes = [partial(self._append, *item) for item in arrays.items()]
        sums = [partial(self._sums[array].append, items) for array, items in arrays.items()]
        share_out([*writes, *sums], self._threads if rows.data.nbytes > BLOCK_BYTES else 1)

    def _append(self, array: str, items: np.ndarray) -> None:
        self._files[array].write_at(items, HEADER_BYTES + self._counts[array] * items.itemsize)
        self._counts[array] += items.size

    def finish(self, durable: bool = False) -> Record:
        """Complete the files, and return the band's record for the manifest: an empty one if no rows came."""
        checksums = {}
        for array, file in self._files.items():
            file.write_at(header := npy_header(self._types[array], (self._counts[array],)), 0)
            file.finish(durable)
            checksums[array] = self._sums[array].finish(header)
        names = {array: path.name for array, path in self._paths.items()}
        sizes = {"rows": self._counts["indptr"] - 1, "nnz": self._counts["data"]}
        return checksums and {**sizes, **names, "crc32": checksums}

    @property
    def checksums(self) -> dict[Path, int]:
        """The CRC-32 of each whole file, once it is finished."""
        return {self._paths[array]: Digest.joined(self._sums[array].blocks).crc for array in self._files}

    def close(self) -> None:
        """Release the files."""
        for file in self._files.values():
            file.close()


def write_manifest(folder: Path, shape: Shape, dtype: np.dtype, bands: Sequence[Record]) -> None:
    """Write the manifest that makes a .bands folder of one that holds these bands' files."""
    manifest = {
        "format": KIND,
        "version": VERSION,
        "shape": shape,
        "dtype": dtype.name,
        "nnz": sum(band["nnz"] for band in bands),
        "bands": bands,
    }
    (folder / MANIFEST).write_text(
        json.dumps({**manifest, "checksum": record_checksum(manifest)}, indent=1) + "\n"
    )


def link_band(band: Record, source: Path, target: Path) -> None:
    """Link or copy a band's files into the folder `target`, and wait until they are on disk."""
    link_durably({target / name: source / name for name in (Path(band[array]).name for array in _ARRAYS)})


class BandsSink(FileSink[Record, None]):
    """Writes a .bands folder with one band for each rank. A rank's summary is its record for the manifest."""

    layout = FolderFormat(MANIFEST, _listed_files, marker_lists_files=True)

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        # Names differ from run to run, so that a reader of a replaced folder cannot mix old and new.
        stem = f"{target.rank:05}-{target.draft.name}"
        self._band = BandWriter(
            lambda suffix: target.draft.whole / f"{stem}.{suffix}", target.shape, target.dtype, target.threads
        )

    @classmethod
    def check_path(cls, path: Path) -> None:
        if not path.exists():
            return
        names = (
            {item.name for item in path.iterdir()} - {*_listed_files(path)} if path.is_dir() else [path.name]
        )
        foreign = sorted(name for name in names if not name.startswith(HIDDEN))
        if foreign:
            cause = f"it is not just a .bands folder (found {foreign[0]}), so mrmul will not replace it"
            raise FileExistsError(errno.EEXIST, cause, str(path))

    @classmethod
    def bytes_per_entry(cls, dtype: np.dtype) -> int:
        return dtype.itemsize + 4

    def add(self, first_row: int, rows: csr_array) -> None:
        self._band.add(rows)

    def summary(self) -> Record:
        return self._band.finish(self.target.draft.is_durable)

    def seal(self, summaries: Sequence[Record], receipts: Sequence[None]) -> None:
        target = self.target
        write_manifest(target.draft.whole, target.shape, target.dtype, [band for band in summaries if band])

    def close(self) -> None:
        self._band.close()
