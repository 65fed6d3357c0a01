"""Draws a grid as a single-line diagram, and below each bus its voltage range against the band."""

import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from verifier.core.spec.spec import PlantGrid
from verifier.report.feeder_layout import FeederLayout, layout_of
from verifier.report.miss_figure import LEAST_MISS, mark_miss, overshoot
from verifier.report.style import ABRUPT, EDGE, FAINT, GOAL, INK, MISS, PAGE_WIDTH, broken_line, styled
from verifier.runtime.arrays import Floats, Indices

_ROW_HEIGHT, _PROFILE_HEIGHTS = 0.17, (2.6, 1.9, 1.4, 1.15)
"""In inches. The latter are by the number of strips."""
_STRIP_COLUMNS, _LEVEL_LABELS = 75, 40
"""A wider diagram is cut into strips. In one with more columns than the second, labels stand upright."""
_TICK_SIZE = 8.5
_BARS = (
    ("#a5c6ea", "proved range"),
    ("#f3dc8c", "not proved within limits"),
    ("#f7a878", "found past a limit"),
)
"""The colour of each sort of bar, and its name in the key."""
_MARKS: Mapping[str, dict[str, Any]] = {
    "external grid": {"marker": "s", "markersize": 6, "color": INK},
    "transformer": {"marker": "D", "markersize": 4.5, "color": INK, "markerfacecolor": "white"},
    "inverter": {"marker": "^", "markersize": 7, "color": GOAL},
}
_TIE: dict[str, Any] = {"color": FAINT, "linewidth": 0.8, "linestyle": ":"}
_BAND: dict[str, Any] = {"color": ABRUPT, "linewidth": 1.2, "linestyle": "--"}
_VOLTAGE: dict[str, Any] = {"color": EDGE, "marker": "o", "markersize": 3.5, "linestyle": ""}
_OUTSIDE: dict[str, Any] = {
    "color": MISS,
    "marker": "X",
    "markersize": 7,
    "linestyle": "",
    "zorder": 6,
    "markeredgecolor": "white",
    "markeredgewidth": 0.4,
}

Ends = tuple[float | None, float | None]


class BusProfile(NamedTuple):
    """In pu. An end that is missing is None."""

    proved: Ends
    reached: Ends
    band: Ends


class _Columns(NamedTuple):
    """The arrays are [column, end], with NaN for a missing end."""

    buses: list[int | None]
    proved: Floats
    reached: Floats
    band: Floats

    @property
    def sorts(self) -> Indices:
        """[column]: its place in `_BARS`."""
        unproved, found = (
            (ends[:, 0] < self.band[:, 0]) | (ends[:, 1] > self.band[:, 1])
            for ends in (self.proved, self.reached)
        )
        return np.where(found, 2, unproved.astype(int))


def feeder_figure(
    plant: PlantGrid,
    profiles: Mapping[int, BusProfile],
    at_rest: bool,
    failing: Mapping[int, float] | None = None,
) -> Figure:
    """Draws the buses' profiles, by their indices. Buses that switches join share the first one's column.

    `failing` has the voltages in one state that leaves the band. Each bus outside it is marked.
    """
    layout = layout_of(plant.grid)
    first = {node: bus for bus, node in reversed([*plant.grid.buses.items()])}
    buses, nothing = [first.get(node) for node in layout.places], BusProfile(*[(None, None)] * 3)
    values = np.array([nothing if bus is None else profiles[bus] for bus in buses], float)
    columns, marks = _Columns(buses, *values.swapaxes(0, 1)), _marks(plant, layout)
    strips = min(math.ceil(len(buses) / _STRIP_COLUMNS), len(_PROFILE_HEIGHTS))
    length, rows = math.ceil(len(buses) / strips), 1 + max(row for _, row in layout.places.values())
    above = 1.8 if layout.ties else 0.7
    heights = [_ROW_HEIGHT * (rows + above), _PROFILE_HEIGHTS[strips - 1]]
    with styled():
        figure = Figure((PAGE_WIDTH, 0.6 + strips * (sum(heights) + 0.4)), layout="constrained")
        panels = figure.subplots(2 * strips, height_ratios=heights * strips).reshape(strips, 2)
        for strip, (diagram, profile) in enumerate(panels):
            _draw_diagram(diagram, layout, marks)
            _draw_profile(profile, columns)
            shown = range(strip * length, min((strip + 1) * length, len(buses)))
            _label_buses(profile, buses, shown, marks["inverter"][:, 0])
            view = shown.start - 0.6, shown.start + length - 0.4
            diagram.set(xlim=view, ylim=(rows - 0.4, -above))
            profile.set(xlim=view, ylabel=f"voltage{' at rest' * at_rest} (pu)" if strips < 3 else "pu")
            if failing:
                _draw_failing(profile, columns, layout, failing)
        panels[-1, 1].set_xlabel("bus, from the supply outwards")
        key = [*_key(columns, layout, marks, bool(failing))]
        figure.legend(handles=key, loc="outside lower center", ncols=4, fontsize=8.5)
    return figure


