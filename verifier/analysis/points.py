"""Reads the point that a command is asked about: from values by name, or from a line of a trace."""

from collections.abc import Mapping
from fractions import Fraction

import numpy as np

from verifier.core.spec.load import PathLike
from verifier.core.spec.names import abridge
from verifier.core.spec.numbers import Number, read_number, write_number
from verifier.core.spec.spec import Spec
from verifier.query.membership import in_domain, nearest_value
from verifier.runtime.budget import Budget
from verifier.runtime.errors import BadInputError


def read_point(spec: Spec, given: Mapping[str, Number]) -> list[Fraction]:
    """Checks each value against its input's range, and that no free input is missing."""
    values = {spec.input_position(name): read_number(value) for name, value in given.items()}
    if len(values) < len(given):
        raise BadInputError("one input is given twice")
    domain = spec.fix(given).domain
    missing = [name for i, name in enumerate(spec.input_names) if domain.lower[i] != domain.upper[i]]
    if missing:
        example = f"{missing[0]}={write_number(domain.lower[spec.input_position(missing[0])])}"
        advice = f"give each as in {example}, or take a row of a log with --trace CSV --line N"
        raise BadInputError(f"the point lacks a value for {abridge(missing)}; {advice}")
    if not spec.stated_domain.contains(domain.lower):
        raise BadInputError("the point is within the inputs' ranges, but it breaks an assumption of the spec")
    return list(domain.lower)


def point_of(
    spec: Spec,
    given: Mapping[str, Number],
    trace: PathLike | None,
    line: int | None,
    decimal: str | None,
    budget: Budget,
) -> list[Fraction]:
    """Reads a point, and takes the values that are not given from a line of the trace, if there is one."""
    if trace is None and line is None:
        return read_point(spec, given)
    if trace is None or line is None:
        raise BadInputError("to take the point from a log, give both --trace CSV and --line N")
    from verifier.spec.trace import read_trace

    log, domain = read_trace(trace, spec, decimal, budget=budget), spec.domain
    if not len(rows := log.points[log.lines == line]):
        nearest = log.lines[np.abs(log.lines - line).argmin()]
        raise BadInputError(
            f"no row was read from this line; the nearest is on line {nearest}", log.path, line
        )
    values = [*map(read_number, rows[0].tolist())]
    if in_domain(domain, rows)[0]:
        # A logger's rounding may have moved a value off its limit.
        values = [
            min(max(x, low), high) for x, low, high in zip(values, domain.lower, domain.upper, strict=True)
        ]
        for i, options in domain.discrete.items():
            values[i] = options[nearest_value(domain, i, rows[:, i])[0]]
    replaced = {*map(spec.input_position, given)}
    logged = {name: values[i] for i, name in enumerate(spec.input_names) if i not in replaced}
    return read_point(spec, {**logged, **given})
