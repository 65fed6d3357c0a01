"""Properties with `slope(output, input)`."""

from dataclasses import replace
from fractions import Fraction
from functools import partial

import numpy as np

from verifier.budget import Budget
from verifier.checking.counterexample import SHORT_DIGITS, at_point, describe
from verifier.checking.examining import Attempt, Parts
from verifier.checking.rates import RateClaim, off_kinks, typical_points
from verifier.checking.results import PropertyResult
from verifier.errors import SolverError
from verifier.network import build, ir
from verifier.network.derivative import Derivatives
from verifier.network.exact import evaluate_exactly
from verifier.prover.answers import Decision, Method
from verifier.prover.decide import decide
from verifier.prover.judge import Judge
from verifier.prover.margins import Landscape
from verifier.query.composing import substituted
from verifier.query.formula import FALSE, TRUE, Formula, all_of, any_of, conjuncts, negate, nodes_of
from verifier.query.pushback import push_back
from verifier.query.question import Arithmetic, Query, Verdict
from verifier.spec.kinds import Slope
from verifier.spec.sensitivity import require_continuous
from verifier.spec.spec import Property, Spec


def _slopes_in(*formulas: Formula) -> list[Slope]:
    return [node for node in ir.ancestry(nodes_of(*formulas)) if isinstance(node, Slope)]


def _parted(formula: Formula) -> tuple[Formula, Formula]:
    """The conjuncts with slopes, and those without."""
    parts = conjuncts(formula)
    return all_of(filter(_slopes_in, parts)), all_of(part for part in parts if not _slopes_in(part))


class SlopeExaminer:
    def __init__(self, spec: Spec, claim: Property, method: Method, backend: str) -> None:
        self._spec, self._method, self._backend = spec, method, backend
        derivatives = Derivatives(spec.input, typical_points(spec.domain))
        symbols = _slopes_in(claim.when, claim.then)
        for symbol in symbols:  # The policy may have been swapped since the spec was read.
            require_continuous(spec.output, symbol.output, spec.output_names[symbol.output])
        units = np.eye(spec.input.size)
        seeds = {symbol.input: build.constant(units[symbol.input]) for symbol in symbols}
        self._slopes = {
            symbol: build.entry(derivatives.rate(spec.output, seeds[symbol.input]), symbol.output)
            for symbol in symbols
        }
        clauses = off_kinks(derivatives, [((spec.output, own.output), seeds[own.input]) for own in symbols])

        premise, when = _parted(all_of([spec.assumption, claim.when]))
        # What does not hang on a slope is a claim about the deployed model, like any other.
        then, plain = _parted(claim.then) if premise == TRUE else (claim.then, TRUE)
        premise, then = substituted([premise, then], dict(self._slopes.items()))
        self._whole = Query(spec.input, spec.domain, then, all_of([when, premise]), Arithmetic.REAL)
        self._plain = Query(spec.input, spec.domain, plain, when, spec.arithmetic)

        def rate_claim(then: Formula) -> RateClaim:
            query = replace(self._whole, then=any_of([negate(premise), then]), when=when)
            return RateClaim(query, derivatives, clauses)

        self._claim, self._emptiness = rate_claim(then), rate_claim(FALSE)
        parts = conjuncts(push_back(then, deployed=False, through_argmax=False)) or (TRUE,)
        attempts: list[Attempt] = [
            partial(rate_claim(part).decide, method=method, backend=backend) for part in parts
        ]
        self._parts = Parts([*attempts, *([self._decide_plain] if plain != TRUE else [])])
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