def _marks(plant: PlantGrid, layout: FeederLayout) -> dict[str, Floats]:
    """Returns [point, column and row] for each sort of mark."""
    grid, places = plant.grid, layout.places
    names = [name for name in grid.ratings if name.startswith("loading_trafo")]
    rated = {frozenset(int(end[grid.ratings[name].branch]) for end in grid.branches[:2]) for name in names}
    points: dict[str, list[tuple[float, float]]] = {
        "external grid": [places[slack.node] for slack in grid.slacks],
        "transformer": [(places[b][0] - 0.5, places[b][1]) for a, b in layout.tree if {a, b} in rated],
        "inverter": [places[grid.buses[bus]] for bus in dict.fromkeys(plant.injected_at)],
    }
    return {name: np.reshape(each, (-1, 2)) for name, each in points.items()}


def _corners(x: int, y: int, to_x: int, to_y: int) -> list[tuple[float, float]]:
    """Routes a branch. Those after a node's first hang on a bar, just below the line that goes on."""
    bar, turn = (y + 0.45, to_x - 0.5) if to_y > y and to_x > x + 1 else (y, x)
    return [(x, y), (x, bar), (turn, bar), (turn, to_y), (to_x, to_y)]


def _draw_diagram(axes: Axes, layout: FeederLayout, marks: Mapping[str, Floats]) -> None:
    places = layout.places
    corners = [_corners(*places[a], *places[b]) for a, b in layout.tree]
    axes.plot(*broken_line(np.reshape(corners, (-1, 5, 2))), color=INK, linewidth=0.9)
    shares = np.linspace(0, 1, 25)[:, None]
    for ends in layout.ties:
        start, end = (np.array(places[node]) for node in ends)
        x, y = (start + shares * (end - start)).T
        rise = min(start[1], end[1]) + 0.7 + 0.8 * abs(end[0] - start[0]) / len(places)
        axes.plot(x, y - 4 * rise * (shares * (1 - shares))[:, 0], **_TIE)
    size = 3 if len(places) <= _LEVEL_LABELS else 2
    axes.plot(*np.transpose([*places.values()]), "o", color=INK, markersize=size)
    for name, points in marks.items():
        axes.plot(*points.T, linestyle="", gid=name, **_MARKS[name])
    axes.set_axis_off()


def _draw_profile(axes: Axes, columns: _Columns) -> None:
    """Draws a bar where both ends are proved, and a dash at an end that is proved alone."""
    x, (low, high) = np.arange(len(columns.buses)), columns.proved.T
    has_bar = np.isfinite(high - low)
    corners = np.stack([x[:, None] + [-0.4, 0.4, 0.4, -0.4], columns.proved[:, [0, 0, 1, 1]]], axis=-1)
    colours = np.array([colour for colour, _ in _BARS])[columns.sorts]
    axes.add_collection(
        PolyCollection([*corners[has_bar]], color=[*colours[has_bar]], linewidth=0.7, gid="proved")
    )
    axes.plot(x[~has_bar], np.fmax(low, high)[~has_bar], "_", color=_BARS[0][0], markeredgewidth=2)
    width = 1.3 if len(x) <= _LEVEL_LABELS else 0.7
    axes.vlines(x, *columns.reached.T, color=EDGE, linewidth=width, gid="reached")
    for limits in columns.band.T:
        axes.plot((x[:, None] + [-0.5, 0.5]).ravel(), limits.repeat(2), gid="band", **_BAND)
    axes.margins(y=0.08)
    axes.grid(axis="y", color="#e4e7eb", linewidth=0.6)
    axes.set_axisbelow(True)


