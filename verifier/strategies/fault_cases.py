"""The strategy for a property with `at_most`: each set of sensors goes to the strategy of its kind."""

from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction
from functools import partial
from typing import Any

from verifier.core.encodings.fault_cases import FaultCasesEncoding
from verifier.core.encodings.obligations import Obligations
from verifier.core.encodings.plan import Plan, Witness
from verifier.core.query.query import Verdict
from verifier.prover.answers import Decision, Method, Point
from verifier.runtime.budget import Budget
from verifier.runtime.caching import cached_property
from verifier.strategies.decisions import PASSES, ConjunctionSearch, common_share
from verifier.strategies.results import Counterexample, PropertyResult
from verifier.strategies.states import States
from verifier.strategies.strategy import NoProofError, PlanSearch, Strategy, strategy_for


class FaultCasesStrategy(Strategy[FaultCasesEncoding]):
    """Decides each set of failed sensors as a property of its own, a *case*. All cases must pass."""

    def __init__(self, encoding: FaultCasesEncoding, method: Method, backend: str) -> None:
        super().__init__(encoding, method, backend)
        self._numbers = range(len(encoding.cases))
        self._search = ConjunctionSearch([partial(self._attempt, number) for number in self._numbers])
        self._open: dict[int, Strategy[Any]] = {}
        """A case that has passed is dropped, to free its memory."""
        self._plans: dict[int, Plan | None] = {}
        self._is_repeatable = True
        self._shown = 0
        """The case that gave the last verdict."""

    def _strategy(self, number: int) -> Strategy[Any]:
        return self._open.get(number) or strategy_for(self.encoding.case(number), self.method, self.backend)

    def _attempt(self, number: int, budget: Budget) -> Decision:
        strategy = self._open[number] = self._strategy(number)
        strategy.explains = self.explains
        decision = strategy.decide(budget)
        if decision.verdict in PASSES:
            self._plans[number] = strategy.proved_plan(decision.verdict)
            self._is_repeatable &= strategy.is_repeatable(decision.verdict)
            del self._open[number]
        return decision

    def decide(self, budget: Budget) -> Decision:
        """Returns the worst case's decision, less whatever of it is not known of all the others."""
        self._search.decide(budget)
        decisions = self._search.decisions
        failed = {number: each for number, each in decisions.items() if each.verdict not in PASSES}
        if not failed:
            return _all_passed([*decisions.values()])
        verdict = Verdict.worst(each.verdict for each in failed.values())
        worst = (number for number, each in failed.items() if each.verdict is verdict)
        self._shown = min(
            worst, key=lambda number: [False, None, True].index(failed[number].holds_over_reals)
        )
        decision = replace(failed[self._shown], margin_is_least=False, cell_points=None)
        # What holds over the reals, or with looser limits, must do so in every case.
        is_complete = len(decisions) == len(self._numbers)
        amounts = [each.loosen_by or Fraction(0) for each in failed.values()]
        decision = replace(decision, loosen_by=max(amounts) if is_complete and all(amounts) else None)
        if decision.holds_over_reals and not (
            is_complete and all(d.holds_over_reals for d in failed.values())
        ):
            decision = replace(decision, holds_over_reals=None)
        if verdict is not Verdict.UNKNOWN:
            return decision
        share = common_share(failed.values()) if is_complete else 0.0
        proved = f"it holds for {len(self._plans)} of the {len(self._numbers)} sets of sensors"
        reason = f"if {self.encoding.sensors_of(self._shown)} may fail, {decision.reason}; {proved}"
        return replace(decision, proved_share=share, reason=reason)

    @property
    def has_weaker_forms(self) -> bool:
        return self._strategy(self._shown).has_weaker_forms

    @cached_property
    def states(self) -> States:
        """The true values are the same in every case."""
        return self._strategy(self._shown).states

    def worst_inputs(self, decision: Decision) -> dict[str, float] | None:
        return self._strategy(self._shown).worst_inputs(decision)

    def counterexample(self, point: Point) -> Counterexample:
        return self._numbered(self._strategy(self._shown).counterexample(point))

    def explain(self, result: PropertyResult, decision: Decision) -> PropertyResult:
        if decision.verdict in PASSES or self._shown not in self._open:
            return result
        explained = self._open[self._shown].explain(result, decision)
        found = explained.counterexample and self._numbered(explained.counterexample)
        return replace(explained, counterexample=found, reachable=None, proved_share=result.proved_share)

    def _numbered(self, found: Counterexample) -> Counterexample:
        """Puts the number of the case in front of the witness, where the encoding expects it."""
        if (witness := found.witness) is None:
            return found
        point = Fraction(self._shown), *witness.exact_point
        return replace(found, witness=Witness.at(point, witness.step, witness.leaves_domain))

    def proved_plan(self, verdict: Verdict) -> Plan | None:
        if verdict is Verdict.VACUOUS:
            return super().proved_plan(verdict)
        plans = [plan for number in self._numbers if (plan := self._plans[number])]
        return Plan(argument="cases", cases=plans) if len(plans) == len(self._numbers) else None

    def is_repeatable(self, verdict: Verdict) -> bool:
        return self._is_repeatable

    def plan_searches(self, verdict: Verdict) -> Sequence[PlanSearch]:
        if verdict is Verdict.VACUOUS:
            return super().plan_searches(verdict)
        return [
            partial(self._plan_from, first) for first in range(len(self._strategy(0).plan_searches(verdict)))
        ]

    def _plan_from(self, first: int, budget: Budget) -> Plan:
        """Gives each case the first plan that it finds, from this one of its searches on."""
        plans = []
        for number in self._numbers:
            searches = self._strategy(number).plan_searches(Verdict.HOLDS)
            *earlier, last = searches[first:] or searches
            for search in earlier:
                try:
                    plans.append(search(budget.share(1 / 2)))
                    break
                except NoProofError:
                    continue
            else:
                plans.append(last(budget))
        return Plan(argument="cases", cases=plans)

    def find_example(self, budget: Budget) -> Point | None:
        for number in self._numbers:
            if not budget.spent and (point := self._strategy(number).find_example(budget)):
                return Fraction(number), *point
        return None

    def least_margin(self, found: float | None, obligations: Obligations, budget: Budget) -> float | None:
        margins = (
            self._strategy(number).least_margin(found, Obligations(self.spec, case), budget)
            for number, case in enumerate(self.encoding.cases)
            if not budget.spent
        )
        return min((margin for margin in margins if margin is not None), default=None)

    def first_margin_try(self, aim: float, budget: Budget) -> tuple[float, int]:
        return aim, len(self._numbers)

    def refutes_margin(self, budget: Budget) -> bool:
        return any(
            self._strategy(number).refutes_margin(budget) for number in self._numbers if not budget.spent
        )


def _all_passed(decisions: Sequence[Decision]) -> Decision:
    """Combines the cases. The property is vacuous only if each is."""
    holding = [each for each in decisions if each.verdict is Verdict.HOLDS]
    if not holding:
        return decisions[0]
    margin = min((each.margin for each in holding if each.margin is not None), default=None)
    is_least = all(each.margin_is_least for each in holding)
    return Decision(Verdict.HOLDS, holding[0].method, margin=margin, margin_is_least=is_least)
