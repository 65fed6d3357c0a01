"""Ranks a policy's abrupt changes along a trace or random lines, in place of its whole graph."""

import logging
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from verifier.adjacency.export import Outline
from verifier.adjacency.graph import Graph
from verifier.adjacency.outward import graph_among
from verifier.adjacency.traces import CrossedEdge, FollowedTrace, TraceOnGraph, TraceOnRegions, sharpest
from verifier.analysis.graph_result import BaseGraphResult, Exported
from verifier.core.spec.spec import Spec
from verifier.polytopes.geometry import measuring_work
from verifier.regions.laws import Policy
from verifier.regions.traffic.following import TraceCounts, require_a_row_inside
from verifier.runtime.arrays import Floats
from verifier.runtime.budget import Budget
from verifier.runtime.caching import cached_property
from verifier.runtime.errors import BadInputError
from verifier.scanning.bends import rank_samples, steepest_gains
from verifier.scanning.crossings import Walk, walk
from verifier.scanning.extent import Extent, weight_count
from verifier.scanning.findings import LineChange, SteepestGain
from verifier.scanning.kinks import rank_crossings, transition_at
from verifier.scanning.lines import Lines
from verifier.scanning.sampled_policy import SampledPolicy, is_smooth
from verifier.scanning.sampling import Samples, sample_lines

if TYPE_CHECKING:
    from verifier.spec.trace import Trace

NO_GRAPH = "the policy is smooth, so it has no regions and no graph"

# Tuning: no verdict's soundness depends on these.
_FEWEST_LINES, _MOST_LINES, _LINES_WORK = 16, 1024, 2**34
"""Of random lines. There are fewer where following them would take more than so many products."""
_POINTS_PER_LINE = 32
"""For a smooth policy, in place of the facets that a line crosses."""
_MOST_GRAPH_REGIONS, _GRAPH_WORK = 10_000, 2**30
"""`ScanResult.graph` has so many regions, or as many as can be measured with this work."""


@dataclass(frozen=True, kw_only=True)
class ScanResult(BaseGraphResult):
    """The abrupt changes along some lines. They were found there, and nothing is proved."""

    abrupt: list[LineChange]
    steepest: list[SteepestGain] = field(default_factory=list)
    """Of a smooth policy."""
    lines: Lines
    output_ranges: Floats
    """[outputs, 2], from samples. With regions, they are taken before the output activations."""
    walk: Walk | None = None
    """None for a smooth policy."""
    cut_short_by: str | None
    """Why the lines were not followed to their end, if they were not."""

    @property
    def smooth(self) -> bool:
        return self.walk is None

    @property
    def regions(self) -> int:
        """Those that the lines meet."""
        return self.walk.regions if self.walk else 0

    @property
    def edges(self) -> int:
        """Those that the lines cross."""
        return len(self.walk.first_crossings) if self.walk else 0

    @property
    def followed(self) -> str:
        """Names the lines."""
        return "the trace" if self.operation else f"{len(self.lines.rows):,} random lines"

    @property
    def has_whole_graph(self) -> bool:
        """Whether `graph` has all the regions met."""
        return self.walk is not None and 0 < self.regions <= _graph_limit(self.walk)

    @cached_property
    def graph(self) -> Graph:
        """The graph of the first regions met, with their numbers and geometry. It is built on first use."""
        if self.walk is None:
            raise BadInputError(NO_GRAPH)
        points = self.walk.region_points(_graph_limit(self.walk))
        if self.regions and not len(points):
            raise BadInputError("the regions are too large to measure; draw the overview or the map")
        if len(points) < self.regions:
            text = "The graph has only the first %s of the %s regions met."
            logging.getLogger("verifier").warning(text, f"{len(points):,}", f"{self.regions:,}")
        return graph_among(self.spec.policy, self.spec.domain, points)

    @cached_property
    def on_graph(self) -> TraceOnGraph | None:
        """What the trace does on `graph`."""
        if self.operation is None or not self.regions:
            return None
        return TraceOnGraph.of(self.operation.spec, self.graph, self.operation.trace)

    def _exported(self) -> Exported:
        """Gives all the regions met and edges crossed, and their geometry too if that is affordable."""
        if self.walk is None:
            raise BadInputError(NO_GRAPH)
        if self.has_whole_graph:
            return self.graph, *(self.on_graph.columns() if self.on_graph else ({}, {}))
        traffic, firsts = self.walk.traffic, self.walk.crossings.subset(self.walk.first_crossings)
        measures = {
            "unit": firsts.neurons,
            "cosine_distance": firsts.cosine_distances,
            "strength": firsts.strengths,
        }
        of_regions = {"visits": traffic.visits, "passes": traffic.passes}
        return Outline(self.regions, traffic.pairs), of_regions, measures | {"crossings": traffic.crossings}

    def json_extras(self) -> dict[str, object]:
        return super().json_extras() | {
            "grown_outward": False,
            "output_ranges": dict(zip(self.spec.output_names, self.output_ranges, strict=True)),
            "scanned": "trace" if self.operation else "random lines",
            "lines": len(self.lines.rows),
            "smooth": self.smooth,
            "steepest": self.steepest,
            "cut_short_by": self.cut_short_by,
        }


