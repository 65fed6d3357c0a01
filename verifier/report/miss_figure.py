"""Marks a failing point, and says beside it how far it is beyond its limit."""

import math
from itertools import product

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backend_bases import RendererBase
from matplotlib.collections import LineCollection
from matplotlib.text import Annotation

from verifier.report.phrases import amount
from verifier.report.style import ABRUPT, MISS, printable
from verifier.runtime.arrays import Floats

LEAST_MISS = 0.06
"""A miss that takes up less of a panel's height gets a close-up."""
_ON_THE_LIMIT = 1e-13
"""A limit is located no more exactly."""
_FONT_SIZE, _LETTER, _LINE, _GAP = 8.5, 5.6, 11, 7
"""In points."""
_FRAME_GAP = 4
"""Likewise."""
_FAR = 4
"""A text stands further from its point only if it then hides so many fewer points of the lines."""

Point = tuple[float, float]


def is_on_limit(value: float, limit: float) -> bool:
    return math.isclose(value, limit, rel_tol=_ON_THE_LIMIT, abs_tol=_ON_THE_LIMIT)


def overshoot(value: float, limit: float | None, unit: str, is_gain: bool = False) -> str:
    """Words how far a value is beyond its limit, as in `0.35 MW too low` or `54 MW/pu too steep`."""
    if limit is None:
        return f"fails with {amount(value, printable(unit))}"
    if is_on_limit(value, limit):
        return "on the limit,\nwhich is not allowed"
    size, fault = amount(abs(value - limit), printable(unit)), "too high" if value > limit else "too low"
    if is_gain and value * limit >= 0 and not is_on_limit(limit, 0):
        fault = "too steep" if abs(value) > abs(limit) else "too flat"
    elif is_gain:
        fault = "the wrong way"
    return f"{size}\n{fault}" if unit else f"{fault}\nby {size}"


class _MissLabel(Annotation):
    """A text that picks its place when it is drawn, since only then has its panel its final size."""

    def draw(self, renderer: RendererBase) -> None:
        assert isinstance(self.axes, Axes)
        self.set_position(_clearest_offset(self.axes, np.array(self.xy), self.get_text().splitlines()))
        super().draw(renderer)


def mark_miss(axes: Axes, at: Point, allowed: Point | None, text: str) -> None:
    """Draws a failing point, its distance from the limit, and any text."""
    axes.plot(*at, "o", color=ABRUPT, zorder=5, clip_on=False, label="failing case", gid="fault")
    if allowed:
        ends = zip(at, allowed, strict=True)
        axes.plot(*ends, color=ABRUPT, linewidth=2, solid_capstyle="butt", gid="miss")
    if text:
        middle = np.add(at, allowed or at) / 2
        label = _MissLabel(
            text,
            (middle[0], middle[1]),
            (0, 0),
            textcoords="offset points",
            ha="center",
            va="center",
            color=MISS,
            size=_FONT_SIZE,
            weight="bold",
            bbox={"boxstyle": "round,pad=0.15", "facecolor": "white", "edgecolor": "none", "alpha": 0.7},
            in_layout=False,
            zorder=6,
            clip_on=False,
        )
        axes.add_artist(label)


def _clearest_offset(axes: Axes, anchor: Floats, lines: list[str]) -> Point:
    """Finds the place near the anchor, in points from it, at which a text hides least of the lines."""
    size = np.array(axes.bbox.size) / axes.figure.dpi * 72
    half = np.array([_LETTER * max(map(len, lines)), _LINE * len(lines)]) / 2
    paths = [np.asarray(line.get_xydata()) for line in axes.lines if line.get_transform() is axes.transData]
    paths += [
        path for each in axes.collections if isinstance(each, LineCollection) for path in each.get_segments()
    ]
    ink = np.vstack([_evenly(axes.transLimits.transform(path) * size) for path in paths if len(path)])
    origin = axes.transLimits.transform(anchor) * size
    steps = np.array([*product((1, -1, 0, 2, -2), (0, 0.5, -0.5, 1, -1, 1.5, -1.5))])
    inset = half + _FRAME_GAP
    centres = np.clip(origin + steps * (half + _GAP), inset, np.maximum(size - inset, inset))
    hidden = (np.abs(ink[:, None] - centres) < half + 2).all(axis=2).sum(axis=0)
    hides_anchor = (np.abs(origin - centres) < half + _GAP / 2).all(axis=1)
    offset = (
        centres[
            np.argmin(hidden + 1000 * hides_anchor + np.abs(steps[:, 1]) + _FAR * (np.abs(steps[:, 0]) > 1))
        ]
        - origin
    )
    return float(offset[0]), float(offset[1])


def _evenly(path: Floats) -> Floats:
    """Returns a point for about every two points of a path's length."""
    path = path[np.isfinite(path).all(axis=1)].clip(-1e3, 1e3)
    lengths = np.append(0, np.hypot(*np.diff(path, axis=0).T).cumsum())
    places = np.linspace(0, lengths[-1], min(int(lengths[-1] / 2), 2000) + 1)
    return np.column_stack([np.interp(places, lengths, each) for each in path.T]) if len(path) else path
