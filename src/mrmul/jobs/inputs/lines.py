"""The input formats with a record on each line."""

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mrmul.io.text.arrow_strings import cut_out, unpack
from mrmul.io.text.csv_rows import line_edges
from mrmul.io.text.splits import BLOCK_BYTES, whole_lines
from mrmul.jobs import strings
from mrmul.jobs.blame import brief
from mrmul.jobs.inputs.base import InputFormat, Split
from mrmul.jobs.inputs.files import InputFile
from mrmul.jobs.pairs import Batch
from mrmul.jobs.quoting import unquote


def read_lines(
    file: InputFile, start: int = 0, end: int | None = None, size: int = BLOCK_BYTES
) -> Iterator[Batch]:
    """Yield batches of the offsets and texts of the lines from `start` to `end`, which are both line starts."""
    for offset, stored in file.blocks(start, end, whole_lines, size):
        block = file.to_utf8(offset, stored)
        edges = line_edges(block)[0]
        (lines,) = cut_out(np.frombuffer(block, np.uint8), edges)
        yield pa.array(offset + (edges if block is stored else line_edges(stored)[0])[::2]), lines


def line_range(split: Split) -> tuple[int, int | None]:
    """Find where a split's first line starts and its last one ends, which is None at the end of the file."""
    if not split.file.is_splittable:
        return split.start, None
    lines = split.file.line_range(split.start, split.file.size if split.end is None else split.end)
    return lines.start, None if split.end is None else lines.stop


class Text(InputFormat):
    """Lines without their line breaks, keyed by the byte offset at which they start."""

    def splits(self, file: InputFile, size: int) -> Iterable[Split]:
        """Cut a file into equal byte ranges. A line belongs to the split in which it starts."""
        if not file.is_splittable:
            return [Split(file)]
        return [Split(file, start, min(start + size, file.size)) for start in range(0, file.size, size)]

    def read(self, split: Split) -> Iterator[Batch]:
        return read_lines(split.file, *line_range(split))

    def place(self, split: Split, key: object) -> str:
        return split.file.place(key) if isinstance(key, int) else super().place(split, key)


class KeyValue(Text):
    """Lines of a key, a tab and a value, both text, as the text output has them. Empty lines are skipped."""

    def read(self, split: Split) -> Iterator[Batch]:
        for places, lines in super().read(split):
            tabs = pc.find_substring(lines, "\t").to_numpy()
            for row in np.flatnonzero(tabs < 0).tolist():
                if line := lines[row].as_py().strip():
                    cause = f"expected a key, a tab and a value, not {brief(line)}"
                    raise split.file.error(places[row].as_py(), cause)
            offsets, data = unpack(lines)
            starts, ends, tabs = (column[tabs >= 0] for column in (offsets[:-1], offsets[1:], tabs))
            keys = strings.slices(data, starts, starts + tabs)
            yield unquote(keys), unquote(strings.slices(data, starts + tabs + 1, ends))
