"""Reading Parquet with checks for damage, for matrices and for the inputs of jobs."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
lazy from pyarrow import parquet  # It is slow to import, and most jobs read only text.


class RowGroup(NamedTuple):
    """The rows and the uncompressed bytes of a row group."""

    rows: int
    size: int


class ParquetReader:
    """A Parquet file that is read in bounded memory, with its page checksums verified."""

    def __init__(self, source: Path | pa.NativeFile, verifies_pages: bool = True) -> None:
        self._file = parquet.ParquetFile(
            source, buffer_size=2**20, pre_buffer=False, page_checksum_verification=verifies_pages
        )
        self.schema, self.footer = self._file.schema_arrow, self._file.metadata

    def row_groups(self) -> list[RowGroup]:
        """List the row groups, as the footer declares them."""
        groups = map(self.footer.row_group, range(self.footer.num_row_groups))
        return [RowGroup(group.num_rows, group.total_byte_size) for group in groups]

    def batches(
        self, size: int, groups: Sequence[int], columns: list[str] | None = None
    ) -> Iterator[pa.RecordBatch]:
        """Yield the rows of some row groups, `size` at a time."""
        missing = sum(self.footer.row_group(at).num_rows for at in groups)
        for batch in self._file.iter_batches(size, groups, columns, use_threads=False) if groups else ():
            missing -= len(batch)
            yield batch
        if missing:  # No checksum covers a page's header, and a page of an unknown type is skipped.
            raise pa.ArrowInvalid("its pages do not hold the rows that its footer declares")
