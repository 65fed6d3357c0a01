"""Searches for a proof that a loop settles because it contracts. It never shows a violation.

Samples suggest bounds on the policy's slopes and on the first change. Only once those would be enough are
they proved, and a point that breaks one widens it. All limits on the work are counts, so the plan is
repeatable.
"""

import math
from bisect import bisect_left
from decimal import ROUND_CEILING
from fractions import Fraction
from typing import TYPE_CHECKING

import numpy as np

from verifier.core.certificate.format import RejectedError
from verifier.core.encodings.closed_loop.contraction.encoding import LoopChanges, LoopSlopes, MovingPart
from verifier.core.encodings.closed_loop.contraction.norm import Norm
from verifier.core.encodings.closed_loop.rows import UnsuitedError
from verifier.core.encodings.plan import Contraction, Plan, Refinement, SlopeBounds
from verifier.core.encodings.slope.derivative_queries import DerivativeQuery
from verifier.core.network.evaluate import evaluate
from verifier.core.query.query import Query, Verdict
from verifier.core.query.restrict import restrict
from verifier.core.spec.numbers import round_to_digits
from verifier.prover.answers import Decision
from verifier.prover.decide import decide
from verifier.runtime.arrays import Floats
from verifier.runtime.budget import Budget, Effort
from verifier.runtime.caching import cached_property
from verifier.runtime.clock import clock
from verifier.runtime.errors import UnsupportedModelError
from verifier.strategies.closed_loop.goals import Goals
from verifier.strategies.slope.refinement import RefinementSearch
from verifier.strategies.strategy import NoProofError, repeatable

if TYPE_CHECKING:
    from verifier.strategies.closed_loop.norm_search import CandidateNorm

_FAILURES = NoProofError, UnsuitedError, UnsupportedModelError, RejectedError
SlopeRanges = dict[tuple[int, int], tuple[float, float]]
"""By the positions of an output and a reading."""

# Tuning: no verdict's soundness depends on these.
_SAMPLES = 2048
_PADDINGS = (1 / 8, 1 / 32, 1 / 256)
"""Shares of a sampled range by which a bound lies beyond it. Larger ones are easier to prove."""
_SUBPROBLEMS = 50_000
"""For each query."""
_MOST_SLOPES = 128
_SLOPE_SHARES = [0.85**k for k in range(24)]
"""Of the slopes that were seen, to find which would be enough."""
_MOST_WIDENINGS = 8
"""Of each bound."""
_READING_ROUNDING, _SIZE_ROUNDING = 1e-9, 1e-6
"""Relative room for another machine's rounding: around the readings, and above the last changes."""
_LEAST_ROOM = 1e-30
"""Even a range that is a single zero is widened."""
_LARGEST = 1e40
"""A plan holds no larger bound."""
_UNPROVED = (Refinement.model_construct(clauses=[], knots=[], uses_lines=False),) * 2


