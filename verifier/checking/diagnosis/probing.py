"""Tries weaker forms of a property, to find the strongest one that is quick to prove."""

import math
from collections.abc import Callable
from dataclasses import replace
from decimal import ROUND_CEILING
from fractions import Fraction

from verifier.checking.property_check import PropertyCheck
from verifier.core.query.formula import Formula, all_of, atoms, loosened
from verifier.core.query.query import Verdict
from verifier.core.spec.numbers import round_to_digits
from verifier.runtime.budget import Budget, Effort
from verifier.strategies.decisions import PASSES

# Tuning: no verdict's soundness depends on these.
FIRST_EFFORT, EFFORT_GROWTH, MOST_EFFORT = 2, 6, 10**7
"""In subproblems. A probe that fails uses up its effort, so the first ones get little."""
_EFFORT_FACTOR_WITH_PLANT = 30
"""A grid's first bounds take several rounds of tightening, and a loop takes several queries."""
_LOOP_SHARE = 0.5
"""The most of the time left that one probe of a loop gets. Reachable sets do not count their effort."""
_BIG_STEP, _SMALL_STEP, _FARTHEST_BACK = 4.0, 1.4, 4.0**5
_ROOM, _LARGEST_GAP = 1.01, 1e30
_SMALLEST_GAP = 1e-6
"""Of the first one that is tried."""


class CounterexampleFoundError(Exception):
    """A weaker form of the property is violated, and so the property is."""

    def __init__(self, check: PropertyCheck) -> None:
        self.check = check


class Prober:
    """Proves weaker forms of one property by its own strategy, so each is proved as a `holds` is."""

    def __init__(self, check: PropertyCheck) -> None:
        self._check, self._prop = check, check.prop

    def proves_where(self, condition: Formula, effort: int, budget: Budget) -> bool:
        return self._proves(all_of([self._prop.when, condition]), self._prop.then, effort, budget)

    def smallest_gap(self, guess: float, budget: Budget) -> Fraction | None:
        """Returns the least amount found by which the limits must give way to be proved."""
        limit = max((abs(float(atom.offset)) for atom in atoms(self._prop.then)), default=0.0)
        first = (
            guess * _ROOM
            if 0 < guess < _LARGEST_GAP
            else max(self._check.decision.margin or 0.0, limit / 10) or 1.0
        )

        def amount(strength: float) -> Fraction:
            return Fraction(round_to_digits(Fraction(first / strength), 2, ROUND_CEILING))

        def proves(strength: float, effort: int) -> bool:
            return self._proves(self._prop.when, loosened(self._prop.then, amount(strength)), effort, budget)

        strength = strongest_proved(proves, 1.0, 1 / _SMALLEST_GAP, budget)
        return None if strength is None else amount(strength)

    def _proves(self, when: Formula, then: Formula, effort: int, budget: Budget) -> bool:
        weaker = self._check.for_probing(replace(self._prop, when=when, then=then))
        alone = replace(budget, progress=Budget.progress, cluster=None, checkpoint=None)
        effort *= _EFFORT_FACTOR_WITH_PLANT if weaker.spec.grid or self._prop.kind.needs_plant else 1
        alone = alone.share(_LOOP_SHARE) if self._prop.kind.has_trajectory else alone
        verdict = weaker.attempt(alone.within(Effort(effort))).verdict
        if verdict is Verdict.VIOLATED:
            raise CounterexampleFoundError(weaker)
        return verdict in PASSES


def strongest_proved(
    proves: Callable[[float, int], bool], first: float, most: float, budget: Budget
) -> float | None:
    """Returns the highest positive number, up to `most`, for which a claim was proved.

    It bisects on a logarithmic scale with little effort for each try, and then goes on with ever more.
    """
    best, failed, tried, effort, step = 0.0, math.inf, first, FIRST_EFFORT, _BIG_STEP
    while best < most and effort <= MOST_EFFORT and not budget.spent:
        if proves(tried, effort):
            best = tried
        else:
            failed = tried
        is_settled = failed <= best * _SMALL_STEP * 1.01 if best else failed < first / _FARTHEST_BACK
        if is_settled:
            effort, failed, step = effort * EFFORT_GROWTH, math.inf, _SMALL_STEP
        if failed < math.inf:
            tried = math.sqrt(best * failed) if best else failed * failed / first / _BIG_STEP
        else:
            tried, step = min(best * step, most) or first, min(step * step, _BIG_STEP)
    return best or None
