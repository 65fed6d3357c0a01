"""A graph with all its attributes: as JSON or GraphML, written piece by piece, or for networkx."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any
from xml.sax.saxutils import escape, quoteattr

import numpy as np

from verifier.arrays import Indices
from verifier.regions.geometry.shapes import share_of
from verifier.regions.geometry.vertices import MOST_DIMENSIONS
from verifier.regions.graph.graph import Graph
from verifier.regions.tree import batches

if TYPE_CHECKING:
    import networkx

FORMAT, VERSION = "verifier-graph", 1

_PIECE = 4096
"""Regions or edges whose attributes are in memory at one time."""

_MOST_ESTIMATES = 100
"""With more regions than this, volumes that can only be estimated are left out: each takes a good part of a
second."""

_AXES = {
    **dict.fromkeys(["centre", "lower", "upper", "inner_lower", "inner_upper", "point"], "i"),
    **dict.fromkeys(["bias", "jump"], "o"),
    **dict.fromkeys(["gains", "squashed_gains", "gain_change", "squashed_gain_change"], "oi"),
}
"""Whether an attribute has an entry for each input, each output, or both."""

_NOT_XML = re.compile("[^\t\n\r -\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")

Columns = dict[str, np.ndarray]


def region_columns(graph: Graph, regions: Indices) -> Columns:
    geometry = graph.geometry
    centres, radii = geometry.chebyshev(regions)
    outer, inner, laws = (
        geometry.bounding_boxes(regions),
        geometry.inner_boxes(regions),
        geometry.laws(regions),
    )
    columns: Columns = {
        "centre": centres,
        "radius": radii,
        "lower": outer[:, 0],
        "upper": outer[:, 1],
        "inner_lower": inner[:, 0],
        "inner_upper": inner[:, 1],
        "gains": laws[..., :-1],
        "bias": laws[..., -1],
    }
    if any(graph.cells.policy.tails):
        columns["squashed_gains"] = geometry.gains(regions, centres)[1]
    if _has_corners(graph) or graph.regions <= _MOST_ESTIMATES:
        volumes = geometry.volumes(regions)
        columns["volume"], columns["volume_is_exact"] = volumes.values, volumes.exact
        columns["inner_box_share"] = share_of(geometry.box_volumes(inner, regions), volumes.values)
        if not _has_corners(graph):
            columns["volume_low"], columns["volume_high"] = volumes.low, volumes.high
    return columns


def edge_columns(graph: Graph, edges: Indices) -> Columns:
    columns: Columns = {
        "unit": graph.units[edges],
        "cosine_distance": graph.cosine_distances[edges],
        "coefficient_cosine_distance": graph.coefficient_cosines(edges),
        "strength": graph.strengths[edges],
        "point": graph.points[edges],
        "facet_radius": graph.radii[edges],
        "gain_change": graph.gain_changes(edges),
        "jump": graph.jumps[edges],
    }
    if any(graph.cells.policy.tails):
        columns["squashed_gain_change"] = graph.gain_changes(edges, squashed=True)
    if _has_corners(graph):
        columns["facet_size"] = graph.facet_sizes(edges)
    return columns


def _has_corners(graph: Graph) -> bool:
    return all(frame.chart.size <= MOST_DIMENSIONS for frame in graph.cells.frames)


def records(columns: Columns) -> Iterator[dict[str, Any]]:
    """One for each row. What could not be computed is None."""
    lists = (np.where(np.isfinite(c), c, None) if not np.isfinite(c).all() else c for c in columns.values())  # type: ignore[call-overload]
    return (dict(zip(columns, row, strict=True)) for row in zip(*(c.tolist() for c in lists), strict=True))


@dataclass(frozen=True)
class Export:
    graph: Graph
    inputs: Sequence[str]
    outputs: Sequence[str]
    summary: Mapping[str, Any]
    """Facts about the whole graph."""
    more_region_columns: Mapping[str, np.ndarray]
    """Further attributes, each with one number for every region."""
    more_edge_columns: Mapping[str, np.ndarray]

    def regions(self) -> Iterator[tuple[Indices, Columns]]:
        for part in batches(self.graph.regions, _PIECE):
            regions = np.arange(part.start, min(part.stop, self.graph.regions))
            more = {name: column[part] for name, column in self.more_region_columns.items()}
            yield regions, region_columns(self.graph, regions) | more

    def edges(self) -> Iterator[tuple[Indices, Columns]]:
        """The pairs of regions, and the attributes."""
        for part in batches(self.graph.edges, _PIECE):
            edges = np.arange(part.start, min(part.stop, self.graph.edges))
            more = {name: column[part] for name, column in self.more_edge_columns.items()}
            yield self.graph.pairs[part], edge_columns(self.graph, edges) | more


def to_networkx(graph: Graph) -> "networkx.Graph[int]":
    import networkx

    export = Export(graph, (), (), {}, {}, {})
    result: networkx.Graph[int] = networkx.Graph(complete=graph.complete)
    for regions, columns in export.regions():
        result.add_nodes_from(zip(regions.tolist(), records(columns), strict=True))
    for pairs, columns in export.edges():
        result.add_edges_from(zip(pairs[:, 0].tolist(), pairs[:, 1].tolist(), records(columns), strict=True))
    return result


def as_json(export: Export) -> Iterator[str]:
    head = {"format": FORMAT, "version": VERSION, "inputs": [*export.inputs], "outputs": [*export.outputs]}
    yield json.dumps(head | dict(export.summary), allow_nan=False)[:-1]
    for name, key, pieces in (("nodes", "id", export.regions()), ("links", "regions", export.edges())):
        yield f',\n"{name}": ['
        for index, (keys, columns) in enumerate(pieces):
            yield ("," if index else "") + "\n" + ",\n".join(map(json.dumps, records({key: keys} | columns)))
        yield "\n]"
    yield "}\n"


def as_graphml(export: Export) -> Iterator[str]:
    """GraphML has no lists, so each entry is an attribute of its own, such as `gains[force][velocity]`."""
    graph, nothing = export.graph, np.zeros(0, np.int64)
    facts = {"format": FORMAT, "version": VERSION, **export.summary}
    whole = {k: np.array([v]) for k, v in facts.items() if isinstance(v, str | bool | int | float)}
    of_regions = region_columns(graph, nothing) | dict(export.more_region_columns)
    of_edges = edge_columns(graph, nothing) | dict(export.more_edge_columns)
    yield '<?xml version="1.0" encoding="UTF-8"?>\n<graphml xmlns="http://graphml.graphdrawing.org/xmlns">\n'
    for owner, columns in (("graph", whole), ("node", of_regions), ("edge", of_edges)):
        for index, (name, column) in enumerate(_flattened(export, columns)):
            kind = {"b": "boolean", "f": "double", "U": "string"}.get(column.dtype.kind, "long")
            label = quoteattr(_NOT_XML.sub("\ufffd", name))
            yield f'<key id="{owner[0]}{index}" for="{owner}" attr.name={label} attr.type="{kind}"/>\n'
    yield '<graph edgedefault="undirected">\n'
    yield from _elements(export, "g", "", [], whole, "")
    for regions, columns in export.regions():
        yield from _elements(export, "n", '<node id="%d">', [regions], columns, "</node>")
    for pairs, columns in export.edges():
        yield from _elements(export, "e", '<edge source="%d" target="%d">', [*pairs.T], columns, "</edge>")
    yield "</graph>\n</graphml>\n"


def _flattened(export: Export, columns: Columns) -> Iterator[tuple[str, np.ndarray]]:
    for name, column in columns.items():
        axes = [export.inputs if axis == "i" else export.outputs for axis in _AXES.get(name, "")]
        for place in np.ndindex(column.shape[1:]):
            yield (
                name + "".join(f"[{axis[i]}]" for axis, i in zip(axes, place, strict=True)),
                column[:, *place],
            )


def _elements(
    export: Export, prefix: str, opening: str, keys: list[Indices], columns: Columns, closing: str
) -> Iterator[str]:
    flat = [_texts(column) for _, column in _flattened(export, columns)]
    form = opening + "".join(f'<data key="{prefix}{i}">%s</data>' for i in range(len(flat))) + closing + "\n"
    return (form % row for row in zip(*(key.tolist() for key in keys), *flat, strict=True))


def _texts(column: np.ndarray) -> list[Any]:
    if column.dtype.kind == "U":
        return [escape(_NOT_XML.sub("\ufffd", text)) for text in column.tolist()]
    if column.dtype.kind == "f" and np.isnan(column).any():
        return ["NaN" if value != value else value for value in column.tolist()]
    return list((np.where(column, "true", "false") if column.dtype.kind == "b" else column).tolist())
