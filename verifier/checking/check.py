"""Decides every property of a spec."""

import logging
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, Unpack

from verifier.budget import OptionKeywords, Options, subjects_of
from verifier.checking.selection import with_properties
from verifier.checking.store import add_to_store, entries_of, open_store, replay
from verifier.core.encodings.obligations import Obligations
from verifier.core.query.query import Verdict
from verifier.core.spec.load import PathLike
from verifier.core.spec.names import suggest
from verifier.core.spec.spec import Property, Spec
from verifier.core.spec.unbounded import compares_unbounded_input
from verifier.grid.replay import replayed_in_pandapower
from verifier.grid.state import grid_state
from verifier.outputs.replacing import require_distinct
from verifier.prover.answers import Decision, Method
from verifier.regions.backends import find_backend
from verifier.runtime import memory
from verifier.runtime.budget import Budget, Shortage
from verifier.runtime.clock import clock
from verifier.runtime.errors import BadInputError
from verifier.runtime.processes import ProcessPool
from verifier.runtime.time_scheduler import share_time
from verifier.spec.load import as_spec
from verifier.spec.loosen import loosened
from verifier.strategies.counterexample import with_grid
from verifier.strategies.decisions import PASSES, out_of_time, unknown, with_labels
from verifier.strategies.local_laws import laws_at
from verifier.strategies.results import CheckResult, PropertyResult
from verifier.strategies.sensors import result_with_named_sensors
from verifier.strategies.strategy import Strategy, strategy_for

if TYPE_CHECKING:
    from verifier.strategies.locating import Locator

# Tuning: no verdict's soundness depends on these.
FIRST_LOOK_SECONDS = 0.5
"""Most properties take far less, so they are decided before a hard one takes up the time."""

_FEWEST_FOR_POOL = 16
"""Fewer properties take long only if they are hard, and a hard one is shared out among threads."""
_POOL_SHARE = 0.5
"""Of a property's fair share of the time. One that needs more starts afresh, so this much can be lost."""
_BY_CONCLUSIVENESS = Verdict.UNKNOWN, Verdict.MARGINAL, Verdict.VACUOUS, Verdict.HOLDS, Verdict.VIOLATED
_log = logging.getLogger("verifier")


def check(
    spec: Spec | PathLike,
    *,
    model: PathLike | None = None,
    properties: str | Iterable[str] | None = None,
    method: Method | str = Method.AUTO,
    backend: str = "lp",
    store: PathLike | None = None,
    record: bool = False,
    **keywords: Unpack[OptionKeywords],
) -> CheckResult:
    """Decides every property of a spec, or those that `properties` names.

    `timeout` is for all properties together. It and Ctrl-C keep the verdicts reached so far.
    The counterexamples in `store`, by default NAME.counterexamples.json beside the spec if there is one, are
    tried first. With `record`, new ones are added to it.
    """
    options = Options(**keywords)
    if method not in list(Method):
        raise BadInputError(
            f"unknown method {method!r}; {suggest(method, [known.value for known in Method])}"
        )
    whole = as_spec(spec, model)
    if not whole.properties:
        remedy = f"add `properties:` with an entry such as `- then: {whole.output_names[0]} <= 1`"
        raise BadInputError(f"the spec has no properties to check; {remedy}", whole.path, 1)
    loaded = with_properties(whole, properties)
    find_backend(backend)  # A wrong name is refused even if no property turns out to need it.
    budget, started = options.start(), clock.now()
    store_path, stored = open_store(loaded, store, record)
    require_distinct([("the counterexample store", store_path), ("a checkpoint", options.checkpoint)])
    with options.running(subjects_of(whole), budget) as budget:
        replayed = replay(loaded, stored, check_property, budget)
        # The region method also lists every violating region, which takes the whole search.
        props = [prop for prop in loaded.properties if prop.name not in replayed or method == Method.REGIONS]
        settled = _settle_in_pool(loaded, props, Method(method), backend, budget)
        props = [prop for prop in props if prop.name not in settled]
        checks = [_PropertyCheck(loaded, prop, Method(method), backend) for prop in props]
        share_time(
            [prop.name for prop in props],
            lambda position, share: checks[position].attempt(share),
            _is_final,
            budget,
            FIRST_LOOK_SECONDS,
            resumes=True,
        )
        locator = _locator(loaded, budget, backend) if method == Method.REGIONS else None
        searched = [
            *settled.values(),
            *(checking.result(budget.stop.is_set(), locator) for checking in checks),
        ]
    found = replayed | {new.name: new for new in searched if new.name not in replayed or new.counterexample}
    results = tuple(_with_power_flow(loaded, found[prop.name]) for prop in loaded.properties)
    left_out = tuple(prop.name for prop in whole.properties if prop.name not in found)
    result = CheckResult(loaded, results, clock.now() - started, left_out)
    if record:
        add_to_store(store_path, entries_of(new for new in result.properties if new.name not in replayed))
    return result


