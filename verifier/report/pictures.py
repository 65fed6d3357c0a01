"""Writes a graph or a tree as SVG, PNG or HTML. matplotlib is loaded only once something is drawn."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from verifier.adjacency.graph_tree import tree_of
from verifier.adjacency.measures import NEGLIGIBLE
from verifier.adjacency.transitions import describe_transition, rounded_point
from verifier.analysis.graph_result import GraphResult
from verifier.analysis.regions import RegionsResult
from verifier.analysis.scan import NO_GRAPH, ScanResult
from verifier.core.spec.load import PathLike
from verifier.core.spec.names import abridge, suggest
from verifier.core.spec.spec import Spec
from verifier.outputs.file_kinds import FileKind, Recognised
from verifier.outputs.replacing import Output
from verifier.report.scene import DrawnGraph, Mark, Scene, axis_positions, note_of, output_position
from verifier.runtime.errors import BadInputError
from verifier.scanning.sampled_policy import is_smooth

IMAGE_ENDINGS = (".svg", ".png")
ENDINGS = (*IMAGE_ENDINGS, ".html")
VIEW_NAMES = ("overview", "map", "surface", "boxes", "graph", "tree")
SCAN_VIEWS = ("overview", "map")
"""These need no regions."""


def scene_of(result: GraphResult | ScanResult, axes: Sequence[str] = (), show: str | None = None) -> Scene:
    """Gathers what is drawn of a graph, which each function of `verifier.report.figures` takes."""
    spec, graph = result.spec, result.graph
    if not graph.regions:
        reason = "no point meets the assumptions" if result.vacuous else result.stopped_by
        raise BadInputError(f"there are no regions to draw: {reason}")
    if not all(frame.chart.size for frame in graph.region_set.frames):
        raise BadInputError("a picture needs an input with a range; here all are fixed or discrete")
    operation = result.operation if isinstance(result, GraphResult) else result.on_graph
    return Scene(
        spec,
        operation.tree if operation else tree_of(graph),
        DrawnGraph.of(graph),
        _marks(result) if isinstance(result, GraphResult) else _marks_on_graph(result),
        operation.trace if operation else None,
        operation.traffic if operation else None,
        note_of(result),
        axes,
        show,
        bool(result.restrictions),
    )


def _marks(result: GraphResult) -> list[Mark]:
    spec, operation, marks = result.spec, result.operation, []
    for finding, change in zip(result.findings, result.abrupt, strict=True):
        place = abridge((f"{name}={text}" for name, text in rounded_point(spec, change.point).items()), 5)
        crossings = operation.crossed(finding.edges)["crossings"] if operation else None
        text = f"{describe_transition(spec, change)}, as at {place}"
        marks.append(Mark(text, finding.output, finding.point, finding.edges, crossings))
    return marks


def _marks_on_graph(result: ScanResult) -> list[Mark]:
    """Gives each of a scan's findings the edges of its neurons."""
    from verifier.report.scan_figure import marks_of

    graph = result.graph
    neurons = np.where(graph.strengths > NEGLIGIBLE, graph.neurons, -1)
    pairs = zip(marks_of(result), result.abrupt, strict=True)
    return [replace(mark, edges=np.flatnonzero(np.isin(neurons, change.neurons))) for mark, change in pairs]


def check_picture(
    path: Path,
    spec: Spec,
    trace: Path | None = None,
    view: str | None = None,
    axes: Sequence[str] = (),
    show: str | None = None,
    force: bool = False,
) -> Output:
    """Refuses a wrong path or choice of view. Call it before the work, so that a mistake costs no time."""
    if path.suffix.lower() not in ENDINGS:
        raise BadInputError(f"a picture's file must end in {', '.join(ENDINGS)}", path)
    if view is not None and view not in VIEW_NAMES:
        raise BadInputError(f"unknown view {view!r}; {suggest(view, VIEW_NAMES)}")
    if view is not None and path.suffix.lower() not in IMAGE_ENDINGS:
        raise BadInputError("the page has every view; a view is chosen only for .svg and .png", path)
    if view not in (None, *SCAN_VIEWS) and is_smooth(spec):
        raise BadInputError(f"{NO_GRAPH}; its views are {' and '.join(SCAN_VIEWS)}", path)
    axis_positions(spec, axes)
    if show is not None:
        output_position(spec, show)
    return Output(path, FileKind.REGION_PICTURE, spec, [trace] if trace else [], force).check()


def draw(
    result: GraphResult | ScanResult | RegionsResult,
    path: PathLike,
    *,
    view: str | None = None,
    axes: Sequence[str] = (),
    show: str | None = None,
    force: bool = False,
) -> Path:
    """Draws a result in the format of the file's ending. `axes` names one or two inputs, `show` an output.

    Without a graph there is only the tree to draw: the compressed one, if there is one. Returns the path,
    which is another one if a picture of an incomplete result would have replaced that of a complete one.
    """
    from verifier.report.figures import VIEWS
    from verifier.report.page import page
    from verifier.report.scan_figure import ScanScene, scan_figure, scan_page
    from verifier.report.style import render
    from verifier.report.tree_figure import tree_figure

    path, kind = Path(path), Path(path).suffix.lower()[1:]
    trace, stopped_by = (
        (None, result.stopped_by)
        if isinstance(result, RegionsResult)
        else (result.trace, result.incomplete_because)
    )
    output = check_picture(path, result.spec, trace, view, axes, show, force)
    mark = Recognised(FileKind.REGION_PICTURE, stopped_by is None).description
    if isinstance(result, ScanResult) and kind == "html" and not result.has_whole_graph:
        content = scan_page(ScanScene(result, axes, show)).encode()
    elif isinstance(result, ScanResult) and kind != "html" and view in (None, *SCAN_VIEWS):
        content = render(scan_figure(ScanScene(result, axes, show), view or "overview"), kind, mark)
    elif not isinstance(result, RegionsResult):
        scene = scene_of(result, axes, show)
        content = (
            page(scene).encode() if kind == "html" else render(VIEWS[view or "overview"](scene), kind, mark)
        )
    elif kind == "html" or view not in (None, "tree"):
        raise BadInputError(
            "a tree alone is drawn as .svg or .png; the other views come with the graph", path
        )
    else:
        content = render(tree_figure(result.spec, result.compressed or result.tree), kind, mark)
    return output.write(content, stopped_by)