def _graph_limit(walked: Walk) -> int:
    layers = walked.follower.policy.layers
    return min(_GRAPH_WORK // measuring_work(layers.inputs, layers.neuron_count), _MOST_GRAPH_REGIONS)


def scan(
    spec: Spec,
    trace: "Trace | None",
    budget: Budget,
    top: int,
    cause: str,
    max_regions: int | None = None,
    stated: Spec | None = None,
) -> ScanResult:
    """Scans the policy along the trace, or else along random lines. `cause` says why there is no graph.

    Rows outside the domain are described in terms of `stated`, if the spec was narrowed to the trace's box.
    """
    task = "following the trace" if trace else "following random lines"
    budget.progress(task, 0.0)
    extent = Extent.of(spec.domain)
    if not extent.charts:
        raise BadInputError("no point meets the assumptions", spec.path)
    if is_smooth(spec):
        lines = _lines(
            extent, trace, _POINTS_PER_LINE * weight_count(spec.output) * (len(spec.outputs) + 1), budget
        )
        samples = sample_lines(SampledPolicy(spec, extent, lines.typical_points), lines, budget, task)
        return _of_samples(samples, top, trace, stated or spec)
    policy = Policy.of(spec.policy, spec.domain)
    work = (policy.layers.neuron_count + 1) * sum(policy.layers.dense_counts) * (len(spec.outputs) + 2)
    lines = _lines(extent, trace, work, budget)
    walked = walk(policy, lines, budget, task, max_regions)
    return ScanResult(
        spec=spec,
        abrupt=rank_crossings(spec, walked, top),
        lines=lines,
        output_ranges=walked.follower.output_ranges,
        walk=walked,
        operation=_trace_on_walk(stated or spec, trace, walked) if trace else None,
        trace=trace.path if trace else None,
        cut_short_by=walked.stopped_by,
        stopped_by=_reason(cause, lines, "followed", walked.stopped_by),
    )


def _of_samples(samples: Samples, top: int, trace: "Trace | None", stated: Spec) -> ScanResult:
    lines = samples.lines
    traffic = TraceCounts.without_regions(~lines.inside, lines.steps, samples.stopped_by is None)
    return ScanResult(
        spec=samples.policy.spec,
        abrupt=rank_samples(samples, top),
        steepest=steepest_gains(samples, top),
        lines=lines,
        output_ranges=samples.policy.output_ranges,
        operation=FollowedTrace(stated, trace, traffic) if trace else None,
        trace=trace.path if trace else None,
        cut_short_by=samples.stopped_by,
        stopped_by=_reason("the policy is smooth and has no regions", lines, "sampled", samples.stopped_by),
    )


def _lines(extent: Extent, trace: "Trace | None", work: int, budget: Budget) -> Lines:
    """Takes the trace's steps, or as many random lines as are affordable if each takes so much work."""
    if trace is not None:
        lines = Lines.of(extent, trace.points, trace.follows, trace.lines)
        require_a_row_inside(lines.inside, trace)
        return lines
    return Lines.random(extent, int(np.clip(_LINES_WORK // work, _FEWEST_LINES, _MOST_LINES)), budget.seed)


def _reason(cause: str, lines: Lines, verb: str, cut_short_by: str | None) -> str:
    what = "random lines through the domain were" if lines.file_lines is None else "the trace was"
    text = f"{cause}, so only {what} {verb}" if cause else f"only {what} {verb}"
    return text if cut_short_by is None else f"{text}, and {cut_short_by}"


def _trace_on_walk(spec: Spec, trace: "Trace", walked: Walk) -> TraceOnRegions:
    traffic, firsts, listed = walked.traffic, walked.first_crossings, []
    for edge in sharpest(walked.crossings.strengths[firsts], traffic.crossings):
        transition, jumps = transition_at(spec, walked, firsts[edge])
        first_line = int(trace.lines[traffic.first_rows[edge]])
        listed.append(CrossedEdge(transition, jumps, int(traffic.crossings[edge]), first_line))
    return TraceOnRegions(spec, trace, traffic, traffic.crossings, listed)