def check_property(spec: Spec, prop: Property, budget: Budget) -> PropertyResult:
    """Decides one property, in one attempt."""
    checking = _PropertyCheck(spec, prop, Method.AUTO, "lp")
    checking.attempt(budget)
    return checking.result(budget.stop.is_set())


def _with_power_flow(spec: Spec, result: PropertyResult) -> PropertyResult:
    """Adds the state of the grid to a counterexample, and replays it in pandapower."""
    if spec.grid is None or (found := result.counterexample) is None:
        return result
    state = replayed_in_pandapower(spec.grid, grid_state(spec, found.exact_inputs, found.trajectory))
    return replace(result, counterexample=replace(found, power_flow=state))


def _settle_in_pool(
    spec: Spec, props: list[Property], method: Method, backend: str, budget: Budget
) -> dict[str, PropertyResult]:
    """Settles many easy pointwise properties in several processes, as each is mostly Python."""
    names = {prop.name for prop in props if prop.is_pointwise}
    positions = [position for position, prop in enumerate(spec.properties) if prop.name in names]
    if method is Method.REGIONS or len(positions) < _FEWEST_FOR_POOL:
        return {}
    with ProcessPool(spec, budget) as pool:
        if pool.size == 1:
            return {}
        seconds = min(_POOL_SHARE * budget.seconds_left * pool.size / len(props), FIRST_LOOK_SECONDS)
        settle = partial(_settle, method, backend, seconds)
        results = pool.map("properties", settle, replace(budget, jobs=1), positions)
    return {result.name: result for result in results if result is not None}


def _settle(
    method: Method, backend: str, seconds: float, spec: Spec, budget: Budget, position: int
) -> PropertyResult | None:
    """Gives a property's result after a first look, or None if more time could change it."""
    if budget.spent:
        return None
    checking, look = _PropertyCheck(spec, spec.properties[position], method, backend), budget.at_most(seconds)
    if not _is_final(checking.attempt(look)) and look.spent:
        return None
    return checking.result(interrupted=False)


def _locator(spec: Spec, budget: Budget, backend: str) -> "Locator":
    with clock.paused():  # Only this method needs all that builds a tree.
        from verifier.strategies.locating import Locator
    return Locator(spec, budget, backend)


def _is_final(decision: Decision) -> bool:
    """Tells whether more time is of no use. Other answers may lack the limit that holds, if nothing else."""
    return decision.verdict in PASSES or decision.loosen_by is not None


