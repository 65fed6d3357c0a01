"""The strategy for properties with `slope(output, input)`. Their encoding explains the queries.

It samples for a counterexample, decides each part by refinement, and last rules out vacuity.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from verifier.core.encodings.obligations import Obligations
from verifier.core.encodings.plan import Plan, Witness
from verifier.core.encodings.slope.encoding import SlopeEncoding
from verifier.core.network import ir
from verifier.core.network.evaluate import evaluate
from verifier.core.query.formula import TRUE, conjuncts, nodes_of
from verifier.core.query.query import Query, Verdict
from verifier.core.query.restrict import restrict
from verifier.core.query.rewriting import rewrite_exactly
from verifier.lp.sampling import sample_domain
from verifier.prover.answers import Decision, Method, Point
from verifier.prover.decide import decide
from verifier.prover.margins import MarginObjective
from verifier.prover.open_subproblems import OpenSubproblems
from verifier.prover.witnesses import WitnessChecker, margin_of
from verifier.runtime.arrays import Floats
from verifier.runtime.budget import Budget, Effort
from verifier.runtime.caching import cached_property
from verifier.runtime.errors import SolverError
from verifier.strategies.counterexample import SHORT_DIGITS, at_point, describe
from verifier.strategies.decisions import Attempt, ConjunctionSearch, is_cut_short
from verifier.strategies.results import Counterexample
from verifier.strategies.slope.refinement import RefinementSearch
from verifier.strategies.slope.size import detached, why_too_large
from verifier.strategies.states import States
from verifier.strategies.strategy import NoProofError, PlanSearch, Strategy, least_sampled_margin, repeatable

# Tuning: no verdict's soundness depends on these.
_MOST_NEURONS, _MOST_BOXES = 48, 2000
"""Of the search where kinks meet. Each input has its own copies of the neurons, and they count."""
_MOST_SAMPLED_NEURONS = 4000
"""A property whose derivatives have more is sampled one comparison at a time."""
_SAMPLING_SHARE, _PLAIN_SAMPLES = 0.5, 256
_MOST_PAUSED_PARAMETERS = 300_000
"""Of all parts together. With more, a part that was cut short starts again, to save memory."""


def _for_sampling(query: Query) -> list[Query]:
    """Splits a query at each `and` if it is large. The first comparison comes last."""
    nodes = ir.ancestry(nodes_of(query.then))
    if sum(node.size for node in nodes if isinstance(node, ir.Select | ir.Product)) <= _MOST_SAMPLED_NEURONS:
        return [query]
    parts = conjuncts(rewrite_exactly(query.then, query.deployed, through_argmax=False, wide=True))
    return [replace(query, then=part) for part in reversed(parts)]


def _best_of_plain_samples(checker: WitnessChecker, budget: Budget) -> Floats:
    """Scores random points without lowering the network, and returns the worst that meets the condition."""
    points = sample_domain(restrict(checker.domain, checker.condition)[0], _PLAIN_SAMPLES, budget.seed)
    conditions, scores = checker.replayed_scores(points)
    return np.asarray(points[conditions >= 0][np.argsort(-scores[conditions >= 0])[:1]])


def _margin_or_inf(decision: Decision) -> float:
    return math.inf if decision.margin is None else decision.margin


class SlopeStrategy(Strategy[SlopeEncoding]):
    """Decides each limit on slopes by a `RefinementSearch`, and the other comparisons as one query."""

    def __init__(self, encoding: SlopeEncoding, method: Method, backend: str) -> None:
        super().__init__(encoding, method, backend)
        queries = self._queries = encoding.queries
        self._all_parts = RefinementSearch(queries.all_parts)
        self._vacuity = RefinementSearch(queries.no_point_applies)
        resumes = len(queries.parts) * self.spec.parameter_count <= _MOST_PAUSED_PARAMETERS
        resumes |= len(queries.parts) <= 2
        self._parts = [RefinementSearch(part, resumes=resumes) for part in queries.parts]
        attempts: list[Attempt] = [
            partial(part.decide, method=method, backend=backend) for part in self._parts
        ]
        self._has_only_slopes = queries.without_slopes.then == TRUE
        self._conjunction = ConjunctionSearch(
            attempts + [self._decide_without_slopes] * (not self._has_only_slopes)
        )
        self._point_without_slopes: Point | None = None
        """It breaks, or comes closest to breaking, the comparisons without a slope."""
        self._unsampled = _for_sampling(queries.off_kinks)
        self._worst = Decision(Verdict.UNKNOWN, Method.BRANCH)

    def decide(self, budget: Budget) -> Decision:
        sampled = self._worst_sample(budget)
        if sampled.verdict is Verdict.VIOLATED:
            return sampled
        decision = self._conjunction.decide(budget)
        if decision.verdict is Verdict.HOLDS:
            decision = self._where_kinks_meet(budget) or decision
        if decision.verdict is Verdict.HOLDS and self.explains:
            vacuity = self._vacuity.decide(budget, Method.AUTO, self.backend)
            if vacuity.verdict is Verdict.HOLDS:
                return Decision(Verdict.VACUOUS, decision.method)
            if vacuity.verdict is not Verdict.VIOLATED:
                return vacuity
        if decision.point is not None and decision.point is not self._point_without_slopes:
            return replace(decision, margin=self._margin_at(decision.point))
        has_margin = decision.verdict is not Verdict.VIOLATED and self._has_only_slopes
        return replace(decision, margin=sampled.margin if has_margin else None)

    def _decide_without_slopes(self, budget: Budget) -> Decision:
        decision = decide(self._queries.without_slopes, budget, self.method, self.backend, explain=False)
        self._point_without_slopes = decision.point
        return decision

    def _worst_sample(self, budget: Budget) -> Decision:
        """Samples the margin. A counterexample that this finds is a clear one, not merely the first."""
        turn = budget.share(_SAMPLING_SHARE)
        while self.explains and self._unsampled and self._worst.verdict is not Verdict.VIOLATED:
            found = self._sampled(self._unsampled.pop(), budget)
            if found.verdict is Verdict.VIOLATED or _margin_or_inf(found) < _margin_or_inf(self._worst):
                self._worst = found
            if turn.spent:
                break
        return self._worst

    def _sampled(self, query: Query, budget: Budget) -> Decision:
        """Searches for the worst point of one query. Returns a violation, or an `unknown` with the margin."""
        query = detached(query)
        checker = WitnessChecker.for_query(query)
        objective = MarginObjective(query.input, checker, budget.seed)
        try:
            targets = (
                _best_of_plain_samples(checker, budget)
                if why_too_large(query)
                else objective.maximise([], budget)
            )
        except (SolverError, MemoryError):
            targets = np.zeros((0, self.spec.input.size))
        if (best := objective.best_of(targets)) is None:
            return Decision(Verdict.UNKNOWN, Method.BRANCH)
        sample, score = best
        # The runtime gives no slopes, but the guard holds its outputs there to the rounding envelope.
        evaluate([self.spec.output], np.array([sample], np.float64), replay=True)
        if score >= 0 and (point := self._all_parts.confirm(sample)):
            return Decision(Verdict.VIOLATED, Method.BRANCH, point, self._margin_at(point))
        # A sample on a kink may seem to break the property, and then says nothing about its margin.
        return Decision(Verdict.UNKNOWN, Method.BRANCH, sample, margin_of(score) if score <= 0 else None)

    def _where_kinks_meet(self, budget: Budget) -> Decision | None:
        """Looks for a point that breaks a convex limit with slopes that exist, but make up no gradient."""
        for part in self._queries.parts:
            on_kinks, neurons = part.on_kinks, sum(kink.size for kink in part.derivatives.tests)
            if on_kinks is None or not on_kinks.widening_proves:
                continue
            if on_kinks.input_count > 1 and on_kinks.input_count * neurons <= _MOST_NEURONS:
                brief = budget.single_core().within(Effort(_MOST_BOXES))
                decision = RefinementSearch(on_kinks.one_sided()).decide(brief, self.method, self.backend)
                if decision.verdict is Verdict.VIOLATED or is_cut_short(decision, budget):
                    return decision
        return None

    def _margin_at(self, point: Point) -> float | None:
        limits = replace(self._queries.off_kinks, then=self._queries.then_from_the_right, when=TRUE)
        return WitnessChecker.for_query(limits).margin(point)

    @cached_property
    def states(self) -> States:
        """A condition on a slope counts as it is off the kinks."""
        return States.of(self._queries.off_kinks, self.spec.input_names)

    def open_subproblems(self) -> list[OpenSubproblems] | None:
        decisions, left_open = self._conjunction.decisions, []
        for number in range(len(self._parts) + (not self._has_only_slopes)):
            if number not in decisions or decisions[number].verdict is not Verdict.HOLDS:
                if number == len(self._parts) or (part := self._parts[number].open_subproblems()) is None:
                    return None
                left_open += part
        return left_open

    def worst_inputs(self, decision: Decision) -> dict[str, float] | None:
        return super().worst_inputs(self._worst)

    def margin_query(self) -> Query:
        return self._queries.off_kinks

    def margin_point(self, decision: Decision) -> Floats | None:
        return super().margin_point(decision if decision.point else self._worst)

    def counterexample(self, point: Point) -> Counterexample:
        if point is self._point_without_slopes:
            return describe(self.spec, self._queries.without_slopes, point)
        point = self._all_parts.confirm(point, SHORT_DIGITS) or point
        found = at_point(self.spec, point, self._queries.deployed, Witness.at(point))
        return replace(found, slopes=self._queries.slopes_at(point))

    def _searches_behind(self, verdict: Verdict) -> Sequence[RefinementSearch]:
        return [self._vacuity] if verdict is Verdict.VACUOUS else self._parts

    def proved_plan(self, verdict: Verdict) -> Plan:
        return Plan(argument="slopes", lines=[search.refinement for search in self._searches_behind(verdict)])

    def is_repeatable(self, verdict: Verdict) -> bool:
        return all(search.is_repeatable for search in self._searches_behind(verdict))

    def plan_searches(self, verdict: Verdict) -> Sequence[PlanSearch]:
        def refine(budget: Budget) -> Plan:
            for search in self._searches_behind(verdict):
                if search.decide(repeatable(budget), self.method, self.backend).verdict is not Verdict.HOLDS:
                    raise NoProofError.unless_spent(
                        budget, "the proof about its slopes could not be repeated"
                    )
            return self.proved_plan(verdict)

        return [refine]

    def find_example(self, budget: Budget) -> Point | None:
        return self._vacuity.decide(repeatable(budget), self.method, self.backend).point

    def least_margin(self, found: float | None, obligations: Obligations, budget: Budget) -> float | None:
        return None if found is None else least_sampled_margin([self._queries.off_kinks], budget)
