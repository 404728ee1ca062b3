"""Triplets in Parquet."""

from __future__ import annotations

import json
import os
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from scipy.sparse import csr_array

from mrmul.io.formats.column_names import choose_columns, column_names, kind_column
from mrmul.io.formats.triplets import GRAPH_KINDS, TripletSource
from mrmul.io.options import ReadOptions
from mrmul.io.sinks import Sink, Target
from mrmul.io.sources import CHUNK_ENTRIES, Chunk, Entries, Shape, dealt, index_type, value_type
from mrmul.io.text.statements import Statement
from mrmul.matrix.scipy_csr import entries_between

_SHAPE_KEY, _CHECKSUM_KEY = b"mrmul.shape", b"mrmul.checksum"
_GROUP_ENTRIES = 2**19


def _damage(path: Path, cause: object) -> ValueError:
    return ValueError(f"{path}: the Parquet file is damaged or cut short: {cause}")


@contextmanager
def _refusing_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError, json.JSONDecodeError, UnicodeError, TypeError) as error:
        raise _damage(path, error) from None


def _checksum(of_entries: int, shape: Shape | None, dtype: np.dtype) -> bytes:
    """The checksum of a whole matrix. Parquet's own cover only the pages' data, not their headers or the footer."""
    return b"%016x" % ((of_entries + zlib.crc32(f"{json.dumps(shape)} {dtype}".encode())) % 2**64)


def _raw_footer(path: Path) -> bytes:
    with path.open("rb") as file:
        file.seek(-8, os.SEEK_END)
        size = int.from_bytes(file.read(4), "little")
        file.seek(-8 - size, os.SEEK_END)
        return file.read(size)


class ParquetSource(TripletSource):
    """Ranks take runs of row groups. Ids and repeats mean what they do in an edge list."""

    description = "Parquet triplets"

    def __init__(self, path: Path, options: ReadOptions) -> None:
        self.path = path
        with _refusing_damage(path):
            self._file = pq.ParquetFile(
                path, buffer_size=2**20, pre_buffer=False, page_checksum_verification=True
            )
            schema, footer = self._file.schema_arrow, self._file.metadata.metadata or {}
            names = [name for name in schema.names if not name.startswith("__index_level_")]
            self._kind_names = [names[k] for k in [kind_column(names)] if k is not None]
            shape = json.loads((schema.metadata or {}).get(_SHAPE_KEY, "null"))
            stated = Statement.of_matrix(*shape) if shape else Statement(self._first_kind())
        # One wrong bit can make the footer's whole list of keys pass for something else.
        if not shape and _SHAPE_KEY not in footer and _SHAPE_KEY in _raw_footer(path):
            raise _damage(path, "its metadata cannot be read")
        self.adopt(stated, options)
        chosen = choose_columns(path, names, len(names), options.columns, stated.kind in GRAPH_KINDS)
        self._names = [names[k] for k in chosen]
        self._checksum = footer.get(_CHECKSUM_KEY) if self._names == names else None
        parts = [self._column_type(schema.field(name)) for name in self._names][2:]
        self.dtype = np.result_type(*parts, np.complex64) if len(parts) == 2 else (*parts, np.dtype(float))[0]

    def _first_kind(self) -> str | None:
        """What a column like Gephi's Type calls the first edge."""
        batch = next(self._file.iter_batches(1, columns=self._kind_names), None) if self._kind_names else None
        kind = self._kinds(batch)[0].as_py() if batch else None
        return kind if kind in GRAPH_KINDS else None

    def _kinds(self, batch: pa.RecordBatch) -> pa.Array:
        return pc.utf8_lower(pc.utf8_trim_whitespace(batch[self._kind_names[0]].cast(pa.string()))).fill_null(
            ""
        )

    def _column_type(self, field: Any) -> np.dtype:
        if not (
            pa.types.is_integer(field.type) or pa.types.is_floating(field.type) or field.type == pa.bool_()
        ):
            raise ValueError(
                f"{self.path}: the column {field.name!r} holds {field.type}, not integers or floats"
            )
        return value_type(self.path, pa.array([], field.type).to_numpy(zero_copy_only=False).dtype)

    def chunks(self, rank: int, ranks: int) -> Iterator[Chunk]:
        sizes = [self._file.metadata.row_group(group).num_rows for group in range(self._file.num_row_groups)]
        starts, mine = [0, *accumulate(sizes)], dealt(len(sizes), rank, ranks)
        names = list(dict.fromkeys(self._names + self._kind_names))
        for group in mine:
            start = starts[group]
            with _refusing_damage(self.path):
                for batch in self._file.iter_batches(CHUNK_ENTRIES, [group], names, use_threads=False):
                    share = len(batch) / max(1, starts[mine.stop] - starts[mine.start])
                    yield Chunk(start, share, partial(self._entries, batch, start))
                    start += len(batch)
            if start != starts[group + 1]:
                raise _damage(self.path, f"row group {group + 1} does not have its {sizes[group]:,} rows")

    def _error(self, entry: int, cause: str) -> ValueError:
        return ValueError(f"{self.path}, row {entry + 1}: {cause}")

    def _entries(self, batch: Any, start: int) -> Entries:
        def refuse(k: int, cause: str) -> ValueError:
            return self._error(start + k, cause)

        if self._kind_names:
            self.check_kinds(pc.equal(self._kinds(batch), "undirected").to_pylist(), refuse)
        columns = []
        for position, name in enumerate(self._names):
            if batch[name].null_count:
                raise refuse(batch[name].is_null().index(True).as_py(), f"{name!r} has no value")
            columns.append(column := batch[name].to_numpy(zero_copy_only=False))
            if position < 2 and column.dtype.kind == "f":
                for k in np.flatnonzero(~np.isfinite(column) | (column != np.floor(column))).tolist():
                    raise refuse(k, f"the id {column[k]} is not a whole number")
        values = columns[2].astype(self.dtype) if len(columns) > 2 else np.ones(len(batch))
        if len(columns) == 4:
            values.imag = columns[3]
        return self.entries_of(columns[:2], values, refuse)

    def tally(self, entries: Entries) -> Counter[str]:
        tally = super().tally(entries)
        tally["checksum"] = entries.checksum() if self._checksum else 0
        return tally

    def settle(self, tally: Counter[str]) -> None:
        if self._checksum and self._checksum != _checksum(tally["checksum"], self._stated.shape, self.dtype):
            raise _damage(self.path, "its entries do not match their checksum")
        super().settle(tally)

    def repeat_error(self, first: int, second: int) -> ValueError:
        chunk = next(chunk for chunk in self.chunks(0, 1) if second < chunk.number + chunk.read().rows.size)
        edge = [int(ids[second - chunk.number]) + self._base for ids in chunk.read()[:2]]
        return self._error(second, self.repeat_cause(edge, f"row {first + 1}"))


