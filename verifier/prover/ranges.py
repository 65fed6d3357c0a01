"""Brackets a value's minimum and maximum: reach a point, then prove that nothing lies far beyond it."""

import math
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from fractions import Fraction
from typing import TYPE_CHECKING

import numpy as np

from verifier.core.network import ir
from verifier.core.network.magnitudes import first_overflow, overflow_reason
from verifier.core.network.rationals import float_above
from verifier.core.query.domain import Domain
from verifier.core.query.exact_range import exact_maximum
from verifier.core.query.formula import TRUE, Atom, Entry, Formula, nodes_of
from verifier.core.query.query import Arithmetic
from verifier.core.query.rewriting import Rewriter
from verifier.prover.answers import Extreme, Point, Range
from verifier.prover.branching.search import Search, SearchOutcome, new_search
from verifier.prover.branching.task_runner import bound_box
from verifier.prover.margins import MarginObjective
from verifier.prover.near.population import population_for
from verifier.prover.problem import suits_tightening
from verifier.prover.semidefinite.schedule import boxes_before_semidefinite
from verifier.prover.undefined_points import check_definedness
from verifier.prover.witnesses import WitnessChecker
from verifier.runtime.budget import Budget
from verifier.runtime.clock import clock
from verifier.runtime.errors import ContradictionError, SolverError
from verifier.runtime.overrun import GRACE_SECONDS, OverrunError, stopping_overruns

if TYPE_CHECKING:
    from verifier.prover.semidefinite.maximum import SemidefiniteMaximum

# Tuning: no verdict's soundness depends on these.
_FIRST_BOXES, _MOST_BOXES, _POLISHING_STEPS = 2000, 2**40, 64
_BISECTION_SHARE, _LATE_BISECTION_SHARE = 0.05, 1.0
"""For each box of the final bound, this many go to looser ones that are there if the search is cut short.
The second is for when less than half of the time is left."""
_FIRST_COSTLY_BOXES = 60
"""On a grid or near a trace, where the last bounds may take minutes. So bisection has its late share too."""
_SEMIDEFINITE_SHARE, _SHARE_OF_WAIT = 8, 0.25
"""Until a semidefinite bound stalls, it gets so many boxes' time for each box of the final bound. It begins
sooner than in a search, since branching seldom closes a bracket on many inputs."""
_GAP_USED = 0.99
"""Leaves room for printing the bracket in floating point."""
_ENVELOPE_ROOM = 1.05
"""A proof right at the edge of the envelope would take very long."""


