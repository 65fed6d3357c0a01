"""Describes the region of one point: its facets, control law, boxes and neighbours. It needs no tree."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from fractions import Fraction

import numpy as np

from verifier.adjacency.build import build_graph
from verifier.adjacency.graph import Graph
from verifier.adjacency.outward import neighbourhood, start_if_too_large
from verifier.adjacency.transitions import Pair, Transition, named_pairs, transitions_of
from verifier.core.spec.load import PathLike
from verifier.core.spec.names import abridge
from verifier.core.spec.numbers import Number, read_number, write_number
from verifier.core.spec.spec import Spec
from verifier.polytopes.geometry import share_of
from verifier.polytopes.sampled_volume import MOST_ESTIMATED_DIMENSIONS, estimate_volume
from verifier.polytopes.vertices import MOST_DIMENSIONS
from verifier.regions.output_activation import split_output_activations
from verifier.regions.point import Region, region_at
from verifier.regions.tree import build_tree
from verifier.runtime.arrays import Floats, Indices
from verifier.runtime.budget import Budget
from verifier.runtime.clock import clock
from verifier.runtime.errors import BadInputError
from verifier.runtime.serialising import Serialisable, json_data
from verifier.spec.load import as_spec

# Tuning: no verdict's soundness depends on these.
MOST_NUMBERED = 200_000
"""Up to this many regions the whole graph is built, so that numbers and measures are those of `graph`."""
_QUICK_WORK = 2**28
"""Operations of the simplex method that take a fraction of a second."""
_SHAPE_FACTOR = 2


@dataclass(frozen=True)
class FacetInequality:
    """A facet of the region: the sum of `weights` times the inputs is at most `bound`."""

    weights: dict[str, float]
    bound: float
    unit: int | None
    """The hidden neuron that flips there. None for a limit of the domain."""
    distance: float
    """From the point to the facet's hyperplane, with each input's range as the unit of length."""


@dataclass(frozen=True)
class OutputLaw:
    value: float
    gains: dict[str, float]
    bias: float
    """With the gains, it gives the output before its activation, which `squash` names."""
    squash: str | None
    squashed_gains: dict[str, float]
    """After the output activation, at the point."""


@dataclass(frozen=True, kw_only=True)
class RegionShape:
    """A region's geometry. All is empty or None if, in very many inputs, there was no time to measure it."""

    rules: list[FacetInequality] = field(default_factory=list)
    """The nearest first."""
    inner_box: dict[str, Pair] = field(default_factory=dict)
    inner_box_share: float | None = None
    bounding_box: dict[str, Pair] = field(default_factory=dict)
    centre: dict[str, float] = field(default_factory=dict)
    radius: float | None = None
    volume: float | None = None
    """None above 24 free inputs, or if the budget ran out before it was estimated."""
    volume_interval: Pair | None = None
    """A 99% interval, if the volume is an estimate."""


@dataclass(frozen=True)
class Explanation(RegionShape, Serialisable):
    spec: Spec
    point: dict[str, float]
    region: int | None
    """Its number in `regions` and `graph`. None if the whole graph is too large to number it."""
    outputs: dict[str, OutputLaw]
    neighbours: list[Transition]
    """The sharpest change first. In each, this region is the first of the pair."""
    complete: bool
    """The list of neighbours is whole, and no measure was left out for lack of time."""
    seconds: float

    json_keys = "point region outputs complete seconds spec.warnings"

    def json_extras(self) -> dict[str, object]:
        unnumbered = {"regions": None} if self.region is None else {}
        shape = {field.name: getattr(self, field.name) for field in fields(RegionShape)}
        return shape | {"neighbours": [change.to_json() | unnumbered for change in self.neighbours]}


def explain(
    spec: Spec | PathLike,
    point: Mapping[str, Number],
    *,
    model: PathLike | None = None,
    timeout: float | None = None,
    jobs: int | None = None,
) -> Explanation:
    """Describes a point's region, or on a boundary one of them. An input with one value may be left out."""
    spec = as_spec(spec, model)
    split_output_activations(spec.output)  # A policy without regions is refused whatever the point is.
    exact, budget, started = read_point(spec, point), Budget.start(timeout, jobs), clock.now()
    lower, upper = spec.domain.lower, spec.domain.upper
    reaching = {i: (min(lower[i], exact[i]), max(upper[i], exact[i])) for i in spec.unbounded}
    spec = replace(spec, domain=spec.domain.with_ranges(reaching))
    graph, region = _graph_around(spec, region_at(spec.policy, spec.domain, exact), budget)
    x, policy = np.array([exact], float), graph.region_set.policy
    free = graph.region_set.frame_of(region).chart.size
    law, squashed = graph.geometry.laws(region)[0], graph.geometry.gains(region, x)[1][0]
    values = policy.apply_activations(x @ law[:, :-1].T + law[:, -1])[0]
    outputs = {
        name: OutputLaw(
            value=float(values[i]),
            gains=_named(spec, law[i, :-1]),
            bias=float(law[i, -1]),
            squash=activation.squash.label if activation else None,
            squashed_gains=_named(spec, squashed[i]),
        )
        for i, (name, activation) in enumerate(zip(spec.output_names, policy.activations, strict=True))
    }
    has_neighbours = graph.complete or not budget.spent
    # Measuring the shape cannot be interrupted, and takes a few times as long as finding the neighbours.
    is_quick = (free * (policy.layers.neuron_count + 2 * free)) ** 2 <= _QUICK_WORK
    has_shape = is_quick or budget.seconds_left > _SHAPE_FACTOR * (clock.now() - started)
    shape = _shape(spec, graph, region, x[0], budget) if has_shape else RegionShape()
    return Explanation(
        **vars(shape),
        spec=spec,
        point=_named(spec, x[0]),
        region=None if graph.tree is None else region,
        outputs=outputs,
        neighbours=_neighbours(spec, graph, region),
        complete=has_neighbours and has_shape and (shape.volume is not None or not budget.spent),
        seconds=clock.now() - started,
    )


