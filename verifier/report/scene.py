"""What the pictures show, and from where."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from verifier.adjacency.graph import Graph
from verifier.analysis.graph_result import BaseGraphResult
from verifier.core.network.evaluate import evaluate
from verifier.core.spec.names import abridge, canonical, suggest
from verifier.core.spec.spec import Spec
from verifier.lp.sampling import sample
from verifier.query.membership import in_domain
from verifier.regions.traffic.following import TraceCounts
from verifier.regions.traffic.steps import steps_of
from verifier.regions.tree import Tree
from verifier.report.section import CrossSection, completion
from verifier.runtime.arrays import Flags, Floats, Indices
from verifier.runtime.caching import cached_property
from verifier.runtime.errors import BadInputError

if TYPE_CHECKING:
    from verifier.spec.trace import Trace

_SAMPLES = 512
_POINTS_AT_ONCE = 4096
_TIED = 0.2
"""A weaker correlation between two inputs is ignored."""
_TRACE_RUNS = 20
_VOLUME_EFFORT = 2**24
"""Volumes cost about four times more with each input. Past this, a region's largest ball gives its size."""


@dataclass(frozen=True, eq=False)
class Mark:
    """An abrupt change, as it is marked in a picture."""

    text: str
    output: int
    point: Floats
    edges: Indices
    crossings: int | None = None


@dataclass(frozen=True, eq=False)
class DrawnGraph:
    """What is drawn of the neighbourhood graph."""

    pairs: Indices
    distances: Floats
    """Per edge: the unit-free cosine distance."""
    jumps: Floats
    """Per edge: the largest jump of an output, as a share of its range."""
    radii: Floats
    """Per edge: how large the facet is."""
    sizes: Floats
    measure: str
    """What a region's size is a share of."""
    centres: Floats
    inner_boxes: Callable[[Indices], Floats]

    @property
    def order(self) -> Indices:
        """The edges, the most abrupt first. Among equal jumps, the larger facets lead."""
        return np.lexsort([-self.radii, -(self.distances + 2 * self.jumps).round(9)])

    @classmethod
    def of(cls, graph: Graph) -> "DrawnGraph":
        geometry, frames = graph.geometry, graph.region_set.frames
        centres, sizes = geometry.chebyshev(scaled=True)
        sizes, measure = 2 * sizes, "of the ranges across"
        free = max(frame.chart.size for frame in frames)
        if free <= 3 or (free <= 8 and graph.regions * 4**free <= _VOLUME_EFFORT):
            sizes, measure = geometry.volumes().values, "of the volume"
            sizes = sizes / (sizes.sum() if graph.complete else sum(frame.ranges.prod() for frame in frames))
        jumps = graph.jump_shares.max(axis=1)
        return cls(
            graph.pairs,
            graph.cosine_distances,
            jumps,
            graph.radii,
            sizes,
            measure,
            centres,
            geometry.inner_boxes,
        )


