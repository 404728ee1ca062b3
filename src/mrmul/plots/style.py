"""What all the pictures share, so that they survive print: in greyscale, and as PDF or SVG."""

import math
import textwrap
from pathlib import Path

from matplotlib import rc_context
from matplotlib.axis import Axis, XAxis
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, LogLocator, NullFormatter

DPI = 130
# From Okabe and Ito's palette for colour blindness. Each is clearly lighter than the one before.
DARK, MEDIUM, LIGHT = "#003f6b", "#d55e00", "#9fd3f2"
_LETTERS_AN_INCH_AT_ONE_POINT = 125


def wrapped(text: str, figure: Figure, font_size: float) -> str:
    """Text in lines that fit the figure's width. Matplotlib's own wrapping would read a `$` as mathematics."""
    return textwrap.fill(text, int(figure.get_figwidth() * _LETTERS_AN_INCH_AT_ONE_POINT / font_size))


def plain_number(value: float, _position: float | None = None) -> str:
    """A tick's label, such as 0.5, 200 or 10k."""
    return EngFormatter(sep="")(value) if value >= 1000 else f"{value:g}"


def plain_log_ticks(axis: Axis) -> None:
    """Label a logarithmic axis, whose limits are set, with plain numbers that do not crowd."""
    low, high = axis.get_view_interval()
    decades = math.log10(high / low)
    has_room = decades < (2.1 if isinstance(axis, XAxis) else 3.2)  # labels are wider than they are tall
    axis.set_major_locator(LogLocator(subs=(1, 2, 5) if has_room else (1,), numticks=10))
    axis.set_major_formatter(plain_number)
    axis.set_minor_formatter(NullFormatter())


def save(figure: Figure, path: Path) -> None:
    """Write a picture in the format that its suffix names."""
    with rc_context({"pdf.fonttype": 42}):  # TrueType, since publishers refuse the default Type 3 fonts
        figure.savefig(path)
