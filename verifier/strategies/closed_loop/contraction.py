"""Searches for a proof that a loop settles because it contracts. It never shows a violation.

Samples suggest bounds on the policy's slopes and on the first change. Only once those would be enough are
they proved, and a point that breaks one widens it. All limits on the work are counts, so the plan is
repeatable.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from decimal import ROUND_CEILING, ROUND_HALF_EVEN
from fractions import Fraction
from typing import TYPE_CHECKING

import numpy as np

from verifier.core.certificate.format import RejectedError
from verifier.core.encodings.closed_loop.contraction.encoding import LoopChanges, LoopSlopes, MovingPart
from verifier.core.encodings.closed_loop.contraction.norm import Norm
from verifier.core.encodings.closed_loop.rows import UnsuitedError
from verifier.core.encodings.plan import Contraction, Plan, Refinement, SlopeBounds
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
    from verifier.strategies.closed_loop.norm_search import Candidate

# Tuning: no verdict's soundness depends on these.
_SAMPLES = 2048
_PADDINGS = (1 / 8, 1 / 32, 1 / 256)
"""Shares of a sampled range by which a bound lies beyond it. Larger ones are easier to prove."""
_SUBPROBLEMS = 50_000
"""For each query."""
_MOST_SLOPES, _MOST_WIDENINGS = 128, 8


class _NoContractionError(Exception):
    """The search has ended without a proof, or has run out of time."""


class ContractionSearch:
    def __init__(self, goals: Goals) -> None:
        self._goals, self._encoding = goals, goals.encoding
        self.plan: Plan | None = None
        self._has_ended, self._paddings = False, [*_PADDINGS]
        self._proved: dict[tuple[int, int, float], Refinement] = {}
        """What proved a limit, by the slope's number, the end of its range, and the limit."""

    def advance(self, budget: Budget) -> bool:
        """Searches on, and returns whether there is a proof."""
        if not self._has_ended:
            with suppress(_NoContractionError, UnsuitedError, UnsupportedModelError, RejectedError):
                self.plan = Plan(argument="contraction", contraction=self._search(repeatable(budget)))
            self._has_ended = self.plan is not None or not budget.spent
        return self.plan is not None

    def find_plan(self, budget: Budget) -> Plan:
        self.advance(budget)
        if self.plan is None:
            raise NoProofError.unless_spent(budget, "the loop is not shown to contract fast enough")
        return self.plan

    @cached_property
    def _part(self) -> MovingPart:
        return MovingPart(self._encoding.loop, self._encoding.start)

    @cached_property
    def _readings(self) -> list[tuple[float, float]]:
        """The box of readings, with room for another machine's rounding."""
        low, high = self._part.reading_ranges
        if not np.all(np.abs([low, high]) < 1e40):
            raise _NoContractionError
        rooms = (high - low) / 1024 + np.maximum(-low, high) * 1e-9 + 1e-30
        return [_outwards(*ends) for ends in zip(low, high, rooms, strict=True)]

    @cached_property
    def _slopes(self) -> LoopSlopes:
        return LoopSlopes(self._part, self._readings)

    @cached_property
    def _seen_slopes(self) -> Floats:
        """[slopes, 2]: the least and the greatest value that each has been seen to have."""
        if len(self._slopes.pairs) > _MOST_SLOPES:
            raise _NoContractionError
        seen = []
        for j, k in self._slopes.pairs:
            output = self._slopes.outputs[j]
            node, i = output.slope(k)
            values = evaluate([node], _samples(*output.domain.outer_box))[0][:, i]
            seen.append((values.min(), values.max()))
        return np.array(seen).reshape(-1, 2)

    @cached_property
    def _seen_first(self) -> Floats:
        """The largest first change that each state has been seen to have, in the box around the start."""
        part = self._part
        query = part.first_change_query([])
        points = _samples(*restrict(query.domain, query.when)[0].outer_box)
        largest: Floats = np.abs(evaluate([part.steps()], points)[0]).max(axis=0)
        return largest * ~np.isin(part.states, part.loop.history)

    def _search(self, budget: Budget) -> Contraction:
        widenings = 0
        while self._paddings and widenings <= _MOST_WIDENINGS:
            guess = self._guess(self._paddings[0], budget)
            if not (guess and _holds(self._decide(self._part.condition_query(guess.last), budget))):
                del self._paddings[0]
            elif (
                self._first_holds(guess.first, budget)
                and (slopes := self._proved_slopes(guess, budget)) is not None
            ):
                stays = self._goals.settle(self._encoding.always_stays, budget.within(Effort(_SUBPROBLEMS)))
                if stays is None or stays.verdict is not Verdict.HOLDS:
                    break
                return guess.model_copy(update={"slopes": slopes})
            else:
                widenings += 1
        raise _NoContractionError

    def _guess(self, padding: float, budget: Budget) -> Contraction | None:
        """Returns the best plan for what has been seen, with no proof yet of its slopes or first change."""
        seen, part = self._seen_slopes, self._part
        if not (np.all(np.abs(seen) < 1e40) and np.all(self._seen_first < 1e40)):
            raise _NoContractionError
        rooms = padding * (np.ptp(seen, axis=1) + np.abs(seen).max(axis=1) / 16) + 1e-30
        bounds = [_outwards(*ends, room) for ends, room in zip(seen, rooms, strict=True)]
        widths = np.array([part.widths[i] for i in part.states], float)
        first = [_above(size) for size in self._seen_first * (1 + 2 * padding) + widths * padding / 256]
        changes, best, least = LoopChanges(self._slopes, bounds), None, np.inf
        for candidate in self._candidates(changes, budget):
            triangle = [[_short(x) for x in row[: i + 1]] for i, row in enumerate(candidate.matrix)]
            rate, norm = _short(candidate.rate), Norm(triangle, len(triangle))
            last = changes.last_sizes(norm, rate, first, self._encoding.kind.after) if rate < 1 else [np.inf]
            if (score := np.log(np.array(last[: len(widths)], float) / widths).mean()) < least:
                best, least = (norm, triangle, rate, [*map(_short, candidate.multipliers)], last), score
            elif score > least + 0.1:
                break
        if best is None:
            return None
        norm, triangle, rate, multipliers, last = best
        if not norm.shrinks(changes.step, rate, multipliers) or max(last) > 1e40:
            return None
        unproved = Refinement(clauses=[], knots=[], uses_lines=False)
        return Contraction(
            readings=self._readings,
            slopes=[SlopeBounds(low=low, high=high, lines=(unproved, unproved)) for low, high in bounds],
            norm=triangle,
            rate=rate,
            multipliers=multipliers,
            first=first,
            last=[_above(float(size) * (1 + 1e-6)) for size in last],
        )

    def _candidates(self, changes: LoopChanges, budget: Budget) -> "Iterator[Candidate]":
        with clock.paused():  # Other proofs do not load scipy's linear algebra.
            from verifier.strategies.closed_loop.norm_search import shrinking_norms
        with suppress(np.linalg.LinAlgError):
            for candidate in shrinking_norms(changes.step):
                if budget.spent:
                    raise _NoContractionError
                if candidate:
                    yield candidate

    def _decide(self, query: Query, budget: Budget) -> Decision:
        goals = self._goals
        return decide(query, budget.within(Effort(_SUBPROBLEMS)), goals.method, goals.backend, explain=False)

    def _first_holds(self, sizes: Sequence[float], budget: Budget) -> bool:
        decision = self._decide(self._part.first_change_query(sizes), budget)
        if _holds(decision):
            return True
        point = np.array([decision.point or self._part.domain.lower], float)
        seen = np.abs(evaluate([self._part.steps()], point)[0][0])
        np.maximum(self._seen_first, seen, out=self._seen_first)
        return False

    def _proved_slopes(self, guess: Contraction, budget: Budget) -> list[SlopeBounds] | None:
        """Proves the guessed bounds. Returns None if any had to be widened."""
        proved = []
        for number, bounds in enumerate(guess.slopes):
            lines = (
                self._prove_limit(number, 0, bounds.low, budget),
                self._prove_limit(number, 1, bounds.high, budget),
            )
            proved += [bounds.model_copy(update={"lines": lines})] * all(lines)
        return proved if len(proved) == len(guess.slopes) else None

    def _prove_limit(self, number: int, end: int, limit: float, budget: Budget) -> Refinement | None:
        if (number, end, limit) not in self._proved:
            j, k = self._slopes.pairs[number]
            output, goals = self._slopes.outputs[j], self._goals
            search = RefinementSearch(output.slope_limit(k, end, limit))
            decision = search.decide(budget.within(Effort(_SUBPROBLEMS)), goals.method, goals.backend)
            if not _holds(decision):
                node, i = output.slope(k)
                found = evaluate([node], np.array([decision.point], float))[0][0, i]
                self._seen_slopes[number, end] = (max if end else min)(found, limit)
                return None
            self._proved[number, end, limit] = search.refinement
        return self._proved[number, end, limit]


def _holds(decision: Decision) -> bool:
    """Tells whether a query holds. If it was too hard, or time ran out, the search ends."""
    if decision.verdict is Verdict.UNKNOWN:
        raise _NoContractionError
    return decision.verdict is Verdict.HOLDS


def _samples(low: Floats, high: Floats) -> Floats:
    """Returns fixed random points of a box. A quarter of them are corners."""
    shares = np.random.default_rng(0).random((_SAMPLES, len(low)))
    shares[::4] = shares[::4].round()
    return low + shares * (high - low)


def _short(value: float) -> float:
    return float(round_to_digits(Fraction(value), 7, ROUND_HALF_EVEN))


def _above(value: float) -> float:
    return float(round_to_digits(Fraction(value), 3, ROUND_CEILING))


def _outwards(low: float, high: float, room: float) -> tuple[float, float]:
    """Widens a range by about the room, to short decimals."""
    digits = 1 - math.floor(math.log10(room))
    return round(float(low - room), digits), round(float(high + room), digits)
