"""Draws the limits that `limits.py` finds."""

from collections.abc import Callable, Sequence
from itertools import pairwise

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PolyCollection

from verifier.report.limits import Limits, Span
from verifier.report.style import ABRUPT
from verifier.runtime.arrays import Floats

_REACH = 1.5
"""The view grows to show a limit that is within so many times its height."""
_SHADE, _PALE = 0.1, "#fdeee7"
"""The latter looks like the shade but is opaque, so areas that overlap are no darker."""
_GRID = 151
"""Points along each side of a plane."""
_NAMES = "not allowed", "limit"


def draw_limits(axes: Axes, limits: Sequence[Limits], widen: bool = True) -> None:
    """Dashes the limits and shades what they forbid. Call it last, since it fixes the view upwards.

    With `widen`, the view first grows to show the limits that are not far outside it.
    """
    bottom, top = axes.get_ylim()
    edges = np.concatenate([np.empty(0), *(each.edges for each in limits)])
    near = edges[np.abs(edges - (bottom + top) / 2) <= (0.5 + _REACH) * (top - bottom)]
    if widen and len(near):
        room = 0.08 * (max(top, near.max()) - min(bottom, near.min()))
        bottom, top = min(bottom, near.min() - room), max(top, near.max() + room)
    stretches = (stretch for each in limits if not each.is_discrete for stretch in _stretches(each))
    lines = [np.column_stack([x, end]) for x, ends in stretches for end in ends.T if np.isfinite(end).all()]
    if shapes := forbidden_shapes(limits, (bottom, top)):
        shade = PolyCollection(shapes, color=_PALE, linewidth=0, zorder=0, gid="forbidden")
        axes.add_collection(shade, autolim=False).set_label(_NAMES[0])
    if lines:
        _dash(axes, lines, ABRUPT, _NAMES[1])
    axes.set_ylim(bottom, top)


def forbidden_shapes(limits: Sequence[Limits], view: Span) -> list[Floats]:
    """Returns the corners of the areas that the limits forbid, which end far outside the view."""
    shapes, far = [], 100 * (view[1] - view[0])
    for x, ends in (stretch for each in limits for stretch in _stretches(each)):
        low, high = ends.clip(view[0] - far, view[1] + far).T
        shapes.append(np.column_stack([np.append(x, x[::-1]), np.append(low, high[::-1])]))
    return shapes


def draw_forbidden_area(axes: Axes, margins_at: Callable[[Floats], Floats], colour: str = ABRUPT) -> None:
    """Shades the part of the view where a function of [points, x and y] is negative, and dashes its edge."""
    across, up = np.meshgrid(np.linspace(*axes.get_xlim(), _GRID), np.linspace(*axes.get_ylim(), _GRID))
    depths = -np.ma.masked_invalid(margins_at(np.column_stack([across.ravel(), up.ravel()]))).reshape(
        up.shape
    )
    if depths.max() > 0:
        axes.contourf(across, up, depths, [0, depths.max()], colors=colour, alpha=_SHADE, zorder=0)
        axes.fill([], [], color=colour, alpha=_SHADE, linewidth=0, label=_NAMES[0])
    if depths.max() > 0 > depths.min():
        edge = axes.contour(across, up, depths, [0])
        edge.remove()
        _dash(axes, edge.allsegs[0], colour, _NAMES[1])


def _dash(axes: Axes, lines: Sequence[Floats], colour: str, name: str) -> None:
    dashes = LineCollection(lines, color=colour, linestyle="--", linewidth=1.2, zorder=2.5, gid="limit")
    axes.add_collection(dashes, autolim=False).set_label(name)


def _stretches(limits: Limits) -> list[tuple[Floats, Floats]]:
    """Cuts the line where an end appears or vanishes. Returns x and [states, 2] of each interval there."""
    pattern = np.where(np.isfinite(limits.forbidden), 0.0, np.nan_to_num(limits.forbidden, nan=1.0))
    changes = np.flatnonzero((pattern[1:] != pattern[:-1]).any(axis=(1, 2))) + 1
    return [
        (limits.x[first:last], limits.forbidden[first:last, k])
        for first, last in pairwise([0, *changes.tolist(), len(limits.x)])
        for k in np.flatnonzero((~np.isnan(limits.forbidden[first:last, :, 0])).any(axis=0))
    ]
