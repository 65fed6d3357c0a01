"""Writes a graph with all its attributes as JSON or GraphML, a batch of regions or edges at a time."""

import json
import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple
from xml.sax.saxutils import escape, quoteattr

import numpy as np

from verifier.adjacency.attributes import Columns, region_columns
from verifier.adjacency.graph import Graph
from verifier.regions.export import Chunks
from verifier.regions.tokens import Tokens, interleaved
from verifier.runtime.arrays import Indices
from verifier.runtime.budget import Budget
from verifier.runtime.parallel import in_order
from verifier.runtime.storage import batches

FORMAT, VERSION = "verifier-graph", 1

# Tuning: no verdict's soundness depends on these.
_PIECE = 4096
"""Regions or edges whose attributes are in memory at one time."""

_AXES = {
    **dict.fromkeys(["centre", "lower", "upper", "inner_lower", "inner_upper", "point"], "i"),
    **dict.fromkeys(["bias", "jump"], "o"),
    **dict.fromkeys(["gains", "squashed_gains", "gain_change", "squashed_gain_change"], "oi"),
}
"""Whether an attribute has an entry for each input, each output, or both."""

_NOT_XML = re.compile("[^\t\n\r -\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")


class Outline(NamedTuple):
    """A graph whose regions and facets have not been measured."""

    regions: int
    pairs: Indices

    @property
    def edges(self) -> int:
        return len(self.pairs)


@dataclass(frozen=True)
class GraphExport:
    """A graph with the names of its inputs and outputs, and further facts to write."""

    graph: Graph | Outline
    inputs: Sequence[str]
    outputs: Sequence[str]
    summary: Mapping[str, Any]
    """Facts about the whole graph."""
    more_region_columns: Mapping[str, np.ndarray]
    """Further attributes, each with one number for every region."""
    more_edge_columns: Mapping[str, np.ndarray]
    budget: Budget = field(default_factory=Budget)
    """For its cores and its progress. A file is never cut short."""

    def region_columns(self, regions: Indices) -> Columns:
        measured = region_columns(self.graph.geometry, regions) if isinstance(self.graph, Graph) else {}
        return measured | {name: column[regions] for name, column in self.more_region_columns.items()}

    def edge_columns(self, edges: Indices) -> Columns:
        measured = self.graph.edge_columns(edges) if isinstance(self.graph, Graph) else {}
        return measured | {name: column[edges] for name, column in self.more_edge_columns.items()}

    def regions(self, write: Callable[[Indices, Columns], bytes]) -> Chunks:
        """Yields the text that `write` makes of the numbers and attributes of each batch of regions."""

        def batch(regions: Indices) -> bytes:
            return write(regions, self.region_columns(regions))

        return self._in_batches("writing regions", batch, self.graph.regions)

    def edges(self, write: Callable[[Indices, Columns], bytes]) -> Chunks:
        """Yields the text that `write` makes of the regions and attributes of each batch of edges."""

        def batch(edges: Indices) -> bytes:
            return write(self.graph.pairs[edges], self.edge_columns(edges))

        return self._in_batches("writing edges", batch, self.graph.edges)

    def _in_batches(self, task: str, batch: Callable[[Indices], bytes], count: int) -> Chunks:
        parts = [*batches(count, _PIECE)]
        texts = in_order(lambda part: batch(np.arange(*part.indices(count))), parts, self.budget)
        for done, text in enumerate(texts, 1):
            yield text
            self.budget.progress(task, done / len(parts))


def as_json(export: GraphExport) -> Chunks:
    """Writes the graph as JSON, with its regions as `nodes` and its edges as `links`."""
    head = {"format": FORMAT, "version": VERSION, "inputs": [*export.inputs], "outputs": [*export.outputs]}
    yield json.dumps(head | dict(export.summary), allow_nan=False)[:-1].encode()
    for name, key, rows in (("nodes", "id", export.regions), ("links", "regions", export.edges)):
        yield f',\n"{name}": ['.encode()
        for index, lines in enumerate(rows(partial(_objects, export, key))):
            yield lines if index else lines[1:]
        yield b"\n]"
    yield b"}\n"


def _objects(export: GraphExport, key: str, keys: Indices, attributes: Columns) -> bytes:
    """Writes a JSON object for each row, after a comma."""
    columns = {key: keys} | attributes
    blank = json.dumps({name: np.full(column.shape[1:], None).tolist() for name, column in columns.items()})
    return _lines(f",\n{blank}".split("null"), [*columns.values()], "null")


def as_graphml(export: GraphExport) -> Chunks:
    """Writes GraphML. It has no lists, so each entry is an attribute, such as `gains[force][velocity]`."""
    nothing = np.zeros(0, np.int64)
    facts = {"format": FORMAT, "version": VERSION, **export.summary}
    of_graph = {k: np.array([v]) for k, v in facts.items() if isinstance(v, str | bool | int | float)}
    of_regions, of_edges = export.region_columns(nothing), export.edge_columns(nothing)
    yield b'<?xml version="1.0" encoding="UTF-8"?>\n<graphml xmlns="http://graphml.graphdrawing.org/xmlns">\n'
    for owner, columns in (("graph", of_graph), ("node", of_regions), ("edge", of_edges)):
        for index, (name, column) in enumerate(_flattened(export, columns)):
            kind = {"b": "boolean", "f": "double", "U": "string"}.get(column.dtype.kind, "long")
            label = quoteattr(_NOT_XML.sub("\ufffd", name))
            key = f'<key id="{owner[0]}{index}" for="{owner}" attr.name={label} attr.type="{kind}"/>\n'
            yield key.encode()
    yield b'<graph edgedefault="undirected">\n'
    for index, (fact,) in enumerate(column.tolist() for column in of_graph.values()):
        text = escape(_NOT_XML.sub("\ufffd", fact)) if isinstance(fact, str) else json.dumps(fact)
        yield f'<data key="g{index}">{text}</data>\n'.encode()
    yield from export.regions(partial(_elements, export, "node", 'id="{}"'))
    yield from export.edges(partial(_elements, export, "edge", 'source="{}" target="{}"'))
    yield b"</graph>\n</graphml>\n"


def _flattened(export: GraphExport, columns: Columns) -> Iterator[tuple[str, np.ndarray]]:
    """Yields a named column for each entry of each attribute."""
    for name, column in columns.items():
        axes = [export.inputs if axis == "i" else export.outputs for axis in _AXES.get(name, "")]
        for place in np.ndindex(column.shape[1:]):
            indices = "".join(f"[{axis[i]}]" for axis, i in zip(axes, place, strict=True))
            yield name + indices, column[:, *place]


def _elements(export: GraphExport, tag: str, opening: str, keys: Indices, columns: Columns) -> bytes:
    count = sum(math.prod(column.shape[1:]) for column in columns.values())
    data = "".join(f'<data key="{tag[0]}{index}">{{}}</data>' for index in range(count))
    return _lines(f"<{tag} {opening}>{data}</{tag}>\n".split("{}"), [keys, *columns.values()], "NaN")


def _lines(texts: Sequence[str], columns: Sequence[np.ndarray], not_finite: str) -> bytes:
    """Writes a line for each row, with its entries between the texts, of which there is one more."""
    count = len(columns[0])
    tokens = Tokens()
    entries = tokens.lines(count, *(tokens.numbers(column, not_finite) for column in columns))
    return tokens.text(tokens.lines(count, interleaved(tokens.words(*texts[:-1]), entries), texts[-1]))


FORMATS: dict[str, Callable[[GraphExport], Chunks]] = {".graphml": as_graphml, ".json": as_json}
