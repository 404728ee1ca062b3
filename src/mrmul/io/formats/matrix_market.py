"""Matrix Market: coordinate and array files, of matrices and vectors."""

import re

import numpy as np

from mrmul.io.options import ReadOptions
from mrmul.io.sources import Refuse, dense_entries
from mrmul.io.text.fields import Field, LineParser, ParsedLines, values_of
from mrmul.io.text.lines import LineSink, LineSource
from mrmul.io.text.splits import Line, TextFile
from mrmul.matrix.coo import Entries, Shape, checked_shape, first_outside, index_type
from mrmul.runtime.options import spelt
from mrmul_kernels.text.parse import FLOAT, NATURAL, WHOLE

BANNER = re.compile(r"\s*%+\s*MatrixMarket\b", re.IGNORECASE)
_REAL = (np.float64, [Field("value", FLOAT)])
_VALUES: dict[str, tuple[type[np.number], list[Field]]] = {
    "real": _REAL,
    "double": _REAL,
    "integer": (np.int64, [Field("value", WHOLE)]),
    "unsigned-integer": (np.uint64, [Field("value", NATURAL)]),
    "complex": (np.complex128, [Field("real part", FLOAT), Field("imaginary part", FLOAT)]),
    "pattern": (np.float64, []),
}
_BANNER_WORDS = {
    "object": ("matrix", "vector"),
    "format": ("coordinate", "array"),
    "field": tuple(_VALUES),
    "symmetry": ("general", "symmetric", "skew-symmetric", "hermitian"),
}
_AXES = ("row", "column")