class ParquetSink(Sink):
    """Each rank writes a part, and rank 0 joins the parts, one row group at a time."""

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        part = np.zeros(0, target.dtype).real.dtype
        names, ids = column_names(target.dtype), index_type(max(target.shape))
        fields = [(name, pa.from_numpy_dtype(ids if k < 2 else part)) for k, name in enumerate(names)]
        self._schema = pa.schema(fields, {_SHAPE_KEY: json.dumps(target.shape)})
        self._writer = self._writer_of(self._part(target.rank))
        self._of_entries = 0

    def _part(self, rank: int) -> Path:
        return self.target.draft.folder / f"part-{rank}"

    def _writer_of(self, path: Path) -> Any:
        return pq.ParquetWriter(path, self._schema, use_dictionary=False, write_page_checksum=True)

    def _sign(self, writer: pq.ParquetWriter, of_entries: int) -> None:
        # Outside the schema, so that a program that edits the table does not copy the checksum.
        writer.add_key_value_metadata(
            {_CHECKSUM_KEY: _checksum(of_entries, self.target.shape, self.target.dtype)}
        )

    @classmethod
    def bytes_per_entry(cls, dtype: np.dtype) -> int:
        return 2 * (dtype.itemsize + 5)

    def add(self, first_row: int, rows: csr_array) -> None:
        for start in range(0, rows.nnz, _GROUP_ENTRIES):
            *ids, values = entries_between(rows, first_row, start, min(rows.nnz, start + _GROUP_ENTRIES))
            values = values.astype(self.target.dtype, copy=False)
            self._of_entries += Entries(ids[0], ids[1], values).checksum()
            parts = [values.real, values.imag] if values.dtype.kind == "c" else [values]
            self._writer.write_table(pa.table([*ids, *parts], schema=self._schema))

    def summary(self) -> int:
        self._sign(self._writer, self._of_entries)
        return self._of_entries

    def seal(self, summaries: Sequence[Any], receipts: Sequence[Any]) -> None:
        if len(summaries) == 1:
            self._part(0).rename(self.target.draft.whole)
            return
        with self._writer_of(self.target.draft.whole) as writer:
            self._sign(writer, sum(summaries))
            for rank in range(len(summaries)):
                with pq.ParquetFile(self._part(rank), page_checksum_verification=True) as part:
                    for group in range(part.num_row_groups):
                        writer.write_table(part.read_row_group(group))
                self._part(rank).unlink()

    def close(self) -> None:
        self._writer.close()
