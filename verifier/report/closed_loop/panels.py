"""Draws the panels of a closed-loop property: each quantity over time, and the plane of two states."""

import math
import textwrap
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import count
from typing import Literal

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.figure import SubFigure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from verifier.query.scores import scores_of
from verifier.report.closed_loop.quantities import Quantity
from verifier.report.closed_loop.runs import Run
from verifier.report.closed_loop.scene import LoopScene, Source
from verifier.report.limits_figure import draw_forbidden_area
from verifier.report.miss_figure import LEAST_MISS, mark_miss, overshoot
from verifier.report.style import ABRUPT, FAINT, GOAL, INK, MOST_VECTOR_SHAPES, label
from verifier.runtime.arrays import Floats

_COLUMNS, _ROW_HEIGHT, _LETTERS_PER_INCH = 3, 2.0, 10
_MOST_MARKED_STEPS = 60
"""With more, the samples are too close together to be drawn one by one."""
_RUN_COLOUR, _SHADE = "#27599f", 0.1
_BANDS = {
    Source.PROOF: ("#a5c6ea", "proved for every run"),
    Source.LIMITS: ("#a5c6ea", "proved range"),
    Source.QUICK: ("#d5d7db", "rough outline, no proof"),
}
"""The colour of each, and its name in the key."""
_KEY_HEIGHT = 0.25
_MOST_SWINGS = 60
"""From a panel's bottom to its top or back, of all runs together."""
_CLOSE_UP_ROOM = 2
"""Above and below a miss, in units of its size."""


def _close_up_of(scene: LoopScene) -> Quantity | None:
    """Returns the first quantity at fault, if its miss is too small a share of its panel to be seen."""
    for quantity in scene.quantities:
        if (miss := scene.miss_of(quantity)) and scene.path:
            lines = (quantity.at(run.named) for run in (scene.path, *scene.runs))
            seen = np.concatenate(
                [*lines, miss, quantity.limits, np.ravel(scene.band.get(quantity.name, []))]
            )
            is_low = 0 < abs(miss[0] - miss[1]) < LEAST_MISS * np.ptp(seen[np.isfinite(seen)])
            return quantity if is_low else None
    return None


def _grid_of(scene: LoopScene) -> tuple[int, int]:
    panels = len(scene.quantities) + bool(scene.plane) + bool(_close_up_of(scene))
    columns = 2 if panels == 4 else min(panels, _COLUMNS)
    return math.ceil(panels / columns), columns


def height_of(scene: LoopScene) -> float:
    """Returns the inches that its panels need."""
    return _KEY_HEIGHT + _ROW_HEIGHT * _grid_of(scene)[0]


def draw_scene(part: SubFigure, scene: LoopScene) -> None:
    rows, columns = _grid_of(scene)
    letters = int(part.bbox.width / part.dpi / columns * _LETTERS_PER_INCH)
    close_up, places = _close_up_of(scene), count(1 + bool(scene.plane))
    for quantity in scene.quantities:
        for is_close in (False, True) if quantity is close_up else (False,):
            title = "close-up" if is_close else textwrap.fill(label(quantity.variable), letters)
            _draw_over_time(
                part.add_subplot(rows, columns, next(places), title=title), scene, quantity, is_close
            )
    if scene.plane:
        _draw_plane(part.add_subplot(rows, columns, 1), scene, *scene.plane)
    part.legend(handles=[*_key(scene)], loc="outside lower left", ncols=5, fontsize=8.5)


def _key(scene: LoopScene) -> Iterator[Artist]:
    if scene.band:
        colour, name = _BANDS[scene.source]
        yield Patch(color=colour, label=name)
    colour, name = (GOAL, "goal") if scene.reaches else (ABRUPT, "limit")
    yield Line2D([], [], color=colour, linestyle="--", linewidth=1.2, label=name)
    if scene.runs:
        yield Line2D([], [], color=_RUN_COLOUR, linewidth=0.7, label="simulated run")
    if scene.path:
        name = "settling run" if scene.settles else "failing run"
        yield Line2D([], [], color=INK, label="step out" if scene.is_escape else name)
        yield Line2D([], [], color=ABRUPT, marker="o", linestyle="", label="what fails")


def _draw_over_time(axes: Axes, scene: LoopScene, quantity: Quantity, is_close: bool) -> None:
    unit, miss = scene.period or 1.0, scene.miss_of(quantity)
    # With rates, a run has its jumps among its points.
    style = "steps-post" if quantity.is_held and not scene.period else "default"
    scene = replace(scene, runs=()) if quantity.is_cause else scene
    if quantity.is_held and len(scene.runs) > 1 and _is_crowded(scene, quantity):
        scene = replace(scene, runs=scene.runs[:1])
        axes.set_title(f"{axes.get_title('left')}, in one run")
    _draw_band(axes, scene, quantity)
    # Where an assumption fails, no one quantity does.
    is_at_fault = quantity.is_at_fault or not any(each.is_at_fault for each in scene.quantities)
    _draw_lines(axes, scene, lambda run: (run.steps * unit, quantity.at(run.named)), style, is_at_fault)
    end, room = scene.steps * unit, max(scene.steps, 1) * unit * 0.025
    axes.set(xlabel=scene.time_label, xlim=(-room, end + room))
    axes.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10], integer=not scene.period, min_n_ticks=1))
    at = float(scene.fault.steps[0]) * unit if scene.fault else 0.0
    if miss and is_close:
        reach = _CLOSE_UP_ROOM * abs(miss[0] - miss[1])
        axes.set(xlim=(max(at - 2 * unit, -room), at + unit), ylim=(min(miss) - reach, max(miss) + reach))
    if scene.after <= scene.steps and np.isfinite(quantity.limits).any():
        _draw_limits(axes, scene, quantity.limits, scene.after * unit, end)
    # The ends of a state's range are seen only where the lines come near them.
    if quantity.is_cause and quantity.is_held:
        axes.update_datalim([(0, value) for value in quantity.ends])
        axes.autoscale_view(scalex=False)
    view = axes.get_ylim()
    for value in quantity.ends:
        axes.axhline(value, color=FAINT, linestyle=":", linewidth=1)
    axes.set_ylim(view)
    if miss:
        text = overshoot(*miss, quantity.variable.unit) * (is_close or quantity is not _close_up_of(scene))
        mark_miss(axes, (at, miss[0]), (at, miss[1]), text)


