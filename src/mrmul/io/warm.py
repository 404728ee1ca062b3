"""Compiling the kernels that read and write files, ahead of a run."""

from pathlib import Path

import numpy as np

from mrmul.io.formats.stored_csr import inspect_stored
from mrmul.io.text.fields import Field, LineParser
from mrmul.io.text.splits import TextFile, TextSplit
from mrmul.matrix.coo import Entries
from mrmul.matrix.scipy_csr import from_entries
from mrmul_kernels.csr.matrix import Csr
from mrmul_kernels.text.parse import FLOAT
from mrmul_kernels.text.render import LONGEST_FIELD, Style, render_lines


def warm() -> None:
    """Compile, or load from the cache, every kernel that reading and writing use."""
    parser = LineParser(TextFile(Path(), 0), [Field("value", FLOAT)], "")
    parser.forms(parser.parse_split(TextSplit(0, b"1")), 0)
    ids = np.zeros(1, np.int64)
    render_lines(ids, ids, np.zeros((1, 1), np.uint64), Style(0, 0, 0), np.empty(3 * LONGEST_FIELD, np.uint8))
    for keys in (ids.astype(np.int32), ids):
        from_entries([entries := Entries(keys, keys, keys)], 0, (1, 1), keys.dtype)
        entries.checksum()
        inspect_stored(Csr(np.zeros(2, keys.dtype), keys, keys, 1), 1)
