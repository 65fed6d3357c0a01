"""Spends the last part of a time-out on the properties that are still `unknown`."""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from verifier.checking.diagnosis.advice import advice_for
from verifier.checking.diagnosis.probing import MOST_EFFORT, CounterexampleFoundError, Prober
from verifier.checking.diagnosis.ranges import RangeSearch
from verifier.checking.property_check import PropertyCheck
from verifier.core.network.ir import ancestry
from verifier.core.network.sizes import TooLargeError
from verifier.core.query.formula import TRUE, all_of, between, nodes_of
from verifier.core.query.query import Verdict
from verifier.core.spec.spec import Symbol
from verifier.core.spec.unbounded import compares_unbounded_input
from verifier.prover.answers import Decision
from verifier.prover.margins import MarginObjective
from verifier.prover.witnesses import WitnessChecker, margin_of
from verifier.runtime.arrays import Floats
from verifier.runtime.budget import Budget, Shortage
from verifier.runtime.errors import SolverError
from verifier.runtime.overrun import GRACE_SECONDS, OverrunError, stopping_overruns
from verifier.spec.limit_margins import value_at_margin
from verifier.spec.loosen import loosened
from verifier.strategies.diagnosis import Diagnosis
from verifier.strategies.results import NOT_STARTED, PropertyResult
from verifier.strategies.strategy import Strategy

# Tuning: no verdict's soundness depends on these.
_TIME_SHARE, _MOST_SECONDS_EACH = 0.2, 10.0
_LEAST_TO_BOUND, _LEAST_TO_LOCATE = 0.05, 0.6
"""Seconds. With less for each, it is better that only the first properties get them."""
_ASCENT_SHARE, _GAP_SHARE = 0.15, 0.4
_FEWEST_SAMPLES, _SAME_MARGIN = 20, 1e-3
_CONFIDENCE = 2.33
"""Standard deviations: 99%, on one side."""


def time_for_verdicts(budget: Budget, properties: int) -> Budget:
    """Returns the budget without the time that is kept for diagnosing."""
    return budget.extended(-min(_TIME_SHARE * budget.seconds_left, _MOST_SECONDS_EACH * properties))


