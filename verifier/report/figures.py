"""Each view as a matplotlib figure."""

import textwrap
from collections.abc import Callable, Sequence

from matplotlib.figure import Figure, SubFigure

from verifier.core.spec.spec import Spec
from verifier.report.graph_figure import draw_graph
from verifier.report.map_figure import MARKS, draw_map
from verifier.report.scene import Mark, Scene
from verifier.report.style import ABRUPT, FAINT, printable, styled
from verifier.report.surface_figure import draw_surface
from verifier.report.tree_figure import tree_figure

Panel = Callable[[Figure | SubFigure, Scene], None]


def _map(panel: Figure | SubFigure, scene: Scene) -> None:
    draw_map(panel.add_subplot(), scene)


def _surface(panel: Figure | SubFigure, scene: Scene, boxes: bool = False) -> None:
    if len(scene.section.axes) == 1:
        # The surface is the curve, and each region is its own inner box.
        return _map(panel, scene)
    draw_surface(panel.add_subplot(projection="3d"), scene, boxes)


def _graph(panel: Figure | SubFigure, scene: Scene) -> None:
    draw_graph(panel.add_subplot(), scene)


def _findings(panel: Figure | SubFigure, scene: Scene) -> None:
    draw_findings(panel, scene.marks)


def draw_findings(panel: Figure | SubFigure, marks: Sequence[Mark]) -> None:
    axes = panel.add_subplot(xlim=(0, 1), ylim=(34, 0))
    axes.set_axis_off()
    axes.set_title("Abrupt changes" if marks else "No abrupt changes")
    y = 0.7
    for rank, mark in enumerate(marks[:MARKS], 1):
        lines = textwrap.wrap(printable(mark.text, 400), 100, max_lines=2, placeholder=" …")
        axes.text(0.03, y, str(rank), color=ABRUPT, weight="bold", ha="right", va="top", in_layout=False)
        axes.text(0.045, y, "\n".join(lines), size=8, va="top", in_layout=False)
        y += len(lines)
        if mark.crossings is not None:
            times = f"{mark.crossings:,} times" if mark.crossings > 1 else "once"
            crossed = f"The trace crosses it {times}." if mark.crossings else "The trace does not cross it."
            axes.text(
                0.045,
                y,
                crossed,
                size=8,
                va="top",
                color=ABRUPT if mark.crossings else FAINT,
                in_layout=False,
            )
        y += 1.35


def titled_figure(spec: Spec, note: str, size: tuple[float, float]) -> Figure:
    figure = Figure(size, layout="constrained")
    lines = "".join(f"\n{line}" for line in textwrap.wrap(printable(note, 400), int(11 * size[0])))
    figure.suptitle(printable(spec.name) + lines, x=0.01, ha="left", weight="bold", size=11)
    return figure


def _figure(scene: Scene, size: tuple[float, float], rows: list[list[Panel]]) -> Figure:
    with styled():
        figure = titled_figure(scene.spec, scene.note, size)
        panels = figure.subfigures(len(rows), len(rows[0]), squeeze=False)
        for panel, draw in zip(panels.flat, (draw for row in rows for draw in row), strict=True):
            draw(panel, scene)
    return figure


def map_figure(scene: Scene) -> Figure:
    return _figure(scene, (9, 6.8), [[_map]])


def surface_figure(scene: Scene) -> Figure:
    return _figure(scene, (9, 7.2), [[_surface]])


def boxes_figure(scene: Scene) -> Figure:
    return _figure(scene, (9, 7.2), [[lambda panel, scene: _surface(panel, scene, boxes=True)]])


def graph_figure(scene: Scene) -> Figure:
    return _figure(scene, (9, 7.2), [[_graph]])


def overview_figure(scene: Scene) -> Figure:
    if len(scene.section.axes) == 1:
        return _figure(scene, (20, 5.8), [[_map, _graph, _findings]])
    return _figure(scene, (14, 11.2), [[_map, _surface], [_graph, _findings]])


VIEWS: dict[str, Callable[[Scene], Figure]] = {
    "overview": overview_figure,
    "map": map_figure,
    "surface": surface_figure,
    "boxes": boxes_figure,
    "graph": graph_figure,
    "tree": lambda scene: tree_figure(scene.spec, scene.tree, scene.note),
}
