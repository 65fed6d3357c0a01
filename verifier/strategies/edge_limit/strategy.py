"""The strategy for `max_cosine_distance` and `max_jump`, which are about facets over the reals.

Floats with error bounds clear most edges. Each edge that is left becomes an exact query on its facet.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from fractions import Fraction
from functools import reduce

import numpy as np

from verifier.adjacency.clipping import with_clips
from verifier.adjacency.construction import MOST_REGIONS, graph_of
from verifier.adjacency.enclosures import cosine_bounds, jump_bounds, listed_jumps
from verifier.adjacency.facet_domains import exact_boundary_face, exact_facet, may_meet
from verifier.adjacency.graph import Graph
from verifier.adjacency.open_facets import open_boundary_faces, open_edges
from verifier.adjacency.output_ranges import enclosed_widths
from verifier.adjacency.outward import start_if_too_large
from verifier.adjacency.transitions import at_clip, describe_transition, transitions_of
from verifier.core.encodings.edge_limit import EdgeLimitEncoding
from verifier.core.encodings.obligations import Obligations
from verifier.core.encodings.plan import Plan
from verifier.core.encodings.tree.leaves import with_tree
from verifier.core.encodings.tree.policies import bare_tree
from verifier.core.network import ir
from verifier.core.network.derivative import first_jump
from verifier.core.network.exact import evaluate_exactly
from verifier.core.network.rationals import float_below
from verifier.core.query.composing import substituted
from verifier.core.query.domain import Domain
from verifier.core.query.formula import FALSE, TRUE, Formula, all_of, any_of, positive
from verifier.core.query.query import Arithmetic, Query, Verdict
from verifier.lp.affine_hull import interior_point
from verifier.prover.answers import Decision, Method, Point
from verifier.prover.decide import decide
from verifier.prover.ranges import bracket
from verifier.prover.witnesses import WitnessChecker
from verifier.regions.output_activation import split_output_activations
from verifier.runtime.arrays import Flags, Floats
from verifier.runtime.budget import Budget
from verifier.strategies.counterexample import at_point
from verifier.strategies.decisions import PASSES, out_of_time, unknown
from verifier.strategies.edge_limit.rounding import check_rounded_actions
from verifier.strategies.results import Counterexample
from verifier.strategies.strategy import NoProofError, PlanSearch, Strategy

# Tuning: no verdict's soundness depends on these.
_RANGE_GAP = 0.02
"""Without a complete graph, each output's range is bracketed to this share."""
_RANGE_SECONDS = 5.0

_NEAR_TIE = "a facet's measure is too close to the limit to tell on which side it lies"
_ON_OPEN_FACET = "the output at this very point is farther than the limit from those right beside it"


