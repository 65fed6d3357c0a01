"""Adds to a verdict its margin and, if rounding causes it, a looser limit that holds."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction

from verifier.core.network import ir
from verifier.core.query.formula import atoms, loosened, nodes_of
from verifier.core.query.query import Query, Verdict
from verifier.network.wide_argmax import has_wide_argmax
from verifier.prover.answers import Decision, Method, Point
from verifier.prover.branching.search import SearchOutcome, SearchResult
from verifier.prover.margins import MarginObjective
from verifier.prover.witnesses import WitnessChecker, margin_of
from verifier.regions.search import best_point
from verifier.runtime.budget import Budget
from verifier.runtime.errors import ContradictionError

# Tuning: no verdict's soundness depends on these.
ENVELOPE_MULTIPLES = (0, 1.1, 2, 4, 16, 64)
"""The multiples of the rounding envelope by which limits are moved, in turn."""
_SHORT_DECIMALS = (2, 4, 6)


def require_no_counterexample(point: Point | None) -> None:
    if point is not None:
        raise ContradictionError(f"a property was proved, but fails at {[*map(float, point)]}")


def may_be_rounded_limit(checker: WitnessChecker, margin: float) -> bool:
    """Tells whether an exact violation is so small that a limit's rounding in the file may explain it."""
    limit = max((abs(float(atom.offset)) for atom in atoms(checker.goal)), default=0)
    return 0 < -margin <= 2 * checker.input_type.roundoff * limit


@dataclass(frozen=True)
class Explainer:
    """A counterexample that it meets turns the verdict into `violated`, or after `holds` raises an error."""

    query: Query
    objective: MarginObjective
    near_misses: list[Sequence[float | Fraction]]
    search: Callable[[WitnessChecker, Budget], SearchResult]
    budget: Budget

    def explain(self, decision: Decision, may_overflow: bool) -> Decision:
        if decision.verdict is Verdict.VACUOUS or has_wide_argmax(nodes_of(self.query.then, self.query.when)):
            return decision
        decision = self._with_margin(decision)
        fails = decision.verdict in (Verdict.VIOLATED, Verdict.MARGINAL) and not decision.reason
        may_be_rounding = fails and self.objective.checker.deployed and not may_overflow
        return self._with_looser_limit(decision) if may_be_rounding else decision

    def _with_margin(self, decision: Decision) -> Decision:
        """Finds the worst point that it can: exactly by the region method, and otherwise by falsification."""
        checker, point, least = self.objective.checker, decision.point, None
        if decision.method is Method.REGIONS and (problem := self.objective.problem).layers.piecewise_linear:
            least = best_point(problem.layers, problem.domain, problem.gates, self.budget)
        starts = [*self.near_misses, *filter(None, (point, least))]
        best = self.objective.best_of(self.objective.maximise(starts, self.budget))
        score = checker.score(point) if point else None
        if best is not None and best[1] >= 0 and (score is None or best[1] >= score):
            worse = checker.confirm(best[0], _SHORT_DECIMALS if least is None else ())
            if decision.verdict is Verdict.HOLDS:
                require_no_counterexample(worse)
            # A counterexample that replays is not given up for one that does not.
            if worse and (not point or checker.meets(worse, True) or not checker.meets(point, True)):
                decision = replace(decision, verdict=Verdict.VIOLATED, reason="")
                point, score = worse, checker.score(worse)
        if point is None and best is not None:
            point, score = best
        margin = margin_of(score)
        return replace(decision, point=point, margin=margin, margin_is_least=None not in (least, margin))

    def _with_looser_limit(self, decision: Decision) -> Decision:
        """Proves the property again with its limits moved just far enough, if rounding is what breaks it."""
        if decision.point is None or decision.margin is None:
            return decision
        query, checker, margin, worst = self.query, self.objective.checker, decision.margin, decision.point
        if decision.verdict is Verdict.VIOLATED and checker.meets(worst, replay=False):
            if not may_be_rounded_limit(checker, margin):
                return decision
        elif decision.holds_over_reals is None:
            outcome = self.search(replace(checker, deployed=False), self.budget).outcome
            holds = {SearchOutcome.EMPTY: True, SearchOutcome.FOUND: False}.get(outcome)
            decision = replace(decision, holds_over_reals=holds)
        if any(isinstance(node, ir.ArgMax) for node in ir.ancestry(nodes_of(query.then))):
            return decision  # No limit on an action is a little looser.
        envelope = self.objective.rounding_at(worst)
        for amount in filter(None, (_two_digits_up(k * envelope - margin) for k in ENVELOPE_MULTIPLES)):
            looser = WitnessChecker.for_query(replace(query, then=loosened(query.then, amount)))
            outcome, point, _ = self.search(looser, self.budget)
            if outcome is SearchOutcome.EMPTY:
                return replace(decision, loosen_by=amount)
            if point is not None and decision.verdict is Verdict.MARGINAL:
                violated = replace(decision, verdict=Verdict.VIOLATED, point=point)
                return self._with_looser_limit(self._with_margin(violated))
            if outcome is SearchOutcome.UNFINISHED:
                break
        return decision


def _two_digits_up(value: float) -> Fraction:
    """Rounds a positive, finite number up to two digits. Any other gives 0."""
    if not 0 < value < math.inf:
        return Fraction(0)
    unit = Fraction(10) ** (math.floor(math.log10(value)) - 1)
    return (math.floor(Fraction(value) / unit) + 1) * unit
