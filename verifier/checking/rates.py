"""Decides claims about the rates of change of a network, over the reals."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from fractions import Fraction

import numpy as np

from verifier.arrays import Floats
from verifier.budget import Budget
from verifier.checking.gating import Gating
from verifier.checking.squashing import Squashing
from verifier.network import ir
from verifier.network.derivative import Derivatives, Kink, influences
from verifier.prover.answers import Decision, Method, Point
from verifier.prover.decide import decide
from verifier.prover.judge import Judge
from verifier.query.composing import between
from verifier.query.domain import Domain
from verifier.query.formula import TRUE, Entry, Formula, all_of, any_of, negate
from verifier.query.question import Arithmetic, Query, Verdict
from verifier.query.restrict import restrict

_SAMPLES = 64
_MOST_KNOT_ROUNDS = 24
"""After this many refinements a squashing's slope is left to the prover as it is."""
_NUDGES = (2.0**-10, 2.0**-10, 2.0**-20, 2.0**-20)
"""Shares of each range, by which a point is moved off a kink."""
_ZERO = Fraction(0)


def typical_points(domain: Domain) -> Floats:
    return np.random.default_rng(0).uniform(*domain.outer_box, (_SAMPLES, domain.size))


def off_kinks(derivatives: Derivatives, rates: Sequence[tuple[Entry, ir.Node]]) -> list[Formula]:
    """For each kink behind these entries: the point is not on it, or their seeds run along it.

    Then either side of the kink has the same rates. So at a point that meets all of these, the rates are the
    limits of those in every region that touches it; and every point inside a region meets them.
    """
    seeds: dict[tuple[Kink, int], dict[ir.Node, None]] = {}
    for (node, position), seed in rates:
        for step, used in influences(node, [position]).items():
            if isinstance(step, Kink):
                for i in np.flatnonzero(used).tolist():
                    seeds.setdefault((step, i), {})[seed] = None
    clauses = []
    for (kink, i), own in seeds.items():
        test = derivatives.test(kink)
        along = all_of(between((derivatives.rate(test, seed), i), _ZERO, _ZERO) for seed in own)
        clauses.append(any_of([negate(between((test, i), _ZERO, _ZERO)), along]))
    return clauses


class RateClaim:
    """`then` wherever `when` and the clauses are met. Refinements are kept from one attempt to the next.

    The prover is asked something stronger and easier: without the clauses, and with lines in place of a
    squashing's slope. A point that only breaks the stronger claim shows what to put back.
    """

    def __init__(
        self, query: Query, derivatives: Derivatives, clauses: Sequence[Formula] = (), seed: int = 0
    ) -> None:
        self._query, self._unused = query, list(clauses)
        self._tests = derivatives.tests
        self._used: list[Formula] = []
        self._judge = Judge(query.domain, negate(query.then), all_of([query.when, *clauses]), deployed=False)
        self._squashing, self._knot_rounds = Squashing(derivatives.squashings), 0
        self._random = np.random.default_rng(seed)

    def decide(self, budget: Budget, method: Method, backend: str) -> Decision:
        """A vacuous claim holds."""
        while True:
            uses_lines = self._knot_rounds < _MOST_KNOT_ROUNDS
            decision = decide(self._easier(uses_lines), budget, method, backend, explain=False)
            if decision.verdict is not Verdict.VIOLATED or decision.point is None:
                return decision
            if point := self.confirm(decision.point):
                return Decision(Verdict.VIOLATED, decision.method, point)
            if self._put_back_kinks(decision.point):
                continue
            if not uses_lines:
                reason = "it fails at a point that cannot be told from a kink"
                return Decision(Verdict.UNKNOWN, decision.method, proved_share=0.0, reason=reason)
            self._knot_rounds += 1 if self._squashing.refine(decision.point) else _MOST_KNOT_ROUNDS

    def _easier(self, uses_lines: bool) -> Query:
        query = self._query
        then = self._squashing.sufficient(query.then, uses_lines)
        then, when = Gating(query.input, query.domain, then, self._tests).apply(
            [then, all_of([query.when, *self._used])]
        )
        return replace(query, then=then, when=when, arithmetic=Arithmetic.REAL)

    def _put_back_kinks(self, point: Point) -> bool:
        unused, domain = self._unused, self._query.domain
        if Judge(domain, all_of(unused), TRUE, deployed=False).meets(point, replay=False):
            return False
        met = [Judge(domain, clause, TRUE, deployed=False).meets(point, replay=False) for clause in unused]
        self._used += [clause for clause, is_met in zip(unused, met, strict=True) if not is_met]
        self._unused = [clause for clause, is_met in zip(unused, met, strict=True) if is_met]
        return not all(met)

    def confirm(self, target: Sequence[float | Fraction], digits: Sequence[int] = ()) -> Point | None:
        """A counterexample at or near the target."""
        return next(filter(None, (self._judge.confirm(near, digits) for near in self._around(target))), None)

    def _around(self, target: Sequence[float | Fraction]) -> Iterator[Sequence[float | Fraction]]:
        yield target
        low, high = restrict(self._query.domain, self._query.when)[0].outer_box
        for share in _NUDGES:
            elsewhere = self._random.uniform(low, high)
            yield (np.array(target, float) * (1 - share) + elsewhere * share).tolist()