class Diagnoser:
    """Gathers what is known of one property. What it has proved stays true if the main search goes on."""

    def __init__(self, check: PropertyCheck) -> None:
        self._check, self._found, self._share = check, Diagnosis(), 0.0
        self._worst: Decision | None = None

    def take_step(self, step: "Step", budget: Budget) -> None:
        """Runs `bound` or `locate`. Whatever stops it, what is proved so far stands."""
        check, decision = self._check, self._check.decision
        is_moot = decision.proved_share == 1 or decision.undefined_near or check.spec.domain.near
        if check.strategy is None or decision.verdict is not Verdict.UNKNOWN or is_moot:
            return
        may_probe = check.cut_short_by is Shortage.TIME and check.strategy.has_weaker_forms
        with suppress(OverrunError, MemoryError, SolverError, TooLargeError), stopping_overruns(budget):
            try:
                step(self, check.strategy, Prober(check) if may_probe else None, budget)
            except CounterexampleFoundError as found:
                check.adopt_violation(found.check)

    def bound(self, strategy: Strategy[Any], prober: Prober | None, budget: Budget) -> None:
        """Proves looser limits on the whole domain."""
        if prober and self._has_limits and (gap := prober.smallest_gap(strategy.rough_gap(), budget)):
            self._found = replace(
                self._found, gap=gap, proved_bound=loosened(self._check.prop.then_text, gap)
            )

    def locate(self, strategy: Strategy[Any], prober: Prober | None, budget: Budget) -> None:
        """Finds where the property is proved as it is written: ranges, and a share of the states."""
        check, decision = self._check, self._check.decision
        points, left_open = strategy.states.sample(budget), check.open_subproblems()
        is_proved = np.full(len(points), left_open is not None)
        # A state counts only if it is proved with all errors and faults, whose inputs follow the spec's.
        true_states = points[:, : check.spec.input.size] if check.prop.has_sensor_errors else points
        for part in left_open or ():
            is_proved &= ~part.may_contain(true_states, budget)
        self._estimate(is_proved.sum(), points)
        if prober is None:
            return
        if decision.margin is None and check.prop.is_pointwise and self._has_limits and len(points):
            self._worst = self._worst_from(points, prober, budget.share(_ASCENT_SHARE))
        worst = np.array([] if decision.point is None else [decision.point], float)
        search = RangeSearch(check.spec, strategy.states, points if len(points) else worst, prober)
        if box := search.largest(left_open, budget):
            self._found = replace(self._found, proved_ranges=search.narrowed(box))
            if len(points):
                added = (box.contains(points) & ~is_proved).sum()  # One may be what it was built around.
                self._estimate(is_proved.sum() + max(added - 1, 0), points)

    def _worst_from(self, starts: Floats, prober: Prober, budget: Budget) -> Decision | None:
        """Ascends from states of the sample, where the main search met none that the property is about."""
        query = self._check.spec.query(self._check.prop)
        objective = MarginObjective(query.input, WitnessChecker.for_query(query), budget.seed)
        if (best := objective.best_of(objective.maximise(starts.tolist(), budget))) is None:
            return None
        point, score = best
        if score < 0:
            return replace(self._check.decision, point=point, margin=margin_of(score))
        here = all_of(between((query.input, i), x, x) for i, x in enumerate(point))
        prober.proves_where(here, MOST_EFFORT, budget.extended(GRACE_SECONDS))  # It raises for a violation.
        return None

    @property
    def _has_limits(self) -> bool:
        """Its `then` has limits that can move. No limit on an action is a little looser, nor is `!=`."""
        spec, prop, strategy = self._check.spec, self._check.prop, self._check.strategy
        is_about_choice = strategy is None or strategy.encoding.is_about_choice
        return not (is_about_choice or "!=" in prop.then_text or compares_unbounded_input(spec, prop.then))

    def _estimate(self, proved: int, points: Floats) -> None:
        if len(points) >= _FEWEST_SAMPLES and not self._check.spec.unbounded:
            self._share = least_share(int(proved), len(points))
            self._found = replace(self._found, samples=len(points))

    def added_to(self, result: PropertyResult) -> PropertyResult:
        """Completes the property's last result."""
        check, found = self._check, self._found
        if result.verdict is not Verdict.UNKNOWN:
            return result
        if self._share > (result.proved_share or 0):
            result = replace(result, proved_share=self._share)
        else:
            found = replace(found, samples=0)
        worst = self._worst if self._worst and result.margin is None else check.decision
        if worst.margin is not None and check.strategy is not None:
            result, inputs = replace(result, margin=worst.margin), check.strategy.worst_inputs(worst)
            found = replace(found, worst_inputs=inputs, worst_value=self._worst_value(worst.margin, inputs))
        needed = check.seconds_needed
        found = replace(
            found, search_share=check.pace.share, seconds_needed=needed if needed < math.inf else None
        )
        advice = tuple(advice_for(check.spec, check.prop, result, found))
        return replace(result, diagnosis=replace(found, advice=advice))

    def _worst_value(self, margin: float, inputs: Mapping[str, float] | None) -> str | None:
        spec, prop = self._check.spec, self._check.prop
        if not self._has_limits:
            return None
        if spec.observation.limits or spec.then_of(prop) is not prop.then:
            # The margin may be that of a condition which the property does not write.
            reads_symbol = any(isinstance(node, Symbol) for node in ancestry(nodes_of(prop.then)))
            if inputs is None or reads_symbol or prop.changes_readings:
                return None
            point = np.array([[inputs[name] for name in spec.input_names]])
            written = WitnessChecker(spec.domain, prop.then, TRUE, spec.deployed).replayed_scores(point)[1, 0]
            if not math.isclose(written, margin, rel_tol=_SAME_MARGIN):
                return None
        return value_at_margin(spec, prop, margin)


Step = Callable[[Diagnoser, Strategy[Any], Prober | None, Budget], None]


def diagnose_in_turn(checks: Sequence[PropertyCheck], budget: Budget) -> dict[str, Diagnoser]:
    """Investigates the unknown properties, unless the time that is left is better spent on deciding them."""
    unknown = [check for check in checks if check.decision.verdict is Verdict.UNKNOWN]
    diagnosers = {check.prop.name: Diagnoser(check) for check in unknown}
    if any(check.decision.reason == NOT_STARTED for check in unknown):
        return diagnosers
    fair = budget.seconds_left / max(len(unknown), 1)
    waiting = [check for check in unknown if check.cut_short_by is None or check.seconds_needed >= fair]
    budget = budget.at_most(budget.seconds_left * len(waiting) / len(unknown)) if waiting else budget
    stages = (Diagnoser.bound, _GAP_SHARE, _LEAST_TO_BOUND), (Diagnoser.locate, 1.0, _LEAST_TO_LOCATE)
    for step, share, least in stages:
        stage = budget.share(share)
        for turn, check in enumerate(waiting):
            if not stage.spent:
                budget.progress(f"{check.prop.name}: finding what is proved", turn / len(waiting))
                seconds = max(stage.seconds_left / (len(waiting) - turn), least)
                own = budget.at_most(min(seconds, share * _MOST_SECONDS_EACH))
                diagnosers[check.prop.name].take_step(step, own)
    return diagnosers


def least_share(hits: int, samples: int) -> float:
    """Returns the lower end of the score interval for a proportion (Wilson 1927)."""
    z, share = _CONFIDENCE, hits / samples
    spread = z * math.sqrt(share * (1 - share) / samples + (z / samples) ** 2 / 4)
    return (share + z * z / (2 * samples) - spread) / (1 + z * z / samples) if hits else 0.0
