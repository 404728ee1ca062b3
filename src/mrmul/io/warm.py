"""Compiling the kernels that files need."""

from __future__ import annotations

import os
from pathlib import Path

import numpy as np

from mrmul.io.sources import Entries
from mrmul.io.text.fields import Field, LineParser
from mrmul.io.text.splits import Split, TextFile
from mrmul.matrix.scipy_csr import from_entries
from mrmul_kernels.text.parse import FLOAT
from mrmul_kernels.text.render import LONGEST_FIELD, Style, render_lines


def warm() -> None:
    """Compile, or load from the cache, every kernel that reading and writing use."""
    parser = LineParser(TextFile(Path(os.devnull)), [Field("value", FLOAT)], "")
    parser.forms(parser.table(Split(0, b"1")), 0)
    ids = np.zeros(1, np.int64)
    render_lines(ids, ids, np.zeros((1, 1), np.uint64), Style(0, 0, 0), np.empty(3 * LONGEST_FIELD, np.uint8))
    for keys in (ids.astype(np.int32), ids):
        from_entries([Entries(keys, keys, keys)], 0, (1, 1), keys.dtype)
