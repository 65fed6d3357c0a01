"""Measures how far a counterexample is beyond each limit, and a `holds` within it. No verdict rests on it.

All comes from the spec and a counterexample's JSON, so a recheck derives it again.
"""

import ast
import math
from collections.abc import Mapping, Sequence
from typing import Any

from verifier.core.encodings.limit_margin import LimitMargin, Scale
from verifier.core.query.formula import atoms
from verifier.core.spec.kinds import EdgeLimit
from verifier.core.spec.numbers import UNBOUNDED
from verifier.core.spec.spec import Property, Spec
from verifier.core.spec.syntax import Expression, parse
from verifier.grid.solving import quantities_at
from verifier.spec.limits import COSINE_DISTANCE, JUMP, Joined, Limit, limits_of, range_limits, requirement_of
from verifier.spec.named_values import arguments_of, names_read, values_of
from verifier.spec.units import Units

Json = Mapping[str, Any]
Values = dict[str, float]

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
        if (facet := counterexample["facet"]) is None:
            return []
        measured = {
            COSINE_DISTANCE: facet["cosine_distance"],
            JUMP.format(facet["output"]): abs(facet["jump"]),
        }
        limits = [limit for limit in requirement.limits if limit.quantity in measured]
        sides = {limit: (measured[limit.quantity], limit.constant or 0.0) for limit in limits}
        return _missed(requirement, sides, Scales(spec, limits, by_name=False))
    ranges = [
        limit
        for name in (path["outside"] if path else spec.observation.limits)
        for limit in range_limits(spec, name)
    ]
    written = () if path and path["ending"] == "leaves_domain" else (requirement,)
    whole = Joined(True, (*written, *ranges))
    limits, states = [*whole.limits], _states(spec, counterexample)
    named = {
        name: [state.get(name, math.nan) for state in states.values()]
        for name in {*next(iter(states.values()))}
    }
    texts = [*dict.fromkeys(text for limit in limits for text in (limit.quantity, limit.bound))]
    values, scales = dict(zip(texts, values_of(spec, texts, named), strict=True)), Scales(spec, limits)
    at_steps = []
    for k, step in enumerate(states):
        sides = {limit: (float(values[limit.quantity][k]), float(values[limit.bound][k])) for limit in limits}
        if missed := _missed(whole, sides, scales, step):
            at_steps.append(missed)
    return [*dict.fromkeys(sorted(min(at_steps, key=_worst, default=[]), key=_size, reverse=True))]


def limit_margin(limit: Limit, margin: float, scales: "Scales") -> LimitMargin:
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