class MatrixMarketSource(LineSource):
    """Reads a Matrix Market file. A vector is one column. Repeated entries add up, except in a pattern."""

    shape: Shape

    def __init__(self, file: TextFile, options: ReadOptions) -> None:
        self.path, self.file, self._options = file.path, file, options
        lines = file.lines()
        banner = next(lines, Line(0, 0, ""))
        kind, layout, field, self.symmetry = self._read_banner(banner)
        self._dimensions, self.is_dense = 1 if kind == "vector" else 2, layout == "array"
        comment, sizes = banner, None
        for line in lines:
            if not line.text.lstrip().startswith(("%", "#")):
                sizes = line
                break
            comment = line
        if sizes is None:
            raise file.error(banner.start, "the file ends before its line of sizes")
        # Some collections of graphs write the sizes as a comment, or give a pattern a value of 1.
        is_pattern, bare = field == "pattern" and kind == "matrix", comment.text.lstrip("%# ")
        is_commented = (
            is_pattern and len(sizes.text.split()) == 2 and re.fullmatch(r"(\d+\s+){2}\d+\s*", bare)
        )
        self._read_sizes(comment._replace(text=bare) if is_commented else sizes)
        first = sizes if is_commented else next(lines, banner)
        self._has_ones = is_pattern and bool(re.fullmatch(r"\s*\d+\s+\d+\s+1(\.0*)?\s*", first.text))

        self.description = file.described(f"Matrix Market {layout} {field} {self.symmetry}")
        value_type, values = _VALUES[field]
        self.dtype = np.dtype(value_type)
        self.duplicates = options.duplicates or ("sum" if values else "max")
        values = _REAL[1] if self._has_ones else values
        self._axes = () if self.is_dense else _AXES[: self._dimensions]
        fields = [*(Field(f"{axis} index", NATURAL, is_index=True) for axis in self._axes), *values]
        names = ", ".join(field.name for field in fields)
        self.parser = LineParser(file, fields, f"each line of this {field} {layout} file holds {names}")

    def _read_banner(self, banner: Line) -> list[str]:
        if not (match := BANNER.match(banner.text)):
            raise self.file.error(banner.start, "a Matrix Market file must start with %%MatrixMarket")
        words = banner.text[match.end() :].lower().split()
        if len(words) != len(_BANNER_WORDS):
            example = "%%MatrixMarket matrix coordinate real general"
            raise self.file.error(banner.start, f"the banner must have five words, as in {example}")
        for word, (role, known) in zip(words, _BANNER_WORDS.items(), strict=True):
            if word not in known:
                raise self.file.error(banner.start, f"the {role} {word!r} is not one of {', '.join(known)}")
        for pair in (
            ("array", "pattern"),
            ("pattern", "skew-symmetric"),
            ("unsigned-integer", "skew-symmetric"),
        ):
            if set(pair) <= set(words):
                raise self.file.error(banner.start, f"a file cannot be both {' and '.join(pair)}")
        return words

    def _read_sizes(self, line: Line) -> None:
        names = ["rows", "columns"][: self._dimensions] + ["entries"] * (not self.is_dense)
        words = re.split("[%#]", line.text)[0].split()
        if len(words) != len(names) or not all(re.fullmatch(r"\+?[0-9]{1,30}", word) for word in words):
            expected = f"the numbers of {', '.join(names)}, whole and not negative"
            raise self.file.error(line.start, f"expected {expected}, but found {line.text.strip()[:60]!r}")
        where = self.file.place(line.start)
        self.shape = rows, columns = checked_shape(where, [int(word) for word in words[: self._dimensions]])
        if self.symmetry != "general" and rows != columns:
            raise ValueError(f"{where}: a {self.symmetry} matrix must be square, not {rows} x {columns}")
        # An array file lists a triangle of this side, or else everything.
        self._side = max(0, rows - (self.symmetry == "skew-symmetric"))
        listed = rows * columns if self.symmetry == "general" else self._side * (self._side + 1) // 2
        self._declared = listed if self.is_dense else int(words[-1])
        self.body_start = line.stop

    def entries(self, lines: ParsedLines, refuse: Refuse) -> Entries:
        count, axes = lines.starts.size, len(self._axes)
        values = values_of(lines.fields[axes:], count).view(self.dtype)
        self._check(lines.fields[:axes], values, refuse)
        width = index_type(max(self.shape))
        indices = [np.subtract(ids, 1, dtype=width, casting="unsafe") for ids in lines.fields[:axes]]
        indices += [np.zeros(0 if self.is_dense else count, width)] * (2 - axes)
        return Entries(indices[0], indices[1], values)

    def _check(self, indices: list[np.ndarray], values: np.ndarray, refuse: Refuse) -> None:
        faults = []
        for ids, axis, size in zip(indices, _AXES, self.shape, strict=False):
            if (k := first_outside(ids, 1, size + 1)) is not None:
                rule = "Matrix Market indices start at 1" if ids[k] < 1 else f"there are {size:,} {axis}s"
                faults.append((k, f"the {axis} index {ids[k]} is out of range: {rule}"))
        for k in np.flatnonzero(values != 1)[:1].tolist() if self._has_ones else ():
            faults.append(
                (
                    k,
                    f"a pattern has the value {values[k]}: if values count, call the file `real` in its banner",
                )
            )
        negated = self.symmetry == "skew-symmetric" and self.dtype.kind == "i"
        if negated and (k := first_outside(values, 1 - 2**63, 2**63)) is not None:
            faults.append((k, f"the negative of {values[k]} does not fit a 64-bit integer"))
        if faults:
            raise refuse(*min(faults))

    def check_counts(self, counts: np.ndarray) -> None:
        found, declared = int(counts.sum()), self._declared
        if found > declared:
            raise self.file.error(self.offset_of(declared), f"more entries than the {declared:,} declared")
        if found < declared:
            last = self.offset_of(found - 1) if found else self.body_start
            raise self.file.error(
                last, f"the file is cut short: it ends after {found:,} of {declared:,} entries"
            )

    def positioned(self, entries: Entries, entries_before: int) -> Entries:
        if not self.is_dense:
            return entries
        triangle = None if self.symmetry == "general" else self._side
        return dense_entries(entries.values, entries_before, self.shape, self._options.dense_zeros, triangle)

    def repeats_rule(self, both_triangles: bool) -> str | None:
        # In a pattern, the second triangle can only say the same again.
        if both_triangles and self.duplicates == "sum":
            return self._options.duplicates
        return self.duplicates

    def repeat_error(self, first: int, second: int) -> ValueError:
        return self.file.error(
            self.offset_of(second),
            f"both triangles of a {self.symmetry} matrix are stored, and this entry repeats the one on line "
            f"{self.file.line_number(self.offset_of(first))}: "
            "if the file lists every entry, call it `general` in its banner; "
            f"if the repeats are copies, keep the first of each with {spelt('duplicates', 'one')}",
        )


class MatrixMarketSink(LineSink):
    """Writes Matrix Market's `coordinate` format, with `general` symmetry."""

    base, delimiter = 1, " "
    header_size = 128

    def header(self, nnz: int) -> str:
        dtype, (rows, columns) = self.target.dtype, self.target.shape
        whole = "unsigned-integer" if dtype == np.uint64 else "integer"
        field = {"f": "real", "c": "complex"}.get(dtype.kind, whole)
        sizes = f"\n{rows} {columns} {nnz}\n"
        # A blank comment takes up the slack, so that entries can be written before they are counted.
        banner = f"%%MatrixMarket matrix coordinate {field} general\n%"
        return banner.ljust(self.header_size - len(sizes)) + sizes