def _draw_failing(axes: Axes, columns: _Columns, layout: FeederLayout, failing: Mapping[int, float]) -> None:
    """Draws the voltages, joined along the branches, and marks those past a limit. The worst gets a label."""
    voltages = np.array([math.nan if bus is None else failing[bus] for bus in columns.buses])
    x = np.array([[layout.places[node][0] for node in branch] for branch in layout.tree], int).reshape(-1, 2)
    excess = (voltages[:, None] - columns.band) * [-1, 1]
    is_outside = (excess > 0).any(axis=1)
    count = int(is_outside.sum())
    column, end = divmod(int(np.nanargmax(excess)), 2)
    value, limit, panels = voltages[column], columns.band[column, end], [axes]
    is_here = axes.get_xlim()[0] < column < axes.get_xlim()[1]
    seen = np.append(voltages, columns.band)
    if is_here and 0 < excess[column, end] < LEAST_MISS * (np.nanmax(seen) - np.nanmin(seen)):
        view = np.add((value + limit) / 2, np.array([-2.5, 2.5]) * excess[column, end])
        close = axes.inset_axes(
            (1.13, 0, 0.2, 1), xlim=(column - 1.5, column + 1.5), ylim=view, xlabel="close-up"
        )
        close.set_xticks([column], [str(columns.buses[column])], size=_TICK_SIZE)
        close.axhline(limit, gid="band", **_BAND)
        close.set_in_layout(False)
        close.figure.set_layout_engine("constrained", rect=(0, 0, 0.77, 1))  # type: ignore[union-attr]
        panels.append(close)
    axes.margins(y=0.2)
    for panel in panels:
        panel.plot(*broken_line(np.stack([x, voltages[x]], axis=-1)), color=EDGE, linewidth=0.6)
        panel.plot(voltages, gid="voltages", **_VOLTAGE)
        panel.plot(np.where(is_outside, voltages, np.nan), gid="outside", **_OUTSIDE)
        if is_here:
            text = (f"worst of {count}:\n" * (count > 1) + overshoot(value, limit, "pu")) * (panel is axes)
            mark_miss(panel, (column, value), (column, limit), text)


def _label_buses(axes: Axes, buses: list[int | None], shown: range, inverters: Floats) -> None:
    stride = math.ceil(len(shown) / _STRIP_COLUMNS)
    ticks = [x for x in shown[::stride] if buses[x] is not None]
    texts = [str(buses[x]) for x in ticks]
    is_level = len(shown) * max(map(len, texts), default=0) <= 2 * _LEVEL_LABELS
    size = _TICK_SIZE if len(shown) <= _LEVEL_LABELS / 2 else 7.5 if len(shown) <= _LEVEL_LABELS else 6
    axes.set_xticks(ticks, texts, size=size, rotation=0 if is_level else 90)
    for x, text in zip(ticks, axes.get_xticklabels(), strict=True):
        text.set(**{"color": GOAL, "weight": "bold"} if x in inverters else {})


def _key(
    columns: _Columns, layout: FeederLayout, marks: Mapping[str, Floats], fails: bool
) -> Iterator[Artist]:
    if fails:
        yield Line2D([], [], label="bus voltage", **_VOLTAGE)
        yield Line2D([], [], label="past a limit", **_OUTSIDE)
    else:
        yield from (Patch(color=_BARS[sort][0], label=_BARS[sort][1]) for sort in np.unique(columns.sorts))
        yield Line2D([], [], color=EDGE, label="found to occur")
    if np.isfinite(columns.band).any():
        yield Line2D([], [], label="voltage limits", **_BAND)
    for name in (name for name, points in marks.items() if len(points)):
        yield Line2D([], [], linestyle="", label=name, **_MARKS[name])
    if layout.ties:
        yield Line2D([], [], label="branch that closes a mesh", **_TIE)
