"""A table in memory as a job's input. It is cut and read as an Arrow file would be."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Protocol, Self

import pyarrow as pa
from isal.isal_zlib import crc32

from mrmul.io.formats.parquet_file import RowGroup
from mrmul.jobs.columns import as_column
from mrmul.jobs.inputs.files import ARROW_MAGIC, InputFile
from mrmul.runtime.comm import Group

_ROWS_A_GROUP, _ROWS_SUMMED_AT_ONCE = 2**8, 2**18


class Table(Protocol):
    """A table of Arrow, pandas, Polars or DuckDB."""

    def __arrow_c_stream__(self, requested_schema: object = None) -> object: ...


@dataclass(frozen=True)
class InputTable(InputFile):
    """Its row groups are equal runs of rows, however the table is chunked."""

    table: pa.Table = field(default=None, compare=False, repr=False)

    @classmethod
    def of(cls, group: Group, given: Table, source: int) -> Self:
        """The run's input number `source`, which every rank has. Collective."""
        table = pa.table(given)
        size = group.on_first(lambda: max(table.nbytes, 1))  # a file of no bytes is skipped
        made = cls(Path(f"table {source + 1}"), size, source, table, magic=ARROW_MAGIC)
        if group.size > 1 and not group.is_same(made.checksum):
            raise ValueError(
                f"the ranks have different rows or columns in {made.path}. Give every rank the whole table, of "
                "which it maps a share, or write each one's rows to a Parquet file, and give their folder"
            )
        return made

    @property
    def schema(self) -> pa.Schema:
        return self.table.schema

    @cached_property
    def checksum(self) -> int:
        """Of the names, the types and the rows."""
        checksum = crc32(str(self.schema.remove_metadata()).encode())
        for row in range(0, len(self.table), _ROWS_SUMMED_AT_ONCE):
            # A copy has nothing of the rows beside it in its buffers.
            rows = pa.concat_arrays([as_column(self.table[row : row + _ROWS_SUMMED_AT_ONCE])])
            checksum = crc32(pa.RecordBatch.from_struct_array(rows).serialize(), checksum)
        return checksum

    def row_groups(self) -> list[RowGroup]:
        rows = len(self.table)
        counts = (min(_ROWS_A_GROUP, rows - row) for row in range(0, rows, _ROWS_A_GROUP))
        return [RowGroup(count, self.size * count // rows) for count in counts]

    def batches(self, size: int, groups: Sequence[int]) -> Iterator[pa.RecordBatch]:
        """The rows of consecutive groups, `size` at a time."""
        rows = self.table.slice(min(groups, default=0) * _ROWS_A_GROUP, len(groups) * _ROWS_A_GROUP)
        for row in range(0, len(rows), size):
            yield from rows[row : row + size].combine_chunks().to_batches()
