"""The interface of a strategy, which searches for a plan or a counterexample of one kind of property.

A strategy takes its queries from the encoding. An audit trusts nothing that it finds.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pkgutil import resolve_name
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np

from verifier.core.encodings.encoding import Encoding
from verifier.core.encodings.obligations import Obligations
from verifier.core.encodings.plan import Plan
from verifier.core.query.formula import TRUE, Atom, atoms
from verifier.core.query.query import Query, Verdict
from verifier.prover.answers import Decision, Method, Point
from verifier.prover.decide import decide
from verifier.prover.margins import MarginObjective
from verifier.prover.open_subproblems import OpenSubproblems
from verifier.prover.witnesses import WitnessChecker, margin_of
from verifier.runtime.arrays import Floats
from verifier.runtime.budget import Budget
from verifier.runtime.caching import cached_property
from verifier.runtime.clock import clock
from verifier.strategies.comparisons import deciding_comparison
from verifier.strategies.results import Counterexample, PropertyResult
from verifier.strategies.states import States

E = TypeVar("E", bound=Encoding[Any])
PlanSearch = Callable[[Budget], Plan]
"""Finds a plan, the same on any number of cores and under any load, or raises `NoProofError`."""


class NoProofError(Exception):
    """No plan or no certificate was found. The message, which a report shows, says why."""

    @classmethod
    def unless_spent(cls, budget: Budget, reason: str) -> "NoProofError":
        """Makes one that blames the budget if that is spent, and otherwise gives the reason."""
        return cls(budget.reason_as_clause if budget.spent else reason)


class Strategy(ABC, Generic[E]):
    """Decides one property. Only `decide` and `counterexample` must be written for a fixed plan."""

    margin_share: ClassVar[float] = 0.5
    """After a refuted try at a margin, the audit aims at this share of the least margin found. It is low
    where a composed network makes the worst point hard to find."""
    explains = True
    """Set to False before `decide`, it looks for no margin, and may say `holds` of a vacuous property."""
    no_witness_reason: ClassVar[str] = "the counterexample has no point to replay"

    def __init__(self, encoding: E, method: Method, backend: str) -> None:
        self.encoding, self.spec, self.method, self.backend = encoding, encoding.spec, method, backend

    # For `check`.

    @abstractmethod
    def decide(self, budget: Budget) -> Decision:
        """Decides the property. If that is cut short, a later call goes on from what is settled."""

    @abstractmethod
    def counterexample(self, point: Point) -> Counterexample:
        """Describes the point of a `violated` that `decide` returned, with its witness."""

    def explain(self, result: PropertyResult, decision: Decision) -> PropertyResult:
        """Adds what is particular to this kind: a counterexample, or the comparison that has the margin."""
        if decision.verdict is not Verdict.VIOLATED:
            return replace(result, nearest_comparison=self._nearest_comparison(decision))
        return (
            replace(result, counterexample=self.counterexample(decision.point))
            if decision.point is not None
            else result
        )

    def margin_query(self) -> Query | None:
        """Returns the query that a margin is about. Its `then` has the property's comparisons, in order."""
        return None

    def margin_point(self, decision: Decision) -> Floats | None:
        """Returns that query's inputs at which the decision's margin was found."""
        return None if decision.point is None else np.array(decision.point, float)

    def _by_comparison(self) -> Query | None:
        """Returns `margin_query` if it has just the property's comparisons, and then any observed ranges."""
        if (query := self.margin_query()) is None or self.encoding.is_about_choice:
            return None
        own, ranges = (
            len([*atoms(part)]) for part in (self.encoding.prop.then, self.spec.observation.in_range)
        )
        return query if len([*atoms(query.then)]) in (own, own + ranges) else None

    def has_one_comparison(self, margin: float) -> bool:
        """Tells whether the margin can only be that of the property's sole comparison.

        The one that keeps a cancelled output in the query, `are_numbers`, has a margin of 1.
        """
        is_alone = isinstance(self.encoding.prop.then, Atom) and self.spec.observation.in_range == TRUE
        return is_alone and margin != 1

    def _nearest_comparison(self, decision: Decision) -> int | None:
        if decision.margin is None or self.encoding.is_about_choice:
            return None
        if self.has_one_comparison(decision.margin):
            return 0
        query, point = self._by_comparison(), self.margin_point(decision)
        return None if query is None or point is None else deciding_comparison(query, point, decision.margin)

    def proved_plan(self, verdict: Verdict) -> Plan | None:
        """Returns the plan by which `decide` found `holds` or `vacuous`, if a plan can express it."""
        is_vacuous = verdict is Verdict.VACUOUS
        return Plan(argument=self.encoding.vacuity_argument if is_vacuous else self.encoding.arguments[0])

    def is_repeatable(self, verdict: Verdict) -> bool:
        """Tells whether the proved plan owes nothing to the clock or to a race among threads.

        It is then the first one of `plan_searches` that can succeed, and an audit certifies it without them.
        """
        return True

    # For the diagnosis of an `unknown`.

    @property
    def has_weaker_forms(self) -> bool:
        """Looser limits in `then` and a narrower `when` each give a property that this one implies."""
        return True

    @cached_property
    def states(self) -> States:
        """Those that the property is about; for a closed loop, its start."""
        plant = self.spec.plant if self.encoding.kind.needs_plant else None
        names = [variable.name for variable in (*self.spec.inputs, *(plant.states if plant else ()))]
        return States.of(self.encoding.non_vacuity_query(), names)

    @property
    def measures_states(self) -> bool:
        """The `proved_share` of its decisions is a share of the `states`."""
        return self.states.is_box

    def open_subproblems(self) -> list[OpenSubproblems] | None:
        """Returns what holds every counterexample among the `states`, if the searches so far can tell."""
        return None

    def rough_gap(self) -> float:
        """Guesses by how much the limits must give way to be proved at once, or returns 0."""
        return 0.0

    def worst_inputs(self, decision: Decision) -> dict[str, float] | None:
        """Names the point at which the margin of an `unknown` was found."""
        return (
            decision.point and dict(zip(self.spec.input_names, map(float, decision.point), strict=False))
        ) or None

    # For an audit, where it needs more than the plan that `check` proved.

    def plan_searches(self, verdict: Verdict) -> Sequence[PlanSearch]:
        """Lists the ways to a plan, in the order to try them.

        They serve a margin, a proved plan that is not repeatable or gets no certificate, and a recheck that
        has to prove another release's verdict again.
        """
        plan = Strategy.proved_plan(self, verdict)
        assert plan is not None
        return [given(plan)]

    def find_example(self, budget: Budget) -> Point | None:
        """Searches for a point to which the property applies."""
        return decide(replace(self.encoding.non_vacuity_query(), then=TRUE), repeatable(budget)).example

    def least_margin(self, found: float | None, obligations: Obligations, budget: Budget) -> float | None:
        """Samples the margin of a `holds` again, since the search for `found` may have been cut short."""
        if found is None:
            return None
        plan = Plan(argument=self.encoding.arguments[0])
        queries = (query() for _, query in obligations.for_verdict(Verdict.HOLDS, plan))
        return least_sampled_margin((query for query in queries if isinstance(query, Query)), budget)

    def comparison_margins(self, budget: Budget) -> list[float | None]:
        """Samples the margin of each comparison of a `holds` that has no `or`. Empty if it cannot."""
        query = self._by_comparison()
        return self.sampled_comparisons(query, budget) if query else []

    def sampled_comparisons(self, query: Query, budget: Budget) -> list[float | None]:
        return [least_sampled_margin([replace(query, then=atom)], budget) for atom in atoms(query.then)]

    def first_margin_try(self, aim: float, budget: Budget) -> tuple[float, int]:
        """Returns the margin to try first, at most `aim`, and how many searches' effort a try may take."""
        return aim, 1

    def refutes_margin(self, budget: Budget) -> bool:
        """Searches for a point that breaks the encoding's tighter limits."""
        return self.decide(budget).verdict is Verdict.VIOLATED


