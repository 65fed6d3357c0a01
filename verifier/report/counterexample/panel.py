"""One panel of a counterexample's picture, and how it is drawn."""

import textwrap
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from verifier.core.query.formula import Entry
from verifier.core.spec.spec import Variable
from verifier.report.limits import Limits, Span
from verifier.report.limits_figure import draw_forbidden_area, draw_limits
from verifier.report.miss_figure import Point, mark_miss
from verifier.report.operation import Operation, draw_operation
from verifier.report.style import EDGE, FAINT, INK, PAGE_WIDTH, key_below, label, styled
from verifier.runtime.arrays import Flags, Floats

CLOSE_UP, ROOM = "Close-up", 2.0
"""A close-up has so many times the fault's size on each side of it."""
_HEIGHT, _LETTERS_PER_INCH = 3.0, 12
_MOST_TICKED = 12


@dataclass(frozen=True)
class Panel:
    x: Variable
    y: Variable
    curve: Floats
    """[points, x and y]"""
    case: Point
    allowed: Point | None
    """The nearest point on the limit."""
    miss: str
    limits: Limits | Callable[[Floats], Floats]
    """Or, in a plane, the margin at [points, x and y]."""
    title: str = ""
    curve_name: str = "policy"
    is_covered: Flags | None = None
    sound_curve: Floats | None = None
    """The same without the sensors' faults."""
    other_side: tuple[Point, str] | None = None
    """The point that the case is compared with, and its name."""
    x_view: Span | None = None
    y_view: Span | None = None
    logged: tuple[Entry, Entry] | None = None
    """What the axes are, if a dot of logged operation is at fault just where it lies beyond the limits."""


def widened(values: Floats, share: float) -> Span:
    """Returns the range of the finite values, with this share of it added on each side. It is never empty."""
    known = values[np.isfinite(values)]
    low, high = float(known.min()), float(known.max())
    room = share * (high - low) if high > low else 0.05 * (abs(low) or 1)
    return low - room, high + room


def panels_figure(panels: Sequence[Panel], operation: Operation | None) -> Figure:
    with styled():
        figure = Figure((PAGE_WIDTH, _HEIGHT), layout="constrained")
        for axes, panel in zip(figure.subplots(1, len(panels), squeeze=False).flat, panels, strict=True):
            _draw(axes, panel, operation, PAGE_WIDTH / len(panels))
        key_below(figure)
    return figure


def _draw(axes: Axes, panel: Panel, operation: Operation | None, inches: float) -> None:
    x, y = panel.curve.T
    if operation and panel.logged:
        draw_operation(axes, operation, *panel.logged)
    if panel.sound_curve is not None:
        axes.plot(*panel.sound_curve.T, color=FAINT, linewidth=1, label="with sound sensors", gid="sound")
    if panel.is_covered is not None and not panel.is_covered.all():
        axes.plot(x, y, ":", color=FAINT, linewidth=1, label="this line leaves the assumptions")
        y = np.where(panel.is_covered, y, np.nan)
    axes.plot(x, y, color=EDGE, label=panel.curve_name, gid="policy")
    if panel.other_side:
        point, name = panel.other_side
        axes.plot(*point, "o", color=INK, markerfacecolor="white", zorder=4, label=name, gid="other side")
    axes.update_datalim([panel.case, panel.allowed or panel.case])
    axes.margins(0.02, 0.12)
    axes.autoscale_view()
    ticks_per_inch = 0.9 if panel.title == CLOSE_UP else 1.4  # A close-up has long numbers.
    axes.locator_params(axis="x", nbins=max(int(inches * ticks_per_inch), 2))
    axes.locator_params(axis="y", nbins=6)
    for axis, values in ((axes.xaxis, panel.x.values), (axes.yaxis, panel.y.values)):
        if values and len(values) <= _MOST_TICKED:
            axis.set_ticks(np.array(values, float))
    axes.set(xlim=panel.x_view or axes.get_xlim(), ylim=panel.y_view or axes.get_ylim())
    if isinstance(panel.limits, Limits):
        draw_limits(axes, [panel.limits], widen=panel.y_view is None)
    else:
        draw_forbidden_area(axes, panel.limits)
    mark_miss(axes, panel.case, panel.allowed, panel.miss)
    axes.set_xlabel(textwrap.fill(label(panel.x), int(_LETTERS_PER_INCH * inches)))
    axes.set_ylabel(textwrap.fill(label(panel.y), int(_LETTERS_PER_INCH * _HEIGHT)))
    axes.set_title(panel.title, size=9, y=1)
