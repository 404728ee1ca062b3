"""Placing a label beside each point of a plot, clear of the points, the lines and the other labels."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes

# Lengths are in typographic points, so that a placement holds at any resolution and in any format.
_FONT_SIZE = 7.5
_MARKER_RADIUS = 5.5
_MARGIN = 1.2
_GAPS = np.array([6.5, 10, 15, 21, 28, 36, 46, 58, 72, 90, 110, 135])
"""The distances from a point at which its label is tried."""
_DIRECTIONS = 16
_LONGEST_GAP_WITHOUT_LEADER = 7
# What a place costs, beside its gap: for covering a label or a marker or leaving the axes, for covering a line,
# and for lying about as near to another point as to its own.
_COLLISION, _ON_A_LINE, _AMBIGUOUS = 10_000, 40, 12


class Label(NamedTuple):
    """The text for the point (x, y), in the data's coordinates."""

    text: str
    x: float
    y: float
    colour: str


def place_labels(axes: Axes, labels: Sequence[Label]) -> None:
    """Give each label in turn the best free place. The axes must have their final size and limits.

    Points that touch and have the same text share one label.
    """
    scale = 72 / axes.figure.dpi
    spots = axes.transData.transform([(label.x, label.y) for label in labels]) * scale
    frame, lines = axes.bbox.get_points() * scale, _along_lines(axes, scale)
    taken = np.stack([spots - _MARKER_RADIUS, spots + _MARKER_RADIUS], axis=1)
    angles = np.linspace(0, 2 * np.pi, _DIRECTIONS, endpoint=False) + np.pi / 4
    gaps = np.repeat(_GAPS, _DIRECTIONS)
    directions = np.tile(np.column_stack([np.cos(angles), np.sin(angles)]), (_GAPS.size, 1))
    placed: dict[str, list[np.ndarray]] = {label.text: [] for label in labels}
    for label, spot in zip(labels, spots, strict=True):
        if any(np.hypot(*(spot - other)) < 2 * _MARKER_RADIUS for other in placed[label.text]):
            continue
        placed[label.text].append(spot)
        text = axes.annotate(
            label.text, (label.x, label.y), (0, 0), textcoords="offset points",
            ha="center", va="center", fontsize=_FONT_SIZE, color=label.colour,
        )  # fmt: skip
        half = np.array(text.get_window_extent().size) * scale / 2 + _MARGIN
        # Each box touches the end of its ray, with the side or the corner that faces the point.
        ends = spot + (gaps[:, None] + 1.5 * np.abs(directions).min(axis=1, keepdims=True)) * directions
        centres = ends + half * (2 * directions).clip(-1, 1)
        boxes = np.stack([centres - half, centres + half], axis=1)
        is_outside = ((boxes[:, 0] < frame[0]) | (boxes[:, 1] > frame[1])).any(axis=1)
        strangers = spots[[other.text != label.text for other in labels]]
        strangers = strangers[np.hypot(*(strangers - spot).T) > _MARKER_RADIUS]
        is_ambiguous = _distances(boxes, strangers).min(axis=1, initial=np.inf) < gaps + _MARKER_RADIUS
        best = np.argmin(
            gaps
            + _COLLISION * (_overlaps(boxes, taken).sum(axis=1) + is_outside)
            + _ON_A_LINE * (_distances(boxes, lines) == 0).any(axis=1)
            + _AMBIGUOUS * is_ambiguous
        )
        text.set_position(tuple(centres[best] - spot))
        taken = np.concatenate([taken, boxes[best, None]])
        if gaps[best] > _LONGEST_GAP_WITHOUT_LEADER or is_ambiguous[best]:
            leader = {"arrowstyle": "-", "color": "0.35", "linewidth": 0.5, "shrinkA": 0, "shrinkB": 3}
            axes.annotate(
                "", text.xy, tuple(ends[best] - spot), textcoords="offset points", arrowprops=leader
            )
            lines = np.concatenate([lines, _along(spot, ends[best])])


def _along(start: np.ndarray, end: np.ndarray) -> np.ndarray:
    """Points on a segment, too close together for a label to fit between them."""
    return np.linspace(start, end, 2 + int(np.hypot(*(end - start)) / 2))


def _along_lines(axes: Axes, scale: float) -> np.ndarray:
    paths = [axes.transData.transform(line.get_xydata()) * scale for line in axes.lines]
    segments = [_along(path[i], path[i + 1]) for path in paths for i in range(len(path) - 1)]
    return np.concatenate([np.empty((0, 2)), *segments])


def _overlaps(boxes: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Whether each box meets each other one. A box is its lower left and upper right corners."""
    return np.all((boxes[:, None, 0] < others[:, 1]) & (others[:, 0] < boxes[:, None, 1]), axis=2)


def _distances(boxes: np.ndarray, points: np.ndarray) -> np.ndarray:
    """How far each box is from each point: 0 for a point inside."""
    return np.linalg.norm(points - points.clip(boxes[:, None, 0], boxes[:, None, 1]), axis=2)
