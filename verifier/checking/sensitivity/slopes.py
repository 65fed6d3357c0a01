"""Properties with `slope(output, input)`."""

from dataclasses import replace
from fractions import Fraction
from functools import partial

import numpy as np

from verifier.budget import Budget
from verifier.checking.counterexample import SHORT_DIGITS, at_point, describe
from verifier.checking.examining import Attempt, Parts
from verifier.checking.results import PropertyResult
from verifier.checking.sensitivity.rates import RateClaim
from verifier.checking.sensitivity.slope_queries import SlopeQueries
from verifier.errors import SolverError
from verifier.network.exact import evaluate_exactly
from verifier.prover.answers import Decision, Method
from verifier.prover.decide import decide
from verifier.prover.judge import Judge
from verifier.prover.margins import Landscape
from verifier.query.formula import TRUE, negate
from verifier.query.question import Verdict
from verifier.spec.spec import Property, Spec


class SlopeExaminer:
    def __init__(self, spec: Spec, claim: Property, method: Method, backend: str) -> None:
        self._spec, self._method, self._backend = spec, method, backend
        queries = SlopeQueries(spec, claim)
        self._slopes, self._whole, self._plain = queries.slopes, queries.whole, queries.plain
        self._claim, self._emptiness = RateClaim(queries.claim), RateClaim(queries.emptiness)
        attempts: list[Attempt] = [
            partial(RateClaim(part).decide, method=method, backend=backend) for part in queries.parts
        ]
        self._parts = Parts([*attempts, *([self._decide_plain] if self._plain.then != TRUE else [])])
        self._plain_decision: Decision | None = None

    def _decide_plain(self, budget: Budget) -> Decision:
        decision = decide(self._plain, budget, self._method, self._backend, explain=False)
        self._plain_decision = decision
        return decision

    def decide(self, budget: Budget) -> Decision:
        judge = Judge(self._whole.domain, negate(self._whole.then), self._whole.when, deployed=False)
        sampled = self._worst_sample(judge, budget)
        if sampled.verdict is Verdict.VIOLATED:
            return sampled
        decision = self._parts.decide(budget)
        if decision.verdict is Verdict.HOLDS:
            emptiness = self._emptiness.decide(budget, Method.AUTO, self._backend)
            if emptiness.verdict is Verdict.HOLDS:
                return Decision(Verdict.VACUOUS, decision.method)
            if emptiness.verdict is Verdict.UNKNOWN:
                return emptiness
        if decision.point is not None and not self._is_plain(decision):
            return replace(decision, margin=_margin(judge.score(decision.point)))
        has_margin = decision.verdict is not Verdict.VIOLATED and self._plain.then == TRUE
        return replace(decision, margin=sampled.margin if has_margin else None)

    def _is_plain(self, decision: Decision) -> bool:
        return self._plain_decision is not None and self._plain_decision.point is decision.point

    def _worst_sample(self, judge: Judge, budget: Budget) -> Decision:
        """Gives the margin, and a counterexample that is clear rather than the first."""
        landscape = Landscape(self._spec.input, judge, budget.seed)
        try:
            targets = landscape.summit([], budget)
        except (SolverError, MemoryError):
            targets = np.zeros((0, self._spec.input.size))
        best = landscape.best_of(targets)
        if best is not None and best[1] >= 0 and (point := self._claim.confirm(best[0])):
            return Decision(Verdict.VIOLATED, Method.BRANCH, point, _margin(judge.score(point)))
        # A sample on a kink may seem to break the property, and then says nothing about its margin.
        return Decision(
            Verdict.UNKNOWN, Method.BRANCH, margin=_margin(best[1]) if best and best[1] <= 0 else None
        )

    def explained(self, result: PropertyResult, decision: Decision) -> PropertyResult:
        spec = self._spec
        if decision.verdict is not Verdict.VIOLATED or decision.point is None:
            return result
        if self._is_plain(decision):
            return replace(result, counterexample=describe(spec, self._plain, decision.point))
        point = self._claim.confirm(decision.point, SHORT_DIGITS) or decision.point
        values = evaluate_exactly(list(self._slopes.values()), point)
        slopes = {symbol.label: float(value) for symbol, [value] in zip(self._slopes, values, strict=True)}
        counterexample = replace(at_point(spec, point, replays=False), slopes=slopes)
        return replace(result, counterexample=counterexample)


def _margin(score: Fraction | float | None) -> float | None:
    return None if score is None else -float(score) + 0.0
