"""Reading Parquet with checks for damage, for matrices and for the inputs of jobs."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
lazy from pyarrow import parquet  # It is slow to import, and most jobs read only text.


class RowGroup(NamedTuple):
    """The rows and the uncompressed bytes of a row group."""

    rows: int
    size: int


class ParquetReader:
    """A Parquet file, or a folder of parts, that is read in bounded memory, with its page checksums verified."""

    def __init__(self, source: Path | pa.NativeFile, verifies_pages: bool = True) -> None:
        self._open = partial(
            parquet.ParquetFile,
            buffer_size=2**20,
            pre_buffer=False,
            page_checksum_verification=verifies_pages,
        )
        self._parts = _parts_in(source) if isinstance(source, Path) and source.is_dir() else [source]
        self._first = self._open(self._parts[0])
        self.schema, self.footer = self._first.schema_arrow, self._first.metadata
        footers = [self.footer, *map(parquet.read_metadata, self._parts[1:])]
        for path, footer in zip(self._parts, footers, strict=True):
            if not footer.schema.equals(self.footer.schema):
                raise ValueError(f"{path} has other columns than {self._parts[0]}")
        self.is_one_file = len(footers) == 1
        self._groups = [
            (part, at, footer) for part, footer in enumerate(footers) for at in range(footer.num_row_groups)
        ]
        self.all_groups = range(len(self._groups))

    @property
    def data_columns(self) -> list[str]:
        """The names of the columns, less those in which pandas saves an unnamed index."""
        return [name for name in self.schema.names if not name.startswith("__index_level_")]

    def row_groups(self) -> list[RowGroup]:
        """List the row groups, as the footers declare them."""
        groups = (footer.row_group(at) for _, at, footer in self._groups)
        return [RowGroup(group.num_rows, group.total_byte_size) for group in groups]

    def batches(
        self, size: int, groups: Sequence[int], columns: list[str] | None = None
    ) -> Iterator[pa.RecordBatch]:
        """Yield the rows of some row groups, `size` at a time."""
        for part, alike in groupby((self._groups[group] for group in groups), itemgetter(0)):
            file, own = self._open(self._parts[part]) if part else self._first, [at for _, at, _ in alike]
            missing = sum(file.metadata.row_group(at).num_rows for at in own)
            for batch in file.iter_batches(size, own, columns, use_threads=False):
                missing -= len(batch)
                yield batch
            if missing:  # No checksum covers a page's header, and a page of an unknown type is skipped.
                raise pa.ArrowInvalid("its pages do not hold the rows that its footer declares")


def _parts_in(folder: Path) -> list[Path]:
    """Spark and Hadoop hide what is no data behind _ or a point."""
    parts = sorted(path for path in folder.iterdir() if not path.name.startswith(("_", ".")))
    for other in (path for path in parts if path.suffix != ".parquet" or not path.is_file()):
        raise ValueError(f"{folder} must hold only Parquet parts, but has {other.name}")
    if not parts:
        raise ValueError(f"{folder} holds no Parquet parts")
    return parts
