"""Follows a trace through a graph: where it stays, what it crosses, and where it leaves the domain."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from verifier.adjacency.graph import Graph
from verifier.adjacency.graph_tree import tree_of
from verifier.adjacency.measures import NEGLIGIBLE
from verifier.adjacency.transitions import Transition, transitions_of
from verifier.core.encodings.tree.policies import as_exported
from verifier.core.spec.spec import Spec
from verifier.query.membership import LOG_TOLERANCE, satisfies, violations
from verifier.query.near import is_near
from verifier.regions.traffic.following import TraceCounts, follow
from verifier.regions.tree import Tree
from verifier.runtime.arrays import Flags, Floats, Indices
from verifier.runtime.budget import Budget
from verifier.runtime.caching import cached_property
from verifier.runtime.serialising import Serialisable

if TYPE_CHECKING:
    from verifier.spec.logged_outputs import LoggedOutputs
    from verifier.spec.trace import Trace

LISTED = 10
"""The length of each list in the summary."""


@dataclass(frozen=True)
class Excursion:
    """The rows that leave the domain in one way."""

    input: str | None
    """None for the spec's assumptions."""
    rows: int
    first_line: int
    lowest: float | None = None
    highest: float | None = None


@dataclass(frozen=True)
class CrossedEdge:
    """An edge that a trace crosses: what changes there, how often, and on which line first."""

    transition: Transition
    jumps: Floats
    """Of each output."""
    crossings: int
    first_line: int


@dataclass(frozen=True, eq=False)
class FollowedTrace(Serialisable):
    """A logged trace in a spec's domain."""

    spec: Spec
    trace: "Trace"
    traffic: TraceCounts

    json_keys = "traffic.complete traffic.switches"

    @cached_property
    def _breaks_assumption(self) -> Flags:
        """[rows]: it breaks a non-linear assumption or `near`. The graph covers it, but no proof does."""
        near, points = self.spec.domain.near, self.trace.points
        is_met = satisfies(self.spec.assumption, points)
        return ~(is_met if near is None else is_met & is_near(near, points, LOG_TOLERANCE))

    @cached_property
    def outside(self) -> Flags:
        """[rows]: the row breaks a range or any assumption."""
        return self.traffic.outside | self._breaks_assumption

    @cached_property
    def excursions(self) -> list[Excursion]:
        points, lines = self.trace.points[self.outside], self.trace.lines[self.outside]
        found, names, violated = [], self.spec.input_names, violations(self.spec.domain, points)
        violated[:, -1] |= self._breaks_assumption[self.outside]
        for i, wrong in enumerate(violated.T):
            if wrong.any():
                ends = [float(end(points[wrong, i])) for end in (np.min, np.max)] if i < len(names) else []
                name, first_line = names[i] if ends else None, int(lines[wrong][0])
                found.append(Excursion(name, int(wrong.sum()), first_line, *ends))
        return sorted(found, key=lambda excursion: -excursion.rows)

    @cached_property
    def logged(self) -> "LoggedOutputs":
        from verifier.spec.logged_outputs import LoggedOutputs  # Only a log needs the readers' libraries.

        return LoggedOutputs(as_exported(self.spec), self.trace)

    @property
    def wraps(self) -> dict[str, int]:
        """By the input's name: the steps in which it wraps around."""
        return {self.spec.input_names[i]: count for i, count in self.traffic.wraps.items()}

    @property
    def warnings(self) -> list[str]:
        return [*self.trace.warnings, *(f"{self.trace.path}: {text}" for text in self._problems())]

    def _problems(self) -> Iterator[str]:
        if outside := int(self.outside.sum()):
            yield f"{outside:,} of {len(self.trace):,} rows are outside the domain, where nothing is known"
        yield from self.logged.warnings
        for name, count in self.wraps.items():
            steps = f"{count:,} steps, which are" if count > 1 else "1 step, which is"
            yield f"{name} wraps around from one end of its range to the other in {steps} not followed"
        if not self.traffic.complete:
            yield "it was not followed to its end, so there may be more crossings"

    def json_extras(self) -> dict[str, object]:
        own = {"wraps": self.wraps, "rows_outside": self.outside.sum(), "outside": self.excursions}
        outputs = [each.model_dump() for each in self.logged.comparisons.values()]
        return self.trace.to_json() | own | {"outputs": outputs}