def _is_crowded(scene: LoopScene, quantity: Quantity) -> bool:
    """Tells whether the runs together go up and down so often that none can be followed."""
    lines = [np.nan_to_num(quantity.at(run.named)) for run in scene.runs]
    return bool(sum(np.abs(np.diff(each)).sum() for each in lines) > _MOST_SWINGS * np.ptp(np.hstack(lines)))


def _draw_lines(
    axes: Axes,
    scene: LoopScene,
    points_of: Callable[[Run], tuple[Floats, Floats]],
    drawstyle: str,
    is_at_fault: bool,
) -> None:
    for run in scene.runs:
        axes.plot(
            *points_of(run),
            color=_RUN_COLOUR,
            linewidth=0.7,
            marker="." if len(run.steps) == 1 else "",
            alpha=0.5 if scene.path else 1,
            drawstyle=drawstyle,
            gid="run",
        )
    if scene.path and scene.fault:
        marked = scene.path.is_sample & (scene.steps <= _MOST_MARKED_STEPS)
        marks = {"marker": "o", "markersize": 3, "markevery": marked.tolist()}
        axes.plot(*points_of(scene.path), color=INK, drawstyle=drawstyle, gid="trajectory", **marks)
        colour, size = (ABRUPT, 6) if is_at_fault else (INK, 4)
        axes.plot(*points_of(scene.fault), "o", color=colour, markersize=size, gid="last point")


def _draw_band(axes: Axes, scene: LoopScene, quantity: Quantity) -> None:
    """Draws a bar at each sample. Many are joined, but not with rates: the band is of the samples alone."""
    if (band := scene.band.get(quantity.name)) is None:
        return
    unit, colour = scene.period or 1.0, _BANDS[scene.source][0]
    times = np.arange(len(band)) * unit
    if scene.source is Source.LIMITS or (scene.steps > _MOST_MARKED_STEPS and not scene.period):
        step: Literal["post"] | None = "post" if quantity.is_held else None
        axes.fill_between(times, band[:, 0], band[:, 1], step=step, color=colour, linewidth=0.5, gid="band")
        return
    half = min(0.3, scene.steps / 80 or 0.01) * unit
    _draw_boxes(axes, np.column_stack([times - half, times + half]), band, colour, 1.0)


def _draw_boxes(axes: Axes, across: Floats, up: Floats, colour: str, alpha: float) -> None:
    corners = np.stack([across[:, [0, 1, 1, 0]], up[:, [0, 0, 1, 1]]], axis=-1)
    boxes = PolyCollection([*corners], color=colour, alpha=alpha, linewidth=0.5, snap=False, gid="band")
    boxes.set_rasterized(len(corners) > MOST_VECTOR_SHAPES)
    axes.add_collection(boxes)
    axes.autoscale_view()


def _draw_limits(
    axes: Axes, scene: LoopScene, limits: tuple[float, float], first: float, last: float
) -> None:
    """Draws the limits for the time that they are due, and shades the goal, or else what is forbidden."""
    colour, (low, high) = GOAL if scene.reaches else ABRUPT, limits
    for limit in filter(math.isfinite, limits):
        marker = "_" if first == last else ""
        axes.plot(
            [first, last],
            [limit] * 2,
            "--",
            color=colour,
            linewidth=1.2,
            marker=marker,
            markersize=12,
            markeredgewidth=1.2,
            gid="limit",
        )
    bottom, top = axes.get_ylim()
    for ends in [(low, high)] if scene.reaches else [(bottom, low), (high, top)]:
        if ends[0] < ends[1]:
            axes.fill_between(
                [first, last], *np.clip(ends, bottom, top), color=colour, alpha=_SHADE, linewidth=0, zorder=0
            )
    axes.set_ylim(bottom, top)


def _draw_plane(axes: Axes, scene: LoopScene, x: Quantity, y: Quantity) -> None:
    """Draws the runs and the boxes around the sets, over the goal or else what is forbidden."""
    if x.name in scene.band and y.name in scene.band and scene.source is not Source.LIMITS:
        _draw_boxes(axes, scene.band[x.name], scene.band[y.name], _BANDS[scene.source][0], 0.5)
    _draw_lines(axes, scene, lambda run: (x.at(run.named), y.at(run.named)), "default", is_at_fault=True)
    for x_limit, y_limit in zip(x.limits, y.limits, strict=True):
        axes.update_datalim([(x_limit, axes.dataLim.y0), (axes.dataLim.x0, y_limit)])
    axes.margins(0.12)
    axes.autoscale_view()
    # What is due only later forbids nothing on the way there.
    colour, sign = (GOAL, -1) if scene.reaches or scene.after else (ABRUPT, 1)

    def margins_at(points: Floats) -> Floats:
        named = np.zeros((len(points), scene.columns))
        named[:, np.array([x.column, y.column])] = points
        return sign * scores_of([scene.condition], named)[0]

    draw_forbidden_area(axes, margins_at, colour)
    axes.set(xlabel=label(x.variable), ylabel=label(y.variable))
    axes.set_title(f"due from {scene.instant(scene.after)}" if scene.after else "in the plane")
