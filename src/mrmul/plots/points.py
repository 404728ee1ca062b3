"""Writing and reading a sweep's points as CSV. This needs no Matplotlib."""

import csv
import io
from collections.abc import Sequence
from pathlib import Path
from typing import get_type_hints

from mrmul.spgemm.sweep import Point


def format_points(points: Sequence[Point]) -> str:
    """The points as CSV, with a header."""
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([Point._fields, *points])
    return text.getvalue()


def read_points(path: Path) -> list[Point]:
    """The points of a file that `mrmul sweep` wrote."""
    kinds = get_type_hints(Point)
    try:
        rows = filter(None, csv.reader(path.read_text("utf-8-sig").splitlines()))
        names = tuple(next(rows, ()))
        # Earlier releases wrote no column for the fields that have a default.
        if names not in (Point._fields, Point._fields[: -len(Point._field_defaults)]):
            raise ValueError(f"its columns are not {', '.join(Point._fields)}")
        return [Point(*(kinds[name](cell) for name, cell in zip(names, row, strict=True))) for row in rows]
    except (ValueError, csv.Error) as error:
        raise ValueError(f"{path} is not the CSV of a sweep: {error}") from None
