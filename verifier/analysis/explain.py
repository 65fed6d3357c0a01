"""Describes the policy around one point: its control law, and its region's facets, boxes and neighbours."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, fields, replace

import numpy as np

from verifier.adjacency.build import build_graph
from verifier.adjacency.graph import Graph
from verifier.adjacency.outward import neighbourhood, start_if_too_large, without_last_program
from verifier.adjacency.transitions import Pair, Transition, named_pairs, transitions_of
from verifier.analysis.near import without_near
from verifier.analysis.points import point_of
from verifier.core.spec.load import PathLike
from verifier.core.spec.numbers import Number
from verifier.core.spec.spec import Spec
from verifier.polytopes.geometry import measuring_work, share_of
from verifier.polytopes.sampled_volume import MOST_ESTIMATED_DIMENSIONS, estimate_volume
from verifier.polytopes.vertices import MOST_DIMENSIONS
from verifier.regions.laws import Law
from verifier.regions.output_activation import OutputActivation
from verifier.regions.point import Region, region_at
from verifier.regions.tree import build_tree
from verifier.runtime.arrays import Floats, Indices
from verifier.runtime.budget import Budget, Progress
from verifier.runtime.clock import clock
from verifier.runtime.overrun import OverrunError, stopping_overruns
from verifier.runtime.serialising import Serialisable, json_data
from verifier.scanning.departures import Departure, departures_from
from verifier.scanning.extent import Extent
from verifier.scanning.findings import named
from verifier.scanning.sampled_policy import SampledPolicy, is_smooth
from verifier.spec.load import as_spec

# Tuning: no verdict's soundness depends on these.
MOST_NUMBERED = 200_000
"""Up to this many regions the whole graph is built, so that numbers and measures are those of `graph`."""
_QUICK_WORK, _LONG_WORK = 2**28, 2**33
"""Operations of the simplex method that take about a second, and about a minute."""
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
    """One output's value at a point, and its affine law there."""

    value: float
    gains: dict[str, float]
    """Of a smooth policy, those at the point."""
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
    """What `explain` returns: the laws at a point, its region's shape, and what lies beyond that."""

    spec: Spec
    point: dict[str, float]
    region: int | None
    """Its number in `regions` and `graph`. None if the whole graph is too large to number it."""
    outputs: dict[str, OutputLaw]
    neighbours: list[Transition]
    """The sharpest change first. In each, this region is the first of the pair."""
    departures: list[Departure]
    """The nearest first. They are found by sampling."""
    smooth: bool
    """The policy has no regions, so there is no shape and there are no neighbours."""
    incomplete_because: str | None
    """Why neighbours, departures or measures may be missing."""
    seconds: float

    json_keys = "point region smooth outputs departures complete incomplete_because seconds spec.warnings"

    @property
    def complete(self) -> bool:
        return self.incomplete_because is None

    def json_extras(self) -> dict[str, object]:
        unnumbered = {"regions": None} if self.region is None else {}
        shape = {field.name: getattr(self, field.name) for field in fields(RegionShape)}
        return shape | {"neighbours": [change.to_json() | unnumbered for change in self.neighbours]}


@dataclass(frozen=True)
class _Surroundings:
    shape: RegionShape = field(default_factory=RegionShape)
    number: int | None = None
    neighbours: list[Transition] = field(default_factory=list)
    incomplete_because: str | None = None


