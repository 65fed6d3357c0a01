"""Decides every property of a spec."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Unpack

from verifier.budget import OptionKeywords, Options, subjects_of
from verifier.checking.diagnosis.diagnosing import diagnose_in_turn, time_for_verdicts
from verifier.checking.families import decide_families
from verifier.checking.labelling import labelled
from verifier.checking.property_check import PropertyCheck, is_final
from verifier.checking.selection import with_properties
from verifier.checking.store import add_to_store, entries_of, open_store, replay
from verifier.core.query.query import Verdict
from verifier.core.spec.load import PathLike
from verifier.core.spec.names import suggest
from verifier.core.spec.spec import Property, Spec
from verifier.grid.replay import replayed_in_pandapower
from verifier.grid.state import grid_state
from verifier.outputs.replacing import require_distinct
from verifier.prover.answers import Decision, Method
from verifier.regions.backends import COMPILED, find_backend
from verifier.runtime.budget import SLICE_SECONDS, Budget
from verifier.runtime.clock import clock
from verifier.runtime.errors import BadInputError
from verifier.runtime.frames import in_one_chunk
from verifier.runtime.processes import ProcessPool
from verifier.runtime.time_scheduler import share_time
from verifier.spec.load import as_spec
from verifier.strategies.results import CheckResult, PropertyResult

if TYPE_CHECKING:
    from verifier.strategies.locating import Locator

# Tuning: no verdict's soundness depends on these.
FIRST_LOOK_SECONDS = 0.5
"""Most properties take far less, so they are decided before a hard one takes up the time."""

_FEWEST_FOR_POOL = 16
"""Fewer properties take long only if they are hard, and a hard one is shared out among threads."""
_POOL_SHARE = 0.5
"""Of a property's fair share of the time. One that needs more starts afresh, so this much can be lost."""


@in_one_chunk
def check(
    spec: Spec | PathLike,
    *,
    model: PathLike | None = None,
    properties: str | Iterable[str] | None = None,
    method: Method | str = Method.AUTO,
    backend: str = "lp",
    store: PathLike | None = None,
    record: bool = False,
    diagnose: bool = True,
    **keywords: Unpack[OptionKeywords],
) -> CheckResult:
    """Decides every property of a spec, or those that `properties` names.

    `timeout` is for all properties together. It and Ctrl-C keep the verdicts reached so far.
    The counterexamples in `store`, by default NAME.counterexamples.json beside the spec if there is one, are
    tried first. With `record`, new ones are added to it. With `diagnose`, the last fifth of the
    time-out goes to finding out what is proved of the properties that are still unknown.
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
    if backend != COMPILED:
        find_backend(backend)  # A wrong name is refused even if no property turns out to need it.
    budget, started = options.start(), clock.now()
    store_path, stored = open_store(loaded, store, record)
    require_distinct([("the counterexample store", store_path), ("a checkpoint", options.checkpoint)])
    with options.running(subjects_of(whole), budget) as budget:
        replayed = replay(loaded, stored, check_property, budget)
        # The region method also lists every violating region, which takes the whole search.
        props = [prop for prop in loaded.properties if prop.name not in replayed or method == Method.REGIONS]
        families = decide_families(loaded, props, budget) if method != Method.REGIONS else ()
        settled = {result.name: result for result in families}
        props = [prop for prop in props if prop.name not in settled]
        deciding = time_for_verdicts(budget, len(props)) if diagnose else budget
        settled |= _settle_in_pool(loaded, props, Method(method), backend, deciding)
        props = [prop for prop in props if prop.name not in settled]
        checks = [PropertyCheck(loaded, prop, Method(method), backend) for prop in props]
        _attempt_all(checks, deciding)
        diagnosers = diagnose_in_turn(checks, budget) if diagnose else {}
        if deciding.deadline < budget.deadline and budget.seconds_left > SLICE_SECONDS:
            # Near a trace, the rows are examined afterwards.
            rest = budget.share(1 / 2) if loaded.near else budget
            _attempt_all([each for each in checks if each.wants_time], rest)
        locator = _locator(loaded, budget, backend) if method == Method.REGIONS else None
        searched = [*settled.values()]
        for each in checks:
            outcome = each.result(budget.stop.is_set(), locator)
            searched.append(
                diagnosers[outcome.name].added_to(outcome) if outcome.name in diagnosers else outcome
            )
        found = replayed | {
            new.name: new for new in searched if new.name not in replayed or new.counterexample
        }
        if loaded.near and diagnose:
            with clock.paused():
                from verifier.checking.near_rows import with_rows
            found = with_rows(loaded, found, checks, check_property, budget)
    results = tuple(
        labelled(loaded, prop, _with_power_flow(loaded, found[prop.name])) for prop in loaded.properties
    )
    left_out = tuple(prop.name for prop in whole.properties if prop.name not in found)
    result = CheckResult(loaded, results, clock.now() - started, left_out)
    if record:
        add_to_store(store_path, entries_of(new for new in result.properties if new.name not in replayed))
    return result


def check_property(spec: Spec, prop: Property, budget: Budget) -> PropertyResult:
    """Decides one property, in one attempt."""
    checking = PropertyCheck(spec, prop, Method.AUTO, "lp")
    checking.attempt(budget)
    return checking.result(budget.stop.is_set())


def _attempt_all(checks: list[PropertyCheck], budget: Budget) -> None:
    def attempt(position: int, share: Budget) -> Decision:
        return checks[position].attempt(share)

    share_time(
        [each.prop.name for each in checks], attempt, is_final, budget, FIRST_LOOK_SECONDS, resumes=True
    )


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
        fair = _POOL_SHARE * budget.seconds_left * pool.size / len(props)
        seconds = min(max(fair, SLICE_SECONDS), FIRST_LOOK_SECONDS)
        settle = partial(_settle, method, backend, seconds)
        results = pool.map("properties", settle, replace(budget, jobs=1), positions)
    return {result.name: result for result in results if result is not None}


def _settle(
    method: Method, backend: str, seconds: float, spec: Spec, budget: Budget, position: int
) -> PropertyResult | None:
    """Gives a property's result after a first look, or None if it is unknown or more time could change it."""
    if budget.spent:
        return None
    checking, look = PropertyCheck(spec, spec.properties[position], method, backend), budget.at_most(seconds)
    decision = checking.attempt(look)
    if decision.verdict is Verdict.UNKNOWN or (not is_final(decision) and look.spent):
        return None
    return checking.result(interrupted=False)


def _locator(spec: Spec, budget: Budget, backend: str) -> "Locator":
    with clock.paused():  # Only this method needs all that builds a tree.
        from verifier.strategies.locating import Locator
    return Locator(spec, budget, backend)
