"""Measures how far a counterexample is beyond each limit, and a `holds` within it. No verdict rests on it.

All comes from the spec and a counterexample's JSON, so a recheck derives it again.
"""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

from verifier.core.encodings.limit_margin import LimitMargin
from verifier.core.query.formula import atoms
from verifier.core.spec.kinds import EdgeLimit
from verifier.core.spec.spec import Property, Spec
from verifier.grid.solving import quantities_at
from verifier.spec.limit_scales import Scales
from verifier.spec.limits import COSINE_DISTANCE, JUMP, Joined, Limit, limits_of, range_limits, requirement_of
from verifier.spec.named_values import values_of

Json = Mapping[str, Any]
Values = dict[str, float]
States = dict[int | None, Values]
"""By the step, where a state is a sample of a trajectory."""

_TIE = 1e-13
"""Two sides that differ by this share of their size count as equal: float64 cannot tell more."""
_LONGEST_NAME = 60
_RANKED_DIGITS = 9
"""Shares that agree in these keep the spec's order, on any machine."""


def missed_limits(spec: Spec, prop: Property, counterexample: Json) -> list[LimitMargin]:
    """Lists the limits that a counterexample misses, the largest share first.

    Of an `or` it gives the alternative that is nearest to being met, and of a `reach` the nearest step.
    """
    requirement, path = requirement_of(spec, prop), counterexample["trajectory"]
    if isinstance(prop.kind, EdgeLimit):
        return _missed_at_facet(spec, requirement, counterexample["facet"])
    ranges = (range_limits(spec, name) for name in (path["outside"] if path else spec.observation.limits))
    written = [] if path and path["ending"] == "leaves_domain" else [requirement]
    whole = Joined(True, (*written, *itertools.chain(*ranges)))
    limits, states = [*whole.limits], _states(spec, counterexample)
    names = {name for state in states.values() for name in state}
    named = {name: [state.get(name, math.nan) for state in states.values()] for name in names}
    texts = [*dict.fromkeys(text for limit in limits for text in (limit.quantity, limit.bound))]
    values, scales = dict(zip(texts, values_of(spec, texts, named), strict=True)), Scales(spec, limits)
    at_steps = []
    for k, step in enumerate(states):
        sides = {limit: (float(values[limit.quantity][k]), float(values[limit.bound][k])) for limit in limits}
        if missed := _missed(whole, sides, scales, step):
            at_steps.append(missed)
    return [*dict.fromkeys(sorted(min(at_steps, key=_worst, default=[]), key=_size, reverse=True))]


def _missed_at_facet(spec: Spec, requirement: Joined, facet: Json | None) -> list[LimitMargin]:
    if facet is None:
        return []
    measured = {COSINE_DISTANCE: facet["cosine_distance"], JUMP.format(facet["output"]): abs(facet["jump"])}
    limits = [limit for limit in requirement.limits if limit.quantity in measured]
    sides = {limit: (measured[limit.quantity], limit.constant or 0.0) for limit in limits}
    return _missed(requirement, sides, Scales(spec, limits))


def limit_margin(limit: Limit, margin: float, scales: Scales) -> LimitMargin:
    """Describes a limit that is kept with this margin."""
    return _record(limit, _value_within(limit, margin), limit.constant, margin, scales)


def value_at_margin(spec: Spec, prop: Property, margin: float) -> str | None:
    """Words the value of a quantity that is `margin` inside its limit. None unless that is the only limit."""
    limits = limits_of(spec, prop)
    if len(limits) != 1 or (value := _value_within(limits[0], margin)) is None:
        return None
    name = limits[0].quantity if len(limits[0].quantity) <= _LONGEST_NAME else "the limited value"
    return f"{name} = {value:.6g} {limits[0].unit}".rstrip()


def _value_within(limit: Limit, margin: float) -> float | None:
    if limit.constant is None or limit.is_equality:
        return None
    return limit.constant + (-margin if limit.is_upper else margin)


