"""Gathers what the interactive page's scripts read, as JSON with packed arrays."""

import base64
from fractions import Fraction
from typing import Any

import matplotlib
import numpy as np
from numpy.typing import ArrayLike

from verifier.core.query.domain import Domain
from verifier.core.query.formula import TRUE
from verifier.regions.export import activation_text
from verifier.regions.patterns import LEAF
from verifier.regions.traffic.traversal import hyperplanes_of
from verifier.report import style
from verifier.report.cutting import fill_planes
from verifier.report.graph_figure import layout
from verifier.report.scene import Scene
from verifier.report.section import completion
from verifier.runtime.arrays import Floats, Indices

Json = dict[str, Any]

_TRACE_ROWS = 20_000
_BOXES = 1000
_MOST_IN_FLOAT64 = 2**17
"""A larger array of rules or laws is rounded to float32, which halves its share of the page."""


def _packed(values: ArrayLike, kind: str) -> Json:
    content = np.ascontiguousarray(values, np.dtype(kind).newbyteorder("<")).tobytes()
    return {"packed": kind, "bytes": base64.b64encode(content).decode()}


def _ranges(domain: Domain) -> tuple[Floats, Floats]:
    """Gives each input's lower end, and its span, which is 1 for a fixed input."""
    lower, upper = np.array([domain.lower, domain.upper], float)
    return lower, np.where(upper > lower, upper - lower, 1.0)


def _packed_rows(rows: Floats, domain: Domain) -> Json:
    """Packs affine functions over inputs that go from 0 to 1, which makes them precise in any unit."""
    lower, spans = _ranges(domain)
    constants = rows[..., -1] + rows[..., :-1] @ lower
    scaled = np.concatenate([rows[..., :-1] * spans, constants[..., None]], axis=-1)
    return _packed(scaled, "float64" if scaled.size <= _MOST_IN_FLOAT64 else "float32")


def _inputs(scene: Scene) -> list[Json]:
    domain, unbounded = scene.tree.domain, scene.spec.unbounded
    return [
        {
            "name": variable.name,
            "label": style.label(variable),
            "low": float(domain.lower[i]),
            "high": float(domain.upper[i]),
            "span": span,
            "values": [*map(float, domain.discrete[i])] if i in domain.discrete else None,
            "stated": [*map(float, unbounded[i])] if i in unbounded else None,
        }
        for i, (variable, span) in enumerate(zip(scene.spec.inputs, _ranges(domain)[1], strict=True))
    ]


def _outputs(scene: Scene, laws: Floats) -> list[Json]:
    """Describes the outputs. Each one's range is that of its values at the regions' centres."""
    policy, centres = scene.tree.policy, scene.drawn_graph.centres
    values = policy.apply_activations(np.einsum("roi,ri->ro", laws[..., :-1], centres) + laws[..., -1])
    return [
        {
            "name": output.name,
            "unit": style.printable(output.unit or ""),
            "label": style.label(output),
            "values": output.values and [*map(float, output.values)],
            "range": [np.nanmin(column), np.nanmax(column)],
            "form": activation_text("@", tail),
            "squash": tail
            and {"kind": tail.squash.label}
            | {name: float(getattr(tail, name)) for name in ("gain", "offset", "low", "high")},
        }
        for output, tail, column in zip(scene.spec.outputs, policy.activations, values.T, strict=True)
    ]


def _assumptions(domain: Domain) -> list[Json]:
    """Writes the half-spaces as `low <= weights . x <= high`, with opposite ones joined."""
    found: dict[tuple[Fraction, ...], Json] = {}
    # Of parallel half-spaces the tightest comes last, and stays.
    for halfspace in sorted(domain.halfspaces, key=lambda each: (-each.offset, each.strict)):
        is_floor = next(filter(None, halfspace.weights)) > 0
        weights = tuple(weight if is_floor else -weight for weight in halfspace.weights)
        limit = found.setdefault(weights, {"weights": [*map(float, weights)], "strict": [False, False]})
        limit["low" if is_floor else "high"] = float(-halfspace.offset if is_floor else halfspace.offset)
        limit["strict"][not is_floor] = halfspace.strict
    return [found[weights] for weights in sorted(found, key=lambda row: [not weight for weight in row])]


def _slices(scene: Scene, links: Indices) -> list[Json]:
    tree = scene.tree
    return [
        {
            "values": [(i, float(part.lower[i])) for i in tree.domain.discrete],
            "root": links[root],
            "free": chart.free,
            "completion": completion(chart).tolist()
            if chart.size + len(tree.domain.discrete) < tree.domain.size
            else None,
        }
        for (part, chart), root in zip(tree.slices, tree.roots, strict=True)
    ]


