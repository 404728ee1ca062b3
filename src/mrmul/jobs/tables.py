"""A job's pairs in Arrow's own types, as other programs read them: a table, or a folder of Parquet files."""

import pickle
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain, pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa
lazy from pyarrow import parquet

from mrmul.io.commit import sync
from mrmul.jobs.columns import holds_tuples, native
from mrmul.jobs.pairs import Batch
from mrmul.runtime import nfs
from mrmul.runtime.comm import Group

_ROW_GROUP_BYTES = 2**23


@contextmanager
def _one_type_a_column() -> Iterator[None]:
    try:
        yield
    except (pa.ArrowInvalid, pa.ArrowTypeError, pa.ArrowNotImplementedError, OverflowError) as error:
        raise ValueError(
            f"the job's keys or values do not fit one Arrow type ({error}). The output format arrow holds any mixture"
        ) from None


@dataclass(frozen=True)
class Columns:
    """The columns of a job's output. With `spreads_value`, each field of a tuple value has its own."""

    names: Sequence[str] = ("key", "value")
    spreads_value: bool = False

    def table(self, batches: Iterable[Batch]) -> pa.Table:
        """The pairs as rows."""
        empty = pa.table([pa.nulls(0)] * len(self.names), list(self.names))
        return _joined([*map(self._rows, batches)] or [empty])

    def _rows(self, batch: Batch) -> pa.Table:
        with _one_type_a_column():
            keys, values = map(native, batch)
        fields = (values.flatten() if holds_tuples(values) else []) if self.spreads_value else [values]
        return pa.table([keys, *fields], list(self.names))


def _joined(tables: Sequence[pa.Table]) -> pa.Table:
    with _one_type_a_column():
        return pa.concat_tables(tables, promote_options="permissive")


def gather_table(group: Group, own: dict[int, pa.Table]) -> pa.Table:
    """Every rank's parts, in order, on every rank. Collective."""
    parts = own
    if group.size > 1:
        # A slice would be pickled with all of its buffer.
        sent = pickle.dumps({number: part.combine_chunks() for number, part in own.items()})
        starts = np.cumsum([0, *group.allgather(len(sent))])
        whole = np.empty(starts[-1], np.uint8)
        whole[starts[group.rank] : starts[group.rank + 1]] = np.frombuffer(sent, np.uint8)
        group.fill_in(whole, starts)
        parts = dict(
            item for low, high in pairwise(starts) for item in pickle.loads(whole[low:high].data).items()
        )
    return _joined([parts[number] for number in sorted(parts)])


@dataclass(frozen=True)
class Parquet:
    """The output format that writes each part as a Parquet file."""

    columns: Columns = Columns()

    def __call__(self, path: Path, batches: Iterable[Batch]) -> None:
        _write(path, map(self.columns.table, _row_groups(batches)))


def _row_groups(batches: Iterable[Batch]) -> Iterator[list[Batch]]:
    """At least one, which is empty only if there are no pairs."""
    held: list[Batch] = []
    size = 0
    for batch in batches:
        if size > _ROW_GROUP_BYTES:
            yield held
            held, size = [], 0
        held.append(batch)
        size += batch[0].nbytes + batch[1].nbytes
    yield held


def _write(path: Path, tables: Iterator[pa.Table]) -> None:
    """Write tables to a new file. If one needs wider types, such as floats after integers, it begins again."""
    first = next(tables)
    with _one_type_a_column(), parquet.ParquetWriter(path, first.schema, write_page_checksum=True) as writer:
        for table in chain([first], tables):
            if (table := _joined([first[:0], table])).schema != first.schema:
                break
            if len(table):
                writer.write_table(table)
        else:
            return
    _rewrite(path, table.schema, chain([table], tables))


def _rewrite(path: Path, schema: pa.Schema, more: Iterable[pa.Table] = ()) -> None:
    with parquet.ParquetFile(path) as file:
        path.unlink()  # it may be a link to a checkpoint's file
        _write(
            path, chain([schema.empty_table()], map(file.read_row_group, range(file.num_row_groups)), more)
        )


def unify_parts(group: Group, folder: Path, is_durable: bool) -> None:
    """Give all the Parquet parts in a folder the same types, since readers go by the first. Collective."""
    group.barrier()
    nfs.refresh(folder)
    own = {
        path: parquet.read_schema(path) for path in sorted(folder.glob("part-*"))[group.rank :: group.size]
    }
    schemas = chain.from_iterable(group.allgather(list(dict.fromkeys(own.values()))))
    widest = _joined([schema.empty_table() for schema in dict.fromkeys(schemas)]).schema
    for path in (path for path, schema in own.items() if schema != widest):
        _rewrite(path, widest)
        if is_durable:
            sync(path)
