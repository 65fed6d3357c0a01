"""Draws the proved envelope of an output against one input, with the spec's limits and a log."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from matplotlib.path import Path
from matplotlib.text import Text

from verifier.core.encodings.envelopes import EnvelopeQueries, Piece
from verifier.query.sampling import sampled_range
from verifier.report.envelope_limits import limits_for
from verifier.report.limits import Limits
from verifier.report.limits_figure import draw_limits, forbidden_shapes
from verifier.report.operation import Operation, draw_operation
from verifier.report.style import ABRUPT, EDGE, INK, PAGE_WIDTH, VERTEX, key_below, label, printable, styled
from verifier.runtime.arrays import Floats

if TYPE_CHECKING:
    from verifier.spec.trace import Trace

_PANEL, _MARGIN = 3.1, 0.4
"""Heights in inches."""
_OPACITY = 0.55
_ALARM: dict[str, Any] = {"facecolor": "#f9a59b", "hatch": "///", "edgecolor": "#a50f0f", "linewidth": 0}
"""Darker than the band and hatched, so that it stands out in greyscale too."""
_PLACES = np.array([0.5, 0.35, 0.65, 0.2, 0.8, 0.08, 0.92])
"""Shares of a limit's length at which its number may stand, the preferred one first."""
_CLEAR = 0.07
"""Of the axes. A number this far from the other limits is not mistaken for theirs."""

Points = Sequence[tuple[float, float]]


@dataclass(frozen=True)
class Band:
    """What one panel shows."""

    queries: EnvelopeQueries
    pieces: Sequence[Piece]
    reached: tuple[Points, Points]
    is_conditional: bool = False
    """It covers only the states that meet a `when`. The view still spans what the output does elsewhere."""
    failing: Collection[str] | None = None
    """The violated properties. If the verdicts are not known: those that a found extreme breaks."""


def envelope_figure(bands: Sequence[Band], trace: "Trace | None", title: str = "") -> Figure:
    """Draws a panel for each band."""
    with styled():
        figure = Figure((PAGE_WIDTH, _MARGIN * (1 + bool(title)) + _PANEL * len(bands)), layout="constrained")
        for axes, band in zip(figure.subplots(len(bands), squeeze=False)[:, 0], bands, strict=True):
            _draw(axes, band, trace)
        if title:
            figure.suptitle(printable(title), x=0.01, ha="left", weight="bold", size=11)
        key_below(figure)
    return figure


def numbers_shown(figure: Figure) -> list[int]:
    """Lists the numbers of the properties that have a limit within the figure's view."""
    return sorted({int(text.get_text()) for text in figure.findobj(Text) if text.get_gid() == "property"})


def _draw(axes: Axes, band: Band, trace: "Trace | None") -> None:
    queries, spec = band.queries, band.queries.spec
    outlines = _outlines(band.pieces)
    shapes = [np.concatenate([low, high[::-1]]) for low, high in outlines]
    style = {"facecolor": (VERTEX, _OPACITY), "edgecolor": EDGE, "linewidth": 0.8}
    proved = PolyCollection(shapes, gid="band", label="proved band", zorder=1, **style)  # type: ignore[arg-type]
    axes.add_collection(proved)
    found = np.array([*band.reached[0], *band.reached[1]], float).reshape(-1, 2)
    if shapes:  # No recheck confirms the dots, so they must not decide the scale.
        found[:, 1] = found[:, 1].clip(*axes.dataLim.intervaly)
    axes.plot(*found.T, ".", color=INK, markersize=2, zorder=2, gid="reached", label="extremes found")
    if trace is not None:
        draw_operation(axes, Operation(spec, trace), queries.x, queries.y)
    output, span = spec.outputs[queries.y[1]], (band.pieces[0].start, band.pieces[-1].end)
    if band.is_conditional:
        heights = sampled_range(spec.domain, queries.y, tuple(axes.dataLim.intervaly))
        axes.update_datalim(np.column_stack([span, heights]))
    axes.autoscale_view()
    axes.set(xlim=span, xlabel=label(queries.across), ylabel=label(output))
    if output.values and len(output.values) <= 12:
        axes.set_yticks([*map(float, output.values)])
    axes.grid(color=INK, alpha=0.08, linewidth=0.6)
    limits = limits_for(queries, span, axes.get_ylim())
    draw_limits(axes, limits)
    _draw_curves(axes, limits)
    entered = [each for each in limits if any(_overlaps(outline, each) for outline in outlines)]
    failing = band.failing
    if failing is None:
        failing = {each.name for each in entered if _forbids_any(each, found)}
    if broken := [each for each in entered if each.name in failing]:
        alarm = PolyCollection(forbidden_shapes(broken, axes.get_ylim()), zorder=1.5, gid="alarm", **_ALARM)
        axes.add_collection(alarm, autolim=False).set_label("band where it is not allowed")
        alarm.set_clip_path(Path.make_compound_path(*proved.get_paths()), axes.transData)
    if len(broken) < len(entered):
        [shade] = (
            np.ravel(each.get_facecolor()) for each in axes.collections if each.get_gid() == "forbidden"
        )
        mixed = _OPACITY * np.array(to_rgb(VERTEX)) + (1 - _OPACITY) * shade[:3]
        axes.fill([], [], color=mixed, label="not allowed, and not found to occur")
    _number_limits(axes, limits, {prop.name: number for number, prop in enumerate(spec.properties, 1)})


