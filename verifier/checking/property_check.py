"""Decides one property, over several attempts, and puts its result together."""

import logging
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from verifier.checking.pace import Pace
from verifier.core.encodings.obligations import Obligations
from verifier.core.network.sizes import TooLargeError
from verifier.core.query.query import Verdict
from verifier.core.spec.spec import Property, Spec
from verifier.core.spec.unbounded import compares_unbounded_input
from verifier.prover.answers import Decision, Method
from verifier.prover.open_subproblems import OpenSubproblems
from verifier.runtime import memory
from verifier.runtime.budget import Budget, Shortage
from verifier.runtime.clock import clock
from verifier.runtime.overrun import GRACE_SECONDS, OverrunError, is_too_late_to_start, stopping_overruns
from verifier.spec.loosen import loosened
from verifier.strategies.counterexample import with_grid
from verifier.strategies.decisions import PASSES, out_of_time, unknown, with_labels
from verifier.strategies.local_laws import laws_at
from verifier.strategies.results import NOT_STARTED, PropertyResult
from verifier.strategies.sensors import result_with_named_sensors
from verifier.strategies.strategy import Strategy, strategy_for

if TYPE_CHECKING:
    from verifier.strategies.locating import Locator

# Tuning: no verdict's soundness depends on this.
_STRATEGY_GRACE = 2 * GRACE_SECONDS
"""Longer than the prover's, so that a strategy can still pass on what the prover has reached."""
_BY_CONCLUSIVENESS = Verdict.UNKNOWN, Verdict.MARGINAL, Verdict.VACUOUS, Verdict.HOLDS, Verdict.VIOLATED
_log = logging.getLogger("verifier")


def is_final(decision: Decision) -> bool:
    """Tells whether more time is of no use. Other answers may lack the limit that holds, if nothing else."""
    return decision.verdict in PASSES or decision.loosen_by is not None