class ContractionSearch:
    """Searches for a contraction, and keeps what it has proved between turns.

    Its private methods raise `NoProofError` when they fail or run out of time.
    """

    def __init__(self, goals: Goals) -> None:
        self._goals, self._encoding = goals, goals.encoding
        self.plan: Plan | None = None
        self.failure = ""
        """Why there is no plan, once the search has ended."""
        self._paddings, self._shortfall = [*_PADDINGS], ""
        self._norms: dict[tuple[tuple[float, float], ...], list[CandidateNorm]] = {}
        """By the bounds on the slopes."""
        self._proved: dict[tuple[int, int], tuple[float, Refinement]] = {}
        """By a slope's number and the end of its range: the limit, and what proved it."""

    @property
    def has_ended(self) -> bool:
        return bool(self.plan or self.failure)

    def advance(self, budget: Budget) -> None:
        try:
            if not self.has_ended:
                self.plan = Plan(argument="contraction", contraction=self._search(repeatable(budget)))
        except _FAILURES as error:
            self.failure = "" if budget.spent else str(error)

    def find_plan(self, budget: Budget) -> Plan:
        self.advance(budget)
        if self.plan is None:
            raise NoProofError.unless_spent(budget, self.failure)
        return self.plan

    def sufficient_slopes(self, budget: Budget) -> SlopeRanges:
        """Suggests ranges in which a repaired policy would contract, or none. No verdict rests on them.

        It shrinks the ranges that were seen towards zero, and then restores a side that was not at fault.
        They leave room for the largest padding, with which the proof is easiest.
        """

        def is_enough(ranges: Floats) -> bool:
            bounds = _slope_bounds(ranges, _PADDINGS[0])
            plan = self._best_plan(self._first(_PADDINGS[0]), bounds, budget)
            return plan is not None and self._is_enough(plan, budget)

        try:
            seen = self._seen_slopes
            if not is_enough(_SLOPE_SHARES[-1] * seen):
                return {}
            place = bisect_left(_SLOPE_SHARES[:-1], True, key=lambda share: is_enough(share * seen))
            share = _SLOPE_SHARES[place]
            restored = (np.where(side * seen > 0, seen, share * seen) for side in (1, -1))
            ranges = next(filter(is_enough, restored), share * seen)
        except _FAILURES:
            return {}
        return {
            pair: _slope_range(low, high, _PADDINGS[-1])
            for pair, (low, high) in zip(self._slopes.pairs, ranges, strict=True)
        }

    def slope_limits(self, ranges: SlopeRanges) -> list[DerivativeQuery]:
        """States that the policy's slopes keep to such ranges."""
        return [
            self._slopes.outputs[j].slope_limit(k, end, limit)
            for j, k in self._slopes.pairs
            for end, limit in enumerate(ranges.get((j, k), ()))
        ]

    @cached_property
    def _part(self) -> MovingPart:
        return MovingPart(self._encoding.loop, self._encoding.start)

    @cached_property
    def _readings(self) -> list[tuple[float, float]]:
        """The box of readings, with room for another machine's rounding."""
        low, high = map(_moderate, self._part.reading_ranges)
        rooms = (high - low) / 1024 + np.maximum(-low, high) * _READING_ROUNDING + _LEAST_ROOM
        return [_outwards(*ends) for ends in zip(low, high, rooms, strict=True)]

    @cached_property
    def _slopes(self) -> LoopSlopes:
        return LoopSlopes(self._part, self._readings)

    @cached_property
    def _seen_slopes(self) -> Floats:
        """[slopes, 2]: the least and the greatest value that each has been seen to have."""
        if len(self._slopes.pairs) > _MOST_SLOPES:
            raise NoProofError(f"the policy has more than {_MOST_SLOPES} slopes to bound")
        seen = []
        for j, k in self._slopes.pairs:
            output = self._slopes.outputs[j]
            node, i = output.slope(k)
            values = evaluate([node], _samples(*output.domain.outer_box))[0][:, i]
            seen.append((values.min(), values.max()))
        return _moderate(np.array(seen).reshape(-1, 2))

    @cached_property
    def _seen_first(self) -> Floats:
        """The largest first change that each state has been seen to have, in the box around the start."""
        part = self._part
        query = part.first_change_query([])
        points = _samples(*restrict(query.domain, query.when)[0].outer_box)
        largest: Floats = np.abs(evaluate([part.steps()], points)[0]).max(axis=0)
        return _moderate(largest) * ~np.isin(part.states, part.loop.history)

    @cached_property
    def _widths(self) -> Floats:
        return _moderate(np.array([self._part.widths[i] for i in self._part.states], float))

    def _search(self, budget: Budget) -> Contraction:
        while self._paddings:
            padding = self._paddings[0]
            guess = self._best_plan(self._first(padding), _slope_bounds(self._seen_slopes, padding), budget)
            if guess and self._is_enough(guess, budget):
                stays = self._goals.settle(self._encoding.always_stays, budget.within(Effort(_SUBPROBLEMS)))
                if stays is None or stays.verdict is not Verdict.HOLDS:
                    raise NoProofError("a step is not shown to stay in the domain from everywhere in it")
                first, slopes = self._proved_first(padding, budget), self._proved_slopes(padding, budget)
                plan = self._best_plan(first, slopes, budget)
                if plan and (plan.last == guess.last or self._is_enough(plan, budget)):
                    return plan
            del self._paddings[0]
            self._proved.clear()
        raise NoProofError(self._shortfall or "no norm was found in which its changes shrink")

    def _first(self, padding: float) -> list[float]:
        return [*map(_above, self._seen_first * (1 + 2 * padding) + self._widths * padding / 256)]

    def _best_plan(self, first: list[float], slopes: list[SlopeBounds], budget: Budget) -> Contraction | None:
        """Completes a plan with the norm that gives the smallest last changes."""
        ranges = tuple((bounds.low, bounds.high) for bounds in slopes)
        changes, after = LoopChanges(self._slopes, ranges), self._encoding.kind.after
        if ranges not in self._norms:
            self._norms[ranges] = _norms_for(changes, budget)

        def last_sizes(candidate: "CandidateNorm") -> Floats:
            norm = Norm(candidate.triangle, len(first))
            return np.array(changes.last_sizes(norm, candidate.rate, first, after), float)

        for best in sorted(
            self._norms[ranges], key=lambda each: np.log(last_sizes(each)[: len(first)]).sum()
        ):
            if Norm(best.triangle, len(first)).shrinks(changes.step, best.rate, best.multipliers):
                self._shortfall = f"a rate of about {best.rate:.3g} does not make its changes small enough"
                return Contraction(
                    readings=self._readings,
                    slopes=slopes,
                    norm=best.triangle,
                    rate=best.rate,
                    multipliers=best.multipliers,
                    first=first,
                    last=[*map(_above, _moderate(last_sizes(best)) * (1 + _SIZE_ROUNDING))],
                )
        return None

    def _decide(self, query: Query, budget: Budget) -> Decision:
        goals, limited = self._goals, budget.within(Effort(_SUBPROBLEMS))
        return _decided(decide(query, limited, goals.method, goals.backend, explain=False))

    def _is_enough(self, plan: Contraction, budget: Budget) -> bool:
        return self._decide(self._part.condition_query(plan.last), budget).verdict is Verdict.HOLDS

    def _proved_first(self, padding: float, budget: Budget) -> list[float]:
        for _ in range(_MOST_WIDENINGS * len(self._widths)):
            decision = self._decide(self._part.first_change_query(self._first(padding)), budget)
            if decision.verdict is Verdict.HOLDS:
                return self._first(padding)
            if decision.verdict is not Verdict.VIOLATED:
                break
            [seen] = evaluate(
                [self._part.steps()], np.array([decision.point], float), self._encoding.spec.deployed
            )
            np.maximum(self._seen_first, _moderate(np.abs(seen[0])), out=self._seen_first)
        raise NoProofError("no bound on the first change was proved")

    def _proved_slopes(self, padding: float, budget: Budget) -> list[SlopeBounds]:
        proved = []
        for number in range(len(self._seen_slopes)):
            (low, below), (high, above) = (self._proved_limit(number, end, padding, budget) for end in (0, 1))
            proved.append(SlopeBounds(low=low, high=high, lines=(below, above)))
        return proved

    def _proved_limit(
        self, number: int, end: int, padding: float, budget: Budget
    ) -> tuple[float, Refinement]:
        """Proves one end of a slope's range. Each point that breaks the limit widens it."""
        j, k = self._slopes.pairs[number]
        output, goals = self._slopes.outputs[j], self._goals
        for _ in range(_MOST_WIDENINGS):
            if (number, end) in self._proved:
                return self._proved[number, end]
            low, high = self._seen_slopes[number]
            limit = _slope_range(low, high, padding)[end]
            search = RefinementSearch(output.slope_limit(k, end, limit))
            limited = budget.within(Effort(_SUBPROBLEMS))
            decision = _decided(search.decide(limited, goals.method, goals.backend))
            if decision.verdict is Verdict.HOLDS:
                self._proved[number, end] = limit, search.refinement
            else:
                node, i = output.slope(k)
                found = _moderate(evaluate([node], np.array([decision.point], float))[0][0, i])
                self._seen_slopes[number, end] = (np.maximum if end else np.minimum)(found, limit)
        raise NoProofError("no bound on the policy's slopes was proved")