@dataclass(frozen=True, eq=False)
class Scene:
    """A graph with its tree, its abrupt changes and a trace, and the section to draw them on."""

    spec: Spec
    tree: Tree
    drawn_graph: DrawnGraph
    marks: Sequence[Mark] = ()
    trace: "Trace | None" = None
    traffic: TraceCounts | None = None
    note: str = ""
    """What the graph leaves out, if anything."""
    asked_axes: Sequence[str] = ()
    asked_output: str | None = None
    is_narrowed: bool = False
    """The domain is only a part of the spec's."""

    @cached_property
    def output(self) -> int:
        """The output that is shown: the one asked for, or else that of the first abrupt change."""
        if self.asked_output is None:
            return self.marks[0].output if self.marks else 0
        return output_position(self.spec, self.asked_output)

    @cached_property
    def anchor(self) -> tuple[Floats, str]:
        """The point that the section goes through, and why."""
        for rank, mark in enumerate(self.marks, 1):
            if mark.output == self.output:
                return mark.point, f"through abrupt change {rank}"
        if self.trace and self.traffic and self.traffic.visits.any():
            points = self.trace.points[self.traffic.regions == self.traffic.visits.argmax()]
            return points[len(points) // 2], "through the most visited region"
        return self.drawn_graph.centres[self.drawn_graph.sizes.argmax()], "through the largest region"

    @cached_property
    def section(self) -> CrossSection:
        point, discrete = self.anchor[0], list(self.tree.domain.discrete)
        values = np.array([[part.lower[i] for i in discrete] for part, _ in self.tree.slices], float)
        index = int(np.abs(values - point[discrete]).sum(axis=1).argmin())
        free = self.tree.slices[index][1].free
        asked = axis_positions(self.spec, self.asked_axes)
        if tied := [self.spec.input_names[i] for i in asked if i not in free]:
            raise BadInputError(f"{tied[0]} cannot be an axis: it is fixed, discrete, or follows from others")
        others = free if len(free) <= 2 or len(asked) == 2 else self._by_influence(index)
        chosen = sorted([i for i in others if i not in asked][: 2 - len(asked)])
        return CrossSection(self.tree, index, (*asked, *chosen), point, self._covariance(index))

    def _covariance(self, index: int) -> Floats | None:
        """Estimates the inputs' covariance, if assumptions tie them: held still, they leave a sliver."""
        chart = self.tree.slices[index][1]
        if chart.size <= 2 or len(chart.halfspaces) == 2 * chart.size:
            return None
        covariance = np.cov(chart.to_float_inputs(sample(chart, 8 * _SAMPLES)).T)
        spreads = np.sqrt(covariance.diagonal()) * np.isin(np.arange(len(covariance)), chart.free)
        products = np.outer(spreads, spreads)
        return np.where((products > 0) & (np.abs(covariance) > _TIED * products), covariance, 0.0)

    def _by_influence(self, index: int) -> list[int]:
        """Sorts the free inputs by how far they move the output, at the anchor and over the domain."""
        chart = self.tree.slices[index][1]
        points, others = chart.to_float_inputs(sample(chart, 2 * _SAMPLES)).reshape(2, _SAMPLES, -1)
        points[: _SAMPLES // 2], matrix = self.anchor[0], completion(chart)
        before, changes = self.values_at(points), {}
        for i in chart.free:
            moved = points + (others - points)[:, i, None] * matrix[:, i]
            changes[i] = float(np.abs(self.values_at(moved) - before).mean())
        return sorted(changes, key=lambda i: -changes[i])

    def values_at(self, points: Floats) -> Floats:
        """Evaluates the shown output by the network."""
        parts = np.array_split(points, len(points) // _POINTS_AT_ONCE + 1)
        return np.concatenate([evaluate([self.spec.output], part)[0][:, self.output] for part in parts])

    def values_in(self, regions: Indices, points: Floats) -> Floats:
        """Evaluates the shown output by the law of each point's region. It is NaN for no region."""
        distinct, which = np.unique(np.maximum(regions, 0), return_inverse=True)
        laws = self.tree.laws(distinct)[:, self.output]
        values = np.einsum("pi,pi->p", laws[which, :-1], points) + laws[which, -1]
        tail = self.tree.policy.activations[self.output]
        return np.where(regions < 0, np.nan, values if tail is None else tail(values))

    def values_on(self, places: Floats) -> tuple[Floats, Flags]:
        """Evaluates the output on the section, NaN outside the domain, and flags places with no region."""
        regions, points = self.section.regions_at(places), self.section.inputs_at(places)
        values, lacking = self.values_in(regions, points), regions < 0
        if not self.tree.complete:
            wanted = lacking & in_domain(self.tree.domain, points)
            values[wanted] = self.values_at(points[wanted])
        return values, lacking

    @property
    def is_cut(self) -> bool:
        """Whether the section is only a part of the domain."""
        return len(self.tree.slices) > 1 or self.tree.slices[0][1].size > len(self.section.axes)

    def trace_rows(self, most: int) -> tuple[Indices, Flags]:
        """Picks all rows, or runs spread over a longer trace, and flags those that a step leads to."""
        if self.trace is None:
            return np.zeros(0, np.int64), np.zeros(0, bool)
        rows, run = np.arange(len(self.trace)), most // _TRACE_RUNS
        if len(rows) > most:
            starts = np.linspace(0, len(rows) - run, _TRACE_RUNS).astype(np.int64)
            rows = (starts[:, None] + np.arange(run)).ravel()
        return rows, np.isin(rows, self._segment_ends) & (np.diff(rows, prepend=-2) == 1)

    @cached_property
    def _segment_ends(self) -> Indices:
        assert self.trace is not None
        return steps_of(self.tree.domain, self.trace.points, self.trace.follows).rows

    @cached_property
    def crossings(self) -> Indices:
        """How often the trace crosses each edge."""
        if self.traffic is None:
            return np.zeros(len(self.drawn_graph.pairs), np.int64)
        return self.traffic.crossings_of(self.drawn_graph.pairs)


def note_of(result: BaseGraphResult) -> str:
    """Says what a result leaves out, if anything."""
    notes = [f"Only where {abridge(result.restrictions, 5)}."] * bool(result.restrictions)
    return " ".join(notes + [f"Incomplete: {result.incomplete_because}."] * bool(result.incomplete_because))


def output_position(spec: Spec, name: str) -> int:
    names = [*map(canonical, spec.output_names)]
    if canonical(name) not in names:
        raise BadInputError(f"unknown output {name!r}; {suggest(name, spec.output_names)}")
    return names.index(canonical(name))


def axis_positions(spec: Spec, names: Sequence[str]) -> list[int]:
    positions = [spec.input_position(name) for name in names]
    if len(positions) > 2 or len({*positions}) < len(positions):
        raise BadInputError(f"the axes must be one or two different inputs, not {', '.join(names)}")
    return positions
