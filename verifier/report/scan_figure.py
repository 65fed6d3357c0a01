"""Draws what a scan has found. The policy is evaluated on grids, so no regions are needed."""

import base64
import html
import json
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from verifier.adjacency.transitions import describe_transition, point_text
from verifier.analysis.scan import ScanResult
from verifier.core.network.evaluate import evaluate
from verifier.query.membership import in_domain
from verifier.report.figures import draw_findings, titled_figure
from verifier.report.map_figure import MARKS, OFF_CUT, TRACE_ROWS, colours_of, grid
from verifier.report.scene import Mark, axis_positions, note_of, output_position
from verifier.report.style import ABRUPT, EDGE, TRACE, label, printable, render, styled
from verifier.runtime.arrays import Floats
from verifier.runtime.caching import cached_property
from verifier.runtime.errors import BadInputError
from verifier.scanning.extent import weight_count

_CURVE_POINTS, _MAP_WORK, _FEWEST_PIXELS, _MOST_PIXELS = 800, 2**31, 48, 300
_PROBES = 16

_PAGE = """\
<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy"
  content="default-src 'none'; style-src 'unsafe-inline'; img-src data:">
<title>{title}</title>
<style>body {{ font: 14px/1.4 system-ui, sans-serif; }} img {{ max-width: 100%; }}</style>
</head>
<body>
<ol id="marks"></ol>
<script type="application/json" id="data">{data}</script>
<img alt="{title}: the output, with the abrupt changes marked" src="data:image/svg+xml;base64,{image}">
<ol>{marks}</ol>
</body>
</html>
"""
"""The empty list and the data are how `outputs/file_kinds.py` recognises a page, and an incomplete one."""


def marks_of(result: ScanResult) -> list[Mark]:
    """Makes a mark, without edges, for each finding."""
    spec, marks = result.spec, []
    for change in result.abrupt:
        place = point_text(spec, change.point, change.main_input)
        place += f", by line {change.line}" * (change.line is not None)
        text, output = (
            f"{describe_transition(spec, change)}, as at {place}",
            spec.output_names.index(change.output),
        )
        crossings = change.crossings if result.operation else None
        marks.append(Mark(text, output, np.array([*change.point.values()]), np.zeros(0, np.int64), crossings))
    return marks


