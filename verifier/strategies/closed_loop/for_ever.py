"""Decides an invariant that one step does not decide.

It tries induction over ever more steps, reachable sets that return to a target, and a tube that repeats. Only
a trajectory from the start can refute it.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from verifier.core.encodings.closed_loop.encoding import KEEPS_CONDITION, inductive_step
from verifier.core.encodings.plan import MOST_INDUCTION_STEPS, Plan
from verifier.core.query.query import Verdict
from verifier.core.spec.sections import MAX_STEPS
from verifier.prover.answers import Decision, Method
from verifier.runtime.budget import Budget, Effort
from verifier.runtime.clock import clock
from verifier.runtime.time_scheduler import turns
from verifier.strategies.closed_loop.bounded import LONG_TURNS, BoundedSearch, find_sets, reachable_sets
from verifier.strategies.closed_loop.goals import Goals
from verifier.strategies.closed_loop.tubes import TubeSearch, find_tube
from verifier.strategies.decisions import out_of_time, unknown, worst
from verifier.strategies.strategy import NoProofError, PlanSearch, given, repeatable

if TYPE_CHECKING:
    from verifier.strategies.closed_loop.reachable_sets import ReachableSets

# Tuning: no verdict's soundness depends on these.
DEFAULT_DEPTH = 20
"""A violation is ruled out for so many steps after the condition is due."""
_SIMULATED_STEPS = 400
"""Simulations look for one for so many."""
_SEARCH_SECONDS = 20.0
"""The most time for the tube, and for those first steps unless the spec asks for a depth."""
_INDUCTION_SUBPROBLEMS = 20_000
"""For each goal of an induction over several steps."""


class ForEverSearch:
    """Decides all steps from 1 on, by methods that take turns."""

    def __init__(self, goals: Goals) -> None:
        self._goals, self._encoding, kind = goals, goals.encoding, goals.encoding.kind
        self._is_discrete, self._is_brief = not self._encoding.is_continuous, kind.steps is None
        depth = min(kind.after + DEFAULT_DEPTH, MAX_STEPS) if kind.steps is None else kind.steps
        self._bounded = BoundedSearch(goals, depth, (kind.after + _SIMULATED_STEPS) * self._is_brief)
        self._tube = TubeSearch(self._encoding, None if self._is_discrete else 0, goals.backend)
        self._spent = {"bounded": 0.0, "tube": 0.0}
        self._lengths = [2**k for k in range(MOST_INDUCTION_STEPS.bit_length()) if 2**k <= goals.deepest]
        """Those of an induction that may still hold. The first is being tried."""
        self._base: BoundedSearch | None = None
        """The first steps, once an induction holds."""
        self.sets: ReachableSets | None = None

    @property
    def plan(self) -> Plan | None:
        if self._base and self._base.is_proved:
            if not self._base.horizon:
                return Plan(argument="induction")
            return (base := self._base.plan) and base.model_copy(update={"induction_steps": self._lengths[0]})
        return (self.sets and self.sets.plan) or (self._tube.plan if self._is_discrete else None)

    @property
    def is_repeatable(self) -> bool:
        return not self._is_discrete or self.plan == Plan(argument="induction")

    @property
    def _is_proved(self) -> bool:
        return self.plan is not None or bool(self._base and self._base.is_proved)

    def decide(self, budget: Budget) -> Decision:
        for seconds in turns(budget):
            busy = [*self._turns(budget, seconds)]
            if violation := next((result for result in busy if isinstance(result, Decision)), None):
                return violation
            if self._is_proved:
                is_inductive = self.plan == Plan(argument="induction")
                return (
                    self._goals.settled[KEEPS_CONDITION]
                    if is_inductive
                    else Decision(Verdict.HOLDS, Method.BRANCH)
                )
            if not busy:
                break
        return self._undecided(budget)

    def _turns(self, budget: Budget, seconds: float) -> Iterator[Decision | None]:
        """Gives a turn to each method that has not ended, until one decides, and yields its violation."""
        for method in (self._induction, self._follow_sets, self._bound, self._add_boxes):
            for violation in () if self._is_proved else method(budget, seconds):
                yield violation
                if violation:
                    return

    def _induction(self, budget: Budget, seconds: float) -> Iterator[Decision | None]:
        if self._lengths and not self._base:
            self._try_lengths(budget.at_most(seconds))
            yield None
        if self._base and not self._base.has_ended:
            yield self._base.take_turn(budget, seconds)

    def _try_lengths(self, budget: Budget) -> None:
        while self._lengths and not self._base and not budget.spent:
            self._try_length(budget)

    def _try_length(self, budget: Budget) -> None:
        """Tries the shortest induction that is left, and drops it if it fails or takes too much."""
        length = self._lengths[0]
        for goal in inductive_step(length):
            effort = Effort(_INDUCTION_SUBPROBLEMS)
            decision = self._goals.settle(goal, repeatable(budget).within(effort) if length > 1 else budget)
            if effort.is_spent or (decision and decision.verdict is not Verdict.HOLDS):
                self._lengths = [] if effort.is_spent else self._lengths[1:]
                return
        if self._goals.are(Verdict.HOLDS, *inductive_step(length)):
            self._base = BoundedSearch(self._goals, self._encoding.kind.after + length - 1)

    def _bound(self, budget: Budget, seconds: float) -> Iterator[Decision | None]:
        left = _SEARCH_SECONDS - self._spent["bounded"] if self._is_brief else budget.seconds_left
        if left > 0 and not self._bounded.has_ended:
            began = clock.now()
            yield self._bounded.take_turn(budget.at_most(left), seconds)
            self._spent["bounded"] += clock.now() - began

    def _follow_sets(self, budget: Budget, seconds: float) -> Iterator[Decision | None]:
        self.sets = self.sets or reachable_sets(self._goals, None)
        if not self.sets.has_ended:
            self.sets.advance(budget.at_most(seconds * LONG_TURNS))
            yield self._bounded.try_obstacles(self.sets, MAX_STEPS)

    def _add_boxes(self, budget: Budget, seconds: float) -> Iterator[None]:
        if (left := _SEARCH_SECONDS - self._spent["tube"]) > 0 and not self._tube.has_ended:
            began = clock.now()
            self._tube.advance(budget.at_most(min(seconds * LONG_TURNS, left)))
            self._spent["tube"] += clock.now() - began
            yield None

    def _undecided(self, budget: Budget) -> Decision:
        goals, safe = self._goals, self._bounded.safe_steps
        first = [goals.settled[goal] for goal in inductive_step(1) if goal in goals.settled]
        found = f"no trajectory from the start breaks it in {safe} step(s)"
        if budget.spent:
            decision = replace(out_of_time(budget, goals.method), reason=f"{budget.reason}; {found}")
        elif self._base:
            decision = self._base.decision(budget)
        elif not self._is_discrete:
            cause = self.sets and self.sets.failure
            decision = unknown(
                Method.BRANCH, f"{cause or 'no set of states was found that it returns to'}; {found}"
            )
        elif (induction := worst(first)).verdict is Verdict.VIOLATED:
            decision = unknown(induction.method, f"it is not inductive: one step can leave it, but {found}")
        else:
            decision = induction
        return replace(decision, proved_share=self.sets.proved_share if self.sets else 0.0)

    @property
    def plan_searches(self) -> list[PlanSearch]:
        by_sets = partial(find_sets, self._goals, None, False)
        if not self._is_discrete:
            return [by_sets]
        induction = [given(Plan(argument="induction"))] * ("induction" in self._encoding.arguments)
        if self._encoding.margin:
            return induction
        tube = partial(find_tube, self._encoding, None, self._goals.backend)
        # Reachable sets, a tube and unrolling, in the order that suits the number of first steps.
        count = len(BoundedSearch(self._goals, MAX_STEPS).plan_searches)
        return [
            *induction,
            *(partial(self._find_induction, number) for number in range(count)),
            by_sets,
            tube,
        ]

    def _find_induction(self, number: int, budget: Budget) -> Plan:
        self._try_lengths(budget)
        for search in self._base.plan_searches[number : number + 1] if self._base else ():
            return search(budget).model_copy(update={"induction_steps": self._lengths[0]})
        raise NoProofError.unless_spent(budget, "no induction over several steps holds")
