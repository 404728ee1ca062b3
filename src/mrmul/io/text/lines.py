"""What the text formats share: reading entries from lines, and writing them as lines."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from mrmul.io.sinks import FileSink, Spool, Target
from mrmul.io.sources import Chunk, EntrySource, Refuse, even_chunks
from mrmul.io.text import splits
from mrmul.io.text.fields import LineParser, ParsedLines
from mrmul.io.text.splits import TextFile, TextSplit
from mrmul.matrix.coo import Entries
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
    """The offset after the header."""
    parser: LineParser

    @abstractmethod
    def entries(self, lines: ParsedLines, refuse: Refuse) -> Entries:
        """Check parsed lines, and make their entries."""

    def chunks(self, rank: int, ranks: int) -> Iterator[Chunk]:
        if self.file.compression:
            return self._chunks_in_turn(rank, ranks)
        return even_chunks(self._read, self.file.size - self.body_start, splits.SPLIT_BYTES, rank, ranks)

    def _chunks_in_turn(self, rank: int, ranks: int) -> Iterator[Chunk]:
        """A compressed file has no byte ranges, so each rank inflates it all and parses some of the splits."""
        number, done = 0, 0.0
        try:
            for split, share in self.file.inflated_splits(self.body_start):
                if number % ranks == rank:
                    yield Chunk(number, share - done, partial(self._parse, split))
                    done = share
                number += 1
        except ValueError as error:  # Raised in its turn, so that an earlier fault is the one reported.
            yield Chunk(number, 0.0, partial(_raise, error))

    def _read(self, start: int, stop: int) -> Entries:
        origin = self.body_start
        return self._parse(self.file.read_split(origin + start, origin + stop, origin))

    def _parse(self, split: TextSplit) -> Entries:
        lines = self.parser.parse_split(split)
        return self.entries(lines, lambda k, cause: self.file.error(lines.offset_of(k), cause))

    def offset_of(self, entry: int) -> int:
        """Find where an entry's line starts. This reads the file again, so it is for errors only."""
        for split in self.file.blocks(self.body_start, None, splits.whole_lines):
            lines = self.parser.parse_split(split)
            if entry < lines.starts.size:
                return lines.offset_of(entry)
            entry -= lines.starts.size
        raise OSError(f"{self.path} changed while it was being read")


def _raise(error: Exception) -> Entries:
    raise error


class _Written(NamedTuple):
    """The bytes and the entries of one rank's lines."""

    size: int
    nnz: int


class LineSink(FileSink[_Written, None]):
    """Writes an entry on each line. Each rank renders its own lines, and they are joined under one header."""

    is_list = True
    base: int
    delimiter: str
    header_size: int | None = None
    """The header's size, if it is known before the entries are."""

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self._lines = Spool(self, None if target.compression else self.header_size)
        self._nnz = 0

    @abstractmethod
    def header(self, nnz: int) -> str:
        """Make the lines above the entries."""

    @classmethod
    def bytes_per_entry(cls, dtype: np.dtype) -> int:
        return 2 * (14 + {"b": 2, "f": 20, "c": 40}.get(dtype.kind, 8))

    def add(self, first_row: int, rows: csr_array) -> None:
        starts = range(0, rows.nnz, _LINES_AT_ONCE)
        tasks = (partial(self._render, rows, first_row, start) for start in starts)
        for text in in_order(tasks, self.target.threads if len(starts) > 1 else 1):
            self._lines.append(np.frombuffer(text, np.uint8), lasting=True)
        self._nnz += rows.nnz

    def _render(self, rows: csr_array, first_row: int, start: int) -> bytes | memoryview:
        entries = entries_between(rows, first_row, start, min(rows.nnz, start + _LINES_AT_ONCE))
        return self._compress(self.lines(entries))

    def lines(self, entries: Entries) -> memoryview:
        """The text of some entries."""
        word_type, kind = _WORD_TYPES[self.target.dtype.kind]
        words = entries.values.astype(word_type).view(np.uint64).reshape(entries.rows.size, -1)
        out = np.empty(len(words) * (2 + words.shape[1]) * render.LONGEST_FIELD, np.uint8)
        style = render.Style(self.base, ord(self.delimiter), kind)
        size = render.render_lines(entries.rows, entries.columns.astype(np.int64), words, style, out)
        out.resize(size, refcheck=False)
        return out.data

    def _compress(self, text: memoryview) -> bytes | memoryview:
        return self.target.compression.compress(text) if self.target.compression else text

    def summary(self) -> _Written:
        return _Written(self._lines.size, self._nnz)

    def place(self, summaries: Sequence[_Written]) -> None:
        header = self._compress(memoryview(self.header(sum(part.nnz for part in summaries)).encode()))
        if self.target.rank == 0:
            self.file.write_at(header, 0)
        self._lines.place(len(header) + sum(part.size for part in summaries[: self.target.rank]))
