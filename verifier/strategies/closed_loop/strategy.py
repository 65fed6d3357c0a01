"""The strategy for `invariant`, `always` and `reach`: the start, and then the later steps."""

from collections.abc import Sequence
from dataclasses import replace

from verifier.core.encodings.closed_loop.encoding import (
    KEEPS_CONDITION,
    START,
    ClosedLoopEncoding,
    inductive_step,
)
from verifier.core.encodings.obligations import Obligations
from verifier.core.encodings.plan import Plan
from verifier.core.query.query import Query, Verdict
from verifier.prover.answers import Decision, Method, Point
from verifier.runtime.budget import Budget
from verifier.runtime.time_scheduler import turns
from verifier.strategies.closed_loop.bounded import LONG_TURNS, BoundedSearch
from verifier.strategies.closed_loop.contraction import ContractionSearch
from verifier.strategies.closed_loop.for_ever import ForEverSearch
from verifier.strategies.closed_loop.goals import Goals
from verifier.strategies.counterexample import at_point
from verifier.strategies.decisions import out_of_time, worst
from verifier.strategies.results import Counterexample, PropertyResult
from verifier.strategies.strategy import PlanSearch, Strategy, given, least_sampled_margin

# Tuning: no verdict's soundness depends on these.
_CONTRACTION_TURNS, _CONTRACTION_SHARE = 32, 0.75
"""A turn of the search for a contraction is this much longer than usual, and at most this share of the time.
It seldom needs a second, as samples show whether it can succeed."""


class ClosedLoopStrategy(Strategy[ClosedLoopEncoding]):
    """Decides the start, and the later steps by a contraction or by the search that suits the horizon."""

    def __init__(self, encoding: ClosedLoopEncoding, method: Method, backend: str) -> None:
        super().__init__(encoding, method, backend)
        self._goals = Goals(encoding, method, backend)
        self._search: BoundedSearch | ForEverSearch | None = None
        """None where one step decides."""
        if not encoding.is_invariant:
            self._search = BoundedSearch(self._goals, encoding.kind.steps or 0)
        elif not encoding.one_step_decides:
            self._search = ForEverSearch(self._goals)
        self._violation: Decision | None = None
        self._contraction: ContractionSearch | None = None
        # Without a `delta` or a held value, reachable sets are quicker and tighter.
        if "contraction" in encoding.arguments and (encoding.loop.changes or encoding.loop.held):
            self._contraction = ContractionSearch(self._goals)

    def decide(self, budget: Budget) -> Decision:
        start = self._goals.settle(START, budget)
        if start is None:
            return out_of_time(budget, self.method)
        if start.verdict in (Verdict.VIOLATED, Verdict.VACUOUS):
            return start
        later = self._violation or self._later_steps(budget)
        self._violation = later if later.verdict is Verdict.VIOLATED else None
        return worst([later, start])

    def _later_steps(self, budget: Budget) -> Decision:
        search, contraction = self._search, self._contraction
        if search is None or contraction is None:
            return search.decide(budget) if search else self._one_step(budget)
        for seconds in turns(budget):
            contraction.advance(budget.share(_CONTRACTION_SHARE).at_most(seconds * _CONTRACTION_TURNS))
            if contraction.plan:
                return Decision(Verdict.HOLDS, Method.BRANCH)
            decision = search.decide(budget if contraction.failure else budget.at_most(seconds * LONG_TURNS))
            if contraction.failure or decision.verdict is not Verdict.UNKNOWN:
                break
        if decision.verdict is Verdict.UNKNOWN and contraction.failure and self.encoding.loop.changes:
            return replace(decision, reason=f"{decision.reason}; no contraction, as {contraction.failure}")
        return decision

    def _one_step(self, budget: Budget) -> Decision:
        decisions = []
        for seconds in turns(budget):
            decisions = [self._goals.settle(goal, budget.at_most(seconds)) for goal in inductive_step(1)]
            if all(decisions) or any(self._goals.are(Verdict.VIOLATED, goal) for goal in inductive_step(1)):
                break
        return worst([decision or out_of_time(budget, self.method) for decision in decisions])

    def explain(self, result: PropertyResult, decision: Decision) -> PropertyResult:
        result, sets = super().explain(result, decision), self._search and self._search.sets
        share = result.proved_share if sets and (result.proved_share or self.encoding.is_continuous) else None
        result = replace(result, proved_share=share, reachable=sets.hull if sets and sets.plan else None)
        broken = [goal for goal in inductive_step(1) if self._goals.are(Verdict.VIOLATED, goal)]
        if decision.verdict is Verdict.UNKNOWN and broken and self.encoding.is_invariant:
            run = self._goals.replayed(broken[0])[1]
            return replace(result, escape=run.trajectory if run else None)
        return result

    @property
    def has_weaker_forms(self) -> bool:
        return not self.encoding.kind.starts_in_condition  # A looser condition would be a wider start too.

    @property
    def measures_states(self) -> bool:
        """Reachable sets count each split as two halves, which three discrete values are not."""
        return self.states.is_box and all(len(values) <= 2 for values in self.states.domain.discrete.values())

    def counterexample(self, point: Point) -> Counterexample:
        [goal] = (goal for goal, decision in self._goals.settled.items() if decision.point is point)
        witness, run = self._goals.replayed(goal)
        inputs = witness.exact_point[: self.spec.input.size]
        start = at_point(self.spec, inputs, self.encoding.breaks_in_runtime(witness), witness)
        return replace(start, trajectory=run.trajectory if run else None)

    def proved_plan(self, verdict: Verdict) -> Plan | None:
        """Returns None if one method proved the first steps and another the rest."""
        if verdict is Verdict.VACUOUS or self._search is None:
            return super().proved_plan(verdict)
        return self._contracted or self._search.plan

    @property
    def _contracted(self) -> Plan | None:
        return self._contraction.plan if self._contraction else None

    def is_repeatable(self, verdict: Verdict) -> bool:
        if verdict is Verdict.VACUOUS or self._search is None or self._contracted:
            return True
        return self._search.is_repeatable and (self._contraction is None or self._contraction.has_ended)

    def plan_searches(self, verdict: Verdict) -> Sequence[PlanSearch]:
        if verdict is Verdict.VACUOUS:
            return super().plan_searches(verdict)
        searches = self._search.plan_searches if self._search else [given(Plan(argument="induction"))]
        return [self._contraction.find_plan, *searches] if self._contraction else searches

    def margin_query(self) -> Query | None:
        return self.encoding.query(KEEPS_CONDITION) if self.encoding.has_margin else None

    def least_margin(self, found: float | None, obligations: Obligations, budget: Budget) -> float | None:
        if found is None or not self.encoding.has_margin:
            return None
        return least_sampled_margin([self.encoding.query(KEEPS_CONDITION)], budget)

    def refutes_margin(self, budget: Budget) -> bool:
        self._goals.settle(KEEPS_CONDITION, budget)
        return self._goals.are(Verdict.VIOLATED, KEEPS_CONDITION)