def _named(spec: Spec, values: Floats) -> dict[str, float]:
    return dict(zip(spec.input_names, (values + 0.0).tolist(), strict=True))


def _shape(spec: Spec, graph: Graph, region: int, point: Floats, budget: Budget) -> RegionShape:
    geometry = graph.geometry
    facets = geometry.facets(region)
    ranges = (np.array(spec.domain.upper) - np.array(spec.domain.lower)).astype(float)
    lengths = np.linalg.norm(facets.matrix * ranges, axis=1)
    distances = np.maximum(facets.bounds - facets.matrix @ point, 0) / lengths
    neurons = [None if neuron < 0 else neuron for neuron in facets.neurons.tolist()]
    weights = [_named(spec, row) for row in facets.matrix]
    inequalities = map(FacetInequality, weights, facets.bounds.tolist(), neurons, distances.tolist())
    inner, outer = geometry.inner_boxes(region), geometry.bounding_boxes(region)[0]
    centres, radii = geometry.chebyshev(region)
    free = graph.region_set.frame_of(region).free
    if MOST_DIMENSIONS < len(free) <= MOST_ESTIMATED_DIMENSIONS:
        # An estimate takes seconds, so it is made here, under the budget.
        rows = np.column_stack([facets.bounds, -facets.matrix[:, free]])
        volume, low, high = estimate_volume(rows, inner[0].mean(axis=0)[free], outer[:, free], 0, budget)
    else:
        measured = geometry.volumes(region)
        volume, low, high = (float(array[0]) for array in (measured.values, measured.low, measured.high))
    return RegionShape(
        rules=sorted(inequalities, key=lambda inequality: inequality.distance),
        inner_box=named_pairs(spec, inner[0]),
        inner_box_share=json_data(share_of(geometry.box_volumes(inner, region), np.array([volume]))[0]),
        bounding_box=named_pairs(spec, outer),
        centre=_named(spec, centres[0]),
        radius=float(radii[0]),
        volume=json_data(volume),
        volume_interval=(low, high) if low < high else None,
    )


def read_point(spec: Spec, given: Mapping[str, Number]) -> list[Fraction]:
    """Checks each value against its input's range, and that no free input is missing."""
    values = {spec.input_position(name): read_number(value) for name, value in given.items()}
    if len(values) < len(given):
        raise BadInputError("one input is given twice")
    domain = spec.fix(given).domain
    missing = [name for i, name in enumerate(spec.input_names) if domain.lower[i] != domain.upper[i]]
    if missing:
        example = f"{missing[0]}={write_number(domain.lower[spec.input_position(missing[0])])}"
        raise BadInputError(f"the point lacks a value for {abridge(missing)}; give each as in {example}")
    if not spec.stated_domain.contains(domain.lower):
        raise BadInputError("the point is within the inputs' ranges, but it breaks an assumption of the spec")
    return list(domain.lower)


def _graph_around(spec: Spec, region: Region, budget: Budget) -> tuple[Graph, int]:
    if start_if_too_large(spec.policy, spec.domain, MOST_NUMBERED) is None:
        tree = build_tree(spec.policy, spec.domain, budget.share(1 / 8), "lp", MOST_NUMBERED)
        if tree.complete and (graph := build_graph(tree, budget.share(1 / 2))).complete:
            slices: Indices = np.array([[part for part, _ in tree.slices].index(region.slice)])
            patterns = tree.policy.network.pack(region.pattern[None])
            return graph, int(graph.pattern_table.find(patterns, slices)[0])
    return neighbourhood(region, spec.domain, budget), 0


def _neighbours(spec: Spec, graph: Graph, region: int) -> list[Transition]:
    edges = graph.edges_of(region)
    changes = transitions_of(spec, graph, edges[np.argsort(-graph.strengths[edges], kind="stable")])
    return [change if change.regions[0] == region else change.reversed() for change in changes]