def _draw_curves(axes: Axes, limits: Sequence[Limits]) -> None:
    """Dots the middle of a property's two limits, if they keep one distance and are not flat."""
    tolerance = 1e-3 * np.ptp(axes.get_ylim())
    for each in (each for each in limits if each.forbidden.shape[1] == 2):
        ends = np.array([each.forbidden[:, 0, 1], each.forbidden[:, 1, 0]])
        low, high = np.where(np.isfinite(ends).all(axis=0), ends, np.nan)
        known = np.isfinite(low)
        if known.any() and np.ptp((high - low)[known]) < tolerance < np.ptp(low[known]):
            axes.plot(each.x, (low + high) / 2, ":", color=ABRUPT, linewidth=1, label="curve to follow")


def _overlaps(outline: Floats, limits: Limits) -> bool:
    """Tells whether a run of pieces visibly enters what a property forbids."""
    low, high = (np.interp(limits.x, x, y, np.nan, np.nan)[:, None] for x, y in outline.swapaxes(1, 2))
    depth = np.minimum(high, limits.forbidden[:, :, 1]) - np.maximum(low, limits.forbidden[:, :, 0])
    return bool((depth > 0.005 * np.ptp(outline[:, :, 1])).any(axis=1).sum() > 1)


def _forbids_any(limits: Limits, points: Floats) -> bool:
    """Tells whether one of [points, x and y] is forbidden at the nearest states on both sides of it."""
    after = np.searchsorted(limits.x, points[:, 0]).clip(1, len(limits.x) - 1)
    ends, y = limits.forbidden[np.stack([after - 1, after])], points[:, 1, None]
    return bool(((ends[..., 0] < y) & (y < ends[..., 1])).any(axis=2).all(axis=0).any())


def _outlines(pieces: Sequence[Piece]) -> list[Floats]:
    """Returns [side, vertices, x and y] for each run of pieces that have states."""
    runs: list[list[Floats]] = [[]]
    for piece in pieces:
        if piece.lines:
            runs[-1].append(np.stack([[(piece.start, piece.end)] * 2, piece.lines], axis=2))
        else:
            runs.append([])
    return [np.concatenate(run, axis=1) for run in runs if run]


def _number_limits(axes: Axes, limits: Sequence[Limits], numbers: Mapping[str, int]) -> None:
    """Writes each property's number beside its limits, on the forbidden side and clear of the others."""
    (left, right), (bottom, top) = axes.get_xlim(), axes.get_ylim()
    lines = []
    for each in limits:
        for interval, end in np.ndindex(each.forbidden.shape[1:]):
            heights = (each.forbidden[:, interval, end] - bottom) / (top - bottom)
            line = np.column_stack([(each.x - left) / (right - left), heights])
            if len(line := line[(heights >= 0) & (heights <= 1)]):
                lines.append((numbers[each.name], 1 - 2 * end, line))
    taken = np.empty((0, 2))
    box = {"boxstyle": "round,pad=0.2", "facecolor": "white", "edgecolor": ABRUPT, "linewidth": 0.6}
    for k, (number, outwards, line) in enumerate(lines):
        places = line[(_PLACES * len(line)).astype(int)]
        others = np.concatenate([taken, [(9, 9)], *(each[2] for each in (*lines[:k], *lines[k + 1 :]))])
        clearance = np.linalg.norm(places[:, None] - others, axis=2).min(axis=1)
        place = places[np.minimum(clearance, _CLEAR).argmax()]
        taken = np.vstack([taken, place])
        text = {"color": INK, "size": 8, "ha": "center", "va": "center", "bbox": box, "zorder": 3}
        shift = {"xytext": (0, 7 * outwards), "xycoords": "axes fraction", "textcoords": "offset points"}
        axes.annotate(str(number), tuple(place), gid="property", **shift, **text).set_in_layout(False)  # type: ignore[arg-type]
