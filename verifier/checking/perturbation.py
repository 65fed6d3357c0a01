"""Properties with `perturb` and `delta(...)`: two copies of the policy, or its slope in between."""

import math
from dataclasses import replace
from fractions import Fraction

import numpy as np

from verifier.budget import Budget
from verifier.checking.counterexample import SHORT_DIGITS, at_point
from verifier.checking.examining import is_cut_short, turns
from verifier.checking.rates import RateClaim, typical_points
from verifier.checking.results import PropertyResult
from verifier.errors import SolverError
from verifier.network import build, ir
from verifier.network.derivative import Derivatives, first_jump
from verifier.prover.answers import Decision, Method
from verifier.prover.decide import decide
from verifier.prover.drift import largest_drift
from verifier.prover.judge import Judge
from verifier.query.composing import comparison, in_halfspaces, in_range, joined, substituted
from verifier.query.domain import Domain, Halfspace
from verifier.query.formula import Atom, Formula, all_of, conjuncts, negate, nodes_of
from verifier.query.pushback import push_back
from verifier.query.question import Arithmetic, Query, Verdict
from verifier.query.restrict import restrict
from verifier.spec.kinds import Delta, Perturbation
from verifier.spec.spec import Property, Spec

_FIRST_LOOK_SHARE = 0.25
"""Of a turn, for the two copies while the slope may still settle the claim. They find violations quickly."""


