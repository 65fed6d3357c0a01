"""Words a counterexample from its JSON, for `check` and for an audit, whose format these rows are part of.

Numbers have the digits that are needed to see the fault. The JSON has them all.
"""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from fractions import Fraction
from typing import Any

from verifier.core.encodings.limit_margin import LimitMargin
from verifier.core.query.formula import atoms
from verifier.core.query.query import Arithmetic
from verifier.core.spec.names import canonical
from verifier.core.spec.numbers import write_number
from verifier.core.spec.spec import Property, Spec
from verifier.report import grid_details
from verifier.report.limit_phrases import miss_text, share_text
from verifier.report.phrases import amount, digits_to_tell_apart, duration, filled
from verifier.report.readings import error_lines, failed_sensors, out_of_range, with_readings
from verifier.report.step_table import step_table
from verifier.spec.named_values import arguments_of, names_read
from verifier.spec.units import unit_of

Row = tuple[str, str]
Json = Mapping[str, Any]

_MOST_MISSES = 4
_RANGE_DIGITS, _MOST_DIGITS = 4, 17
"""An input is shown to at least so many digits of its range."""
_TABLE_DIGITS = 5


def counterexample_rows(
    spec: Spec, prop: Property, found: Json, limits: Sequence[LimitMargin]
) -> Iterator[Row]:
    """Describes a counterexample that misses these limits."""
    yield from missed_rows(limits)
    yield from failed_sensors(spec, found.get("faults"), bool(found["trajectory"]))
    pairs = [(each.value, each.bound) for each in limits if each.value is not None and each.bound is not None]
    digits = max((digits_to_tell_apart(*pair) for pair in pairs), default=9)
    if found["trajectory"]:
        yield from trajectory_rows(spec, prop, found["trajectory"], "trajectory", max(digits, _TABLE_DIGITS))
    elif facet := found["facet"]:
        yield "between", "regions {} and {}".format(*facet["regions"])
        yield "at", _InputWriter(spec, prop, digits).lines(facet["point"])
        yield "change", facet["text"]
    else:
        yield from _point_rows(spec, prop, found, digits)


def missed_rows(limits: Sequence[LimitMargin]) -> Iterator[Row]:
    lines = [
        miss_text(limit)
        + (f" (a miss of {share})" if (share := share_text(limit)) else "")
        + "; nor is any alternative met" * limit.has_alternatives
        for limit in limits[:_MOST_MISSES]
    ]
    if len(limits) > _MOST_MISSES:
        lines.append(f"and {len(limits) - _MOST_MISSES:,} more, which the JSON gives")
    if lines:
        yield "missed", "\n".join(lines)


def trajectory_rows(spec: Spec, prop: Property, path: Json, label: str, digits: int = 9) -> Iterator[Row]:
    """Describes a trajectory by its ending and the values of its steps."""
    from verifier.core.encodings.closed_loop.trajectories import Ending

    steps = [
        with_readings(step["state"] | step["outputs"] | step["disturbances"], step.get("faults"))
        for step in path["steps"]
    ]
    last, instant = len(steps) - 1, path["steps"][-1]["time"] if path.get("between_samples") else None
    summary = Ending(path["ending"]).summary(
        last, path["outside"], instant, spec.step.unit if spec.step else ""
    )
    time = duration(spec, last) if instant is None else ""
    yield label, summary + f"; {time}" * bool(time and last)
    if spec.grid:
        yield from grid_details.run_rows(spec, prop.name, steps, instant is not None)
    else:
        first = _named_by(spec, prop)
        names = sorted(steps[0], key=lambda name: canonical(name) not in first)
        ordered = [{name: step[name] for name in names if name in step} for step in steps]
        yield from step_table(ordered, instant is not None, digits=digits, spec=spec)


