"""Decides a query whose conditions include equations: Newton's method finds points, and the prover proves."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from fractions import Fraction

import numpy as np

from verifier.core.query.query import Query, Verdict
from verifier.prover.answers import Decision, Method, Point
from verifier.prover.branching.search import Search, SearchOutcome, SearchResult, new_search
from verifier.prover.decide import Decider
from verifier.prover.open_subproblems import OpenSubproblems
from verifier.prover.witnesses import WitnessChecker
from verifier.runtime.arrays import Flags, Floats
from verifier.runtime.budget import Budget
from verifier.runtime.caching import cached_property
from verifier.strategies.steady_state.ascent import ascend
from verifier.strategies.steady_state.boxes import BoxFinder
from verifier.strategies.steady_state.newton import NewtonSolver, Solutions

# Tuning: no verdict's soundness depends on these.
_INPUTS_IN_ALL, _STARTS = 600, (8, 48)
"""Newton's method gets as many starts as have so many inputs together, within these limits."""
_MOST_TRIED = 6
_MOST_STUCK_BOXES = 4
_FIRST_LOOK, _FIRST_LOOK_BY_TIGHTENING = 20_000, 40
"""Newton's method starts from the prover's best point after so many boxes."""
_SPACING = 2
"""It does so again whenever the boxes have grown by this factor."""


class SolutionSearch:
    """Looks for a witness of a query, which is a box's centre and radii, or proves that it has none."""

    def __init__(self, query: Query, is_updated: Flags, method: Method, backend: str) -> None:
        self.query, self._is_updated, self._method, self._backend = query, is_updated, method, backend
        self.stuck_at: Floats | None = None
        """Where the prover could rule no counterexample out, and none was confirmed."""
        self.found: list[Solutions] = []
        self._has_ascended = self._has_tried_candidates = False
        self._search: Search | None = None
        self._stuck_boxes = 0
        self._decision: Decision | None = None

    @cached_property
    def solver(self) -> NewtonSolver:
        return NewtonSolver(self.query, self._is_updated)

    def candidates(self, budget: Budget) -> list[Solutions]:
        """Returns the solutions from random starts after each step of their ascent, the last first."""
        if self._has_ascended:
            return self.found
        if self.found:  # An ascent that was cut short goes on.
            self.found[:0] = [*ascend(self.solver, self.found[0], budget)][::-1]
        else:
            count = int(np.clip(_INPUTS_IN_ALL // (1 + self.solver.is_continuous.sum()), *_STARTS))
            self.found = self._ascended(self.solver.samples(count, budget.seed), budget)
        self._has_ascended = not budget.spent
        return self.found

    def _ascended(self, starts: Floats, budget: Budget) -> list[Solutions]:
        solved = self.solver.solve(starts, budget)
        if not len(solved.points):
            return []
        return [solved, *ascend(self.solver, solved, budget)][::-1]

    def witness_from(self, start: Sequence[float | Fraction], budget: Budget) -> Point | None:
        """Looks for a witness from one start, whose discrete inputs may lie between their values."""
        return self.witness_among(self._ascended(self._in_domain(start), budget), budget)

    def _witness_if_worse(self, start: Floats | None, budget: Budget) -> Point | None:
        """Ascends only if the start leads to a higher score than any so far, and keeps what it finds."""
        if start is None:
            return None
        solved = self.solver.solve(self._in_domain(start.tolist()), budget)
        if not (solved.scores > (self.found[0].scores.max() if self.found else -np.inf)).any():
            return None
        found = [solved, *ascend(self.solver, solved, budget)][::-1]
        self.found[:0] = found
        return self.witness_among(found, budget)

    def _in_domain(self, start: Sequence[float | Fraction]) -> Floats:
        return self.solver.nearest_in_ranges(np.array(start[: self.query.domain.size], float))[None]

    def witness_among(self, found: Iterable[Solutions], budget: Budget) -> Point | None:
        """Tries the worst violation, and then milder ones: the worst is often at a jump or an edge."""
        points = [x for each in found for x, score in zip(*each.best(_MOST_TRIED), strict=True) if score >= 0]
        distinct = [*{x.astype(np.float32).tobytes(): x for x in points}.values()]
        finder = BoxFinder(self.query, self.solver)
        for number in np.unique(np.linspace(0, len(distinct) - 1, min(_MOST_TRIED, len(distinct))).round()):
            if not budget.spent and (witness := finder.around(distinct[int(number)], budget)):
                return witness
        return None

    def decide(self, budget: Budget) -> Decision:
        """Goes on where it stopped. A query without solutions holds, and a stuck one is unknown."""
        if self._decision is not None:
            return self._decision
        witness = None if self._has_tried_candidates else self.witness_among(self.candidates(budget), budget)
        self._has_tried_candidates |= not budget.spent
        if witness:
            decision = Decision(Verdict.VIOLATED, Method.BRANCH, witness)
        else:
            decider = Decider(self.query, budget, self._method, self._backend, explain=False)
            decision = decider.decide(budget, lambda _: self._branch_and_bound(budget))
            decision = replace(decision, point=decision.point and self._as_witness(decision.point))
        self._decision = None if decision.verdict is Verdict.UNKNOWN and budget.spent else decision
        return decision

    def open_subproblems(self) -> list[OpenSubproblems] | None:
        return [self._search.open_subproblems()] if self._search else None

    @property
    def worst_found(self) -> Solutions | None:
        return self.found[0].best(1) if self.found else None

    def skip_candidates(self) -> None:
        """Leaves the query to the prover, without Newton's method from random starts."""
        self._has_tried_candidates = True

    def _as_witness(self, point: Point) -> Point:
        """Gives an exact point, as the prover finds them, the radii of zero."""
        return (*point, *[Fraction(0)] * (2 * self.query.domain.size - len(point)))

    def _branch_and_bound(self, budget: Budget) -> SearchResult:
        """Stands in for the prover's main search, to look for a box wherever that comes near a solution."""
        if self._search is None:
            checker = WitnessChecker.for_query(self.query)
            self._search = new_search(self.query.input, checker, budget.seed, self._backend)
        if (search := self._search) is None:
            return SearchResult(SearchOutcome.EMPTY)
        first_look = _FIRST_LOOK_BY_TIGHTENING if search.problem.by_tightening else _FIRST_LOOK
        while True:
            outcome = search.run(budget, "proving", max(first_look, _SPACING * search.boxes))
            if outcome is SearchOutcome.UNFINISHED and not budget.spent:
                if witness := self._witness_if_worse(search.best_point, budget):
                    return SearchResult(SearchOutcome.FOUND, witness)
                continue
            if outcome is not SearchOutcome.STUCK:
                break
            assert search.stuck_at is not None
            self._stuck_boxes += 1
            if witness := self.witness_from(search.stuck_at.tolist(), budget):
                return SearchResult(SearchOutcome.FOUND, witness)
            if search.is_exhausted or self._stuck_boxes >= _MOST_STUCK_BOXES:
                self.stuck_at = search.stuck_at
                break
        if outcome in (SearchOutcome.EMPTY, SearchOutcome.FOUND):
            return SearchResult(outcome, search.point)
        return SearchResult(SearchOutcome.UNFINISHED, proved_share=search.proved_share)
