"""Decides the steps of a closed loop from the first to a horizon.

Reachable sets, unrolled queries, falsification and a tube take turns.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from verifier.core.encodings.closed_loop.encoding import StepGoal, inductive_step
from verifier.core.encodings.plan import Plan, Witness
from verifier.core.query.query import Verdict
from verifier.prover.answers import Decision, Method
from verifier.runtime.budget import Budget
from verifier.runtime.caching import cached_property
from verifier.runtime.clock import clock
from verifier.runtime.time_scheduler import turns
from verifier.strategies.closed_loop.falsification import Falsification
from verifier.strategies.closed_loop.goals import Goals
from verifier.strategies.closed_loop.tubes import TubeSearch, find_tube
from verifier.strategies.decisions import out_of_time, worst
from verifier.strategies.strategy import NoProofError, PlanSearch, given

if TYPE_CHECKING:
    from verifier.strategies.closed_loop.reachable_sets import ReachableSets

# Tuning: no verdict's soundness depends on these.
_SHORT_HORIZON = 4
"""Up to so many steps, unrolling comes before reachable sets."""
_LATE_SHARE = 0.1
"""Of a turn, for the steps behind one that has run out of time. It is enough to find a gross violation."""
LONG_TURNS = 4
"""Other methods' turns are this much longer than unrolling's, as they get through far more steps."""
_STEPS_AT_ONCE = 50
"""About how deep a query can be set up in a second."""


def reachable_sets(goals: Goals, horizon: int | None, is_quick: bool = False) -> "ReachableSets":
    """Starts a search by reachable sets, whose module is imported only now."""
    with clock.paused():  # A property that induction or unrolling settles does not load the kernels.
        from verifier.strategies.closed_loop.reachable_sets import ReachableSets
    return ReachableSets(goals.encoding, horizon, is_quick)


class BoundedSearch:
    """Decides the steps from 1 to a horizon. What each method has settled is kept between turns."""

    def __init__(self, goals: Goals, horizon: int, simulated_steps: int = 0) -> None:
        """Falsification looks as far as `simulated_steps`, if that is further."""
        self._goals, self._encoding, self.horizon = goals, goals.encoding, horizon
        self._is_discrete = not self._encoding.is_continuous
        self._simulated_steps = max(horizon, simulated_steps)
        self._is_short = self._is_discrete and horizon <= min(_SHORT_HORIZON, goals.deepest)
        self._may_induct = "induction" in self._encoding.arguments and not self._encoding.is_invariant
        self.sets: ReachableSets | None = None
        self._witnesses: Iterator[Witness | None] | None = None
        self._has_simulated, self._tried_starts = False, set[tuple[float, ...]]()

    @cached_property
    def _tube(self) -> TubeSearch:
        return TubeSearch(self._encoding, self.horizon * self._is_discrete, self._goals.backend)

    def _unproved(self) -> list[StepGoal]:
        """Lists the goals up to the horizon that nothing has proved."""
        goals, encoding = self._goals, self._encoding
        if (self.sets and self.sets.plan) or (
            self._may_induct and goals.are(Verdict.HOLDS, *inductive_step(1))
        ):
            return []
        # Sets that are not yet a proof leave at least the last step open.
        by_sets = min(self.sets.proved_steps, self.horizon - 1) if self.sets else 0
        always_stays = goals.are(Verdict.HOLDS, encoding.always_stays)
        listed = encoding.unrolling_goals(
            self.horizon, always_stays, max(int(self._tube.proved_steps), by_sets) + 1
        )
        return [goal for goal in listed if not goals.are(Verdict.HOLDS, goal)]

    @property
    def is_proved(self) -> bool:
        return not self.horizon or not self._unproved()

    @property
    def safe_steps(self) -> int:
        return self.horizon if self.is_proved else min(goal.step - 1 for goal in self._unproved())

    @property
    def has_ended(self) -> bool:
        """No further turn can change anything."""
        if self.is_proved:
            return self._has_simulated or self._simulated_steps == self.horizon
        goals, has_tried_sets = self._goals, self.sets is not None and self.sets.has_ended
        can_unroll = any(
            goal not in goals.settled and goal.step <= goals.deepest for goal in self._unproved()
        )
        if self.sets and self.sets.is_lost_in_rounding and self.horizon > goals.deepest:
            can_unroll = False  # It has the same rounding to allow for, and would not get to the horizon.
        return not can_unroll and has_tried_sets and self._tube.has_ended and self._has_simulated

    def decide(self, budget: Budget) -> Decision:
        for seconds in turns(budget):
            if violation := self.take_turn(budget, seconds):
                return violation
            if self.has_ended:
                break
        return self.decision(budget)

    def take_turn(self, budget: Budget, seconds: float) -> Decision | None:
        """Gives each method one turn while the steps are unproved, and returns any violation."""
        order = [self._follow_sets, self._induct, self._unroll, self.falsify, self._add_boxes]
        if self._is_short:
            order = [self._induct, self._unroll, self.falsify, self._add_boxes, self._follow_sets]
        for method in order if self._is_discrete else [self._follow_sets, self.falsify]:
            is_needed = not self.is_proved or (method == self.falsify and not self.has_ended)
            if is_needed and (violation := method(budget, seconds)):
                return self._shortest(violation, budget, seconds) if method != self._unroll else violation
        return None

    def _shortest(self, violation: Decision, budget: Budget, seconds: float) -> Decision:
        """Gives unrolling one turn to find a violation in fewer steps, unless it has just had one."""
        [found] = (goal for goal, decision in self._goals.settled.items() if decision is violation)
        is_worthwhile = self._is_discrete and (found.is_about_domain or not self._encoding.reaches)
        return (self._unroll(budget, seconds, found.step - 1) if is_worthwhile else None) or violation

    def _follow_sets(self, budget: Budget, seconds: float) -> Decision | None:
        self.sets = self.sets or reachable_sets(self._goals, self.horizon)
        self.sets.advance(budget.at_most(seconds * LONG_TURNS))
        return self.try_obstacles(self.sets, self.horizon)

    def try_obstacles(self, sets: "ReachableSets", horizon: int) -> Decision | None:
        """Tries the starts from which the reachable sets fail as counterexamples."""
        for start, step, leaves in sets.suspects(horizon):
            if tuple(start) not in self._tried_starts:
                self._tried_starts.add(tuple(start))
                witnesses = Falsification(self._encoding, seed=0).from_start(start, step, leaves)
                if violation := next(filter(None, map(self._goals.confirm, witnesses)), None):
                    return violation
        return None

    def _induct(self, budget: Budget, seconds: float) -> None:
        """Tries one step from anywhere, which may spare a bounded property some or all of its goals."""
        goals = inductive_step(1) if self._may_induct else (self._encoding.always_stays,)
        for goal in goals if self.horizon > 1 else ():
            self._goals.settle(goal, budget.at_most(seconds))

    def _unroll(self, budget: Budget, seconds: float, last: float = math.inf) -> Decision | None:
        turn_ends, is_late = clock.now() + seconds, False
        for goal in self._unproved():
            # The cost of setting a query up grows with the square of its step, and is not interrupted.
            is_too_deep = goal.step > min(self._goals.deepest, last, _STEPS_AT_ONCE * math.sqrt(seconds))
            if is_too_deep or budget.spent or clock.now() > turn_ends + seconds * is_late:
                break
            decision = self._goals.settle(goal, budget.at_most(seconds * (_LATE_SHARE if is_late else 1)))
            is_late = is_late or decision is None
            if decision and decision.verdict is Verdict.VIOLATED:
                return decision
        return None

    def falsify(self, budget: Budget, seconds: float) -> Decision | None:
        if self._has_simulated:
            return None
        sets = self.sets
        if self._witnesses is None:
            hints = [start for start, _, _ in sets.suspects(self.horizon)] if sets else []
            falsification = Falsification(self._encoding, budget.seed, sets.substeps if sets else 0)
            self._witnesses = falsification.search(self._simulated_steps, hints)
        # While the reachable sets are still being split, a violation would soon stop them.
        turn = budget.at_most(seconds * (LONG_TURNS if not sets or sets.has_ended else _LATE_SHARE))
        for witness in self._witnesses:
            if witness and (violation := self._goals.confirm(witness)):
                return violation
            if turn.spent:
                return None
        self._has_simulated = True
        return None

    def _add_boxes(self, budget: Budget, seconds: float) -> None:
        self._tube.advance(budget.at_most(seconds * LONG_TURNS))

    def decision(self, budget: Budget) -> Decision:
        """Sums up, unless a violation was found."""
        goals, unproved = self._goals, [] if self.is_proved else self._unproved()
        if all(goal in goals.settled for goal in unproved):
            return worst(
                [goals.settled[goal] for goal in unproved] or [Decision(Verdict.HOLDS, Method.BRANCH)]
            )
        if self.sets and self.has_ended:
            self.sets.prove_the_rest(budget.share(0.5))
        causes = [budget.reason if budget.spent else "", self.sets.failure if self.sets else ""]
        if self._is_discrete and not budget.spent:
            causes.append(f"the loop is too large to unroll beyond step {goals.deepest}")
        reason = f"{', and '.join(filter(None, causes))}; nothing goes wrong up to step {self.safe_steps}"
        share = self.sets.proved_share if self.sets else 0.0
        return replace(out_of_time(budget, goals.method), reason=reason, proved_share=share)

    @property
    def plan(self) -> Plan | None:
        """None unless one method has proved all steps."""
        goals, always_stays = self._goals, self._goals.are(Verdict.HOLDS, self._encoding.always_stays)
        if self.sets and self.sets.plan:
            return self.sets.plan
        if not self._is_discrete:
            return None if self.horizon else Plan(argument="reachability")
        if self._may_induct and goals.are(Verdict.HOLDS, *inductive_step(1)):
            return Plan(argument="induction")
        if goals.are(Verdict.HOLDS, *self._encoding.unrolling_goals(self.horizon, always_stays)):
            return Plan(argument="unrolling", always_stays=always_stays)
        return self._tube.plan

    @property
    def is_repeatable(self) -> bool:
        """The plan is the first of `plan_searches` that can succeed."""
        goals, (keeps, _), stays = self._goals, inductive_step(1), self._encoding.always_stays
        if (plan := self.plan) is None or plan.argument == "tube":
            return False
        is_later = self._is_short or self._encoding.loop.is_piecewise_linear
        if plan.argument == "reachability":
            return not self._is_discrete or (not is_later and bool(self.sets and self.sets.was_quick))
        if plan.argument == "induction":
            return is_later
        if plan.always_stays:
            return self._is_short and (not self._may_induct or goals.are(Verdict.VIOLATED, keeps))
        return self._is_short and goals.are(Verdict.VIOLATED, stays)

    @property
    def plan_searches(self) -> list[PlanSearch]:
        by_sets, quickly = (
            partial(find_sets, self._goals, self.horizon, is_quick) for is_quick in (False, True)
        )
        if not self._is_discrete:
            return [by_sets]
        induction = [given(Plan(argument="induction"))] * self._may_induct
        unrolling = [given(Plan(argument="unrolling", always_stays=flag)) for flag in (True, False)]
        tube = partial(find_tube, self._encoding, self.horizon, self._goals.backend)
        if self._is_short:
            return [*induction, *unrolling, tube, by_sets]
        if self._encoding.loop.is_piecewise_linear:  # These certificates have a checker of their own.
            return [*induction, tube, by_sets, *unrolling]
        return [quickly, *induction, tube, by_sets, *unrolling]


def find_sets(goals: Goals, horizon: int | None, is_quick: bool, budget: Budget) -> Plan:
    """Finds a plan by reachable sets alone, or raises `NoProofError`."""
    sets = reachable_sets(goals, horizon, is_quick)
    sets.advance(budget)
    if sets.plan is None:
        raise NoProofError.unless_spent(budget, sets.failure or "the reachable sets are too wide")
    return sets.plan
