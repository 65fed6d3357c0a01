"""The neighbourhood graph: vertices sized by volume, edges by cosine distance, and the trace's edges."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from verifier.report.map_figure import MARKS, draw_rank, legend
from verifier.report.scene import Scene
from verifier.report.style import ABRUPT, EDGE, INK, MOST_VECTOR_SHAPES, TRACE, VERTEX, broken_line, label
from verifier.runtime.arrays import Floats, Indices

_MOST_FOR_SPRINGS = 150
"""With more than two inputs, a graph up to this size is laid out by springs, and a larger one on the axes."""
_MOST_EDGES = 4000
_MOST_NUMBERED = 60
_WIDTHS = 12
_TRACE_WIDTH = 0.7


def layout(scene: Scene) -> tuple[Floats, tuple[str, str] | None]:
    """Gives each vertex's position, and the axes' labels if positions have a meaning."""
    section, spec, centres = scene.section, scene.spec, scene.drawn_graph.centres
    names = [label(spec.inputs[i]) for i in section.axes]
    if len(names) == 2 and (not scene.is_cut or len(centres) > _MOST_FOR_SPRINGS):
        return centres[:, section.axes], (names[0], names[1])
    if len(names) == 1:
        heights = scene.values_in(np.arange(len(centres)), centres)
        return np.column_stack([centres[:, section.axes], heights]), (
            names[0],
            label(spec.outputs[scene.output]),
        )
    import networkx

    graph = networkx.empty_graph(len(centres))
    graph.add_edges_from(scene.drawn_graph.pairs.tolist())
    positions = networkx.spring_layout(graph, seed=0, iterations=150)
    return np.array([positions[vertex] for vertex in graph]), None


def _strongest(weights: Floats, most: int) -> Indices:
    return np.argsort(-weights, kind="stable")[:most]


def _draw_edges(
    axes: Axes, segments: Floats, strengths: Floats, colour: str, widest: float, faintest: float
) -> None:
    """Draws edges with strengths from 0 to 1. Those of about one width make one line."""
    classes = np.round(strengths * _WIDTHS).astype(int)
    for level in np.unique(classes).tolist():
        chosen, strength = segments[classes == level], level / _WIDTHS
        axes.plot(
            *broken_line(chosen),
            color=colour,
            linewidth=widest * (0.1 + 0.9 * strength),
            alpha=faintest + (1 - faintest) * strength**0.7,
            solid_capstyle="round",
            # Where two kinds of edge coincide, the thinner one lies on top.
            zorder=2.5 - widest * (0.1 + 0.9 * strength) / 100,
            rasterized=len(chosen) > MOST_VECTOR_SHAPES,
        )


def _shown(scene: Scene, positions: Floats, is_placed: bool) -> tuple[Floats, Indices, Indices, str]:
    """Chooses a legible part of the graph. Returns all positions, its vertices, its edges and a title.

    Projected edges would overlap, so of a large graph in more dimensions it is the part on the cut.
    """
    web, section = scene.drawn_graph, scene.section
    vertices, edges = _strongest(web.sizes, len(positions)), web.order
    title = f"Neighbourhood graph: {len(vertices):,} regions, {len(edges):,} edges"
    if is_placed and scene.is_cut and len(section.axes) == 2:
        regions, positions = section.polygons.regions, positions.copy()
        positions[regions[regions >= 0]] = section.physical(section.centres[regions >= 0])
        vertices, edges = (
            vertices[np.isin(vertices, regions)],
            edges[np.isin(edges, section.meeting(web.pairs))],
        )
        title += f"\nOnly the {len(vertices):,} regions on the cut {scene.anchor[1]}"
    if len(edges) > _MOST_EDGES:
        edges = edges[(np.arange(len(edges)) < _MOST_EDGES) | (scene.crossings[edges] > 0)]
        vertices = vertices[np.isin(vertices, web.pairs[edges])]
        title += f"\nOnly the {_MOST_EDGES:,} most abrupt edges" + ", and the trace's" * bool(scene.trace)
    return positions, vertices, edges, title


def draw_graph(axes: Axes, scene: Scene) -> None:
    web, (positions, names) = scene.drawn_graph, layout(scene)
    positions, vertices, edges, title = _shown(scene, positions, names is not None)
    crossed, crowding = edges[scene.crossings[edges] > 0], max(len(edges) / 150, 1.0)
    widest, faintest = max(5 * crowding**-0.17, 1.6), max(0.6 * crowding**-0.25, 0.1)
    most = int(scene.crossings[edges].max(initial=1))
    _draw_edges(
        axes,
        positions[web.pairs[crossed]],
        scene.crossings[crossed] / most,
        TRACE,
        _TRACE_WIDTH * widest,
        0.6,
    )
    kinks, jumps = edges[web.jumps[edges] == 0], edges[web.jumps[edges] > 0]
    longest = web.distances[kinks].max(initial=0) or 1.0
    _draw_edges(axes, positions[web.pairs[kinks]], web.distances[kinks] / longest, EDGE, widest, faintest)
    _draw_edges(axes, positions[web.pairs[jumps]], 0.7 * web.jumps[jumps], ABRUPT, widest, 1.0)
    largest = web.sizes[vertices].max(initial=0) or 1.0
    sizes = min(700.0, 9000 * largest / (web.sizes[vertices].sum() or 1.0)) * web.sizes[vertices] / largest
    sizes += 90 if len(vertices) <= _MOST_NUMBERED else 6 / crowding
    few = len(vertices) <= MOST_VECTOR_SHAPES
    axes.scatter(
        positions[vertices, 0],
        positions[vertices, 1],
        s=sizes,
        color=VERTEX,
        edgecolors=EDGE,
        linewidths=0.4 * (len(vertices) < 1000),
        zorder=3 if len(vertices) < 1000 else 1,
        rasterized=not few,
    )
    for vertex in vertices.tolist() if len(vertices) <= _MOST_NUMBERED else ():
        axes.annotate(
            str(vertex),
            positions[vertex],
            (0, 0),
            textcoords="offset points",
            ha="center",
            va="center",
            size=7,
            color=INK,
        )
    axes.set(xlim=axes.get_xlim(), ylim=axes.get_ylim())
    taken = list[Floats]()
    for rank, mark in enumerate(scene.marks[:MARKS], 1):
        lower, upper = scene.tree.domain.outer_box
        own = np.intersect1d(mark.edges, edges)
        away = (web.centres[web.pairs[own]].mean(axis=1) - mark.point) / np.maximum(upper - lower, 1e-300)
        if len(own):
            nearest = own[np.abs(away).sum(axis=1).argmin()]
            draw_rank(axes, rank, positions[web.pairs[nearest]].mean(axis=0), taken)
    if names:
        axes.set(xlabel=names[0], ylabel=names[1])
    else:
        axes.set(xticks=[], yticks=[])
    keys: list[tuple[object, str, str, dict[str, Any]]] = [
        (
            True,
            f"largest region: {100 * largest:.2g}% {web.measure}",
            VERTEX,
            {"marker": "o", "linestyle": ""},
        ),
        (web.distances[kinks].any(), f"cosine distance {longest:.2g}", EDGE, {"linewidth": widest}),
        (len(jumps), "jump", ABRUPT, {"linewidth": 0.7 * widest}),
        (
            len(crossed),
            f"crossed {most:,} time{'s' * (most > 1)}",
            TRACE,
            {"linewidth": _TRACE_WIDTH * widest},
        ),
    ]
    legend(
        axes, *(Line2D([], [], color=colour, label=text, **look) for used, text, colour, look in keys if used)
    )
    axes.set_title(title)