class Scales:
    """Finds what a limit's margin is a share of, so that limits in different units can be ranked."""

    def __init__(self, spec: Spec, limits: Sequence[Limit], by_name: bool = True) -> None:
        """Without `by_name`, the quantities are no expressions of the spec."""
        self._spec, self._limits, self._by_name = spec, limits, by_name

    def of(self, limit: Limit, bound: float | None) -> tuple[float, Scale]:
        """Returns the first there is of the allowed band, the quantity's range and the size of the limit."""
        if self._by_name:
            form = self._resolved(limit.quantity)
            if limit.is_equality and self._is_discrete(limit.quantity):
                return 0.0, ""
            if band := self._band(limit, form):
                return band, "the allowed band"
            if width := self._width(form):
                return width, "its range"
        return (abs(bound), "the limit") if bound else (0.0, "")

    def _resolved(self, quantity: str) -> Expression:
        expression, definitions = parse(quantity), self._spec.definitions.expressions
        while isinstance(name := expression.tree, ast.Name) and name.id not in Units.of(self._spec).variables:
            if not isinstance(defined := definitions.get(name.id), Expression):
                break
            expression = defined
        return expression

    def _is_discrete(self, quantity: str) -> bool:
        variables = Units.of(self._spec).variables
        return all(name in variables and variables[name].values for name in names_read(self._spec, quantity))

    def _band(self, limit: Limit, form: Expression) -> float:
        """Measures from the limit to the opposite one. A min and a max of the same names share a band."""
        if limit.constant is None or limit.is_equality:
            return 0.0
        if limit.is_upper and _function(form) == "abs":
            return max(2 * limit.constant, 0.0)
        widths = (
            (limit.constant - other.constant) * (1 if limit.is_upper else -1)
            for other in self._limits
            if other.constant is not None
            and other.is_required
            and not other.is_equality
            and other.is_upper != limit.is_upper
            and (other.quantity == limit.quantity or _are_extremes(form, self._resolved(other.quantity)))
        )
        return max(min(widths, default=0.0), 0.0)

    def _width(self, form: Expression) -> float:
        """Returns the width of a name's declared range. A slope has that of its output over its input's."""
        function, variables = _function(form), Units.of(self._spec).variables
        if not (isinstance(form.tree, ast.Name) or function in ("slope", "delta")):
            return 0.0
        names = (
            [form.tree.id]
            if isinstance(form.tree, ast.Name)
            else arguments_of(*names_read(self._spec, form.text))
        )
        extents = [variables[name].extent if name in variables else None for name in names]
        widths = [
            float(ends[1] - ends[0]) if ends and UNBOUNDED not in map(abs, ends) else 0.0 for ends in extents
        ]
        return widths[0] / math.prod(widths[1:]) if all(widths) else 0.0


def _function(form: Expression) -> str:
    return form.source(form.tree.func) if isinstance(form.tree, ast.Call) else ""


def _are_extremes(one: Expression, other: Expression) -> bool:
    return {_function(one), _function(other)} == {"min", "max"} and one.text[3:] == other.text[3:]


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
    excess *= abs(excess) > _TIE * max(abs(value), abs(bound))
    margin = {"==": -abs(excess), "!=": abs(excess)}.get(part.relation, -excess if part.is_upper else excess)
    is_missed = margin < 0 or (margin == 0 and part.relation in ("<", ">", "!="))
    return [_record(part, value + 0.0, bound + 0.0, margin + 0.0, scales, step)] if is_missed else []


def _size(limit: LimitMargin) -> tuple[float, ...]:
    return tuple(float(f"{x:.{_RANKED_DIGITS}g}") for x in (limit.share or 0, -limit.margin))


def _worst(missed: Sequence[LimitMargin]) -> tuple[float, ...]:
    return max(map(_size, missed))


def _states(spec: Spec, counterexample: Json) -> dict[int | None, Values]:
    """Returns the named values of each state that may be at fault, by its step if it is on a trajectory."""
    if path := counterexample["trajectory"]:
        steps = [_numbers(step["state"], step["outputs"], step["disturbances"]) for step in path["steps"]]
        first, is_at_rest = (
            0 if path["ending"] == "not_reached" else len(steps) - 1,
            path["ending"] == "breaks_at_rest",
        )
        states: dict[int | None, Values] = {
            None if is_at_rest else k: steps[k] | _changes(steps[max(k - 1, 0)], steps[k])
            for k in range(first, len(steps))
        }
    else:
        state = _numbers(counterexample["inputs"], counterexample["outputs"], counterexample["slopes"])
        if other := counterexample["perturbed"]:
            state |= _changes(state, _numbers(other["inputs"], other["outputs"]))
            state |= {f"delta({name})": x for name, x in (other.get("errors") or {}).items()}
        states = {None: state}
    for state, quantities in (
        zip(states.values(), quantities_at(spec, [*states.values()]), strict=True) if spec.grid else ()
    ):
        state |= quantities or {}
    return states


def _numbers(*groups: Json) -> Values:
    return {name: math.nan if x is None else float(x) for group in groups for name, x in group.items()}


def _changes(before: Values, after: Values) -> Values:
    return {f"delta({name})": x - before[name] for name, x in after.items() if name in before}