def _tree(scene: Scene, laws: Floats) -> Json:
    """Packs the tree. A link is a split's number, or -2 - region, or -1 for a part that was not reached."""
    tree, planes = scene.tree, hyperplanes_of(scene.tree)
    fill_planes(planes, _ranges(tree.domain)[0][None].copy())
    is_split, leaves = tree.splits >= 0, np.append(0, np.cumsum(tree.splits == LEAF))
    links, splits = np.where(is_split, np.cumsum(is_split) - 1, -2 - planes.regions), np.flatnonzero(is_split)
    return {
        "slices": _slices(scene, links),
        "planes": _packed_rows(planes.rows[splits], tree.domain),
        "off": _packed(links[splits + 1], "int32"),
        "on": _packed(links[tree.ends[splits + 1]], "int32"),
        "leaves": _packed(leaves[tree.ends[splits]] - leaves[splits], "int32"),
        "laws": _packed_rows(laws, tree.domain),
    }


def _graph(scene: Scene) -> Json:
    graph, (positions, names) = scene.drawn_graph, layout(scene)
    low, high = positions.min(axis=0), positions.max(axis=0)
    reach = np.where(high > low, high - low, 1.0)
    low, reach = low - 0.06 * reach, 1.12 * reach
    ranks = np.zeros(len(graph.pairs), np.int64)
    for rank, mark in reversed([*enumerate(scene.marks, 1)]):
        ranks[mark.edges] = rank
    # The page draws as many edges and vertices as it has room for, in these orders.
    order, largest = graph.order, np.argsort(-graph.sizes)
    return {
        "axes": [{"label": names and names[i], "range": [low[i], low[i] + reach[i]]} for i in range(2)],
        "positions": _packed((positions - low) / reach, "float32"),
        "measure": graph.measure,
        "sizes": _packed(graph.sizes, "float32"),
        "largest": _packed(largest, "int32"),
        "pairs": _packed(graph.pairs[order], "int32"),
        # A negative distance is a jump.
        "distances": _packed(np.where(graph.jumps > 0, -graph.jumps, graph.distances)[order], "float32"),
        "ranks": _packed(ranks[order], "int32"),
        "crossings": _packed(scene.crossings[order], "int32"),
        "boxes": _packed(graph.inner_boxes(largest[:_BOXES]), "float64"),
    }


def _trace(scene: Scene) -> Json | None:
    if scene.trace is None or scene.traffic is None:
        return None
    trace, traffic, (rows, follows) = scene.trace, scene.traffic, scene.trace_rows(_TRACE_ROWS)
    return {
        "rows": len(trace),
        "points": _packed(trace.points[rows], "float64"),
        "follows": _packed(follows, "int32"),
        "lines": _packed(trace.lines[rows], "int32"),
        "regions": _packed(traffic.regions[rows], "int32"),
        "reward": None if trace.reward is None else _packed(trace.reward[rows], "float64"),
        "visits": _packed(traffic.visits, "int32"),
        "passes": _packed(traffic.passes, "int32"),
    }


def _colours() -> Json:
    rewards = matplotlib.colormaps[style.REWARD_COLOURS](np.linspace(0, 1, 9))
    return {
        "output": style.OUTPUT_COLOURS,
        "reward": [matplotlib.colors.to_hex(colour) for colour in rewards],
        **{name.lower(): getattr(style, name) for name in ["INK", "EDGE", "TRACE", "ABRUPT", "VERTEX"]},
    }


def data_of(scene: Scene) -> Json:
    """Gathers the page's data. The note comes first, where `outputs/file_kinds.py` looks for it."""
    laws, section = scene.tree.laws(), scene.section
    return {
        "note": scene.note,
        "narrowed": scene.is_narrowed,
        "nonlinear": scene.spec.assumption != TRUE,
        "inputs": _inputs(scene),
        "outputs": _outputs(scene, laws),
        "assumptions": _assumptions(scene.tree.domain),
        "start": {"output": scene.output, "axes": section.axes, "point": section.point.tolist()},
        "colours": _colours(),
        "marks": [
            {"text": m.text, "output": m.output, "crossings": m.crossings, "point": m.point.tolist()}
            for m in scene.marks
        ],
        "tree": _tree(scene, laws),
        "graph": _graph(scene),
        "trace": _trace(scene),
    }