def by_comparison(prop: Property, limits: Sequence[Limit]) -> list[Limit]:
    """Returns the limit behind each atom of `then`, or nothing if a constant comparison has dropped out."""
    owners = [limit for limit in limits for _ in range(1 + limit.is_equality)]
    return owners if len(owners) == sum(1 for _ in atoms(prop.then)) else []


def _record(
    limit: Limit,
    value: float | None,
    bound: float | None,
    margin: float,
    scales: Scales,
    step: int | None = None,
) -> LimitMargin:
    size, scale = scales.of(limit, bound)
    share = abs(margin) / size if size else math.inf
    return LimitMargin(
        text=limit.text,
        quantity=limit.quantity,
        relation=limit.relation,
        unit=limit.unit,
        value=value,
        bound=bound,
        margin=margin,
        share=share if math.isfinite(share) else None,
        share_of=scale if math.isfinite(share) else "",
        step=step,
        has_alternatives=not limit.is_required,
    )


def _missed(
    part: Joined | Limit, sides: Mapping[Limit, tuple[float, float]], scales: Scales, step: int | None = None
) -> list[LimitMargin]:
    """Lists the limits that make a part false. It is empty if the part is true, or has no value."""
    if isinstance(part, Joined):
        found = [_missed(each, sides, scales, step) for each in part.parts]
        if part.needs_all:
            return [limit for missed in found for limit in missed]
        return min(found, key=_worst) if all(found) else []
    value, bound = sides.get(part, (math.nan, math.nan))
    if not math.isfinite(excess := value - bound):
        return []
    margin = {"==": -abs(excess), "!=": abs(excess)}.get(part.relation, -excess if part.is_upper else excess)
    is_tie, is_strict = abs(excess) <= _TIE * max(abs(value), abs(bound)), part.relation in ("<", ">", "!=")
    if margin > 0 or (is_tie and not is_strict):
        return []
    return [_record(part, value + 0.0, bound + 0.0, 0.0 if is_tie else margin, scales, step)]


def _size(limit: LimitMargin) -> tuple[float, ...]:
    return tuple(float(f"{x:.{_RANKED_DIGITS}g}") for x in (limit.share or 0, -limit.margin))


def _worst(missed: Sequence[LimitMargin]) -> tuple[float, ...]:
    return max(map(_size, missed))


def _states(spec: Spec, counterexample: Json) -> States:
    """Returns the named values of each state that may be at fault."""
    path = counterexample["trajectory"]
    states: States = _states_of_run(path) if path else {None: _state_of_point(counterexample)}
    if spec.grid:
        for state, quantities in zip(states.values(), quantities_at(spec, [*states.values()]), strict=True):
            state |= quantities or {}
    return states


def _state_of_point(point: Json) -> Values:
    state = _numbers(point["inputs"], point["outputs"], point["slopes"])
    if other := point["perturbed"]:
        state |= _changes(state, _numbers(other["inputs"], other["outputs"]))
        state |= {f"delta({name})": x for name, x in (other.get("errors") or {}).items()}
    return state


def _states_of_run(path: Json) -> States:
    steps = [_numbers(step["state"], step["outputs"], step["disturbances"]) for step in path["steps"]]
    last = len(steps) - 1

    def changes_at(k: int) -> Values:
        return _changes(steps[max(k - 1, 0)], steps[k])

    if path.get("between_samples"):  # A `delta` keeps its value until the next sample.
        return {None: steps[last] | changes_at(last - 1)}
    if path["ending"] == "breaks_at_rest":
        return {None: steps[last]}
    suspects = range(last + 1) if path["ending"] == "not_reached" else [last]
    return {k: steps[k] | changes_at(k) for k in suspects}


def _numbers(*groups: Json) -> Values:
    return {name: math.nan if x is None else float(x) for group in groups for name, x in group.items()}


def _changes(before: Values, after: Values) -> Values:
    return {f"delta({name})": x - before[name] for name, x in after.items() if name in before}