def bracket(
    input: ir.Input,
    domain: Domain,
    when: Formula,
    entry: Entry,
    arithmetic: Arithmetic,
    gap: float,
    budget: Budget,
) -> Range | None:
    """Brackets each end to within `gap` times the range, rounding aside. None if no point meets `when`."""
    deployed = arithmetic is Arithmetic.DEPLOYED
    feasible = WitnessChecker(domain, TRUE, when, deployed)
    low, high = (_Maximum(input, feasible, entry, sign, budget) for sign in (-1, 1))
    boxes = _FIRST_COSTLY_BOXES if low.is_costly else _FIRST_BOXES
    overflow = first_overflow([entry[0], *nodes_of(when)], domain.outer_box) if deployed else None
    obstacle = overflow_reason(overflow) if overflow else ""
    # After an error, what has been proved so far stands, and the ends say that they are not closed.
    with suppress(SolverError, MemoryError, OverrunError), stopping_overruns(budget, 2 * GRACE_SECONDS):
        low.sample()
        high.sample()
        reading = replace(feasible, goal=Atom(((entry, Fraction(1)),), Fraction(0), strict=False))
        can_prove, obstacle, _ = (
            (False, obstacle, None) if obstacle else check_definedness(input, reading, budget)
        )
        if can_prove:
            low.prove_roughly()
            high.prove_roughly()
            boxes = int(min(boxes, _SHARE_OF_WAIT * high.semidefinite_after + 1))
        while can_prove and not budget.spent and not low.is_empty and not high.is_empty:
            width = gap * _GAP_USED * max(high.reached + low.reached, 0.0)
            waiting = [end for end in (high, low) if not end.is_done(width)]
            if not waiting:
                break
            for end in waiting:
                end.advance(width, boxes)
            budget.progress("bounding", (low.share + high.share) / 2)
            boxes = min(boxes + boxes // 2, _MOST_BOXES)
    if low.is_empty or high.is_empty:
        if max(low.reached, high.reached) > -math.inf:
            raise ContradictionError("the domain was proved to be empty, but a point of it was found")
        return None
    width = gap * max(high.reached + low.reached, 0.0)
    return Range(low.extreme(width), high.extreme(width), obstacle)


def _is_discrete(entry: Entry, deployed: bool) -> bool:
    """Tells whether the value is an argmax plus piecewise constant terms, and so attains its extremes."""

    def sources(node: ir.Node) -> tuple[ir.Node, ...]:
        if isinstance(node, ir.ArgMax):
            return ()
        return node.args[1:] if isinstance(node, ir.Select) else ir.value_args(node)

    terms = [node for node, _ in Rewriter(deployed).expand([(entry, Fraction(1))])[0]]
    is_piecewise_constant = not any(isinstance(node, ir.Input) for node in ir.ancestry(terms, sources))
    return is_piecewise_constant and any(isinstance(node, ir.ArgMax) for node in terms)


class _Maximum:
    """Brackets the maximum of `sign * entry` over the witnesses of `feasible`."""

    def __init__(
        self, input: ir.Input, feasible: WitnessChecker, entry: Entry, sign: int, budget: Budget
    ) -> None:
        self._input, self._feasible, self._budget = input, feasible, budget
        self._entry, self._sign = entry, sign
        self._objective = MarginObjective(input, self._above(0.0), budget.seed)
        self._is_discrete = _is_discrete(entry, feasible.deployed)
        self.proved, self.reached, self.rounding = math.inf, -math.inf, 0.0
        self.is_empty = self._gave_up = False
        self._exact: Fraction | None = None
        self._at: Point | None = None
        self._searches: dict[float, Search] = {}
        self._target, self._midpoint = math.nan, math.nan
        self.reads_grid = suits_tightening(self._above(0.0).goal)
        self.is_costly = self.reads_grid or feasible.domain.near is not None
        self._late_from = budget.seconds_left / 2
        self.semidefinite_after = math.inf
        self._semidefinite: SemidefiniteMaximum | None = None

    def sample(self) -> None:
        self._raise_reached(self._objective.maximise([], self._budget))

    def _above(self, level: float) -> WitnessChecker:
        """Makes the checker of points above the level. Above minus infinity is anywhere."""
        if level == -math.inf:
            return self._feasible
        goal = Atom(((self._entry, Fraction(self._sign)),), -Fraction(level), strict=True)
        return replace(self._feasible, goal=goal)

    def _raise_reached(self, targets: np.ndarray) -> None:
        best = self._objective.best_of(targets)
        if best is not None and float_above(Fraction(best[1])) > self.reached:
            self._at, self.reached = best[0], float_above(Fraction(best[1]))
            self.rounding = max(self.rounding, self._envelope_at(self._at))
            if self.reached == math.inf:  # The value is beyond float64, so no finite bound holds.
                self.reached, self._gave_up = sys.float_info.max, True

    def _envelope_at(self, point: Sequence[float | Fraction]) -> float:
        """Estimates the envelope. Next to a jump it would be the whole jump, so `_widen` finds it there."""
        objective = self._objective
        return 0.0 if objective.may_jump_at(point) else objective.rounding_at(point) * _ENVELOPE_ROOM

    def prove_roughly(self) -> None:
        if self._gave_up:
            return
        problem = self._objective.problem
        with suppress(SolverError):  # Bounds that overflow on the whole box may not on its parts.
            bounds = bound_box(problem, *problem.domain.hull_box)[1][problem.layers.output.start :]
            self.proved = float(bounds[problem.gates.in_goal][0])
            self.semidefinite_after = math.inf if self.reads_grid else boxes_before_semidefinite(problem)
        exact = exact_maximum(self._entry, self._sign, self._feasible.deployed)
        if isinstance(exact, Fraction):
            self._exact, self.proved = exact, min(self.proved, float_above(exact))
        # A clip or a list of actions may make the value reached the bound itself.
        self._refute_above(self.reached, 1)

    def _aim(self, width: float) -> float:
        """Returns the level that is to be proved."""
        return self.reached + (0 if self._is_discrete else width + self.rounding)

    def is_done(self, width: float) -> bool:
        return self._gave_up or self.proved <= self._aim(width)

    @property
    def share(self) -> float:
        return self._searches[self._target].proved_share if self._target in self._searches else 1.0

    def advance(self, width: float, boxes: int) -> None:
        """Works on the aim, and then on looser levels by bisection."""
        level = self._aim(width)
        if not self.reached <= self._target <= level or self._target not in self._searches:
            self._searches.pop(self._target, None)
            self._target = level
        outcome = self._refute_above(self._target, boxes)
        if outcome is not SearchOutcome.UNFINISHED or not math.isfinite(self.proved + level):
            return
        if self.semidefinite_after < math.inf and not self._lower_semidefinitely(level, boxes):
            return
        is_late = self.is_costly or self._budget.seconds_left < self._late_from
        bisection_boxes = int(boxes * (_LATE_BISECTION_SHARE if is_late else _BISECTION_SHARE))
        while not self._is_discrete and not self._budget.spent and self.proved - level > 4 * width:
            if self._midpoint not in self._searches:
                self._midpoint = level + (self.proved - level) / 2
            if self._refute_above(self._midpoint, bisection_boxes) is not SearchOutcome.EMPTY:
                break

    def _lower_semidefinitely(self, level: float, boxes: int) -> bool:
        """Works on the semidefinite bound, and tells whether that has come to its end."""
        if self._semidefinite is None:
            with clock.paused():
                from verifier.prover.semidefinite.maximum import SemidefiniteMaximum
            self._semidefinite = SemidefiniteMaximum(self._objective.problem)
        self.proved = self._semidefinite.advance(
            self.proved, level, _SEMIDEFINITE_SHARE * boxes, self._budget
        )
        return self._semidefinite.is_done

    def _refute_above(self, level: float, boxes: int) -> SearchOutcome:
        """Works on proving that nothing lies above the level."""
        budget = self._budget
        search = self._searches.pop(level, None) or new_search(self._input, self._above(level), budget.seed)
        if search is not None and self.semidefinite_after < math.inf:
            search.semidefinite_after = math.inf  # One such bound serves every level.
        outcome = search.run(budget, max_boxes=search.boxes + boxes) if search else SearchOutcome.EMPTY
        if search is None or outcome is SearchOutcome.EMPTY:
            self.proved, self.is_empty = min(self.proved, level), level == -math.inf
        elif outcome is SearchOutcome.UNFINISHED:
            self._searches[level] = search
        elif search.point is not None:
            self._polish(search, search.point)
        elif search.stuck_at is not None:
            self._widen(search.stuck_at, level)
        return outcome

    def _polish(self, search: Search, point: Point) -> None:
        """Improves a point by the search's own scores, which rise even where the value is flat."""
        self._raise_reached(np.array([point], object))
        population = population_for(search.problem, self._budget.seed)
        population.add(np.array([point, *search.falsifier.population.points], np.float64))
        population.refine(_POLISHING_STEPS)
        self._raise_reached(population.points[:2])

    def _widen(self, stuck_at: np.ndarray, level: float) -> None:
        """Widens the estimate of the envelope, since the level lies inside it somewhere."""
        self._raise_reached(stuck_at[None])
        wider = max(2 * self.rounding, self._envelope_at(stuck_at.tolist()), 2**10 * math.ulp(level), 1e-100)
        if self._objective.has_jumps and self.proved < math.inf:
            wider = max(wider, 4 * self.rounding, (self.proved - level) * 2.0**-24)
        if self._is_discrete:
            # An action may win only by rounding. The bound then has to allow for it.
            self._is_discrete, wider = False, max(wider, (self.proved - level) / 64)
        self.rounding, self._gave_up = wider, not math.isfinite(wider)

    def extreme(self, width: float) -> Extreme:
        reached = None if self._at is None else self._sign * self.reached + 0.0
        rounding = min(self.rounding, self.proved - self.reached)
        is_bracketed = self._at is not None and self.proved < math.inf
        closed = is_bracketed and self.proved <= self.reached + width + self.rounding
        is_exact = self._exact is not None and self.proved == float_above(self._exact) < math.inf
        exact = self._sign * self._exact if self._exact is not None and is_exact else None
        return Extreme(self._sign * self.proved + 0.0, reached, self._at, rounding, closed, exact)