@dataclass(frozen=True, eq=False)
class TraceOnRegions(FollowedTrace):
    """A logged trace, followed through a policy's regions."""

    crossings: Indices
    """[edges]: how often the trace crosses each."""
    sharpest_crossed: list[CrossedEdge]

    @property
    def busiest_regions(self) -> Indices:
        visits = self.traffic.visits
        return np.argsort(-visits, kind="stable")[: min(LISTED, np.count_nonzero(visits))]

    def _problems(self) -> Iterator[str]:
        yield from super()._problems()
        if unplaced := self.traffic.unplaced:
            yield f"{unplaced:,} of {len(self.trace):,} rows are in regions that the graph lacks"

    def json_extras(self) -> dict[str, object]:
        traffic = self.traffic
        return super().json_extras() | {
            "rows_beyond_graph": traffic.unplaced,
            "regions_visited": np.count_nonzero(traffic.visits),
            "regions_stepped_over": len(traffic.stepped_over),
            "edges_crossed": np.count_nonzero(self.crossings),
            "crossings": self.crossings.sum(),
            "busiest_regions": [
                {"region": region, "rows": traffic.visits[region]} for region in self.busiest_regions
            ],
            "sharpest_crossed": [
                {
                    "regions": sorted(edge.transition.regions or ()),
                    "cosine_distance": edge.transition.cosine_distance,
                    "jump": dict(zip(self.spec.output_names, np.abs(edge.jumps), strict=True)),
                    "crossings": edge.crossings,
                    "first_line": edge.first_line,
                }
                for edge in self.sharpest_crossed
            ],
        }


@dataclass(frozen=True, eq=False)
class TraceOnGraph(TraceOnRegions):
    """A logged trace, followed through a graph."""

    graph: Graph
    tree: Tree
    first_rows: Indices
    """[edges]: the row at which the first step across each ends, where there is one."""

    @classmethod
    def of(cls, spec: Spec, graph: Graph, trace: "Trace", budget: Budget | None = None) -> "TraceOnGraph":
        tree = tree_of(graph)
        traffic = follow(tree, trace.points, trace.follows, budget)
        places = traffic.find(graph.pairs)
        crossings, first_rows = (
            np.append(each, 0)[places] for each in (traffic.crossings, traffic.first_rows)
        )
        edges = sharpest(graph.strengths, crossings)
        listed = [
            CrossedEdge(
                transition, graph.jumps[edge], int(crossings[edge]), int(trace.lines[first_rows[edge]])
            )
            for edge, transition in zip(edges, transitions_of(spec, graph, edges), strict=True)
        ]
        return cls(spec, trace, traffic, crossings, listed, graph, tree, first_rows)

    def crossed(self, edges: Indices) -> dict[str, Any]:
        """Counts how often the trace crosses these edges, and gives the line at which it first has."""
        rows = self.first_rows[edges][self.crossings[edges] > 0]
        first = int(self.trace.lines[rows.min()]) if len(rows) else None
        return {"crossings": int(self.crossings[edges].sum()), "first_line": first}

    def columns(self) -> tuple[dict[str, Indices], dict[str, Indices]]:
        """Returns attributes of the regions and of the edges, for the graph's file."""
        return {"visits": self.traffic.visits, "passes": self.traffic.passes}, {"crossings": self.crossings}


def sharpest(strengths: Floats, crossings: Indices) -> Indices:
    """Picks the most abrupt of the edges that are crossed."""
    edges = np.flatnonzero((crossings > 0) & (strengths > NEGLIGIBLE))
    return edges[np.lexsort([-crossings[edges], -strengths[edges].round(9)])[:LISTED]]