def strategy_for(encoding: Encoding[Any], method: Method = Method.AUTO, backend: str = "lp") -> Strategy[Any]:
    """Makes the strategy that the table of kinds, `core/encodings/table.py`, names for an encoding."""
    with clock.paused():
        strategy: type[Strategy[Any]] = resolve_name(f"verifier.strategies.{encoding.row.strategy}")
    return strategy(encoding, method, backend)


def given(plan: Plan) -> PlanSearch:
    """Returns the search for a plan that leaves nothing to choose."""
    return lambda _: plan


def repeatable(budget: Budget) -> Budget:
    """Returns the budget for a search whose points shape a plan. On threads they depend on timing."""
    return replace(budget.single_core(), progress=budget.progress)


def sampled_margin(query: Query, starts: Sequence[Point], budget: Budget) -> float | None:
    """Returns the least margin that a falsification from samples and from these starts finds."""
    objective = MarginObjective(query.input, WitnessChecker.for_query(query), budget.seed)
    return margin_of(objective.highest_score(starts, budget))


def least_sampled_margin(queries: Iterable[Query], budget: Budget) -> float | None:
    """Does so for queries that hold. A sample on a kink may seem to break one, and is left out."""
    margins = (sampled_margin(query, [], budget) for query in queries)
    return min((margin for margin in margins if margin is not None and margin >= 0), default=None)
