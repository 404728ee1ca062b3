"""What the text formats share: reading entries from lines, and writing them as lines."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from mrmul.io.sinks import Sink, Spool, Target
from mrmul.io.sources import Chunk, Entries, EntrySource
from mrmul.io.text.fields import LineParser, Table
from mrmul.io.text.splits import Split, TextFile
from mrmul.matrix.scipy_csr import entries_between
from mrmul_kernels.text import render
from mrmul_kernels.threads import in_order

_LINES_AT_ONCE = 2**16
_WORD_TYPES = {
    "b": (np.uint64, render.UNSIGNED),
    "u": (np.uint64, render.UNSIGNED),
    "i": (np.int64, render.SIGNED),
    "f": (np.float64, render.FLOAT),
    "c": (np.complex128, render.FLOAT),
}


class LineSource(EntrySource):
    """A text file with an entry on each line after its header."""

    thread_safe = True
    file: TextFile
    body_start: int
    parser: LineParser

    @abstractmethod
    def entries(self, table: Table, refuse: Callable[[int, str], ValueError]) -> Entries:
        """The entries of parsed lines. `refuse` makes the error for one of them, given a cause."""

    def chunks(self, rank: int, ranks: int) -> Iterator[Chunk]:
        for number, share, load in self.file.splits(self.body_start, rank, ranks):
            yield Chunk(number, share, partial(self._read, load))

    def _read(self, load: Callable[[], Split]) -> Entries:
        split = load()
        table = self.parser.table(split)
        return self.entries(
            table, lambda k, cause: self.file.error(split.offset + int(table.starts[k]), cause)
        )

    def offset_of(self, entry: int) -> int:
        """Where an entry's line starts. It reads the file again, so it is for errors only."""
        for _, _, load in self.file.splits(self.body_start, 0, 1):
            split = load()
            starts = self.parser.table(split).starts
            if entry < starts.size:
                return split.offset + int(starts[entry])
            entry -= starts.size
        raise OSError(f"{self.path} changed while it was being read")


class LineSink(Sink):
    """Each rank renders its own lines, and they are joined under one header."""

    base: int
    separator: str
    header_size: int | None = None
    """The header's size, if it is known before the entries are."""

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self._compress: Callable[[Any], Any] = (
            target.compression.compress if target.compression else memoryview
        )
        self._lines = Spool(self, None if target.compression else self.header_size)
        self._nnz = 0

    @abstractmethod
    def header(self, nnz: int) -> str:
        """The lines above the entries."""

    @classmethod
    def bytes_per_entry(cls, dtype: np.dtype) -> int:
        return 2 * (14 + {"b": 2, "f": 20, "c": 40}.get(dtype.kind, 8))

    def add(self, first_row: int, rows: csr_array) -> None:
        starts = range(0, rows.nnz, _LINES_AT_ONCE)
        tasks = (partial(self._render, rows, first_row, start) for start in starts)
        for text in in_order(tasks, self.target.threads if len(starts) > 1 else 1):
            self._lines.append(np.frombuffer(text, np.uint8), lasting=True)
        self._nnz += rows.nnz

    def _render(self, rows: csr_array, first_row: int, start: int) -> bytes:
        entries = entries_between(rows, first_row, start, min(rows.nnz, start + _LINES_AT_ONCE))
        word_type, kind = _WORD_TYPES[self.target.dtype.kind]
        words = entries.values.astype(word_type).view(np.uint64).reshape(entries.rows.size, -1)
        out = np.empty(len(words) * (2 + words.shape[1]) * render.LONGEST_FIELD, np.uint8)
        style = render.Style(self.base, ord(self.separator), kind)
        size = render.render_lines(entries.rows, entries.columns.astype(np.int64), words, style, out)
        out.resize(size, refcheck=False)
        return self._compress(out)

    def summary(self) -> Any:
        return self._lines.size, self._nnz

    def place(self, summaries: Sequence[Any]) -> None:
        sizes, counts = zip(*summaries, strict=True)
        header = self._compress(self.header(sum(counts)).encode())
        if self.target.rank == 0:
            self.file.write_at(header, 0)
        self._lines.place(len(header) + sum(sizes[: self.target.rank]))

    def close(self) -> None:
        self._lines.close()
        super().close()