def _point_rows(spec: Spec, prop: Property, point: Json, digits: int) -> Iterator[Row]:
    inputs = {name: Fraction(value) for name, value in point["exact_inputs"].items()}
    writer = _InputWriter(spec, prop, digits)

    def assignments(values: Mapping[str, float] | None) -> str:
        lines = (f"{name} = {amount(x, unit_of(spec, name), digits)}" for name, x in (values or {}).items())
        return "\n".join(lines) or "no definite value"

    if spec.grid:
        yield from grid_details.state_rows(spec, prop.name, {**point["inputs"], **point["outputs"]})
        yield from out_of_range(spec, inputs)
    else:
        yield "at", writer.lines(inputs)
        yield from out_of_range(spec, inputs)
        in_runtime, real = assignments(point["runtime_outputs"]), assignments(point["real_outputs"])
        yield "onnxruntime", in_runtime
        if real != in_runtime:
            yield "exactly", real
    if spec.arithmetic is Arithmetic.REAL and not point["replays"] and not point["slopes"]:
        yield "note", "after rounding, this point does not break the property in onnxruntime"
    if point["slopes"]:
        yield "slopes", assignments(point["slopes"])
    if other := point["perturbed"]:
        read = {name: Fraction(value) for name, value in other["exact_inputs"].items()}
        errors = {name: x - inputs[name] for name, x in read.items() if x != inputs[name]}
        yield "perturbed", "\n".join(error_lines(spec, errors | (other.get("errors") or {}))) or "not at all"
        before, after = point["outputs"], other["outputs"]
        changes = (
            f"{assignments({name: x})}, so {assignments({f'delta({name})': x - before[name]})}"
            for name, x in (after if before else {}).items()
        )
        yield "then", "\n".join(changes) or "no definite value"


def _named_by(spec: Spec, prop: Property) -> set[str]:
    """Lists the names that a property's conditions read, and those of the sensors that it disturbs."""
    read = (name for text in (*prop.when_parts, *prop.then_parts) for name in names_read(spec, text))
    return {
        *(part for name in read for part in arguments_of(name)),
        *(prop.fault.ranges if prop.fault else ()),
    }


class _InputWriter:
    """Writes inputs with few digits, but never so few that one lands on or beyond a threshold."""

    def __init__(self, spec: Spec, prop: Property, digits: int) -> None:
        self._spec, self._digits, self._named = spec, digits, _named_by(spec, prop)
        self._thresholds = [[*ends] for ends in zip(spec.domain.lower, spec.domain.upper, strict=True)]
        for atom in (*atoms(prop.when), *atoms(prop.then)):
            [((node, i), weight), *others] = atom.terms
            if node is spec.input and not others:
                self._thresholds[i].append(-atom.offset / weight)

    def lines(self, inputs: Mapping[str, Fraction | float]) -> str:
        """Gives each input that the property names a line, and then fills lines with the others."""
        named, others, is_rounded = list[str](), list[str](), False
        for variable, thresholds in zip(self._spec.inputs, self._thresholds, strict=True):
            value = Fraction(inputs[variable.name])
            text = self._shortened(value, thresholds)
            is_rounded |= Fraction(text) != value
            (named if canonical(variable.name) in self._named else others).append(
                f"{variable.name} = {text} {variable.unit}".rstrip()
            )
        return "\n".join([*named, *filled(others), *["(rounded; the JSON has every digit)"] * is_rounded])

    def _shortened(self, value: Fraction, thresholds: Sequence[Fraction]) -> str:
        def sides(x: Fraction) -> Iterable[int]:
            return [(x > threshold) - (x < threshold) for threshold in thresholds]

        width = thresholds[1] - thresholds[0]
        leading = max(math.ceil(math.log10(abs(value) / width)), 0) if value and width else 0
        for digits in range(max(self._digits, _RANGE_DIGITS) + leading, _MOST_DIGITS):
            if sides(Fraction(text := write_number(value, digits))) == sides(value):
                return text
        return write_number(value, _MOST_DIGITS)