class EdgeLimitStrategy(Strategy[EdgeLimitEncoding]):
    """Builds the neighbourhood graph, and decides the limit on each of its edges."""

    no_witness_reason = "a change between two regions cannot be replayed without building the regions"

    def __init__(self, encoding: EdgeLimitEncoding, method: Method, backend: str) -> None:
        super().__init__(encoding, method, backend)
        spec, prop = encoding.spec, encoding.prop
        if (tree := bare_tree(spec)) is not None:
            # As deployed, a tree's edges lie beside its thresholds, where a `when` would miss them.
            spec = with_tree(replace(spec, arithmetic=Arithmetic.REAL, properties=(prop,)), tree)
            [prop] = spec.properties
        self.spec, self._limit = spec, encoding.kind
        self._when = all_of([spec.assumption, prop.when])
        self._graph: Graph | None = None
        self._final: Decision | None = None
        self._violating_edge: tuple[Graph, Graph | None, int, int] | None = None
        """The graph, the same with its clips, the edge and the output."""

    def decide(self, budget: Budget) -> Decision:
        if self._final is not None:
            return self._final
        decision = self._decide(budget)
        if decision.verdict is Verdict.HOLDS and self.spec.deployed:
            decision = check_rounded_actions(self.spec, self._limit.jumps, self._when, budget) or decision
        if decision.verdict is Verdict.VIOLATED or not budget.spent:
            self._final = decision
        return decision

    def _decide(self, budget: Budget) -> Decision:
        """Decides over the reals: first vacuity and definedness, and then the graph's edges."""
        spec = self.spec
        somewhere = _decide_from(Query(spec.input, spec.domain, FALSE, self._when, Arithmetic.REAL), budget)
        if somewhere.verdict in PASSES:
            return Decision(Verdict.VACUOUS, Method.REGIONS)
        if somewhere.verdict is not Verdict.VIOLATED:
            return replace(somewhere, proved_share=0.0)
        for query in self.encoding.definedness:
            if (defined := decide(query, budget, explain=False)).verdict is not Verdict.HOLDS:
                return replace(defined, proved_share=0.0)
        if self._graph is not None:
            return self._examine(self._graph, None, budget)
        is_large = start_if_too_large(spec.policy, spec.domain, MOST_REGIONS) is not None
        around = np.array(somewhere.point, float) if is_large else None
        graph, reason = graph_of(spec, budget, self.backend, around=around)
        decision = self._examine(graph, reason, budget)
        was_hurried = graph.tree is not None and not graph.tree.complete and graph.regions < MOST_REGIONS
        if decision.verdict is Verdict.UNKNOWN and was_hurried and not budget.spent:
            graph, reason = graph_of(spec, budget, self.backend, tree_share=1.0)
            decision = self._examine(graph, reason, budget)
        self._graph = graph if graph.complete else None
        return decision

    def _examine(self, graph: Graph, stopped_by: str | None, budget: Budget) -> Decision:
        """Decides the limit on each edge of a graph that floats cannot clear, and then on the open facets."""
        clipped = None if self._limit.jumps else with_clips(graph, budget)
        if budget.spent:
            return out_of_time(budget, Method.REGIONS)
        limits, measures, low, high = self._measures(graph, clipped, budget)
        excess = np.where(np.isfinite(limits), measures - np.where(np.isfinite(limits), limits, 0.0), -np.inf)
        undecided: Decision | None = None
        for edge, output in self._candidates(graph, excess, high > limits):
            if budget.spent:
                return out_of_time(budget, Method.REGIONS)
            is_sure = bool(low[edge, output] > np.nextafter(limits[output], np.inf))
            decision = self._on_facet(graph, edge, output, is_sure, budget)
            if decision.verdict is Verdict.VIOLATED and (is_sure or self._limit.jumps):
                self._violating_edge, margin = (graph, clipped, edge, output), -float(excess[edge, output])
                return Decision(
                    Verdict.VIOLATED, Method.REGIONS, decision.point, margin if margin < 0 else None
                )
            if decision.verdict is Verdict.VIOLATED:
                undecided = undecided or Decision(Verdict.MARGINAL, Method.REGIONS, reason=_NEAR_TIE)
            elif decision.verdict not in PASSES:
                undecided = unknown(Method.REGIONS, decision.reason or _NEAR_TIE)
        has_open_facets = False
        for domain, sides in self._open_facets(graph, budget):
            if budget.spent:
                break
            decision, has_open_facets = self._on_open_facet(domain, sides, budget), True
            if decision.verdict is Verdict.VIOLATED:
                return Decision(Verdict.VIOLATED, Method.REGIONS, decision.point, reason=_ON_OPEN_FACET)
            if decision.verdict is not Verdict.HOLDS:
                undecided = unknown(Method.REGIONS, decision.reason)
        if budget.spent and (undecided is not None or self._limit.jumps):
            return out_of_time(budget, Method.REGIONS)
        if not graph.complete:
            reason = f"the graph is incomplete ({stopped_by}), and no facet so far surely breaks the limit"
            return unknown(Method.REGIONS, reason)
        has_margin = self._when == TRUE and graph.edges and np.isfinite(limits).any() and not has_open_facets
        least = max(0.0, -float(excess.max())) if has_margin else None
        return undecided or Decision(
            Verdict.HOLDS, Method.REGIONS, margin=least, margin_is_least=not self._limit.jumps
        )

    def _measures(
        self, graph: Graph, clipped: Graph | None, budget: Budget
    ) -> tuple[Floats, Floats, Floats, Floats]:
        """Returns each output's limit, rounded down, then [edges, outputs] the measure and its bounds."""
        outputs = range(len(self.spec.outputs))
        exact = [
            self._limit.jumps.get(output) if self._limit.jumps else self._limit.cosine for output in outputs
        ]
        limits = np.array([np.inf if limit is None else float_below(limit) for limit in exact])
        if not self._limit.jumps:
            widths = self._widths(graph, budget)
            each = [
                (view.output_cosine_distances, *cosine_bounds(view, widths))
                for view in (graph, clipped)
                if view
            ]
            measures, low, high = (reduce(np.maximum, arrays) for arrays in zip(*each, strict=True))
            return limits, measures, low, high
        low, high = jump_bounds(graph)
        for output, limit in self._limit.jumps.items():
            # A jump between listed values is often exactly the limit, which only those values can show.
            edges, sizes = listed_jumps(graph, output, self.spec.outputs[output].values or ())
            low[edges, output] = high[edges, output] = [np.inf if size > limit else 0.0 for size in sizes]
        return limits, np.abs(graph.jumps), low, high

    def _widths(self, graph: Graph, budget: Budget) -> Floats:
        """Returns [outputs, 2]: sure bounds on the length of each output's range before its activation."""
        if graph.complete and graph.law_bounds is not None:
            return enclosed_widths(graph.region_set, graph.law_bounds, graph.output_ranges, budget)
        spec, preactivations = self.spec, split_output_activations(self.spec.output).output
        widths = np.tile([0.0, np.inf], (len(spec.outputs), 1))
        for output in range(len(widths)):
            share = budget.at_most(min(budget.seconds_left / 2, _RANGE_SECONDS) / len(widths))
            found = bracket(
                spec.input, spec.domain, TRUE, (preactivations, output), Arithmetic.REAL, _RANGE_GAP, share
            )
            if found is not None and found.low.at is not None and found.high.at is not None:
                low, high = (
                    evaluate_exactly([preactivations], end.at)[0][output]
                    for end in (found.low, found.high)
                    if end.at
                )
                proved = np.nextafter(found.high.proved - found.low.proved, np.inf)
                widths[output] = max(float_below(high - low), 0.0), proved
        return widths

    def _candidates(self, graph: Graph, excess: Floats, may_exceed: Flags) -> Iterator[tuple[int, int]]:
        """Yields the edges and outputs that may exceed their limit where `when` may hold, the worst first."""
        edges, outputs = np.nonzero(may_exceed)
        order, start, size = np.argsort(-excess[edges, outputs], kind="stable"), 0, 64
        while start < len(order):
            part = order[start : start + size]
            part = part[may_meet(graph, edges[part], self._when)]
            yield from zip(edges[part].tolist(), outputs[part].tolist(), strict=True)
            start, size = start + size, min(4 * size, 2**16)

    def _on_facet(self, graph: Graph, edge: int, output: int, is_sure: bool, budget: Budget) -> Decision:
        """Searches a facet for a point that meets the `when` and, for a jump, breaks the limit there."""
        spec = self.spec
        then: Formula = FALSE
        facet = exact_facet(graph, edge, spec.input)
        if self._limit.jumps and not is_sure:
            then = self._are_close(facet.sides[0], facet.sides[1], output)
        when = self._when_on(facet.sides)
        return _decide_from(Query(spec.input, facet.domain, then, when, Arithmetic.REAL), budget, facet.point)

    def _are_close(self, one: ir.Node, other: ir.Node, output: int) -> Formula:
        return all_of(
            positive({(one, output): sign, (other, output): -sign}, self._limit.jumps[output], False)
            for sign in (Fraction(1), Fraction(-1))
        )

    def _when_on(self, sides: Sequence[ir.Node]) -> Formula:
        """States the `when` on a facet. At a jump an output has several values, and any one may meet it."""
        return any_of(substituted([self._when], {self.spec.output: side})[0] for side in sides)

    def _open_facets(self, graph: Graph, budget: Budget) -> Iterator[tuple[Domain, list[ir.Node]]]:
        """Yields the facets on which the policy may follow no region's law, each with the laws beside it."""
        spec = self.spec
        if all(first_jump(spec.output, output) is None for output in self._limit.jumps):
            return
        for region, halfspace in open_boundary_faces(graph.region_set, budget):
            yield exact_boundary_face(graph, region, halfspace, spec.input)
        edges = open_edges(graph, budget)
        for edge in edges[may_meet(graph, edges, self._when)].tolist():
            facet = exact_facet(graph, edge, spec.input)
            yield facet.domain, facet.sides

    def _on_open_facet(self, domain: Domain, sides: list[ir.Node], budget: Budget) -> Decision:
        spec = self.spec
        then = all_of(self._are_close(spec.output, side, i) for side in sides for i in self._limit.jumps)
        when = self._when_on([spec.output, *sides])
        return decide(Query(spec.input, domain, then, when, Arithmetic.REAL), budget, explain=False)

    @property
    def has_weaker_forms(self) -> bool:
        return False

    def counterexample(self, point: Point) -> Counterexample:
        found = at_point(self.spec, point, replays=False)
        if self._violating_edge is None:
            return found
        graph, clipped, edge, output = self._violating_edge
        points = graph.points.copy()
        points[edge] = np.array(point, float)
        moved = replace(graph, edge_arrays=graph.edge_arrays._replace(points=points))
        [transition] = transitions_of(self.spec, moved, np.array([edge]), np.array([output]))
        if clipped and clipped.output_cosine_distances[edge, output] > transition.cosine_distance:
            transition = at_clip(transition, moved, clipped, edge, output)
        facet = transition.to_json() | {"text": describe_transition(self.spec, transition)}
        return replace(found, regions=transition.regions, facet=facet)

    def proved_plan(self, verdict: Verdict) -> Plan | None:
        has_plan = verdict is Verdict.VACUOUS or self.encoding.is_continuous
        return super().proved_plan(verdict) if has_plan else None

    def plan_searches(self, verdict: Verdict) -> Sequence[PlanSearch]:
        if self.proved_plan(verdict) is None:
            raise NoProofError("the certificate format cannot express a limit on region borders")
        return super().plan_searches(verdict)

    def least_margin(self, found: float | None, obligations: Obligations, budget: Budget) -> float | None:
        return found  # It comes from the whole graph.


def _decide_from(query: Query, budget: Budget, likely: Point | None = None) -> Decision:
    """Decides a query, trying a likely point first, as a search seldom meets the most telling one."""
    if likely is None and query.when == TRUE and not query.domain.discrete:
        likely = interior_point(query.domain)
    if likely is not None and WitnessChecker.for_query(query).meets(likely):
        return Decision(Verdict.VIOLATED, Method.REGIONS, likely)
    return decide(query, budget, explain=False)