class PropertyCheck:
    """One property, over all its attempts."""

    def __init__(self, spec: Spec, prop: Property, method: Method, backend: str) -> None:
        self.spec, self.prop, self._method, self._backend = spec, prop, method, backend
        self._strategies: list[Strategy[Any]] = []
        """A second one is for a tree whose actions float32 cannot hold, which must pass as written too."""
        self.strategy: Strategy[Any] | None = None
        """The one that gave `decision`."""
        self.pace, self._explains = Pace(), True
        self.decision = self._written_decision = unknown(method, "")
        self._seconds = 0.0
        self.cut_short_by: Shortage | None = Shortage.TIME
        self._violation: PropertyResult | None = None

    def for_probing(self, prop: Property) -> "PropertyCheck":
        """Makes the check of another property, which finds no margin and takes a vacuous one to hold."""
        other = PropertyCheck(self.spec, prop, Method.AUTO, self._backend)
        other._explains = False
        return other

    def adopt_violation(self, weaker: "PropertyCheck") -> None:
        """Takes over the counterexample to a weaker form, but not its margin, which is from other limits."""
        self.decision, self.cut_short_by = weaker.decision, None
        self._violation = replace(weaker.result(interrupted=False), margin=None)

    @property
    def seconds_needed(self) -> float:
        return self.pace.seconds_needed(self._seconds)

    @property
    def wants_time(self) -> bool:
        return self.cut_short_by is Shortage.TIME and not is_final(self.decision)

    def open_subproblems(self) -> list[OpenSubproblems] | None:
        return (
            self.strategy.open_subproblems()
            if self.strategy and self._strategies == [self.strategy]
            else None
        )

    def attempt(self, budget: Budget) -> Decision:
        """Goes on deciding. A later attempt may be cut short, so the more conclusive answer is kept."""
        if is_too_late_to_start(budget):
            if not self.decision.reason and self.decision.verdict is Verdict.UNKNOWN:
                self.decision = replace(out_of_time(budget, self._method), reason=NOT_STARTED)
            return self.decision
        started, strategy, is_cut_short = clock.now(), None, False

        def report(task: str, share: float) -> None:
            self.pace.record(self._seconds + clock.now() - started, share)
            budget.progress(task, share)

        try:
            with stopping_overruns(budget, _STRATEGY_GRACE):
                decision, strategy = self._decide(replace(budget, progress=report)), self._strategies[0]
            is_cut_short = budget.spent
        except (OverrunError, MemoryError, TooLargeError) as error:
            self._strategies = []
            decision = replace(out_of_time(budget, self._method), reason=_reason_for(error))
            is_cut_short = budget.spent and not isinstance(error, TooLargeError)
        self._seconds += clock.now() - started
        if _conclusiveness(decision) >= _conclusiveness(self.decision):
            self.decision, self.strategy, self._violation = decision, strategy, None
            self.cut_short_by = budget.shortage if is_cut_short else None
            if decision.verdict is Verdict.VIOLATED and self._method is not Method.REGIONS:
                self._violation = self.result(interrupted=False, budget=budget)  # Now, within the time-out.
        return self.decision

    def result_of(self, violation: Decision, budget: Budget) -> PropertyResult:
        """Puts together the result for a counterexample that was found and confirmed elsewhere."""
        self.decision, self.strategy = violation, self._new_strategies()[0]
        return self.result(interrupted=False, budget=budget)

    def _new_strategies(self) -> list[Strategy[Any]]:
        obligations = Obligations(self.spec, self.prop)
        encodings = filter(None, [obligations.encoding, obligations.as_written])
        strategies = [strategy_for(each, self._method, self._backend) for each in encodings]
        for strategy in strategies:
            strategy.explains = self._explains
        return strategies

    def _decide(self, budget: Budget) -> Decision:
        self._strategies = self._strategies or self._new_strategies()
        decision = self._strategies[0].decide(budget)
        if len(self._strategies) > 1 and is_final(decision):
            as_written = self._strategies[1].decide(budget)
            self._written_decision = max(as_written, self._written_decision, key=_conclusiveness)
            decision = with_labels(decision, self._written_decision)
        return decision

    def result(
        self, interrupted: bool, locator: "Locator | None" = None, budget: Budget | None = None
    ) -> PropertyResult:
        """Puts the result together. A counterexample's control law is left out if it overruns `budget`."""
        if self._violation is not None:
            return replace(self._violation, seconds=self._seconds)
        decision, verdict, strategy = self.decision, self.decision.verdict, self.strategy
        # The encoding's spec may have more inputs, for its sensors.
        spec, prop = (strategy.spec, strategy.encoding.prop) if strategy else (self.spec, self.prop)
        shortage = self.cut_short_by if verdict is Verdict.UNKNOWN else None
        if interrupted and shortage:
            shortage, decision = Shortage.INTERRUPT, replace(decision, reason=Shortage.INTERRUPT.value)
        if decision.loosen_by and compares_unbounded_input(spec, prop.then):
            decision = replace(decision, loosen_by=None)
        if self._method is Method.REGIONS and decision.method is not Method.REGIONS:
            _log.warning("%r cannot be settled region by region, so branch and bound took over.", prop.name)
        plan = strategy.proved_plan(verdict) if strategy and verdict in PASSES else None
        result = PropertyResult(
            name=prop.name,
            line=prop.line,
            text=self.prop.text,
            verdict=verdict,
            method=decision.method,
            seconds=self._seconds,
            margin=decision.margin,
            margin_is_least=bool(decision.margin_is_least),
            proved_share=self._proved_share() if verdict is Verdict.UNKNOWN else None,
            reason=decision.reason,
            cut_short_by=shortage,
            holds_over_reals=decision.holds_over_reals,
            loosen_by=decision.loosen_by,
            holds_instead=loosened(prop.then_text, decision.loosen_by) if decision.loosen_by else None,
            plan=plan,
            plan_is_repeatable=bool(strategy and plan and strategy.is_repeatable(verdict)),
        )
        if strategy is None:
            return result
        result = strategy.explain(result, decision)
        if result.counterexample and self.spec.grid:
            result = replace(result, counterexample=with_grid(self.spec, result.counterexample))
        if self.prop.changes_readings:
            return result_with_named_sensors(self.prop, result)
        with stopping_overruns(budget or Budget()):
            return self._located(result, spec, prop, locator) if prop.is_pointwise else result

    def _proved_share(self) -> float:
        """Keeps the search's share only where that is a share of the states, or near a trace of the rows.

        The search also splits errors and faulty readings, but a state is proved only with all of them.
        The region method counts branches, and an unbounded range has no volume.
        """
        spec, share = self.spec, float(self.decision.proved_share)
        if share in (0, 1) or spec.domain.near:
            return share
        if self.prop.has_sensor_errors or self.decision.method is Method.REGIONS or spec.unbounded:
            return 0.0
        return share if self.strategy and self.strategy.measures_states else 0.0

    def _located(
        self, result: PropertyResult, spec: Spec, prop: Property, locator: "Locator | None"
    ) -> PropertyResult:
        """Adds the control law at a counterexample, and with a locator its region and all violating ones."""
        if (found := result.counterexample) is None:
            return result
        point, witnesses = list(found.exact_inputs.values()), self.decision.cell_points
        region, regions = locator.region(point) if locator else None, None
        if locator and witnesses is not None:
            regions = locator.violating(prop, witnesses, not self.cut_short_by)
        laws = laws_at(spec, point, locator.law(region) if locator else None)
        return replace(
            result, counterexample=replace(found, region=region, laws=laws), violating_regions=regions
        )


def _conclusiveness(decision: Decision) -> tuple[int, float]:
    return _BY_CONCLUSIVENESS.index(decision.verdict), decision.proved_share


def _reason_for(error: OverrunError | MemoryError | TooLargeError) -> str:
    if isinstance(error, OverrunError):
        return "time ran out while it was being set up"
    return memory.reason_for(error) if isinstance(error, MemoryError) else error.problem