class _PropertyCheck:
    """One property, over all its attempts."""

    def __init__(self, spec: Spec, prop: Property, method: Method, backend: str) -> None:
        obligations, self._whole = Obligations(spec, prop), spec
        self._strategy = strategy_for(obligations.encoding, method, backend)
        self._as_written = obligations.as_written and strategy_for(obligations.as_written, method, backend)
        """For a tree whose actions float32 cannot hold, which must pass with their labels too."""
        self._spec, self._prop, self._method = obligations.encoding.spec, obligations.encoding.prop, method
        self._as_stated = prop
        """Its encoding's spec may have more inputs, for its sensors."""
        self._decision = self._written_decision = unknown(method, "")
        self._seconds = 0.0
        self._cut_short_by: Shortage | None = Shortage.TIME

    def attempt(self, budget: Budget) -> Decision:
        """Goes on deciding. A later attempt may be cut short, so the more conclusive answer is kept."""
        started = clock.now()
        decision = self._decide(self._strategy, budget)
        if self._as_written and _is_final(decision):
            self._written_decision = max(
                self._decide(self._as_written, budget), self._written_decision, key=_conclusiveness
            )
            decision = with_labels(decision, self._written_decision)
        self._seconds += clock.now() - started
        if _conclusiveness(decision) >= _conclusiveness(self._decision):
            self._decision, self._cut_short_by = decision, budget.shortage if budget.spent else None
        return self._decision

    def _decide(self, strategy: Strategy[Any], budget: Budget) -> Decision:
        try:
            return strategy.decide(budget)
        except MemoryError as error:
            return replace(out_of_time(budget, self._method), reason=memory.reason_for(error))

    def result(self, interrupted: bool, locator: "Locator | None" = None) -> PropertyResult:
        decision, prop, verdict = self._decision, self._prop, self._decision.verdict
        shortage = self._cut_short_by if verdict is Verdict.UNKNOWN else None
        if interrupted and shortage:
            shortage, decision = Shortage.INTERRUPT, replace(decision, reason=Shortage.INTERRUPT.value)
        if decision.loosen_by and compares_unbounded_input(self._spec, prop.then):
            decision = replace(decision, loosen_by=None)
        if self._method is Method.REGIONS and decision.method is not Method.REGIONS:
            _log.warning("%r cannot be settled region by region, so branch and bound took over.", prop.name)
        plan = self._strategy.proved_plan(verdict) if verdict in PASSES else None
        result = PropertyResult(
            name=prop.name,
            line=prop.line,
            text=self._as_stated.text,
            verdict=verdict,
            method=decision.method,
            seconds=self._seconds,
            margin=decision.margin,
            margin_is_least=bool(decision.margin_is_least),
            proved_share=float(decision.proved_share) if verdict is Verdict.UNKNOWN else None,
            reason=decision.reason,
            cut_short_by=shortage,
            holds_over_reals=decision.holds_over_reals,
            loosen_by=decision.loosen_by,
            holds_instead=loosened(prop.then_text, decision.loosen_by) if decision.loosen_by else None,
            plan=plan,
            plan_is_repeatable=plan is not None and self._strategy.is_repeatable(verdict),
        )
        result = self._strategy.explain(result, decision)
        if result.counterexample and self._whole.grid:
            result = replace(result, counterexample=with_grid(self._whole, result.counterexample))
        if self._as_stated.changes_readings:
            return result_with_named_sensors(self._as_stated, result)
        return self._located(result, locator) if prop.is_pointwise else result

    def _located(self, result: PropertyResult, locator: "Locator | None") -> PropertyResult:
        """Adds the control law at a counterexample, and with a locator its region and all violating ones."""
        if (found := result.counterexample) is None:
            return result
        point, witnesses = list(found.exact_inputs.values()), self._decision.cell_points
        region, regions = locator.region(point) if locator else None, None
        if locator and witnesses is not None:
            regions = locator.violating(self._prop, witnesses, not self._cut_short_by)
        laws = laws_at(self._spec, point, locator.law(region) if locator else None)
        return replace(
            result, counterexample=replace(found, region=region, laws=laws), violating_regions=regions
        )


def _conclusiveness(decision: Decision) -> tuple[int, float]:
    return _BY_CONCLUSIVENESS.index(decision.verdict), decision.proved_share