@dataclass(frozen=True, eq=False)
class ScanScene:
    """A scan's result, with the output that is shown and the cut that it is shown on."""

    result: ScanResult
    asked_axes: Sequence[str] = ()
    asked_output: str | None = None

    @cached_property
    def output(self) -> int:
        result = self.result
        names = [each.output for each in result.abrupt] + [each.output for each in result.steepest]
        return output_position(result.spec, self.asked_output or [*names, *result.spec.output_names][0])

    @cached_property
    def ranks(self) -> list[int]:
        """The positions of the findings that are marked: those in the shown output."""
        name = self.result.spec.output_names[self.output]
        return [i for i, change in enumerate(self.result.abrupt[:MARKS]) if change.output == name]

    @cached_property
    def anchor(self) -> tuple[Floats, str]:
        """The point that the cut goes through, and why."""
        if self.ranks:
            point = np.array([*self.result.abrupt[self.ranks[0]].point.values()])
            return point, f"through abrupt change {self.ranks[0] + 1}"
        points = self.result.lines.typical_points
        return points[len(points) // 2], "through a point of the lines"

    @cached_property
    def axes(self) -> list[int]:
        """Those asked for, the first finding's main input, and then those that move the output most."""
        spec, lines = self.result.spec, self.result.lines
        asked, free = axis_positions(spec, self.asked_axes), np.flatnonzero(lines.extent.moves.diagonal())
        if tied := [spec.input_names[i] for i in asked if i not in free]:
            raise BadInputError(f"{tied[0]} cannot be an axis: it is fixed, discrete, or follows from others")
        if not len(free):
            raise BadInputError("a picture needs an input with a range; here all are fixed or discrete")
        points = lines.typical_points[:: len(lines.typical_points) // _PROBES + 1]
        offsets = lines.extent.in_ranges(points - self.anchor[0])
        changes = [
            np.ptp(self.values_at(self.anchor[0] + np.outer(offsets[:, i], lines.extent.moves[i])))
            for i in free
        ]
        main = [spec.input_position(self.result.abrupt[i].main_input) for i in self.ranks[:1]]
        others = free[np.argsort(np.negative(changes), kind="stable")].tolist()
        return [*dict.fromkeys([*asked, *(i for i in main if i in free), *others])][:2]

    def values_at(self, points: Floats) -> Floats:
        return evaluate([self.result.spec.output], points)[0][:, self.output]

    def span(self, i: int) -> Floats:
        """Returns the ends of an axis: what the lines cover, or the range if they keep it still."""
        lines = self.result.lines
        low, high = (ends[i] for ends in lines.extent.domain.outer_box)
        covered = np.clip([lines.points[:, i].min(), lines.points[:, i].max()], low, high)
        return covered if covered[0] < covered[1] else np.array([low, high])

    def on_cut(self, axes: Sequence[int], places: Floats) -> tuple[Floats, Floats]:
        """Evaluates the output at these values of the axes, and again with NaN outside the domain.

        Inputs that assumptions tie follow the axes as they do on the lines, if more then stays in the domain.
        """
        extent, anchor, chosen = self.result.lines.extent, self.anchor[0], list(axes)
        points = anchor + (places - anchor[chosen]) / extent.widths[chosen] @ extent.moves[chosen]
        is_inside = in_domain(extent.domain, points)
        if not is_inside.all() and len(tied := self.tied(chosen)):
            typical = self.result.lines.typical_points
            centred = typical - typical.mean(axis=0)
            slopes = np.linalg.lstsq(centred[:, chosen], centred[:, tied], rcond=None)[0]
            following = points.copy()
            following[:, tied] = anchor[tied] + (places - anchor[chosen]) @ slopes
            if (stays := in_domain(extent.domain, following)).sum() > is_inside.sum():
                points, is_inside = following, stays
        values = self.values_at(points)
        return values, np.where(is_inside, values, np.nan)

    def tied(self, axes: Sequence[int]) -> list[int]:
        """Lists the other continuous inputs that a linear assumption reads."""
        domain = self.result.lines.extent.domain
        read = {i for each in domain.halfspaces for i, weight in enumerate(each.weights) if weight}
        return sorted(read - {*axes, *domain.discrete})


def _number(axes: Axes, rank: int, x: float, y: float) -> None:
    axes.plot(x, y, "o", color=ABRUPT, markersize=4, zorder=6)
    axes.annotate(
        str(rank + 1), (x, y), (3, 3), textcoords="offset points", color=ABRUPT, weight="bold", zorder=7
    )


def draw_curve(axes: Axes, scene: ScanScene) -> None:
    """Draws the output against the first axis. It is dotted outside the domain."""
    spec, i, why = scene.result.spec, scene.axes[0], scene.anchor[1]
    low, high = scene.span(i)
    x = np.linspace(low, high, _CURVE_POINTS)
    values, inside = scene.on_cut([i], x[:, None])
    if np.isnan(inside).any():
        axes.plot(
            x,
            values,
            ":",
            color=EDGE,
            linewidth=1,
            label=OFF_CUT if len(spec.inputs) > 1 else "outside the domain",
        )
        axes.legend(fontsize=8)
    axes.plot(x, inside, color=EDGE)
    for rank in scene.ranks[: None if len(scene.axes) == 1 else 1]:
        change = scene.result.abrupt[rank]
        _number(axes, rank, change.point[spec.input_names[i]], float(np.mean(change.values)))
    axes.set(
        title=f"Along one input, {why}" + ". Those tied to it may follow" * bool(scene.tied([i])),
        xlabel=label(spec.inputs[i]),
        ylabel=label(spec.outputs[scene.output]),
    )


def draw_map(axes: Axes, scene: ScanScene) -> None:
    """Draws the output as colour on the cut, with the trace and the findings projected onto it."""
    if len(scene.axes) == 1:
        return draw_curve(axes, scene)
    result, spec, chosen = scene.result, scene.result.spec, scene.axes
    count = int(
        np.clip(
            np.sqrt(_MAP_WORK / (weight_count(spec.output) + len(spec.inputs) ** 2)),
            _FEWEST_PIXELS,
            _MOST_PIXELS,
        )
    )
    (left, right), (bottom, top) = spans = np.array([*map(scene.span, chosen)])
    values, inside = scene.on_cut(chosen, spans[:, 0] + grid(count, centred=True) * np.diff(spans)[:, 0])
    colours = colours_of(spec.outputs[scene.output], values)
    image = colours.to_rgba(values.reshape(count, count))
    image[..., 3] = np.where(np.isnan(inside), 0.3, 1.0).reshape(count, count)
    axes.imshow(image, origin="lower", extent=(left, right, bottom, top), aspect="auto")
    axes.figure.colorbar(colours, ax=axes, label=label(spec.outputs[scene.output]))
    if result.operation:
        points = result.lines.points[:: len(result.lines.points) // TRACE_ROWS + 1]
        axes.plot(*points[:, chosen].T, ".", color=TRACE, markersize=1.5, alpha=0.6)
    for rank in scene.ranks:
        _number(axes, rank, *(result.abrupt[rank].point[spec.input_names[i]] for i in chosen))
    title = f"A cut {scene.anchor[1]}. Points are projected onto it" if len(spec.inputs) > 2 else "The output"
    pale = f"\nPale: {OFF_CUT if len(spec.inputs) > 2 else 'outside the domain'}"
    axes.set_title(title + pale * bool(np.isnan(inside).any()))
    axes.set(
        xlim=spans[0],
        ylim=spans[1],
        xlabel=label(spec.inputs[chosen[0]]),
        ylabel=label(spec.inputs[chosen[1]]),
    )


def draw_history(axes: Axes, scene: ScanScene) -> None:
    """Draws the output at the trace's rows, against their lines in its file."""
    result, lines = scene.result, scene.result.lines
    assert lines.file_lines is not None
    rows = np.flatnonzero(lines.inside)
    rows = rows[:: len(rows) // (4 * TRACE_ROWS) + 1]
    values = scene.values_at(lines.points[rows])
    axes.plot(
        lines.file_lines[rows],
        values,
        ".",
        color=EDGE,
        markersize=1.5,
        label="policy run on the log's inputs",
    )
    if result.operation and scene.output in (log := result.operation.logged).comparisons:
        step = len(log.aligned) // (4 * TRACE_ROWS) + 1
        logged = result.operation.trace.lines[::step], log.aligned[::step, scene.output]
        axes.plot(*logged, ".", color=TRACE, markersize=1.5, label="in the log")
    axes.legend(fontsize=8, markerscale=4)
    for rank in scene.ranks:
        _number(axes, rank, result.abrupt[rank].line or 0, float(np.mean(result.abrupt[rank].values)))
    xlabel = printable(f"line of {result.trace and result.trace.name}")
    axes.set(
        title="Along the trace",
        xlabel=xlabel,
        ylabel=label(result.spec.outputs[scene.output]),
    )


def scan_figure(scene: ScanScene, view: str) -> Figure:
    """Draws the map, or the overview."""
    result = scene.result
    with styled():
        figure = titled_figure(result.spec, note_of(result), (9, 6.8) if view == "map" else (14, 11.2))
        if view == "map":
            draw_map(figure.add_subplot(), scene)
            return figure
        panels = [draw_map, *[draw_curve] * (len(scene.axes) > 1), *[draw_history] * bool(result.operation)]
        *places, last = figure.subfigures(2, 2, squeeze=False).flat[: len(panels) + 1]
        for place, draw in zip(places, panels, strict=True):
            draw(place.add_subplot(), scene)
        draw_findings(last, marks_of(result))
    return figure


def scan_page(scene: ScanScene) -> str:
    """Makes a page with the overview and all findings. It has no regions to zoom into."""
    return _PAGE.format(
        title=html.escape(printable(scene.result.spec.name)),
        data=json.dumps({"note": note_of(scene.result)}).replace("<", "\\u003c"),
        image=base64.b64encode(render(scan_figure(scene, "overview"), "svg")).decode(),
        marks="".join(f"<li>{html.escape(mark.text)}</li>" for mark in marks_of(scene.result)),
    )
