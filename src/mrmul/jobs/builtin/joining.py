"""The natural join of R(A, B) and S(B, C). In input order, a key has R's rows and then S's."""

import pickle
import tempfile
from collections.abc import Iterator, Sequence
from itertools import groupby, islice
from operator import itemgetter

import numpy as np
import pyarrow as pa

from mrmul.jobs.builtin.relations import Relations
from mrmul.jobs.columns import tuples
from mrmul.jobs.inputs import Csv
from mrmul.jobs.job import Job
from mrmul.jobs.rearranging import take

_BYTES_AT_ONCE = 2**22
_ROWS_AT_ONCE = 2**12


def join(on: str | Sequence[str] = (), csv: Csv | None = None) -> Job:
    """Make the job that joins two tables R and S, each CSV, TSV, Arrow or Parquet.

    A row of the result has R's columns and then S's others: the first as the key, and a tuple of the rest as the
    value. `on` names the columns to match, by default all that the tables share. `csv` says how to read text.
    With no header, R's last column is matched with S's first.
    """
    source = Relations(csv or Csv(), [on] if isinstance(on, str) else list(on))
    return Job(input_format=source, reduce_batches=_join_keys, reduce=_join_huge_key)


def _join_keys(keys: pa.Array, groups: pa.Array) -> Iterator[tuple[pa.Array, pa.Array, np.ndarray]]:
    """Pair each key's rows of S with its rows of R, a bounded number of pairs at a time."""
    rows, bounds = groups.values, groups.offsets.to_numpy()
    in_s, *fields = rows.flatten()
    s_counts = np.add.reduceat(in_s.to_numpy(), bounds[:-1], dtype=np.int64)
    r_counts = np.diff(bounds) - s_counts
    matches = np.concatenate([[0], np.cumsum(r_counts * s_counts)])
    step = max(1, _BYTES_AT_ONCE * len(rows) // (rows.nbytes + 8 * len(rows)))
    for start in range(0, matches[-1], step):
        end = min(start + step, matches[-1])
        key = np.repeat(np.arange(len(keys)), np.diff(matches.clip(start, end)))
        s_row, r_row = np.divmod(np.arange(start, end) - matches[key], r_counts[key])
        chosen = {"r": bounds[key] + r_row, "s": bounds[key] + r_counts[key] + s_row}
        first, *rest = (
            take(field, chosen[name[0]]) for field, name in zip(fields, rows.type.names[1:], strict=True)
        )
        yield first, tuples(rest) if rest else pa.nulls(len(first)), key


def _join_huge_key(key: object, rows: Iterator[dict[str, object]]) -> Iterator[tuple[object, object]]:
    """Join the rows of a key too large for memory. R's rows wait in a file, which is read for each row of S."""
    blocks = 0
    with tempfile.SpooledTemporaryFile(_BYTES_AT_ONCE) as waiting:
        for in_s, run in groupby(rows, itemgetter("in_s")):
            cells = (
                [cell for name, cell in row.items() if name[0] == ("s" if row["in_s"] else "r")]
                for row in run
            )
            while not in_s and (block := list(islice(cells, _ROWS_AT_ONCE))):
                pickle.dump(block, waiting)
                blocks += 1
            for s_cells in cells:
                waiting.seek(0)
                for _ in range(blocks):
                    yield from ((first, (*rest, *s_cells) or None) for first, *rest in pickle.load(waiting))