def explain(
    spec: Spec | PathLike,
    point: Mapping[str, Number] | None = None,
    *,
    trace: PathLike | None = None,
    line: int | None = None,
    decimal: str | None = None,
    model: PathLike | None = None,
    timeout: float | None = None,
    jobs: int | None = None,
    progress: Progress | None = None,
) -> Explanation:
    """Describes a point's region, or on a boundary one of them. An input with one value may be left out.

    With `trace` and `line`, that row of the log gives the inputs that `point` does not.
    """
    spec = without_near(as_spec(spec, model))
    smooth = is_smooth(spec)  # A policy that has no gains to show is refused whatever the point is.
    budget, started = Budget.start(timeout, jobs, 0, progress), clock.now()
    exact = point_of(spec, point or {}, trace, line, decimal, budget)
    x = np.array(exact, float)
    lower, upper = spec.domain.lower, spec.domain.upper
    reaching = {i: (min(lower[i], exact[i]), max(upper[i], exact[i])) for i in spec.unbounded}
    spec = replace(spec, domain=spec.domain.with_ranges(reaching))
    budget.progress("moving each input", 0.0)
    sampled = SampledPolicy(
        spec, Extent.of(spec.domain.fix({i: exact[i] for i in spec.domain.discrete})), x[None]
    )
    departures, has_all = departures_from(sampled, x, budget.share(1 if smooth else 1 / 2))
    if smooth:
        [values], [gains] = sampled.linearised(x[None])
        outputs = _laws(spec, x, Law(gains, values - gains @ x), [None] * len(values))
        around = _Surroundings()
    else:
        region = region_at(spec.policy, spec.domain, exact)
        outputs = _laws(spec, x, region.law, region.policy.activations)
        around = _surroundings(spec, region, x, budget)
    return Explanation(
        **vars(around.shape),
        spec=spec,
        point=named(spec, x),
        region=around.number,
        outputs=outputs,
        neighbours=around.neighbours,
        departures=departures,
        smooth=smooth,
        incomplete_because=around.incomplete_because or (None if has_all else budget.reason_as_clause),
        seconds=clock.now() - started,
    )


def _laws(
    spec: Spec, point: Floats, law: Law, activations: Sequence[OutputActivation | None]
) -> dict[str, OutputLaw]:
    """Names each output's law before its activation, and evaluates it at the point."""
    parts = zip(
        spec.output_names, law.weights @ point + law.bias, law.weights, law.bias, activations, strict=True
    )
    return {
        name: OutputLaw(
            value=float(activation(value) if activation else value),
            gains=named(spec, row),
            bias=float(bias),
            squash=activation.squash.label if activation else None,
            squashed_gains=named(spec, row * activation.slope(value) if activation else row),
        )
        for name, value, row, bias, activation in parts
    }


def _surroundings(spec: Spec, region: Region, point: Floats, budget: Budget) -> _Surroundings:
    """Finds the region's neighbours and measures its shape, as far as the budget goes."""
    free, neurons, started = region.chart.size, region.policy.layers.neuron_count, clock.now()
    work = measuring_work(free, neurons)
    if work > _LONG_WORK and budget.deadline == math.inf:
        return _Surroundings(incomplete_because="a region this large takes minutes, which need a --timeout")
    budget = without_last_program(budget, free, neurons)
    budget.progress("neighbours", 0.0)
    graph, number = _graph_around(spec, region, budget)
    has_neighbours, shape = graph.complete or not budget.spent, RegionShape()
    neighbours = _neighbours(spec, graph, number)
    # Measuring the shape takes a few times as long as that, and only its exact steps can be stopped.
    if work <= _QUICK_WORK or budget.seconds_left > _SHAPE_FACTOR * (clock.now() - started):
        budget.progress("the region's shape", 0.0)
        with suppress(OverrunError), stopping_overruns(budget):
            shape = _shape(spec, graph, number, point, budget)
    is_whole = has_neighbours and shape.radius is not None and (shape.volume is not None or not budget.spent)
    reason = None if is_whole else budget.reason_as_clause
    return _Surroundings(shape, None if graph.tree is None else number, neighbours, reason)


def _shape(spec: Spec, graph: Graph, region: int, point: Floats, budget: Budget) -> RegionShape:
    """Describes a region by its boxes, and by its facets with their distances from the point."""
    geometry = graph.geometry
    facets = geometry.facets(region)
    ranges = (np.array(spec.domain.upper) - np.array(spec.domain.lower)).astype(float)
    lengths = np.linalg.norm(facets.matrix * ranges, axis=1)
    distances = np.maximum(facets.bounds - facets.matrix @ point, 0) / lengths
    neurons = [None if neuron < 0 else neuron for neuron in facets.neurons.tolist()]
    weights = [named(spec, row) for row in facets.matrix]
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
        centre=named(spec, centres[0]),
        radius=float(radii[0]),
        volume=json_data(volume),
        volume_interval=(low, high) if low < high else None,
    )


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
    return [
        change if change.regions and change.regions[0] == region else change.reversed() for change in changes
    ]