class PerturbationExaminer:
    """The query's inputs are the first point, then the errors that are added to it."""

    def __init__(self, spec: Spec, claim: Property, kind: Perturbation, method: Method, backend: str) -> None:
        self._spec, self._claim, self._method, self._backend = spec, claim, method, backend
        self._ends = kind.errors
        self._perturbed, size = tuple(kind.errors), spec.input.size
        self._errors = Domain(*zip(*kind.errors.values(), strict=True))
        self._input = ir.Input(size=size + len(self._perturbed))
        self._first = build.gather([self._input], np.arange(size))
        places = np.full(size, self._input.size)
        places[list(self._perturbed)] = np.arange(size, self._input.size)
        self._error = build.gather([self._input, build.constant(0.0)], places)

        second = build.add(self._first, self._error)
        self._before, after = spec.policy(self._first), spec.policy(second)
        # The second point is in the domain: in its ranges and half-spaces, and within the other assumptions.
        [assumed] = substituted([spec.assumption], {spec.input: second, spec.output: after})
        ranges = [in_range(spec.domain, second, i) for i in self._perturbed]
        self._second_is_valid = all_of([*ranges, in_halfspaces(spec.domain, second), assumed])
        self._changes = build.concat([self._error, build.subtract(after, self._before)])

        self._open = list(conjuncts(push_back(claim.then, deployed=True, through_argmax=False)))
        self._whole = self._query(claim.then)
        self._by_slope: dict[Formula, RateClaim] | None = None

    def _query(self, then: Formula) -> Query:
        spec, when = self._spec, all_of([self._spec.assumption, self._claim.when])
        deltas = [node for node in ir.ancestry(nodes_of(when, then)) if isinstance(node, Delta)]
        swaps: dict[ir.Node, ir.Node] = {
            delta: build.entry(self._changes, delta.position) for delta in deltas
        }
        when, then = substituted([when, then], swaps | {spec.input: self._first, spec.output: self._before})
        domain = joined([spec.domain, self._errors])
        return Query(self._input, domain, then, all_of([when, self._second_is_valid]), spec.arithmetic)

    def decide(self, budget: Budget) -> Decision:
        for seconds in turns(budget):
            may_use_slope = self._by_slope is None or bool(self._by_slope)
            own = budget.at_most(seconds * _FIRST_LOOK_SHARE) if may_use_slope else budget
            decision = self._with_copies(own)
            if not is_cut_short(decision, own) or budget.spent:
                break
            self._use_slopes(budget, seconds)
            if not self._open:
                return self._with_copies(budget)
        return decision

    def _with_copies(self, budget: Budget) -> Decision:
        """Decides what the slope has not proved. If that is nothing, it still finds out about vacuity."""
        query = self._query(all_of(self._open))
        decision = decide(query, budget, self._method, self._backend)
        margin = None
        if decision.point is not None and self._open:
            margin = self._judge.score(decision.point)
        return replace(decision, margin=None if margin is None else -float(margin) + 0.0, witnesses=None)

    @property
    def _judge(self) -> Judge:
        query = self._whole
        return Judge(query.domain, negate(query.then), query.when, query.arithmetic is Arithmetic.DEPLOYED)

    def _use_slopes(self, budget: Budget, seconds: float) -> None:
        if self._by_slope is None:
            try:
                self._by_slope = self._slope_claims()
            except (SolverError, MemoryError):
                self._by_slope = {}
        for part, claim in list(self._by_slope.items()):
            own = budget.at_most(seconds)
            decision = claim.decide(own, self._method, self._backend)
            if not is_cut_short(decision, own):
                del self._by_slope[part]
            if decision.verdict is Verdict.HOLDS:
                self._open = [other for other in self._open if other != part]

    def _slope_claims(self) -> dict[Formula, RateClaim]:
        """For each comparison of deltas alone, a claim about rates that implies it.

        A real delta is the mean of the rate along the error, on the line between the two points. Where that
        line runs inside a kink, both sides have the same rate, so no kink needs leaving out. Rounding moves
        each of the two values by at most its drift.
        """
        size = self._spec.input.size
        domain = joined([self._swept(), self._errors])
        derivatives = Derivatives(self._first, typical_points(domain))
        rates = build.concat([self._error, derivatives.rate(self._before, self._error)])
        claims: dict[Formula, RateClaim] = {}
        for part in self._open:
            if not isinstance(part, Atom):
                continue
            deltas = [(node.position, weight) for (node, _), weight in part.terms if isinstance(node, Delta)]
            drifts = [(self._drift(place - size), weight) for place, weight in deltas if place >= size]
            if len(deltas) == len(part.terms) and all(math.isfinite(drift) for drift, _ in drifts):
                offset = part.offset - sum(2 * Fraction(drift) * abs(weight) for drift, weight in drifts)
                then = comparison([((rates, place), weight) for place, weight in deltas], offset, part.strict)
                claims[part] = RateClaim(Query(self._input, domain, then), derivatives)
        return claims

    def _drift(self, output: int) -> float:
        spec = self._spec
        if first_jump(spec.output, output) is not None:
            return math.inf
        is_deployed = spec.arithmetic is Arithmetic.DEPLOYED
        return largest_drift(spec.input, spec.domain, (spec.output, output)) if is_deployed else 0.0

    def _swept(self) -> Domain:
        """Holds every line from a first point to its second."""
        whole = self._spec.domain
        starts, _ = restrict(whole, self._claim.when)
        ends = self._ends
        lower, upper = list(starts.lower), list(starts.upper)
        for i, (least, most) in ends.items():
            lower[i] = max(lower[i] + min(least, 0), whole.lower[i])
            upper[i] = min(upper[i] + max(most, 0), whole.upper[i])

        def widened(cut: Halfspace) -> Halfspace:
            loss = sum(max(0, *(-cut.weights[i] * end for end in own)) for i, own in ends.items())
            return cut if cut in whole.halfspaces else replace(cut, offset=cut.offset + loss)

        return Domain(tuple(lower), tuple(upper), tuple(map(widened, starts.halfspaces)), starts.discrete)

    def explained(self, result: PropertyResult, decision: Decision) -> PropertyResult:
        if decision.verdict is not Verdict.VIOLATED or decision.point is None:
            return result
        point = self._judge.confirm(decision.point, SHORT_DIGITS) or decision.point
        size, replays = self._spec.input.size, self._judge.meets(point, replay=True)
        errors = dict(zip(self._perturbed, point[size:], strict=True))
        second = tuple(x + errors.get(i, 0) for i, x in enumerate(point[:size]))
        first, perturbed = (at_point(self._spec, own, replays) for own in (point[:size], second))
        return replace(result, counterexample=replace(first, perturbed=perturbed))