def _slope_range(low: float, high: float, padding: float) -> tuple[float, float]:
    return _outwards(low, high, padding * (high - low + max(-low, high) / 16) + _LEAST_ROOM)


def _slope_bounds(ranges: Floats, padding: float) -> list[SlopeBounds]:
    padded = (_slope_range(low, high, padding) for low, high in ranges)
    return [SlopeBounds(low=low, high=high, lines=_UNPROVED) for low, high in padded]


def _norms_for(changes: LoopChanges, budget: Budget) -> "list[CandidateNorm]":
    with clock.paused():  # Other proofs do not load scipy's linear algebra.
        from verifier.strategies.closed_loop.norm_search import shrinking_norms
    found = []
    for candidate in shrinking_norms(changes.step):
        if budget.spent:
            raise NoProofError(budget.reason)
        found += [candidate] if candidate else []
    return found


def _decided(decision: Decision) -> Decision:
    if decision.verdict is Verdict.UNKNOWN:
        raise NoProofError("one of its queries is too hard")
    return decision


def _moderate(values: Floats) -> Floats:
    """Passes on numbers that a plan can hold."""
    if not np.all(np.abs(values) < _LARGEST):
        raise NoProofError("its readings, slopes or changes have no bound")
    return values


def _samples(low: Floats, high: Floats) -> Floats:
    """Returns fixed random points of a box. A quarter of them are corners."""
    shares = np.random.default_rng(0).random((_SAMPLES, len(low)))
    shares[::4] = shares[::4].round()
    return low + shares * (high - low)


def _above(value: float) -> float:
    return float(round_to_digits(Fraction(value), 3, ROUND_CEILING))


def _outwards(low: float, high: float, room: float) -> tuple[float, float]:
    """Widens a range by about the room, to short decimals."""
    digits = 1 - math.floor(math.log10(room))
    return round(float(low - room), digits), round(float(high + room), digits)
